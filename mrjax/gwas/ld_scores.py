"""Reference LD scores, in the layout that LDSC writes."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError
from mrjax.files import StrPath
from mrjax.gwas.text import read_table

_SUFFIXES = (".l2.ldscore.gz", ".l2.ldscore")
_COLUMNS = {"SNP": "snp", "CHR": "chrom", "BP": "pos", "L2": "ld_score"}


@dataclass(frozen=True, eq=False)
class LdScores:
    """``variants`` (snp, chrom, pos, ld_score) in genome order. The scores sum over ``m`` variants."""

    variants: pd.DataFrame
    m: float
    files: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        return f"LD scores of {len(self.variants):,} variants, M = {self.m:,.0f}"


def read_ld_scores(source: StrPath | LdScores, hapmap3: StrPath | None = None) -> LdScores:
    """Read a folder of ``1.l2.ldscore.gz`` to ``22.l2.ldscore.gz``, a prefix of such files, or one file.

    ``hapmap3`` is a list of variants, such as ``w_hm3.snplist``, to which the scores are cut.
    """
    scores = source if isinstance(source, LdScores) else _read(Path(source))
    if hapmap3 is None:
        return scores
    listed = read_table(hapmap3).rename(columns=str.upper)
    if "SNP" not in listed:
        raise InputError(f"{hapmap3} has no SNP column.")
    variants = scores.variants[scores.variants["snp"].isin(listed["SNP"])].reset_index(drop=True)
    if variants.empty:
        raise InputError(f"No variant of {hapmap3} has an LD score.")
    return LdScores(variants, scores.m, (*scores.files, Path(hapmap3)))


def _read(path: Path) -> LdScores:
    # Files are named, never globbed: the standard folder holds a stray copy of chromosome 6.
    prefix = f"{path}/" if path.is_dir() else re.sub(r"\.l2\.ldscore(\.gz)?$", "", str(path))
    found = _existing([prefix]) or _existing([f"{prefix}{chrom}" for chrom in range(1, 23)])
    if not found:
        raise InputError(f"There are no LD scores at {path}: expected {prefix}1.l2.ldscore.gz and so on.")

    tables, counts, m = [], [], 0.0
    with progress.task("Reading LD scores", len(found)) as advance:
        for stem, file in found.items():
            table = read_table(file).rename(columns=str.upper)
            if missing := [name for name in _COLUMNS if name not in table]:
                raise InputError(
                    f"{file} has no {missing[0]} column. Partitioned LD scores are not supported."
                )
            for name in ("CHR", "BP", "L2"):
                if table[name].dtype.kind not in "if" or not np.isfinite(table[name]).all():
                    raise InputError(f"{file} has a value in {name} that is missing or not a number.")
            tables.append(table[list(_COLUMNS)].rename(columns=_COLUMNS))
            counts.append(Path(f"{stem.removesuffix('.rsid')}.l2.M_5_50"))
            m += _count(counts[-1])
            advance(1)
    variants = pd.concat(tables, ignore_index=True).astype({"snp": "str", "chrom": "int8", "ld_score": float})
    order = np.argsort(
        (variants["chrom"].to_numpy(np.int64) << 32) + variants["pos"].to_numpy(), kind="stable"
    )
    return LdScores(variants.take(order).reset_index(drop=True), m, (*found.values(), *counts))


def _existing(stems: list[str]) -> dict[str, Path]:
    return {stem: Path(stem + end) for stem in stems for end in _SUFFIXES[::-1] if Path(stem + end).is_file()}


def _count(path: Path) -> float:
    try:
        count = float(path.read_bytes())
    except (FileNotFoundError, ValueError):
        count = 0
    if not 0 < count < np.inf:
        raise InputError(f"{path} must exist and hold one number: how many variants the LD scores sum over.")
    return count
