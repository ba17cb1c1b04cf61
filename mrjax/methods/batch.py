"""Many tables through one method, and one table through many methods."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.kernels.base import Effects, by_device
from mrjax.methods.base import AnyMethod, Problem
from mrjax.methods.registry import MethodLike, find_method
from mrjax.methods.result import COLUMNS, Result, Unfitted, concerns
from mrjax.methods.stacked.fitting import plain_rows
from mrjax.methods.stacked.given import StackedTables
from mrjax.methods.stacked.stack import max_length
from mrjax.runtime.batch import run_calls
from mrjax.runtime.devices import devices
from mrjax.runtime.threads import gather

Prepared = Problem[Any] | Result
"""A problem that waits to be solved, or a result that needed no kernel."""


def fit_many(
    tables: Iterable[pd.DataFrame] | Mapping[Hashable, pd.DataFrame] | Effects,
    method: MethodLike = "apss",
    *,
    columns: Mapping[str, ArrayLike] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Fit one method to many instrument tables of any lengths, in batches.

    Parameters
    ----------
    tables
        The tables, or a mapping from names to tables. The names become the index. Or an ``mr.Effects`` of
        NumPy or JAX arrays that broadcast to (tables, variants), which is much faster. A ``weight`` of 0
        marks the padding of shorter tables.
    method
        A name such as ``"apss"``, an estimator such as ``mr.ivw``, or your own (see ``mr.method``).
    columns
        For stacked arrays, any further columns by name, such as MR-APSS's ``ld_score``.
    **options
        The method's options. A list, Series or one-dimensional array gives one value per table.

    Returns
    -------
    pandas.DataFrame
        A row per table and exposure. A table that cannot be fitted keeps its row, with a ``status`` and a
        ``reason``.

    Raises
    ------
    InputError
        If the method or an option is unknown, or if every table is invalid.

    Examples
    --------
    >>> tables = [weak_instruments(seed=seed) for seed in range(100)]
    >>> fits = mr.fit_many(tables, "raps", loss="tukey")
    >>> x = np.linspace(0.02, 0.1, 50)
    >>> y = np.random.default_rng(0).normal(0.3 * x, 0.01, (1000, 50))
    >>> fits = mr.fit_many(mr.Effects(x, 0.003, y, 0.01), "ivw")
    """
    if isinstance(tables, pd.DataFrame):
        raise InputError("fit_many takes a list of tables. For one table, call the method itself.")
    found = find_method(method)
    if isinstance(tables, Effects):
        fits = _fit_stacked(found, StackedTables(tables, columns), options)
    else:
        # A user's method may have an option of this name.
        fits = _fit_frames(found, tables, options if columns is None else options | {"columns": columns})
    if len(fits) and "reason" in fits and (fits["status"] == "invalid_input").all():
        raise InputError(fits["reason"].iloc[0])
    return fits


def _fit_frames(method: AnyMethod, tables: Any, options: dict[str, Any]) -> pd.DataFrame:
    index = list(tables) if isinstance(tables, Mapping) else None
    frames = list(tables.values() if isinstance(tables, Mapping) else tables)
    varying = _varying(method, options, len(frames))
    prepared = (
        prepare(method, table, _options_at(row, options, varying), as_row=True)
        for row, table in enumerate(frames)
    )
    with progress.task(f"Fitting {method.spec.name}", len(frames)) as advance:
        return solve_rows(prepared, index or range(len(frames)), _at_once(), advance)


def _fit_stacked(method: AnyMethod, tables: StackedTables, options: dict[str, Any]) -> pd.DataFrame:
    """The plain tables on the device, and then any others as DataFrames."""
    spec, varying = method.spec, _varying(method, options, tables.count)

    def prepared(rows: np.ndarray) -> Iterator[Prepared]:
        for start in range(0, len(rows), step := max_length(tables.n_variants)):
            some = rows[start : start + step]
            for row, table in zip(some.tolist(), tables.frames(some), strict=True):
                if isinstance(table, InputError):
                    yield Unfitted.because(table, spec.name, None, spec.label)
                else:
                    yield prepare(method, table, _options_at(row, options, varying), as_row=True)

    with progress.task(f"Fitting {spec.name}", tables.count) as advance:
        parts, is_left = plain_rows(spec, tables, options, varying, advance), np.ones(tables.count, bool)
        for part in parts:
            is_left[part.index] = False
        if len(rest := np.flatnonzero(is_left)) or not parts:
            parts.append(solve_rows(prepared(rest), rest.tolist(), _at_once(), advance))
    # The columns come in the order in which the tables first have them, as they do for DataFrames.
    parts.sort(key=lambda part: part.index[:1].tolist())
    return pd.concat(parts).sort_index(kind="stable")


def _varying(method: AnyMethod, options: dict[str, Any], count: int) -> dict[str, list[Any]]:
    """Check the options, and list the values of those that have one for each table."""
    varying = {
        key: value if isinstance(value, list) else value.tolist()
        for key, value in options.items()
        if _is_per_table(value)
    }
    for key, values in varying.items():
        if len(values) != count:
            raise InputError(f"{key} has {len(values)} values for {count} tables.")
    method.spec.check_options(options | {key: values[0] for key, values in varying.items() if values})
    return varying


def _options_at(row: int, options: dict[str, Any], varying: dict[str, list[Any]]) -> dict[str, Any]:
    return options | {key: values[row] for key, values in varying.items()}


def _at_once() -> int:
    return by_device(cpu=1024, accelerator=8192 * len(devices()))


def solve_rows(
    prepared: Iterable[Prepared], labels: Iterable[Hashable], at_once: int, advance: progress.Advance
) -> pd.DataFrame:
    """Every result's rows, indexed by its label. Only ``at_once`` problems are held at a time."""
    items = zip(labels, prepared, strict=True)
    index: list[Hashable] = []
    rows: list[dict[str, Any]] = []
    while block := list(itertools.islice(items, at_once)):
        for (label, _), result in zip(block, solve_many([item for _, item in block]), strict=True):
            own = result.to_rows()
            index += [label] * len(own)
            rows += own
        advance(len(block))
    return pd.DataFrame(rows, index, None if rows else list(COLUMNS))


def solve_many(prepared: Sequence[Prepared]) -> list[Any]:
    """The results in order, with the problems among them solved in batches."""
    outputs = iter(run_calls([item for item in prepared if isinstance(item, Problem)]))
    return [item.finish(next(outputs)) if isinstance(item, Problem) else item for item in prepared]


def solve(prepared: Prepared) -> Result:
    return prepared.solve() if isinstance(prepared, Problem) else prepared


def prepare(
    method: AnyMethod, table: pd.DataFrame, options: Mapping[str, Any], *, as_row: bool = False
) -> Prepared:
    """The problem of fitting a table, or a result that says why the method cannot run.

    With ``as_row``, only the result's rows are wanted. The problem then lets go of the table, so that a
    thousand waiting ones give the garbage collector little to do.
    """
    try:
        if as_row and method.spec.steps:
            return method.spec.row_problem(table, options)
        return method.spec.prepare(table, **options)
    except InputError as error:
        return Unfitted.because(error, method.spec.name, table, method.spec.label)


def fit_each(
    table: pd.DataFrame, methods: Mapping[str, AnyMethod], options: Mapping[str, Mapping[str, Any]]
) -> list[Result]:
    """Fit each of the methods to one table, with its own options."""
    for name, method in methods.items():
        method.spec.check_options(options[name])
    prepared = [prepare(method, table, options[name]) for name, method in methods.items()]
    return review(gather(*(partial(solve, item) for item in prepared)))


def review(results: list[Result], *, cautions: bool = True) -> list[Result]:
    """Warn of each result that needs care. If no method could run, raise the first one's reason."""
    failed = [result for result in results if isinstance(result, Unfitted)]
    if len(failed) == len(results):
        raise InputError(failed[0].reason)
    for result in results:
        for concern in concerns(result.method, result, cautions=cautions):
            warn(concern)
    return results


def _is_per_table(value: object) -> bool:
    return isinstance(value, list | pd.Series) or (isinstance(value, np.ndarray) and value.ndim == 1)
