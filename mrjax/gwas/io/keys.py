"""Variants as 64-bit integers, by ID or by position, which join many times faster than text."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrjax.frames import TEXT
from mrjax.gwas.io.cells import Floats, Mask, Rows, has_byte, mask, parse, part

_LETTERED = {"X": 23, "Y": 24, "XY": 25, "PAR1": 25, "PAR2": 25, "M": 26, "MT": 26}
_SLICE = 1 << 15
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], dtype=np.uint64)


class Lookup:
    """Finds integer keys in a list, from any number of threads. Key 0 means unknown and never matches."""

    def __init__(self, keys: Rows) -> None:
        self._index, self._rows = pd.Index(keys, copy=False), None
        self.has_repeats = False
        # pandas builds an index's hash table on first use, which is not safe across threads. Asking whether
        # the index is unique builds it, unless the keys are sorted; the lookup below builds it in any case.
        if not (keys.all() and self._index.is_unique):
            first = np.flatnonzero(~self._index.duplicated() & (keys != 0))
            self._index, self._rows = self._index.take(first), np.append(first, -1)
            self.has_repeats = len(first) < int(np.count_nonzero(keys))
        self.find(np.zeros(1, dtype=np.int64))

    def find(self, keys: Rows) -> Rows:
        """The first row with each key, or -1."""
        found = self._index.get_indexer(pd.Index(keys, copy=False))
        return found if self._rows is None else self._rows[found]


def as_text(column: pd.Series) -> pa.Array:
    """A pandas column as one Arrow array of text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.array.codes
        return as_text(pd.Series(column.dtype.categories)).take(pa.array(codes, mask=codes < 0))
    text = pa.array(column.astype(TEXT), from_pandas=True).cast(pa.string())
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def id_keys(ids: pa.Array) -> Rows:
    """A hash of each ID, 0 if it is missing. Two lists of ten million collide once in 200,000 joins."""
    if len(ids) > _SLICE:  # The temporaries of a slice stay in the processor's cache.
        return np.concatenate([id_keys(ids.slice(start, _SLICE)) for start in range(0, len(ids), _SLICE)])
    offsets, words = _words(ids)
    start, length = offsets[:-1], np.diff(offsets)
    hashes = length.astype(np.uint64)
    rows: slice | Rows = slice(None)
    for done in range(0, int(length.max(initial=0)) + 16, 8):
        if done >= 16:  # Nearly every ID has ended by now.
            rows = np.flatnonzero(length > done) if isinstance(rows, slice) else rows[length[rows] > done]
        mixed = words[start[rows] + done] & _LOW_BYTES[np.clip(length[rows] - done, 0, 8)]
        mixed ^= hashes[rows] << np.uint64(56) if done == 0 else hashes[rows]
        for multiplier in _MIXERS:
            mixed *= multiplier
            mixed ^= mixed >> np.uint64(31)
        hashes[rows] = mixed
    if ids.null_count:
        hashes[mask(ids.is_null())] = 0
    return hashes.view(np.int64)


def _words(ids: pa.Array) -> tuple[Rows, NDArray[np.uint64]]:
    """Where each text starts, and the eight bytes that follow every byte."""
    _, offset_buffer, data = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(ids) + 1, 4 * ids.offset).astype(np.int64)
    first, size = int(offsets[0]), int(offsets[-1] - offsets[0])
    padded = np.zeros(size + 24, dtype=np.uint8)
    padded[:size] = np.frombuffer(data or b"", np.uint8, size, first)
    return offsets - first, np.ndarray(size + 17, "<u8", padded, strides=(1,))


def site_keys(chrom: NDArray[np.integer], pos: NDArray[np.integer]) -> Rows:
    """One integer for each chromosome and position, 0 if either is unknown."""
    keys = np.left_shift(chrom, 32, dtype=np.int64)
    keys |= pos
    keys[(chrom <= 0) | (pos <= 0)] = 0
    return keys


def is_rsid(ids: pa.Array) -> Mask:
    """Which IDs are dbSNP names, which mean the same variant in every genome build."""
    return mask(pc.starts_with(ids, "rs"))


def tidy_ids(ids: pa.Array) -> pa.Array:
    """The rsID of ``RS1``, ``rs1,rs2`` and ``rs1:100:A:G``. Other IDs stay as they are."""
    plain = pc.and_(pc.starts_with(ids, "rs"), pc.ascii_is_alnum(ids))
    if not plain.false_count:
        return ids
    begins = pc.or_(pc.starts_with(ids, "r"), pc.starts_with(ids, "R"))
    suspect = pc.and_not(begins, plain).fill_null(False)
    if not suspect.true_count:
        return ids
    odd = ids.filter(suspect)
    found = pc.extract_regex(pc.ascii_lower(odd), r"^(?P<id>rs\d+)(?:$|[,;:])").flatten()[0]
    return pc.replace_with_mask(ids, suspect, pc.coalesce(found, odd))


def id_parts(ids: pa.Array) -> pa.ListArray:
    """The pieces of IDs such as ``1:2000:G:A`` and ``chr1_2000_G_A``."""
    return pc.split_pattern(pc.replace_substring(ids, "_", ":") if has_byte(ids, b"_") else ids, ":")


def sites_in_ids(ids: pa.Array) -> tuple[NDArray[np.int8], Rows]:
    """The chromosome and position that IDs spell out, or 0."""
    if not has_byte(ids, b":_"):
        return np.zeros(len(ids), np.int8), np.zeros(len(ids), np.int64)
    parts = id_parts(ids)
    digits = part(parts, 1)
    usable = pc.and_(pc.ascii_is_decimal(digits), pc.less(pc.binary_length(part(parts, 0)), 6))
    chrom = chromosomes(pc.if_else(usable, part(parts, 0), None))
    return chrom, positions(parse(pc.if_else(usable, digits, None), ".").values) * (chrom > 0)


def sites_of_another_build(ids: pa.Array, sites: Rows) -> Rows | None:
    """The site keys that IDs spell out, if most differ from ``sites``.

    A file that was lifted to another build often keeps its IDs, and so has positions in both builds.
    """
    some = np.arange(0, len(ids), len(ids) // 100 + 1)
    spelled = site_keys(*sites_in_ids(ids.take(some)))
    if 2 * np.count_nonzero((spelled > 0) & (sites[some] > 0) & (spelled != sites[some])) <= len(some):
        return None
    return site_keys(*sites_in_ids(ids))


def at_id_positions(table: pd.DataFrame) -> pd.DataFrame | None:
    """A table of variants at the positions in its IDs, if those are of another build than its own."""
    if "snp" not in table:
        return None
    some = table.iloc[:: len(table) // 100 + 1]
    if sites_of_another_build(as_text(some["snp"]), site_keys(*table_sites(some))) is None:
        return None
    chrom, pos = sites_in_ids(as_text(table["snp"]))
    return table.assign(chrom=chrom, pos=pos)


def chromosomes(cells: pa.Array) -> NDArray[np.int8]:
    """Chromosome numbers: X is 23, Y 24, XY 25, MT 26, and anything else 0."""
    coded = pc.dictionary_encode(cells.cast(pa.string()))
    numbers = [_chromosome(name) for name in coded.dictionary.to_pylist()]
    return np.array([*numbers, 0], dtype=np.int8)[coded.indices.fill_null(-1).to_numpy()]


def _chromosome(name: str) -> int:
    label = name.strip(' "\ufeff').upper().removeprefix("CHR")
    number = int(float(label)) if re.fullmatch(r"\d{1,2}(\.0*)?", label) else 0
    return _LETTERED.get(label, number)


def positions(values: Floats | Rows) -> Rows:
    """Base-pair positions, 0 where there is none."""
    return np.where((values > 0) & (values < 2**31), values, 0).astype(np.int64, copy=False)


def table_sites(table: pd.DataFrame) -> tuple[NDArray[np.int8], Rows]:
    """The chrom and pos of a user's table as numbers, 0 if it has none."""
    if "chrom" not in table or "pos" not in table:
        return np.zeros(len(table), dtype=np.int8), np.zeros(len(table), dtype=np.int64)
    chrom, pos = table["chrom"], table["pos"]
    whole = isinstance(chrom.dtype, np.dtype) and chrom.dtype.kind in "iu"
    if pos.dtype != np.int64:
        pos = pd.to_numeric(pos, errors="coerce").astype(np.float64)
    return chrom.to_numpy(np.int8) if whole else chromosomes(as_text(chrom)), positions(pos.to_numpy())
