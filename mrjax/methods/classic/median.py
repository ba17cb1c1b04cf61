"""The weighted median."""

from dataclasses import dataclass

import pandas as pd

from mrjax.kernels.classic import median as kernel
from mrjax.kernels.numerics.ratios import WEIGHTINGS
from mrjax.methods.base import Estimator, Problem, wald
from mrjax.methods.canonical import Canonical
from mrjax.methods.result import Result
from mrjax.options import checked_seed, require_choice, whole_number
from mrjax.status import word


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MedianResult(Result):
    """``se`` comes from ``n_boot`` draws made with ``seed``."""

    weighting: str
    n_boot: int
    seed: int


@Estimator
def weighted_median(
    table: pd.DataFrame, *, weighting: str = "second_order", n_boot: int = 1000, seed: int = 0
) -> Problem[MedianResult]:
    """The weighted median of the ratio estimates, consistent if valid instruments hold half of the weight.

    Parameters
    ----------
    table
        Independent instruments. Those with an exposure effect of exactly 0 are left out.
    weighting
        ``"second_order"`` or ``"first_order"`` inverse variances, or ``"equal"`` for the simple median.
    n_boot, seed
        The parametric bootstrap behind the standard error.
    """
    require_choice("weighting", weighting, WEIGHTINGS)
    n_boot, seed = whole_number("n_boot", n_boot, 2), checked_seed(seed)
    instruments = Canonical(table, "weighted_median", kernel.MINIMUM, needs_ratios=True)

    def finish(fit: kernel.Fit) -> MedianResult:
        return MedianResult(
            method="weighted_median",
            **wald(fit.beta, fit.se),
            n_instruments=instruments.count,
            status=word(fit.status),
            instruments=instruments.frame,
            weighting=weighting,
            n_boot=n_boot,
            seed=seed,
        )

    static = {"weighting": weighting, "n_boot": n_boot}
    return Problem(kernel.fit, (instruments.arrays, seed), finish, static, width=n_boot)
