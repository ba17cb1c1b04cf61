"""Putting an exposure's and an outcome's effects on the same allele."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from mrjax.alleles import Alignment, Pair, align, is_another_indel, spellings, tells_alleles_apart
from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.gwas.checks.audit import Accept, Audit, accepted_checks, thinning
from mrjax.gwas.checks.frequencies import check_two_tables
from mrjax.gwas.checks.selection import HIT_Z, check_truncation, lacks_small_z
from mrjax.gwas.harmonise.pairing import JoinSide, on_one_build, pair
from mrjax.gwas.harmonise.several import PER_TRAIT, SHARED, GwasLike, harmonise_several
from mrjax.gwas.io.cells import Floats, Mask, Rows
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.read.checks import require_signs
from mrjax.gwas.read.effects import completed_mlog10p, filled
from mrjax.gwas.read.reader import Gwas, read_gwas
from mrjax.options import require_choice
from mrjax.runtime.files import StrPath

PALINDROMES = ("infer", "drop", "keep")
_MIN_OUTCOME_ROWS = 30  # A shorter table may be a choice of variants, whatever their p-values.
_REPEATED = "the variant has several rows"


@dataclass(frozen=True, eq=False)
class Harmonised:
    """The shared variants, in the exposure's order and on its effect allele, and what became of the rest.

    ``reasons`` says for each of the exposure's rows why it was dropped, and is missing for those kept.
    """

    variants: pd.DataFrame
    ledger: Ledger
    reasons: pd.Categorical | None = None

    def __repr__(self) -> str:
        return f"{len(self.variants):,} harmonised variants, in .variants\n{self.ledger!r}"


def harmonise(
    exposure: GwasLike | Sequence[GwasLike] | Mapping[str, GwasLike],
    outcome: GwasLike,
    *,
    palindromes: str = "infer",
    across_builds: bool = False,
    accept: Accept = None,
) -> Harmonised:
    """Match two GWAS by variant and alleles, and turn the outcome to the exposure's effect allele.

    Parameters
    ----------
    exposure, outcome
        Paths, results of ``read_gwas``, or tables with its columns: at least snp, effect_allele, and z or
        both beta and se. Variants match by ID, or by position where one has no rsID. Several exposures
        are given as a list, or as a dict from their names, and all take the first one's effect allele.
    palindromes
        What to do with A/T and C/G variants. ``"infer"`` takes the strand from the frequencies, and drops
        the variant if either is missing or between 0.42 and 0.58. ``"drop"`` drops them all. ``"keep"``
        trusts that both files are on one strand.
    across_builds
        Match two genome builds by ID alone. Otherwise two builds are refused.
    accept
        Checks whose failure should not refuse the studies: ``"alleles"``, ``"ancestry"``, ``"truncation"``.
        Frequencies that fail a check are not used to find a palindrome's strand.

    Returns
    -------
    Harmonised
        ``variants`` has snp, chrom, pos, effect_allele and other_allele; eaf, beta, se, z, mlog10p and n
        with the suffixes _exposure and _outcome; and the exposure's other columns as they were.
        ``ledger`` counts each study's rows: kept, dropped by reason, swapped or flipped.
        With several exposures, their suffixes are _exposure_NAME. ``mlog10p_exposure`` and
        ``pval_selection`` are then those of the strongest, by which ``mr.clump`` ranks the variants.

    Raises
    ------
    InputError
        If no variant can be matched, the studies are on two genome builds, their frequencies are those of
        opposite alleles or of distant ancestries, or the outcome has lost its signs or was cut to its hits.

    References
    ----------
    Hartwig et al. (2016). Two-sample Mendelian randomization: avoiding the downsides of a powerful, widely
    applicable but potentially fallible technique. International Journal of Epidemiology 45, 1717-1726.

    Examples
    --------
    >>> hits = mr.read_gwas("lipid_hits.tsv", trait="LDL")
    >>> mr.ivw(mr.harmonise(hits, "chd.regenie").variants)
    >>> lipids = mr.harmonise({"ldl": "ldl.tsv.gz", "hdl": "hdl.tsv.gz"}, "chd.regenie")  # doctest: +SKIP
    """
    require_choice("palindromes", palindromes, PALINDROMES)
    audit = Audit(accepted_checks(accept))

    def harmonised(one: GwasLike, other: GwasLike, role: str) -> Harmonised:
        other = read_gwas(other) if isinstance(other, str | PathLike) else other
        first, second = _side(one, "exposure", palindromes), _side(other, role, palindromes)
        whole = role == "outcome"
        matched = match(
            first, second, audit, palindromes, across_builds=across_builds, outcome=other, whole=whole
        )
        if matched.variants.empty:
            dropped = matched.ledger.steps[-1].dropped
            causes = "; ".join(f"{reason} ({count:,})" for reason, count in dropped.items())
            raise InputError(
                f"No shared variant of {first.name} and {second.name} can be harmonised: {causes}."
            )
        return matched

    if isinstance(exposure, Sequence | Mapping) and not isinstance(exposure, str):
        return Harmonised(*harmonise_several(exposure, outcome, harmonised))
    return harmonised(exposure, outcome, "outcome")


def match(
    first: JoinSide,
    second: JoinSide,
    audit: Audit,
    palindromes: str,
    *,
    across_builds: bool = False,
    outcome: Gwas | pd.DataFrame | None = None,
    whole: bool = True,
) -> Harmonised:
    """The work of ``harmonise``, which here may keep no variant.

    The ``outcome``, if given, is checked for lost signs and, if it is the ``whole`` file, for truncation.
    """
    first, second = on_one_build(first, second)
    left, right, by_position = pair(first, second, across_builds)
    x, y = _statistics(first.table, left), _statistics(second.table, right)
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
    distance = np.where(flags["matches"], 2 * flags["other_strand"] + (flags["swapped"] & flags["indel"]), 4)
    turned_z = (np.where(flags["swapped"], -trait["z"], trait["z"]) for trait in (x, y))
    faults[_REPEATED] = _repeated(left, right, distance, *turned_z)
    if (indels := np.flatnonzero(flags["indel"] & flags["matches"])).size:
        by_rsid = first.has_rsid[left[indels]] & ~by_position[indels]
        another = faults["an indel that may be another variant at the same site"] = np.zeros(len(left), bool)
        another[indels] = is_another_indel(
            x["eaf"][indels], y["eaf"][indels], flags["swapped"][indels], by_rsid
        )
    fault = np.select(list(faults.values()), range(1, len(faults) + 1), 0)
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

    if len(keep) < len(left):
        for trait in (x, y):
            for name in trait:  # One column at a time is held twice.
                trait[name] = trait[name][keep]
    turned = (flags["swapped"] != inferred)[keep]
    y["eaf"] = np.where(turned, 1 - y["eaf"], y["eaf"])
    for name in ("beta", "z"):
        np.negative(y[name], out=y[name], where=turned)
    columns = _identity(first, second, left[keep], right[keep], across_builds)
    alleles = pd.CategoricalDtype(np.sort(pd.concat([cases[name] for name in SHARED[3:]]).dropna().unique()))
    columns |= {name: pd.Categorical(cases[name], dtype=alleles).take(case[keep]) for name in SHARED[3:]}
    columns |= {f"{name}_exposure": x[name] for name in PER_TRAIT}
    columns |= {f"{name}_outcome": y[name] for name in PER_TRAIT}
    for name in first.table:
        if name not in columns and name not in PER_TRAIT:
            columns[name] = first.table[name].array.take(left[keep])
    return Harmonised(pd.DataFrame(columns, copy=False), ledger, reasons)


def _check_truncation(
    audit: Audit, first: JoinSide, second: JoinSide, right: Rows, z_exposure: Floats
) -> None:
    """``check_truncation`` for an outcome's table, whose rows ``right`` have these exposure z-scores."""
    rows = np.arange(len(second.table))[thinning(len(second.table))]
    z = _statistics(second.table, rows)["z"]
    rows, z = rows[np.isfinite(z)], z[np.isfinite(z)]
    if len(z) >= _MIN_OUTCOME_ROWS and lacks_small_z(z):
        hits = np.abs(_statistics(first.table, np.arange(len(first.table)))["z"]) > HIT_Z
        is_hit = np.isin(rows, right[np.abs(z_exposure) > HIT_Z])
        check_truncation(audit, second.name, z, is_hit, hits.sum() * len(rows) / len(second.table), len(rows))


def _side(source: StrPath | Gwas | pd.DataFrame, role: str, palindromes: str) -> JoinSide:
    if isinstance(source, str | PathLike):
        source = read_gwas(source)
    if isinstance(source, Gwas):
        if palindromes != "keep" and source.variants["eaf"].isna().all():
            source.require("other_allele", "Harmonisation")
        table, name, build = source.variants, f"the {role} {source.name}", source.build
    elif isinstance(source, pd.DataFrame):
        table, name, build = source, f"the {role}", None
    else:
        raise InputError(
            f"The {role} must be a path, the result of read_gwas or a DataFrame, such as the .index of "
            f"mr.clump, but got {type(source).__name__}."
        )
    for column in ("snp", "effect_allele", *(() if "z" in table else ("beta", "se"))):
        if column not in table:
            raise InputError(f"The {role} has no column {column}. It has: {', '.join(map(str, table))}.")
    if table.empty:
        raise InputError(f"The {role} has no variants.")
    return JoinSide(table, name, build)


def _require_outcome_signs(source: Gwas | pd.DataFrame, outcome: JoinSide, z_exposure: Floats) -> None:
    """Refuse an outcome whose effects have one sign, unless its alleles were ordered by the exposure's."""
    signed = outcome.table["z" if "z" in outcome.table else "beta"].to_numpy(np.float64, na_value=np.nan)
    if np.fmin.reduce(signed) < 0 < np.fmax.reduce(signed) or len(signed) < 20:
        return
    z = _statistics(outcome.table, np.arange(len(signed)))["z"]
    mixed = min(np.count_nonzero(z_exposure > 0), np.count_nonzero(z_exposure < 0)) >= 5
    path = source.path if isinstance(source, Gwas) else None
    require_signs(path, outcome.name, z[~np.isnan(z)], least_weak=2 if mixed else 15)


def _statistics(table: pd.DataFrame, rows: Rows) -> dict[str, Floats]:
    try:
        values = {
            name: table[name].to_numpy(np.float64, na_value=np.nan)[rows]
            if name in table
            else np.full(len(rows), np.nan)
            for name in PER_TRAIT
        }
    except (TypeError, ValueError) as error:
        raise InputError(f"The columns {', '.join(PER_TRAIT)} must hold numbers: {error}.") from None
    if np.isnan(values["z"]).any():
        values["z"] = filled(values["z"], values["beta"] / np.where(values["se"] > 0, values["se"], np.nan))
    values["mlog10p"] = completed_mlog10p(values["mlog10p"], values["z"])
    return values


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
    total: int, rows: Rows, fault: Rows, reasons: list[str]
) -> tuple[pd.Categorical, dict[str, int]]:
    """Why each row of one table was dropped, and the counts. The first reason is for rows in no pair.

    A row in several pairs has the fate of the one that got furthest.
    """
    progress = np.zeros(total, dtype=np.int8)
    np.maximum.at(progress, rows, np.where(fault == 0, len(reasons), fault).astype(np.int8))
    counts = dict(zip(reasons, np.bincount(progress, minlength=len(reasons) + 1)[:-1], strict=True))
    progress[progress == len(reasons)] = -1
    return pd.Categorical.from_codes(progress, pd.Index(reasons), validate=False), counts


def _identity(
    first: JoinSide, second: JoinSide, left: Rows, right: Rows, across_builds: bool
) -> dict[str, Any]:
    """The exposure's IDs and positions, or the outcome's where only it has an rsID or a position."""
    snp = pd.array(first.ids.take(left), dtype=TEXT)
    borrowed = ~first.has_rsid[left] & second.has_rsid[right]
    if borrowed.any():
        snp[borrowed] = pd.array(second.ids.take(right[borrowed]), dtype=TEXT)
    chrom, pos = first.chrom[left], first.pos[left]
    # Positions are borrowed all or none, so that they never mix two builds.
    if not across_builds and not first.sites.any() and second.sites.any():
        chrom, pos = second.chrom[right], second.pos[right]
    return {"snp": snp, "chrom": chrom, "pos": pos}
