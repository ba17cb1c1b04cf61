"""Each method's instruments, chosen from a harmonised pair."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.background import Background
from mrjax.errors import FitWarning
from mrjax.gwas.clump import Linkage
from mrjax.gwas.ldsc import regress
from mrjax.gwas.ledger import Ledger, sift
from mrjax.gwas.pair import OUTSIZED, Pair, pair_up
from mrjax.gwas.panel import Panel
from mrjax.gwas.trait import ABSENT, Trait, chi2_limit
from mrjax.methods.catalogue import Design
from mrjax.normal import p_of_z, z_of_p
from mrjax.workflows.learning import Clumping, learn_selection, panel_regions, region_rows, runs_in_panel

_ADJUST_ABOVE = 5e-6


@dataclass(frozen=True, eq=False)
class Selected:
    """Index variants, their ``rows`` among the pair's sites, and the adjusted ``threshold`` for MR-APSS."""

    table: pd.DataFrame
    rows: np.ndarray
    threshold: float
    ledger: Ledger


class Selector:
    """Chooses instruments for several designs, from one reading of the panel.

    The ``third`` GWAS, if any, ranks the variants for the designs that allow one.
    """

    def __init__(
        self, pair: Pair, designs: Iterable[Design], panel: Panel, window_kb: float, third: Trait | None
    ) -> None:
        self.pair, self.window_kb = pair, window_kb
        self.rankers = {
            design: third if third and design.third_sample else pair.exposure for design in designs
        }
        self.sifted = {design: _candidates(pair, design, ranker) for design, ranker in self.rankers.items()}
        self.runs = (
            region_rows(pair.exposure) if any(design.models_background for design in self.rankers) else []
        )
        wanted = np.zeros(len(pair.sign), bool)
        for rows in (*(passes for passes, _ in self.sifted.values()), *self.runs):
            wanted[rows] = True
        self.rows = np.flatnonzero(wanted)
        self.linkage = Linkage(pair.table(self.rows), panel)

    def select(self, design: Design) -> Selected:
        ranker, (passes, dropped) = self.rankers[design], self.sifted[design]
        strength, among = np.abs(ranker.z[self.rows]), passes[self.rows]
        index, sizes, clumped = self.linkage.clump(strength, among, design.r2, self.window_kb)
        table = self.linkage.variants.iloc[index].assign(n_clumped=sizes).reset_index(drop=True)
        pvalues, threshold = p_of_z(strength), design.threshold
        if ranker is not self.pair.exposure:
            table["pval_selection"] = pvalues[index]
        if design.models_background and len(index):
            threshold = adjusted_threshold(threshold, pvalues[index], pvalues[among])
        whose = "MR-APSS " if design.models_background else ""
        step = f"{whose}instruments at p ≤ {design.threshold:g}, r² ≤ {design.r2:g}"
        return Selected(
            table, self.rows[index], threshold, Ledger().step(step, self.pair.shared.sum(), dropped | clumped)
        )

    def learned(self, design: Design, background: Background, m: float, seed: int) -> Background:
        """The background with what this design's clumping does to it, as learned from the exposure alone."""
        runs = runs_in_panel(self.linkage, [np.searchsorted(self.rows, run) for run in self.runs])
        if not runs:
            message = "The panel covers too little of the genome to learn the selection from, so κ is 1."
            warnings.warn(message, FitWarning, stacklevel=2)
            return background
        exposure = self.pair.exposure
        alone, n = regress(pair_up(self.pair.sites, exposure, exposure), m).background, exposure.typical_n
        clumping = Clumping(z_of_p(design.threshold), chi2_limit(n) ** 0.5, design.r2, self.window_kb)
        regions = panel_regions(self.linkage, runs)
        with progress.task("Learning what clumping selects"):
            learned = learn_selection(regions, n * alone.omega[0, 0], alone.c[0, 0], clumping, seed)
        return replace(background, learned=learned, kappa=None if learned else 0)


def adjusted_threshold(threshold: float, index: np.ndarray, candidates: np.ndarray) -> float:
    """The published rule: clumping favours small p-values, so a loose threshold follows their median."""
    if threshold <= _ADJUST_ABOVE or np.median(index) >= np.median(candidates):
        return threshold
    return threshold * float(np.median(index) / np.median(candidates))


def _candidates(pair: Pair, design: Design, ranker: Trait) -> tuple[np.ndarray, dict[str, int]]:
    """The sites that go to clumping, and the count of the other shared ones by reason."""
    reasons = {
        "": ~pair.shared,
        "absent from the selection GWAS": ranker.alleles == ABSENT,
        OUTSIZED: pair.outsized & design.models_background,
        f"p above {design.threshold:g}": np.abs(ranker.z) < z_of_p(design.threshold),
    }
    passes, dropped = sift(len(pair.sign), reasons)
    del dropped[""]
    return passes, dropped
