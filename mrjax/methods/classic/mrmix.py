"""MRMix."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mrjax.errors import InputError
from mrjax.kernels.classic import mrmix as kernel
from mrjax.methods.base import Estimator, Problem, wald
from mrjax.methods.canonical import Canonical
from mrjax.methods.result import Result
from mrjax.status import word


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MrmixResult(Result):
    """``pi0`` is the share of valid instruments, and ``sigma2`` the residual variance of the others.

    ``profile`` holds both at each ``beta`` of the grid.
    """

    pi0: float
    sigma2: float
    profile: pd.DataFrame = field(repr=False)


@Estimator
def mrmix(table: pd.DataFrame, *, grid: ArrayLike | None = None) -> Problem[MrmixResult]:
    """MRMix: the effect at which a two-part mixture finds the largest share of valid instruments.

    Parameters
    ----------
    table
        Independent instruments, in any units.
    grid
        The effects to try. By default they span the ratio estimates, and the best is refined.
    """
    if grid is not None:
        grid = np.unique(pd.to_numeric(np.ravel(grid), errors="coerce").astype(np.float64))
        if len(grid) < 3 or not np.isfinite(grid).all():
            raise InputError("grid must hold at least 3 different effects, all finite numbers.")
    instruments = Canonical(table, "mrmix", kernel.MINIMUM)

    def finish(fit: kernel.Fit) -> MrmixResult:
        profile = {"beta": fit.profile.slope, "pi0": fit.profile.share, "sigma2": fit.profile.variance}
        return MrmixResult(
            method="mrmix",
            **wald(fit.beta, fit.se),
            n_instruments=instruments.count,
            status=word(fit.status),
            instruments=instruments.frame,
            pi0=float(fit.best.share),
            sigma2=float(fit.best.variance),
            profile=pd.DataFrame(profile),
        )

    return Problem(kernel.fit, (instruments.arrays, grid), finish, width=200)
