"""The contamination mixture."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from mrjax.kernels.classic import contamination as kernel
from mrjax.methods.base import Estimator, Problem
from mrjax.methods.canonical import Canonical
from mrjax.methods.result import Result
from mrjax.options import number
from mrjax.status import word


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


def _join(lower: np.ndarray, upper: np.ndarray) -> list[tuple[float, float]]:
    """Merge sorted pieces that touch."""
    lower, upper = lower[~np.isnan(lower)], upper[~np.isnan(lower)]
    apart = lower[1:] > upper[:-1]
    starts, stops = [*lower[:1], *lower[1:][apart]], [*upper[:-1][apart], *upper[-1:]]
    return [(float(start), float(stop)) for start, stop in zip(starts, stops, strict=True)]


@Estimator
def contamination_mixture(table: pd.DataFrame, *, psi: float | None = None) -> Problem[ContaminationResult]:
    """The contamination mixture, consistent if valid instruments form the largest group.

    Parameters
    ----------
    table
        Independent instruments. Those with an exposure effect of exactly 0 are left out.
    psi
        The standard deviation of invalid instruments' ratios; by default 1.5 times that of all ratios.
    """
    instruments = Canonical(table, "contamination_mixture", kernel.MINIMUM, needs_ratios=True)

    def finish(fit: kernel.Fit) -> ContaminationResult:
        intervals = _join(np.asarray(fit.lower), np.asarray(fit.upper))
        return ContaminationResult(
            method="contamination_mixture",
            beta=float(fit.beta),
            se=np.nan,
            ci=(intervals[0][0], intervals[-1][1]) if intervals else (np.nan, np.nan),
            pvalue=float(special.chdtrc(1, fit.statistic)),
            n_instruments=instruments.count,
            status=word(fit.status),
            instruments=instruments.annotated(valid=fit.valid),
            psi=float(fit.psi),
            dispersion=float(fit.dispersion),
            n_valid=int(fit.valid.sum()),
            n_intervals=len(intervals),
            intervals=intervals,
        )

    return Problem(
        kernel.fit, (instruments.arrays, psi if psi is None else number("psi", psi)), finish, width=2
    )
