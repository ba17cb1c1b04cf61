"""Debiased IVW."""

from dataclasses import dataclass

import pandas as pd

from mrjax.errors import TooFewInstruments
from mrjax.kernels.classic import divw as kernel
from mrjax.methods.base import Estimator, Problem, wald
from mrjax.methods.instruments import Instruments
from mrjax.methods.result import Result
from mrjax.normal import z_of_p
from mrjax.status import word


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DivwResult(Result):
    """``tau2`` is the variance of direct effects; ``strength`` should exceed 20."""

    tau2: float
    strength: float


@Estimator
def divw(
    table: pd.DataFrame, *, overdispersion: bool = True, selection_threshold: float = 1.0
) -> Problem[DivwResult]:
    """Debiased IVW, which stays consistent with many weak instruments.

    Parameters
    ----------
    table
        Independent instruments.
    overdispersion
        Allow for balanced pleiotropy in the standard error.
    selection_threshold
        Keep the variants whose ``pval_selection``, from a third GWAS, is at most this.
    """
    instruments = Instruments(table, "divw", minimum=2)
    selected = instruments.passing(selection_threshold)
    if not selected.any():
        raise TooFewInstruments(
            f"No variant has pval_selection ≤ {selection_threshold:g}. Try a looser threshold."
        )

    def finish(fit: kernel.Fit) -> DivwResult:
        return DivwResult(
            method="divw",
            **wald(fit.beta, fit.se),
            n_instruments=int(selected.sum()),
            status=word(fit.status),
            instruments=instruments.frame if selected.all() else instruments.frame[selected],
            tau2=float(fit.tau2),
            strength=float(fit.strength),
        )

    args = (instruments.effects(), instruments.pad(selected, 0), z_of_p(selection_threshold))
    return Problem(kernel.fit, args, finish, static={"overdispersion": bool(overdispersion)})
