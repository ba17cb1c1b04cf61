"""Putting an exposure's and an outcome's effects on the same allele."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike

import pandas as pd

from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.gwas.checks.audit import Accept, Audit, accepted_checks
from mrjax.gwas.harmonise.matching import Matches, match, statistic
from mrjax.gwas.harmonise.pairing import JoinSide
from mrjax.gwas.harmonise.several import PER_TRAIT, GwasLike, harmonise_several
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.read.reader import Gwas, read_gwas
from mrjax.options import require_choice
from mrjax.runtime.files import StrPath

PALINDROMES = ("infer", "drop", "keep")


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
        if not len(matched.left):
            dropped = matched.ledger.steps[-1].dropped
            causes = "; ".join(f"{reason} ({count:,})" for reason, count in dropped.items())
            raise InputError(
                f"No shared variant of {first.name} and {second.name} can be harmonised: {causes}."
            )
        return Harmonised(_table(matched, across_builds), matched.ledger, matched.reasons)

    if isinstance(exposure, Sequence | Mapping) and not isinstance(exposure, str):
        return Harmonised(*harmonise_several(exposure, outcome, harmonised))
    return harmonised(exposure, outcome, "outcome")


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


def _table(found: Matches, across_builds: bool) -> pd.DataFrame:
    """The matched variants, under the exposure's IDs, or the outcome's where only it has an rsID."""
    first, second, left, right = found.first, found.second, found.left, found.right
    snp = pd.array(first.ids.take(left), dtype=TEXT)
    borrowed = ~first.has_rsid[left] & second.has_rsid[right]
    if borrowed.any():
        snp[borrowed] = pd.array(second.ids.take(right[borrowed]), dtype=TEXT)
    columns = {"snp": snp, **found.sites(borrow=not across_builds), **found.alleles}
    columns |= {f"{name}_exposure": statistic(first.table, name, left) for name in PER_TRAIT}
    columns |= {f"{name}_outcome": found.outcome(name) for name in PER_TRAIT}
    for name in first.table:
        if name not in columns and name not in PER_TRAIT:
            columns[name] = first.table[name].array.take(left)
    return pd.DataFrame(columns, copy=False)
