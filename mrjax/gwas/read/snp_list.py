"""Cutting a GWAS to a list of SNPs, found by ID or else by position, and to its strong variants."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.gwas.formats.builds import Side, SiteCounts, positions_differ, require_one_build
from mrjax.gwas.formats.layouts import SYNONYMS, key
from mrjax.gwas.formats.recognise import is_known
from mrjax.gwas.io.cells import Mask, Rows, mask
from mrjax.gwas.io.keys import (
    Lookup,
    as_text,
    at_id_positions,
    id_keys,
    is_rsid,
    site_keys,
    sites_of_another_build,
    table_sites,
    tidy_ids,
)
from mrjax.gwas.io.text import read_cells, typed
from mrjax.gwas.read.columns.effects import z_from_mlog10p
from mrjax.gwas.study import Gwas
from mrjax.runtime.files import StrPath

NOT_LISTED = "not in the SNP list"
# A shorter list may lack all its variants in a file of the same genome build.
_TELLS_BUILD = 20


class SnpList:
    """A table of SNPs (snp, and perhaps chrom and pos), prepared once for any number of files and threads."""

    def __init__(self, table: pd.DataFrame) -> None:
        if not isinstance(table, pd.DataFrame) or "snp" not in table or table.empty:
            raise InputError(
                "keep must be a DataFrame with rows and a column snp, and perhaps chrom and pos."
            )
        self.names = as_text(table["snp"])
        self.sites = site_keys(*table_sites(table))
        self.site_counts = SiteCounts().add(self.sites)
        self.ids = ids = tidy_ids(self.names)
        self.by_id = Lookup(id_keys(ids))
        # These are found by position even in a file that has rsIDs.
        self.unnamed = np.flatnonzero(~is_rsid(ids) & (self.sites > 0))
        self.by_unnamed_site = Lookup(self.sites[self.unnamed])

    @cached_property
    def by_site(self) -> Lookup:
        return Lookup(self.sites)

    def __len__(self) -> int:
        return len(self.sites)


class Listed(NamedTuple):
    """A GWAS cut to a list, and each variant's row in that list, or -1 if only its p-value kept it.

    ``sample`` has evenly spaced variants of the whole study, if they were asked for.
    """

    gwas: Gwas
    rows: Rows
    sample: pd.DataFrame


class ListMatcher:
    """What to keep of one file. ``find`` proposes matches as it streams past, and ``settle`` judges them."""

    def __init__(self, keep: pd.DataFrame | SnpList, below: float | None) -> None:
        self._least_mlog10p = least_mlog10p(below)
        self._list = keep if isinstance(keep, SnpList) else SnpList(keep)
        self._no_rsid = SiteCounts()
        self._rows = 0
        self._lead_of_ids = 0  # How many more variants the positions in IDs found than the file's own.
        self._counting = threading.Lock()

    def wanted(self) -> tuple[pa.Array, Rows, Rows]:
        """The list's IDs, its sites, and the sites of its variants that have no rsID."""
        return self._list.ids, self._list.sites, self._list.sites[self._list.unnamed]

    def find(self, ids: pa.Array, sites: Callable[[Mask], Rows]) -> tuple[Rows, Mask]:
        """Each variant's row in the list or -1, and whether its ID found it. ``sites`` reads positions."""
        tidy = tidy_ids(ids)
        listed = self._list.by_id.find(id_keys(tidy))
        if tidy is not ids:  # Any of several rsIDs may be the listed one.
            several = np.flatnonzero((listed < 0) & mask(pc.match_substring(ids, ",")))
            lists = pc.split_pattern(ids.take(several), ",")
            found = self._list.by_id.find(id_keys(lists.flatten()))
            listed[several[pc.list_parent_indices(lists).to_numpy()[found >= 0]]] = found[found >= 0]
        by_id = listed >= 0
        no_rsid = ~by_id & ~is_rsid(tidy)
        keys = np.zeros(0, np.int64)
        if self._list.site_counts.counts.any() and no_rsid.any():
            keys = sites(no_rsid)
            found = self._list.by_site.find(keys)
            if (spelled := sites_of_another_build(tidy.filter(no_rsid), keys)) is not None:
                by_spelling = self._list.by_site.find(spelled)
                if np.count_nonzero(by_spelling >= 0) > np.count_nonzero(found >= 0):
                    keys, found = spelled, by_spelling
                with self._counting:
                    self._lead_of_ids += int(np.count_nonzero(found >= 0)) * (1 if keys is spelled else -1)
            listed[no_rsid] = found
        if len(unnamed := self._list.unnamed) and (named := ~by_id & ~no_rsid).any():
            found = self._list.by_unnamed_site.find(named_keys := sites(named))
            listed[named] = np.where(found >= 0, unnamed[found], -1)
            if 2 * len(unnamed) > len(self._list):
                keys = np.append(keys, named_keys)
        with self._counting:
            self._rows += len(ids)
            self._no_rsid.add(keys)
        return listed, by_id

    def settle(
        self, gwas: Gwas, listed: Rows, by_id: Mask, skipped: int, stated: bool, sampled: Mask | None = None
    ) -> Listed:
        """Keep the true matches and the strong variants, under the list's IDs and positions.

        ``skipped`` rows were left out while streaming. ``stated`` says that the user named the build.
        A study of which some rows were ``sampled`` may lack every listed variant.
        """
        if (respelled := at_id_positions(gwas.variants)) is not None:
            if self._lead_of_ids > 0:
                gwas, stated = replace(gwas, variants=respelled, build=None), False
            # A stretch of the file with few listed variants may have matched on the wrong build by chance.
            listed = np.where(by_id, listed, self._list.by_site.find(site_keys(*table_sites(gwas.variants))))
        variants = gwas.variants
        own, theirs = site_keys(*table_sites(variants)), self._list.sites[listed]
        theirs[listed < 0] = 0
        build = gwas.build if stated else self._no_rsid.build or gwas.build
        by_site = (listed >= 0) & ~by_id
        moved = positions_differ(own, theirs, by_id)
        if moved:
            by_site[:] = False
        elif by_id.sum() <= by_site.sum() and (by_site.any() or len(self._list) >= _TELLS_BUILD):
            self._require_one_build(gwas.name, build, int(by_site.sum()))
        if by_site.any():
            by_site &= ~self._outranked(variants, listed, by_id, by_site)
        matched = by_id | by_site
        if not matched.any() and sampled is None:
            self.refuse(gwas.name, build)
        relocated = int(np.count_nonzero(by_id & (own != theirs))) if moved else 0
        sites = theirs
        np.copyto(sites, 0 if moved else own, where=~matched | (theirs == 0))
        chrom = np.where(sites > 0, (sites >> 32).astype(np.int8), variants["chrom"])
        sites &= 0xFFFFFFFF
        del own
        snp = self._list.names.take(pa.array(listed, mask=~matched))
        if snp.null_count:
            snp = pc.coalesce(snp, as_text(variants["snp"]))
        variants = variants.assign(
            snp=pd.array(snp, dtype=TEXT), chrom=chrom, pos=pd.Series(sites, variants.index, copy=False)
        )
        keep = matched | _is_strong(variants, self._least_mlog10p, or_z=sampled is not None)
        changed = {
            "matched by position": int(by_site.sum()),
            "moved to the SNP list's genome build": relocated,
        }
        sample = variants.iloc[[] if sampled is None else np.flatnonzero(sampled)]
        dropped = {NOT_LISTED: skipped + int(np.count_nonzero(~keep))}
        gwas = replace(
            gwas,
            variants=variants if keep.all() else variants[keep].reset_index(drop=True),
            ledger=gwas.ledger.step(
                f"cut {gwas.name} to the SNP list", skipped + len(keep), dropped, changed
            ),
            build=self._list.site_counts.build if moved else self._list.site_counts.build or build,
        )
        return Listed(gwas, np.where(matched, listed, -1)[keep], sample)

    def refuse(self, name: str, build: str | None) -> NoReturn:
        """Say why nothing matched."""
        self._require_one_build(name, build or self._no_rsid.build, 0)
        raise InputError(
            f"{name} has no shared variants with the SNP list, whose IDs look like {self._list.names[0]}. "
            "Both need the same kind of ID, or positions on one genome build."
        )

    def _require_one_build(self, name: str, build: str | None, shared: int) -> None:
        if 2 * self._no_rsid.counts.sum() > self._rows:
            sides = Side(name, build), Side("the SNP list", self._list.site_counts.build)
            require_one_build(*sides, shared, (self._no_rsid.counts, self._list.site_counts.counts))

    def _outranked(self, variants: pd.DataFrame, listed: Rows, by_id: Mask, by_site: Mask) -> Mask:
        """Variants that only share the site of a listed SNP: it is there by name, or they are indels."""
        lengths = [
            variants[name].str.len().to_numpy(np.float64) for name in ("effect_allele", "other_allele")
        ]
        rank = np.where(by_id, 3, np.where(np.fmax(*lengths) > 1, 1, 2) * by_site).astype(np.int8)
        best = np.zeros(len(self._list), dtype=np.int8)
        np.maximum.at(best, listed, rank)
        return rank < best[listed]


def least_mlog10p(below: float | None) -> float:
    """The strength that a variant must exceed to be kept for its p-value alone."""
    if below is not None and not 0 < below <= 1:
        raise InputError(f"keep_below is a p-value, above 0 and at most 1; got {below}.")
    return np.inf if below is None else -np.log10(below)


def _is_strong(variants: pd.DataFrame, least: float, *, or_z: bool) -> Mask:
    """Which variants exceed a −log10 p, by their p-value ``or_z``, which is what workflows select by."""
    strong = variants["mlog10p"].to_numpy() > least
    if or_z and np.isfinite(least):
        strong |= np.abs(variants["z"].to_numpy()) >= z_from_mlog10p(least)
    return strong


def strongest(gwas: Gwas, below: float, skipped: int = 0, *, or_z: bool = False) -> Gwas:
    """The variants whose p-value is below a threshold. ``skipped`` rows were left out while streaming."""
    keep = _is_strong(gwas.variants, least_mlog10p(below), or_z=or_z)
    dropped = {f"p above {below:g}": skipped + int(np.count_nonzero(~keep))}
    ledger = gwas.ledger.step(f"cut {gwas.name} to its strong variants", skipped + len(keep), dropped)
    return replace(gwas, variants=gwas.variants[keep].reset_index(drop=True), ledger=ledger)


def sample_mask(count: int) -> Mask:
    """Marks an even sample of a study that is in memory, of about the size that a large file gives."""
    marked = np.zeros(count, dtype=bool)
    marked[:: count // 20_000 + 1] = True
    return marked


def cut(gwas: Gwas, keep: pd.DataFrame | SnpList, below: float | None, sampled: bool = False) -> Listed:
    """Cut a GWAS that is already in memory."""
    selection = ListMatcher(keep, below)
    sites = site_keys(*table_sites(gwas.variants))
    listed, by_id = selection.find(as_text(gwas.variants["snp"]), lambda rows: sites[rows])
    return selection.settle(gwas, listed, by_id, 0, True, sample_mask(len(listed)) if sampled else None)


def read_snp_list(path: StrPath) -> pd.DataFrame:
    """The snp column of a table with a header, and its chrom and pos if it has them."""
    table = typed(read_cells(path, is_known))
    names = {key(name): name for name in table}
    found = {
        field: names[name]
        for field in ("snp", "chrom", "pos")
        for name in SYNONYMS[field][::-1]
        if name in names
    }
    if "snp" not in found:
        raise InputError(f"{path} needs a header line with a column named SNP. It has: {', '.join(table)}.")
    return pd.DataFrame({field: table[name] for field, name in found.items()})
