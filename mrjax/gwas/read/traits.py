"""Files that stack several traits: choosing one, and never pooling them."""

import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrjax.columns import label_key
from mrjax.gwas.formats.recognise import Header
from mrjax.gwas.io.cells import Mask, mask
from mrjax.gwas.options import TraitNotChosen
from mrjax.gwas.read.rows import Batch

LABELS = ("trait", "gene")
_MAX_STACKED_GENES = 1000


class TraitFilter:
    """Follows the labels in a file's column of traits or genes, as batches pass on any number of threads."""

    def __init__(self, header: Header, asked: str | None) -> None:
        self._fields = [field for field in LABELS if field in header.fields]
        self._column, self._asked = header.column(self._fields[0]), asked
        self._may_annotate = self._fields == ["gene"]
        self._seen: set[str] = set()
        self._chosen: dict[str, str] = {}  # By their keys.
        self._rows = self._blank = 0
        self._lock = threading.Lock()

    def others(self, batch: Batch) -> Mask:
        """The rows of other traits than the one asked for."""
        labels = [batch.text(field) for field in self._fields]
        if not self._may_annotate:  # Journals' tables name a trait only in its first row.
            labels[0] = pc.fill_null_forward(labels[0])
        chosen = np.ones(len(batch), dtype=bool)
        if self._asked:
            chosen = np.logical_or.reduce([self._is_asked(column) for column in labels])
        with self._lock:
            self._seen.update(pc.unique(labels[0]).drop_null().to_pylist())
            for label in pc.unique(labels[0].filter(chosen)).drop_null().to_pylist():
                self._chosen.setdefault(label_key(label), label)
            self._rows, self._blank = self._rows + len(batch), self._blank + labels[0].null_count
            found = list(self._chosen.values())
        if len(found) > 1 and (not self._may_annotate or _gives_a_variant_several_effects(batch)):
            raise TraitNotChosen(batch.path, found, None, self._column)
        return ~chosen

    def finish(self, path: Path) -> None:
        """Refuse a trait that the file lacks, and genes that look like traits once all rows are seen.

        As an annotation, a gene is blank for some variants, differs between nearly all the variants of a
        list of hits, or takes thousands of values.
        """
        if self._asked and not self._chosen:
            raise TraitNotChosen(path, self._seen, self._asked)
        if 1 < len(self._chosen) <= min(self._rows / 2, _MAX_STACKED_GENES) and not self._blank:
            raise TraitNotChosen(path, self._chosen.values(), None, self._column)

    def _is_asked(self, labels: pa.Array) -> Mask:
        distinct = pc.unique(labels).drop_null()
        hits = [is_label_of(self._asked, label) for label in distinct.to_pylist()]
        return mask(pc.is_in(labels, distinct.filter(np.array(hits, dtype=bool))))


def is_label_of(trait: object, label: object) -> bool:
    """Whether a file's label names a trait. Ensembl's IDs may carry a version, as in ENSG00000169174.10."""
    asked, key = label_key(trait), label_key(label)
    return key == asked or (key.startswith("ens") and key.split(".")[0] == asked)


def _gives_a_variant_several_effects(batch: Batch) -> bool:
    """Whether some variant has other effects under other genes, as where the genes' windows overlap."""
    variant = [name for name in ("snp", "chrom", "pos", "effect_allele", "other_allele") if name in batch]
    effect = [name for name in ("beta", "odds_ratio", "hazard_ratio", "z") if name in batch]
    table = pa.table({name: batch.raw(name) for name in (*variant, *effect, "gene")})

    def distinct(*names: str) -> int:
        return table.group_by([*variant, *names], use_threads=False).aggregate([]).num_rows

    return min(distinct("gene"), distinct(*effect)) > 1.01 * distinct()
