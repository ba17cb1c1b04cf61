"""One pass over a GWAS file that keeps only the rows wanted, and counts the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mrjax.gwas.io.cells import Mask
from mrjax.gwas.ledger import sift
from mrjax.gwas.read.checks import repeated_rows
from mrjax.gwas.read.effects import z_from_mlog10p
from mrjax.gwas.read.rows import Batch
from mrjax.gwas.read.snp_list import ListMatcher, least_mlog10p
from mrjax.gwas.read.traits import TraitFilter
from mrjax.runtime.threads import prefetch_map

_FIRST_CAPACITY = 1 << 22


class _BatchResult(NamedTuple):
    """What is left of one batch."""

    read: int
    skipped: int
    dropped: Counter[str]
    changed: dict[str, int]
    columns: dict[str, Any]


class _GrowingArray:
    """A column that is appended to in place, since joining its pieces would need twice the memory."""

    def __init__(self) -> None:
        self._buffer, self._count = np.empty(0), 0

    def extend(self, values: np.ndarray) -> None:
        end = self._count + len(values)
        if end > len(self._buffer):
            earlier, self._buffer = self._buffer, np.empty(max(4 * end, _FIRST_CAPACITY), values.dtype)
            self._buffer[: self._count] = earlier[: self._count]
        self._buffer[self._count : end], self._count = values, end

    def finished(self) -> np.ndarray:
        self._buffer.resize(self._count, refcheck=False)
        return self._buffer


class Scan:
    """The usable rows of some batches, as ``columns``. ``skipped`` rows were not among those selected."""

    def __init__(
        self,
        batches: Iterable[Batch],
        selection: ListMatcher | None,
        below: float | None,
        test: str,
        traits: TraitFilter | None,
    ) -> None:
        self.read = self.skipped = 0
        self.dropped: Counter[str] = Counter()
        self.changed: Counter[str] = Counter()
        self._selection, self._least_mlog10p, self._test = selection, least_mlog10p(below), test
        self._traits = traits
        self._text: dict[str, list[pa.Array]] = {}
        self._numbers: dict[str, _GrowingArray] = defaultdict(_GrowingArray)
        for piece in prefetch_map(self._process, enumerate(batches)):
            self._add(piece)
        self.columns: dict[str, Any] = {
            name: pa.concat_arrays(self._text.pop(name)) for name in [*self._text]
        }
        self.columns |= {name: self._numbers.pop(name).finished() for name in [*self._numbers]}
        if self.columns and (repeated := repeated_rows(self.columns)).any():
            self.dropped["repeats an earlier row"] = int(np.count_nonzero(repeated))
            self.columns = _filtered(self.columns, ~repeated)
        pa.default_memory_pool().release_unused()

    def _add(self, piece: _BatchResult) -> None:
        self.read += piece.read
        self.skipped += piece.skipped
        self.dropped.update(piece.dropped)
        self.changed.update(piece.changed)
        for name, values in piece.columns.items():
            if isinstance(values, pa.Array):
                self._text.setdefault(name, []).append(values)
            else:
                self._numbers[name].extend(values)

    def _process(self, numbered: tuple[int, Batch]) -> _BatchResult:
        number, batch = numbered
        batch = batch.where(batch.is_data())
        rejected = batch.rejected(self._test)
        batch.require_rivals_equal()
        if self._traits:
            rejected["another trait"] = self._traits.others(batch)
        results, reasons = sift(len(batch), rejected)
        chosen, found = self._chosen(batch, first=number == 0)
        wanted, dropped = results & chosen, Counter(reasons)
        skipped = int(np.count_nonzero(results & ~chosen))
        if not wanted.any():
            return _BatchResult(len(batch), skipped, dropped, {}, {})

        columns, faults, changes = batch.where(wanted).convert()
        columns |= {name: values[wanted] for name, values in found.items()}
        usable, reasons = sift(len(columns["z"]), faults)
        dropped.update(reasons)
        changed = {reason: int(np.count_nonzero(rows & usable)) for reason, rows in changes.items()}
        if not usable.all():
            columns = _filtered(columns, usable)
        for name in ("effect_allele", "other_allele"):
            columns[name] = columns[name].dictionary_encode()
        return _BatchResult(len(batch), skipped, dropped, changed, columns)

    def _chosen(self, batch: Batch, first: bool) -> tuple[Mask, dict[str, Any]]:
        """The rows that the selection may keep, and how each was found in its list."""
        selection, least = self._selection, self._least_mlog10p
        # What the columns mean is judged from their values, which the strong variants alone would distort.
        if selection is None and (first or np.isinf(least)):
            return np.ones(len(batch), dtype=bool), {}
        chosen, found = np.zeros(len(batch), dtype=bool), {}
        if selection:
            listed, by_id = selection.find(batch.text("snp"), batch.site_keys)
            chosen, found = listed >= 0, {"listed": listed.astype(np.int32), "by_id": by_id}
        if np.isfinite(least):
            chosen |= batch.may_exceed(least, float(z_from_mlog10p(least)))
        return chosen, found


def _filtered(columns: dict[str, Any], keep: Mask) -> dict[str, Any]:
    return {
        name: values.filter(keep) if isinstance(values, pa.Array) else values[keep]
        for name, values in columns.items()
    }
