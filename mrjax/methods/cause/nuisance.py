"""CAUSE's nuisance parameters: the mixture of direct effects, and the correlation of the errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError, TooFewInstruments, warn
from mrjax.kernels.base import Effects
from mrjax.kernels.cause.likelihood import CauseMixture
from mrjax.methods.cause.mixture import candidates, fit_shares, padded_mixture
from mrjax.methods.instruments import Floats, Instruments

_COLUMNS = ("sigma_exposure", "sigma_outcome", "pi", "rho")
_FEWEST, _ADVISED = 100, 100_000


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

    def mixture(self) -> CauseMixture:
        """The kernels' input."""
        return padded_mixture(self.sigma_exposure, self.sigma_outcome, self.pi / self.pi.sum(), self.rho)


def cause_nuisance(table: pd.DataFrame) -> CauseNuisance:
    """Estimate CAUSE's nuisance parameters from genome-wide summary statistics.

    Parameters
    ----------
    table
        Harmonised effects and standard errors of both traits, for about a million variants that were
        neither selected nor pruned.

    Returns
    -------
    CauseNuisance
        The mixture of direct effects and the correlation of the errors, for ``mr.cause``.

    Raises
    ------
    InputError
        If the table is invalid, or has too few variants to be genome-wide.

    References
    ----------
    Morrison J, Knoblauch N, Marcus JH, Stephens M, He X. Nat Genet 2020;52:740–747.

    Examples
    --------
    >>> mr.cause_nuisance(genome).to_frame()
    """
    variants = Instruments(table, "cause_nuisance", minimum=0)
    if variants.count < _FEWEST:
        raise TooFewInstruments(
            f"cause_nuisance needs genome-wide variants; the table has only {variants.count}."
        )
    data = variants.unpadded()
    if variants.count < _ADVISED:
        warn(f"cause_nuisance: {variants.count:,} variants are few. Give at least {_ADVISED:,}, unselected.")
    return estimate_nuisance(data)


def estimate_nuisance(data: Effects) -> CauseNuisance:
    """``cause_nuisance`` on checked arrays without padding."""
    with progress.task("Fitting CAUSE's nuisance parameters", 4) as advance:
        widths = []
        for effect, se in (data[:2], data[2:4]):
            widths.append(candidates(np.asarray(effect), np.asarray(se)))
            advance(1)
        sigma_x, sigma_y = (grid.ravel() for grid in np.meshgrid(*widths))
        share, rho, loglik = fit_shares(data, (sigma_x, sigma_y), fit_rho=True)
        advance(2)
    return CauseNuisance(sigma_x[share > 0], sigma_y[share > 0], share[share > 0], rho, loglik, len(data.x))
