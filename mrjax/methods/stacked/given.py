"""The stacked arrays that a user gives to ``fit_many``."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from mrjax.columns import EFFECTS, standard_name
from mrjax.errors import InputError
from mrjax.kernels.base import Effects
from mrjax.methods.stacked.kernels import Columns
from mrjax.precision import float64
from mrjax.runtime.launcher import launch_resident


class StackedTables:
    """Columns that broadcast to ``count`` tables of ``n_variants``. They are copied chunk by chunk."""

    def __init__(self, effects: Effects, columns: Mapping[str, Any] | None) -> None:
        if not isinstance(columns, Mapping | None):
            raise InputError('columns maps names to arrays, as in columns={"ld_score": scores}.')
        given = dict(zip(EFFECTS, effects, strict=False))
        for name, values in (columns or {}).items():
            if standard_name(name) in (*given, "weight"):
                raise InputError(f"The column {name} is given twice, or belongs in mr.Effects.")
            given[standard_name(name)] = values
        self.further = given.keys() - set(EFFECTS)
        if effects.weight is not None:
            given["weight"] = effects.weight
        self._columns = {name: _numbers(name, values) for name, values in given.items()}
        shapes = {name: values.shape for name, values in self._columns.items()}
        try:
            self.count, self.n_variants = np.broadcast_shapes(*shapes.values())
        except ValueError:
            found = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
            raise InputError(
                f"Stacked arrays must broadcast to the shape (tables, variants); got {found}."
            ) from None

    def chunk(self, span: range, length: int) -> Columns:
        """These tables on the device, repeated up to ``length``."""
        rows = slice(span.start, span.stop) if len(span) == length else np.resize(span, length)
        return launch_resident(_broadcast, self._take(rows), shape=(length, self.n_variants))

    def frames(self, rows: np.ndarray) -> list[pd.DataFrame | InputError]:
        """These tables without their padding, or else what is wrong with their weights."""
        taken, shape = self._take(rows), (len(rows), self.n_variants)
        columns = {name: np.broadcast_to(np.asarray(values, float), shape) for name, values in taken.items()}
        weights = columns.pop("weight", np.ones(shape))
        return [
            pd.DataFrame({name: values[row, weight > 0] for name, values in columns.items()})
            if ((weight == 0) | (weight == 1)).all()
            else InputError("weight must be 1 for an instrument and 0 for padding.")
            for row, weight in enumerate(weights)
        ]

    def _take(self, rows: slice | np.ndarray) -> Columns:
        with float64():
            return {
                name: values[rows] if values.ndim == 2 and len(values) > 1 else values
                for name, values in self._columns.items()
            }


def _numbers(name: str, values: Any) -> Any:
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = values if isinstance(values, jax.Array) else np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Pad them, with a weight of 0.") from None
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise InputError(f"{name} must be an array of real numbers, but has the type {array.dtype}.")
    return array


def _broadcast(columns: Columns, *, shape: tuple[int, int]) -> Columns:
    return {name: jnp.broadcast_to(values.astype(float), shape) for name, values in columns.items()}
