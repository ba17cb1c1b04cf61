"""An exposure's hits or listed instruments beside an outcome's rows, harmonised and checked."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mrjax.alleles import is_palindrome
from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.gwas.checks import frequencies, selection
from mrjax.gwas.checks.audit import ACCEPTABLE, Audit
from mrjax.gwas.checks.frequencies import Agreement, Frequencies
from mrjax.gwas.harmonise.consistency import CLASH, allele_remedy
from mrjax.gwas.harmonise.excerpt import Excerpt
from mrjax.gwas.harmonise.matching import match
from mrjax.gwas.harmonise.pairing import JoinSide
from mrjax.gwas.io.cells import Floats, Mask, Rows
from mrjax.gwas.io.keys import Lookup, as_text, id_keys, is_rsid, site_keys, table_sites

NOT_IN_OUTCOME = "absent from the outcome"
_STATISTICS = ("eaf", "beta", "se", "z", "n")


@dataclass(frozen=True, eq=False)
class Candidates:
    """A row for each of the exposure's variants, whether or not it can be an instrument.

    Attributes
    ----------
    variants
        The columns of ``Harmonised.variants``, but for p-values. The outcome's are missing where it has none.
    reasons
        Why each variant cannot be used, or an empty string.
    changed
        Counts of the variants whose outcome was swapped or flipped.
    """

    variants: pd.DataFrame
    reasons: np.ndarray
    changed: dict[str, int] = field(default_factory=dict)

    @cached_property
    def usable(self) -> Mask:
        return self.reasons == ""

    def without(self, marked: Mask, reason: str) -> "Candidates":
        """The same, with the ``marked`` usable variants lost for this reason."""
        if not marked.any():
            return self
        return Candidates(self.variants, np.where(marked & self.usable, reason, self.reasons), self.changed)

    def dropped(self, among: Mask) -> dict[str, int]:
        """Counts of some of the variants by their reason."""
        return Counter(self.reasons[among & ~self.usable].tolist())

    def clashes(self) -> Mask:
        """Where an allele is clearly the common one in one study and the rare one in the other."""
        return frequencies.opposite_sides(
            *(self.variants[name].to_numpy() for name in ("eaf_exposure", "eaf_outcome"))
        )


def match_candidates(
    exposure: pd.DataFrame, outcome: Excerpt, palindromes: str, *, check_signs: bool = False
) -> Candidates:
    """Harmonise an outcome with a table of the exposure's variants, as ``harmonise`` does."""
    table = exposure.drop(columns=["mlog10p", "maf", "info"], errors="ignore")
    columns = {f"{name}_exposure" if name in _STATISTICS else name: table[name].array for name in table}
    columns |= {f"{name}_outcome": np.full(len(table), np.nan) for name in _STATISTICS}
    alleles = {name: as_text(table[name]) for name in ("effect_allele", "other_allele")}
    reasons, changed = np.array([NOT_IN_OUTCOME], dtype=object).repeat(len(table)), {}
    if len(rows := _rows_that_may_match(table, outcome.variants)):
        found = match(
            JoinSide(table, "the exposure", None),
            JoinSide(rows, f"the outcome {outcome.study.name}", None),
            Audit(tuple(ACCEPTABLE)),  # The caller checks the frequencies, with what it knows of the studies.
            palindromes,
            outcome=outcome.study if check_signs else None,
            whole=False,
        )
        reasons = np.append(found.reasons.categories.to_numpy(object), "")[found.reasons.codes]
        changed = found.ledger.steps[0].changed
        for name in _STATISTICS:
            columns[f"{name}_outcome"][found.left] = found.outcome(name)
        for name, values in found.sites().items():
            columns[name] = np.array(columns[name])
            columns[name][found.left] = values
        for name, spelled in found.alleles.items():
            alleles[name] = pc.replace_with_mask(
                alleles[name], found.reasons.isna(), as_text(pd.Series(spelled))
            )
    columns |= {name: pd.array(text, dtype=TEXT) for name, text in alleles.items()}
    return Candidates(pd.DataFrame(columns, copy=False), reasons, changed)


def _rows_that_may_match(exposure: pd.DataFrame, outcome: pd.DataFrame) -> pd.DataFrame:
    """The outcome's rows with the exposure's IDs, or at the positions of its variants without rsIDs."""
    ids, their_ids = as_text(exposure["snp"]), as_text(outcome["snp"])
    sites, their_sites = (site_keys(*table_sites(table)) for table in (exposure, outcome))
    named = Lookup(id_keys(ids)).find(id_keys(their_ids))
    keep, has_rsid, their_rsid = named >= 0, is_rsid(ids), is_rsid(their_ids)
    if not (has_rsid.all() and their_rsid.all()):
        at_site = Lookup(sites).find(their_sites)
        keep |= (at_site >= 0) & ~(np.append(has_rsid, True)[at_site] & their_rsid)
    # An outcome that was looked up for several exposures may have another one's genome build.
    own = np.append(sites, 0)[named[keep]]
    sites = np.where(own > 0, own, their_sites[keep])
    rows = outcome[["snp", "effect_allele", "other_allele", *_STATISTICS]]
    return (rows if keep.all() else rows[keep]).assign(
        chrom=(sites >> 32).astype(np.int8), pos=sites & 0xFFFFFFFF
    )


def check_candidates(
    audit: Audit,
    candidates: Candidates,
    studies: tuple[Excerpt, Excerpt],
    panel: Frequencies | None = None,
    roles: tuple[str | None, str | None] = ("exposure", "outcome"),
) -> bool:
    """Check two studies' frequencies at the candidates, against each other and against the ``panel``'s.

    Returns whether they agree well enough to tell a single variant's alleles.
    """
    table, usable = candidates.variants, candidates.usable
    z = [table[f"z_{role}"].to_numpy()[usable] for role in ("exposure", "outcome")]
    if len(z[0]) and np.array_equal(*z):
        raise InputError(
            f"The exposure, {studies[0].study.name}, and {studies[1].study.name} have the same statistics."
        )
    # A palindrome was turned so that its frequencies agree.
    alleles = zip(table["effect_allele"].tolist(), table["other_allele"].tolist(), strict=True)
    plain = usable & ~np.fromiter(map(is_palindrome, alleles), bool, len(table))
    sources = []
    for role, excerpt in zip(("exposure", "outcome"), studies, strict=True):
        eaf = table[f"eaf_{role}"].to_numpy()[plain]
        sources.append(Frequencies(excerpt.study.name, eaf, frequencies.minor(eaf)))
    chrom, pos = (table[name].to_numpy()[plain] for name in ("chrom", "pos"))
    between, to_panel = frequencies.compare(sources[0], sources[1], chrom, pos), []
    if panel:
        reference = panel._replace(eaf=panel.eaf[plain], maf=panel.maf[plain])
        to_panel = [frequencies.compare(source, reference, chrom, pos) for source in sources]
    for agreement in (between, *to_panel):
        frequencies.check_ancestry(audit, agreement)
    folded = [frequencies.never_above_half(study.variants["eaf"].to_numpy()) for study in studies]
    for side, agreement in _suspects(between, to_panel, folded).items():
        whose = "one of the two" if agreement is between else sources[side].name
        problem = f"{frequencies.describe(agreement)} The effect allele or the frequency of {whose} is wrong."
        everywhere = agreement.opposite > 0.9 * agreement.compared
        likely = "other" if everywhere else "minor" if folded[side] else "frequency"
        audit.fail("alleles", sources[side].name, problem, allele_remedy(roles[side], likely))
    for agreement in (between, *to_panel):
        frequencies.record_alleles(audit, agreement)
    return not (between.distant or between.exchanged or "alleles" in audit.accept)


def _suspects(between: Agreement, to_panel: list[Agreement], folded: list[bool]) -> dict[int, Agreement]:
    """Which study, 0 or 1, seems to have its alleles wrong. Two that agree pair up rightly in any case.

    A ``folded`` study has no frequency above one half.
    """
    if between.compared and not between.exchanged:
        return {}
    suspects = {side: agreement for side, agreement in enumerate(to_panel) if agreement.exchanged}
    return suspects or ({int(folded[1] or not folded[0]): between} if between.exchanged else {})


def without_clashes(candidates: Candidates) -> Candidates:
    """Lose the variants whose two frequencies are those of opposite alleles."""
    return candidates.without(candidates.clashes(), CLASH)


def check_outcome_excerpt(audit: Audit, exposure: pd.DataFrame, outcome: Excerpt) -> None:
    """Refuse an outcome that was cut by its p-values. One that was extracted at the candidates is sound."""
    z: Floats = outcome.sample["z"].to_numpy()
    found: Rows = np.full(len(z), -1)
    if selection.lacks_small_z(z):
        found = Lookup(id_keys(as_text(exposure["snp"]))).find(id_keys(as_text(outcome.sample["snp"])))
    share = len(z) / outcome.file_rows
    selection.check_truncation(audit, outcome.study.name, z, found >= 0, len(exposure) * share, len(z))
