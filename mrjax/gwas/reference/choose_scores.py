"""Which LD scores an analysis uses: the user's, the fetched European ones, or its own panel's."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.frames import from_arrow
from mrjax.gwas.checks.audit import thinning
from mrjax.gwas.checks.frequencies import Frequencies, compare, minor
from mrjax.gwas.io.genotypes import allele_frequency, pack
from mrjax.gwas.io.keys import Lookup, as_text, chromosomes, id_keys, site_keys
from mrjax.gwas.io.plink import read_bim, read_founders
from mrjax.gwas.io.text import read_table
from mrjax.gwas.read.snp_list import SnpList, read_snp_list
from mrjax.gwas.reference.fetch import cache_folder, cached_hapmap3, cached_ld_scores, cached_panel
from mrjax.gwas.reference.ld_scores import LdScores, is_listed, read_ld_scores
from mrjax.gwas.reference.panel import Panel
from mrjax.gwas.reference.panel_scores import AUTOSOMES, Window, score_panel, why_unusable, write_scores
from mrjax.runtime.files import StrPath, atomic
from mrjax.runtime.outputs import checksum
from mrjax.runtime.threads import prefetch_map

# Part of the key of stored scores, to be raised when the same panel would give others.
_VERSION = 1
# Without a list, rarer variants get no score of their own. MR-APSS would drop them anyway.
_MIN_MAF = 0.01
_FETCHED_PEOPLE = 379


def required_ld_scores(source: StrPath | LdScores | None, hapmap3: StrPath | None) -> LdScores:
    """The LD scores given, or else the fetched ones, cut to the fetched HapMap3 list."""
    if source:
        return read_ld_scores(source, hapmap3)
    if fetched := cached_ld_scores():
        return read_ld_scores(fetched, hapmap3 or cached_hapmap3())
    raise InputError(
        "LD scores are needed: give ld_scores= (--ld-scores), or run mrjax fetch once. For another "
        "ancestry than European, `mrjax ld-scores` computes them from a panel."
    )


def find_ld_scores(
    source: StrPath | LdScores | None, hapmap3: StrPath | None, panel: Panel, *, required: bool = True
) -> LdScores | None:
    """The LD scores given; else the fetched ones, if they suit the panel; else the panel's own.

    A panel's own are computed only if scores are ``required``. They are kept in the user's cache.
    """
    fetched, why = cached_ld_scores(), "No LD scores were given"
    if source or (fetched and not _is_other_ancestry(panel, fetched)):
        return required_ld_scores(source, hapmap3)
    if not required:
        return None
    if fetched:
        why = "The fetched LD scores are European, and the panel's allele frequencies are not"
    progress.tell(f"{why}, so the panel's own are used")
    scores = _stored_scores(panel, hapmap3 or _fetched_list_for(panel))
    people = int(np.count_nonzero(read_founders(panel.filesets[0].people)))
    if fault := why_unusable(scores.variants, people):
        raise InputError(
            f"{why}, and the panel cannot supply them. {fault} Give a fuller panel or ld_scores= "
            "(--ld-scores), or choose methods that need no LD scores, such as --methods ivw,egger."
        )
    return scores


def _stored_scores(panel: Panel, hapmap3: StrPath | None) -> LdScores:
    """A panel's scores from the cache, where they are known by the contents of its files."""
    listed = SnpList(read_snp_list(hapmap3)) if hapmap3 else None
    sums = prefetch_map(checksum, [*panel.files(), *([Path(hapmap3).expanduser()] if hapmap3 else [])])
    key = hashlib.sha256(f"{_VERSION} {' '.join(sums)}".encode()).hexdigest()[:24]
    stem = cache_folder() / "computed_ld_scores" / key
    with suppress(InputError):  # They are not there yet, or are damaged.
        return read_ld_scores(stem)
    parts = score_panel(panel, Window(), listed, 0 if listed else _MIN_MAF)
    table, m = pa.concat_tables(part.table for part in parts), sum(part.m_common for part in parts)
    if not (len(table) and m):
        raise InputError(f"The panel has no common variant{f' of {hapmap3}' * bool(hapmap3)} to score.")
    try:
        with atomic(Path(f"{stem}.l2.M_5_50")) as scratch:
            scratch.write_text(f"{m}\n")
        with atomic(Path(f"{stem}.l2.ldscore.gz")) as scratch:
            write_scores(table, scratch)
    except OSError as error:
        warn(f"The panel's LD scores will have to be computed again next time. {error}")
        return LdScores(from_arrow(table), float(m))
    return read_ld_scores(stem)


def _fetched_list_for(panel: Panel) -> Path | None:
    """The fetched list of HapMap3 SNPs, unless the panel names its variants in another way."""
    if not (path := cached_hapmap3()):
        return None
    ids = next(read_bim(panel.filesets[0].variants))["snp"]
    return path if is_listed(SnpList(read_snp_list(path)), ids).mean() > 0.005 else None


def _is_other_ancestry(panel: Panel, scores: Path) -> bool:
    """Whether the panel's frequencies are far from those that the fetched scores list, on one chromosome.

    A panel that shares no variant with them is not known to be European, and so counts as another ancestry.
    """
    if (fetched := cached_panel()) and fetched.parent == panel.filesets[0].genotypes.parent:
        return False
    shares_variants = False
    for fileset in sorted(panel.filesets, key=lambda own: own.variants.stat().st_size):
        batches = list(read_bim(fileset.variants))
        chrom = np.concatenate([chromosomes(batch["chrom"]) for batch in batches])
        files = [scores / f"{number}.l2.ldscore.gz" for number in np.intersect1d(chrom, AUTOSOMES)[::-1]]
        if not (files := [file for file in files if file.is_file()]):
            continue
        if "MAF" not in (european := read_table(files[0])):
            return False
        rows = _rows_in(batches, chrom, european)
        shared = np.flatnonzero(rows >= 0)
        if not len(shared := shared[thinning(len(shared))]):
            continue
        shares_variants = True
        dosages = fileset.dosages(rows[shared], len(chrom))
        maf = minor(np.concatenate([allele_frequency(pack(batch)) for batch in dosages]))
        european, unknown = european.iloc[shared], np.full(len(shared), np.nan)
        agreement = compare(
            Frequencies("the panel", unknown, maf, int(read_founders(fileset.people).sum())),
            Frequencies("the LD scores", unknown, european["MAF"].to_numpy(float), _FETCHED_PEOPLE),
            european["CHR"].to_numpy(),
            european["BP"].to_numpy(),
        )
        if not np.isnan(agreement.fst):
            return agreement.distant
    return not shares_variants


def _rows_in(batches: list[pa.RecordBatch], chrom: np.ndarray, scores: pd.DataFrame) -> np.ndarray:
    """Each scored variant's row among a panel's, by ID or else by position, or −1."""
    by_id = Lookup(np.concatenate([id_keys(batch["snp"]) for batch in batches]))
    rows = by_id.find(id_keys(as_text(scores["SNP"])))
    if (rows >= 0).any():
        return rows
    by_site = Lookup(site_keys(chrom, np.concatenate([batch["pos"].to_numpy() for batch in batches])))
    return by_site.find(site_keys(scores["CHR"].to_numpy(), scores["BP"].to_numpy()))
