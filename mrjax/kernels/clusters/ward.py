"""Exact Ward clustering on a line, for many groups of many rows at once.

On a line Ward only merges neighbours, so a clustering is a set of open gaps between sorted values. A gap
that is cheaper than both its neighbours can close without changing the tree, and each round closes all such
gaps. Only open gaps are visited, so the work shrinks with every round.

Values lie on an integer grid. Sums are then exact, and no result depends on the shape of the batch.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Rows = Int[Array, "rows points"]
Gaps = Int[Array, "..."]

_GRID_BITS = 44
# Sums of this many values still fit 64 bits.
MAX_POINTS = 500_000
# Costs within this share of each other are tied. It is far above the noise of the grid.
_TIE = 1e-7
_GOLDEN = 2654435769
_LOW_HALF = (1 << 32) - 1


class WardClusters(NamedTuple):
    """Cluster k of a group is ``values[row, edges[k]:edges[k + 1]]``. Unused clusters are empty, and last."""

    values: Rows
    edges: Int[Array, "rows groups cap+1"]
    sums: Int[Array, "rows groups cap"]


class _Line(NamedTuple):
    """All rows end to end. Gap p lies before point p, and ``sums[p]`` adds up the values before it."""

    sums: Int[Array, "points"]
    row_length: int

    def cost(self, gaps: tuple[Gaps, ...], sums: tuple[Gaps, ...]) -> Float[Array, "..."]:
        """The rise in the sum of squares from closing the middle one of three gaps."""
        left, right = (gaps[1] - gaps[0]).astype(float), (gaps[2] - gaps[1]).astype(float)
        contrast = (sums[2] - sums[1]) * left - (sums[1] - sums[0]) * right
        # Ties go to the gap whose rank times the golden ratio has the smaller fraction. "Leftmost first"
        # would close one gap a round on evenly spaced values.
        fraction = gaps[1].astype(jnp.uint32) % self.row_length * jnp.uint32(_GOLDEN) * 2.0**-32
        return contrast**2 / (left * right * (left + right)) * (1 + _TIE * fraction)


def on_grid(values: Float[Array, "... points"]) -> Int[Array, "... points"]:
    """Each row as integers, to 13 digits of its largest value."""
    largest = jnp.max(jnp.abs(values), axis=-1, keepdims=True)
    return jnp.round(values / jnp.where(largest > 0, largest, 1) * 2.0**_GRID_BITS).astype(jnp.int64)


def sort_keys(group: Rows, values: Rows) -> Rows:
    """Integers that sort by group, then by value on the grid."""
    return (group.astype(jnp.int64) << (_GRID_BITS + 2)) + values


def cluster(keys: Rows, groups: int, cap: int) -> WardClusters:
    """Cut each group into the 2 to ``cap`` clusters with the highest Calinski-Harabasz index.

    ``keys`` are sorted `sort_keys`. Every row ends in padding, which is group number ``groups`` and value 0.
    A group with fewer than three distinct values stays whole.
    """
    rows, length = keys.shape
    group = ((keys + (2 << _GRID_BITS)) >> (_GRID_BITS + 2)).astype(jnp.int32)
    values = keys - sort_keys(group, jnp.zeros((), jnp.int64))
    line = _Line((jnp.cumsum(values, axis=1) - values).ravel(), length)
    is_wall = (group != jnp.roll(group, 1, axis=1)).at[:, 0].set(True)
    children = _merge(line, is_wall.ravel(), (is_wall | (keys != jnp.roll(keys, 1, axis=1))).ravel())

    offset = length * jnp.arange(rows, dtype=jnp.int32)[:, None]
    numbers = jnp.arange(groups + 1, dtype=jnp.int32)
    walls = offset + jax.vmap(lambda row: jnp.searchsorted(row, numbers))(group)
    start, end = walls[:, :-1], walls[:, 1:]
    cuts, heights = _split(line, children, start, end, cap)

    # Measured from each group's first value, the squares lose no digits to the group's distance from zero.
    first = jnp.take_along_axis(values.ravel()[walls], group, axis=1, mode="promise_in_bounds")
    squares = group_sums((values - first).astype(float) ** 2, group, groups)
    size = end - start
    shifted = (line.sums[end] - line.sums[start]).astype(float) - size * values.ravel()[start].astype(float)
    total = squares - shifted**2 / jnp.maximum(size, 1)

    # k clusters undo the k - 1 highest merges. Variance remains only if there is a next one.
    k = jnp.arange(2, cap + 1)[:, None, None]
    between = jnp.cumsum(heights[:-1], axis=0)
    index = between / (k - 1) / (jnp.maximum(total - between, heights[1:]) / (size - k))
    index = jnp.where(heights[1:] > 0, index, 0)
    best = jnp.argmax(jnp.concatenate([jnp.zeros((1, rows, groups)), index]), axis=0) + 1
    inner = jnp.sort(jnp.moveaxis(jnp.where(k <= best, cuts[:-1], end), 0, -1), stable=False)
    edges = jnp.concatenate([start[..., None], inner, end[..., None]], axis=-1)
    return WardClusters(values, edges - offset[..., None], jnp.diff(line.sums[edges]))


def group_sums(values: Float[Array, "rows points"], group: Rows, groups: int) -> Float[Array, "rows groups"]:
    """Add up each row's values by group, leaving out the padding."""
    add = jax.vmap(lambda row, labels: jax.ops.segment_sum(row, labels, groups + 1, mode="promise_in_bounds"))
    return add(values, group)[:, :-1]


def _merge(line: _Line, is_wall: Bool[Array, "points"], is_open: Bool[Array, "points"]) -> Gaps:
    """Close every gap but the walls. Returns the tree: for each gap, the last to close on its two sides.

    An entry of the queue of open gaps holds a gap, whether it is a wall, and the last gap that closed between
    it and the next open one (0 for none). Each round reads one half of the queue, block by block, and writes
    the gaps still open to the other half. A block comes with two entries before it and three after, which is
    enough to decide its own gaps and the one that follows.
    """
    points = len(is_wall)
    block = max(1024, points // 512 * 32)
    half = points + block + 5
    spare = points + jnp.arange(block, dtype=jnp.int32)

    def append(queue: Gaps, end: Gaps, entries: Gaps, wanted: Bool[Array, "n"]) -> tuple[Gaps, Gaps]:
        count = _running_count(wanted)
        # The rest go past the new end. Sent to one spare place, they would queue up on a GPU.
        behind = len(entries) - jnp.arange(len(entries), dtype=jnp.int32)
        return _write(queue, end + count - 1 + jnp.where(wanted, 0, behind), entries), end + count[-1]

    def run_round(state: tuple[Gaps, ...]) -> tuple[Gaps, ...]:
        queue, children, start, count, _ = state

        def read(queue: Gaps, number: Gaps | int) -> Gaps:
            return lax.dynamic_slice_in_dim(queue, start + number * block - 2, block + 5)

        def run_block(number: Gaps, state: tuple[Gaps, ...]) -> tuple[Gaps, ...]:
            queue, children, end, entries = state
            place = number * block + jnp.arange(-2, block + 3, dtype=jnp.int32)
            gap, last = (entries >> 33).astype(jnp.int32), entries & _LOW_HALF
            sums = line.sums.at[gap].get(mode="promise_in_bounds")
            cost = line.cost(_neighbours(gap), _neighbours(sums))
            cost = jnp.where(((entries >> 32 & 1 == 1) | (place >= count))[1:-1], jnp.inf, cost)
            before, own, after = _neighbours(cost)
            closes = (own < before) & (own <= after)

            inside = place[2:-3] < count
            sides = last[1:-4] << 32 | last[2:-3]
            children = _write(children, jnp.where(inside, gap[2:-3], spare), sides)
            entries = jnp.where(closes[1:], entries[2:-3] - last[2:-3] + gap[3:-2], entries[2:-3])
            queue, end = append(queue, end, entries, inside & ~closes[:-1])
            # Reading ahead, after the writes, spares XLA a copy of the whole queue.
            return queue, children, end, read(queue, number + 1)

        target = half + 4 - start
        state = queue, children, target, read(queue, 0)
        queue, children, end, _ = lax.fori_loop(0, (count + block - 1) // block, run_block, state)
        return queue, children, target, end - target, count

    start = jnp.int32(2)
    entries = jnp.arange(points) << 33 | is_wall.astype(int) << 32
    queue, end = append(jnp.zeros(2 * half, jnp.int64), start, entries, is_open)
    state: tuple[Gaps, ...] = queue, jnp.zeros(points + block, jnp.int64), start, end - start, end
    return lax.while_loop(lambda state: state[3] < state[4], run_round, state)[1]


def _split(
    line: _Line, children: Gaps, start: Gaps, end: Gaps, steps: int
) -> tuple[Gaps, Float[Array, "..."]]:
    """Undo the ``steps`` highest merges of each group: their gaps and heights, 0 once none is left."""

    def node(low: Gaps, gap: Gaps, high: Gaps) -> tuple[Array, ...]:
        gaps = low, gap.astype(jnp.int32), high
        height = line.cost(gaps, tuple(line.sums.at[each].get(mode="promise_in_bounds") for each in gaps))
        return jnp.where((gap > 0) & (high > low), height, 0), *gaps

    slot = jnp.arange(steps)[:, None, None]

    def undo(frontier: tuple[Array, ...], step: Gaps) -> tuple[tuple[Array, ...], tuple[Array, Array]]:
        highest = jnp.argmax(frontier[0], axis=0, keepdims=True)
        height, low, gap, high = (
            jnp.take_along_axis(part, highest, 0, mode="promise_in_bounds") for part in frontier
        )
        sides = jnp.where(height > 0, children.at[gap].get(mode="promise_in_bounds"), 0)
        halves = node(
            jnp.concatenate([low, gap]),
            jnp.concatenate([sides >> 32, sides & _LOW_HALF]),
            jnp.concatenate([gap, high]),
        )
        frontier = tuple(
            jnp.where(slot == highest, new[:1], jnp.where(slot == step + 1, new[1:], old))
            for old, new in zip(frontier, halves, strict=True)
        )
        return frontier, (gap[0], height[0])

    root = node(start, children[start] & _LOW_HALF, end)
    return lax.scan(undo, tuple(jnp.where(slot == 0, part[None], 0) for part in root), jnp.arange(steps))[1]


def _write(array: Array, places: Gaps, values: Array) -> Array:
    return array.at[places].set(values, mode="promise_in_bounds", unique_indices=True)


def _neighbours(values: Array) -> tuple[Array, Array, Array]:
    return values[:-2], values[1:-1], values[2:]


def _running_count(flags: Bool[Array, "n"]) -> Int[Array, "n"]:
    """``cumsum`` of a multiple of 32 flags, done on words of bits. That scans 32 times fewer values."""
    bit = jnp.arange(32, dtype=jnp.uint32)[None]
    words = jnp.sum(flags.reshape(-1, 32).astype(jnp.uint32) << bit, axis=1, keepdims=True, dtype=jnp.uint32)
    totals = lax.population_count(words)
    counts = jnp.cumsum(totals, axis=0, dtype=jnp.uint32) - totals + lax.population_count(words << (31 - bit))
    return counts.ravel().astype(jnp.int32)
