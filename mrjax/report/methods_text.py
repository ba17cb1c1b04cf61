"""The methods paragraph, built from what a run did, and the papers that it cites."""

from collections import defaultdict
from importlib import metadata
from numbers import Real
from typing import Any

from mrjax.columns import TRAITS
from mrjax.kernels.reference.ldsc import BLOCKS
from mrjax.methods.registry import METHODS, Design
from mrjax.methods.result import Unfitted
from mrjax.plotting.numbers import number
from mrjax.report.words import listed, method_name
from mrjax.workflows.pair.analysis import Analysis
from mrjax.workflows.pair.multivariable import MULTIVARIABLE

REFERENCES = {
    "apss": "Hu X, Zhao J, Lin Z, et al. Mendelian randomization for causal inference accounting for "
    "pleiotropy and sample structure using genome-wide summary statistics. Proc Natl Acad Sci USA "
    "2022;119:e2106858119. doi:10.1073/pnas.2106858119",
    "ldsc": "Bulik-Sullivan BK, Loh PR, Finucane HK, et al. LD Score regression distinguishes confounding "
    "from polygenicity in genome-wide association studies. Nat Genet 2015;47:291–295. doi:10.1038/ng.3211",
    "cross_trait": "Bulik-Sullivan B, Finucane HK, Anttila V, et al. An atlas of genetic correlations across "
    "human diseases and traits. Nat Genet 2015;47:1236–1241. doi:10.1038/ng.3406",
    "raps": "Zhao Q, Wang J, Hemani G, Bowden J, Small DS. Statistical inference in two-sample summary-data "
    "Mendelian randomization using robust adjusted profile score. Ann Stat 2020;48:1742–1769. "
    "doi:10.1214/19-AOS1866",
    MULTIVARIABLE: "Wang J, Zhao Q, Bowden J, et al. Causal inference for heritable phenotypic risk factors "
    "using heterogeneous genetic instruments. PLoS Genet 2021;17:e1009575. doi:10.1371/journal.pgen.1009575",
    "ivw": "Burgess S, Butterworth A, Thompson SG. Mendelian randomization analysis with multiple genetic "
    "variants using summarized data. Genet Epidemiol 2013;37:658–665. doi:10.1002/gepi.21758",
    "egger": "Bowden J, Davey Smith G, Burgess S. Mendelian randomization with invalid instruments: effect "
    "estimation and bias detection through Egger regression. Int J Epidemiol 2015;44:512–525. "
    "doi:10.1093/ije/dyv080",
    "divw": "Ye T, Shao J, Kang H. Debiased inverse-variance weighted estimator in two-sample summary-data "
    "Mendelian randomization. Ann Stat 2021;49:2079–2100. doi:10.1214/20-AOS2027",
    "weighted_median": "Bowden J, Davey Smith G, Haycock PC, Burgess S. Consistent estimation in Mendelian "
    "randomization with some invalid instruments using a weighted median estimator. Genet Epidemiol "
    "2016;40:304–314. doi:10.1002/gepi.21965",
    "weighted_mode": "Hartwig FP, Davey Smith G, Bowden J. Robust inference in summary data Mendelian "
    "randomization via the zero modal pleiotropy assumption. Int J Epidemiol 2017;46:1985–1998. "
    "doi:10.1093/ije/dyx102",
    "mrmix": "Qi G, Chatterjee N. Mendelian randomization analysis using mixture models for robust and "
    "efficient estimation of causal effects. Nat Commun 2019;10:1941. doi:10.1038/s41467-019-09432-2",
    "cml": "Xue H, Shen X, Pan W. Constrained maximum likelihood-based Mendelian randomization robust to "
    "both correlated and uncorrelated pleiotropic effects. Am J Hum Genet 2021;108:1251–1269. "
    "doi:10.1016/j.ajhg.2021.05.014",
    "cause": "Morrison J, Knoblauch N, Marcus JH, Stephens M, He X. Mendelian randomization accounting for "
    "correlated and uncorrelated pleiotropic effects using genome-wide summary statistics. Nat Genet "
    "2020;52:740–747. doi:10.1038/s41588-020-0631-4",
    "presso": "Verbanck M, Chen CY, Neale B, Do R. Detection of widespread horizontal pleiotropy in causal "
    "relationships inferred from Mendelian randomization between complex traits and diseases. Nat Genet "
    "2018;50:693–698. doi:10.1038/s41588-018-0099-7",
    "contamination_mixture": "Burgess S, Foley CN, Allara E, Staley JR, Howson JMM. A robust and efficient "
    "method for Mendelian randomization with hundreds of genetic variants. Nat Commun 2020;11:376. "
    "doi:10.1038/s41467-019-14156-4",
    "lasso": "Rees JMB, Wood AM, Dudbridge F, Burgess S. Robust methods in Mendelian randomization via "
    "penalization of heterogeneous causal estimates. PLoS One 2019;14:e0222362. "
    "doi:10.1371/journal.pone.0222362",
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
    """``paragraph`` cites by number, and ``references`` lists the papers in that order."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.settings: dict[str, dict[str, Any]] = analysis.options["methods"]
        self.references: list[str] = []
        parts = self._data(), self._background(), self._instruments(), self._apss(), self._options()
        self.paragraph = " ".join(sentence for part in parts for sentence in part)

    def _cite(self, *keys: str) -> str:
        papers = [REFERENCES[key] for key in keys if key in REFERENCES]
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
            f"{self._cite('ldsc', 'cross_trait')}, with standard errors from a jackknife of {BLOCKS} blocks."
        ]

    def _instruments(self) -> list[str]:
        """A sentence for each set of instruments, with the methods that used it."""
        has_third = any(step.name.startswith("selection:") for step in self.analysis.ledger.steps)
        groups, failed = defaultdict(list), []
        for name, given in self.settings.items():
            if isinstance(self.analysis[name], Unfitted):
                failed.append(method_name(name))
            else:
                usual = METHODS[name].design
                third = has_third and usual.third_sample
                design = Design(given["threshold"], given["r2"], usual.models_background, third)
                groups[design, name == MULTIVARIABLE].append(name)
        said = []
        for (design, joint), names in groups.items():
            count = max(self.analysis[name].n_instruments for name in names)
            source = "a separate GWAS of the exposure" if design.third_sample else "the exposure GWAS"
            source += " or in another exposure's" * joint
            limit = " Variants with χ² of max(80, n/1000) or more in either trait were left out of this set."
            said.append(
                f"{_subject([method_name(name) + self._cite(name) for name in names])} used {count:,} "
                f"instrument{'s' * (count != 1)} with p ≤ {number(design.threshold, None)} in {source}, "
                f"clumped on the reference panel at r² ≤ {design.r2:g} within "
                f"{self.analysis.options['window_kb']:,g} kb.{limit * design.models_background}"
            )
        if fit := self.analysis.multivariable:
            said.append(
                f"The multivariable model estimated the direct effects of {listed(list(fit.beta.index))}, "
                "allowing for correlated errors between the studies."
            )
        if failed:
            said.append(f"{_subject(failed)} could not be run on these data.")
        if raps := getattr(self.analysis.results.get("raps"), "model", None):
            overlap = float(raps.settings.overlap)
            said.append(
                f"MR-RAPS allowed for a correlation of {number(overlap)} between the two studies' errors."
                if overlap
                else "MR-RAPS assumed that the two studies do not overlap."
            )
        return said

    def _apss(self) -> list[str]:
        fit: Any = self.analysis.results.get("apss")
        if fit is None or isinstance(fit, Unfitted):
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
        published: Any = self.analysis.results.get("apss_threshold")
        if published and not isinstance(published, Unfitted):
            said.append(
                "For comparison we also fitted the model as published, which gives too many false positives "
                f"after clumping, with a modelled threshold of p ≤ {number(published.threshold, 2)}."
            )
        return said

    def _options(self) -> list[str]:
        changed = []
        for name, given in self.settings.items():
            for option, value in given.items():
                if option in Design._fields or (option == "seed" and value == self.analysis.seed):
                    continue
                changed.append(f"{name}.{option} to {value if isinstance(value, Real | str) else 'our own'}")
        options = f"We set {listed(changed)}; other options" if changed else "Other options"
        return [f"{options} had their defaults, and the random seed was {self.analysis.seed}."]
