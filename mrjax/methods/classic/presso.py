"""MR-PRESSO."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.kernels.classic import presso as kernel
from mrjax.methods.base import Estimator, Problem, wald
from mrjax.methods.canonical import Canonical
from mrjax.methods.result import Result
from mrjax.options import checked_seed, number, whole_number
from mrjax.status import Status, word


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PressoResult(Result):
    """IVW without the outliers; the ``raw_`` values are IVW on every instrument.

    ``global_pvalue`` tests ``rss`` for pleiotropy. ``distortion`` is the percentage by which the outliers
    move the estimate. ``instruments`` gains ``valid`` and the Bonferroni-adjusted ``outlier_pvalue``.
    """

    raw_beta: float
    raw_se: float
    raw_pvalue: float
    rss: float
    global_pvalue: float
    n_outliers: int
    distortion: float
    distortion_pvalue: float
    n_sim: int
    seed: int


@Estimator
def presso(
    table: pd.DataFrame, *, alpha: float = 0.05, n_sim: int = 1000, seed: int = 0
) -> Problem[PressoResult]:
    """MR-PRESSO: test for pleiotropy, remove the outliers, and test whether that changed the estimate.

    Parameters
    ----------
    table
        Independent instruments.
    alpha
        The level of the global test and, after Bonferroni's adjustment, of the outlier test.
    n_sim, seed
        The simulations behind the global and distortion tests.
    """
    alpha, n_sim, seed = number("alpha", alpha, below=1), whole_number("n_sim", n_sim, 2), checked_seed(seed)
    if (n_sim + 1) * alpha <= 1:
        raise InputError(f"With n_sim = {n_sim} the global test cannot reach alpha = {alpha:g}. Raise n_sim.")
    instruments = Canonical(table, "presso", kernel.MINIMUM)

    def finish(fit: kernel.Fit) -> PressoResult:
        n_outliers, void = int(fit.outlier.sum()), 0 if fit.status == Status.OK else np.nan
        raw = wald(fit.raw.beta[0], fit.raw.se[0], df=instruments.count - 1)
        kept = instruments.count - n_outliers
        return PressoResult(
            method="presso",
            **wald(fit.corrected.beta[0] + void, fit.corrected.se[0] + void, df=kept - 1),
            n_instruments=instruments.count,
            status=word(fit.status),
            instruments=instruments.annotated(valid=~fit.outlier, outlier_pvalue=fit.outlier_pvalue),
            raw_beta=raw["beta"],
            raw_se=raw["se"],
            raw_pvalue=raw["pvalue"],
            rss=float(fit.rss),
            global_pvalue=float(fit.global_pvalue),
            n_outliers=n_outliers,
            distortion=float(fit.distortion + void),
            distortion_pvalue=float(fit.distortion_pvalue),
            n_sim=n_sim,
            seed=seed,
        )

    return Problem(kernel.fit, (instruments.arrays, alpha, seed), finish, {"n_sim": n_sim}, width=n_sim)
