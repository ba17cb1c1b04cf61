"""Fitting CAUSE's mixture of direct effects to genome-wide data."""

import numpy as np
from scipy import linalg, optimize

from mrjax.errors import InputError
from mrjax.kernels.base import Effects
from mrjax.kernels.cause.likelihood import CauseMixture, Expansion, expand
from mrjax.methods.instruments import Floats
from mrjax.runtime.devices import map_devices
from mrjax.runtime.launcher import launch

# The priors: pseudo-variants in the null component, and the variance of atanh ρ.
_NULL_COUNT, _RHO_VARIANCE = 9, 0.25
_NEGLIGIBLE, _HIGHEST_RHO = 1e-7, 0.999
_BLOCK, _PILOT, _STEPS = 2048, 30_000, 200


def padded_mixture(sigma_x: Floats, sigma_y: Floats, share: Floats, rho: float) -> CauseMixture:
    columns = (np.pad(column, (0, -len(share) % 16)) for column in (sigma_x, sigma_y, share))
    return CauseMixture._make((*columns, np.float64(rho)))


def _blocks(data: Effects) -> list[Effects]:
    """Equal blocks, which stay in cache and share one compiled program whatever the table's length."""
    spare = -len(data.x) % _BLOCK
    padded = [np.pad(column, (0, spare), mode="edge") for column in data[:4]] + [
        np.pad(data.weight, (0, spare))
    ]
    return [Effects(*block) for block in zip(*(column.reshape(-1, _BLOCK) for column in padded), strict=True)]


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
        mixture = padded_mixture(*sigmas, np.maximum(share, 1e-100), rho)
        parts = map_devices(lambda block: launch(expand, block, mixture), blocks)
        total = Expansion._make(map(sum, zip(*parts, strict=True)))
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


def fit_shares(data: Effects, sigmas: tuple[Floats, Floats], *, fit_rho: bool) -> tuple[Floats, float, float]:
    """The shares, with negligible ones at 0; ρ; the log-likelihood. The first component is the null."""
    point = np.append(np.full(len(sigmas[0]), 1 / len(sigmas[0])), 0)
    if len(data.x) > 2 * _PILOT:
        pilot, _ = _maximise(_blocks(_pilot(data)), sigmas, point, fit_rho)
        point = pilot + 1e-6 * point
    point, loglik = _maximise(_blocks(data), sigmas, point, fit_rho)
    share = np.where(point[:-1] > _NEGLIGIBLE * point[:-1].max(), point[:-1], 0)
    return share / share.sum(), float(np.tanh(point[-1])), loglik


def candidates(effect: Floats, se: Floats) -> Floats:
    """The standard deviations that one trait needs, and two wider ones."""
    narrowest, excess = se.min() / 10, np.max(effect**2 - se**2)
    widest = max(2 * np.sqrt(excess), narrowest) if excess > 0 else 8 * narrowest
    sigmas = np.append(0, widest * 2 ** (-np.arange(np.ceil(2 * np.log2(widest / narrowest)), -1, -1) / 2))
    ones = np.ones(len(se))
    share, *_ = fit_shares(
        Effects._make((effect, se, 0 * ones, ones, ones)), (sigmas, 0 * sigmas), fit_rho=False
    )
    needed = sigmas[share > 0]
    return np.unique([0, *needed, 2 * needed[-1], 4 * needed[-1]])
