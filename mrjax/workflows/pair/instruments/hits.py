"""The instruments of the methods that fit the files' own effects: a list as given, or the clumped hits."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd

from mrjax.errors import warn
from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.checks.frequencies import Frequencies, minor
from mrjax.gwas.harmonise.candidates import Candidates
from mrjax.gwas.harmonise.excerpt import Excerpt
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.reference.clump import Linkage
from mrjax.gwas.reference.ld_matrix import instrument_ld, strongest_link
from mrjax.gwas.reference.panel import Extract
from mrjax.methods.base import InstrumentRule
from mrjax.normal import p_of_z, z_of_p
from mrjax.workflows.pair.instruments.selection import InstrumentSet
from mrjax.workflows.pair.plan import Plan

Tabulate = Callable[[np.ndarray], tuple[pd.DataFrame, float]]
"""Makes the instrument table of some candidates, with the factor that takes β to the files' units."""

# Published lists are seldom pruned more loosely than this.
_LOOSEST_R2 = 0.1


class HitSelector:
    """Chooses among the variants of an exposure's excerpt, for any outcome.

    The ``third`` GWAS's hits, if any, rank them for the rules that allow one.
    """

    def __init__(
        self, exposure: Excerpt, plan: Plan, panel: Extract | None, third: Excerpt | None = None
    ) -> None:
        self.exposure, self.plan, self.panel = exposure, plan, panel
        self.strength, self.third_strength = np.abs(exposure.variants["z"].to_numpy()), None
        if third:
            strongest = third.variants["z"].abs().groupby(third.variants["snp"]).max()
            self.third_strength = exposure.variants["snp"].map(strongest).fillna(0).to_numpy(float)

    @cached_property
    def linkage(self) -> Linkage:
        assert self.panel
        return Linkage(self.exposure.variants, self.panel)

    @cached_property
    def panel_frequencies(self) -> Frequencies | None:
        """The panel's frequencies of the exposure's effect alleles, if there is a panel."""
        if not self.panel or self.exposure.variants.empty:
            return None
        rows, eaf = np.flatnonzero(self.linkage.sign), np.full(len(self.strength), np.nan)
        eaf[rows] = self.linkage.frequencies(rows)
        return Frequencies("the panel", eaf, minor(eaf), self.linkage.people)

    def select(
        self,
        candidates: Candidates,
        tabulate: Tabulate,
        others: np.ndarray | None = None,
        plan: Plan | None = None,
    ) -> dict[str, InstrumentSet]:
        """The instruments of each fit. ``others`` is each variant's strongest |z| in further exposures."""
        fits = (plan or self.plan).fits_on_hits
        if self.plan.as_given:
            return dict.fromkeys(fits, self._as_given(candidates, tabulate))
        selected = {
            rule: self._clumped(candidates, tabulate, rule, others)
            for rule in dict.fromkeys(fit.rule for fit in fits.values())
        }
        return {name: selected[fit.rule] for name, fit in fits.items()}

    def check_independence(self, audit: Audit) -> None:
        """Say so if the panel shows that instruments which are taken as given are in LD."""
        if not self.panel:
            return
        r2, first, second = self._strongest_link
        name, snp = self.exposure.study.name, self.exposure.variants["snp"]
        if r2 <= _LOOSEST_R2:
            audit.record(
                "independence", name, f"No two instruments in the panel have an r² above {_LOOSEST_R2}."
            )
            return
        detail = (
            f"The instruments are not independent: {snp[first]} and {snp[second]} have r² = {r2:.2f} in the "
            "panel, so the intervals are too narrow. Without as_given (--as-given), they are clumped."
        )
        warn(detail)
        audit.record("independence", name, detail, "noted")

    @cached_property
    def _strongest_link(self) -> tuple[float, int, int]:
        return strongest_link(self.linkage)

    def _as_given(self, candidates: Candidates, tabulate: Tabulate) -> InstrumentSet:
        rows, everything = np.flatnonzero(candidates.usable), np.ones(len(self.strength), bool)
        changed: Mapping[str, int] = candidates.changed
        ledger = Ledger().step(
            "instruments as given", len(everything), candidates.dropped(everything), changed
        )
        table, factor = tabulate(rows)
        return InstrumentSet(table, rows, 1, ledger, None, factor)

    def _clumped(
        self, candidates: Candidates, tabulate: Tabulate, rule: InstrumentRule, others: np.ndarray | None
    ) -> InstrumentSet:
        by_third = self.third_strength is not None and rule.third_sample
        strength = self.third_strength if self.third_strength is not None and by_third else self.strength
        if others is not None:
            strength = np.fmax(strength, others)
        significant, total = strength >= z_of_p(rule.threshold), self.exposure.file_rows
        dropped = {
            f"p above {rule.threshold:g}": total - int(significant.sum()),
            **candidates.dropped(significant),
        }
        index, sizes, _, clumped = self.linkage.clump(
            strength, significant & candidates.usable, rule.r2, self.plan.window_kb, merge=True
        )
        table, factor = tabulate(index)
        table["n_clumped"] = sizes
        if by_third and others is None:
            table["pval_selection"] = p_of_z(strength[index])
        step = f"instruments at p ≤ {rule.threshold:g}, r² ≤ {rule.r2:g}"
        ld = cache(partial(instrument_ld, self.linkage.of(index), np.arange(len(index))))
        return InstrumentSet(
            table, index, rule.threshold, Ledger().step(step, total, dropped | clumped), ld, factor
        )
