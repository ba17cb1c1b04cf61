"""Each variant's sum of squared correlations with its neighbours, which is the heart of an LD score.

The work is a few large float32 matrix products on a stream of genotypes. NumPy's BLAS does those at the
processor's peak rate, and a whole chromosome takes less time than JAX needs to start, so no JAX is used here.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]

# LDSC takes variants in chunks of this many, and widens every window to whole chunks.
CHUNK = 50


def ld_scores(
    dosages: Iterator[NDArray[np.int8]],
    coordinate: np.ndarray,
    window: float,
    people: int,
    wanted: NDArray[np.bool_],
) -> NDArray[np.float64]:
    """The LD scores of the ``wanted`` variants of one chromosome: sums of r² − (1 − r²)/(people − 2).

    ``dosages`` yields batches of rows in the order of ``coordinate``, with missing calls negative. Every
    variant must vary. Only about two windows of them are held at a time.
    """
    count = len(coordinate)
    starts = np.arange(0, count, CHUNK)
    low = np.searchsorted(coordinate, coordinate[starts] - window) // CHUNK * CHUNK
    high = np.minimum(np.searchsorted(low, starts, "right") * CHUNK, count)
    # Floating-point operations for each variant and person, by either route.
    by_pairs, by_people = np.mean(high - low), people * (1.2 + 3 * wanted.mean())
    stream = _Standardised(dosages, people)
    if by_pairs <= by_people:
        sums = _sums_by_pairs(stream, low, count)
    else:
        sums = _sums_by_people(stream, low, high, wanted)
    neighbours = np.repeat(high - low, CHUNK)[:count]
    return (sums - (neighbours - sums) / (people - 2))[wanted]


class _Standardised:
    """A stream of dosages as centred rows of length 1, with missing calls at the mean."""

    def __init__(self, dosages: Iterator[NDArray[np.int8]], people: int) -> None:
        self.people, self._dosages = people, dosages
        self._rows, self._first = np.zeros((0, people), np.float32), 0

    def rows(self, start: int, stop: int) -> NDArray[np.float32]:
        """Rows ``start`` to ``stop``. Those before ``start`` cannot be asked for again."""
        if stop > self._first + len(self._rows):
            kept, batches = self._rows[start - self._first :], []
            # Reading ahead by half a window keeps the copying in proportion to the data.
            total = len(kept)
            while total < 1.5 * (stop - start) and (batch := next(self._dosages, None)) is not None:
                batches.append(batch)
                total += len(batch)
            self._rows, self._first = np.empty((total, self.people), np.float32), start
            self._rows[: len(kept)], filled = kept, len(kept)
            for batch in batches:
                _standardise(batch, self._rows[filled : filled + len(batch)])
                filled += len(batch)
        return self._rows[start - self._first : stop - self._first]


def _standardise(dosages: NDArray[np.int8], out: NDArray[np.float32]) -> None:
    ones = np.ones(dosages.shape[1], np.float32)
    step = max(1, (1 << 16) // len(ones))  # So many rows stay in the processor's cache.
    for start in range(0, len(dosages), step):
        given, rows = dosages[start : start + step], out[start : start + step]
        if given.min() >= 0:
            rows[:] = given
            rows -= (rows @ ones / len(ones))[:, None]
        else:
            called = (given >= 0).astype(np.float32)
            np.multiply(given, called, out=rows)
            rows -= called * (rows @ ones / (called @ ones))[:, None]
        rows *= (np.vecdot(rows, rows) ** -0.5)[:, None]


def _sums_by_pairs(stream: _Standardised, low: Rows, count: int) -> NDArray[np.float64]:
    """Correlate each chunk with itself and the variants before it, and credit both ends of each pair."""
    sums, ones = np.zeros(count), np.ones(CHUNK, np.float32)
    for start, first in zip(range(0, count, CHUNK), low.tolist(), strict=True):
        stop = min(start + CHUNK, count)
        rows = stream.rows(first, stop)
        squares = rows @ rows[start - first :].T
        squares *= squares
        sums[first:stop] += squares @ ones[: stop - start]
        sums[start:stop] += np.ones(start - first, np.float32) @ squares[: start - first]
    return sums


def _sums_by_people(
    stream: _Standardised, low: Rows, high: Rows, wanted: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """For windows of more variants than people, where Σⱼ (x·xⱼ)² is cheaper as xᵀ (Σⱼ xⱼxⱼᵀ) x.

    That people × people matrix slides along in blocks of variants. A window's ragged ends are done by pairs.
    """
    sums, size = np.zeros(len(wanted)), max(stream.people // 2, CHUNK)
    total = np.zeros((stream.people, stream.people), np.float32)
    blocks: deque[NDArray[np.float32]] = deque()
    head = 0  # The first block in the total.
    for start, first, last in zip(range(0, len(wanted), CHUNK), low.tolist(), high.tolist(), strict=True):
        rows = stream.rows(first, last)
        while head * size < first:
            if blocks:
                total -= blocks.popleft()
            head += 1
        while (tail := (head + len(blocks)) * size) + size <= last:
            block = rows[tail - first : tail + size - first]
            blocks.append(block.T @ block)
            total += blocks[-1]
        own = start + np.flatnonzero(wanted[start : start + CHUNK])
        targets = rows[own - first]
        sums[own] = np.vecdot(targets @ total, targets)
        for end in (rows[: head * size - first], rows[tail - first :]):
            products = targets @ end.T
            sums[own] += np.vecdot(products, products)
    return sums
