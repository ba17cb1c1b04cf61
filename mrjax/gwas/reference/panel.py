"""A reference panel in the format of PLINK 1 or PLINK 2, whole or split by chromosome."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrjax import progress
from mrjax.alleles import tells_alleles_apart
from mrjax.errors import InputError
from mrjax.frames import TEXT, from_arrow
from mrjax.gwas.harmonise.matching import alignments
from mrjax.gwas.io.genotypes import ChosenRows, OnDisk, Packed, frequency_of, tally
from mrjax.gwas.io.keys import Lookup, as_text, at_id_positions, chromosomes, id_keys, site_keys, table_sites
from mrjax.gwas.io.plink import Fileset, read_bim, read_founders
from mrjax.gwas.reference.fetch import cached_panel
from mrjax.runtime.files import StrPath
from mrjax.runtime.memory import release_memory
from mrjax.runtime.threads import prefetch_map

# Which variants to read, given their IDs and site keys.
Choose = Callable[[pa.Array, NDArray[np.int64]], NDArray[np.bool_]]
Genotypes = TypeVar("Genotypes", bound=Packed | OnDisk, covariant=True)

_BIM_ALLELES = {"a1": "effect_allele", "a2": "other_allele"}
_ALIGNMENT = ("matches", "swapped", "palindrome")
_LOCATING = {"chrom", "pos", "effect_allele", "other_allele"}
_MORE_THAN_CHANCE = 0.01
# More genotypes than this stay on disk, and are read again when they are needed.
_MAX_BYTES_HELD = 64 << 20
_CHROMOSOME = r"(?:[1-9]|1[0-9]|2[0-3]|X)"
_TO_PGEN = "--max-alleles 2 --make-pgen --out {stem}"
_CONVERSIONS = {
    **dict.fromkeys((".vcf", ".vcf.gz", ".vcf.bgz"), "plink2 --vcf {source} --autosome " + _TO_PGEN),
    ".bcf": "plink2 --bcf {source} --autosome " + _TO_PGEN,
    ".pgen.zst": "plink2 --zst-decompress {source} {stem}.pgen",
}


class Sites(NamedTuple):
    """Rows of a panel, with their founders' genotypes packed as the clumping kernel takes them."""

    found: NDArray[np.intp]
    """For each variant asked for, its row here, or −1."""
    place: NDArray[np.int64]
    """Base pairs along one line on which the chromosomes lie far apart."""
    genotypes: Packed | OnDisk
    tallies: NDArray[np.int32]
    table: pd.DataFrame
    """The rows' ``.bim`` columns."""


@dataclass(frozen=True, eq=False)
class Extract(Generic[Genotypes]):
    """Some rows of a panel: their ``.bim`` columns and their packed genotypes."""

    sites: pd.DataFrame
    genotypes: Genotypes

    def look_up(self, variants: pd.DataFrame) -> Sites:
        """Find variants by ID or, if most IDs are not the panel's, by position and alleles."""
        return Sites(_find(variants, self.sites), self._place, self.genotypes, self._tallies, self.sites)

    @cached_property
    def _place(self) -> NDArray[np.int64]:
        return (pd.factorize(self.sites["chrom"])[0] << 40) + self.sites["pos"].to_numpy()

    @cached_property
    def _tallies(self) -> NDArray[np.int32]:
        return self.genotypes.tallies() if isinstance(self.genotypes, OnDisk) else tally(self.genotypes)


@dataclass(frozen=True)
class Panel:
    """A reference panel: one PLINK fileset, or one for each chromosome."""

    filesets: tuple[Fileset, ...]

    @classmethod
    def find(cls, prefix: StrPath) -> "Panel":
        """From a prefix, a file or a folder. A chromosome may follow the prefix or replace ``@``."""
        given = Path(prefix).expanduser()
        path = Path(re.sub(r"\.(bed|bim|fam|pgen|pvar(\.zst)?|psam)$", "", str(given)))
        named_as_plink2 = str(given).removeprefix(str(path)).startswith(".p")
        for suffix in (".pgen", ".bed") if named_as_plink2 else (".bed", ".pgen"):
            if found := _files_at(path, suffix):
                return cls(tuple(map(Fileset.of, found)))
        raise InputError(_why_no_panel(given, path))

    def files(self) -> list[Path]:
        return [file for fileset in self.filesets for file in fileset]

    def look_up(self, variants: pd.DataFrame) -> Sites:
        if "snp" not in variants and not set(variants.columns) >= _LOCATING:
            raise InputError("Clumping needs an snp column, or chrom, pos, effect_allele and other_allele.")
        return self.locate(variants).look_up(variants)

    def locate(self, variants: pd.DataFrame) -> Extract:
        """``extract``, but genotypes that would take much memory stay on disk."""
        sites, stored = self._choose(_by_id_or_site(variants))
        release_memory(len(sites))
        return Extract(sites, stored if stored.nbytes > _MAX_BYTES_HELD else stored[np.arange(len(stored))])

    def extract(self, variants: pd.DataFrame) -> Extract[Packed]:
        """The rows with these variants' IDs or positions. Memory follows them, not the panel."""
        return self._extract(_by_id_or_site(variants))

    def extract_regions(self, regions: pd.DataFrame) -> Extract[Packed]:
        """The rows inside any of the ``regions`` (chrom as a number, start and end), in the panel's order."""
        chrom = regions["chrom"].to_numpy(np.int64) << 32
        starts, ends = (
            np.sort(chrom + regions[name].to_numpy(np.int64).clip(1, 2**31)) for name in ("start", "end")
        )
        # A site is inside a region if more regions have started by then than have ended before it.
        return self._extract(
            lambda _, sites: np.searchsorted(starts, sites, "right") > np.searchsorted(ends, sites, "left")
        )

    def _extract(self, choose: Choose) -> Extract[Packed]:
        sites, stored = self._choose(choose)
        return Extract(sites, stored[np.arange(len(stored))])

    def variants_at(self, contains: Callable[[NDArray[np.int64]], NDArray[np.bool_]]) -> pd.DataFrame:
        """The ``snp``, ``chrom`` and ``pos`` of the variants at the site keys that ``contains`` marks."""
        batches = [
            batch.filter(contains(site_keys(chromosomes(batch["chrom"]), batch["pos"].to_numpy())))
            for fileset in self.filesets
            for batch in read_bim(fileset.variants)
        ]
        return from_arrow(pa.Table.from_batches(batches).select(["snp", "chrom", "pos"]))

    def frequencies(self, variants: pd.DataFrame) -> NDArray[np.float64]:
        """The frequency of each variant's effect allele, or NaN. No genotypes are kept."""
        sites, stored = self._choose(_by_id_or_site(variants))
        counted = np.append(frequency_of(stored.tallies()), np.nan)
        found = _find(variants, sites)
        sign = allele_signs(variants, sites, found)
        return np.where(sign == 0, np.nan, 0.5 + sign * (counted[found] - 0.5))

    def _choose(self, choose: Choose) -> tuple[pd.DataFrame, OnDisk]:
        """The chosen variants, and where their genotypes are."""
        tables, parts, founders = [], [], {}
        with progress.task("Reading the LD panel", len(self.filesets)) as advance:
            chosen = prefetch_map(partial(_chosen_rows, choose), self.filesets)
            for fileset, (table, rows, count) in zip(self.filesets, chosen, strict=True):
                # The chromosomes' files of people are nearly always copies of one.
                if (people := fileset.people.read_bytes()) not in founders:
                    founders[people] = read_founders(fileset.people)
                parts.append(ChosenRows(fileset, rows, count, founders[people]))
                tables.append(table)
                advance(1)
        return from_arrow(pa.concat_tables(tables)), OnDisk(parts)


def required_panel(prefix: StrPath | None) -> Panel:
    """The panel given, or else the one in the user's cache."""
    if not (prefix := prefix or cached_panel()):
        raise InputError("An LD panel is needed: give panel= (--panel), or run mrjax fetch once.")
    return Panel.find(prefix)


def _files_at(path: Path, suffix: str) -> list[Path]:
    """The files with this suffix that a prefix or a folder stands for."""
    if (whole := Path(f"{path}{suffix}")).is_file():
        return [whole]
    if path.is_dir():
        files = sorted(path.glob(f"*{suffix}"))
        if len({re.sub(r"\d+|XY?|Y|MT?", "", file.name) for file in files}) > 1:
            example = str(files[0]).removesuffix(suffix)
            raise InputError(f"{path} holds several panels. Give the prefix of one, such as {example}.")
        return files
    head, marked, tail = path.name.partition("@")
    name = re.compile(
        f"{re.escape(head)}{'' if marked else '[._]?(?:chr)?'}{_CHROMOSOME}{re.escape(tail + suffix)}"
    )
    return sorted(file for file in path.parent.glob(f"*{suffix}") if name.fullmatch(file.name))


def _why_no_panel(given: Path, path: Path) -> str:
    """Say how to convert genotypes that are there in another format, or else what was looked for."""
    for suffix, conversion in _CONVERSIONS.items():
        if found := _files_at(Path(str(given).removesuffix(suffix)), suffix):
            source, stem = str(found[0]), str(found[0]).removesuffix(suffix)
            command = conversion.format(source=shlex.quote(source), stem=shlex.quote(stem))
            others = f", and likewise the other {len(found) - 1} files" * (len(found) > 1)
            return (
                f"{source} is a {suffix} file, but a panel must be in PLINK's format. Convert it once with "
                f"`{command}`{others}. Then give that prefix as the panel."
            )
    return (
        f"There is no PLINK panel at {given}: expected {path}.bed or {path}.pgen, or {path}1.bed and so on."
    )


def _find(variants: pd.DataFrame, sites: pd.DataFrame) -> NDArray[np.intp]:
    found = Lookup(_names(sites)).find(_names(variants))
    if set(variants.columns) >= _LOCATING and 2 * np.sum(found >= 0) < len(found):
        found = np.where(found >= 0, found, _match_by_site(variants, sites))
        if (respelled := at_id_positions(variants)) is not None:  # The IDs' positions are of another build.
            found = max(found, _match_by_site(respelled, sites), key=lambda rows: np.sum(rows >= 0))
    return found


def allele_signs(
    variants: pd.DataFrame, sites: pd.DataFrame, found: NDArray[np.intp], frequency: np.ndarray | None = None
) -> NDArray[np.int8]:
    """1 where a variant's effect allele is the one that the panel counts, −1 for the other, else 0.

    ``found`` is each variant's row in ``sites``, or negative. With the ``frequency`` of the sites' counted
    alleles, palindromes whose ``eaf`` shows the other strand are turned.
    """
    signs, rows = np.zeros(len(found), np.int8), np.flatnonzero(found >= 0)
    if not len(rows):
        return signs
    own = variants.reindex(columns=["effect_allele", "other_allele", "eaf"]).iloc[rows]
    theirs = sites[list(_BIM_ALLELES)].iloc[found[rows]]
    cases, case = alignments(own, theirs.rename(columns=_BIM_ALLELES), *[np.arange(len(rows))] * 2)
    matches, turned, palindrome = (cases[name].to_numpy(bool)[case] for name in _ALIGNMENT)
    if frequency is not None:
        eaf, counted = own["eaf"].to_numpy(float), frequency[found[rows]]
        clear = palindrome & tells_alleles_apart(eaf) & tells_alleles_apart(counted)
        turned = np.where(clear, (eaf > 0.5) != (counted > 0.5), turned)
    signs[rows] = matches * np.where(turned, -1, 1)
    return signs


def _names(variants: pd.DataFrame) -> NDArray[np.int64]:
    return id_keys(as_text(variants["snp"])) if "snp" in variants else np.zeros(len(variants), np.int64)


def _match_by_site(variants: pd.DataFrame, sites: pd.DataFrame) -> NDArray[np.intp]:
    """Each variant's row in ``sites`` by position and both alleles, or −1."""

    def keys(table: pd.DataFrame, *columns: str) -> pd.Series:
        one, other = (table[name].astype(TEXT).str.upper() for name in columns)
        alleles = (one + ":" + other).where(one < other, other + ":" + one)
        return site_keys(*table_sites(table)).astype(str) + (":" + alleles)

    wanted, present = keys(variants, "effect_allele", "other_allele"), keys(sites, "a1", "a2")
    found = pc.index_in(pa.array(wanted), pa.array(present), skip_nulls=True).fill_null(-1).to_numpy()
    # Between two genome builds, a few sites coincide by chance.
    return found if np.mean(found >= 0) > _MORE_THAN_CHANCE else np.full(len(found), -1)


def _by_id_or_site(variants: pd.DataFrame) -> Choose:
    builds = [table for table in (variants, at_id_positions(variants)) if table is not None]
    names = Lookup(_names(variants))
    places = Lookup(np.concatenate([site_keys(*table_sites(table)) for table in builds]))
    return lambda ids, sites: (names.find(id_keys(ids)) >= 0) | (places.find(sites) >= 0)


def _chosen_rows(choose: Choose, fileset: Fileset) -> tuple[pa.Table, NDArray[np.intp], int]:
    """The chosen variants of one fileset, their rows in it, and how many variants it has."""
    batches, rows, count = [], [], 0
    for batch in read_bim(fileset.variants):
        sites = site_keys(chromosomes(batch["chrom"]), batch["pos"].to_numpy())
        wanted = np.flatnonzero(choose(batch["snp"], sites))
        batches.append(batch.take(wanted))
        rows.append(wanted + count)
        count += len(batch)
    return pa.Table.from_batches(batches), np.concatenate(rows), count
