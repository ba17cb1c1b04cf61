"""CAUSE's nuisance parameters: the mixture of direct effects, and the correlation of the errors."""

import warnings
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
from scipy import linalg, optimize

from mrjax import progress
from mrjax.errors import FitWarning, InputError, TooFewInstruments
from mrjax.kernels.base import Effects
from mrjax.kernels.cause_likelihood import Expansion, Mixture, expand
from mrjax.methods.instruments import Floats, Instruments

_COLUMNS = ("sigma_exposure", "sigma_outcome", "pi", "rho")
_FEWEST, _ADVISED = 100, 100_000
# The priors: pseudo-variants in the null component, and the variance of atanh ρ.
_NULL_COUNT, _RHO_VARIANCE = 9, 0.25
_NEGLIGIBLE, _HIGHEST_RHO = 1e-7, 0.999
_BLOCK, _PILOT, _STEPS = 2048, 30_000, 200


@dataclass(frozen=True, eq=False)
class CauseNuisance:
    """What CAUSE takes from genome-wide data.

    A share ``pi[k]`` of variants has direct effects with standard deviations ``sigma_exposure[k]`` and
    ``sigma_outcome[k]``. ``rho`` is the correlation of the two studies' errors. ``loglik`` and
    ``n_variants`` describe the fit, and are unknown for parameters that were read from a table.
    """

    sigma_exposure: Floats
    sigma_outcome: Floats
    pi: Floats
    rho: float
    loglik: float | None = None
    n_variants: int | None = None

    def __post_init__(self) -> None:
        for name in _COLUMNS[:3]:
            values = np.asarray(pd.to_numeric(np.ravel(getattr(self, name)), errors="coerce"), np.float64)
            if len(values) != np.size(self.pi) or not np.all(np.isfinite(values) & (values >= 0)):
                raise InputError(f"CAUSE's {name} must hold one number from 0 up for each component.")
            object.__setattr__(self, name, values)
        if abs(self.pi.sum() - 1) > 0.01:
            raise InputError(f"CAUSE's pi must sum to 1; it sums to {self.pi.sum():.4g}.")
        if not -1 < self.rho < 1:
            raise InputError(f"CAUSE's rho must lie between -1 and 1; got {self.rho}.")

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> "CauseNuisance":
        """Read the table that ``to_frame`` makes."""
        table = table.rename(columns=lambda name: str(name).strip().lower()).dropna(how="all")
        if any(table.columns.tolist().count(name) != 1 for name in _COLUMNS):
            raise InputError(
                f"CAUSE's nuisance parameters need one each of the columns {', '.join(_COLUMNS)}. "
                f"The table has: {', '.join(table.columns)}."
            )
        rho = pd.to_numeric(table["rho"], errors="coerce").unique()
        if len(rho) != 1:
            raise InputError("CAUSE's rho must be one number, the same in every row.")
        return cls(table["sigma_exposure"], table["sigma_outcome"], table["pi"], float(rho[0]))

    def to_frame(self) -> pd.DataFrame:
        """A row per component: ``sigma_exposure``, ``sigma_outcome``, ``pi`` and the common ``rho``."""
        return pd.DataFrame({name: getattr(self, name) for name in _COLUMNS})

    def mixture(self) -> Mixture:
        """The kernels' input."""
        return _padded(self.sigma_exposure, self.sigma_outcome, self.pi / self.pi.sum(), self.rho)


def _padded(sigma_x: Floats, sigma_y: Floats, share: Floats, rho: float) -> Mixture:
    columns = (np.pad(column, (0, -len(share) % 16)) for column in (sigma_x, sigma_y, share))
    return Mixture._make((*columns, np.float64(rho)))


def _blocks(data: Effects) -> list[Effects]:
    """Equal blocks, which stay in cache and share one compiled program whatever the table's length."""
    spare = -len(data.x) % _BLOCK
    padded = [np.pad(column, (0, spare), mode="edge") for column in data[:4]] + [
        np.pad(data.weight, (0, spare))
    ]
    return jax.device_put(
        [Effects(*block) for block in zip(*(column.reshape(-1, _BLOCK) for column in padded), strict=True)]
    )


def _pilot(data: Effects) -> Effects:
    """A weighted subsample, which keeps the rare large effects that decide the widest components."""
    size = np.maximum(np.abs(data.x / data.se_x), np.abs(data.y / data.se_y))
    large = size > np.quantile(size, 1 - _PILOT / 3 / len(size))
    stride = 3 * len(size) // (2 * _PILOT)
    weight = np.where(large, 1.0, stride * (np.arange(len(size)) % stride == 0))
    return Effects._make(column[weight > 0] for column in (*data[:4], weight))


def _maximise(
    blocks: list[Effects], sigmas: tuple[Floats, Floats], point: Floats, fit_rho: bool
) -> tuple[Floats, float]:
    """Sequential quadratic programming over the shares and, last in ``point``, atanh ρ.

    The shares are only kept from going below 0: a linear penalty makes them sum to 1 at the optimum.
    Returns the optimum and its log-likelihood.
    """
    count = sum(float(np.sum(np.asarray(block.weight))) for block in blocks) + _NULL_COUNT
    kept = np.r_[: len(point) - 1, -1]
    # The solver wants a lower bound on everything. That on atanh ρ is out of reach.
    lower = np.append(np.zeros(len(point) - 1), -10)

    def objective(point: Floats) -> tuple[float, float, Floats, Floats]:
        share, rho = point[:-1], np.tanh(point[-1])
        mixture = jax.device_put(_padded(*sigmas, np.maximum(share, 1e-100), rho))
        parts = [expand(block, mixture) for block in blocks]
        total = Expansion._make(sum(map(np.asarray, leaves)) for leaves in zip(*parts, strict=True))
        chain = np.append(np.ones(len(share)), fit_rho * (1 - rho**2))
        gradient = chain * np.asarray(total.gradient)[kept] - np.append(
            np.full(len(share), count), point[-1] / _RHO_VARIANCE
        )
        information = np.outer(chain, chain) * np.asarray(total.information)[np.ix_(kept, kept)]
        gradient[0] += _NULL_COUNT / share[0]
        information[0, 0] += _NULL_COUNT / share[0] ** 2
        information[-1, -1] += 1 / _RHO_VARIANCE
        prior = _NULL_COUNT * np.log(share[0]) - point[-1] ** 2 / (2 * _RHO_VARIANCE) - count * share.sum()
        loglik = float(total.loglik - (count - _NULL_COUNT) * np.log(share.sum()))
        return float(total.loglik + prior), loglik, gradient, information

    value, loglik, gradient, information = objective(point)
    for _ in range(_STEPS):
        scale = np.sqrt(np.diag(information) + 1e-6)
        root = linalg.cholesky(information / np.outer(scale, scale) + 1e-10 * np.eye(len(point)))
        aim = root @ (scale * (point - lower)) + linalg.solve_triangular(root, gradient / scale, trans="T")
        target = lower + optimize.nnls(root, aim, maxiter=50 * len(point))[0] / scale
        target = point + (target - point) / max(1, abs(target[-1] - point[-1]))
        gain = gradient @ (target - point)
        if gain < 1e-3:
            return target, loglik
        # A share that a long step empties by mistake would only double its way back, so stop short.
        for length in (0.99 if gain < 100 else 0.9) * 0.5 ** np.arange(30):
            trial = objective(point + length * (target - point))
            if trial[0] > value + 0.01 * length * gain:
                break
        point, (value, loglik, gradient, information) = point + length * (target - point), trial
        if abs(np.tanh(point[-1])) > _HIGHEST_RHO:
            raise InputError(
                "The two traits' errors look perfectly correlated, so CAUSE cannot be fitted. "
                "Check that they are different GWAS, and that the standard errors match the effects' units."
            )
    raise InputError(
        "CAUSE's nuisance parameters did not converge. Check the standard errors and their units."
    )


def _fit(data: Effects, sigmas: tuple[Floats, Floats], *, fit_rho: bool) -> tuple[Floats, float, float]:
    """The shares, with negligible ones at 0; ρ; the log-likelihood. The first component is the null."""
    point = np.append(np.full(len(sigmas[0]), 1 / len(sigmas[0])), 0)
    if len(data.x) > 2 * _PILOT:
        pilot, _ = _maximise(_blocks(_pilot(data)), sigmas, point, fit_rho)
        point = pilot + 1e-6 * point
    point, loglik = _maximise(_blocks(data), sigmas, point, fit_rho)
    share = np.where(point[:-1] > _NEGLIGIBLE * point[:-1].max(), point[:-1], 0)
    return share / share.sum(), float(np.tanh(point[-1])), loglik


def _candidates(effect: Floats, se: Floats) -> Floats:
    """The standard deviations that one trait needs, and two wider ones."""
    narrowest, excess = se.min() / 10, np.max(effect**2 - se**2)
    widest = max(2 * np.sqrt(excess), narrowest) if excess > 0 else 8 * narrowest
    sigmas = np.append(0, widest * 2 ** (-np.arange(np.ceil(2 * np.log2(widest / narrowest)), -1, -1) / 2))
    ones = np.ones(len(se))
    share, *_ = _fit(Effects._make((effect, se, 0 * ones, ones, ones)), (sigmas, 0 * sigmas), fit_rho=False)
    needed = sigmas[share > 0]
    return np.unique([0, *needed, 2 * needed[-1], 4 * needed[-1]])


def cause_nuisance(table: pd.DataFrame) -> CauseNuisance:
    """Estimate CAUSE's nuisance parameters from genome-wide summary statistics.

    Parameters
    ----------
    table
        Harmonised effects and standard errors of both traits, for about a million variants that were
        neither selected nor pruned.
    """
    variants = Instruments(table, "cause_nuisance", minimum=0)
    if variants.count < _FEWEST:
        raise TooFewInstruments(
            f"cause_nuisance needs genome-wide variants; the table has only {variants.count}."
        )
    data = Effects._make(column[: variants.count] for column in variants.effects())
    if variants.count < _ADVISED:
        message = (
            f"cause_nuisance: {variants.count:,} variants are few. Give at least {_ADVISED:,}, unselected."
        )
        warnings.warn(message, FitWarning, stacklevel=2)

    with jax.enable_x64(True), progress.task("Fitting CAUSE's nuisance parameters", 4) as advance:
        candidates = []
        for effect, se in (data[:2], data[2:4]):
            candidates.append(_candidates(np.asarray(effect), np.asarray(se)))
            advance(1)
        sigma_x, sigma_y = (grid.ravel() for grid in np.meshgrid(*candidates))
        share, rho, loglik = _fit(data, (sigma_x, sigma_y), fit_rho=True)
        advance(2)
    return CauseNuisance(
        sigma_x[share > 0], sigma_y[share > 0], share[share > 0], rho, loglik, variants.count
    )
