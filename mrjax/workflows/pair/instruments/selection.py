"""The instruments of the methods that model the whole genome, chosen from a pair that is laid along it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.gwas.harmonise.consistency import PanelSample, sample_rows
from mrjax.gwas.harmonise.pair import OUTSIZED, Pair, pair_up
from mrjax.gwas.harmonise.trait import ABSENT, Trait, chi2_limit
from mrjax.gwas.ledger import Ledger, sift
from mrjax.gwas.reference.clump import Linkage
from mrjax.gwas.reference.ld_matrix import INDEPENDENT_R2, instrument_ld
from mrjax.gwas.reference.ldsc import regress
from mrjax.gwas.reference.panel import Extract, Panel
from mrjax.methods.base import InstrumentRule
from mrjax.normal import p_of_z, z_of_p
from mrjax.workflows.pair.instruments.learning import (
    Clumping,
    learn_selection,
    panel_regions,
    region_rows,
    runs_in_panel,
)
from mrjax.workflows.pair.plan import Plan, PlannedFit

_ADJUST_ABOVE = 5e-6
_MAX_CORRELATED = 5000
# Pairs in LD this strong must have z-scores of matching sign. So many people are enough to find them.
_TIGHT_R2, _PEOPLE_FOR_SIGNS = 0.8, 512


@dataclass(frozen=True, eq=False)
class InstrumentSet:
    """Instruments, their ``rows`` among those to choose from, and the adjusted ``threshold`` for MR-APSS.

    ``ld`` computes their LD matrix, and their largest r² if it is beyond chance. It is None for instruments
    that are taken as given. ``file_units`` takes β to the files' units, if the table has their own effects.
    """

    table: pd.DataFrame
    rows: np.ndarray
    threshold: float
    ledger: Ledger
    ld: Callable[[], tuple[np.ndarray, float]] | None
    file_units: float = math.nan

    def ld_options(self, fit: PlannedFit) -> dict[str, np.ndarray]:
        """What a method needs if loose clumping may have left its instruments correlated.

        A method that takes LD gets the panel's, and any other raises an ``InputError`` if they are.
        A method's own default r² is its published design, which stands.
        """
        name, r2, allowed = fit.method.spec.name, fit.rule.r2, max(INDEPENDENT_R2, fit.method.spec.rule.r2)
        if "ld" in fit.method.spec.needs:
            allowed = INDEPENDENT_R2
        if not self.ld or r2 <= allowed or len(self.table) < 2 or "ld" in fit.options:
            return {}
        remedy = f"Clump at an r2 of {allowed:g} or less (--set {name}.r2={allowed:g})"
        if len(self.table) > _MAX_CORRELATED:
            raise InputError(
                f"Clumping at r² ≤ {r2:g} left {len(self.table):,} instruments, and LD can be allowed "
                f"for among at most {_MAX_CORRELATED:,}. {remedy}."
            )
        matrix, largest = self.ld()
        if fit.needs("ld"):
            return {"ld": matrix}
        if largest > allowed:
            raise InputError(
                f"{name} needs independent instruments, but clumping at r² ≤ {r2:g} left some correlated at "
                f"r² = {largest:.2f}. {remedy}, or use ivw or egger, which take LD from the panel."
            )
        return {}


class Selector:
    """Chooses an exposure's instruments for any outcome and several rules, from one reading of the panel."""

    def __init__(
        self,
        sites: pd.DataFrame,
        exposure: Trait,
        plan: Plan,
        panel: Panel | Extract,
    ) -> None:
        self.sites, self.exposure, self.plan = sites, exposure, plan
        self.rows = candidate_rows(exposure, plan)
        self.linkage = Linkage(exposure.named(sites, self.rows), panel)

    @cached_property
    def panel_sample(self) -> PanelSample:
        """What the checks of the studies need from the panel."""
        rows, linkage = np.searchsorted(self.rows, sample_rows(self.exposure)), self.linkage
        rows = rows[linkage.sign[rows] != 0]
        dosages = linkage.standardised(rows, max_people=_PEOPLE_FOR_SIGNS)
        r = np.einsum("ij,ij->i", dosages[:-1], dosages[1:])
        first, sites = np.flatnonzero(r**2 > _TIGHT_R2), self.rows[rows]
        linked = sites[np.stack([first, first + 1])]
        return PanelSample(sites, linkage.frequencies(rows), linkage.people, linked, r[first])

    def select(self, pair: Pair) -> dict[str, InstrumentSet]:
        """The instruments of each of the plan's ``fits_on_genome``. Those with the same rule share them."""
        rules = {name: fit.rule for name, fit in self.plan.fits_on_genome.items()}
        selected = {rule: self._select(pair, rule) for rule in dict.fromkeys(rules.values())}
        return {name: selected[rule] for name, rule in rules.items()}

    def _select(self, pair: Pair, rule: InstrumentRule) -> InstrumentSet:
        reasons = {"": ~pair.shared, OUTSIZED: pair.outsized & rule.models_background}
        usable, dropped = sift(len(pair.sign), reasons)
        shared, strength = len(usable) - dropped.pop(""), np.abs(self.exposure.z[self.rows])
        significant = strength >= z_of_p(rule.threshold)
        among = usable[self.rows] & significant
        dropped[f"p above {rule.threshold:g}"] = int(np.count_nonzero(usable) - np.count_nonzero(among))

        # The flanks of a peak that is over the cap carry the same signal, so they go with it.
        over_cap = self.exposure.outsized[self.rows] | pair.outsized[self.rows]
        capped = over_cap & significant & rule.models_background
        index, sizes, among, clumped = self.linkage.clump(
            strength, among, rule.r2, self.plan.window_kb, capped=capped, merge=True
        )
        table, threshold = pair.table(self.rows[index]).assign(n_clumped=sizes), rule.threshold
        if rule.models_background and len(index):
            threshold = adjusted_threshold(threshold, p_of_z(strength[index]), p_of_z(strength[among]))
        whose = "MR-APSS " if rule.models_background else ""
        step = f"{whose}instruments at p ≤ {rule.threshold:g}, r² ≤ {rule.r2:g}"
        ledger = Ledger().step(step, shared, dropped | clumped)
        ld = cache(partial(instrument_ld, self.linkage.of(index), np.arange(len(index))))
        return InstrumentSet(table, self.rows[index], threshold, ledger, ld)

    def learn(self, m: float) -> dict[str, Any]:
        """What MR-APSS's clumping does, from the exposure alone, as fields of a ``Background``."""
        if (rule := self.plan.learned_rule) is None:
            return {}
        exposure = self.exposure
        runs = runs_in_panel(self.linkage, [np.searchsorted(self.rows, run) for run in region_rows(exposure)])
        if not runs:
            warn("The panel covers too little of the genome to learn the selection from, so κ is 1.")
            return {}
        alone, n = regress(pair_up(self.sites, exposure, exposure), m).background, exposure.typical_n
        clumping = Clumping(z_of_p(rule.threshold), chi2_limit(n) ** 0.5, rule.r2, self.plan.window_kb)
        regions = panel_regions(self.linkage, runs)
        with progress.task("Learning what clumping selects"):
            learned = learn_selection(regions, n * alone.omega[0, 0], alone.c[0, 0], clumping, self.plan.seed)
        return {"learned": learned, "kappa": None if learned else 0}


def candidate_rows(exposure: Trait, plan: Plan) -> np.ndarray:
    """The sites whose genotypes the checks, clumping and learning may need, whatever the outcome."""
    wanted = np.zeros(len(exposure.z), bool)
    wanted[sample_rows(exposure)] = True
    if thresholds := [fit.rule.threshold for fit in plan.fits_on_genome.values()]:
        wanted |= np.abs(exposure.z) >= z_of_p(max(thresholds))
    if plan.learned_rule:
        wanted[np.concatenate(region_rows(exposure))] = True
    return np.flatnonzero(wanted & (exposure.alleles != ABSENT))


def adjusted_threshold(threshold: float, index: np.ndarray, candidates: np.ndarray) -> float:
    """The published rule: clumping favours small p-values, so a loose threshold follows their median."""
    if threshold <= _ADJUST_ABOVE or np.median(index) >= np.median(candidates):
        return threshold
    return threshold * float(np.median(index) / np.median(candidates))
