"""The weighted median."""

from dataclasses import dataclass
from typing import Any

from mrjax.kernels.base import Effects
from mrjax.kernels.classic import median as kernel
from mrjax.kernels.classic.canonical import canonical
from mrjax.kernels.numerics.draws import Seed
from mrjax.kernels.numerics.ratios import WEIGHTINGS
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.result import Result
from mrjax.options import checked_seed, require_choice, whole_number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MedianResult(Result):
    """``se`` comes from ``n_boot`` draws made with ``seed``."""

    weighting: str
    n_boot: int
    seed: int


def _estimate(effects: Effects, seed: Seed, *, weighting: str, n_boot: int) -> Estimate:
    ordered, _ = canonical(effects, needs_ratios=True)
    fit = kernel.fit(ordered, seed, weighting=weighting, n_boot=n_boot)
    return Estimate(fit.beta, fit.se, status=fit.status, n_instruments=ordered.weight.sum())


@estimator(
    "Weighted median",
    citation="Bowden J, Davey Smith G, Haycock PC, Burgess S. Consistent estimation in Mendelian "
    "randomization with some invalid instruments using a weighted median estimator. Genet Epidemiol "
    "2016;40:304–314. doi:10.1002/gepi.21965",
    min_instruments=kernel.MINIMUM,
)
def weighted_median(
    table: Instruments | None, *, weighting: str = "second_order", n_boot: int = 1000, seed: int = 0
) -> Steps[MedianResult]:
    """The weighted median of the ratio estimates, consistent if valid instruments hold half of the weight.

    Parameters
    ----------
    table
        Independent instruments. Those with an exposure effect of exactly 0 are left out.
    weighting
        ``"second_order"`` or ``"first_order"`` inverse variances, or ``"equal"`` for the simple median.
    n_boot, seed
        The parametric bootstrap behind the standard error.

    Returns
    -------
    MedianResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.weighted_median(table, n_boot=5000).ci
    """
    require_choice("weighting", weighting, WEIGHTINGS)
    static: dict[str, Any] = {"weighting": weighting, "n_boot": whole_number("n_boot", n_boot, 2)}
    seed, usable = checked_seed(seed), table and table.with_ratios()
    return Steps(
        _estimate,
        MedianResult,
        (seed,),
        static,
        settings=static | {"seed": seed},
        instruments=usable,
        width=n_boot,
    )
