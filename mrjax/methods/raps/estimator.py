"""MR-RAPS for one exposure."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.kernels import raps as kernel
from mrjax.kernels.base import Effects
from mrjax.kernels.raps.left_out import fit_without_each
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.result import Result
from mrjax.options import p_threshold, require_size
from mrjax.runtime.launcher import launch

# Among this few instruments, so many would need a full refit that the short cut is not worth compiling.
_FEW = 64
MAX_LEFT_OUT = 1_000_000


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


def _estimate(effects: Effects, settings: kernel.Settings, *, shrinkage: bool) -> Estimate:
    fit = kernel.solve(effects, settings, shrinkage=shrinkage)
    details = {"tau2": fit.tau2, "tau2_se": fit.tau2_se, "n_roots": fit.n_roots}
    return Estimate(fit.beta, fit.se, status=fit.status, details=details, aux=fit.prior)


def fit_arrays(effects: Effects, settings: kernel.Settings) -> Estimate:
    """A fit without shrinkage, by the program that ``raps`` itself compiles."""
    return launch(_estimate, effects, settings, shrinkage=False)


def _left_out(effects: Effects, settings: kernel.Settings) -> Estimate | None:
    if (count := int(effects.weight.sum())) <= _FEW:
        return None
    require_size("Leaving one out of MR-RAPS", MAX_LEFT_OUT, {"instruments": count}, "Use mr.influence.")
    whole = fit_arrays(effects, settings)
    if whole.details["n_roots"] != 1:
        return None
    fits = launch(fit_without_each, kernel.Model(effects, settings, None), whole.beta, whole.details["tau2"])
    return Estimate(fits.beta, fits.se, status=fits.status)


def _without_noisy_variants(table: Instruments) -> Instruments:
    se_x = table.positive("se_exposure", or_zero=True)
    limit = 10 * np.median(se_x) if table.count else np.inf
    if limit == 0:
        raise InputError('The profile form cannot estimate τ² when se_exposure is 0. Use form="general".')
    return table.subset(se_x <= limit, "se_exposure is at most ten times the median")


@estimator(
    "MR-RAPS",
    citation="Zhao Q, Wang J, Hemani G, Bowden J, Small DS. Statistical inference in two-sample summary-data "
    "Mendelian randomization using robust adjusted profile score. Ann Stat 2020;48:1742–1769. "
    "doi:10.1214/19-AOS1866",
    min_instruments=2,
    needs=("overlap",),
)
def raps(
    table: Instruments | None,
    *,
    loss: str = "huber",
    overdispersion: bool = True,
    shrinkage: bool = False,
    form: str = "general",
    selection_threshold: float = 1.0,
    overlap: float = 0.0,
    k: float | None = None,
) -> Steps[RapsResult]:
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

    Returns
    -------
    RapsResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.raps(table, loss="tukey", shrinkage=True).plot()
    """
    if not -1 < overlap < 1:
        raise InputError(f"overlap is a correlation, strictly between -1 and 1; got {overlap}.")
    settings = kernel.settings(loss, k, overdispersion, shrinkage, form, float(overlap))
    threshold = p_threshold("selection_threshold", selection_threshold)
    drops_noisy = bool(settings.profile and overdispersion)
    table = table and table.selected(threshold)
    if table and drops_noisy:
        table = _without_noisy_variants(table)
    effects: Any = table and table.effects(exact_exposure=not shrinkage)
    return Steps(
        _estimate,
        RapsResult,
        (settings,),
        {"shrinkage": bool(shrinkage)},
        finish=lambda estimate: {"model": kernel.Model(effects, settings, estimate.aux)},
        instruments=table,
        effects=effects,
        min_instruments=3 if overdispersion else 2,
        # The prior, and the choice of noisy variants, would have to be made anew for each.
        left_out=None if shrinkage or drops_noisy else partial(_left_out, effects, settings),
        selection_threshold=threshold,
        exact_exposure=not shrinkage,
        needs_table=drops_noisy,
        width=kernel.block_size(table.size if table else 1),
    )
