"""The GWAS Catalog's download of curated associations as an ordinary table.

It packs the effect allele into ``rs123-T``, has one column for odds ratios and betas, and gives the limits
and a beta's sign as text, such as ``[0.02-0.04] unit decrease``.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrjax.gwas.formats.recognise import find_column
from mrjax.gwas.io.blocks import TextTable
from mrjax.gwas.io.cells import NO_TEXT, mask, parse, plain_numbers, trimmed

_PACKED = ("strongestsnpriskallele", "ororbeta", "95citext")
_COPIED = {
    "chrom": "chrid",
    "pos": "chrpos",
    "eaf": "riskallelefrequency",
    "p": "pvalue",
    "trait": "diseasetrait",
}
_LIMITS = r"^\D*?(?P<low>-?[\d.]+)\s*(?:-|–|,|to)\s*(?P<high>-?[\d.]+)"


def is_catalog(names: Sequence[str]) -> bool:
    """Whether a header is that of the Catalog's associations."""
    return all(find_column(names, pattern) is not None for pattern in _PACKED)


class CatalogTable:
    """The associations of single variants. Haplotypes and interactions are left without an effect allele."""

    names = ("snp", "STRONGEST SNP-RISK ALLELE", "beta", "odds_ratio", "ci_low", "ci_high", *_COPIED)

    def __init__(self, text: TextTable) -> None:
        self._text = text
        self._columns = [find_column(text.dialect.names, name) for name in (*_PACKED, *_COPIED.values())]

    def batches(self, columns: Sequence[int], advance: Callable[[float], None]) -> Iterator[list[pa.Array]]:
        """The cells of some of ``names``, a batch at a time."""
        present = [i for i in self._columns if i is not None]
        for batch in self._text.batches(present, advance):
            cells = dict(zip(present, map(trimmed, batch), strict=True))
            absent = pa.nulls(len(batch[0]), pa.string())
            risk, size, words, chrom, pos, eaf, p, trait = (
                absent if i is None else cells[i] for i in self._columns
            )
            snp, allele = pc.extract_regex(risk, r"^(?P<id>[^\s;]+?)\s*-\s*(?P<allele>\w+)$").flatten()
            words = pc.utf8_lower(words.fill_null(""))
            lower, higher = (
                mask(pc.match_substring_regex(words, way)) for way in ("decrease|lower", "increase|higher")
            )
            effect, low, high = map(self._numbers, (size, *pc.extract_regex(words, _LIMITS).flatten()))
            is_beta = lower | higher
            beta = np.where(is_beta, np.where(lower, -np.abs(effect), effect), np.nan)
            # Limits are printed without the sign of a decrease.
            low, high = (np.where(lower & (high > 0), -limit, limit) for limit in (low, high))
            # Without such words, a value far below 1 is more likely a beta of unknown sign than a ratio.
            numbers = (beta, np.where(is_beta | (effect < 0.5), np.nan, effect), low, high)
            table = [snp, allele, *map(pa.array, numbers), chrom]
            table += [pa.array(self._numbers(pos)), pa.array(self._numbers(eaf))]
            table += [
                pc.if_else(snp.is_valid(), plain_numbers(p, self._text.dialect.decimal), NO_TEXT),
                trait,
            ]
            rows = pc.not_equal(pc.utf8_upper(risk).fill_null(""), self.names[1])  # Not a repeated header.
            yield [table[i].filter(rows) for i in columns]

    def _numbers(self, cells: pa.Array) -> np.ndarray:
        """NaN for remarks such as ``NR``, not reported."""
        return parse(pc.replace_substring(cells, ",", "."), ".").values
