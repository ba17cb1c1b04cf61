"""MR-Lasso."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from mrjax.kernels.base import Effects, Scalar
from mrjax.kernels.classic import lasso as kernel
from mrjax.kernels.classic.canonical import canonical
from mrjax.kernels.multivariable.traits import Traits
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.multivariable.exposures import Exposures, joint_estimate
from mrjax.methods.multivariable.result import ExposuresResult
from mrjax.options import number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LassoResult(ExposuresResult):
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
    details = {"penalty": fit.penalty, "n_valid": fit.valid.sum(), "valid": unsort(fit.valid)}
    details["penalised_beta"] = fit.penalised_beta[0]
    return Estimate(fit.beta[0], fit.se[0], status=fit.status, details=details)


def _estimate_jointly(traits: Traits, penalty: Scalar | None) -> Estimate:
    ordered, unsort = traits.canonical()
    first, others = ordered.for_regression()
    fit = kernel.fit(first, penalty, others)
    details = {"penalty": fit.penalty, "n_valid": fit.valid.sum(), "valid": unsort(fit.valid)}
    slopes = {"beta": fit.beta, "se": fit.se, "penalised_beta": fit.penalised_beta}
    return joint_estimate(traits, slopes, fit.status, details)


@estimator(
    "MR-Lasso",
    citation="Rees JMB, Wood AM, Dudbridge F, Burgess S. Robust methods in Mendelian randomization via "
    "penalization of heterogeneous causal estimates. PLoS One 2019;14:e0222362. "
    "doi:10.1371/journal.pone.0222362",
    min_instruments=kernel.MINIMUM,
    max_instruments=1_000_000,
    exposures="any",
    needs=("correlation",),
)
def lasso(
    table: Instruments | None,
    *,
    penalty: float | None = None,
    exposures: Sequence[str] | None = None,
    correlation: ArrayLike | None = None,
) -> Steps[LassoResult]:
    """MR-Lasso: give each instrument a penalised intercept, and fit IVW on those that need none.

    Parameters
    ----------
    table
        Independent instruments.
    penalty
        The lasso's λ. By default it is raised until the valid instruments turn heterogeneous.
    exposures, correlation
        As for ``ivw``. The variants are turned to raise the first exposure.

    Returns
    -------
    LassoResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    References
    ----------
    Grant and Burgess (2021). Pleiotropy robust methods for multivariable Mendelian randomization. Statistics
    in Medicine 40, 5813-5830.

    Examples
    --------
    >>> mr.lasso(table).instruments.query("not valid")
    """
    arrays = (penalty if penalty is None else number("penalty", penalty),)
    if named := Exposures.of(table, exposures, correlation, needs_se=False):
        return named.steps(_estimate_jointly, LassoResult, arrays, width=100)
    return Steps(_estimate, LassoResult, arrays, width=100)
