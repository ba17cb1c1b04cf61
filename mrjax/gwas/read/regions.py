"""Gene regions: naming one, and keeping only its rows of a GWAS file as the file streams past."""

import re
import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from mrjax.errors import InputError
from mrjax.gwas.formats.builds import SiteCounts
from mrjax.gwas.io.cells import Mask, Rows
from mrjax.gwas.io.keys import (
    Lookup,
    as_text,
    at_id_positions,
    chromosomes,
    id_keys,
    site_keys,
    sites_of_another_build,
    table_sites,
    tidy_ids,
)
from mrjax.gwas.read.reader import Gwas, read_listed
from mrjax.gwas.read.rows import Batch
from mrjax.gwas.read.stream import OUTSIDE, NothingWanted
from mrjax.runtime.files import StrPath

_NUMBER = r"(\d[\d,_]*)"
_REGION = re.compile(rf"(\w+)\s*:\s*{_NUMBER}\s*(?:[-–—:]|\.\.)\s*{_NUMBER}")
_LAST_POSITION = 2**31 - 1


class Region(NamedTuple):
    """A stretch of one chromosome, with both ends included. Positions start at 1, and X is 23."""

    chrom: int
    start: int
    end: int

    @classmethod
    def parse(cls, text: object) -> "Region":
        """From ``1:55405221-55630525``, perhaps with ``chr`` and with commas between thousands."""
        if isinstance(text, Region):
            return text
        match = _REGION.fullmatch(str(text).strip())
        if not match or not (chrom := int(chromosomes(pa.array([match[1]]))[0])):
            raise InputError(f"A region is CHR:START-END, such as 1:55405221-55630525; got {text!r}.")
        start, end = (int(re.sub(r"\D", "", match[group])) for group in (2, 3))
        if not start <= end <= _LAST_POSITION:
            raise InputError(f"The region {text} must end after its start, and within a chromosome.")
        return cls(chrom, start, end)

    def widened(self, base_pairs: int) -> "Region":
        return Region(self.chrom, max(self.start - base_pairs, 1), min(self.end + base_pairs, _LAST_POSITION))

    @property
    def keys(self) -> tuple[int, int]:
        """Its ends as site keys."""
        return (self.chrom << 32) + self.start, (self.chrom << 32) + self.end

    def __str__(self) -> str:
        return f"{'X' if self.chrom == 23 else self.chrom}:{self.start}-{self.end}"


class Footprint(NamedTuple):
    """Where another file may have some variants: in their ``regions``, or anywhere under their ``ids``."""

    regions: list[Region]
    ids: Rows

    @classmethod
    def of(cls, variants: pd.DataFrame) -> "Footprint":
        """IDs that spell out the positions of another build add the regions on that build."""
        regions = []
        for table in (variants, at_id_positions(variants)):
            chrom, pos = table_sites(table) if table is not None else (np.zeros(0), np.zeros(0))
            for number in np.unique(chrom[(chrom > 0) & (pos > 0)]):
                own = pos[(chrom == number) & (pos > 0)]
                regions.append(Region(int(number), int(own.min()), int(own.max())))
        return cls(regions, id_keys(as_text(variants["snp"])))

    @classmethod
    def union(cls, parts: Iterable["Footprint"]) -> "Footprint":
        regions, ids = zip(*parts, strict=True)
        return cls([region for own in regions for region in own], pd.unique(np.concatenate(ids)))


class NoPositions(InputError):
    """A study has no positions, so only a list of IDs can cut it to a region."""


class RowFilter:
    """Marks the variants in some regions or, if ``ids`` are given, in a whole ``Footprint``."""

    def __init__(self, regions: Iterable[Region], ids: Rows | None = None) -> None:
        starts, ends = np.array([(0, -1), *sorted(region.keys for region in regions)]).T
        self._starts, self._ends = starts, np.maximum.accumulate(ends)
        self._ids = None if ids is None else Lookup(ids)
        self.seen, self._lock = SiteCounts(), threading.Lock()

    def __call__(self, batch: Batch) -> Mask:
        return self.marks(batch.text("snp"), site_keys(*batch.sites()))

    def marks(self, ids: pa.Array, sites: Rows) -> Mask:
        with self._lock:
            self.seen.add(sites)
        wanted = self.contains(sites)
        if self._ids is not None:
            wanted |= self._ids.find(id_keys(tidy_ids(ids))) >= 0
            if (spelled := sites_of_another_build(ids, sites)) is not None:
                wanted |= self.contains(spelled)
        return wanted

    def contains(self, sites: Rows) -> Mask:
        return sites <= self._ends[np.searchsorted(self._starts, sites, "right") - 1]


class VariantIndex:
    """A long table of variants, sorted once so that any number of regions can take their rows from it."""

    def __init__(self, variants: pd.DataFrame) -> None:
        tables = [table for table in (variants, at_id_positions(variants)) if table is not None]
        self._sites = [_Sorted(site_keys(*table_sites(table))) for table in tables]
        self.ids = id_keys(as_text(variants["snp"]))
        self._ids = _Sorted(self.ids)

    def within(self, region: Region) -> Rows:
        return np.sort(self._sites[0].between(*np.array([region.keys]).T))

    def matching(self, footprint: Footprint) -> Rows:
        starts, ends = np.array([region.keys for region in footprint.regions], np.int64).reshape(-1, 2).T
        by_site = [sites.between(starts, ends) for sites in self._sites]
        return np.unique(np.concatenate([*by_site, self._ids.between(footprint.ids, footprint.ids)]))


class _Sorted:
    def __init__(self, keys: Rows) -> None:
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    def between(self, lows: Rows, highs: Rows) -> Rows:
        """The rows whose key lies in any of the ranges."""
        first = np.searchsorted(self._keys, lows)
        counts = np.searchsorted(self._keys, highs, "right") - first
        return self._order[np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())]


def read_regions(source: StrPath | Gwas, regions: list[Region], **options: Any) -> Gwas:
    """The variants of a GWAS in some regions. ``options`` are those of ``read_listed``."""
    wanted = RowFilter(regions)
    if (gwas := _read(source, wanted, options)) is None:
        name = source.name if isinstance(source, Gwas) else source
        if not wanted.seen.counts.any():
            raise NoPositions(f"{name} has no positions, so its variants in a region cannot be found.")
        raise InputError(
            f"{name} ({wanted.seen.build or 'build not known'}) has no variant in {regions[0]}"
            f"{' or the other regions' * (len(regions) > 1)}. Check the region, and its genome build."
        )
    return gwas


def read_matching(source: StrPath | Gwas, footprint: Footprint, **options: Any) -> Gwas:
    """The variants of a GWAS that may be the same as another's."""
    if (gwas := _read(source, RowFilter(*footprint), options)) is None:
        raise InputError(
            f"{source.name if isinstance(source, Gwas) else source} has none of the exposure's variants, by "
            "ID or by position. Check that it covers the region, and that both are on one genome build."
        )
    return gwas


def some_rows(gwas: Gwas, rows: Rows, reason: str = OUTSIDE) -> Gwas:
    """A study cut to some of its rows, with the others in its ledger."""
    count = len(gwas.variants)
    ledger = gwas.ledger.step(f"cut {gwas.name} to the region", count, {reason: count - len(rows)})
    return replace(gwas, variants=gwas.variants.take(rows).reset_index(drop=True), ledger=ledger)


def _read(source: StrPath | Gwas, wanted: RowFilter, options: dict[str, Any]) -> Gwas | None:
    if isinstance(source, Gwas):
        gwas = read_listed(source, None, **options).gwas
        marked = wanted.marks(as_text(gwas.variants["snp"]), site_keys(*table_sites(gwas.variants)))
        return some_rows(gwas, np.flatnonzero(marked)) if marked.any() else None
    try:
        gwas = read_listed(source, None, wanted=wanted, **options).gwas
    except NothingWanted:
        return None
    # The landmarks that tell a file's build are spread over the genome.
    return replace(gwas, build=gwas.build or wanted.seen.build)
