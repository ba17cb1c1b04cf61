"""MRMix."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Array
from numpy.typing import ArrayLike

from mrjax.errors import InputError
from mrjax.kernels.base import Effects
from mrjax.kernels.classic import mrmix as kernel
from mrjax.kernels.classic.canonical import canonical
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.result import Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MrmixResult(Result):
    """``pi0`` is the share of valid instruments, and ``sigma2`` the residual variance of the others.

    ``profile`` holds both at each ``beta`` of the grid.
    """

    pi0: float
    sigma2: float
    profile: pd.DataFrame = field(repr=False)


def _estimate(effects: Effects, grid: Array | None) -> Estimate:
    fit = kernel.fit(canonical(effects)[0], grid)
    details = {"pi0": fit.best.share, "sigma2": fit.best.variance}
    return Estimate(fit.beta, fit.se, status=fit.status, details=details, aux=fit.profile)


def _finish(estimate: Estimate) -> dict[str, Any]:
    profile = estimate.aux
    return {
        "profile": pd.DataFrame({"beta": profile.slope, "pi0": profile.share, "sigma2": profile.variance})
    }


@estimator(
    "MRMix",
    citation="Qi G, Chatterjee N. Mendelian randomization analysis using mixture models for robust and "
    "efficient estimation of causal effects. Nat Commun 2019;10:1941. doi:10.1038/s41467-019-09432-2",
    min_instruments=kernel.MINIMUM,
    max_instruments=100_000,
)
def mrmix(table: Instruments | None, *, grid: ArrayLike | None = None) -> Steps[MrmixResult]:
    """MRMix: the effect at which a two-part mixture finds the largest share of valid instruments.

    Parameters
    ----------
    table
        Independent instruments, in any units.
    grid
        The effects to try. By default they span the ratio estimates, and the best is refined.

    Returns
    -------
    MrmixResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.mrmix(table).profile.plot(x="beta", y="pi0")
    """
    if grid is not None:
        grid = np.unique(pd.to_numeric(np.ravel(grid), errors="coerce").astype(np.float64))
        if len(grid) < 3 or not np.isfinite(grid).all():
            raise InputError("grid must hold at least 3 different effects, all finite numbers.")
    effort = {} if grid is None else {f"a grid of {len(grid):,} effects": len(grid) / 500}
    return Steps(_estimate, MrmixResult, (grid,), finish=_finish, effort=effort, width=200)
