"""The methods paragraph, built from what a run did, and the papers that it cites."""

from collections import defaultdict
from importlib import metadata
from numbers import Real
from typing import Any

from mrjax.columns import TRAITS
from mrjax.gwas.reference.ld_matrix import INDEPENDENT_R2
from mrjax.kernels.reference.ldsc import BLOCKS
from mrjax.methods.apss.estimator import ApssResult
from mrjax.methods.base import InstrumentRule
from mrjax.methods.classic.regression import RegressionResult
from mrjax.methods.raps.estimator import RapsResult
from mrjax.methods.result import Unfitted
from mrjax.plotting.numbers import number
from mrjax.report.words import listed, method_name
from mrjax.workflows.pair.analysis import Analysis

_LDSC_PAPERS = (
    "Bulik-Sullivan BK, Loh PR, Finucane HK, et al. LD Score regression distinguishes confounding "
    "from polygenicity in genome-wide association studies. Nat Genet 2015;47:291–295. doi:10.1038/ng.3211",
    "Bulik-Sullivan B, Finucane HK, Anttila V, et al. An atlas of genetic correlations across "
    "human diseases and traits. Nat Genet 2015;47:1236–1241. doi:10.1038/ng.3406",
)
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
    """``paragraph`` cites by number, and ``references`` lists the papers in that order."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.settings: dict[str, dict[str, Any]] = analysis.options["methods"]
        self.references: list[str] = []
        parts = self._data(), self._background(), self._instruments(), self._apss(), self._options()
        self.paragraph = " ".join(sentence for part in parts for sentence in part)

    def _cite(self, *citations: str | None) -> str:
        papers = [paper for paper in citations if paper]
        self.references += [paper for paper in papers if paper not in self.references]
        numbers = ", ".join(str(self.references.index(paper) + 1) for paper in papers)
        return f" [{numbers}]" if papers else ""

    def _data(self) -> list[str]:
        exposure, outcome = self.analysis.traits
        shared = next(step.kept for step in self.analysis.ledger.steps if step.name.endswith("harmonise"))
        return [
            f"We estimated the causal effect of {exposure} on {outcome} by Mendelian randomisation from "
            f"GWAS summary statistics, with mrjax {metadata.version('mrjax')}.",
            f"After quality control and allele harmonisation, the two studies shared {shared:,} variants.",
            *self._sample_sizes(),
            "Effects were standardised as z/√n, so estimates are in standard deviations (SD) of the outcome "
            "per SD of the exposure.",
        ]

    def _sample_sizes(self) -> list[str]:
        table = max((result.instruments for result in self.analysis.results.values()), key=len)
        kinds = self.analysis.scales.exposure_n_kind, self.analysis.scales.outcome_n_kind
        sizes = [
            f"{table[f'n_{role}'].median():,.0f}{' (effective)' * (kind == 'effective')} for the {role}"
            for role, kind in zip(TRAITS, kinds, strict=True)
        ]
        return [f"The median sample size n at the instruments was {listed(sizes)}."]

    def _background(self) -> list[str]:
        if not self.analysis.ldsc:
            return []
        return [
            "Heritabilities, the genetic covariance and the intercepts that measure sample structure were "
            f"estimated from {self.analysis.ldsc.n_variants:,} variants by LD score regression"
            f"{self._cite(*_LDSC_PAPERS)}, with standard errors from a jackknife of {BLOCKS} blocks."
        ]

    def _instruments(self) -> list[str]:
        """A sentence for each set of instruments, with the methods that used it."""
        has_third = any(step.name.startswith("selection:") for step in self.analysis.ledger.steps)
        groups, failed, rows = defaultdict(list), [], self.analysis.options["rows"]
        for name in self.settings:
            if isinstance(result := self.analysis[name], Unfitted):
                failed.append(method_name(result))
            else:
                rule = InstrumentRule(**rows[name]["rule"])
                groups[rule._replace(third_sample=has_third and rule.third_sample), result.is_direct].append(
                    result
                )
        said = []
        for (design, joint), fits in groups.items():
            count = max(fit.n_instruments for fit in fits)
            cited = [method_name(fit) + self._cite(rows[fit.method]["citation"]) for fit in fits]
            source = "a separate GWAS of the exposure" if design.third_sample else "the exposure GWAS"
            source += " or in another exposure's" * joint
            limit = " Variants with χ² of max(80, n/1000) or more in either trait were left out of this set"
            limit += ", with their clumps."
            said.append(
                f"{_subject(cited)} used {count:,} "
                f"instrument{'s' * (count != 1)} with p ≤ {number(design.threshold, None)} in {source}, "
                f"clumped on the reference panel at r² ≤ {design.r2:g} within "
                f"{self.analysis.options['window_kb']:,g} kb.{limit * design.models_background}"
            )
            if any(self._used_panel_ld(fit.method, design.r2) for fit in fits):
                said.append("Their correlations, from the panel, were allowed for where a method can do so.")
        if groups:
            said.append("Index variants in strong LD were merged up to 10 Mb apart.")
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

    def _used_panel_ld(self, name: str, r2: float) -> bool:
        is_regression = isinstance(self.analysis[name], RegressionResult)
        return is_regression and r2 > INDEPENDENT_R2 and "ld" not in self.settings[name]

    def _apss(self) -> list[str]:
        fit = self.analysis.first_of(ApssResult)
        if fit is None:
            return []
        own = fit.background is not self.analysis.background
        said = [
            "MR-APSS separates a foreground of causal signal from a background of polygenicity and sample "
            f"structure, which {'we supplied' if own else 'was taken from the LD score regression'}; "
            f"we assumed a correlation of {number(fit.r_f, None)} between exposure effects and direct "
            "effects in the foreground. Its test is a likelihood ratio and its interval a profile interval."
        ]
        if fit.selection != "clumped":
            said.append(_SELECTIONS[fit.selection])
        else:
            if fit.learned:
                changes = [
                    "the selection of instruments was learned by clumping simulated backgrounds on the "
                    "reference panel"
                ]
            elif fit.background.kappa == 0:
                changes = []
                said.append("Clumping removed next to nothing, so selection was modelled by a threshold.")
            else:
                changes = ["the model of selection allowed for clumping"]
            if fit.background.cov is not None:
                changes.append(
                    "the jackknife uncertainty of the background was carried into the test and interval"
                )
            if changes:
                said.append(
                    f"Departing from the published model, {', and '.join(changes)}; this has been validated "
                    "only in simulation."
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
                if option in InstrumentRule._fields or (option == "seed" and value == self.analysis.seed):
                    continue
                changed.append(f"{name}.{option} to {value if isinstance(value, Real | str) else 'our own'}")
        options = f"We set {listed(changed)}; other options" if changed else "Other options"
        return [f"{options} had their defaults, and the random seed was {self.analysis.seed}."]
