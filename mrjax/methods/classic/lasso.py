"""MR-Lasso."""

from dataclasses import dataclass

import pandas as pd

from mrjax.kernels.classic import lasso as kernel
from mrjax.methods.base import Estimator, Problem, wald
from mrjax.methods.canonical import Canonical
from mrjax.methods.result import Result
from mrjax.options import number
from mrjax.status import word


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LassoResult(Result):
    """IVW on the ``n_valid`` instruments that the column ``valid`` of ``instruments`` marks.

    ``se`` ignores that they were chosen from the same data. ``penalised_beta`` is the lasso's own slope.
    """

    penalty: float
    penalised_beta: float
    n_valid: int


@Estimator
def lasso(table: pd.DataFrame, *, penalty: float | None = None) -> Problem[LassoResult]:
    """MR-Lasso: give each instrument a penalised intercept, and fit IVW on those that need none.

    Parameters
    ----------
    table
        Independent instruments.
    penalty
        The lasso's λ. By default it is raised until the valid instruments turn heterogeneous.
    """
    instruments = Canonical(table, "lasso", kernel.MINIMUM)

    def finish(fit: kernel.Fit) -> LassoResult:
        return LassoResult(
            method="lasso",
            **wald(fit.beta, fit.se),
            n_instruments=instruments.count,
            status=word(fit.status),
            instruments=instruments.annotated(valid=fit.valid),
            penalty=float(fit.penalty),
            penalised_beta=float(fit.penalised_beta),
            n_valid=int(fit.valid.sum()),
        )

    args = (instruments.arrays, penalty if penalty is None else number("penalty", penalty))
    return Problem(kernel.fit, args, finish, width=100)
