"""An estimator states its problem; this module runs problems, one at a time or in batches."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import numpy as np

from mrjax.errors import warn
from mrjax.kernels.base import by_device
from mrjax.methods.result import concerns
from mrjax.methods.result import wald as wald
from mrjax.methods.result import wald_columns as wald_columns
from mrjax.runtime.launcher import launch, launch_batch
from mrjax.runtime.threads import cores, thread_pool
from mrjax.status import Status

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Problem(Generic[R]):
    """One call ``kernel(*args, **static)`` of a jitted kernel, and how its output becomes a result.

    ``args`` are NumPy arrays and scalars, or tuples of them. ``finish`` gets the output as NumPy.
    ``width`` is the number of working elements per element of the largest argument (draws, grid points),
    which decides how many problems share a chunk. ``hasty`` holds static options under which the kernel
    gives up on a slow problem as not converged, so that the others in its chunk need not wait.
    """

    kernel: Callable[..., Any]
    args: tuple[Any, ...]
    finish: Callable[[Any], R]
    static: dict[str, Hashable] = field(default_factory=dict)
    width: int = 1
    hasty: dict[str, Hashable] = field(default_factory=dict)

    def run(self) -> Any:
        """The kernel's output."""
        return launch(self.kernel, *self.args, **self.static)

    def solve(self) -> R:
        return self.finish(self.run())


class Estimator(Generic[P, R]):
    """Turns a function that states a ``Problem`` into the function that analysts call.

    The statement stays reachable as ``problem``, which is how batches are made.
    """

    def __init__(self, problem: Callable[P, Problem[R]]) -> None:
        self.problem = problem
        functools.update_wrapper(self, problem)
        # Or Jupyter's help would say that a call returns the problem.
        self.__signature__ = inspect.signature(problem).replace(return_annotation=inspect.Signature.empty)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result = self.problem(*args, **kwargs).solve()
        for concern in concerns(self.problem.__name__, result):
            warn(concern)
        return result

    def __repr__(self) -> str:
        return f"<function mrjax.{self.problem.__name__}>"

    def __reduce__(self) -> str:
        return self.problem.__qualname__


def solve_many(problems: Sequence[Problem[R]]) -> list[R]:
    """Solve problems of any sizes, in vmapped chunks of bounded memory. Results keep their order."""
    results: dict[int, R] = {}
    waiting = dict(enumerate(problems))
    while waiting:
        chunks = _chunks(waiting)
        jobs = [([waiting[index] for index in indices], lanes) for indices, lanes in chunks]
        for (indices, lanes), outputs in zip(chunks, over_chunks(_run_chunk, jobs), strict=True):
            for index, output in zip(indices, outputs, strict=True):
                problem = waiting.pop(index)
                if lanes > 1 and problem.hasty and output.status == Status.NOT_CONVERGED:
                    waiting[index] = replace(problem, hasty={})
                else:
                    results[index] = problem.finish(output)
    return [results[index] for index in range(len(problems))]


def over_chunks(function: Callable[[Any], R], chunks: Iterable[Any]) -> Iterator[R]:
    """``map`` on every core. On an accelerator, one thread readies a chunk while another runs its own."""
    with thread_pool(by_device(cpu=cores(), accelerator=2)) as start:
        for wait in [start(functools.partial(function, chunk)) for chunk in chunks]:
            yield wait()


def _chunks(problems: dict[int, Problem[Any]]) -> list[tuple[list[int], int]]:
    """Groups of problems that one program fits, each with that program's number of lanes."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, problem in problems.items():
        leaves, structure = jax.tree.flatten(problem.args)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        alike[problem.kernel, tuple(problem.static.items()), structure, shapes].append(index)

    chunks = []
    for indices in alike.values():
        lanes = _lanes(problems[indices[0]], len(indices))
        chunks += [(indices[start : start + lanes], lanes) for start in range(0, len(indices), lanes)]
    return chunks


def _lanes(problem: Problem[Any], count: int) -> int:
    """Problems per chunk: a power of 8, so that batches of any length share a few compiled programs."""
    elements = problem.width * max(np.size(leaf) for leaf in jax.tree.leaves(problem.args))
    room = by_device(cpu=1 << 13, accelerator=1 << 27) // elements
    lanes = 1
    while 8 * lanes <= room and 2 * lanes <= count:
        lanes *= 8
    return lanes


def _run_chunk(job: tuple[list[Problem[Any]], int]) -> list[Any]:
    chunk, lanes = job
    first = chunk[0]
    if lanes == 1:
        return [first.run()]
    filled = [problem.args for problem in chunk] + [first.args] * (lanes - len(chunk))
    stacked = jax.tree.map(lambda *leaves: np.array(leaves), *filled)
    leaves, structure = jax.tree.flatten(launch_batch(first.kernel, *stacked, **first.static | first.hasty))
    return [jax.tree.unflatten(structure, [leaf[lane] for leaf in leaves]) for lane in range(len(chunk))]
