"""One pass over a GWAS file that keeps only the rows wanted, and counts the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mrjax.errors import InputError
from mrjax.gwas.io.cells import Mask
from mrjax.gwas.ledger import sift
from mrjax.gwas.options import ReadOptions
from mrjax.gwas.read.columns.checks import repeated_rows
from mrjax.gwas.read.rows import Batch
from mrjax.gwas.read.snp_list import ListMatcher, least_mlog10p
from mrjax.gwas.read.traits import LABELS, TraitFilter
from mrjax.runtime.memory import release_memory
from mrjax.runtime.threads import prefetch_map

OUTSIDE = "outside the region"
_FIRST_CAPACITY = 1 << 22
_MAX_NAMED_FAULTS, _BATCHES_PER_RELEASE = 1000, 16
_LONG_FILE = 2_000_000


class NothingWanted(InputError):
    """None of a file's variants lies in the regions that were asked for."""


class _BatchResult(NamedTuple):
    """What is left of one batch."""

    read: int
    skipped: int
    dropped: Counter[str]
    changed: dict[str, int]
    columns: dict[str, Any]
    unusable: list[tuple[str, str]]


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
    """The usable rows of some batches, as ``columns``. ``skipped`` rows were not among those selected.

    With a ``sample_step``, every so many rows are kept too, and the column ``sampled`` marks them.
    """

    def __init__(
        self,
        batches: Iterable[Batch],
        selection: ListMatcher | None,
        below: float | None,
        options: ReadOptions,
        traits: TraitFilter | None,
        sample_step: int = 0,
    ) -> None:
        self.read = self.skipped = 0
        self.dropped: Counter[str] = Counter()
        self.changed: Counter[str] = Counter()
        self._selection, self._least_mlog10p, self._test = selection, least_mlog10p(below), options.test
        self._traits, self._sample_step, self._max_rows = traits, sample_step, options.max_rows
        self._wanted, self._labels = options.wanted, LABELS * options.every_trait
        self.unusable: list[tuple[str, str]] = []
        self._text: dict[str, list[pa.Array]] = {}
        self._numbers: dict[str, _GrowingArray] = defaultdict(_GrowingArray)
        for number, piece in enumerate(prefetch_map(self._process, enumerate(batches)), 1):
            self._add(piece)
            if number % _BATCHES_PER_RELEASE == 0 and self.skipped > _LONG_FILE:
                release_memory(self.read - self.skipped)
        release_memory(min(self.skipped, self.read - self.skipped))
        self.columns: dict[str, Any] = {
            name: pa.concat_arrays(self._text.pop(name)) for name in [*self._text]
        }
        self.columns |= {name: self._numbers.pop(name).finished() for name in [*self._numbers]}
        if self.columns and (repeated := repeated_rows(self.columns)).any():
            self.dropped["repeats an earlier row"] = int(np.count_nonzero(repeated))
            self.columns = _filtered(self.columns, ~repeated)
        pa.default_memory_pool().release_unused()
        release_memory(min(self.skipped, self.read - self.skipped))

    def _add(self, piece: _BatchResult) -> None:
        self.read += piece.read
        self.skipped += piece.skipped
        self.dropped.update(piece.dropped)
        self.changed.update(piece.changed)
        self.unusable += piece.unusable[: _MAX_NAMED_FAULTS - len(self.unusable)]
        if self._max_rows and self.read - self.dropped.total() > self._max_rows:
            raise too_long_a_list(self._max_rows)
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
        if self._wanted:
            rejected[OUTSIDE] = ~self._wanted(batch)
        results, reasons = sift(len(batch), rejected)
        chosen, found = self._chosen(batch, first=number == 0)
        if self._sample_step:
            found["sampled"] = np.zeros(len(batch), dtype=bool)
            found["sampled"][:: self._sample_step] = True
            chosen |= found["sampled"]
        wanted, dropped = results & chosen, Counter(reasons)
        skipped = int(np.count_nonzero(results & ~chosen))
        if not wanted.any():
            return _BatchResult(len(batch), skipped, dropped, {}, {}, [])

        columns, faults, changes = batch.where(wanted).convert()
        columns |= {name: values[wanted] for name, values in found.items()}
        columns |= {name: batch.text(name).filter(wanted) for name in self._labels if name in batch}
        usable, reasons = sift(len(columns["z"]), faults)
        dropped.update(reasons)
        changed = {reason: int(np.count_nonzero(rows & usable)) for reason, rows in changes.items()}
        unusable = []
        if not usable.all():
            if len(self.unusable) < _MAX_NAMED_FAULTS:
                unusable = _named_faults(columns["snp"], faults, np.flatnonzero(~usable)[:_MAX_NAMED_FAULTS])
            columns = _filtered(columns, usable)
        for name in ("effect_allele", "other_allele"):
            columns[name] = columns[name].dictionary_encode()
        return _BatchResult(len(batch), skipped, dropped, changed, columns, unusable)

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
            chosen |= batch.may_exceed(least)
        return chosen, found


def too_long_a_list(limit: int) -> InputError:
    """The error for a whole GWAS in the place of a list of instruments."""
    return InputError(
        f"The exposure has more than {limit:,} variants, too many for a list of instruments. For a whole "
        "GWAS, leave out as_given (--as-given), and its instruments are chosen by clumping."
    )


def _named_faults(ids: pa.Array, faults: dict[str, Mask], rows: np.ndarray) -> list[tuple[str, str]]:
    """Each row's ID and first fault. A footnote, whose first cell is several words, is not a variant."""
    reasons = np.select([marked[rows] for marked in faults.values()], list(faults), "").tolist()
    named = zip(ids.take(rows).to_pylist(), reasons, strict=True)
    return [(snp, reason) for snp, reason in named if snp and " " not in snp]


def _filtered(columns: dict[str, Any], keep: Mask) -> dict[str, Any]:
    return {
        name: values.filter(keep) if isinstance(values, pa.Array) else values[keep]
        for name, values in columns.items()
    }
