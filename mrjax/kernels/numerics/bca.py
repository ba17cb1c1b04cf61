"""Bias-corrected and accelerated bootstrap intervals (Efron 1987), for many statistics at once.

The work is one sort of the replicates, which NumPy does several times faster than XLA.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

PerStatistic = Float[np.ndarray, "statistics"]
Draws = Float[np.ndarray, "statistics replicates"]

# A replicate this close to the estimate, relatively, differs from it by rounding alone.
_TIE = 1e-11
_TAILS = np.array([0.025, 0.975])


class BootstrapSummary(NamedTuple):
    """The standard error of each statistic, and the ends of its two 95% intervals."""

    se: PerStatistic
    bca_low: PerStatistic
    bca_high: PerStatistic
    percentile_low: PerStatistic
    percentile_high: PerStatistic


def interval(estimate: PerStatistic, bootstrap: Draws, jackknife: Draws) -> BootstrapSummary:
    """The bootstrap standard error, 95% BCa interval and plain percentile interval of each statistic.

    NaN replicates are left out. A tie with the estimate counts as half below it. If all replicates lie on
    one side, half a replicate is counted on the other. A jackknife that does not vary gives no acceleration.
    """
    estimate = estimate[:, None]
    noise = _TIE * abs(estimate)
    ordered = np.sort(bootstrap, axis=1)
    deviation, count = _centred(ordered)
    with np.errstate(divide="ignore", invalid="ignore"):
        se = np.sqrt(np.vecdot(deviation, deviation) / (count[:, 0] - 1))
        below = _count(ordered < estimate - noise) + _count(ordered <= estimate + noise)
        bias = special.ndtri(np.clip(below, 1, 2 * count - 1) / (2 * count))

        deviation, _ = _centred(jackknife)
        squares = deviation**2
        spread = squares.sum(axis=1, keepdims=True)
        skew = -np.vecdot(squares, deviation)[:, None] / (6 * spread**1.5)
        acceleration = np.where(spread > noise**2, skew, 0)

        z = bias + special.ndtri(_TAILS)
        # Beyond the pole of this map, the level would jump to the opposite end.
        level = special.ndtr(bias + z / np.maximum(1 - acceleration * z, 0))
    place = np.hstack([np.nan_to_num(level), np.broadcast_to(_TAILS, level.shape)]) * np.maximum(count - 1, 0)
    lower, upper = (np.take_along_axis(ordered, end(place).astype(int), 1) for end in (np.floor, np.ceil))
    ends = lower + place % 1 * (upper - lower)
    return BootstrapSummary(*np.where(count[:, 0] > 1, [se, *ends.T], np.nan))


def _count(flags: np.ndarray) -> np.ndarray:
    return flags.sum(axis=1, keepdims=True, dtype=np.int32)


def _centred(values: Draws) -> tuple[Draws, np.ndarray]:
    """Deviations from each row's mean, 0 for NaN, and the number of other values."""
    present = ~np.isnan(values)
    count = _count(present)
    filled = np.where(present, values, 0)
    filled -= filled.sum(axis=1, keepdims=True) / np.maximum(count, 1)
    filled *= present
    return filled, count
