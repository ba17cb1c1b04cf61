"""The report's conclusions in plain words: the answer, its caveats, and what each result needs saying."""

import math
from typing import Any, NamedTuple

from mrjax.methods.apss.estimator import ApssResult
from mrjax.methods.result import Result, Unfitted
from mrjax.plotting.numbers import estimate, p_equals
from mrjax.report.words import listed, method_name
from mrjax.status import HARMLESS, Status, advice
from mrjax.workflows.pair.analysis import Analysis

_FILE_UNITS = {
    "sd": "SD",
    "log_odds": "unit of log odds",
    "linear_binary": "unit of probability",
}
_DIRECT = "This is the direct effect, with the other exposures held fixed, and not the total effect."


class Answer(NamedTuple):
    """``sound`` is false if the sentence gives no usable estimate."""

    sentence: str
    sound: bool
    scales: list[str]
    caveats: list[str]


def answer(analysis: Analysis) -> Answer:
    """What the first method found. No other method takes its place if it found nothing."""
    result = next(iter(analysis.results.values()))
    name, (exposure, outcome) = result.label, analysis.traits
    subject = f"the effect of {exposure} on {outcome}"
    if not math.isfinite(result.beta) or result.status == Status.NOT_CONVERGED.word:
        return Answer(f"{name} gave no estimate of {subject}. {meaning(result)}", False, [], [])

    low, high = result.ci
    kind, test = result.interval_name, f", {p_equals(result.pvalue)}" * (not result.test_name)
    value = f"{estimate(result.beta, low, high, kind)} SD of {outcome} per SD of {exposure}{test}"
    bounded = math.isfinite(low) and math.isfinite(high)
    if result.status not in HARMLESS:
        sentence = f"{name} gave no reliable estimate of {subject}. {meaning(result)} The fit gave {value}."
    elif not bounded:
        why = "it gave no interval" if math.isnan(low) or math.isnan(high) else "its interval is unbounded"
        sentence = f"{name} cannot say how large {subject} is, since {why}. The fit gave {value}."
    elif low <= 0 <= high or result.pvalue >= 0.05:
        sentence = (
            f"{name} found no clear evidence that {exposure} affects {outcome}: the estimate is {value}."
        )
    else:
        direction = "raises" if result.beta > 0 else "lowers"
        sentence = f"{name} estimates that {exposure} {direction} {outcome}: the effect is {value}."
    sound = bounded and result.status in HARMLESS
    scales = _other_scales(analysis, result, kind) if sound else []
    return Answer(sentence, sound, scales, _caveats(analysis, result) + sound * _dissent(analysis, result))


def meaning(result: Result) -> str:
    """A result's status in plain words."""
    return f"It could not run: {result.reason}" if isinstance(result, Unfitted) else advice(result.status)


def remarks(result: Result, analysis: Analysis) -> list[str]:
    """What a reader must know of a result beyond its status."""
    if isinstance(result, Unfitted):
        return []
    said = [*result.remarks, *[_DIRECT] * result.is_direct]
    if result.method not in analysis.options["methods"]:
        said.append("Shown for comparison only: after clumping this model gives too many false positives.")
    if analysis.multivariable and not result.is_direct:
        said.append("This is the total effect. The method cannot hold the other exposures fixed.")
    if any(map(math.isinf, result.ci)):
        said.append("The interval is unbounded: the data do not limit the size of the effect.")
    return said


def _other_scales(analysis: Analysis, result: Result, kind: str) -> list[str]:
    scales, (exposure, outcome) = analysis.scales, analysis.traits
    row = scales.columns(result.to_frame()).iloc[0]

    def value(column: str) -> str:
        return estimate(row[column], row[f"{column}_low"], row[f"{column}_high"], kind)

    per, of = (_FILE_UNITS.get(scale, "unit") for scale in (scales.exposure_scale, scales.outcome_scale))
    lines = []
    if "odds_ratio" in row:
        lines.append(f"The odds ratio of {outcome} is {value('odds_ratio')} per {per} of {exposure}.")
    elif "beta_file_units" in row and value("beta_file_units") == estimate(result.beta, *result.ci, kind):
        lines.append("It is the same in the units of the GWAS files.")
    elif "beta_file_units" in row:
        lines.append(
            f"In the units of the GWAS files, the effect is {value('beta_file_units')} "
            f"{of.replace('unit', 'units')} of {outcome} per {per} of {exposure}."
        )
    if "beta_liability" in row:
        cause, effect = (
            trait if prevalence is None else f"liability to {trait} (prevalence {100 * prevalence:g}%)"
            for trait, prevalence in zip(analysis.traits, analysis.options["prevalence"], strict=True)
        )
        lines.append(
            f"On the liability scale, it is {value('beta_liability')} SD of {effect} per SD of {cause}."
        )
    return lines


def _caveats(analysis: Analysis, result: Any) -> list[str]:
    scales, said = analysis.scales, [_DIRECT] * result.is_direct
    if not isinstance(result, ApssResult):
        said.append("MR-APSS was not run, so this is the first method asked for.")
        if analysis.first_of(ApssResult):
            said[-1] = "This is the first method asked for."
        if result.test_name:
            said[-1] += f" {result.test_name} gives {p_equals(result.pvalue)}."
        elif not analysis.options["rows"][result.method]["rule"]["models_background"]:
            said[-1] += (
                f" Unlike MR-APSS, {method_name(result)} has no model of the genome-wide background, through "
                "which genetic correlation and sample structure can pass for a causal effect."
            )
    elif result.selection == "clumped":
        said.append(
            "This is mrjax's version of MR-APSS, whose departures from the published model (see Methods) "
            "have been validated only in simulation."
        )
    else:
        said.append(
            f"This fit uses the selection model “{result.selection}”, not the default. It does not allow for "
            "clumping, and can give too many false positives."
        )
    for finding in analysis.checks.findings:
        if finding.result == "accepted":
            said.append(f"A failed check was accepted. {finding.detail}")
        elif finding.result == "corrected":
            said.append(f"The GWAS of {finding.study} was corrected. {finding.detail}")
    kinds = scales.exposure_scale, scales.outcome_scale
    for trait, scale, prevalence in zip(analysis.traits, kinds, analysis.options["prevalence"], strict=True):
        if scale in ("log_odds", "linear_binary") or prevalence is not None:
            said.append(f"As {trait} is binary, an SD of it depends on the study's share of cases.")
    return said


def _dissent(analysis: Analysis, first: Result) -> list[str]:
    """Name the sound results whose intervals miss the first one's."""
    apart = [
        method_name(other)
        for other in analysis.results.values()
        if other.is_direct == first.is_direct
        and other.status in HARMLESS
        and (other.ci[0] > first.ci[1] or other.ci[1] < first.ci[0])
    ]
    return [f"The methods disagree: this interval does not overlap that of {listed(apart)}."] if apart else []
