"""Which rows of two studies are the same variant on the same allele, and why the others are not."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mrjax.alleles import Alignment, Pair, align, is_another_indel, spellings, tells_alleles_apart
from mrjax.errors import InputError
from mrjax.gwas.checks.audit import Audit, thinning
from mrjax.gwas.checks.frequencies import check_two_tables
from mrjax.gwas.checks.selection import HIT_Z, check_truncation, lacks_small_z
from mrjax.gwas.harmonise.pairing import JoinSide, on_one_build, pair
from mrjax.gwas.harmonise.several import PER_TRAIT, SHARED
from mrjax.gwas.io.cells import Floats, Mask, Rows
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.read.columns.checks import require_signs
from mrjax.gwas.read.columns.effects import completed_mlog10p, filled
from mrjax.gwas.read.reader import Gwas

_MIN_OUTCOME_ROWS = 30  # A shorter table may be a choice of variants, whatever their p-values.
_REPEATED = "the variant has several rows"


@dataclass(frozen=True, eq=False)
class Matches:
    """The rows ``left`` of the ``first`` study, in order, are the rows ``right`` of the ``second``.

    The second's effects must be ``turned`` where it has the other effect allele. ``alleles`` has the two
    columns of alleles, and ``ledger`` and ``reasons`` are as in ``Harmonised``.
    """

    first: JoinSide
    second: JoinSide
    left: Rows
    right: Rows
    turned: Mask
    alleles: dict[str, pd.Categorical]
    ledger: Ledger
    reasons: pd.Categorical

    def outcome(self, name: str) -> Floats:
        """One of the second study's statistics, for the first's effect allele."""
        values = statistic(self.second.table, name, self.right)
        if name == "eaf":
            np.subtract(1, values, out=values, where=self.turned)
        elif name in ("beta", "z"):
            np.negative(values, out=values, where=self.turned)
        return values

    def sites(self, *, borrow: bool = True) -> dict[str, np.ndarray]:
        """The first study's chrom and pos. They are borrowed all or none, so as never to mix two builds."""
        lacking = borrow and not self.first.sites.any() and self.second.sites.any()
        side, rows = (self.second, self.right) if lacking else (self.first, self.left)
        return {"chrom": side.chrom[rows], "pos": side.pos[rows]}


def match(
    first: JoinSide,
    second: JoinSide,
    audit: Audit,
    palindromes: str,
    *,
    across_builds: bool = False,
    outcome: Gwas | pd.DataFrame | None = None,
    whole: bool = True,
) -> Matches:
    """The work of ``harmonise``, which here may keep no variant.

    The ``outcome``, if given, is checked for lost signs and, if it is the ``whole`` file, for truncation.
    """
    first, second = on_one_build(first, second)
    left, right, by_position = pair(first, second, across_builds)
    x, y = (
        {name: statistic(side.table, name, rows) for name in ("eaf", "z")}
        for side, rows in ((first, left), (second, right))
    )
    cases, case = alignments(first.table, second.table, left, right)
    flags = {name: cases[name].to_numpy(bool)[case] for name in Alignment._fields[:6]}

    if outcome is not None and not getattr(outcome, "all_positive", False):
        _require_outcome_signs(outcome, second, np.where(flags["swapped"], -x["z"], x["z"]))
    if outcome is not None and whole:
        _check_truncation(audit, first, second, right, x["z"])
    plain = np.flatnonzero(flags["matches"] & ~(flags["palindrome"] | flags["one_allele"] | flags["indel"]))
    rows = plain[thinning(len(plain))]
    aligned = np.where(flags["swapped"][rows], 1 - y["eaf"][rows], y["eaf"][rows])
    alike = check_two_tables(
        audit,
        (first.name, second.name),
        x["eaf"][rows],
        aligned,
        first.chrom[left[rows]],
        first.pos[left[rows]],
    )
    clear = tells_alleles_apart(x["eaf"]) & tells_alleles_apart(y["eaf"]) & alike
    opposite = ((x["eaf"] > 0.5) != (y["eaf"] > 0.5)) != flags["swapped"]
    inferred = flags["palindrome"] & opposite & (palindromes == "infer")
    confirmed = clear & ~opposite & ~flags["other_strand"]
    faults = {
        "no effect allele": _no_allele(first.table)[left] | _no_allele(second.table)[right],
        "palindromic, and the other allele is unknown": flags["palindrome"] & flags["one_allele"],
        "alleles do not match": ~flags["matches"],
        "no statistic": ~(np.isfinite(x["z"]) & np.isfinite(y["z"])),
        "palindromic": flags["palindrome"] & (palindromes == "drop"),
        "palindromic, and frequencies do not tell the strand": flags["palindrome"]
        & ~clear
        & (palindromes != "keep"),
        "one allele is unknown, and frequencies do not confirm the match": flags["one_allele"]
        & ~confirmed
        & (palindromes != "keep"),
    }
    # Where a site has several rows, the plainest match wins: an insertion is not a swapped deletion.
    distance = np.where(
        flags["matches"], np.int8(2) * flags["other_strand"] + (flags["swapped"] & flags["indel"]), 4
    )
    turned_z = (np.where(flags["swapped"], -trait["z"], trait["z"]) for trait in (x, y))
    faults[_REPEATED] = _repeated(left, right, distance, *turned_z)
    if (indels := np.flatnonzero(flags["indel"] & flags["matches"])).size:
        by_rsid = first.has_rsid[left[indels]] & ~by_position[indels]
        another = faults["an indel that may be another variant at the same site"] = np.zeros(len(left), bool)
        another[indels] = is_another_indel(
            x["eaf"][indels], y["eaf"][indels], flags["swapped"][indels], by_rsid
        )
    fault = np.select(list(faults.values()), list(np.arange(1, len(faults) + 1, dtype=np.int8)), np.int8(0))
    keep = np.flatnonzero(fault == 0)
    changed = {
        "matched by position": by_position,
        "alleles swapped": flags["swapped"],
        "strand flipped": flags["other_strand"],
        "strand flipped, as the frequencies of a palindrome show": inferred,
    }
    ledger = Ledger()
    for role, side, rows, other in (
        ("outcome", second, right, "exposure"),
        ("exposure", first, left, "outcome"),
    ):
        reasons, dropped = _account(len(side.table), rows, fault, [f"absent from the {other}", *faults])
        counts = {reason: int(rows[keep].sum()) for reason, rows in changed.items() if role == "outcome"}
        ledger = ledger.step(f"harmonise {role}", len(side.table), dropped, counts)

    dtype = pd.CategoricalDtype(np.sort(pd.concat([cases[name] for name in SHARED[3:]]).dropna().unique()))
    alleles = {name: pd.Categorical(cases[name], dtype=dtype).take(case[keep]) for name in SHARED[3:]}
    turned = (flags["swapped"] != inferred)[keep]
    return Matches(first, second, left[keep], right[keep], turned, alleles, ledger, reasons)


def _check_truncation(
    audit: Audit, first: JoinSide, second: JoinSide, right: Rows, z_exposure: Floats
) -> None:
    """``check_truncation`` for an outcome's table, whose rows ``right`` have these exposure z-scores."""
    rows = np.arange(len(second.table))[thinning(len(second.table))]
    z = statistic(second.table, "z", rows)
    rows, z = rows[np.isfinite(z)], z[np.isfinite(z)]
    if len(z) >= _MIN_OUTCOME_ROWS and lacks_small_z(z):
        hits = np.abs(statistic(first.table, "z", np.arange(len(first.table)))) > HIT_Z
        is_hit = np.isin(rows, right[np.abs(z_exposure) > HIT_Z])
        check_truncation(audit, second.name, z, is_hit, hits.sum() * len(rows) / len(second.table), len(rows))


def _require_outcome_signs(source: Gwas | pd.DataFrame, outcome: JoinSide, z_exposure: Floats) -> None:
    """Refuse an outcome whose effects have one sign, unless its alleles were ordered by the exposure's."""
    signed = outcome.table["z" if "z" in outcome.table else "beta"].to_numpy(np.float64, na_value=np.nan)
    if np.fmin.reduce(signed) < 0 < np.fmax.reduce(signed) or len(signed) < 20:
        return
    z = statistic(outcome.table, "z", np.arange(len(signed)))
    mixed = min(np.count_nonzero(z_exposure > 0), np.count_nonzero(z_exposure < 0)) >= 5
    path = source.path if isinstance(source, Gwas) else None
    require_signs(path, outcome.name, z[~np.isnan(z)], least_weak=2 if mixed else 15)


def statistic(table: pd.DataFrame, name: str, rows: Rows) -> Floats:
    """Some rows of a column of numbers. A missing z follows from beta and se, and a missing p from z."""
    try:
        column = table[name].to_numpy(np.float64, na_value=np.nan) if name in table else None
    except (TypeError, ValueError) as error:
        raise InputError(f"The columns {', '.join(PER_TRAIT)} must hold numbers: {error}.") from None
    values = np.full(len(rows), np.nan) if column is None else column[rows]
    if name == "z" and np.isnan(values).any():
        beta, se = (statistic(table, name, rows) for name in ("beta", "se"))
        return filled(values, beta / np.where(se > 0, se, np.nan))
    return completed_mlog10p(values, statistic(table, "z", rows)) if name == "mlog10p" else values


def _no_allele(table: pd.DataFrame) -> Mask:
    return table["effect_allele"].isna().to_numpy()


def alignments(
    first: pd.DataFrame, second: pd.DataFrame, left: Rows, right: Rows
) -> tuple[pd.DataFrame, Rows]:
    """The alignment of each distinct set of four alleles, of which there are few, and each pair's set."""
    (codes, pairs), (other_codes, other_pairs) = _allele_pairs(first, left), _allele_pairs(second, right)
    case, sets = pd.factorize(codes * len(other_pairs) + other_codes)
    alignments = [
        align(pairs[i], other_pairs[j]) for i, j in zip(*np.divmod(sets, len(other_pairs)), strict=True)
    ]
    return pd.DataFrame(alignments), case


def _allele_pairs(table: pd.DataFrame, rows: Rows) -> tuple[Rows, list[Pair]]:
    codes, names = [], []
    for name in SHARED[3:]:
        column = pd.Categorical(table[name] if name in table else np.full(len(table), np.nan))
        codes.append(column.codes[rows].astype(np.int64) + 1)
        names.append([None, *spellings(column.categories.tolist())])
    code, distinct = pd.factorize(codes[0] * len(names[1]) + codes[1])
    return code, [
        (names[0][i], names[1][j]) for i, j in zip(*np.divmod(distinct, len(names[1])), strict=True)
    ]


def _repeated(left: Rows, right: Rows, distance: Rows, z_left: Floats, z_right: Floats) -> Mask:
    """Pairs that share a row with a better pair, or with one as good that says something else."""
    repeated = np.zeros(len(left), dtype=bool)
    shared = np.flatnonzero(
        ((np.bincount(left)[left] > 1) | (np.bincount(right)[right] > 1)) & (distance < 4)
    )
    if len(shared):
        columns = {"left": left, "right": right, "distance": distance, "x": z_left, "y": z_right}
        pairs = pd.DataFrame(
            {name: values[shared] for name, values in columns.items()}, index=shared
        ).dropna()
        for side in ("left", "right"):
            pairs = pairs[pairs["distance"] == pairs.groupby(side)["distance"].transform("min")]
        pairs = pairs.drop_duplicates(["left", "y"]).drop_duplicates(["right", "x"])
        pairs = pairs[~pairs.duplicated("left", keep=False) & ~pairs.duplicated("right", keep=False)]
        repeated[shared] = True
        repeated[pairs.index] = False
    return repeated


def _account(
    total: int, rows: Rows, fault: np.ndarray, reasons: list[str]
) -> tuple[pd.Categorical, dict[str, int]]:
    """Why each row of one table was dropped, and the counts. The first reason is for rows in no pair.

    A row in several pairs has the fate of the one that got furthest.
    """
    progress = np.zeros(total, dtype=np.int8)
    np.maximum.at(progress, rows, np.where(fault == 0, len(reasons), fault).astype(np.int8))
    counts = dict(zip(reasons, np.bincount(progress, minlength=len(reasons) + 1)[:-1], strict=True))
    progress[progress == len(reasons)] = -1
    return pd.Categorical.from_codes(progress, pd.Index(reasons), validate=False), counts
