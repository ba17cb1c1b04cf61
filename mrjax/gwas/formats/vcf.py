"""GWAS-VCF as an ordinary table: a column per FORMAT key and a row per alternative allele."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrjax.gwas.io.blocks import TextTable
from mrjax.gwas.io.cells import NO_TEXT, has_byte, part
from mrjax.gwas.options import TraitNotChosen

_FIXED = ("CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT")
_KEYS = ("ES", "SE", "LP", "AF", "SS", "EZ", "SI", "NC")
_ID, _ALT, _INFO, _FORMAT = map(_FIXED.index, ("ID", "ALT", "INFO", "FORMAT"))


def is_vcf(names: Sequence[str]) -> bool:
    """Whether a header is that of a VCF file with samples."""
    return tuple(name.upper() for name in names[: len(_FIXED)]) == _FIXED and len(names) > len(_FIXED)


class VcfTable:
    """One trait of a GWAS-VCF file. ``preamble`` is its header, without the other traits' lines."""

    names = (*_FIXED, *_KEYS)

    def __init__(self, text: TextTable, trait: str | None) -> None:
        traits = [name for name in text.dialect.names[len(_FIXED) :] if name]
        if trait not in traits and (trait or len(traits) > 1):
            raise TraitNotChosen(text.path, traits, trait)
        trait = trait or traits[0]
        self.stacked = len(traits) > 1
        self._text, self._sample = text, text.dialect.names.index(trait)
        self._rsid_in_info = "##INFO=<ID=RSID," in text.dialect.preamble
        others = rf"(?m)^##(SAMPLE|trait)=<ID=(?!{re.escape(trait)}[,>]).*$"
        self.preamble = re.sub(others, "", text.dialect.preamble)

    def batches(self, columns: Sequence[int], advance: Callable[[float], None]) -> Iterator[list[pa.Array]]:
        """The cells of some of ``names``, a batch at a time."""
        wanted = [*range(_ALT + 1), _FORMAT, self._sample, *([_INFO] if self._rsid_in_info else [])]
        for batch in self._text.batches(wanted, advance):
            rows = pc.not_equal(batch[_ALT].fill_null(""), "ALT")  # Not the header of a second file.
            cells = {
                i: column.filter(rows) if rows.false_count else column
                for i, column in zip(wanted, batch, strict=True)
            }
            values = pc.split_pattern(cells.pop(self._sample), ":")
            if self._rsid_in_info:
                rsids = pc.extract_regex(cells[_INFO], r"(?:^|;)RSID=(?P<id>rs\d+)").flatten()[0]
                cells[_ID] = pc.coalesce(rsids, cells[_ID])
            formats = pc.dictionary_encode(cells[_FORMAT].fill_null(""))
            orders = [text.replace("NS", "SS").split(":") for text in formats.dictionary.to_pylist()]
            for column, name in enumerate(_KEYS, len(_FIXED)):
                places = np.array([order.index(name) if name in order else -1 for order in orders], dtype=int)
                cells[column] = part(values, places[formats.indices.to_numpy()])
            if has_byte(cells[_ALT], b","):
                cells = _one_row_per_allele(cells)
            yield [_undotted(cells[i]) for i in columns]


def _undotted(cells: pa.Array) -> pa.Array:
    dots = pc.equal(cells, ".")
    return pc.if_else(dots, NO_TEXT, cells) if dots.true_count else cells


def _one_row_per_allele(cells: dict[int, pa.Array]) -> dict[int, pa.Array]:
    alleles = pc.split_pattern(cells[_ALT].fill_null("."), ",")
    rows = pc.list_parent_indices(alleles).to_numpy()
    place = np.arange(len(rows)) - alleles.offsets.to_numpy()[rows]
    spread = {column: values.take(rows) for column, values in cells.items()}
    for column in (_ALT, *range(len(_FIXED), len(_FIXED) + len(_KEYS))):
        lists = pc.split_pattern(spread[column], ",")
        # A sample size may be given once for all alleles; an effect may not.
        shared = (np.diff(lists.offsets.to_numpy()) == 1) & (VcfTable.names[column] in ("SS", "NC", "SI"))
        spread[column] = part(lists, np.where(shared, 0, place))
    return spread
