"""A result's row of numbers without the result, which batches need not build or keep a table for."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mrjax.methods.estimate import Estimate, completed
from mrjax.methods.result import COLUMNS
from mrjax.status import word


class Row(NamedTuple):
    """Stands among results for one that is only wanted as a row."""

    values: dict[str, Any]

    def to_rows(self) -> list[dict[str, Any]]:
        return [self.values]


def row_of(method: str, result: Any, settings: dict[str, Any], count: int, output: Estimate) -> Row:
    """What the ``result`` class would give as its row, for a table of ``count`` instruments."""
    values = numbers_of(completed(output), count)
    values = {name: array.item() for name, value in values.items() if not (array := np.asarray(value)).ndim}
    values |= {name: float(values[name]) for name in COLUMNS[1:6]} | settings
    values |= {
        "method": method,
        "n_instruments": int(values["n_instruments"]),
        "status": word(values["status"]),
    }
    return Row({name: values[name] for name in row_names(result, values) if name in values})


def numbers_of(estimate: Estimate, count: Any) -> dict[str, Any]:
    """A completed estimate's values by name, for one table or a batch. The status is still a code."""
    used = count if estimate.n_instruments is None else estimate.n_instruments
    common = estimate.beta, estimate.se, *estimate.ci, estimate.pvalue, used, estimate.status
    return dict(zip(COLUMNS[1:], common, strict=True)) | estimate.details


def scalars(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that a row shows."""
    return {name: value for name, value in settings.items() if isinstance(value, int | float | str)}


def row_names(result: Any, found: Iterable[str]) -> Iterable[str]:
    """The names that a row may have, in order. A result class lists them, but a user's method does not."""
    return _listed(result) or dict.fromkeys([*COLUMNS, *found])


@functools.cache
def _listed(result: Any) -> tuple[str, ...]:
    if not dataclasses.is_dataclass(result):
        return ()
    return tuple(dict.fromkeys([*COLUMNS, *(item.name for item in dataclasses.fields(result) if item.repr)]))
