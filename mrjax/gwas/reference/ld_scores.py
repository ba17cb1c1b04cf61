"""Reference LD scores, in the layout that LDSC writes."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mrjax import progress
from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.gwas.io.cells import Mask, parse
from mrjax.gwas.io.keys import as_text, id_keys, tidy_ids
from mrjax.gwas.io.text import Cells, stream_cells
from mrjax.gwas.read.snp_list import SnpList, read_snp_list
from mrjax.runtime.files import StrPath
from mrjax.runtime.threads import prefetch_map

_SUFFIXES = (".l2.ldscore.gz", ".l2.ldscore")
_NUMBERS = {"CHR": ("chrom", np.int8), "BP": ("pos", np.int64), "L2": ("ld_score", np.float64)}


@dataclass(frozen=True, eq=False)
class LdScores:
    """LD scores, which any ``ld_scores=`` option takes.

    Attributes
    ----------
    variants
        The columns snp, chrom, pos and ld_score, in genome order.
    m
        How many of the variants that the scores sum over are common: LDSC's M_5_50.
    files
        The files that the scores were read from.
    """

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
    listed = is_listed(SnpList(read_snp_list(hapmap3)), as_text(scores.variants["snp"]))
    variants = scores.variants[listed].reset_index(drop=True)
    if variants.empty:
        raise InputError(f"No variant of {hapmap3} has an LD score.")
    return LdScores(variants, scores.m, (*scores.files, Path(hapmap3)))


def is_listed(listed: SnpList, ids: pa.Array) -> Mask:
    """Which IDs are in a list."""
    return listed.by_id.find(id_keys(tidy_ids(ids))) >= 0


def _read(path: Path) -> LdScores:
    # Files are named, never globbed: the standard folder holds a stray copy of chromosome 6.
    prefix = f"{path}/" if path.is_dir() else re.sub(r"\.l2\.ldscore(\.gz)?$", "", str(path))
    found = _existing([prefix]) or _existing([f"{prefix}{chrom}" for chrom in range(1, 23)])
    if not found:
        raise InputError(f"There are no LD scores at {path}: expected {prefix}1.l2.ldscore.gz and so on.")

    counts = [Path(f"{stem.removesuffix('.rsid')}.l2.M_5_50") for stem in found]
    tables = []
    with progress.task("Reading LD scores", len(found)) as advance:
        for parts in prefetch_map(lambda file: stream_cells(file, partial(_columns, file)), found.values()):
            tables += parts
            advance(1)
    columns = {"snp": pd.array(pa.concat_arrays([table.pop("snp") for table in tables]), dtype=TEXT)}
    columns |= {name: np.concatenate([table.pop(name) for table in tables]) for name, _ in _NUMBERS.values()}
    variants = pd.DataFrame(columns, copy=False)
    pa.default_memory_pool().release_unused()
    places = (variants["chrom"].to_numpy(np.int64) << 32) + variants["pos"].to_numpy()
    if (places[1:] < places[:-1]).any():
        variants = variants.take(np.argsort(places, kind="stable")).reset_index(drop=True)
    return LdScores(variants, sum(map(_count, counts)), (*found.values(), *counts))


def _columns(file: Path, cells: Cells) -> dict[str, Any]:
    names = [name.upper() for name in cells.names]
    if missing := [name for name in ("SNP", "CHR", "BP", "L2") if name not in names]:
        hint = " Partitioned LD scores are not supported." * (missing == ["L2"])
        raise InputError(f"{file} has no {missing[0]} column.{hint}")
    columns = {"snp": pa.concat_arrays([cells.column(names.index("SNP"))])}  # A slice would keep every cell.
    for name, (ours, dtype) in _NUMBERS.items():
        values = parse(cells.column(names.index(name)), cells.decimal).values
        if not np.isfinite(values).all():
            raise InputError(f"{file} has a value in {name} that is missing or not a number.")
        columns[ours] = values.astype(dtype)
    return columns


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
