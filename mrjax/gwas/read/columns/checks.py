"""The checks that need a file's whole columns: of frequencies, p-values, signs and repeated rows."""

from collections.abc import Mapping
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mrjax.alleles import spellings
from mrjax.errors import InputError, warn
from mrjax.frames import TEXT
from mrjax.gwas.formats.recognise import Header
from mrjax.gwas.io.cells import Floats, Mask
from mrjax.gwas.io.keys import id_keys
from mrjax.gwas.options import ReadOptions, remedy
from mrjax.gwas.read.columns.effects import filled, mlog10p_from_z

_ENOUGH_ROWS = 20


def frequencies(path: Path, columns: Mapping[str, Any]) -> tuple[Floats, Floats]:
    """The frequencies of the effect allele and of the minor allele."""
    eaf, maf = columns.get("eaf", np.full(len(columns["z"]), np.nan)), columns.get("maf", np.nan)
    if "frequency" in columns:
        unnamed = columns["frequency"]
        # A column called just "freq" that never passes one half may well be the minor allele's.
        if np.count_nonzero(unnamed <= 0.5) >= _ENOUGH_ROWS and not (unnamed > 0.5).any():
            maf = filled(unnamed, maf)
        else:
            eaf = filled(eaf, unnamed)
    if np.count_nonzero(eaf > 1) > np.count_nonzero(eaf <= 1):
        raise InputError(
            f"Most allele frequencies in {path} are above 1. Give them as fractions, not percentages."
        )
    eaf[(eaf < 0) | (eaf > 1)] = np.nan
    either = filled(eaf, np.where((maf >= 0) & (maf <= 1), maf, np.nan))
    return eaf, np.subtract(1, either, out=either, where=either > 0.5)


def trusted_mlog10p(stated: Floats, z: Floats) -> tuple[Floats, int]:
    """-log10 p as the file states it, but missing where p is 0 or at a floor; and how many were."""
    usable = np.isfinite(stated) & (stated >= 0)
    top = stated.max(initial=0, where=usable)
    at_top = stated == top
    if top > 15 and (np.count_nonzero(at_top) > 1 or top == round(top) or 307 < top < 324):
        # One part in a hundred allows for the rounding of beta and se.
        usable[at_top] = mlog10p_from_z(z[at_top]) < 1.01 * top
    return stated if usable.all() else np.where(usable, stated, np.nan), int(
        np.count_nonzero(~usable & (stated > 0))
    )


def require_consistent(path: Path, header: Header, columns: Mapping[str, Any], options: ReadOptions) -> None:
    """Refuse columns that are not what their names say: odds ratios called beta, or logged p called p."""
    every = len(columns["z"]) // 5000 + 1
    z = columns["z"][::every]
    beta, stated = (columns[name][::every] if name in columns else z * np.nan for name in ("beta", "mlog10p"))
    known = np.isfinite(stated)
    implied = _rough_z(np.abs(stated[known]))
    apart = (stated[known] < 0) | (np.abs(np.abs(z[known]) - implied) > 0.5 + 0.25 * implied)
    disagree = len(apart) >= _ENOUGH_ROWS / 2 and apart.mean() > 1 / 3
    like_ratios = len(beta) >= _ENOUGH_ROWS / 2 and (beta > 0).all() and abs(np.median(beta) - 1) < 0.1
    if (
        "beta" in header.fields
        and "beta" not in options.columns
        and like_ratios
        and (disagree or not known.any())
    ):
        name = header.column("beta")
        raise InputError(
            f"{name} in {path} is always positive and near 1, like an odds ratio. If it is one, "
            f"{remedy(path, 'columns', {'odds_ratio': name})}. If not, map it to beta in the same way."
        )
    if not disagree or options.columns.keys() & {"p", "mlog10p"}:
        return
    fields = [field for field in ("mlog10p", "p") if field in header.fields]
    fault = (
        f"{header.column(fields[0])} in {path} disagrees with z (the effect over its standard error) for "
        f"{apart.mean():.0%} of variants."
    )
    if np.mean(stated[known] > 4) < 0.9 or not 0.25 < np.median(np.abs(z[known]) / implied) < 1:
        raise InputError(
            f"{fault} Check what these columns hold. To take p from z, "
            f"{remedy(path, 'columns', dict.fromkeys(fields))}."
        )
    warn(
        f"{fault} The file looks like a list of hits whose p-values come from more people than its effects, "
        "as in a study with two stages. Both are used as they stand."
    )


def _rough_z(mlog10p: Floats) -> Floats:
    """|z| of a few p-values, to 1%. Importing ``scipy.special`` would take a tenth of a short command."""
    tails = (10 ** -np.minimum(mlog10p, 300) / 2).tolist()
    return np.abs(list(map(NormalDist().inv_cdf, tails))) * np.sqrt(np.maximum(mlog10p / 300, 1))


def require_signs(path: Path | None, name: object, z: Floats, least_weak: int) -> None:
    """Refuse effects of one sign, if many are too weak for that. Top hits may well all be positive."""
    if z.min(initial=0) < 0 < z.max(initial=0) or np.count_nonzero((z != 0) & (np.abs(z) < 1)) < least_weak:
        return
    raise InputError(
        f"Every effect in {name} is {'negative' if z.min() < 0 else 'positive'}, even the weakest, so the "
        "signs seem to be lost. Use a release with signed effects. If each variant's alleles were ordered "
        f"to give that sign, {remedy(path, 'all_positive', True)}."
    )


def repeated_rows(columns: Mapping[str, Any]) -> Mask:
    """The rows that repeat an earlier one exactly."""
    place = columns["pos"] if columns["pos"].all() else id_keys(columns["snp"])
    hashes = place * 0x1E3779B97F4A7C15 + columns["z"].view(np.int64)
    ordered = np.sort(hashes)
    repeated = np.zeros(len(hashes), dtype=bool)
    if len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        rows = np.flatnonzero(np.isin(hashes, shared))
        cells = {name: values.take(rows) for name, values in columns.items()}
        frame = pd.DataFrame({k: v.to_pandas() if isinstance(v, pa.Array) else v for k, v in cells.items()})
        repeated[rows] = frame.duplicated()
    return repeated


def allele_categories(effect: pa.Array, other: pa.Array) -> tuple[pd.Categorical, pd.Categorical]:
    """Both allele columns on one sorted list of categories, so that they can be compared."""
    coded = pa.concat_arrays([effect.dictionary_encode(), other.dictionary_encode()])
    alleles = coded.dictionary
    if pc.is_in(alleles, pa.array(["3", "4", "3.0", "4.0"])).true_count:
        alleles = pa.array(spellings(alleles.to_pylist()), pa.string())
    categories = pc.unique(alleles).drop_null().sort()
    dtype = pd.CategoricalDtype(pd.Index(categories, dtype=TEXT))
    ranks = np.append(pc.index_in(alleles, categories).fill_null(-1), np.int32(-1))
    ranks = ranks.astype(np.min_scalar_type(-len(categories) - 1))
    codes = ranks[coded.indices.fill_null(-1).to_numpy()]
    first, second = (pd.Categorical.from_codes(half, dtype=dtype) for half in np.split(codes, 2))
    return first, second
