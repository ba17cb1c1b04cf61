"""MR-RAPS for one exposure."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.kernels import raps as kernel
from mrjax.methods.base import Estimator, Problem, wald
from mrjax.methods.instruments import Instruments
from mrjax.methods.result import Result
from mrjax.status import word


class ChecksSelection:
    """A result that notices when nothing shows its instruments to be free of winner's curse."""

    instruments: pd.DataFrame

    @property
    def caution(self) -> str | None:
        if "pval_selection" in self.instruments:
            return None
        return (
            "the table has no pval_selection column. If the instruments were chosen in the exposure GWAS "
            "itself, winner's curse biases the estimate; choose them in a third GWAS."
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RapsResult(Result, ChecksSelection):
    """``tau2`` is the variance of direct effects, and ``n_roots`` the number of solutions found.

    ``model`` holds the arrays, settings and prior of the fit, for ``raps_diagnostics``.
    """

    tau2: float
    tau2_se: float
    n_roots: int
    model: kernel.Model = field(repr=False)


def selected(table: pd.DataFrame, method: str, threshold: float, minimum: int) -> Instruments:
    """The instruments whose ``pval_selection`` is at most ``threshold``."""
    instruments = Instruments(table, method, minimum)
    passing = instruments.passing(threshold)
    return instruments if passing.all() else Instruments(instruments.frame[passing], method, minimum)


@Estimator
def raps(
    table: pd.DataFrame,
    *,
    loss: str = "huber",
    overdispersion: bool = True,
    shrinkage: bool = False,
    form: str = "general",
    selection_threshold: float = 1.0,
    overlap: float = 0.0,
    k: float | None = None,
) -> Problem[RapsResult]:
    """MR-RAPS, which allows for weak instruments, balanced pleiotropy and a few outliers.

    Parameters
    ----------
    table
        Independent instruments, best chosen in a third GWAS whose p-values are in ``pval_selection``.
    loss
        ``"huber"``, ``"tukey"`` (ignores gross outliers altogether) or ``"l2"``.
    overdispersion
        Estimate τ², the variance of the instruments' direct effects on the outcome.
    shrinkage
        Weight instruments by empirical-Bayes estimates of their strength, which helps when most are weak.
    form
        ``"general"``, or ``"profile"`` for the equations and variance of the first paper. With
        over-dispersion the profile form drops variants whose ``se_exposure`` exceeds ten times the median.
    selection_threshold
        Keep the variants whose ``pval_selection`` is at most this. 1 keeps all: the genome-wide design.
    overlap
        The correlation of the exposure's and the outcome's errors, which shared participants cause.
        From LD score regression's intercepts it is c12/√(c11·c22).
    k
        The threshold of the robust loss: by default 1.345 for Huber's and 4.685 for Tukey's.
    """
    if not -1 < overlap < 1:
        raise InputError(f"overlap is a correlation, strictly between -1 and 1; got {overlap}.")
    settings = kernel.settings(loss, k, overdispersion, shrinkage, form, float(overlap))
    minimum = 3 if overdispersion else 2
    instruments = selected(table, "raps", selection_threshold, minimum)
    if settings.profile and overdispersion:
        se_x = instruments.positive("se_exposure", or_zero=True)
        limit = 10 * np.median(se_x)
        if limit == 0:
            raise InputError('The profile form cannot estimate τ² when se_exposure is 0. Use form="general".')
        instruments = Instruments(instruments.frame[se_x <= limit], "raps", minimum)
    data = instruments.effects(exact_exposure=not shrinkage)

    def finish(fit: kernel.Fit) -> RapsResult:
        return RapsResult(
            method="raps",
            **wald(fit.beta, fit.se),
            n_instruments=instruments.count,
            status=word(fit.status),
            instruments=instruments.frame,
            tau2=float(fit.tau2),
            tau2_se=float(fit.tau2_se),
            n_roots=int(fit.n_roots),
            model=kernel.Model(data, settings, fit.prior),
        )

    width = kernel.block_size(instruments.size)
    return Problem(kernel.solve, (data, settings), finish, {"shrinkage": bool(shrinkage)}, width)
