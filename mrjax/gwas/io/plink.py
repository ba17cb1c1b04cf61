"""PLINK 1's files: variants (.bim), people (.fam) and genotypes (.bed)."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrjax.errors import InputError
from mrjax.gwas.io.blocks import TextTable, existing
from mrjax.gwas.io.cells import mask, parse, trimmed
from mrjax.gwas.io.keys import Lookup, id_keys, positions, tidy_ids
from mrjax.runtime.files import StrPath

_MOST_COLUMNS = 5000  # Some tools add phenotypes to a .fam file.
_GENOTYPES_AT_ONCE = 1 << 21


def read_bim(path: Path) -> Iterator[pa.RecordBatch]:
    """The chrom, snp, pos, a1 and a2 of each variant, a batch at a time."""
    table = _headless(path, range(6, 7))
    for cells in table.batches([0, 1, 3, 4, 5]):
        chrom, snp, pos, first, second = map(trimmed, cells)
        values, unreadable = parse(pos, table.dialect.decimal)
        variant = mask(first.is_valid()) | mask(pos.is_valid())  # Not a title or an empty row.
        if unreadable.any():
            variant &= ~(unreadable & mask(pc.match_substring_regex(chrom, r"(?i)^\W*chr\D*$")))  # A header.
            if (wrong := np.flatnonzero(unreadable & variant)).size:
                raise InputError(f"{path} gives {snp[wrong[0]]} the position {pos[wrong[0]]}: not a number.")
        columns = {"chrom": chrom, "snp": snp, "pos": positions(values), "a1": first, "a2": second}
        batch = pa.record_batch(columns)
        yield batch if variant.all() else batch.filter(variant)


def read_founders(path: Path) -> NDArray[np.bool_]:
    """Whether each person of a .fam file has no parents in it, and so counts towards LD."""
    founders = []
    for cells in _headless(path, range(4, _MOST_COLUMNS)).batches(range(4)):
        family, person, *parents = map(trimmed, cells)
        if len(stray := family.filter(person.is_null()).drop_null()):
            raise InputError(f"{path} has a line that is no person: {stray[0].as_py()[:120]!r}")
        unknown = [mask(pc.is_in(parent.fill_null("0"), pa.array(["0", "0.0"]))) for parent in parents]
        founders.append((unknown[0] & unknown[1])[mask(pc.not_equal(pc.ascii_upper(person), "IID"))])
    found = np.concatenate(founders)
    if np.count_nonzero(found) < 2:
        raise InputError(f"{path} has fewer than 2 founders (people with both parents 0).")
    return found


def read_bed(path: Path, rows: NDArray[np.intp], count: int) -> Iterator[NDArray[np.int8]]:
    """The founders' dosages at some of a file's ``count`` variants: a row each, and negative if missing."""
    from bed_reader import open_bed

    is_founder = read_founders(path.with_suffix(".fam"))
    founders, people = np.flatnonzero(is_founder), len(is_founder)
    if path.stat().st_size != 3 + count * -(-people // 4):
        raise InputError(
            f"{path} does not hold {count:,} variants of {people:,} people: "
            "it is cut short, or belongs to other .bim and .fam files."
        )
    step = max(1, _GENOTYPES_AT_ONCE // len(founders))
    try:
        with open_bed(path, iid_count=people, sid_count=count, num_threads=1) as bed:
            for start in range(0, len(rows), step):
                yield bed.read(np.s_[founders, rows[start : start + step]], dtype="int8", order="F").T
    except ValueError as error:
        raise InputError(f"{path} is not a PLINK 1 .bed file: {error}") from None


def other_alleles(bim: StrPath, snp: pa.Array, effect: pa.Array) -> pa.Array:
    """Each variant's second allele in a .bim file; null unless its first is there too."""
    path = existing(bim)
    table = pa.concat_batches(list(read_bim(path)))

    def pair_keys(names: pa.Array, alleles: pa.Array) -> NDArray[np.int64]:
        return id_keys(pc.binary_join_element_wise(names, alleles, " "))

    ids, first, second = tidy_ids(table["snp"]), pc.ascii_upper(table["a1"]), pc.ascii_upper(table["a2"])
    lookup = Lookup(np.concatenate([pair_keys(ids, first), pair_keys(ids, second)]))
    rows = lookup.find(pair_keys(snp, effect))
    if (rows < 0).all():
        raise InputError(f"{path} lists none of the variants of the GWAS. Is it the file that PLINK used?")
    other = pa.concat_arrays([second, first]).take(pa.array(rows, mask=rows < 0))
    return pc.if_else(pc.equal(other, "0"), None, other)


def _headless(path: Path, widths: range) -> TextTable:
    """A table whose first line is a row like the others."""
    table = TextTable(path, lambda _: False, _MOST_COLUMNS)
    names = table.dialect.names
    if len(names) < 6:  # To PLINK, tabs and spaces are alike, even within a line.
        names = tuple(" ".join(names).split())
        table.dialect = replace(table.dialect, names=names, separator=" ", padded=True)
    if sum(map(bool, names)) not in widths or not names[0]:
        raise InputError(f"{path} is not a PLINK {path.suffix} file of six columns: {' '.join(names)[:200]}")
    table.dialect = replace(table.dialect, start=0)
    return table
