"""Many tables through one method, and one table through many methods."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.kernels.base import by_device
from mrjax.methods import registry
from mrjax.methods.base import Estimator, Problem, concerns, solve_many
from mrjax.methods.result import COLUMNS, Result, Unfitted
from mrjax.runtime.threads import gather

Stated = Problem[Any] | Unfitted


def fit_many(
    tables: Iterable[pd.DataFrame] | Mapping[Hashable, pd.DataFrame],
    method: str | Estimator[..., Any] = "apss",
    **options: Any,
) -> pd.DataFrame:
    """Fit one method to many instrument tables of any lengths, in batches.

    Parameters
    ----------
    tables
        The tables, or a mapping from names to tables. The names become the index.
    method
        A name such as ``"apss"``, ``"raps"`` or ``"ivw"``, or an estimator such as ``mr.ivw``.
    **options
        The method's options. A list, Series or one-dimensional array gives one value per table.

    Returns
    -------
    A row per table and exposure. One that cannot be fitted keeps its row, with a ``status`` and a ``reason``.
    """
    if isinstance(tables, pd.DataFrame):
        raise InputError("fit_many takes a list of tables. For one table, call the method itself.")
    name, estimator = registry.full_name(method), registry.estimator(method)
    index = list(tables) if isinstance(tables, Mapping) else None
    frames = list(tables.values() if isinstance(tables, Mapping) else tables)
    varying = {
        key: value if isinstance(value, list) else value.tolist()
        for key, value in options.items()
        if _is_per_table(value)
    }
    for key, values in varying.items():
        if len(values) != len(frames):
            raise InputError(f"{key} has {len(values)} values for {len(frames)} tables.")
    registry.check_options(name, options | {key: values[0] for key, values in varying.items() if values})

    stated = (
        state(estimator, table, options | {key: values[row] for key, values in varying.items()})
        for row, table in enumerate(frames)
    )
    with progress.task(f"Fitting {name}", len(frames)) as advance:
        fits = solve_rows(stated, index or range(len(frames)), by_device(cpu=1024, accelerator=8192), advance)
    if len(fits) and (fits["status"] == "invalid_input").all():
        raise InputError(fits["reason"].iloc[0])
    return fits


def solve_rows(
    stated: Iterable[Stated],
    labels: Iterable[Hashable],
    at_once: int,
    advance: progress.Advance,
) -> pd.DataFrame:
    """Every result's rows, indexed by its label. Only ``at_once`` problems are held at a time."""
    items = zip(labels, stated, strict=True)
    index: list[Hashable] = []
    rows: list[dict[str, Any]] = []
    while block := list(itertools.islice(items, at_once)):
        for (label, _), result in zip(block, solve_stated([item for _, item in block]), strict=True):
            own = result.to_rows()
            index += [label] * len(own)
            rows += own
        advance(len(block))
    return pd.DataFrame(rows, index, None if rows else list(COLUMNS))


def solve_stated(stated: Sequence[Stated]) -> list[Result]:
    """Each problem's result, solved in batches. What could not be stated keeps its place."""
    solved = iter(solve_many([item for item in stated if isinstance(item, Problem)]))
    return [next(solved) if isinstance(item, Problem) else item for item in stated]


def fit_each(table: pd.DataFrame, options: Mapping[str, Mapping[str, Any]]) -> list[Result]:
    """Fit each method named in ``options`` to one table."""
    for name, given in options.items():
        registry.check_options(name, given)
    return review(gather(*(partial(attempt, name, table, given) for name, given in options.items())))


def review(results: list[Result], *, cautions: bool = True) -> list[Result]:
    """Warn of each result that needs care. If no method could run, raise the first one's reason."""
    failed = [result for result in results if isinstance(result, Unfitted)]
    if len(failed) == len(results):
        raise InputError(failed[0].reason)
    for result in results:
        for concern in concerns(result.method, result, cautions=cautions):
            warn(concern)
    return results


def attempt(name: str, table: pd.DataFrame, options: Mapping[str, Any]) -> Result:
    """Fit one method. If it cannot run, the result says why."""
    stated = state(registry.estimator(name), table, options)
    return stated.solve() if isinstance(stated, Problem) else stated


def state(estimator: Estimator[..., Any], table: pd.DataFrame, options: Mapping[str, Any]) -> Stated:
    """The problem of fitting a table, or why there is none."""
    try:
        return estimator.problem(table, **options)
    except InputError as error:
        return Unfitted.because(error, estimator.problem.__name__, table)


def _is_per_table(value: object) -> bool:
    return isinstance(value, list | pd.Series) or (isinstance(value, np.ndarray) and value.ndim == 1)
