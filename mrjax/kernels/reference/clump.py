"""Greedy clumping, with r² from haplotype frequencies as in PLINK 1.9.

This is NumPy alone. Its loops follow the data, which suits no accelerator, and a genome takes less time than
JAX needs to start.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]

# Pairs are listed, and their genotypes compared, in pieces that stay in the processor's cache.
_PAIRS_AT_ONCE, _WORDS_AT_ONCE = 1 << 16, 1 << 15
# A round takes as many variants as have this many pairs each among themselves, and a few pairs more.
_PAIRS_PER_VARIANT, _SPARE_PAIRS, _FIRST_ROUND = 2, 500, 256


class Haplotypes(NamedTuple):
    """Pairs of variants: each allele's frequency, that of both together, and the people called at both."""

    p: Floats
    q: Floats
    joint: Floats
    people: Floats

    def r2(self) -> Floats:
        p, q, joint, _ = self
        return np.minimum((joint - p * q) ** 2 / (p * (1 - p) * q * (1 - q)), 1)

    def chi2(self) -> Floats:
        """The likelihood ratio statistic against no LD, counting each unphased person once.

        For common alleles it is near people × r². Unlike that, it stays small when two rare alleles share a
        few carriers by chance.
        """
        p, q, joint, people = self
        observed = np.stack([joint, p - joint, q - joint, 1 - p - q + joint])
        expected = np.stack([p * q, p * (1 - q), (1 - p) * q, (1 - p) * (1 - q)])
        return 2 * people * _xlogy(observed, observed / expected).sum(axis=0)


class PairCounts(NamedTuple):
    """Among the people called at both variants of a pair: the copies of each allele, the haplotypes that
    are known to have both, and the double heterozygotes, whose phase is unknown.
    """

    first: Floats
    second: Floats
    phased: Floats
    unphased: Floats
    people: Floats

    def may_exceed(self, r2: float) -> NDArray[np.bool_]:
        """Whether any phase of the double heterozygotes would give a larger r²."""
        first, second, phased, unphased, people = self
        total = 2 * people
        low = phased * total - first * second
        largest = np.maximum(-low, low + unphased * total)
        return largest**2 > r2 * (1 - 1e-9) * first * (total - first) * second * (total - second)

    def haplotypes(self) -> Haplotypes:
        """The frequencies of greatest likelihood."""
        total = 2 * self.people
        p, q, both, unphased = (count / total for count in self[:4])
        known = np.stack([both, p - both - unphased, q - both - unphased, 1 - p - q + both])
        return Haplotypes(p, q, both + _likeliest_coupling(known, unphased), self.people)


def _likeliest_coupling(known: Floats, unphased: Floats) -> Floats:
    """How much of ``unphased`` has both alleles on one haplotype.

    ``known`` has the frequencies of the four haplotypes where their phase is known. The likelihood's slope
    vanishes at the roots of a cubic, and of three roots the middle one is a minimum.
    """
    both, first, second, neither = known
    square = (both + neither - first - second - 3 * unphased) / 6
    linear = ((first + unphased) * (second + unphased) + both * neither - unphased * (both + neither)) / 2
    # With x = t − square, the cubic is t³ − 3·spread·t − 2·offset.
    spread = square**2 - linear / 3
    offset = square * (linear / 2 - square**2) + unphased * both * neither / 4
    gap = offset**2 - spread * spread**2
    outer = np.cbrt(offset + np.copysign(np.sqrt(np.abs(gap)), offset))
    coupling = np.where(outer == 0, 0, outer + spread / outer) - square
    if len(rows := np.flatnonzero((gap < 1e-14 * offset**2) & (spread > 0))):
        radius, most = np.sqrt(spread[rows]), unphased[rows]
        angle = np.arccos(np.clip(offset[rows] / (radius * radius**2), -1, 1)) / 3
        roots = np.clip(2 * radius * np.cos([angle, angle + 2 * np.pi / 3]) - square[rows], 0, most)
        counts = known[:, None, rows]
        full = counts + np.stack([roots, most - roots, most - roots, roots])
        likelihood = _xlogy(counts, full).sum(axis=0) + _xlogy(most, full[0] * full[3] + full[1] * full[2])
        coupling[rows] = np.where(likelihood[0] >= likelihood[1], *roots)
    return np.clip(coupling, 0, unphased)


def _xlogy(x: Floats, y: Floats) -> Floats:
    return np.where(x > 1e-12, x * np.log(np.maximum(y, 0)), 0)


class Genotypes:
    """Genotypes with a bit per person for each of: heterozygous, homozygous for one allele, called."""

    def __init__(self, packed: NDArray[np.uint64]) -> None:
        self._step = max(_WORDS_AT_ONCE // packed.shape[2], 1)
        self._ones = np.ones(packed.shape[2], np.float32)
        het, hom, called = packed.swapaxes(0, 1)
        # Where everyone is called, the alleles' counts are the same in every pair.
        self._complete = bool((called == called[:1]).all())
        self._planes = [np.ascontiguousarray(plane) for plane in (het, hom, called)[: 3 - self._complete]]
        self._copies = self._count(self._planes[0]) + 2 * self._count(self._planes[1])
        self._people = float(self._count(called[:1]).sum())

    def _count(self, bits: NDArray[np.uint64]) -> NDArray[np.float32]:
        return np.bitwise_count(bits).astype(np.float32) @ self._ones  # Far quicker than sums of short rows.

    def pair_counts(self, one: Rows, other: Rows) -> PairCounts:
        counts, count = np.empty((5, len(one))), self._count
        for start in range(0, len(one), self._step):
            part = slice(start, start + self._step)
            x, y = ([plane.take(rows[part], axis=0) for plane in self._planes] for rows in (one, other))
            counts[2, part] = 2 * count(x[1] & y[1]) + count(x[0] & y[1] | x[1] & y[0])
            counts[3, part] = count(x[0] & y[0])
            if not self._complete:
                counts[0, part] = count(x[0] & y[2]) + 2 * count(x[1] & y[2])
                counts[1, part] = count(y[0] & x[2]) + 2 * count(y[1] & x[2])
                counts[4, part] = count(x[2] & y[2])
        if self._complete:
            counts[0], counts[1], counts[4] = self._copies[one], self._copies[other], self._people
        return PairCounts(*counts)

    def linked(self, one: Rows, other: Rows, r2: float, min_chi2: float = 0) -> Rows:
        """The pairs whose r² exceeds ``r2``, and whose test of LD reaches ``min_chi2``."""
        counts = self.pair_counts(one, other)
        pairs = np.flatnonzero(counts.may_exceed(r2))
        with np.errstate(divide="ignore", invalid="ignore"):
            found = PairCounts(*(values[pairs] for values in counts)).haplotypes()
            strong = found.r2() > r2
            if min_chi2 > 0:
                strong[strong] = Haplotypes(*(values[strong] for values in found)).chi2() >= min_chi2
        return pairs[strong]


def clump(
    place: NDArray[np.int64], window: int, order: Rows, forced: int, linked: Callable[[Rows, Rows], Rows]
) -> Rows:
    """Each variant's index variant, which is itself if it is one. Variants are in the order of ``place``.

    ``order`` is a permutation, strongest first. Its first ``forced`` are index variants whatever their LD.
    An index claims the unclaimed variants up to ``window`` away with which it is ``linked``.

    Each round takes the strongest variants that are still unclaimed, and settles which of them are index
    variants from their LD with each other. These then claim their neighbours all at once.
    """
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    owner = rank.copy()  # The rank of each variant's index.
    done, size = 0, _FIRST_ROUND
    while done < len(order):
        front = order[done : done + size]
        front = np.sort(front[owner[front] == rank[front]])
        ahead = np.arange(1, len(front) + 1)
        near = np.searchsorted(place[front], place[front] + window, "right") - ahead
        if near.sum() > _PAIRS_PER_VARIANT * len(front) + _SPARE_PAIRS:
            size //= 2
            continue
        done, size = done + size, 2 * size
        claimed = set[int]()
        pairs = [(ahead[:0], ahead[:0]), *_pairs(ahead, near)]
        strong, weak = np.sort(rank[front[np.concatenate(pairs, axis=1)]], axis=0)
        edges = linked(order[strong], order[weak])
        for one, other in sorted(zip(strong[edges].tolist(), weak[edges].tolist(), strict=True)):
            if one not in claimed and other >= forced:
                claimed.add(other)
        index = front[~np.isin(rank[front], list(claimed))]
        first = np.searchsorted(place, place[index] - window, "left")
        for which, others in _pairs(first, np.searchsorted(place, place[index] + window, "right") - first):
            claimant = rank[index[which]]
            unclaimed = np.flatnonzero((owner[others] > claimant) & (rank[others] >= forced))
            edges = unclaimed[linked(order[claimant[unclaimed]], others[unclaimed])]
            np.minimum.at(owner, others[edges], claimant[edges])
    return order[owner]


def _pairs(first: Rows, counts: Rows) -> Iterator[tuple[Rows, Rows]]:
    """Each i with each of the ``counts[i]`` numbers from ``first[i]`` on, a piece at a time."""
    ends = np.cumsum(counts)
    cuts = np.flatnonzero(np.diff(ends // _PAIRS_AT_ONCE, prepend=-1, append=-1))
    shifts = first + counts - ends
    for start, stop in itertools.pairwise(cuts):
        which = np.repeat(np.arange(start, stop), counts[start:stop])
        yield which, np.arange(ends[start] - counts[start], ends[stop - 1]) + shifts[which]
