"""Many tables through one method, and one table through many methods."""

import itertools
import warnings
from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import FitWarning, InputError
from mrjax.methods import catalogue
from mrjax.methods.estimator import Problem, solve_many
from mrjax.parallel import side_by_side
from mrjax.result import COLUMNS, Result, Unfitted
from mrjax.status import HARMLESS, advice

_TABLES_AT_ONCE = 4096


def fit_many(
    tables: Iterable[pd.DataFrame] | Mapping[Hashable, pd.DataFrame], method: str = "apss", **options: Any
) -> pd.DataFrame:
    """Fit one method to many instrument tables of any lengths, in batches.

    Parameters
    ----------
    tables
        The tables, or a mapping from names to tables. The names become the index.
    method
        A name such as ``"apss"``, ``"raps"`` or ``"ivw"``.
    **options
        The method's options. A list, Series or one-dimensional array gives one value per table.

    Returns
    -------
    One row per table. A table that cannot be fitted keeps its row, with a ``status`` and a ``reason``.
    """
    if isinstance(tables, pd.DataFrame):
        raise InputError("fit_many takes a list of tables. For one table, call the method itself.")
    name = catalogue.full_name(method)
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
    catalogue.check_options(name, options | {key: values[0] for key, values in varying.items() if values})

    stated = (
        _state(name, table, options | {key: values[row] for key, values in varying.items()})
        for row, table in enumerate(frames)
    )
    rows: list[dict[str, Any]] = []
    with progress.task(f"Fitting {name}", len(frames)) as advance:
        while block := list(itertools.islice(stated, _TABLES_AT_ONCE)):
            solved = iter(solve_many([item for item in block if isinstance(item, Problem)]))
            rows += [(next(solved) if isinstance(item, Problem) else item).to_dict() for item in block]
            advance(len(block))
    if rows and all(row["status"] == "invalid_input" for row in rows):
        raise InputError(rows[0]["reason"])
    return pd.DataFrame(rows, index=index) if rows else pd.DataFrame(columns=list(COLUMNS))


def fit_each(table: pd.DataFrame, options: Mapping[str, Mapping[str, Any]]) -> list[Result]:
    """Fit each method named in ``options`` to one table."""
    for name, given in options.items():
        catalogue.check_options(name, given)
    return review(side_by_side(*(partial(attempt, name, table, given) for name, given in options.items())))


def review(results: list[Result]) -> list[Result]:
    """Warn of each result that needs care. If no method could run, raise the first one's reason."""
    failed = [result for result in results if isinstance(result, Unfitted)]
    if len(failed) == len(results):
        raise InputError(failed[0].reason)
    for result in results:
        if result.status not in HARMLESS:
            explanation = result.reason if isinstance(result, Unfitted) else advice(result.status)
            warnings.warn(f"{result.method}: {result.status}. {explanation}", FitWarning, stacklevel=2)
    return results


def attempt(name: str, table: pd.DataFrame, options: Mapping[str, Any]) -> Result:
    """Fit one method. If it cannot run, the result says why."""
    stated = _state(name, table, options)
    return stated.finish(stated.run()) if isinstance(stated, Problem) else stated


def _state(name: str, table: pd.DataFrame, options: Mapping[str, Any]) -> Problem[Result] | Unfitted:
    try:
        return catalogue.estimator(name).problem(table, **options)
    except InputError as error:
        return Unfitted.because(error, name, table)


def _is_per_table(value: object) -> bool:
    return isinstance(value, list | pd.Series) or (isinstance(value, np.ndarray) and value.ndim == 1)
