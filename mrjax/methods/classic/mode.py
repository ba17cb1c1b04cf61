"""The weighted mode."""

from dataclasses import dataclass

import pandas as pd

from mrjax.kernels.classic import mode as kernel
from mrjax.kernels.numerics.ratios import WEIGHTINGS
from mrjax.methods.base import Estimator, Problem, wald
from mrjax.methods.canonical import Canonical
from mrjax.methods.result import Result
from mrjax.options import checked_seed, number, require_choice, whole_number
from mrjax.status import word


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ModeResult(Result):
    """``bandwidth`` is in the units of ``beta``. ``se`` comes from ``n_boot`` draws made with ``seed``."""

    bandwidth: float
    weighting: str
    n_boot: int
    seed: int


@Estimator
def weighted_mode(
    table: pd.DataFrame,
    *,
    phi: float = 1.0,
    weighting: str = "second_order",
    n_boot: int = 1000,
    seed: int = 0,
) -> Problem[ModeResult]:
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
    """
    require_choice("weighting", weighting, WEIGHTINGS)
    n_boot, seed = whole_number("n_boot", n_boot, 2), checked_seed(seed)
    instruments = Canonical(table, "weighted_mode", kernel.MINIMUM, needs_ratios=True)

    def finish(fit: kernel.Fit) -> ModeResult:
        return ModeResult(
            method="weighted_mode",
            **wald(fit.beta, fit.se, df=instruments.count - 1),
            n_instruments=instruments.count,
            status=word(fit.status),
            instruments=instruments.frame,
            bandwidth=float(fit.bandwidth),
            weighting=weighting,
            n_boot=n_boot,
            seed=seed,
        )

    static = {"weighting": weighting, "n_boot": n_boot}
    return Problem(kernel.fit, (instruments.arrays, number("phi", phi), seed), finish, static, width=n_boot)
