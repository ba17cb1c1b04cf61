"""The methods section, built from what a run did, and the papers that it cites."""

from collections import defaultdict
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from mrjax import __version__
from mrjax.columns import TRAITS
from mrjax.gwas.reference.ld_matrix import INDEPENDENT_R2
from mrjax.kernels.reference.ldsc import BLOCKS
from mrjax.methods.apss.estimator import ApssResult
from mrjax.methods.base import InstrumentRule
from mrjax.methods.classic.regression import RegressionResult
from mrjax.methods.raps.estimator import RapsResult
from mrjax.methods.result import Result, Unfitted
from mrjax.plotting.numbers import number
from mrjax.report.pair.answer import instrument_account, unit_words
from mrjax.report.pair.diagnostics import NOT_KNOWN, STEIGER, DiagnosticRow
from mrjax.report.words import Citations, listed, method_name
from mrjax.tables import Numbers
from mrjax.workflows.pair.analysis import Analysis

_LDSC_PAPERS = (
    "Bulik-Sullivan BK, Loh PR, Finucane HK, et al. LD Score regression distinguishes confounding "
    "from polygenicity in genome-wide association studies. Nat Genet 2015;47:291–295. doi:10.1038/ng.3211",
    "Bulik-Sullivan B, Finucane HK, Anttila V, et al. An atlas of genetic correlations across "
    "human diseases and traits. Nat Genet 2015;47:1236–1241. doi:10.1038/ng.3406",
)
_STEIGER_PAPER = (
    "Hemani G, Tilling K, Davey Smith G. Orienting the causal relationship between imprecisely measured "
    "traits using GWAS summary data. PLoS Genet 2017;13:e1007081. doi:10.1371/journal.pgen.1007081"
)
_CHECKS = {
    "Instrument strength": "the instruments' strength by their F statistics",
    STEIGER: "the direction of the effect by Steiger's test",
    "Heterogeneity": "heterogeneity by Cochran's Q and I²",
    "MR-Egger intercept": "directional pleiotropy by the MR-Egger intercept",
}
_PALINDROMES = {
    "infer": ["Where palindromic variants were used, they were aligned by their allele frequencies."],
    "drop": ["Palindromic variants were left out."],
    "keep": ["Palindromic variants were taken to be on the same strand."],
}
_SELECTIONS = {
    "threshold": "Selection was modelled as published, by a threshold alone, which after clumping gives too "
    "many false positives.",
    "scaled": "Selection was modelled by a threshold scaled by the exposure's intercept, as in version 2.0.0 "
    "of the R package, with no allowance for clumping.",
    "none": "The selection of instruments was not modelled.",
}


def _subject(names: list[str]) -> str:
    text = listed(names)
    return text if text.startswith("cML") else text[0].upper() + text[1:]


class MethodsText:
    """The ``paragraphs`` cite by number, and ``references`` lists the papers in that order."""

    def __init__(self, analysis: Analysis, checks: Sequence[DiagnosticRow] = ()) -> None:
        self.checks = checks
        self.analysis, self.software = analysis, f"mrjax {__version__}"
        self.settings: dict[str, dict[str, Any]] = analysis.options["methods"]
        citations = Citations()
        self._cite, self.references = citations.cite, citations.references
        parts = [
            [*self._data(), *self._background()],
            [*self._instruments(), *self._reverse()],
            self._apss(),
            [*self._diagnostics(), *self._options()],
        ]
        self.paragraphs = [" ".join(sentences) for sentences in parts if sentences]

    def _data(self) -> list[str]:
        analysis, (exposure, outcome) = self.analysis, self.analysis.traits
        source = (
            "a table of harmonised instruments" if "table" in analysis.inputs else "GWAS summary statistics"
        )
        said = [
            f"We estimated the causal effect of {exposure} on {outcome} by two-sample Mendelian "
            f"randomisation from {source}, with {self.software}."
        ]
        if shared := next(
            (step.kept for step in analysis.ledger.steps if step.name.endswith("harmonise")), 0
        ):
            said.append(
                f"After quality control and allele harmonisation, the two studies shared {shared:,} variants."
            )
        said.append(self.sample_sizes)
        if analysis.units().odds:
            said.append(f"Estimates are odds ratios {unit_words(analysis)}.")
        else:
            said.append(f"Estimates are in {unit_words(analysis)}.")
        if analysis.scales.standardised:
            rows = analysis.options["rows"].values()
            if genome_wide := [row["label"] for row in rows if row["rule"]["models_background"]][:1]:
                said.append(f"For {genome_wide[0]}, effects were standardised as z/√n.")
            if any("original_beta_outcome" in fit.instruments for fit in analysis.results.values()):
                said.append(
                    f"The {'other ' * bool(genome_wide)}methods fitted the studies' own effects, which "
                    "were put in standard deviations (SD) by one constant for each trait."
                )
            elif not genome_wide:
                said.append("Effects were standardised as z/√n.")
        return list(filter(None, said))

    @property
    def sample_sizes(self) -> str:
        """A sentence on those that are known, or nothing."""
        numbers = Numbers(max((result.instruments for result in self.analysis.results.values()), key=len))
        kinds = self.analysis.scales.exposure_n_kind, self.analysis.scales.outcome_n_kind
        sizes = [
            f"{np.nanmedian(n):,.0f}{' (effective)' * (kind == 'effective')} for the {role}"
            for role, kind in zip(TRAITS, kinds, strict=True)
            if np.isfinite(n := numbers[f"n_{role}"]).any()
        ]
        return f"The median sample size n at the instruments was {listed(sizes)}." if sizes else ""

    def _background(self) -> list[str]:
        if not self.analysis.ldsc:
            return []
        return [
            "Heritabilities, the genetic covariance and the intercepts that measure sample structure were "
            f"estimated from {self.analysis.ldsc.n_variants:,} variants by LD score regression"
            f"{self._cite(*_LDSC_PAPERS)}, with standard errors from a jackknife of {BLOCKS} blocks."
        ]

    def _instruments(self) -> list[str]:
        """How the instruments were chosen, with the methods that used them."""
        results = [self.analysis[name] for name in self.settings]
        failed = [method_name(result) for result in results if isinstance(result, Unfitted)]
        fits = [result for result in results if not isinstance(result, Unfitted)]
        said = self._as_given(fits) if self.analysis.options["as_given"] else self._clumped(fits)
        if not all(
            self.analysis.options["rows"][name]["rule"]["models_background"] for name in self.settings
        ):
            said += _PALINDROMES.get(self.analysis.options.get("palindromes", ""), [])
        if fit := self.analysis.multivariable:
            said.append(
                f"The multivariable model estimated the direct effects of {listed(list(fit.beta.index))}, "
                "allowing for correlated errors between the studies."
            )
        if failed:
            said.append(f"{_subject(failed)} could not be run on these data.")
        if raps := self.analysis.first_of(RapsResult):
            overlap = float(raps.model.settings.overlap)
            said.append(
                f"MR-RAPS allowed for a correlation of {number(overlap)} between the two studies' errors."
                if overlap
                else "MR-RAPS assumed that the two studies do not overlap."
            )
        return said

    def _used(self, fits: list[Result]) -> str:
        count, rows = max(fit.n_instruments for fit in fits), self.analysis.options["rows"]
        cited = [method_name(fit) + self._cite(rows[fit.method]["citation"]) for fit in fits]
        return f"{_subject(cited)} used {count:,} instrument{'s' * (count != 1)}"

    def _as_given(self, fits: list[Result]) -> list[str]:
        said = [f"{self._used(fits)}, taken as given."] if fits else []
        if r2 := self.analysis.options.get("proxy_r2"):
            said.append(
                f"An instrument that the outcome lacked was replaced by its best proxy at r² ≥ {r2:g} in the "
                "reference panel, with alleles matched by phase."
            )
        if any(self.settings[fit.method].get("ld") is not None for fit in fits):
            said.append("Their correlations were allowed for.")
        return list(filter(None, [*said, instrument_account(self.analysis)]))

    def _clumped(self, fits: list[Result]) -> list[str]:
        """A sentence for each set of instruments."""
        has_third = any(step.name.startswith("selection:") for step in self.analysis.ledger.steps)
        groups, said = defaultdict(list), []
        for fit in fits:
            rule = InstrumentRule(**self.analysis.options["rows"][fit.method]["rule"])
            groups[rule._replace(third_sample=has_third and rule.third_sample), fit.is_direct].append(fit)
        for (rule, joint), own in groups.items():
            source = "a separate GWAS of the exposure" if rule.third_sample else "the exposure GWAS"
            source += " or in another exposure's" * joint
            said.append(
                f"{self._used(own)} with p ≤ {number(rule.threshold, None)} in {source}, clumped on the "
                f"reference panel at r² ≤ {rule.r2:g} within {self.analysis.options['window_kb']:,g} kb."
            )
            if rule.models_background:
                said.append(
                    "This set had only common, unambiguous variants with LD scores, outside the MHC; "
                    "those with χ² of max(80, n/1000) or more in either trait were left out, with their "
                    "clumps."
                )
            if any(self._used_panel_ld(fit.method, rule.r2) for fit in own):
                said.append("Their correlations, from the panel, were allowed for where a method can do so.")
        return said + ["Index variants in strong LD were merged up to 10 Mb apart."] * bool(groups)

    def _reverse(self) -> list[str]:
        if not (reverse := self.analysis.reverse):
            return []
        return [
            "We estimated the effect of {0} on {1} in the same way, with instruments chosen for {0}.".format(
                *reverse.traits
            )
        ]

    def _diagnostics(self) -> list[str]:
        made = [
            _CHECKS[check.name] + self._cite(_STEIGER_PAPER if check.name == STEIGER else None)
            for check in self.checks
            if check.name in _CHECKS and check.found != NOT_KNOWN
        ]
        return [f"We assessed {listed(made)}."] if made else []

    def _used_panel_ld(self, name: str, r2: float) -> bool:
        is_regression = isinstance(self.analysis[name], RegressionResult)
        return is_regression and r2 > INDEPENDENT_R2 and "ld" not in self.settings[name]

    def _apss(self) -> list[str]:
        fit = self.analysis.first_of(ApssResult)
        if fit is None:
            return []
        own = fit.background is not self.analysis.background
        source = "we supplied" if own else "was taken from the LD score regression"
        said = [
            "As published, MR-APSS separates a foreground of causal signal from a background of polygenicity "
            f"and sample structure, which {source}, "
            "and tests the effect by a likelihood ratio. We assumed a correlation of "
            f"{number(fit.r_f, None)} between exposure effects and direct effects in the foreground."
        ]
        ours = ["the interval is a profile-likelihood interval"]
        if fit.robust:
            ours.append(
                "the foreground's effects have heavy tails, and a minority of the instruments may follow a "
                "second pathway with its own slope, on the assumption that most are valid"
            )
            ours.append(
                "the breakdown share is the least share of instruments that, acting through a confounder, "
                "would leave the effect not significant at 0.05"
            )
        if fit.selection != "clumped":
            said.append(_SELECTIONS[fit.selection])
        else:
            if fit.learned:
                ours.append(
                    "the selection of instruments was learned by clumping simulated backgrounds on the "
                    "reference panel"
                )
            elif fit.background.kappa == 0:
                said.append("Clumping removed next to nothing, so selection was modelled by a threshold.")
            else:
                ours.append("the model of selection allowed for clumping")
            if fit.background.cov is not None:
                ours.append("the background's jackknife uncertainty was carried into the test and interval")
        said.append(f"The following is mrjax's own, and not the paper's: {'; '.join(ours)}.")
        if len(ours) > 1:
            said.append(
                "These extensions have not been peer reviewed, and their error rates come from simulation."
            )
        if not fit.learned and fit.selection != "none":
            said.append(f"The modelled threshold was p ≤ {number(fit.threshold, 2)}.")
        companions = (result for name, result in self.analysis.results.items() if name not in self.settings)
        if published := next((result for result in companions if isinstance(result, ApssResult)), None):
            said.append(
                "For comparison we also fitted the model as published, which gives too many false positives "
                f"after clumping, with a modelled threshold of p ≤ {number(published.threshold, 2)}."
            )
        return said

    def _options(self) -> list[str]:
        changed = []
        for name, given in self.settings.items():
            for option, value in given.items():
                if option in (*InstrumentRule._fields, "background") or (
                    option == "seed" and value == self.analysis.seed
                ):
                    continue
                changed.append(f"{name}.{option} to {value if isinstance(value, Real | str) else 'our own'}")
        options = f"We set {listed(changed)}; other options" if changed else "Other options"
        return [f"{options} had their defaults, and the random seed was {self.analysis.seed}."]
