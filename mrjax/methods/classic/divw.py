"""Debiased IVW."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp

from mrjax.errors import TooFewInstruments
from mrjax.kernels.base import Effects
from mrjax.kernels.classic import divw as kernel
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.result import Result
from mrjax.normal import z_of_p
from mrjax.options import p_threshold
from mrjax.status import Status


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DivwResult(Result):
    """``tau2`` is the variance of direct effects; ``strength`` should exceed 20."""

    tau2: float
    strength: float


def _estimate(effects: Effects, *screening: Any, overdispersion: bool) -> Estimate:
    """``screening`` is nothing, or ``pval_selection`` with the threshold as a p-value and as a z-score."""
    pvalue, threshold, z = screening or (0.0, 1.0, 0.0)
    selected = effects.weight * (pvalue <= threshold)
    fit = kernel.fit(effects, selected, z, overdispersion=overdispersion)
    status = jnp.where(selected.any(), fit.status, Status.TOO_FEW_INSTRUMENTS)
    details = {"tau2": fit.tau2, "strength": fit.strength}
    return Estimate(fit.beta, fit.se, status=status, details=details, n_instruments=selected.sum())


@estimator(
    "Debiased IVW",
    citation="Ye T, Shao J, Kang H. Debiased inverse-variance weighted estimator in two-sample summary-data "
    "Mendelian randomization. Ann Stat 2021;49:2079–2100. doi:10.1214/20-AOS2027",
    min_instruments=2,
)
def divw(
    table: Instruments | None, *, overdispersion: bool = True, selection_threshold: float = 1.0
) -> Steps[DivwResult]:
    """Debiased IVW, which stays consistent with many weak instruments.

    Parameters
    ----------
    table
        Independent instruments.
    overdispersion
        Allow for balanced pleiotropy in the standard error.
    selection_threshold
        Keep the variants whose ``pval_selection``, from a third GWAS, is at most this.

    Returns
    -------
    DivwResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.divw(table, selection_threshold=0.01).strength
    """
    steps = Steps(_estimate, DivwResult, static={"overdispersion": bool(overdispersion)})
    if p_threshold("selection_threshold", selection_threshold) == 1:
        return steps
    # All variants go to the kernel, since all of them estimate τ².
    kept = table and table.selected(selection_threshold)
    if kept and not kept.count:
        raise TooFewInstruments(
            f"No variant has pval_selection ≤ {selection_threshold:g}. Try a looser threshold."
        )
    arrays = float(selection_threshold), z_of_p(selection_threshold)
    settings = {"instruments": kept.frame} if kept else {}
    return replace(steps, columns=("pval_selection",), arrays=arrays, settings=settings)
