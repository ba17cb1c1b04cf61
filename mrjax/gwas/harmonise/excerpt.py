"""A few variants of a study, with their own effects and none of MR-APSS's filters: hits, or a look-up."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mrjax.frames import TEXT
from mrjax.gwas.checks.audit import Audit, Finding, thinning
from mrjax.gwas.harmonise.trait import (
    UNCLEAR,
    Trait,
    allele_exchange,
    check_precision,
    minor_frequency,
    sample_sizes,
)
from mrjax.gwas.io.cells import Mask
from mrjax.gwas.read.columns.effects import typical
from mrjax.gwas.read.columns.rounding import PRINTED_SE
from mrjax.gwas.read.snp_list import Listed
from mrjax.gwas.study import Gwas

_SAMPLE_KEPT = 2000


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Some variants of a study, in ``study.variants``, and what its other variants show.

    Attributes
    ----------
    layout, variance, findings
        As for a ``Trait``.
    sample
        The columns snp and z of evenly spaced variants of the whole study.
    file_rows
        How many usable variants the whole study has.
    typical_n
        The median sample size, or NaN if the study has none.
    rounded
        Whether beta and se, which are as the file prints them, have too few digits to give z.
    """

    study: Gwas
    layout: str
    variance: float
    findings: tuple[Finding, ...]
    sample: pd.DataFrame
    file_rows: int
    typical_n: float
    full_precision: float | None = None
    rounded: bool = False

    @property
    def variants(self) -> pd.DataFrame:
        return self.study.variants

    def with_variants(self, variants: pd.DataFrame) -> "Excerpt":
        """The same study, with other rows of its file."""
        variants = variants.assign(n=sample_sizes(variants, self.full_precision)).reset_index(drop=True)
        if rounded := PRINTED_SE in variants:
            variants["se"] = variants.pop(PRINTED_SE)
        return replace(self, study=replace(self.study, variants=variants), rounded=self.rounded or rounded)


def make_excerpt(
    listed: Listed,
    rows: Mask | slice,
    accept: tuple[str, ...],
    trait: Trait | None = None,
    *,
    needs_n: bool = True,
) -> Excerpt:
    """Some ``rows`` of a study. It is checked on its sample, unless it was as a genome-wide ``trait``."""
    gwas, sample, audit = listed.gwas, listed.sample, Audit(accept)
    if trait:
        full, variance, layout, typical_n = (
            trait.full_precision,
            trait.variance,
            trait.layout,
            trait.typical_n,
        )
    else:
        full, variance, remarks = check_precision(audit, gwas, sample, needs_n=needs_n)
        layout = replace(gwas, remarks=gwas.remarks + remarks).describe()
        typical_n = typical(sample_sizes(sample, full))
    steps = gwas.ledger.steps
    file_rows = steps[-1].read if steps and steps[-1].name.startswith("cut ") else len(gwas.variants)
    found = Excerpt(
        gwas,
        layout,
        variance,
        tuple(audit.findings),
        sample[["snp", "z"]].iloc[thinning(len(sample), _SAMPLE_KEPT)],
        file_rows,
        typical_n,
        full,
    )
    return found.with_variants(gwas.variants[rows])


def excerpt_with_effects_for(excerpt: Excerpt, effects_for: str, reference: np.ndarray) -> Excerpt:
    """An excerpt after its ``allele_exchange``. The variants that this loses join the ``unusable`` ones."""
    rows, study = excerpt.variants, excerpt.study
    keep, exchanged, eaf, ledger, finding = allele_exchange(
        study, effects_for, np.ones(len(rows), bool), rows["eaf"].to_numpy(), minor_frequency(rows), reference
    )
    effect, other = (rows[name].astype(TEXT) for name in ("effect_allele", "other_allele"))
    variants = rows.assign(
        effect_allele=other.where(exchanged, effect), other_allele=effect.where(exchanged, other), eaf=eaf
    )
    unusable = (*study.unusable, *((snp, UNCLEAR) for snp in rows["snp"][~keep]))
    study = replace(study, variants=variants[keep].reset_index(drop=True), ledger=ledger, unusable=unusable)
    return replace(excerpt, study=study, findings=(*excerpt.findings, finding))
