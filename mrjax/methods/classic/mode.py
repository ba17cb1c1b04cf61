"""The weighted mode."""

from dataclasses import dataclass
from typing import Any

from mrjax.kernels.base import Effects, Scalar
from mrjax.kernels.classic import mode as kernel
from mrjax.kernels.classic.canonical import canonical
from mrjax.kernels.numerics.draws import Seed
from mrjax.kernels.numerics.ratios import WEIGHTINGS
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.limits import draws_effort
from mrjax.methods.result import Result
from mrjax.options import checked_seed, number, require_choice, whole_number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ModeResult(Result):
    """``bandwidth`` is in the units of ``beta``. ``se`` comes from ``n_boot`` draws made with ``seed``."""

    bandwidth: float
    weighting: str
    n_boot: int
    seed: int


def _estimate(effects: Effects, phi: Scalar, seed: Seed, *, weighting: str, n_boot: int) -> Estimate:
    ordered, _ = canonical(effects, needs_ratios=True)
    fit, count = kernel.fit(ordered, phi, seed, weighting=weighting, n_boot=n_boot), ordered.weight.sum()
    details = {"bandwidth": fit.bandwidth}
    return Estimate(fit.beta, fit.se, status=fit.status, details=details, df=count - 1, n_instruments=count)


@estimator(
    "Weighted mode",
    citation="Hartwig FP, Davey Smith G, Bowden J. Robust inference in summary data Mendelian "
    "randomization via the zero modal pleiotropy assumption. Int J Epidemiol 2017;46:1985–1998. "
    "doi:10.1093/ije/dyx102",
    min_instruments=kernel.MINIMUM,
    max_instruments=1_000_000,
)
def weighted_mode(
    table: Instruments | None,
    *,
    phi: float = 1.0,
    weighting: str = "second_order",
    n_boot: int = 1000,
    seed: int = 0,
) -> Steps[ModeResult]:
    """The peak of the ratio estimates' density, consistent if the heaviest group of them is valid.

    Parameters
    ----------
    table
        Independent instruments. Those with an exposure effect of exactly 0 are left out.
    phi
        A factor on the bandwidth. Smaller values trade precision for less bias.
    weighting
        ``"second_order"`` or ``"first_order"`` inverse variances, or ``"equal"`` for the simple mode.
    n_boot, seed
        The parametric bootstrap behind the standard error.

    Returns
    -------
    ModeResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.weighted_mode(table, phi=0.5).beta
    """
    require_choice("weighting", weighting, WEIGHTINGS)
    static: dict[str, Any] = {"weighting": weighting, "n_boot": whole_number("n_boot", n_boot, 2)}
    arrays, usable = (number("phi", phi), checked_seed(seed)), table and table.with_ratios()
    return Steps(
        _estimate,
        ModeResult,
        arrays,
        static,
        settings=static | {"seed": arrays[1]},
        instruments=usable,
        effort=draws_effort("n_boot", n_boot, 1000),
        width=n_boot,
    )
