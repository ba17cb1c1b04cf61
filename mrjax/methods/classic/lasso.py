"""MR-Lasso."""

from dataclasses import dataclass

from mrjax.kernels.base import Effects, Scalar
from mrjax.kernels.classic import lasso as kernel
from mrjax.kernels.classic.canonical import canonical
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.result import Result
from mrjax.options import number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LassoResult(Result):
    """IVW on the ``n_valid`` instruments that the column ``valid`` of ``instruments`` marks.

    ``se`` ignores that they were chosen from the same data. ``penalised_beta`` is the lasso's own slope.
    """

    penalty: float
    penalised_beta: float
    n_valid: int

    @property
    def remarks(self) -> list[str]:
        return ["The interval ignores that the valid instruments were chosen from the same data."]


def _estimate(effects: Effects, penalty: Scalar | None) -> Estimate:
    ordered, unsort = canonical(effects)
    fit = kernel.fit(ordered, penalty)
    details = {"penalty": fit.penalty, "penalised_beta": fit.penalised_beta, "n_valid": fit.valid.sum()}
    return Estimate(fit.beta, fit.se, status=fit.status, details=details | {"valid": unsort(fit.valid)})


@estimator(
    "MR-Lasso",
    citation="Rees JMB, Wood AM, Dudbridge F, Burgess S. Robust methods in Mendelian randomization via "
    "penalization of heterogeneous causal estimates. PLoS One 2019;14:e0222362. "
    "doi:10.1371/journal.pone.0222362",
    min_instruments=kernel.MINIMUM,
)
def lasso(table: Instruments | None, *, penalty: float | None = None) -> Steps[LassoResult]:
    """MR-Lasso: give each instrument a penalised intercept, and fit IVW on those that need none.

    Parameters
    ----------
    table
        Independent instruments.
    penalty
        The lasso's λ. By default it is raised until the valid instruments turn heterogeneous.

    Returns
    -------
    LassoResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.lasso(table).instruments.query("not valid")
    """
    return Steps(
        _estimate, LassoResult, (penalty if penalty is None else number("penalty", penalty),), width=100
    )
