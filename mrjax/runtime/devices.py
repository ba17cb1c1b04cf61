"""Which device runs a chunk of work, and how large a chunk may be.

Chunks from every thread of the process take turns here, so that together they fit each device's free memory.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax

from mrjax.kernels.base import by_device, default_device
from mrjax.runtime.threads import cores, thread_pool

T = TypeVar("T")

BYTES_PER_ELEMENT = 64
"""The most memory that a kernel may take for each of the working elements that it declares."""

# On an accelerator, one thread prepares a chunk while another runs its own.
_TURNS = 2
# This many fill any GPU. More would only take memory, and overflow the clustering's 32-bit indices.
_MAX_ELEMENTS = 1 << 27
# For an allocator that keeps no statistics.
_ASSUMED_FREE_BYTES = 8 << 30
_MAX_HALVINGS = 4


@dataclass
class _Load:
    """A device's chunks in flight, the working elements of each, and a limit learned by failing."""

    chunks: int = 0
    elements: int = 0
    limit: int = _MAX_ELEMENTS


class _Turn(NamedTuple):
    device: Any
    elements: int


_loads: dict[Any, _Load] = {}
_loads_changed = threading.Condition()
_turn: ContextVar[_Turn | None] = ContextVar("turn", default=None)


def devices() -> list[Any]:
    """The devices to spread work over: the user's ``jax.default_device``, or else all the visible ones."""
    if turn := _turn.get():
        return [turn.device]
    chosen = default_device()
    return jax.local_devices(backend=chosen) if chosen is None or isinstance(chosen, str) else [chosen]


def threads() -> int:
    """How many threads keep the devices busy."""
    count = len(devices())
    return by_device(cpu=max(cores(), count), accelerator=1 if _turn.get() else _TURNS * count)


def room(*, cpu: int, width: int = 1) -> int:
    """How many values to work on at once, if each takes ``width`` working elements.

    A ``cpu`` is fastest with the few that stay in cache. An accelerator gets what its free memory allows.
    """
    if by_device(cpu=True, accelerator=False):
        return cpu
    if turn := _turn.get():
        return turn.elements // width
    with _loads_changed:
        return min(map(_allowance, devices())) // width


def on_device(job: Callable[[], T], number: int = 0) -> T:
    """Run a chunk of work on the least busy device, once that has memory for it.

    Among equally busy devices, the chunk's ``number`` decides. The job must have its results on the host when
    it returns. If the memory runs out all the same, as when another process takes it, the job runs again with
    half the ``room``, and so do later ones.
    """
    if _turn.get():
        return job()
    with _next_turn(number) as turn:
        return _run_halving(job, turn, by_device(cpu=0, accelerator=_MAX_HALVINGS))


def map_devices(function: Callable[[Any], T], chunks: Iterable[Any]) -> Iterator[T]:
    """``map`` on every device, and on every core of a CPU."""
    with thread_pool(threads()) as start:
        jobs = (functools.partial(function, chunk) for chunk in chunks)
        for wait in [start(functools.partial(on_device, job, number)) for number, job in enumerate(jobs)]:
            yield wait()


def is_chunk() -> bool:
    """Whether this thread runs one of the chunks of ``map_devices``."""
    return _turn.get() is not None


def current_device() -> Any:
    """The device that this thread's arguments must be sent to, or None where JAX knows without being told."""
    turn = _turn.get()
    return turn.device if turn and (default_device() is not None or jax.local_device_count() > 1) else None


def floor_power_of_two(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def free_bytes(device: Any) -> int:
    """The memory that JAX may still allocate on a device."""
    stats = device.memory_stats() or {}
    if not stats.get("bytes_limit"):
        return _ASSUMED_FREE_BYTES
    return stats["bytes_limit"] - stats["bytes_in_use"]


def _allowance(device: Any) -> int:
    """The working elements of one chunk. It is a power of two, so that few programs are compiled."""
    load = _loads.setdefault(device, _Load())
    # While our own chunks run, the memory that they hold says nothing of what is there for the next.
    if not load.chunks:
        # Half of a turn's share is left for the chunk's inputs and outputs, and for gaps between allocations.
        load.elements = floor_power_of_two(free_bytes(device) // (2 * _TURNS * BYTES_PER_ELEMENT))
    load.elements = min(load.elements, load.limit)
    return load.elements


@contextmanager
def _next_turn(number: int) -> Iterator[_Turn]:
    candidates, is_limited = devices(), by_device(cpu=False, accelerator=True)
    first = number % len(candidates)
    candidates = candidates[first:] + candidates[:first]
    with _loads_changed:
        loads = [(device, _loads.setdefault(device, _Load())) for device in candidates]
        _loads_changed.wait_for(lambda: not is_limited or any(load.chunks < _TURNS for _, load in loads))
        device, load = min(loads, key=lambda pair: pair[1].chunks)
        turn = _Turn(device, _allowance(device))
        load.chunks += 1
    try:
        yield turn
    finally:
        with _loads_changed:
            load.chunks -= 1
            _loads_changed.notify_all()


def _run_halving(job: Callable[[], T], turn: _Turn, halvings: int) -> T:
    token = _turn.set(turn)
    try:
        return job()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not halvings or "RESOURCE_EXHAUSTED" not in str(error):
            raise
    finally:
        _turn.reset(token)
    result = _run_halving(job, turn._replace(elements=turn.elements // 2), halvings - 1)
    # Only a success sets the limit, so that one table too large for the device does not slow all later work.
    with _loads_changed:
        load = _loads[turn.device]
        load.limit = min(load.limit, turn.elements // 2)
    return result


def _forget_loads() -> None:
    """A fork has none of its parent's threads, and so none of their chunks."""
    global _loads_changed
    _loads_changed = threading.Condition()
    _loads.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loads)
