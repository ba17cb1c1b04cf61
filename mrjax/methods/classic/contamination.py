"""The contamination mixture."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mrjax.kernels.base import Effects, Scalar, masked
from mrjax.kernels.classic import contamination as kernel
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import ChiSquareTest, Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.result import Result
from mrjax.options import number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ContaminationResult(Result):
    """The 95% set is the union of ``intervals``, and ``ci`` spans them all. The method has no ``se``.

    ``dispersion`` is the over-dispersion of the ``n_valid`` instruments that the column ``valid`` of
    ``instruments`` marks. It widens the set and weakens the likelihood-ratio test alike.
    """

    psi: float
    dispersion: float
    n_valid: int
    n_intervals: int
    intervals: list[tuple[float, float]]

    @property
    def remarks(self) -> list[str]:
        parts = ", ".join(f"{low:.3g} to {high:.3g}" for low, high in self.intervals).replace("-", "−")
        return [f"The 95% set is in separate parts, which the interval spans: {parts}."] * (
            self.n_intervals > 1
        )


def _estimate(effects: Effects, psi: Scalar | None) -> Estimate:
    usable = masked(effects, effects.x != 0)
    fit = kernel.fit(usable, psi)
    # The kernel's pieces are sorted, with NaN for empty ones. A piece starts an interval unless it touches
    # an earlier piece, and ``reach`` is the upper end of all the pieces so far.
    reach = jax.lax.cummax(jnp.where(jnp.isnan(fit.lower), -jnp.inf, fit.upper))
    found = ~jnp.isnan(fit.lower)
    starts = found & ((jnp.cumsum(found) == 1) | (fit.lower > jnp.roll(reach, 1)))
    details = {"psi": fit.psi, "dispersion": fit.dispersion, "n_valid": fit.valid.sum()}
    return Estimate(
        fit.beta,
        ci=(jnp.nanmin(fit.lower), jnp.nanmax(fit.upper)),
        pvalue=ChiSquareTest(fit.statistic, 1),
        status=fit.status,
        details=details | {"n_intervals": starts.sum(), "valid": fit.valid},
        n_instruments=usable.weight.sum(),
        aux=(fit.lower, reach, starts),
    )


def _finish(estimate: Estimate) -> dict[str, Any]:
    lower, reach, starts = estimate.aux
    first = np.flatnonzero(starts)
    last = np.append(first, len(starts))[1:] - 1
    return {"intervals": list(zip(lower[first].tolist(), reach[last].tolist(), strict=True))}


@estimator(
    "Contamination mixture",
    citation="Burgess S, Foley CN, Allara E, Staley JR, Howson JMM. A robust and efficient "
    "method for Mendelian randomization with hundreds of genetic variants. Nat Commun 2020;11:376. "
    "doi:10.1038/s41467-019-14156-4",
    min_instruments=kernel.MINIMUM,
)
def contamination_mixture(
    table: Instruments | None, *, psi: float | None = None
) -> Steps[ContaminationResult]:
    """The contamination mixture, consistent if valid instruments form the largest group.

    Parameters
    ----------
    table
        Independent instruments. Those with an exposure effect of exactly 0 are left out.
    psi
        The standard deviation of invalid instruments' ratios; by default 1.5 times that of all ratios.

    Returns
    -------
    ContaminationResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.contamination_mixture(table).intervals
    """
    arrays, usable = (psi if psi is None else number("psi", psi),), table and table.with_ratios()
    return Steps(_estimate, ContaminationResult, arrays, finish=_finish, instruments=usable, width=2)
