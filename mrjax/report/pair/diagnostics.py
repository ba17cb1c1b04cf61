"""The checks of the instruments that a report makes, and how it words them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

import mrjax
from mrjax.columns import EFFECTS, TRAITS
from mrjax.errors import InputError
from mrjax.gwas.reference.ld_matrix import INDEPENDENT_R2
from mrjax.methods.classic.presso import PressoResult
from mrjax.methods.classic.regression import EggerResult, RegressionResult, ivw
from mrjax.methods.diagnostics.checks import DETECTABLE_Z, Strength, i_squared, instrument_strength
from mrjax.methods.diagnostics.leave_one_out import leave_one_out
from mrjax.methods.diagnostics.steiger import steiger, variance_explained
from mrjax.methods.instruments import Instruments
from mrjax.methods.raps.estimator import RapsResult
from mrjax.methods.result import Result, Unfitted
from mrjax.plotting.numbers import number, p_equals, percent
from mrjax.plotting.units import Units
from mrjax.report.words import listed
from mrjax.workflows.pair.analysis import Analysis

if TYPE_CHECKING:
    from mrjax.methods.raps.diagnostics import RapsDiagnostics

NOT_KNOWN, STEIGER = "Not known", "Steiger's test"


class DiagnosticRow(NamedTuple):
    """A row of the table of diagnostics. ``care`` marks a result that speaks against the estimate."""

    name: str
    found: str
    reading: str
    care: bool = False


@dataclass(frozen=True)
class Diagnostics:
    """The checks that an analysis allows, each made when first asked for. The others are None."""

    analysis: Analysis

    @cached_property
    def fitted(self) -> list[Result]:
        """The results that are total effects."""
        results = self.analysis.results.values()
        return [fit for fit in results if not (fit.is_direct or isinstance(fit, Unfitted))]

    @cached_property
    def _usual(self) -> Result | None:
        """A fit to the usual instruments. MR-APSS's and CAUSE's hold variants that only they allow for."""
        rows = self.analysis.options["rows"]
        usual = [fit for fit in self.fitted if rows[fit.method]["rule"]["third_sample"]]
        own = (fit for fit in usual if type(fit) is RegressionResult)
        return next(own, None) or next(filter(self._is_independent, usual), None)

    @cached_property
    def line(self) -> RegressionResult | None:
        """IVW on the usual instruments, which is fitted here if it was not asked for."""
        fit = self._usual
        return fit if fit is None or type(fit) is RegressionResult else ivw(fit.instruments)

    @property
    def units(self) -> Units:
        """Those in which ``line`` is shown."""
        return self.analysis.units(self._usual.method if self._usual else None)

    @property
    def independent(self) -> bool:
        return self._usual is not None and self._is_independent(self._usual)

    def _is_independent(self, fit: Result) -> bool:
        """Whether a fit's instruments can be refitted without their LD."""
        options = self.analysis.options
        if options["methods"].get(fit.method, {}).get("ld") is not None:
            return False
        return options.get("as_given") or options["rows"][fit.method]["rule"]["r2"] <= INDEPENDENT_R2

    @cached_property
    def instruments(self) -> pd.DataFrame:
        """The instruments of ``line``, with the files' own effects where it has them."""
        assert self.line
        table = self.line.instruments
        if all(f"original_{name}" in table for name in EFFECTS):
            return table.assign(**{name: table[f"original_{name}"] for name in EFFECTS})
        return table

    @cached_property
    def strength(self) -> Strength | None:
        try:
            return instrument_strength(self.line.instruments) if self.line else None
        except InputError:  # IVW allows errors of 0 for the exposure.
            return None

    @cached_property
    def refits(self) -> pd.DataFrame | None:
        """``line`` without each instrument."""
        if not (self.line and self.line.n_instruments >= 3 and self.independent):
            return None
        options = self.analysis.options["methods"].get(self.line.method, {})
        return leave_one_out(self.line.instruments, random_effects=options.get("random_effects", True))

    @cached_property
    def raps(self) -> "RapsDiagnostics | None":
        fit = self.analysis.first_of(RapsResult)
        # Looked up only if needed, as it loads much of SciPy.
        return mrjax.raps_diagnostics(fit) if fit and math.isfinite(fit.beta) else None

    @cached_property
    def checks(self) -> list[DiagnosticRow]:
        """The rows of the table."""
        if not self.line:
            return []
        strength = [*self._strength(self.strength), *self._variance()] if self.strength else []
        return [*strength, self._power(self.line), *self._pleiotropy(self.line)]

    def _strength(self, strength: Strength) -> list[DiagnosticRow]:
        found = (
            f"Mean F = {number(strength.mean_f)}, least {number(strength.min_f)}; "
            f"{strength.n_weak:,} of {strength.n_instruments:,} below 10"
        )
        return [
            DiagnosticRow("Instrument strength", found, "Weak instruments bias IVW.", strength.mean_f < 10)
        ]

    def _variance(self) -> list[DiagnosticRow]:
        """The variance explained, and Steiger's test that it is greater in the exposure."""
        names = dict(zip(TRAITS, self.analysis.traits, strict=True))
        if not self.independent:
            why = "It needs independent instruments."
            return [
                DiagnosticRow("Variance explained", NOT_KNOWN, why),
                DiagnosticRow(STEIGER, NOT_KNOWN, why),
            ]
        table, log_odds = self._for_steiger()
        instruments, shares = Instruments(table, "steiger", 1), {}
        for trait in TRAITS:
            try:
                shares[trait] = variance_explained(instruments, trait, log_odds=trait in log_odds)[0].sum()
            except InputError:
                continue
        kinds = {trait: "liability to " * (trait in log_odds) + names[trait] for trait in shares}
        found = listed([f"{percent(share)} of {kinds[trait]}" for trait, share in shares.items()])
        if missing := [trait for trait in TRAITS if trait not in shares]:
            binary = [trait for trait in missing if self._scale(trait) == "log_odds"]
            needed = "allele frequencies or the sample size" if binary == missing else "the sample size"
            why = f"It needs {needed} of {listed([names[trait] for trait in missing])}."
            return [
                DiagnosticRow("Variance explained", found or NOT_KNOWN, why),
                DiagnosticRow(STEIGER, NOT_KNOWN, why),
            ]

        reading = "The instruments' R², summed." + " Liability is on the logistic scale." * bool(log_odds)
        for trait in TRAITS:
            if trait not in log_odds and self._scale(trait) in ("log_odds", "linear_binary"):
                reading += f" That of {names[trait]} is on the observed scale, and less than its liability's."
        explained = DiagnosticRow("Variance explained", found, reading)
        test = steiger(table, log_odds=log_odds)
        if math.isnan(test.pvalue):
            why = "A share of 100% or more is impossible. Check the sample sizes and the instruments' LD."
            return [explained, DiagnosticRow(STEIGER, NOT_KNOWN, why, True)]
        cause, effect = self.analysis.traits[:: 1 if test.correct_direction else -1]
        verdict = f"Favours {cause} → {effect}" if test.pvalue < 0.05 else "Favours neither direction"
        found = (
            f"{verdict}, {p_equals(test.pvalue)}; {test.n_pass:,} of {test.n_instruments:,} instruments pass"
        )
        reading = "An instrument passes if it explains more of the exposure than of the outcome."
        return [explained, DiagnosticRow(STEIGER, found, reading, not test.correct_direction)]

    def _scale(self, trait: str) -> str:
        return getattr(self.analysis.scales, f"{trait}_scale")

    def _for_steiger(self) -> tuple[pd.DataFrame, list[str]]:
        """The instruments with gaps in n and the frequencies filled, and the traits to take as log odds."""
        table = self.instruments
        names = [*(f"{kind}_{trait}" for kind in ("eaf", "n") for trait in TRAITS), "eaf"]
        known = table.reindex(columns=names).apply(pd.to_numeric, errors="coerce")
        own_units = "original_se_outcome" in table or not self.analysis.scales.standardised
        filled: dict[str, pd.Series] = {}
        log_odds = []
        for trait, other in (TRAITS, TRAITS[::-1]):
            eaf = known[f"eaf_{trait}"].fillna(known[f"eaf_{other}"]).fillna(known["eaf"])
            # Variance is 1 / (2f(1 − f) se²) times a constant, so the others' median stands in for a gap.
            variance = table[f"se_{trait}"].astype(float) ** 2
            spread = (2 * eaf * (1 - eaf)).where(eaf.between(0, 1, "neither"))
            spread = spread.fillna(((spread * variance).dropna().median() / variance).clip(upper=0.5))
            n = known[f"n_{trait}"].fillna(known[f"n_{trait}"].dropna().median())
            if own_units and self._scale(trait) == "sd":
                n = n.fillna(1 / (spread * variance))
            if own_units and self._scale(trait) == "log_odds" and spread.notna().all():
                log_odds.append(trait)
            filled |= {f"eaf_{trait}": 0.5 - np.sqrt(0.25 - spread / 2), f"n_{trait}": n}
        return table.assign(**filled), log_odds

    def _power(self, line: RegressionResult) -> DiagnosticRow:
        def size(beta: float) -> str:
            if self.units.odds:
                return f"{self.units.number(beta)} or {self.units.number(-beta)}"
            return f"±{self.units.number(beta)}"

        as_fitted = DETECTABLE_Z * line.se
        least = self.strength.detectable_effect if self.strength and self.independent else as_fitted
        found = "Odds ratio " * self.units.odds + size(least)
        if as_fitted > 1.05 * least:
            found += f"; with the heterogeneity found, {size(as_fitted)}"
        return DiagnosticRow(
            "Detectable effect", found, "IVW has 80% power at the 5% level for an effect this large."
        )

    def _pleiotropy(self, line: RegressionResult) -> list[DiagnosticRow]:
        checks = []
        if line.q_df:
            q = f"{line.q:,.0f}" if line.q >= 100 else number(line.q)
            found = (
                f"Cochran's Q = {q} on {line.q_df:,} df, {p_equals(line.q_pvalue)}; "
                f"I²\u00a0=\u00a0{i_squared(line.q, line.q_df):.0%}"
            )
            reading = (
                "A small p says that the instruments disagree, as under pleiotropy. I² is the share of Q "
            )
            checks.append(
                DiagnosticRow("Heterogeneity", found, reading + "beyond chance.", line.q_pvalue < 0.05)
            )
        egger, presso = self.analysis.first_of(EggerResult), self.analysis.first_of(PressoResult)
        if egger and math.isfinite(egger.intercept):
            intercept = egger.intercept * (outcome_unit(egger.instruments) if self.units.odds else 1)
            found = f"{number(intercept, 2)}, {p_equals(egger.intercept_pvalue)}"
            reading = "A small p says that direct effects do not average to zero."
            if self.strength and not egger.is_direct:
                found += f"; I²GX\u00a0=\u00a0{self.strength.i2_gx:.0%}"
                reading += " With I²GX below 90%, MR-Egger is diluted."
            checks.append(DiagnosticRow("MR-Egger intercept", found, reading, egger.intercept_pvalue < 0.05))
        if presso:
            found = f"{p_equals(presso.global_pvalue)}; outliers removed: {presso.n_outliers}"
            reading = "A small p says that some instruments are pleiotropic."
            checks.append(DiagnosticRow("MR-PRESSO global test", found, reading, presso.global_pvalue < 0.05))
        return checks


def outcome_unit(instruments: pd.DataFrame) -> float:
    """What turns an effect on the outcome, as it was fitted, into the units of the outcome's file."""
    if "original_se_outcome" not in instruments:
        return 1.0
    return float((instruments["original_se_outcome"] / instruments["se_outcome"]).dropna().median())
