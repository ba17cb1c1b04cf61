"""The weighted median."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from mrjax.errors import InputError
from mrjax.kernels.base import Effects, bucket
from mrjax.kernels.classic import median as kernel
from mrjax.kernels.classic.canonical import canonical
from mrjax.kernels.multivariable import median as joint_kernel
from mrjax.kernels.multivariable.traits import Traits
from mrjax.kernels.numerics.draws import Seed
from mrjax.kernels.numerics.ratios import WEIGHTINGS
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.limits import draws_effort
from mrjax.methods.multivariable.exposures import Exposures, joint_estimate
from mrjax.methods.multivariable.result import ExposuresResult
from mrjax.options import checked_seed, require_choice, require_size, whole_number
from mrjax.runtime.launcher import launch

# Up to this many instruments, leaving one out refits the table, which then costs less than a new program.
_FEW = 64
MAX_LEFT_OUT = 100_000_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MedianResult(ExposuresResult):
    """``se`` comes from ``n_boot`` draws made with ``seed``."""

    weighting: str
    n_boot: int
    seed: int


def _estimate(effects: Effects, seed: Seed, *, weighting: str, n_boot: int) -> Estimate:
    ordered, _ = canonical(effects, needs_ratios=True)
    fit = kernel.fit(ordered, seed, weighting=weighting, n_boot=n_boot)
    return Estimate(fit.beta, fit.se, status=fit.status, n_instruments=ordered.weight.sum())


def _without_each(effects: Effects, seed: Seed, *, weighting: str, n_boot: int) -> Estimate:
    ordered, unsort = canonical(effects)
    beta, se, status = map(unsort, kernel.fit_without_each(ordered, seed, weighting=weighting, n_boot=n_boot))
    return Estimate(beta, se, status=status)


def _left_out(table: Instruments, seed: int, static: dict[str, Any]) -> Estimate | None:
    work = {"instruments": table.count, "draws": static["n_boot"]}
    require_size("Leaving one out of the median", MAX_LEFT_OUT, work, "Lower n_boot.")
    if table.count <= _FEW:
        return None
    # Beyond a few hundred rows this takes longer to run than to compile, so it gets little padding.
    effects = Effects._make(column[: bucket(table.count, (192,))] for column in table.effects())
    return launch(_without_each, effects, seed, **static)


def _estimate_jointly(traits: Traits, seed: Seed, *, n_boot: int) -> Estimate:
    fit = joint_kernel.fit(traits.canonical()[0], seed, n_boot=n_boot)
    return joint_estimate(traits, {"beta": fit.beta, "se": fit.se}, fit.status, {})


@estimator(
    "Weighted median",
    citation="Bowden J, Davey Smith G, Haycock PC, Burgess S. Consistent estimation in Mendelian "
    "randomization with some invalid instruments using a weighted median estimator. Genet Epidemiol "
    "2016;40:304–314. doi:10.1002/gepi.21965",
    min_instruments=kernel.MINIMUM,
    max_instruments=1_000_000,
    exposures="any",
    needs=("correlation",),
)
def weighted_median(
    table: Instruments | None,
    *,
    weighting: str | None = None,
    n_boot: int = 1000,
    seed: int = 0,
    exposures: Sequence[str] | None = None,
    correlation: ArrayLike | None = None,
) -> Steps[MedianResult]:
    """The weighted median of the ratio estimates, consistent if valid instruments hold half of the weight.

    With several exposures it is the median regression, with the weights 1/se_outcome².

    Parameters
    ----------
    table
        Independent instruments. Those with an exposure effect of exactly 0 are left out.
    weighting
        ``"second_order"`` (the default) or ``"first_order"`` inverse variances, or ``"equal"`` for the simple
        median. It is for one exposure only.
    n_boot, seed
        The parametric bootstrap behind the standard error.
    exposures, correlation
        As for ``ivw``. The bootstrap draws the errors with this correlation.

    Returns
    -------
    MedianResult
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
    >>> mr.weighted_median(table, n_boot=5000).ci
    """
    seed, draws = checked_seed(seed), {"n_boot": whole_number("n_boot", n_boot, 2)}
    named, effort = Exposures.of(table, exposures, correlation), draws_effort("n_boot", n_boot, 1000)
    if named and (len(named.names) > 1 or correlation is not None):
        if weighting is not None:
            raise InputError("weighting is for one exposure. With several, leave it out.")
        settings = draws | {"weighting": "outcome", "seed": seed}
        return named.steps(
            _estimate_jointly, MedianResult, (seed,), draws, settings=settings, effort=effort, width=n_boot
        )
    static: dict[str, Any] = {"weighting": "second_order" if weighting is None else weighting, **draws}
    require_choice("weighting", static["weighting"], WEIGHTINGS)
    table = named.table if named else table
    usable = table and table.with_ratios()
    return Steps(
        _estimate,
        MedianResult,
        (seed,),
        static,
        settings=static | {"seed": seed},
        instruments=usable,
        effort=effort,
        left_out=partial(_left_out, usable, seed, static) if usable else None,
        width=n_boot,
    )
