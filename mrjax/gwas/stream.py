"""One pass over a GWAS file that keeps only the rows wanted, and counts the others."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrjax.errors import InputError
from mrjax.gwas.cells import Mask, mask
from mrjax.gwas.effects import z_from_mlog10p
from mrjax.gwas.ledger import sift
from mrjax.gwas.options import Options, remedy
from mrjax.gwas.rows import Batch
from mrjax.gwas.selection import Selection


class Pass:
    """The usable rows of some batches, as ``columns``. ``passed`` rows were not on the SNP list."""

    def __init__(self, batches: Iterable[Batch], selection: Selection | None, options: Options) -> None:
        self.read = self.passed = 0
        self.dropped: Counter[str] = Counter()
        self.changed: Counter[str] = Counter()
        self._selection, self._options = selection, options
        self._traits: set[str] = set()
        self._text: dict[str, list[pa.Array]] = {}
        # A bytearray grows in place, where joining pieces would hold every number twice.
        self._numbers: dict[str, tuple[np.dtype, bytearray]] = {}
        for batch in batches:
            self._add(batch.where(batch.is_data()))
        if selection:
            selection.release()
        self.columns: dict[str, Any] = {
            name: pa.concat_arrays(self._text.pop(name)) for name in [*self._text]
        }
        for name in [*self._numbers]:
            dtype, data = self._numbers.pop(name)
            self.columns[name] = np.frombuffer(data, dtype)
        pa.default_memory_pool().release_unused()

    def _add(self, batch: Batch) -> None:
        self.read += len(batch)
        rejected = batch.rejected(self._options.test)
        if "trait" in batch:
            rejected["another trait"] = self._other_traits(batch)
        wanted, dropped = sift(len(batch), rejected)
        self.dropped.update(dropped)
        found = {}
        if selection := self._selection:
            listed, by_id = selection.find(batch.text("snp"), batch.site_keys)
            chosen = listed >= 0
            if np.isfinite(selection.least_mlog10p):
                chosen |= batch.may_exceed(
                    selection.least_mlog10p, float(z_from_mlog10p(selection.least_mlog10p))
                )
            self.passed += int(np.count_nonzero(wanted & ~chosen))
            wanted &= chosen
            found = {"listed": listed[wanted].astype(np.int32), "by_id": by_id[wanted]}
        if not wanted.any():
            return
        columns, faults, changes = batch.where(wanted).convert()
        usable, dropped = sift(len(columns["z"]), faults)
        self.dropped.update(dropped)
        self.changed.update(
            {reason: int(np.count_nonzero(rows & usable)) for reason, rows in changes.items()}
        )
        for name, values in (columns | found).items():
            if isinstance(values, pa.Array):
                self._text.setdefault(name, []).append(values if usable.all() else values.filter(usable))
            else:
                self._numbers.setdefault(name, (values.dtype, bytearray()))[1].extend(values[usable].data)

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
