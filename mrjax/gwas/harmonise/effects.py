"""Instrument tables in the files' own effects, which one constant per trait puts on the scale of SDs.

Dividing a trait's effects and errors by a constant only changes the units of an estimate. So a method gives
the same answer as on the files themselves, and its result is still in SDs per SD.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mrjax.gwas.harmonise.candidates import Candidates
from mrjax.gwas.harmonise.excerpt import Excerpt
from mrjax.gwas.io.cells import Floats
from mrjax.gwas.read.columns.effects import filled, typical
from mrjax.normal import p_of_z


class StudyEffects(NamedTuple):
    """One study's statistics at some variants."""

    beta: Floats
    se: Floats
    z: Floats
    n: Floats

    @classmethod
    def of(cls, variants: pd.DataFrame, role: str, study: Excerpt) -> "StudyEffects":
        """From a harmonised table. Where beta and se contradict z by more than their rounding, z decides."""
        beta, se, z, n = (variants[f"{name}_{role}"].to_numpy(float) for name in cls._fields)
        if not study.rounded:
            beta = np.where(np.isclose(beta, z * se, rtol=1e-9, atol=0), beta, z * se)
        return cls(beta, se, z, filled(n, study.typical_n))

    @property
    def spread(self) -> Floats:
        """se·√n, which is the trait's SD over the genotype's. A rounded se gives way to beta / z."""
        se = np.divide(self.beta, self.z, out=self.se.copy(), where=self.z * self.beta > 0)
        return se * np.sqrt(self.n)


def has_effects(study: Excerpt) -> bool:
    """False for a study that gives only z-scores."""
    return study.variants.empty or bool(study.variants["se"].notna().any())


def have_sample_sizes(*studies: Excerpt) -> bool:
    """Whether the studies' effects can be standardised."""
    return not any(math.isnan(study.typical_n) for study in studies)


def require_units(*studies: Excerpt) -> None:
    """Refuse studies that can neither be standardised nor be fitted in their own units."""
    if not have_sample_sizes(*studies) and not all(map(has_effects, studies)):
        for study in studies:
            study.study.require("n", "An analysis of a file with z-scores but no effects")


def can_estimate_effects(exposure: Excerpt, outcome: Excerpt) -> bool:
    """Whether an exposure with only z-scores can be given effects per allele, to go with the outcome's."""
    has_frequencies = any(study.variants["eaf"].notna().any() for study in (exposure, outcome))
    return not has_effects(exposure) and has_effects(outcome) and has_frequencies and exposure.typical_n > 0


def with_estimated_effects(candidates: Candidates, typical_n: float) -> Candidates:
    """Give the exposure effects in SDs per allele, from z, n and the frequency (Zhu et al. 2016)."""
    table = candidates.variants
    eaf, z = table["eaf_exposure"].fillna(table["eaf_outcome"]), table["z_exposure"]
    eaf = eaf.where((eaf > 0) & (eaf < 1))
    se = 1 / np.sqrt(2 * eaf * (1 - eaf) * (table["n_exposure"].fillna(typical_n) + z**2))
    estimated = replace(candidates, variants=table.assign(beta_exposure=z * se, se_exposure=se))
    return estimated.without(np.isnan(se + table["se_outcome"]).to_numpy(), "no effect size or frequency")


def effect_columns(
    statistics: Mapping[str, StudyEffects], *, standardised: bool
) -> tuple[dict[str, Floats], float]:
    """The columns of effects for each named trait, and the factor that takes β to the files' units.

    The first trait is the exposure and the second the outcome. If one of them all has only z-scores, every
    effect is z/√n, and the factor is NaN.
    """
    columns: dict[str, Floats] = {}
    if any(np.isnan(own.se).any() for own in statistics.values()):
        for name, own in statistics.items():
            columns |= {f"beta_{name}": own.z / np.sqrt(own.n), f"se_{name}": 1 / np.sqrt(own.n)}
        return columns, math.nan
    units = np.ones(len(statistics))
    if standardised:
        first, *_ = spreads = [own.spread for own in statistics.values()]
        units = typical(first) * np.array([typical(spread / first) for spread in spreads])
    for (name, own), unit in zip(statistics.items(), units, strict=True):
        columns |= {f"beta_{name}": own.beta / unit, f"se_{name}": own.se / unit}
    for name, own in statistics.items():
        columns |= {f"original_beta_{name}": own.beta, f"original_se_{name}": own.se}
    return columns, float(units[1] / units[0])


def instrument_table(
    variants: pd.DataFrame,
    exposure: Excerpt,
    outcome: Excerpt,
    others: Mapping[str, StudyEffects] | None = None,
    *,
    standardised: bool,
) -> tuple[pd.DataFrame, float]:
    """Harmonised variants as a table of instruments, and the factor that takes β to the files' units.

    ``others`` has further exposures' statistics, by the names of their columns.
    """
    statistics = {
        "exposure": StudyEffects.of(variants, "exposure", exposure),
        "outcome": StudyEffects.of(variants, "outcome", outcome),
    }
    effects, factor = effect_columns({**statistics, **(others or {})}, standardised=standardised)
    identity = ("snp", "chrom", "pos", "ld_score", "effect_allele", "other_allele")
    columns = {name: variants[name].array for name in identity if name in variants}
    columns |= {name: values for name, values in effects.items() if not name.startswith("original_")}
    columns |= {f"pvalue_{role}": p_of_z(own.z) for role, own in statistics.items()}
    columns |= {f"n_{role}": own.n for role, own in statistics.items()}
    columns |= {f"eaf_{role}": variants[f"eaf_{role}"].to_numpy() for role in statistics}
    columns |= effects | {name: variants[name].array for name in ("proxy", "proxy_r2") if name in variants}
    return pd.DataFrame(columns, copy=False), factor
