"""The checks that every table of instruments passes, whether it comes from a file or as a DataFrame.

They run before every fit, so each starts with a cheap test that a clean table passes.
"""

import functools
import re
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrjax.alleles import align, is_another_indel, spellings, tells_alleles_apart
from mrjax.columns import EFFECTS, TRAITS, label_key, standard_name
from mrjax.errors import InputError, warn
from mrjax.frames import COPY_ON_WRITE, TEXT

Floats = NDArray[np.float64]

NEAR_ONE = 0.6, 1.7
"""Positive betas whose median is within these limits may be odds ratios."""

_EFFECTS = frozenset(EFFECTS)
_LABELS = {
    "exposure": re.compile(r"(id)?exposure(id|name|trait)?|trait|phenotype|protein"),
    "outcome": re.compile(r"(id)?outcome(id|name|trait)?"),
}
_OTHER_IDS = re.compile(r"snps|snpid|rsids|rsnumber|snprsid|marker(name|id)?|variant(id)?")


class Numbers(dict[str, Floats]):
    """A table's columns as floats, each converted once. Text and absent columns give NaN."""

    def __init__(self, table: pd.DataFrame, names: tuple[str, ...] | None = None) -> None:
        self.table, self.names = table, names or tuple(table.columns.tolist())

    def __missing__(self, name: str) -> Floats:
        if name not in self.names:
            return np.full(len(self.table), np.nan)
        values = self.cells(name)
        if not (isinstance(values, np.ndarray) and values.dtype.kind in "fiu"):
            values = pd.to_numeric(self.table[name], errors="coerce").astype(np.float64).to_numpy()
        return self.setdefault(name, values.astype(np.float64, copy=False))

    def cells(self, name: str) -> Any:
        """A column's array, of any type, which must not be changed."""
        # Making a Series of each column would take a quarter of a small fit's time. pandas has no public way
        # around that, so its own is used for as long as it is there.
        if column_array := getattr(type(self.table), "_get_column_array", None):
            return column_array(self.table, self.names.index(name))
        return self.table[name].values


def with_standard_names(table: pd.DataFrame, source: object = "the table") -> pd.DataFrame:
    """A copy of the table under our column names. Columns that mean the same must hold the same."""
    return standard_numbers(table, source).table


def standard_numbers(table: pd.DataFrame, source: object = "the table") -> Numbers:
    """The ``Numbers`` of the table ``with_standard_names``."""
    given = tuple(table.columns.tolist())
    names = tuple(map(standard_name, given))
    renamed = (
        table.copy(deep=not COPY_ON_WRITE) if names == given else table.set_axis(list(names), axis="columns")
    )
    if len(set(names)) == len(names):
        return Numbers(renamed, names)
    for index, name in enumerate(names):
        first = names.index(name)
        if not renamed.iloc[:, index].equals(renamed.iloc[:, first]):
            raise InputError(
                f"The columns {given[first]} and {given[index]} of {source} mean the same, but hold "
                "different values. Keep one of them."
            )
    return Numbers(renamed.loc[:, ~renamed.columns.duplicated()])


def marked_to_keep(table: pd.DataFrame) -> NDArray[np.bool_]:
    """The rows that TwoSampleMR's ``mr_keep`` column accepts: all of them, if there is no such column."""
    if "mr_keep" not in table:
        return np.ones(len(table), dtype=bool)
    marks = table["mr_keep"]
    if marks.dtype != bool:
        marks = marks.astype(TEXT).str.lower().isin(["true", "t", "yes", "1", "1.0"])
    return marks.to_numpy()


def label_columns(table: pd.DataFrame, role: str) -> tuple[str, ...]:
    """The columns that say which exposure, or which outcome, each row is about."""
    return _matching(tuple(table.columns.tolist()), _LABELS[role])


def usable_rows(
    table: pd.DataFrame, source: object = "the table", numbers: Numbers | None = None
) -> pd.DataFrame:
    """The rows to fit, under their own index: one for each variant, with both effects on one allele.

    ``table`` has our column names. It is refused if it stacks several pairs of traits, gives one variant
    two different sets of effects, or has odds ratios in place of betas. A clean table is returned
    itself, so ``numbers``, its columns as floats, can go on serving the caller.
    """
    numbers = Numbers(table) if numbers is None else numbers
    names = numbers.names
    if "mr_keep" in names and not (keep := marked_to_keep(table)).all():
        numbers = Numbers(table := table[keep], names)
    if not len(table):
        return table
    for role, pattern in _LABELS.items():
        for name in _matching(names, pattern):
            _require_one_trait(table[name], role, source)
    if _EFFECTS.issubset(names):
        _require_betas(numbers, source)
    if "effect_allele_outcome" in names and "beta_outcome" in names:
        numbers = Numbers(table := _aligned(table, source), names)
    ids = ("snp",) if "snp" in names else _matching(names, _OTHER_IDS)
    if ids and _has_repeats(numbers.cells(ids[0])):
        table = _without_repeats(table, ids[0], source)
    return table


def _has_repeats(cells: Any) -> bool:
    return len(pd.unique(cells) if isinstance(cells, np.ndarray) else cells.unique()) < len(cells)


@functools.lru_cache(maxsize=256)
def _matching(names: tuple[str, ...], pattern: re.Pattern[str]) -> tuple[str, ...]:
    return tuple(name for name in names if pattern.fullmatch(re.sub(r"[\W_]", "", name.lower())))


def _require_one_trait(labels: pd.Series, role: str, source: object) -> None:
    if len(distinct := labels.array.unique()) == 1:
        return
    if len(traits := list({label_key(label): label for label in distinct.dropna()}.values())) > 1:
        raise InputError(
            f"There are several pairs of traits in {source}, which must not be pooled: {labels.name} has "
            f"{', '.join(map(str, traits[:10]))}{', ...' * (len(traits) > 10)}. `mrjax fit` fits each pair. "
            f"To choose one, pass {role}={str(traits[0])!r} to read_instruments, or select its rows. If the "
            "rows do belong together, remove that column."
        )


def _require_betas(numbers: Numbers, source: object) -> None:
    low, high = NEAR_ONE
    for role in TRAITS:
        beta = numbers[f"beta_{role}"]
        # Odds ratios are positive, and those of common variants are near 1.
        near_one = not beta[0] <= 0 and np.fmin.reduce(beta) > 0 and np.fmax.reduce(beta) > low
        if near_one and low < np.nanmedian(beta) < high and _fits_better_logged(numbers, role):
            raise InputError(
                f"beta_{role} in {source} is always positive and near 1, like an odds ratio. If it is one, "
                f"give its logarithm, or name the file's column or_{role}. If it is not, a column "
                f"pvalue_{role} that agrees with it settles the matter."
            )


def _fits_better_logged(numbers: Numbers, role: str) -> bool:
    """Whether a trait's betas explain its p-values, or else the other trait's betas, only once logged."""
    x, se_x, y, se_y = (numbers[name] for name in EFFECTS)
    beta, se = (x, se_x) if role == "exposure" else (y, se_y)
    pvalue = numbers[f"pvalue_{role}"]
    with np.errstate(all="ignore"):
        stated = (pvalue > 1e-300) & (pvalue <= 1) & (beta / se < np.inf)
        if stated.any():
            z = np.array([-NormalDist().inv_cdf(p / 2) for p in pvalue[stated]])
            as_given, logged = (np.abs(np.abs(b / se)[stated] - z) for b in (beta, np.log(beta)))
            return bool(np.median(as_given) > 1 + 3 * np.median(logged))
        known = np.isfinite(x + y / se_y + se_x)
        if not known.any():
            return False
        x, se_x, y, se_y = x[known], se_x[known], y[known], se_y[known]

        def misfit(x: Floats, y: Floats) -> float:
            """The mean squared z-score about the best line through the origin."""
            x, y = x / se_y, y / se_y
            return float(np.mean((y - x * np.nan_to_num((x @ y) / (x @ x))) ** 2))

        as_given, logged = misfit(x, y), misfit(np.log(x), y) if role == "exposure" else misfit(x, np.log(y))
        # Where a line fits either way, instruments that hit the outcome far harder than the exposure tell.
        too_strong = role == "outcome" and np.median(y / se_y) > max(10, 3 * np.median(np.abs(x / se_x)))
        tight = role == "exposure" or np.median(np.abs(np.log(y))) < 0.2
        return bool(tight and (as_given > 10 + 10 * logged or (too_strong and logged < as_given + 4)))


def _aligned(table: pd.DataFrame, source: object) -> pd.DataFrame:
    """Turn the outcome's effects to the exposure's effect allele, by the table's own allele columns."""
    suffix = "_exposure" if "effect_allele_exposure" in table else ""
    kinds = ("effect_allele", "other_allele")
    columns = [(kind + suffix, f"{kind}_outcome") for kind in kinds]
    both = [(ours, theirs) for ours, theirs in columns if ours in table and theirs in table]
    if columns[0] not in both or all(table[ours].array.equals(table[theirs].array) for ours, theirs in both):
        return table

    def pairs(names: tuple[str, ...]) -> list[tuple[str | None, str | None]]:
        cells = [table[name].tolist() if name in table else [""] * len(table) for name in names]
        alleles = spellings(cells[0] + cells[1])
        return list(zip(alleles[: len(table)], alleles[len(table) :], strict=True))

    exposure, outcome = (pairs(names) for names in zip(*columns, strict=True))
    # A row that does not name both effect alleles is taken as it stands.
    settled = np.array([x == y or not (x[0] and y[0]) for x, y in zip(exposure, outcome, strict=True)])
    if settled.all():
        return table
    # Where a trait lacks its other allele, two different effect alleles are the variant's two alleles.
    exposure = [
        (x[0], y[0]) if not (x[1] or y[1]) and x[0] != y[0] else x
        for x, y in zip(exposure, outcome, strict=True)
    ]
    found = pd.DataFrame(map(align, exposure, outcome))
    matches, turned, other_strand, palindrome, indel = (
        found[name].to_numpy(bool) for name in ("matches", "swapped", "other_strand", "palindrome", "indel")
    )
    numbers = Numbers(table)
    eaf_x, eaf_y = numbers["eaf" + suffix], numbers["eaf_outcome"]
    matches = matches & ~(indel & is_another_indel(eaf_x, eaf_y, turned, np.ones_like(indel)))
    inferred = palindrome & matches & tells_alleles_apart(eaf_x) & tells_alleles_apart(eaf_y)
    turned = np.where(inferred, (eaf_x > 0.5) != (eaf_y > 0.5), turned)
    # A palindrome's labels can be trusted only if no other row shows that the strands differ.
    keep = (matches | settled) & ~(palindrome & ~inferred & other_strand.any())
    if not keep.any():
        raise InputError(f"The exposure's and the outcome's alleles match in no row of {source}.")
    if not keep.all():
        warn(
            f"{np.count_nonzero(~keep)} of the {len(keep)} rows of {source} are left out: the two traits' "
            "alleles do not match, or are palindromic on an unknown strand."
        )
    sign = np.where(turned, -1.0, 1.0)
    changed: dict[str, object] = {theirs: table[ours].array for ours, theirs in both}
    changed |= {name: sign * numbers[name] for name in ("beta_outcome", "z_outcome") if name in table}
    if "eaf_outcome" in table:
        changed["eaf_outcome"] = np.where(turned, 1 - eaf_y, eaf_y)
    return table.assign(**changed)[keep]


def _without_repeats(table: pd.DataFrame, id_column: str, source: object) -> pd.DataFrame:
    """Count a variant once if all its rows give the same effects, on either of its alleles."""
    ids = table[id_column].astype(TEXT)
    named = (ids.notna() & ~ids.isin(["", ".", "-"])).to_numpy()
    rows = pd.DataFrame({"id": ids.to_numpy()})
    for suffix in ("", "_exposure"):
        alleles = [f"effect_allele{suffix}", f"other_allele{suffix}"]
        if all(name in table for name in alleles):  # One rsID can name several variants of a site.
            first, second = (spellings(table[name]) for name in alleles)
            rows["alleles"] = [frozenset(pair) for pair in zip(first, second, strict=True)]
    variant, numbers = list(rows.columns), Numbers(table)
    betas = [name for name in table if name.startswith("beta_")]
    sign = np.where(numbers[betas[0]] < 0, -1, 1) if betas else 1
    for name in table:
        if name.startswith(("beta_", "se_")):
            rows[name] = numbers[name] * (sign if name in betas else 1)
    repeat = rows.duplicated().to_numpy() & named
    conflicts = rows["id"][rows.duplicated(variant).to_numpy() & named & ~repeat].unique()
    if len(conflicts):
        others = f" (as are {len(conflicts) - 1} more variants)" * (len(conflicts) > 1)
        raise InputError(
            f"{conflicts[0]} is listed more than once in {source}, with different effects{others}. Keep one "
            "row for each variant. If the rows belong to several traits, name them in a column exposure or "
            "outcome."
        )
    return table[~repeat]
