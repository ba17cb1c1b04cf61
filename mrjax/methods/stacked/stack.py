"""Selecting the instruments of a stack of tables, and fitting a method to them, all on the device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrjax.columns import EFFECTS
from mrjax.kernels.base import bucket
from mrjax.methods.base import Steps
from mrjax.methods.estimate import completed
from mrjax.methods.rows import numbers_of
from mrjax.methods.stacked import kernels
from mrjax.normal import z_of_p
from mrjax.runtime.batch import Call, map_batch, run_batch
from mrjax.runtime.devices import floor_power_of_two, room

Mask = NDArray[np.bool_]

_MAX_LENGTH = 4096
# The working elements for each variant of a table: its columns, their selections, and a scenario's draws.
_WIDTH = 8


def max_length(n_variants: int) -> int:
    """The most tables of this size that a stack may have."""
    return min(floor_power_of_two(room(cpu=1 << 19, width=_WIDTH) // max(n_variants, 1)), _MAX_LENGTH)


class Stack:
    """Tables whose ``columns`` are stacked, of which ``rows`` are wanted. Methods share the work on them.

    All their variants have passed the p-value threshold ``selected_at``.
    """

    def __init__(self, columns: kernels.Columns, rows: np.ndarray, selected_at: float = 1.0) -> None:
        self.columns, self.rows, self._selected_at = columns, rows, selected_at
        self.length, self.n_variants = columns[EFFECTS[0]].shape
        self._counts: dict[float, np.ndarray] = {}
        self._tables: dict[tuple[Any, ...], Any] = {}

    def count(self, threshold: float) -> np.ndarray:
        """The number of instruments in each wanted table."""
        if (limits := self._limits(threshold)) is None:
            return np.full(len(self.rows), self.n_variants)
        if threshold not in self._counts:
            self._counts[threshold] = run_batch(Call(kernels.count, (self.columns,)), self.rows, limits)
        return self._counts[threshold]

    def fit(
        self,
        steps: Steps[Any],
        threshold: float,
        which: Mask,
        details: tuple[str, ...] | None,
        arrays: tuple[Any, ...] | None = None,
    ) -> Iterator[tuple[Mask, dict[str, np.ndarray]]]:
        """Fit some of the wanted tables. For each padded size, yield which have it, and their numbers.

        ``arrays``, with a leading axis of all the tables, replace the steps' own. The status is a code.
        """
        counts = self.count(threshold)
        sizes = np.where(which, _buckets(counts), 0)
        static = steps.static | {"estimate": steps.estimate, "details": details}
        own, shared = ((), steps.arrays) if arrays is None else (arrays, ())
        for size in np.unique(sizes[which]).tolist():
            fitted, tables = sizes == size, self._select(threshold, size, steps.columns)
            call = Call(kernels.fit, (*tables, *own), static, steps.width, steps.first_try)
            found = completed(run_batch(call, self.rows[fitted], shared))
            yield fitted, numbers_of(found, counts[fitted])

    def _limits(self, threshold: float) -> tuple[float, float] | None:
        """The threshold as a p-value and a z-score, or None if every variant is an instrument."""
        if threshold >= self._selected_at and "weight" not in self.columns:
            return None
        return threshold, z_of_p(threshold)

    def _select(self, threshold: float, size: int, names: tuple[str, ...]) -> Any:
        if (key := (threshold, size, names)) not in self._tables:
            limits, rows = self._limits(threshold), self.rows[_buckets(self.count(threshold)) == size]
            call = Call(
                kernels.select, (self.columns,), {"names": names, "size": size, "everything": not limits}
            )
            self._tables[key] = map_batch(call, rows, limits or (1.0, 0.0))
        return self._tables[key]


def _buckets(counts: np.ndarray) -> np.ndarray:
    distinct, inverse = np.unique(counts, return_inverse=True)
    return np.array([bucket(count) for count in distinct.tolist()])[inverse]
