"""Moving a GWAS to another genome build with a chain file."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrjax import progress
from mrjax.alleles import COMPLEMENT
from mrjax.errors import InputError, warn
from mrjax.frames import TEXT
from mrjax.gwas.formats.builds import LANDMARKS, SiteCounts, named_in
from mrjax.gwas.io.blocks import existing
from mrjax.gwas.io.cells import Mask, Rows
from mrjax.gwas.io.keys import as_text, chromosomes, site_keys, sites_in_ids, table_sites
from mrjax.gwas.ledger import sift
from mrjax.gwas.read.reader import read_gwas
from mrjax.gwas.study import Gwas
from mrjax.runtime.files import StrPath

_ALLELES = ("effect_allele", "other_allele")
_SEVERAL = -1
_AT_ONCE = 1 << 16


def liftover(gwas: StrPath | Gwas | pd.DataFrame, chain: StrPath) -> Gwas:
    """Move a GWAS to another genome build, so that variants without rsIDs can be matched by position.

    Where the new build has the other strand, the alleles are complemented, and the effects and frequencies
    stay with them. An ID that spells out a position, such as ``1:2000:A:G``, is written anew.

    Parameters
    ----------
    gwas
        A path, what ``read_gwas`` returned, or a table with its columns chrom and pos.
    chain
        A chain file of UCSC or Ensembl, such as ``hg38ToHg19.over.chain.gz``. It may be gzipped.

    Returns
    -------
    Gwas
        The variants in their old order, at their new positions. The ``ledger`` counts those that were
        dropped: with no place in the new build, with several, or longer than one base where the strand turns.

    Raises
    ------
    InputError
        If the chain cannot be read or starts from another build than the study's, or no variant can be moved.

    References
    ----------
    Hinrichs et al. (2006). The UCSC Genome Browser Database: update 2006. Nucleic Acids Research 34, D590-8.

    Examples
    --------
    >>> outcome = mr.liftover("t2d_grch38.regenie.gz", "hg38ToHg19.over.chain.gz")  # doctest: +SKIP
    >>> mr.harmonise("bmi_hits.tsv", outcome)  # doctest: +SKIP
    """
    lifter = _Chain(existing(chain))
    if isinstance(gwas, pd.DataFrame):
        gwas = Gwas(gwas, name="the table")
    elif not isinstance(gwas, Gwas):
        gwas = read_gwas(gwas)
    table, (source, target) = gwas.variants, lifter.builds()
    old_chrom, old_pos = table_sites(table)
    if not (placed := (old_sites := site_keys(old_chrom, old_pos)) > 0).any():
        raise InputError(f"{gwas.name} has no chromosomes and positions to lift over.")
    build = SiteCounts().add(old_sites).build or gwas.build
    if build and source and build != source:
        raise InputError(
            f"{gwas.name} is on {build}, but {lifter.path} lifts from {source}. Use a chain that starts from "
            f"{build} or, if that build is wrong, state the right one with build= (--build)."
        )

    with progress.task(f"Lifting {gwas.name} over", len(table)) as advance:
        chrom, pos, turned = lifter.lift(old_chrom, old_pos, advance)
    columns: dict[str, Any] = {"chrom": chrom, "pos": pos}
    longer = np.zeros(len(table), bool)
    for name in (name for name in _ALLELES if name in table and turned.any()):
        alleles = pd.Series(table[name].array, dtype=TEXT, copy=True)
        complement = alleles[turned].str.upper().map(COMPLEMENT)
        # An indel is anchored at the base to its left, which on the other strand only the genome knows.
        longer[turned] |= (complement.isna() & alleles[turned].notna()).to_numpy()
        alleles[turned] = complement
        columns[name] = pd.Categorical(alleles)
    moved = table.assign(**columns)
    if "snp" in table:
        moved["snp"] = _respelled(moved)
    reasons = {
        "no position": ~placed,
        "several places in the new build": pos == _SEVERAL,
        "no place in the new build": chrom == 0,
        "not a single base, where the strand turns": longer,
    }
    keep, dropped = sift(len(table), reasons)
    changed = {"strand turned": turned[keep].sum(), "on another chromosome": (chrom != old_chrom)[keep].sum()}
    ledger = gwas.ledger.step("lift over", len(table), dropped, changed)
    if not keep.any():
        raise InputError(f"{lifter.path} has a place for none of the variants of {gwas.name}.")
    if keep.sum() < 0.9 * placed.sum():
        warn(
            f"Only {keep.sum():,} of the {placed.sum():,} variants of {gwas.name} could be lifted over. "
            f"Does {lifter.path.name} start from its build?"
        )
    return replace(
        gwas,
        variants=moved[keep].reset_index(drop=True),
        ledger=ledger,
        build=target or SiteCounts().add(site_keys(chrom, pos)).build,
        remarks=(*gwas.remarks, f"lifted over with {lifter.path.name}"),
    )


class _Chain:
    """A chain file, with its chromosomes by number."""

    def __init__(self, path: Path) -> None:
        from liftover import ChainFile

        try:
            self.path, file = path, ChainFile(str(path), one_based=True)
            names = list(file.keys())
        except (ValueError, RuntimeError, OSError) as error:
            raise InputError(f"{path} cannot be read as a chain file: {str(error)[:200]}") from None
        numbers = chromosomes(pa.array(names, pa.string())).tolist()
        self._targets = {number: file[name] for number, name in zip(numbers, names, strict=True) if number}
        if not self._targets:
            raise InputError(f"{path} is no chain file, or has none for chromosomes named as 1 or chr1.")
        if 23 in self._targets:  # PLINK calls the parts of X that Y shares 25.
            self._targets.setdefault(25, self._targets[23])

    def lift(
        self, chrom: NDArray[np.int8], pos: Rows, advance: progress.Advance = lambda _: None
    ) -> tuple[NDArray[np.int8], Rows, Mask]:
        """New chromosomes (0 if there is not just one place) and positions, and where the strand turns."""
        new_chrom, new_pos, turned = np.zeros_like(chrom), np.zeros_like(pos), np.zeros(len(pos), bool)
        for number, target in self._targets.items():
            own = np.flatnonzero((chrom == number) & (pos > 0))
            for rows in (own[start : start + _AT_ONCE] for start in range(0, len(own), _AT_ONCE)):
                places = [
                    found[0] if len(found) == 1 else ("", _SEVERAL * bool(found), "+")
                    for found in map(target.__getitem__, pos[rows].tolist())
                ]
                new_chrom[rows] = chromosomes(pa.array([place[0] for place in places]))
                new_pos[rows] = [place[1] for place in places]
                turned[rows] = [place[2] == "-" for place in places]
                advance(len(rows))
        return np.where((chrom == 25) & (new_chrom == 23), chrom, new_chrom), new_pos, turned

    def builds(self) -> tuple[str | None, str | None]:
        """The builds that it lifts from and to, by where it takes well-known variants or else by its name."""
        chrom, *positions = np.array(list(LANDMARKS.values())).T
        for step in (1, -1):
            start, end = positions[::step]
            if np.count_nonzero(self.lift(chrom.astype(np.int8), start)[1] == end) >= 4:
                source, target = ("GRCh37", "GRCh38")[::step]
                return source, target
        halves = re.split(r"(?i)(?<=\d)[._-]?to[._-]?", self.path.name, maxsplit=1)
        return (named_in(halves[0]), named_in(halves[1])) if len(halves) == 2 else (None, None)


def _respelled(table: pd.DataFrame) -> Any:
    """The IDs, with those that spell out a position rewritten from the table's own columns."""
    ids = as_text(table["snp"])
    if (stale := sites_in_ids(ids)[1] > 0).any():
        pieces = [pa.array(table[name]).cast(pa.string()) for name in ("chrom", "pos")]
        pieces += [as_text(table[name]) for name in _ALLELES[::-1] if name in table]
        ids = pc.if_else(stale, pc.binary_join_element_wise(*pieces, ":", null_handling="skip"), ids)
    return pd.array(ids, dtype=TEXT)
