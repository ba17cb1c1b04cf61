"""Running one kernel on many inputs, in vmapped groups of bounded memory.

``run_batch`` takes inputs that are already stacked, as a study's replicates are. ``run_calls`` takes separate
calls of any shapes, stacks those that are alike, and hands them to ``run_batch``.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from mrjax.kernels.base import by_device
from mrjax.runtime.devices import devices, floor_power_of_two, map_devices, room, threads
from mrjax.runtime.launcher import launch, launch_resident
from mrjax.status import Status

# Fewer lanes than this would not repay the time to compile a vmapped kernel.
_MIN_LANES = 8
# Even calls that run one by one are launched this many at a time, if there are enough to keep the cores busy.
_LONG_CHUNK = 64
OWN_WIDTH = 3
"""The working elements that any kernel may take beyond its ``width``: its arguments, and copies of them."""


@dataclass(frozen=True)
class Call:
    """One call ``kernel(*args, **static)``, where ``args`` are pytrees of arrays.

    Attributes
    ----------
    width
        The number of working elements (draws, grid points) for each element of the largest argument. It
        decides how many calls run at once.
    first_try
        Static options under which the kernel gives up early, with the ``status`` not converged. A batch
        uses them first, so that one slow call does not hold up the others, and then repeats the failures.
    """

    kernel: Callable[..., Any]
    args: tuple[Any, ...]
    static: dict[str, Hashable] = field(default_factory=dict)
    width: int = 1
    first_try: dict[str, Hashable] = field(default_factory=dict)

    def run(self) -> Any:
        """The kernel's output, as NumPy arrays."""
        return launch(self.kernel, *self.args, **self.static)


def map_batch(call: Call, rows: np.ndarray, shared: Any = ()) -> Any:
    """Map a call over the first axis of its arguments, followed by the ``shared`` ones, on the device.

    Only ``rows`` are sure to be computed. A row always runs in the same lane of the same group, so its
    output does not depend, to the last bit, on which other rows are wanted.
    """
    length, lanes = _length_and_lanes(call)
    groups = np.unique(rows // lanes)
    wanted = np.resize(groups, length // lanes), np.int64(len(groups))
    static = tuple(call.static.items())
    return launch_resident(_map_groups, *wanted, call.args, shared, function=call.kernel, options=static)


def run_batch(call: Call, rows: np.ndarray, shared: Any = ()) -> Any:
    """The outputs of ``map_batch`` at ``rows``, as NumPy arrays, with a second try for those that need it."""

    def outputs(call: Call, rows: np.ndarray) -> Any:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[rows], map_batch(call, rows, shared))

    if not call.first_try or (lanes := _length_and_lanes(call)[1]) == 1:
        return outputs(call, rows)
    found = outputs(replace(call, static=call.static | call.first_try), rows)
    # The failures are gathered into narrow groups. In their own, every other lane would be computed again.
    failed, step = np.flatnonzero(found.status == Status.NOT_CONVERGED), max(lanes // 8, _MIN_LANES)
    for start in range(0, len(failed), step):
        some = failed[start : start + step]
        gathered = replace(call, args=launch_resident(_take, call.args, np.resize(rows[some], step)))
        for old, new in zip(
            *map(jax.tree.leaves, (found, outputs(gathered, np.arange(len(some))))), strict=True
        ):
            old[some] = new
    return found


def run_calls(calls: Sequence[Call]) -> list[Any]:
    """Each call's output, in order."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, call in enumerate(calls):
        leaves, structure = jax.tree.flatten(call.args)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        alike[call.kernel, tuple(call.static.items()), structure, shapes].append(index)

    chunks = []
    for indices in alike.values():
        length = _chunk_length(calls[indices[0]], len(indices))
        chunks += [(indices[part.start : part.stop], length) for part in spans(len(indices), length)]

    def run_chunk(chunk: tuple[list[int], int]) -> list[Any]:
        own, length = [calls[index] for index in chunk[0]], chunk[1]
        if length == 1:
            return [own[0].run()]
        filled = [call.args for call in own] + [own[0].args] * (length - len(own))
        stacked = replace(own[0], args=jax.tree.map(lambda *leaves: np.array(leaves), *filled))
        leaves, structure = jax.tree.flatten(run_batch(stacked, np.arange(len(own))))
        return [jax.tree.unflatten(structure, [leaf[row] for leaf in leaves]) for row in range(len(own))]

    outputs: dict[int, Any] = {}
    for (indices, _), found in zip(chunks, map_devices(run_chunk, chunks), strict=True):
        outputs.update(zip(indices, found, strict=True))
    return [outputs[index] for index in range(len(calls))]


def spans(count: int, length: int) -> list[range]:
    """``count`` rows in chunks of at most ``length``, and short enough for every device to get one."""
    step = max(1, min(length, -(-count // len(devices()))))
    return [range(start, min(start + step, count)) for start in range(0, count, step)]


def share_of_a_device(count: int) -> int:
    """The number of rows to size chunks for, out of ``count``.

    An accelerator computes a chunk's empty lanes too. A CPU skips them, so its chunks, and with them the last
    bits of its results, need not depend on the number of devices.
    """
    return by_device(cpu=count, accelerator=-(-count // len(devices())))


def _length_and_lanes(stacked: Call) -> tuple[int, int]:
    leaves = jax.tree.leaves(stacked.args)
    length = len(leaves[0])
    return length, _lanes(max(leaf.size for leaf in leaves) // length, stacked.width, length)


def _lanes(size: int, width: int, length: int) -> int:
    """How many of ``length`` rows to work on at once, if the largest argument of each has this ``size``."""
    values = room(cpu=(1 << 13) // width, width=width + OWN_WIDTH)
    lanes = min(length, floor_power_of_two(values // size))
    return lanes if lanes >= _MIN_LANES else 1


def _chunk_length(call: Call, count: int) -> int:
    """Calls per chunk: a power of 8, so that batches of any length share a few compiled programs."""
    count = share_of_a_device(count)
    lanes = _lanes(max(np.size(leaf) for leaf in jax.tree.leaves(call.args)), call.width, 8 * count)
    length = _LONG_CHUNK if count >= 2 * _LONG_CHUNK * threads() else 1
    while length < lanes and 2 * length <= count:
        length *= 8
    return length


def _take(batch: tuple[Any, ...], rows: Int[Array, "rows"]) -> tuple[Any, ...]:
    return jax.tree.map(lambda leaf: leaf[rows], batch)


def _map_groups(
    groups: Int[Array, "groups"],
    count: Int[Array, ""],
    batch: tuple[Any, ...],
    shared: Any,
    *,
    function: Callable[..., Any],
    options: tuple[tuple[str, Hashable], ...],
) -> Any:
    """Run the first ``count`` of ``groups`` one after another. The other rows' outputs are zeros."""
    length = len(jax.tree.leaves(batch)[0])
    lanes = length // len(groups)

    def one(*row: Any) -> Any:
        return function(*row, *shared, **dict(options))

    if lanes == length > 1:
        return jax.vmap(one)(*batch)
    step = jax.jit(jax.vmap(one) if lanes > 1 else one)
    shape = (len(groups), lanes) if lanes > 1 else (len(groups),)
    grouped = jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), batch)

    def outputs(group: Array) -> Any:
        return step(*jax.tree.map(lambda leaf: leaf[group], grouped))

    def fill(index: int, done: Any) -> Any:
        update = functools.partial(jax.lax.dynamic_update_index_in_dim, index=groups[index], axis=0)
        return jax.tree.map(update, done, outputs(groups[index]))

    template = jax.eval_shape(outputs, groups[0])
    zeros = jax.tree.map(lambda leaf: jnp.zeros((len(groups), *leaf.shape), leaf.dtype), template)
    done = jax.lax.fori_loop(0, count, fill, zeros)
    return jax.tree.map(lambda leaf: leaf.reshape(length, *leaf.shape[len(shape) :]), done)
