"""From the studies of one pair to what its methods are fitted to: checked, harmonised and selected."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mrjax.gwas.checks.audit import Audit, Finding, thinning
from mrjax.gwas.harmonise.candidates import (
    Candidates,
    check_candidates,
    check_outcome_excerpt,
    match_candidates,
    without_clashes,
)
from mrjax.gwas.harmonise.consistency import PLOTTED, Roles, plotted_frequencies
from mrjax.gwas.harmonise.effects import (
    can_estimate_effects,
    has_effects,
    have_sample_sizes,
    instrument_table,
    require_units,
    with_estimated_effects,
)
from mrjax.gwas.harmonise.pair import Pair, labelled, pair_up
from mrjax.gwas.harmonise.scales import PerTrait, Scales, find_scales, scales_of
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.read.snp_list import NOT_LISTED
from mrjax.gwas.reference.ldsc import Ldsc
from mrjax.gwas.reference.panel import Extract, Panel
from mrjax.runtime.memory import release_memory
from mrjax.workflows.pair.checking import checked_pair
from mrjax.workflows.pair.fitting import regress_for
from mrjax.workflows.pair.instruments.hits import HitSelector
from mrjax.workflows.pair.instruments.selection import InstrumentSet, Selector, candidate_rows
from mrjax.workflows.pair.plan import Plan
from mrjax.workflows.pair.reading import SITE_COLUMNS, LoadedStudy

AddProxies = Callable[[Candidates], Candidates]


@dataclass(frozen=True, eq=False)
class PairInputs:
    """All that one pair's fits need. ``pair`` is None unless both studies were laid along the genome."""

    outcome: LoadedStudy
    pair: Pair | None
    candidates: Candidates
    selected: dict[str, InstrumentSet]
    scales: Scales
    regression: Ldsc | None


class PairBuilder:
    """One exposure with its part of the panel, which is read once for any number of outcomes.

    ``sites`` and ``m`` are those of any ``ReferenceSites``, and ``third`` is a selection GWAS.
    """

    def __init__(
        self,
        exposure: LoadedStudy,
        plan: Plan,
        panel: Panel | Extract | None,
        sites: pd.DataFrame | None = None,
        m: float | None = None,
        third: LoadedStudy | None = None,
    ) -> None:
        if isinstance(panel, Panel):
            panel = panel.locate(variants_for_panel(exposure, plan, sites))
        self.exposure, self.plan, self.m = exposure, plan, m
        self.hits = HitSelector(exposure.excerpt, plan, panel, third.excerpt if third else None)
        self.genome = None
        if exposure.trait and panel and sites is not None:
            self.genome = Selector(sites, exposure.trait, plan, panel)

    def learn(self) -> dict[str, Any]:
        """What MR-APSS's clumping does, as for ``Selector.learn``."""
        return self.genome.learn(self.m) if self.genome and self.m else {}

    def build(
        self,
        outcome: LoadedStudy,
        audit: Audit,
        prevalence: PerTrait,
        case_share: PerTrait,
        add_proxies: AddProxies | None = None,
        *,
        always_regress: bool = False,
    ) -> PairInputs:
        """Check the outcome against the exposure, and choose every fit's instruments."""
        x, y, pair, selected = self.exposure.excerpt, outcome.excerpt, None, {}
        if not self.plan.as_given:
            for study in (x, y):
                if np.isnan(study.typical_n):
                    study.study.require("n", "Standardising the effects")
        if self.genome and outcome.trait:
            pair = pair_up(self.genome.sites, self.genome.exposure, outcome.trait)
            pair = checked_pair(audit, pair, self.genome.panel_sample)
            scales, selected = find_scales(pair, prevalence, case_share), self.genome.select(pair)
        else:
            check_outcome_excerpt(audit, x.variants, y)
            scales = scales_of(x, y, prevalence, case_share, standardised=have_sample_sizes(x, y))
        candidates = self.match(outcome, audit, checked=pair is not None)
        release_memory(len(x.variants))
        if add_proxies:
            candidates = add_proxies(candidates)
        if self.plan.as_given:
            self.hits.check_independence(audit)
        if self.plan.as_given and can_estimate_effects(x, y):
            candidates = with_estimated_effects(candidates, x.typical_n)
            scales = replace(scales, exposure_scale="sd")
        else:
            require_units(x, y)

        def tabulate(rows: np.ndarray) -> tuple[pd.DataFrame, float]:
            return instrument_table(candidates.variants.iloc[rows], x, y, standardised=scales.standardised)

        on_hits = self.hits.select(candidates, tabulate)
        scales = replace(scales, by_method={name: own.file_units for name, own in on_hits.items()})
        if not pair and on_hits:
            scales = replace(scales, file_units=next(iter(on_hits.values())).file_units)
        regresses = always_regress or self.plan.needs("background") or self.plan.needs("overlap")
        regression = regress_for(self.plan, pair, self.m) if pair and self.m and regresses else None
        selected = {name: (selected | on_hits)[name] for name in self.plan.fits}
        return PairInputs(outcome, pair, candidates, selected, scales, regression)

    def match(
        self, other: LoadedStudy, audit: Audit, *, checked: bool, roles: Roles = ("exposure", "outcome")
    ) -> Candidates:
        """The exposure's candidates in another study. It is checked there, unless it was along the genome."""
        x, y, palindromes = self.exposure.excerpt, other.excerpt, self.plan.palindromes
        trusted = not any(map(_doubts_frequencies, audit.findings)) and "alleles" not in audit.accept
        if checked and not trusted and palindromes == "infer":
            palindromes = "drop"
        candidates = match_candidates(
            x.variants, y, palindromes, check_signs=not checked and roles[1] is not None
        )
        if not checked:
            trusted = check_candidates(audit, candidates, (x, y), self.hits.panel_frequencies, roles)
        if self.plan.only_listed and "ld_score" in x.variants:
            candidates = candidates.without(x.variants["ld_score"].isna().to_numpy(), NOT_LISTED)
        if has_effects(x) and has_effects(y):
            errors = candidates.variants[["se_exposure", "se_outcome"]].to_numpy()
            candidates = candidates.without(np.isnan(errors).any(axis=1), "no effect size")
        return without_clashes(candidates) if trusted else candidates

    def ledger(self, inputs: PairInputs) -> Ledger:
        """The account of both studies' variants, up to each set of instruments."""
        studies = {"exposure": self.exposure, "outcome": inputs.outcome}
        read = [labelled(study.excerpt.study.ledger, role) for role, study in studies.items()]
        later = [inputs.regression, *dict.fromkeys(inputs.selected.values())]
        start = inputs.pair.ledger if inputs.pair else read[0] + read[1]
        return sum((part.ledger for part in later if part), start)

    def frequencies(self, inputs: PairInputs) -> pd.DataFrame:
        """The ``frequencies`` of ``StudyChecks``."""
        if inputs.pair and self.genome:
            return plotted_frequencies(inputs.pair, self.genome.panel_sample)
        rows, panel = inputs.candidates.variants, self.hits.panel_frequencies
        columns = {"exposure": rows["eaf_exposure"], "outcome": rows["eaf_outcome"]}
        table = pd.DataFrame(columns | {"panel": panel.eaf if panel else np.nan})
        return table.iloc[thinning(len(table), PLOTTED)]


def variants_for_panel(exposure: LoadedStudy, plan: Plan, sites: pd.DataFrame | None) -> pd.DataFrame:
    """The variants whose genotypes an exposure's checks, clumping and learning may need."""
    tables = [exposure.excerpt.variants[SITE_COLUMNS]]
    if exposure.trait and sites is not None:
        tables.append(sites[SITE_COLUMNS].iloc[candidate_rows(exposure.trait, plan)])
    return pd.concat(tables, ignore_index=True)


def _doubts_frequencies(finding: Finding) -> bool:
    """Whether a study was let through although its frequencies are not those of its effect alleles."""
    return (
        finding.result == "accepted"
        if finding.check == "ancestry"
        else (finding.check, finding.result) == ("alleles", "noted")
    )
