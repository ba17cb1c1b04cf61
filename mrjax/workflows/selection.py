"""Each method's instruments, chosen from a harmonised pair."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from mrjax.columns import TRAITS
from mrjax.errors import InputError
from mrjax.gwas.clump import Linkage, z_strength
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.pair import Pair
from mrjax.gwas.panel import Panel
from mrjax.gwas.quality import OUTSIZED, outsized
from mrjax.gwas.read import Gwas
from mrjax.methods.catalogue import Design

_ADJUST_ABOVE = 5e-6


@dataclass(frozen=True, eq=False)
class Selected:
    """Index variants with standardised effects. ``threshold`` is the one that MR-APSS should model."""

    table: pd.DataFrame
    threshold: float
    ledger: Ledger


def select_instruments(
    pair: Pair, designs: Iterable[Design], panel: Panel, window_kb: float, third: Gwas | None
) -> dict[Design, Selected]:
    """Clump once per design. The ``third`` GWAS, if any, ranks the variants for the designs that allow one."""
    variants = pair.variants
    own = z_strength(variants["z_exposure"].to_numpy())
    strengths = dict.fromkeys(designs, own)
    if third is not None:
        z = (
            third.variants.drop_duplicates("snp", keep=False)
            .set_index("snp")["z"]
            .reindex(variants["snp"])
            .to_numpy()
        )
        if np.isnan(z).all():
            raise InputError(f"{third.name} shares no variant with the exposure and the outcome.")
        other = z_strength(z)
        variants = variants.assign(pval_selection=10**-other)
        strengths |= {design: other for design in strengths if design.third_sample}

    wanted = np.logical_or.reduce([rank >= -np.log10(design.threshold) for design, rank in strengths.items()])
    linkage, selected = Linkage(variants, wanted, panel), {}
    for design, strength in strengths.items():
        step = f"instruments at p ≤ {design.threshold:g}, r² ≤ {design.r2:g}"
        step += " for MR-APSS" if design.background else ""
        excluded = {"absent from the selection GWAS": np.isnan(strength)}
        if design.background:
            excluded[OUTSIZED] = outsized(variants)
        clumps = linkage.clump(strength, design.threshold, design.r2, window_kb, step=step, excluded=excluded)
        table, threshold = standardise(clumps.index), design.threshold
        if strength is own:
            table = table.drop(columns="pval_selection", errors="ignore")
        if design.background and len(table):
            candidates = strength[(strength >= -np.log10(threshold)) & ~np.logical_or(*excluded.values())]
            threshold = adjusted_threshold(threshold, table["pvalue_exposure"].to_numpy(), 10**-candidates)
        selected[design] = Selected(table, threshold, clumps.ledger)
    return selected


def adjusted_threshold(threshold: float, index: np.ndarray, candidates: np.ndarray) -> float:
    """The published rule: clumping favours small p-values, so a loose threshold shrinks as their median does."""
    if threshold <= _ADJUST_ABOVE or np.median(index) >= np.median(candidates):
        return threshold
    return max(threshold * float(np.median(index) / np.median(candidates)), 1e-300)


def standardise(variants: pd.DataFrame) -> pd.DataFrame:
    """An instrument table whose effects are z/√n and whose errors are 1/√n."""
    columns = {name: variants[name] for name in ("snp", "chrom", "pos", "effect_allele", "other_allele")}
    for trait in TRAITS:
        z, n = variants[f"z_{trait}"], variants[f"n_{trait}"]
        columns[f"beta_{trait}"], columns[f"se_{trait}"] = z / np.sqrt(n), 1 / np.sqrt(n)
        columns[f"pvalue_{trait}"] = 2 * special.ndtr(-z.abs())
        columns[f"n_{trait}"], columns[f"eaf_{trait}"] = n, variants[f"eaf_{trait}"]
    optional = ("ld_score", "pval_selection", "n_clumped")
    return pd.DataFrame(columns | {name: variants[name] for name in optional if name in variants})
