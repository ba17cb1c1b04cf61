"""LD scores computed from a reference panel, and written as LDSC writes them."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip
from numpy.typing import NDArray
from pyarrow import csv

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.frames import from_arrow
from mrjax.gwas.io.cells import Floats, Mask, Rows
from mrjax.gwas.io.keys import chromosomes
from mrjax.gwas.io.plink import Fileset, read_founders, read_whole_bim
from mrjax.gwas.read.snp_list import SnpList, read_snp_list
from mrjax.gwas.reference.ld_scores import LdScores, is_listed
from mrjax.gwas.reference.panel import Panel, required_panel
from mrjax.kernels.reference import ld_sums
from mrjax.options import number, whole_number
from mrjax.runtime.outputs import StrPath, output_file, writing
from mrjax.runtime.threads import prefetch_map, single_threaded_blas

AUTOSOMES = range(1, 23)
_KIND, _ENDINGS = "LD scores", ("ldscore.gz", "M", "M_5_50")
_COMMON = 0.05
# Up to this many genotypes of a file are kept in memory. More are read twice.
_MAX_KEPT = 1 << 26
# Below this, the scores of ordinary human LD cannot tell heritability from the intercept.
_MIN_MEAN_SCORE, _MIN_PEOPLE = 3.0, 50
# A human map has about 1 cM a megabase. Far less, over a long stretch, is a map in Morgans or none.
_MIN_CM_PER_BASE, _LONG_STRETCH = 5e-8, 1e7


class Window(NamedTuple):
    """How far either side of a variant its score reaches. With no unit: 1 cM, or 1,000 kb without a map."""

    unit: str | None = None
    size: float = 1.0

    @classmethod
    def checked(cls, cm: float | None, kb: float | None, snps: int | None) -> "Window":
        if sum(size is not None for size in (cm, kb, snps)) > 1:
            raise InputError("Give only one of window_cm, window_kb and window_snps.")
        if cm is not None:
            return cls("cm", number("window_cm", cm, below=100))
        if kb is not None:
            return cls("pos", 1000 * number("window_kb", kb, below=100_000))
        return cls() if snps is None else cls("snps", whole_number("window_snps", snps, 1))

    def along(self, pos: np.ndarray, cm: Floats, source: Path) -> tuple[np.ndarray, float]:
        """The coordinates of one chromosome's variants, in order, and the window in their unit."""
        if self.unit in ("pos", "snps"):
            return pos if self.unit == "pos" else np.arange(len(pos)), self.size
        # A variant that the map lacks takes the place of the one before it.
        cm = np.fmax.accumulate(np.where(cm == 0, np.nan, cm))
        cm = np.nan_to_num(cm, nan=np.fmin.reduce(cm, initial=0))
        span = pos[-1] - pos[0]
        if np.ptp(cm) > _MIN_CM_PER_BASE * span * (span > _LONG_STRETCH):
            return cm, self.size
        if self.unit and len(pos) > 1:
            raise InputError(
                f"{source} has no genetic map in cM, so window_cm cannot apply. Use window_kb (--window-kb)."
            )
        return pos, 1e6


class Scored(NamedTuple):
    """Part of a panel: its scores (snp, chrom, pos, ld_score), and how many variants they sum over."""

    table: pa.Table
    chrom: int
    m: int
    m_common: int
    people: int


def ld_scores(
    panel: StrPath | None = None,
    *,
    window_cm: float | None = None,
    window_kb: float | None = None,
    window_snps: int | None = None,
    hapmap3: StrPath | None = None,
    out: StrPath | None = None,
) -> LdScores:
    """Compute LD scores from a reference panel of any ancestry, as ``ldsc --l2`` does.

    A variant's score is the sum of its r² with the variants in its window, corrected for the panel's size.
    The founders' genotypes on chromosomes 1 to 22 are used, without the variants that do not vary.

    Parameters
    ----------
    panel
        The prefix of a PLINK 1 or PLINK 2 panel, whole or split by chromosome. By default, the fetched one.
    window_cm, window_kb, window_snps
        How far either side of a variant its score reaches. Give at most one. The default is 1 cM, or
        1,000 kb if the panel has no genetic map.
    hapmap3
        A list of variants, such as ``w_hm3.snplist``. Only these get a score, which still sums over all.
    out
        A folder for ``1.l2.ldscore.gz``, ``1.l2.M``, ``1.l2.M_5_50`` and so on, which LDSC reads too.

    Returns
    -------
    LdScores
        The scores, which ``ld_scores=`` of ``mr.analyse``, ``mr.screen`` and ``mr.ldsc`` takes. A warning
        says if the panel is too sparse or too small for them to be of use.

    Raises
    ------
    InputError
        If the panel cannot be read or has no variant to score, or a window is invalid.

    References
    ----------
    Bulik-Sullivan et al. (2015). LD Score regression distinguishes confounding from polygenicity in
    genome-wide association studies. Nature Genetics 47, 291-295.

    Examples
    --------
    >>> scores = mr.ld_scores("ref/EAS", out="ref/eas_ld")  # doctest: +SKIP
    >>> mr.analyse("bmi.tsv.gz", "t2d.tsv.gz", scores, "ref/EAS")  # doctest: +SKIP
    """
    window, reference = Window.checked(window_cm, window_kb, window_snps), required_panel(panel)
    names = [f"{chrom}.l2.{ending}" for chrom in AUTOSOMES for ending in _ENDINGS]
    with writing(out, _KIND, names, [hapmap3, *reference.files()]):
        parts = score_panel(reference, window, SnpList(read_snp_list(hapmap3)) if hapmap3 else None)
        if not any(len(part.table) for part in parts):
            raise InputError(f"No variant of {hapmap3} is in the panel and varies there.")
        for part in parts:
            if out is not None and len(part.table):
                _write_chromosome(part, Path(out).expanduser())
    variants = from_arrow(pa.concat_tables(part.table for part in parts))
    scores = LdScores(variants, float(sum(part.m_common for part in parts)))
    if fault := why_unusable(variants, min(part.people for part in parts)):
        warn(f"These LD scores will not serve LD score regression or MR-APSS. {fault}")
    return scores


def score_panel(panel: Panel, window: Window, listed: SnpList | None, min_maf: float = 0) -> list[Scored]:
    """Each autosome's scores, for the variants that are ``listed`` and more frequent than ``min_maf``."""
    by_chromosome: dict[int, Scored] = {}
    score = partial(_score_fileset, window, listed, min_maf)
    with (
        single_threaded_blas() if len(panel.filesets) > 1 else nullcontext(),
        progress.task("Computing LD scores from the panel", len(panel.filesets)) as advance,
    ):
        for fileset, parts in zip(panel.filesets, prefetch_map(score, panel.filesets), strict=True):
            for part in parts:
                if by_chromosome.setdefault(part.chrom, part) is not part:
                    raise InputError(
                        f"Chromosome {part.chrom} is in {fileset.genotypes} and in another file too. "
                        "LD scores need each chromosome in one file: merge them, or give the prefix of one."
                    )
            advance(1)
    if not by_chromosome:
        raise InputError("The panel has no variant on chromosomes 1 to 22 that has a position and varies.")
    return [by_chromosome[chrom] for chrom in sorted(by_chromosome)]


def why_unusable(variants: pd.DataFrame, people: int) -> str | None:
    """Why a panel's scores cannot stand for its population's LD, if they cannot."""
    if people < _MIN_PEOPLE:
        return f"The panel has {people} founders, and LD scores need at least {_MIN_PEOPLE}."
    if (mean := variants["ld_score"].mean()) < _MIN_MEAN_SCORE:
        return (
            f"The panel is too sparse: the mean LD score of its {len(variants):,} variants is {mean:.2f}, "
            f"and at least {_MIN_MEAN_SCORE:g} is needed, where the HapMap3 SNPs give about 20. It may "
            "have been pruned, or cut to a list of variants."
        )
    return None


def write_scores(table: pa.Table, path: Path) -> None:
    """Write scores as a ``.l2.ldscore.gz`` file. The same scores give the same bytes."""
    text = pa.BufferOutputStream()
    text.write(b"CHR\tSNP\tBP\tL2\n")
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    csv.write_csv(table.select(["chrom", "snp", "pos", "ld_score"]), text, options)
    path.write_bytes(igzip.compress(text.getvalue(), mtime=0))


def _write_chromosome(part: Scored, folder: Path) -> None:
    scores, *counts = (folder / f"{part.chrom}.l2.{ending}" for ending in _ENDINGS)
    with output_file(scores, _KIND) as scratch:
        write_scores(part.table, scratch)
    for path, count in zip(counts, (part.m, part.m_common), strict=True):
        with output_file(path, _KIND) as scratch:
            scratch.write_text(f"{count}\n")


def _score_fileset(window: Window, listed: SnpList | None, min_maf: float, fileset: Fileset) -> list[Scored]:
    sites = read_whole_bim(fileset.variants, details=True)
    chrom, pos, cm = chromosomes(sites["chrom"]), sites["pos"].to_numpy(), sites["cm"].to_numpy()
    order = np.lexsort([pos, chrom])
    order = order[np.isin(chrom[order], AUTOSOMES) & (pos[order] > 0)]
    if not len(order):
        return []
    is_founder = read_founders(fileset.people)
    if (people := int(np.count_nonzero(is_founder))) < 3:
        raise InputError(f"{fileset.people} has only {people} founders, from whom LD cannot be estimated.")
    read: Callable[[Rows], Iterator[NDArray[np.int8]]]
    read = partial(fileset.dosages, count=len(sites), is_founder=is_founder)
    if len(sites) * people <= _MAX_KEPT:
        read = partial(_rows_of, np.concatenate(list(read(np.arange(len(sites))))))
    # The windows count only variants that vary, so a first pass finds those.
    varies, maf = map(np.concatenate, zip(*map(_variation, read(order)), strict=True))
    order, maf = order[varies], maf[varies]
    wanted = maf > min_maf
    if listed is not None:
        wanted &= is_listed(listed, sites["snp"])[order]

    def parts() -> Iterator[Scored]:
        for own in np.split(np.arange(len(order)), np.flatnonzero(np.diff(chrom[order])) + 1):
            rows = order[own]
            coordinate, size = window.along(pos[rows], cm[rows], fileset.variants)
            values = ld_sums.ld_scores(read(rows), coordinate, size, people, wanted[own])
            kept = rows[wanted[own]]
            columns = {"snp": _names(sites.take(kept)), "chrom": chrom[kept], "pos": pos[kept]}
            table = pa.table(columns | {"ld_score": values.round(4)})
            yield Scored(table, int(chrom[rows[0]]), len(rows), int(np.sum(maf[own] > _COMMON)), people)

    return list(parts()) if len(order) else []


def _rows_of(dosages: NDArray[np.int8], rows: Rows) -> Iterator[NDArray[np.int8]]:
    """Some rows, in batches that stay in the processor's cache."""
    step = max(1, (1 << 19) // dosages.shape[1])
    return (dosages[rows[start : start + step]] for start in range(0, len(rows), step))


def _variation(dosages: NDArray[np.int8]) -> tuple[Mask, Floats]:
    """Whether each variant's calls differ between people, and its minor allele's frequency."""
    called: NDArray[np.int32] | int = dosages.shape[1]
    unsigned, highest = dosages.view(np.uint8), dosages.max(axis=1)
    if dosages.min() < 0:
        called, dosages = (dosages >= 0).sum(axis=1, dtype=np.int32), np.maximum(dosages, 0)
    second = (2 * called - dosages.sum(axis=1, dtype=np.int32)) / np.maximum(2 * called, 1)
    # Without its sign a missing call is the largest value, so it is never the lowest.
    return highest > unsigned.min(axis=1), np.minimum(second, 1 - second)


def _names(sites: pa.RecordBatch) -> pa.Array:
    """The variants' IDs. One that has none, or whose ID is not one word, is named by its position."""
    plain = pc.invert(pc.match_substring_regex(sites["snp"], r'[\s"]')).fill_null(False)
    if not plain.false_count:
        return sites["snp"]
    pieces = (sites[name].cast(pa.string()) for name in ("chrom", "pos", "a2", "a1"))
    return pc.if_else(plain, sites["snp"], pc.binary_join_element_wise(*pieces, ":", null_handling="skip"))
