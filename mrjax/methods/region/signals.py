"""A trait's independent signals in a region, from arrays: SuSiE's fit and its credible sets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrjax.kernels.region import kriging
from mrjax.kernels.region import susie as kernel
from mrjax.kernels.region.ld import Ld, LowRank, between, padded_size
from mrjax.methods.instruments import Floats
from mrjax.methods.ld import padded_ld
from mrjax.methods.region.variants import best_variant
from mrjax.runtime.launcher import launch
from mrjax.status import word

Rows = NDArray[np.intp]

# A matrix of lower rank than this falls short of its size shows whether z-scores lie in its span.
_MIN_NULL_SPACE = 20


class Signal(NamedTuple):
    """A credible set: its most probable variant, its ``rows`` and their least absolute correlation.

    ``log_bayes_factors`` has the evidence for every variant of the region, given the other signals.
    """

    hit: int
    rows: Rows
    purity: float
    log_bayes_factors: Floats


class FineMap(NamedTuple):
    """The signals, strongest first, and each variant's posterior inclusion probability."""

    signals: list[Signal]
    pip: Floats
    status: str


class LdCheck(NamedTuple):
    """Which variants contradict their neighbours, whether more do, and whose LD the matrix is exactly."""

    contradicts: NDArray[np.bool_]
    unresolved: bool
    is_exact: NDArray[np.bool_]


def ld_variance(panel_size: float | None) -> float:
    """The variance of a panel's correlation about the study's.

    Sampling gives one over the panel's size. As much again allows for their differences in ancestry and
    imputation, and for rare variants, whose correlations have long tails.
    """
    return 2 / panel_size if panel_size else 0.0


def fine_map(
    z: Floats,
    ld: Ld,
    ranks: Floats,
    n: float,
    panel_size: float | None,
    max_signals: int = 10,
    coverage: float = 0.95,
    min_purity: float = 0.5,
) -> FineMap:
    """SuSiE on checked arrays. ``ld`` may be padded, ``n`` may be NaN, and ``ranks`` break ties."""
    count, size = len(z), padded_size(len(z))
    if n > 2:  # The standard errors shrink as a variant explains more of the trait, which this undoes.
        z = z * np.sqrt((n - 1) / (z**2 + n - 2))
    padded, weight = _padded(z, size)
    fit = launch(
        kernel.fit, padded, weight, padded_ld(ld, size), ld_variance(panel_size), effects=max_signals
    )
    evidence = fit.log_bayes_factors[fit.variance > 0, :count]
    probability = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    probability /= probability.sum(axis=1, keepdims=True)
    signals: list[Signal] = []
    for effect in np.argsort(-evidence.max(axis=1), kind="stable"):
        own = probability[effect]
        descending = np.sort(own)[::-1]
        last = descending[min(int(np.searchsorted(np.cumsum(descending), coverage)), count - 1)]
        rows, hit = np.flatnonzero(own >= last * (1 - 1e-7)), best_variant(evidence[effect], ranks)
        purity = _purity(ld, hit, rows, min_purity)
        if purity >= min_purity and not any(np.array_equal(rows, signal.rows) for signal in signals):
            signals.append(Signal(hit, rows, purity, evidence[effect]))
    return FineMap(signals, 1 - np.prod(1 - probability, axis=0), word(fit.status))


def check_against_ld(z: Floats, ld: LowRank) -> LdCheck:
    """Compare the z-scores, a row for each trait, with LD that may be padded."""
    count, size = z.shape[1], padded_size(z.shape[1])
    found = launch(kriging.check, *_padded(z, size), padded_ld(ld, size))
    is_exact = (count - ld.factor.shape[1] >= _MIN_NULL_SPACE) & (found.outside < 5e-4 * count)
    return LdCheck(found.contradicts[:count], bool(found.unresolved), is_exact)


def _padded(z: Floats, size: int) -> tuple[Floats, Floats]:
    padded = np.zeros((*z.shape[:-1], size))
    padded[..., : z.shape[-1]] = z
    return padded, (np.arange(size) < z.shape[-1]).astype(float)


def _purity(ld: Ld, hit: int, rows: Rows, least: float) -> float:
    """The least absolute correlation within a set, or any that is below ``least``."""
    # A set that holds most of the region fails at once, on a few of its variants.
    quick = float(np.abs(between(ld, [hit], rows[:: len(rows) // 64 + 1])).min())
    return quick if quick < least else min(float(np.abs(between(ld, rows, rows)).min()), 1.0)
