"""One pass over a GWAS file that keeps only the rows wanted, and counts the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrjax.errors import InputError
from mrjax.gwas.io.cells import Mask, mask
from mrjax.gwas.ledger import sift
from mrjax.gwas.options import Options, remedy
from mrjax.gwas.read.effects import z_from_mlog10p
from mrjax.gwas.read.rows import Batch
from mrjax.gwas.read.snp_list import Selection, least_mlog10p
from mrjax.runtime.threads import prefetch_map

_FIRST_ROOM = 1 << 22


class _Piece(NamedTuple):
    """What is left of one batch."""

    read: int
    passed: int
    dropped: Counter[str]
    changed: dict[str, int]
    columns: dict[str, Any]


class _Column:
    """Numbers that arrive in pieces, which joining would hold twice. Unwritten room costs nothing."""

    def __init__(self) -> None:
        self._room, self._count = np.empty(0), 0

    def extend(self, values: np.ndarray) -> None:
        end = self._count + len(values)
        if end > len(self._room):
            earlier, self._room = self._room, np.empty(max(4 * end, _FIRST_ROOM), values.dtype)
            self._room[: self._count] = earlier[: self._count]
        self._room[self._count : end], self._count = values, end

    def finished(self) -> np.ndarray:
        self._room.resize(self._count, refcheck=False)
        return self._room


class Pass:
    """The usable rows of some batches, as ``columns``. ``passed`` rows were not among those selected."""

    def __init__(
        self, batches: Iterable[Batch], selection: Selection | None, below: float | None, options: Options
    ) -> None:
        self.read = self.passed = 0
        self.dropped: Counter[str] = Counter()
        self.changed: Counter[str] = Counter()
        self._selection, self._least_mlog10p, self._options = selection, least_mlog10p(below), options
        self._traits: set[str] = set()
        self._text: dict[str, list[pa.Array]] = {}
        self._numbers: dict[str, _Column] = defaultdict(_Column)
        for piece in prefetch_map(self._sifted, enumerate(batches)):
            self._add(piece)
        self.columns: dict[str, Any] = {
            name: pa.concat_arrays(self._text.pop(name)) for name in [*self._text]
        }
        self.columns |= {name: self._numbers.pop(name).finished() for name in [*self._numbers]}
        pa.default_memory_pool().release_unused()

    def _add(self, piece: _Piece) -> None:
        self.read += piece.read
        self.passed += piece.passed
        self.dropped.update(piece.dropped)
        self.changed.update(piece.changed)
        for name, values in piece.columns.items():
            if isinstance(values, pa.Array):
                self._text.setdefault(name, []).append(values)
            else:
                self._numbers[name].extend(values)

    def _sifted(self, numbered: tuple[int, Batch]) -> _Piece:
        number, batch = numbered
        batch = batch.where(batch.is_data())
        rejected = batch.rejected(self._options.test)
        if "trait" in batch:
            rejected["another trait"] = self._other_traits(batch)
        results, reasons = sift(len(batch), rejected)
        chosen, found = self._chosen(batch, first=number == 0)
        wanted, dropped = results & chosen, Counter(reasons)
        passed = int(np.count_nonzero(results & ~chosen))
        if not wanted.any():
            return _Piece(len(batch), passed, dropped, {}, {})

        columns, faults, changes = batch.where(wanted).convert()
        columns |= {name: values[wanted] for name, values in found.items()}
        usable, reasons = sift(len(columns["z"]), faults)
        dropped.update(reasons)
        changed = {reason: int(np.count_nonzero(rows & usable)) for reason, rows in changes.items()}
        if not usable.all():
            columns = {
                name: values.filter(usable) if isinstance(values, pa.Array) else values[usable]
                for name, values in columns.items()
            }
        for name in ("effect_allele", "other_allele"):
            columns[name] = columns[name].dictionary_encode()
        return _Piece(len(batch), passed, dropped, changed, columns)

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

    def _other_traits(self, batch: Batch) -> Mask:
        traits = batch.text("trait")
        if self._options.trait:
            return ~mask(pc.equal(traits, self._options.trait))
        self._traits.update(pc.unique(traits).drop_null().to_pylist())
        if len(self._traits) > 1:
            names = sorted(self._traits)
            raise InputError(
                f"{batch.path} holds several traits: {', '.join(names[:20])}. "
                f"To choose one, {remedy(batch.path, 'trait', names[0])}."
            )
        return np.zeros(len(batch), dtype=bool)
