"""One region's harmonised variants and LD, taken to estimates, signals and a verdict."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mrjax.columns import EFFECTS, TRAITS
from mrjax.errors import TooFewInstruments, warn
from mrjax.gwas.io.cells import Floats, Mask, Rows
from mrjax.kernels.base import Effects
from mrjax.kernels.region.ld import LowRank, between, padded_size
from mrjax.methods.base import AnyMethod
from mrjax.methods.batch import prepare, solve
from mrjax.methods.classic.regression import ivw, wald_ratio
from mrjax.methods.ld import padded_ld
from mrjax.methods.region.coloc import ColocResult, Priors, compare, compare_signals, single_variant_evidence
from mrjax.methods.region.pcgmm import pcgmm
from mrjax.methods.region.signals import FineMap, check_against_ld, fine_map, ld_variance
from mrjax.methods.region.variants import best_variant
from mrjax.methods.region.verdict import SHARED_H4, SIGNIFICANT, Slopes, Verdict, judge, signal_slopes
from mrjax.methods.result import Result, Unfitted
from mrjax.normal import p_of_z, z_of_p
from mrjax.options import number, p_threshold
from mrjax.status import Status

METHODS: dict[str, AnyMethod] = {"ivw": ivw, "wald_ratio": wald_ratio, "pcgmm": pcgmm}
MIN_VARIANTS = 20
# A small panel's LD cannot carry more instruments than this, and more would add little.
_MAX_INSTRUMENTS = 50
# An instrument needs this z-score given the stronger ones.
_CONDITIONAL_Z = 3.5
# A lead variant that the panel lacks is beyond fine-mapping if its χ² exceeds all of the panel's by this.
_UNTAGGED_CHI2 = 6


class CisSettings(NamedTuple):
    """The p-value and r² that choose IVW's instruments, the priors of colocalisation, and the methods."""

    threshold: float = 5e-8
    r2: float = 0.3
    priors: Priors = Priors()
    methods: tuple[str, ...] = tuple(METHODS)

    @classmethod
    def checked(
        cls,
        threshold: float = 5e-8,
        r2: float = 0.3,
        p1: float = 1e-4,
        p2: float = 1e-4,
        p12: float | None = None,
    ) -> "CisSettings":
        return cls(p_threshold("threshold", threshold), number("r2", r2, 0, 1), Priors.checked(p1, p2, p12))


class RegionData(NamedTuple):
    """A region's variants in genome order. Arrays of statistics have a row for each trait.

    Attributes
    ----------
    effects
        The effects in the units of the estimates.
    prior_se, prior_sd, n
        For each trait: the standard errors in its own units; its SD in those, or None for log odds; and its
        sample size, or NaN.
    in_panel, dosages, people
        Which variants the panel has, their standardised dosages, and the size of the panel.
    """

    names: Any
    effects: Effects
    prior_se: Floats
    prior_sd: tuple[float | None, float | None]
    n: tuple[float, float]
    in_panel: Mask
    dosages: Floats
    people: int


@dataclass(frozen=True, eq=False)
class RegionFit:
    """``mapped`` has the rows that were fine-mapped, to which ``fine_maps`` and ``ld`` refer.

    ``hits`` has the rows of the exposure's signals, and ``reason`` adds to the verdict's status.
    """

    results: dict[str, Result]
    verdict: Verdict
    reason: str
    coloc: ColocResult
    fine_maps: list[FineMap]
    hits: list[int]
    slopes: Slopes
    lead: int
    mapped: Rows
    ld: LowRank
    contradicts: Mask
    is_exact: bool

    def summary(self) -> dict[str, Any]:
        """The columns that every row of the results shares."""
        pair = self.verdict.decisive
        posterior = self.coloc.priors.posterior(pair.evidence, pair.method)
        return {
            "lead_snp": self.coloc.names[self.lead],
            "coloc_method": pair.method,
            "h3": posterior[3],
            "h4": posterior[4],
            "signals_exposure": len(self.fine_maps[0].signals),
            "signals_outcome": len(self.fine_maps[1].signals),
            "signals_q_pvalue": self.slopes.pvalue,
            "n_variants": len(self.contradicts),
            "n_in_panel": len(self.mapped) + int(self.contradicts.sum()),
            "n_flipped": int(self.contradicts.sum()),
        }


def fit_region(data: RegionData, settings: CisSettings) -> RegionFit:
    """Check the alleles against LD, fine-map both traits, estimate the effect, and judge each estimate."""
    x, se_x, y, se_y = map(np.asarray, data.effects[:4])
    z, ranks = np.array([x / se_x, y / se_y]), np.arange(float(len(x)))
    mapped, ld, contradicts = np.flatnonzero(data.in_panel), LowRank(data.dosages), np.zeros(len(x), bool)
    check = check_against_ld(z[:, mapped], padded := padded_ld(ld, padded_size(len(mapped))))
    is_exact = check.is_exact
    if check.contradicts.any():
        contradicts[mapped[check.contradicts]] = True
        mapped, ld = mapped[~check.contradicts], LowRank(data.dosages[~check.contradicts])
        is_exact = check_against_ld(z[:, mapped], padded := padded_ld(ld, padded_size(len(mapped)))).is_exact
        listed = ", ".join(data.names[contradicts][:10]) + ", …" * bool(contradicts.sum() > 10)
        warn(f"Left out, as z contradicts the neighbours' and the alleles may be flipped: {listed}.")
    panel_sizes = [None if exact else data.people for exact in is_exact]
    maps = [fine_map(z[i, mapped], padded, ranks[mapped], data.n[i], panel_sizes[i]) for i in range(2)]

    # One causal variant needs no LD, so the variants that the panel lacks count too.
    kept = np.flatnonzero(~contradicts)
    single = [single_variant_evidence(z[i, kept], data.prior_se[i, kept], data.prior_sd[i]) for i in range(2)]
    abf = compare("abf", single[0], single[1], ranks[kept])
    abf = abf._replace(hit_exposure=kept[abf.hit_exposure], hit_outcome=kept[abf.hit_outcome])
    pairs, lead = compare_signals(maps[0], maps[1], mapped), int(kept[best_variant(z[0, kept] ** 2, kept)])
    shared = {
        pair.hit_outcome
        for pair in pairs
        if settings.priors.posterior(pair.evidence, "susie")[4] >= SHARED_H4
    }
    hits, direct = ([signal.hit for signal in found.signals] for found in maps)
    in_panel = Effects._make(column[mapped] for column in data.effects)
    slopes = signal_slopes(in_panel, ld, hits, [hit for hit in direct if mapped[hit] not in shared])

    # Where the panel lacks a lead variant, SuSiE sees only its tags, which may be the other trait's cause.
    strongest, strongest_mapped = (np.max(z[:, rows] ** 2, axis=1) for rows in (kept, mapped))
    is_untagged = (strongest > strongest_mapped + _UNTAGGED_CHI2) & (strongest > z_of_p(1e-5) ** 2)
    comparisons = pairs if pairs and not is_untagged.any() else [abf]
    verdict = judge(comparisons, settings.priors, mapped[hits].tolist(), slopes)
    is_mismatched = check.unresolved or _has_scrambled_signs(z[:, mapped], ld)
    finding, reason = _obstacle(z, lead, len(mapped), is_mismatched, maps, settings.threshold)
    if finding is not None:
        verdict = verdict._replace(finding=finding)
    elif is_untagged.any():
        whose = " and the ".join(np.array(TRAITS)[is_untagged])
        warn(f"The panel lacks the lead variant of the {whose}, so the verdict assumes one causal variant.")

    table = pd.DataFrame(
        {"snp": data.names, **dict(zip(EFFECTS, (x, se_x, y, se_y), strict=True))}, copy=False
    )
    if finding == Status.NO_SIGNAL:
        error = TooFewInstruments(reason)
        failed = (Unfitted.because(error, name, None, METHODS[name].spec.label) for name in settings.methods)
        results: list[Result] = [replace(result, status=Status.NO_SIGNAL.word) for result in failed]
    else:
        estimates = _estimates(table, z[0], lead, mapped, ld, panel_sizes[0], settings)
        results = [replace(result, status=verdict.status_of(result)) for result in estimates]
    return RegionFit(
        {result.method: result for result in results},
        verdict,
        reason,
        ColocResult([abf, *pairs], data.names, settings.priors),
        maps,
        mapped[hits].tolist(),
        slopes,
        lead,
        mapped,
        ld,
        contradicts,
        bool(is_exact.all()),
    )


def _has_scrambled_signs(z: Floats, ld: LowRank) -> bool:
    """Whether neighbours in tight LD often have the wrong signs. Many flips hide each other."""
    wrong = pairs = np.zeros(len(z), int)
    for lag in (1, 2, 3):
        r, first, second = np.einsum("ij,ij->i", ld.factor[lag:], ld.factor[:-lag]), z[:, lag:], z[:, :-lag]
        is_clear = (np.abs(r) > 0.8) & (np.minimum(np.abs(first), np.abs(second)) > 1)
        pairs, wrong = pairs + is_clear.sum(axis=1), wrong + (is_clear & (r * first * second < 0)).sum(axis=1)
    # One flipped variant is in up to six of the pairs.
    return bool(np.any((wrong > 6) & (wrong > 0.2 * pairs)))


def _obstacle(
    z: Floats, lead: int, mapped: int, is_mismatched: bool, maps: list[FineMap], threshold: float
) -> tuple[Status | None, str]:
    """What rules out a verdict on colocalisation, if anything does."""
    if abs(z[0, lead]) < z_of_p(threshold):
        best = p_of_z(z[0, lead])
        return Status.NO_SIGNAL, f"The exposure's smallest p-value is {best:.2g}, above {threshold:g}."
    if mapped < MIN_VARIANTS:
        return Status.TOO_FEW_VARIANTS, (
            f"The studies share {z.shape[1]:,} variant{'s' * (z.shape[1] > 1)}, of which the panel has "
            f"{mapped}. At least {MIN_VARIANTS} are needed."
        )
    if np.abs(z[0]).min() > z_of_p(SIGNIFICANT):
        return Status.TOO_FEW_VARIANTS, "Every variant is associated with the exposure, as in a list of hits."
    if is_mismatched:
        return Status.LD_MISMATCH, ""
    if any(found.status != "ok" for found in maps):
        return Status.NOT_CONVERGED, "Fine-mapping did not converge."
    return None, ""


def _estimates(
    table: pd.DataFrame,
    z: Floats,
    lead: int,
    mapped: Rows,
    ld: LowRank,
    people: int | None,
    settings: CisSettings,
) -> list[Result]:
    """Each method's result. ``people`` is the size of the panel, or None if its LD is exact."""
    chosen = _pruned(z[mapped], ld, settings, people)
    matrix = between(ld, chosen, chosen)
    alone = table.iloc[lead : lead + 1]
    # If the panel has no significant variant, the lead is the one instrument, and needs no LD.
    instruments = (table.take(mapped[chosen]), {"ld": matrix}) if chosen else (alone, {"ld": np.eye(1)})
    whole = table if len(mapped) == len(table) else table.take(mapped)
    problems = {"ivw": instruments, "wald_ratio": (alone, {}), "pcgmm": (whole, {"ld": ld})}
    return [solve(prepare(METHODS[name], *problems[name])) for name in settings.methods]


def _pruned(z: Floats, ld: LowRank, settings: CisSettings, people: int | None) -> list[int]:
    """The significant variants, strongest first, that are not in LD with stronger ones or explained by them.

    A variant that only tags the others adds nothing but the error of its LD, which IVW would count as
    information: its interval would be too short.
    """
    left, chosen, explained = np.flatnonzero(np.abs(z) >= z_of_p(settings.threshold)), list[int](), 0.0
    residual, remainder = z[left], ld.factor[left]
    while len(left) and len(chosen) < _MAX_INSTRUMENTS:
        best = best_variant(np.abs(z[left]), left)
        chosen.append(int(left[best]))
        length = np.linalg.norm(remainder[best])
        direction, conditional_z = remainder[best] / length, residual[best] / length
        overlap, explained = remainder @ direction, explained + conditional_z**2
        residual, remainder = residual - overlap * conditional_z, remainder - np.outer(overlap, direction)
        variance = np.einsum("ij,ij->i", remainder, remainder)
        keep = (between(ld, chosen[-1:], left)[0] ** 2 <= settings.r2) & (variance > 0.01)
        keep &= residual**2 > _CONDITIONAL_Z**2 * variance * (1 + ld_variance(people) * explained)
        left, residual, remainder = left[keep], residual[keep], remainder[keep]
    return chosen
