"""The decisions that need a file's whole columns: its sample size, frequencies and p-values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mrjax.errors import InputError
from mrjax.gwas.formats.notes import Notes
from mrjax.gwas.formats.recognise import Plan
from mrjax.gwas.io.cells import Floats
from mrjax.gwas.options import PLAUSIBLE_N, Options, remedy
from mrjax.gwas.read.effects import filled, mlog10p_from_z, z_from_mlog10p

_ENOUGH_ROWS = 20


class Size(NamedTuple):
    """Each variant's sample size, its kind, and the study's share of cases."""

    n: Floats
    kind: str | None
    case_share: float | None


def sample_size(path: Path, columns: Mapping[str, Any], notes: Notes, options: Options) -> Size:
    """The user's n if given; else the total per variant, the effective n, or the study's total."""
    rows = len(columns["z"])

    def column(name: str) -> Floats | None:
        values = columns.get(name)
        if values is None or np.isnan(values).all():
            return None
        return np.where((values > 0) & np.isfinite(values), values, np.nan)

    plain, cases, controls = column("n"), column("cases"), column("controls")
    summed = None if cases is None or controls is None else cases + controls
    counts = (options.cases, options.controls) if options.cases else (notes.cases, notes.controls)
    people = counts[0] + counts[1] if counts[0] and counts[1] else None
    share = counts[0] / people if counts[0] and people else None
    balanced = 4 * people * share * (1 - share) if people and share else None
    everyone = plain if summed is None else summed
    if cases is not None and everyone is not None and not options.cases:
        share = typical(cases / everyone)
    effective, half = column("n_effective"), column("n_half_effective")
    if half is not None:
        effective = 2 * half
    elif effective is not None and balanced and notes.daner and np.fmax.reduce(effective) < 0.51 * balanced:
        effective *= 2  # Older daner files call half the effective n "Neff", as their header's counts show.
    candidates: list[tuple[Floats | float | None, str]]
    if options.n_kind == "effective":
        derived = None if cases is None or controls is None else 4 / (1 / cases + 1 / controls)
        candidates = [(n, "effective") for n in (options.n, effective, derived, plain, balanced, notes.n)]
    else:
        candidates = [(n, "total") for n in (options.n, plain, summed, people, notes.n)]
        candidates.insert(5 if options.n_kind else 3, (effective, "effective"))
    n, kind = next((pair for pair in candidates if pair[0] is not None), (None, None))
    if n is None:
        return Size(np.full(rows, np.nan), None, share)
    sizes = n if isinstance(n, np.ndarray) else np.full(rows, float(n))
    if not PLAUSIBLE_N[0] <= typical(sizes) <= PLAUSIBLE_N[1]:
        raise InputError(
            f"The sample size in {path} is about {np.nan_to_num(typical(sizes)):g}, which is implausible. "
            f"If it is 100000, {remedy(path, 'n', 100000)}."
        )
    return Size(sizes, options.n_kind or kind, share if share and 0 < share < 1 else None)


def typical(values: Floats) -> float:
    """The median of an even sample of the values that are known."""
    known = values[~np.isnan(values)] if np.isnan(values).any() else values
    return float(np.median(known[:: len(known) // 10_000 + 1])) if len(known) else np.nan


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


def require_consistent(path: Path, plan: Plan, columns: Mapping[str, Any], options: Options) -> None:
    """Refuse columns that are not what their names say: odds ratios called beta, or logged p called p."""
    every = len(columns["z"]) // 5000 + 1
    z = columns["z"][::every]
    beta, stated = (columns[name][::every] if name in columns else z * np.nan for name in ("beta", "mlog10p"))
    known = np.isfinite(stated)
    implied = z_from_mlog10p(np.abs(stated[known])) if known.any() else 0
    apart = (stated[known] < 0) | (np.abs(np.abs(z[known]) - implied) > 0.5 + 0.25 * implied)
    disagree = len(apart) >= _ENOUGH_ROWS / 2 and apart.mean() > 1 / 3
    like_ratios = len(beta) >= _ENOUGH_ROWS / 2 and (beta > 0).all() and abs(np.median(beta) - 1) < 0.1
    if (
        "beta" in plan.fields
        and "beta" not in options.columns
        and like_ratios
        and (disagree or not known.any())
    ):
        name = plan.column("beta")
        raise InputError(
            f"{name} in {path} is always positive and near 1, like an odds ratio. If it is one, "
            f"{remedy(path, 'columns', {'odds_ratio': name})}. If not, map it to beta in the same way."
        )
    if disagree and not options.columns.keys() & {"p", "mlog10p"}:
        field = "mlog10p" if "mlog10p" in plan.fields else "p"
        raise InputError(
            f"{plan.column(field)} in {path} disagrees with z (the effect over its standard error) for "
            f"{apart.mean():.0%} of variants. Check what these columns hold. To take p from z, "
            f"{remedy(path, 'columns', {name: None for name in ('p', 'mlog10p') if name in plan.fields})}."
        )


def allele_categories(effect: pa.Array, other: pa.Array) -> tuple[pd.Categorical, pd.Categorical]:
    """Both allele columns on one sorted list of categories, so that they can be compared."""
    coded = pa.concat_arrays([effect.dictionary_encode(), other.dictionary_encode()])
    order = pc.sort_indices(coded.dictionary).to_numpy()
    dtype = pd.CategoricalDtype(pd.Index(coded.dictionary.take(order), dtype="str"))
    ranks = np.append(np.argsort(order), -1).astype(np.min_scalar_type(-len(order) - 1))
    codes = ranks[coded.indices.fill_null(-1).to_numpy()]
    first, second = (pd.Categorical.from_codes(half, dtype=dtype) for half in np.split(codes, 2))
    return first, second
