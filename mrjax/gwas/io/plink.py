"""PLINK's files of genotypes, variants and people: .bed, .bim and .fam, or .pgen, .pvar and .psam."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrjax.errors import InputError
from mrjax.gwas.io.blocks import TextTable, existing
from mrjax.gwas.io.cells import has_byte, mask, parse, part, trimmed
from mrjax.gwas.io.keys import Lookup, id_keys, positions, tidy_ids
from mrjax.runtime.files import StrPath

_MAX_COLUMNS = 5000  # Some tools add phenotypes to a .fam file.
_GENOTYPES_AT_ONCE = 1 << 21
_BED_START, _MAPPED_BYTES = b"\x6c\x1b\x01", 16 << 20
# The dosages of the four people in each byte of a .bed file, as one number. Importing bed-reader would take
# longer than reading the genotypes of a genome's hits.
_BED_DOSAGES = np.array([2, -127, 1, 0], np.int8)[np.arange(256)[:, None] >> [0, 2, 4, 6] & 3].view(np.int32)[
    :, 0
]
_BIM_COLUMNS = ("CHROM", "ID", "CM", "POS", "ALT", "REF")
_FAM_COLUMNS = ("FID", "IID", "PAT", "MAT")


class Fileset(NamedTuple):
    """The three files that hold some people's genotypes, in the format of PLINK 1 or PLINK 2."""

    genotypes: Path
    variants: Path
    people: Path

    @classmethod
    def of(cls, genotypes: Path) -> "Fileset":
        """A .bed or .pgen file with its two companions, which must exist."""
        endings = [[".bim"], [".fam"]]
        if genotypes.suffix == ".pgen":
            endings = [[".pvar", ".pvar.zst", ".bim"], [".psam", ".fam"]]
        companions = []
        for names in ([genotypes.with_suffix(ending) for ending in choices] for choices in endings):
            if not (found := [path for path in names if path.is_file()]):
                raise InputError(f"The panel lacks {names[0]}.")
            companions.append(found[0])
        return cls(genotypes, *companions)

    def dosages(
        self, rows: NDArray[np.intp], count: int, is_founder: NDArray[np.bool_] | None = None
    ) -> Iterator[NDArray[np.int8]]:
        """The founders' counts of allele a1 at some of the ``count`` variants, a batch of rows at a time.

        A missing call is negative. A caller that has ``read_founders`` already can pass them on.
        """
        if is_founder is None:
            is_founder = read_founders(self.people)
        step = max(1, _GENOTYPES_AT_ONCE // int(is_founder.sum()))
        batches = [rows[start : start + step] for start in range(0, len(rows), step)]
        read = self._read_pgen if self.genotypes.suffix == ".pgen" else self._read_bed
        return read(batches, count, is_founder)

    def _read_bed(
        self, batches: list[NDArray[np.intp]], count: int, is_founder: NDArray[np.bool_]
    ) -> Iterator[NDArray[np.int8]]:
        people, width = len(is_founder), -(-len(is_founder) // 4)
        founders = slice(people) if is_founder.all() else np.flatnonzero(is_founder)
        if self.genotypes.stat().st_size != len(_BED_START) + count * width:
            raise self._mismatch(count, people)
        with self.genotypes.open("rb") as file:
            if file.read(len(_BED_START)) != _BED_START:
                raise InputError(
                    f"{self.genotypes} is not a PLINK 1 .bed file with a record for each variant."
                )
            for rows in batches:
                # Whatever is mapped may come to count as memory, so each stretch is mapped by itself.
                stretches = np.split(rows, np.flatnonzero(np.diff(rows * width // _MAPPED_BYTES)) + 1)
                records = [
                    np.memmap(file, np.uint8, "r", len(_BED_START), (count, width))[some]
                    for some in stretches
                ]
                yield _BED_DOSAGES.take(np.concatenate(records)).view(np.int8)[:, founders]

    def _read_pgen(
        self, batches: list[NDArray[np.intp]], count: int, is_founder: NDArray[np.bool_]
    ) -> Iterator[NDArray[np.int8]]:
        try:
            from pgenlib import PgenReader
        except ImportError:
            raise InputError(
                f"Reading {self.genotypes} needs the package pgenlib, which has no build for Windows. "
                f"Convert the panel with `plink2 --pfile {self.genotypes.with_suffix('')} --max-alleles 2 "
                "--make-bed --out NEW`."
            ) from None

        founders, people = np.flatnonzero(is_founder).astype(np.uint32), len(is_founder)
        # A record cannot be decoded without its variant's number of alleles.
        counts = [batch["alleles"].to_numpy() for batch in read_bim(self.variants, details=True)]
        offsets = np.cumsum(np.concatenate([[0], *counts]), dtype=np.uintp)
        try:
            with PgenReader(os.fsencode(self.genotypes), people, count, founders, offsets) as pgen:
                for rows in batches:
                    dosages = np.empty((len(rows), len(founders)), np.int8)
                    pgen.read_list(rows.astype(np.uint32), dosages)
                    yield dosages
        except RuntimeError as error:
            said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise self._mismatch(count, people, f" PLINK's library says: {said.strip()}") from None

    def _mismatch(self, count: int, people: int, detail: str = "") -> InputError:
        return InputError(
            f"{self.genotypes} does not hold {count:,} variants of {people:,} people: it is cut short, or "
            f"belongs to other files than {self.variants.name} and {self.people.name}.{detail}"
        )


def read_bim(path: Path, *, details: bool = False) -> Iterator[pa.RecordBatch]:
    """The chrom, snp, pos, a1 and a2 of each variant in a .bim or .pvar file, a batch at a time.

    In a .pvar file a1 is the first ALT allele and a2 is REF. ``details`` adds cm, the position on the
    genetic map, and the number of ``alleles``.
    """
    table, names = _table(path, _BIM_COLUMNS, ["CHROM", "POS", "ID", "REF", "ALT"], range(6, 7))
    wanted = ["CHROM", "ID", "POS", "ALT", "REF", *["CM"] * (details and "CM" in names)]
    cells = None
    for cells in table.batches([names.index(name) for name in wanted]):
        chrom, snp, pos, first, second, *genetic = map(trimmed, cells)
        values, unreadable = parse(pos, table.dialect.decimal)
        variant = mask(first.is_valid()) | mask(pos.is_valid())  # Not a title or an empty row.
        if unreadable.any():
            variant &= ~(unreadable & mask(pc.match_substring_regex(chrom, r"(?i)^\W*chr\D*$")))  # A header.
            if (wrong := np.flatnonzero(unreadable & variant)).size:
                raise InputError(f"{path} gives {snp[wrong[0]]} the position {pos[wrong[0]]}: not a number.")
        alleles = np.full(len(pos), 2)
        if has_byte(first, b","):
            alleles += pc.count_substring(first, ",").fill_null(0).to_numpy()
            first = part(pc.split_pattern(first, ","), 0)
        columns = {"chrom": chrom, "snp": snp, "pos": positions(values), "a1": first, "a2": second}
        if details:
            columns["alleles"] = alleles
            columns["cm"] = parse(genetic[0], table.dialect.decimal).values if genetic else np.zeros(len(pos))
        batch = pa.record_batch(columns)
        yield batch if variant.all() else batch.filter(variant)
    if cells is None:
        raise InputError(f"{path} has a header but no variants.")


def read_whole_bim(path: Path, *, details: bool = False) -> pa.RecordBatch:
    """All of ``read_bim`` as one batch."""
    table = pa.Table.from_batches(read_bim(path, details=details))
    return pa.record_batch({name: table[name].combine_chunks() for name in table.column_names})


def read_founders(path: Path) -> NDArray[np.bool_]:
    """Whether each person of a .fam or .psam file has no parents in it, and so counts towards LD."""
    table, names = _table(path, _FAM_COLUMNS, ["IID"], range(4, _MAX_COLUMNS))
    wanted = [name for name in _FAM_COLUMNS if name in names]
    founders = []
    for cells in table.batches([names.index(name) for name in wanted]):
        columns = dict(zip(wanted, map(trimmed, cells), strict=True))
        person, family = columns.pop("IID"), columns.pop("FID", None)
        if family is not None and len(stray := family.filter(person.is_null()).drop_null()):
            raise InputError(f"{path} has a line that is no person: {stray[0].as_py()[:120]!r}")
        is_founder = np.ones(len(person), bool)
        for parent in columns.values():
            is_founder &= mask(pc.is_in(parent.fill_null("0"), pa.array(["0", "0.0"])))
        founders.append(is_founder[mask(pc.not_equal(pc.ascii_ltrim(pc.ascii_upper(person), "#"), "IID"))])
    found = np.concatenate([np.zeros(0, bool), *founders])
    if np.count_nonzero(found) < 2:
        raise InputError(f"{path} has fewer than 2 founders (people with both parents 0).")
    return found


def other_alleles(bim: StrPath, snp: pa.Array, effect: pa.Array) -> pa.Array:
    """Each variant's second allele in a .bim file; null unless its first is there too."""
    path = existing(bim)
    table = read_whole_bim(path)

    def pair_keys(names: pa.Array, alleles: pa.Array) -> NDArray[np.int64]:
        return id_keys(pc.binary_join_element_wise(names, alleles, " "))

    ids, first, second = tidy_ids(table["snp"]), pc.ascii_upper(table["a1"]), pc.ascii_upper(table["a2"])
    lookup = Lookup(np.concatenate([pair_keys(ids, first), pair_keys(ids, second)]))
    rows = lookup.find(pair_keys(snp, effect))
    if (rows < 0).all():
        raise InputError(f"{path} lists none of the variants of the GWAS. Is it the file that PLINK used?")
    other = pa.concat_arrays([second, first]).take(pa.array(rows, mask=rows < 0))
    return pc.if_else(pc.equal(other, "0"), None, other)


def _table(
    path: Path, order: tuple[str, ...], required: list[str], widths: range
) -> tuple[TextTable, tuple[str, ...]]:
    """A table and its columns' names, which are in a header or else in this ``order``."""
    if {".pvar", ".psam"} & set(path.suffixes[-2:]):
        table = TextTable(path, lambda name: name.lstrip("# ").upper() in order, _MAX_COLUMNS)
        names = tuple(name.lstrip("#").upper() for name in table.dialect.names)
        if table.dialect.preamble.strip() == "#IID":  # A header of one name looks like a comment.
            table.dialect, names = replace(table.dialect, start=0), ("IID",)
        if set(names) & set(order):
            if missing := [name for name in required if name not in names]:
                raise InputError(f"The header of {path} has no column {missing[0]}.")
            return table, names
    table = TextTable(path, lambda _: False, _MAX_COLUMNS)
    names = table.dialect.names
    if len(names) < 6:  # To PLINK, tabs and spaces are alike, even within a line.
        names = tuple(" ".join(names).split())
        table.dialect = replace(table.dialect, names=names, separator=" ", padded=True)
    if sum(map(bool, names)) not in widths or not names[0]:
        raise InputError(f"{path} is not a PLINK {path.suffix} file of six columns: {' '.join(names)[:200]}")
    table.dialect = replace(table.dialect, start=0)
    return table, order
