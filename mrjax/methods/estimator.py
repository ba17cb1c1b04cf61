"""An estimator states its problem; this module runs problems, one at a time or in batches."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import numpy as np
from scipy import special

from mrjax.errors import FitWarning
from mrjax.normal import Z95
from mrjax.parallel import cores
from mrjax.runtime import launch, launch_batch
from mrjax.status import HARMLESS, advice

P = ParamSpec("P")
R = TypeVar("R")

# Array elements per chunk of a batch: a CPU is fastest while they stay in cache, a GPU when it is full.
_CHUNK_ELEMENTS = {"cpu": 1 << 13}
_ACCELERATOR_CHUNK_ELEMENTS = 1 << 23


@dataclass(frozen=True)
class Problem(Generic[R]):
    """One call ``kernel(*args, **static)`` of a jitted kernel, and how its output becomes a result.

    ``args`` are NumPy arrays and scalars, or tuples of them. ``finish`` gets the output as NumPy.
    ``width`` is the number of working elements per element of the largest argument (draws, grid points),
    which decides how many problems share a chunk.
    """

    kernel: Callable[..., Any]
    args: tuple[Any, ...]
    finish: Callable[[Any], R]
    static: dict[str, Hashable] = field(default_factory=dict)
    width: int = 1

    def run(self) -> Any:
        """The kernel's output."""
        return launch(self.kernel, *self.args, **self.static)


class Estimator(Generic[P, R]):
    """Turns a function that states a ``Problem`` into the function that analysts call.

    The statement stays reachable as ``problem``, which is how batches are made.
    """

    def __init__(self, problem: Callable[P, Problem[R]]) -> None:
        self.problem = problem
        functools.update_wrapper(self, problem)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        problem = self.problem(*args, **kwargs)
        result = problem.finish(problem.run())
        warn_about(self.problem.__name__, result)
        return result

    def __repr__(self) -> str:
        return f"<function mrjax.{self.problem.__name__}>"

    def __reduce__(self) -> str:
        return self.problem.__qualname__


def warn_about(name: str, result: Any, *, cautions: bool = True) -> None:
    """Warn of a status that needs care, and of a result's ``caution``, which holds whatever the status."""
    status = getattr(result, "status", "ok")
    if status not in HARMLESS:
        explanation = getattr(result, "reason", None) or advice(status)
        warnings.warn(f"{name}: {status}. {explanation}", FitWarning, stacklevel=3)
    if cautions and (caution := getattr(result, "caution", None)):
        warnings.warn(f"{name}: {caution}", FitWarning, stacklevel=3)


def solve_many(problems: Sequence[Problem[R]]) -> list[R]:
    """Solve problems of any sizes, in vmapped chunks of bounded memory. Results keep their order."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, problem in enumerate(problems):
        leaves, structure = jax.tree.flatten(problem.args)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        alike[problem.kernel, tuple(problem.static.items()), structure, shapes].append(index)

    chunks = []
    for indices in alike.values():
        lanes = _lanes(problems[indices[0]], len(indices))
        chunks += [(indices[start : start + lanes], lanes) for start in range(0, len(indices), lanes)]

    def run(chunk: tuple[list[int], int]) -> Iterable[Any]:
        return _run_chunk([problems[index] for index in chunk[0]], chunk[1])

    results: dict[int, R] = {}
    with ThreadPoolExecutor(cores() if jax.default_backend() == "cpu" else 1) as pool:
        for (indices, _), outputs in zip(chunks, pool.map(run, chunks), strict=True):
            for index, output in zip(indices, outputs, strict=True):
                results[index] = problems[index].finish(output)
    return [results[index] for index in range(len(problems))]


def _lanes(problem: Problem[Any], count: int) -> int:
    """Problems per chunk: a power of 8, so that batches of any length share a few compiled programs."""
    elements = problem.width * max(np.size(leaf) for leaf in jax.tree.leaves(problem.args))
    room = _CHUNK_ELEMENTS.get(jax.default_backend(), _ACCELERATOR_CHUNK_ELEMENTS) // elements
    lanes = 1
    while 8 * lanes <= room and 2 * lanes <= count:
        lanes *= 8
    return lanes


def _run_chunk(chunk: list[Problem[Any]], lanes: int) -> list[Any]:
    first = chunk[0]
    if lanes == 1:
        return [first.run()]
    filled = [problem.args for problem in chunk] + [first.args] * (lanes - len(chunk))
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *filled)
    leaves, structure = jax.tree.flatten(launch_batch(first.kernel, *stacked, **first.static))
    return [jax.tree.unflatten(structure, [leaf[lane] for leaf in leaves]) for lane in range(len(chunk))]


def wald(beta: Any, se: Any, df: float | None = None) -> dict[str, Any]:
    """A result's ``beta``, ``se``, ``ci`` and ``pvalue``, from the normal or from t with ``df`` degrees."""
    beta, se = float(beta), float(se)
    with np.errstate(divide="ignore", invalid="ignore"):
        z = abs(np.float64(beta) / se)
    tail = special.ndtr(-z) if df is None else special.stdtr(df, -z)
    reach = float(Z95 if df is None else special.stdtrit(df, 0.975)) * se
    return {"beta": beta, "se": se, "ci": (beta - reach, beta + reach), "pvalue": float(2 * tail)}
