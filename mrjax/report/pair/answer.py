"""The report's conclusions in plain words: the answer, its caveats, and what each result needs saying."""

import math
from typing import TYPE_CHECKING, NamedTuple

from mrjax.methods.apss.estimator import ApssResult
from mrjax.methods.result import Result, Unfitted
from mrjax.plotting.numbers import estimate, number, p_equals, percent
from mrjax.plotting.units import has_odds_ratios
from mrjax.report.words import listed, method_name
from mrjax.status import HARMLESS, Status, advice
from mrjax.workflows.pair.analysis import Analysis

if TYPE_CHECKING:
    from mrjax.workflows.region.result import CisAnalysis

_FILE_UNITS = {
    "sd": "SD",
    "log_odds": "unit of log odds",
    "linear_binary": "unit of probability",
}
# A confounder that acts equally on both traits gives a slope near 1, so only a steeper one is telling.
_REVERSE_SLOPE = 1.5
_DIRECT = "This is the direct effect, with the other exposures held fixed, and not the total effect."


class Answer(NamedTuple):
    """``sound`` is false if the sentence gives no usable estimate."""

    sentence: str
    sound: bool
    pathways: list[str]
    scales: list[str]
    caveats: list[str]


def answer(analysis: Analysis) -> Answer:
    """What the first method found. No other method takes its place if it found nothing."""
    result = next(iter(analysis.results.values()))
    name, (exposure, outcome) = result.label, analysis.traits
    subject = f"the effect of {exposure} on {outcome}"
    if not math.isfinite(result.beta) or result.status == Status.NOT_CONVERGED.word:
        return Answer(f"{name} gave no estimate of {subject}. {meaning(result)}", False, [], [], [])

    units, (low, high) = analysis.units(result.method), result.ci
    value = f"{units.estimate(result.beta, low, high, result.interval_name)} {unit_words(analysis)}"
    value += f", {p_equals(result.pvalue)}" * (not result.test_name)
    gave = f"The fit gave {'an odds ratio of ' * units.odds}{value}."
    bounded = math.isfinite(low) and math.isfinite(high)
    if result.status not in HARMLESS:
        sentence = f"{name} gave no reliable estimate of {subject}. {meaning(result)} {gave}"
    elif not bounded:
        why = "it gave no interval" if math.isnan(low) or math.isnan(high) else "its interval is unbounded"
        sentence = f"{name} cannot say how large {subject} is, since {why}. {gave}"
    elif low <= 0 <= high or result.pvalue >= 0.05:
        kind = "odds ratio" if units.odds else "estimate"
        sentence = f"{name} found no clear evidence that {exposure} affects {outcome}: the {kind} is {value}."
    else:
        direction = "raises" if result.beta > 0 else "lowers"
        effect = f"the odds of {outcome}: the odds ratio" if units.odds else f"{outcome}: the effect"
        sentence = f"{name} estimates that {exposure} {direction} {effect} is {value}."
    sound = bounded and result.status in HARMLESS
    pathways = _pathways(analysis, result, sound) if isinstance(result, ApssResult) and result.robust else []
    scales = _other_scales(analysis, result) if sound else []
    caveats = _caveats(analysis, result) + sound * _dissent(analysis, result)
    return Answer(sentence, sound, pathways + _both_ways(analysis), scales, caveats)


def unit_words(analysis: Analysis) -> str:
    """What follows an estimate in the units that lead, as in "per SD of BMI"."""
    if analysis.units().odds:
        return _per_exposure(analysis)
    return _in_sds(analysis) if analysis.scales.standardised else _in_file_units(analysis)


def column_units(analysis: "Analysis | CisAnalysis") -> str:
    """The units of the columns that a command prints."""
    beta = "outcome SDs per exposure SD" if analysis.scales.standardised else "the files' own units"
    odds = bool(has_odds_ratios(analysis.to_frame()).any())
    return f"odds_ratio is {_per_exposure(analysis)}, and " * odds + f"beta is in {beta}."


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
    if any(other.is_direct for other in analysis.results.values()) and not result.is_direct:
        said.append("This is the total effect. The method cannot hold the other exposures fixed.")
    if any(map(math.isinf, result.ci)):
        said.append("The interval is unbounded: the data do not limit the size of the effect.")
    return said


def second_scale(analysis: Analysis) -> dict[str, str]:
    """Each method's estimate in SDs if odds ratios lead, or else in the files' units if those differ."""
    if not analysis.scales.standardised:
        return {}
    rows = analysis.to_frame().set_index("method")
    in_sds = {name: estimate(fit.beta, *fit.ci) for name, fit in analysis.results.items()}
    if analysis.units().odds:
        return in_sds
    if "beta_file_units" not in rows:
        return {}
    values = rows[["beta_file_units", "beta_file_units_low", "beta_file_units_high"]].to_numpy(float)
    in_file_units = {name: estimate(*row) for name, row in zip(in_sds, values, strict=True)}
    return {} if in_file_units == in_sds else in_file_units


def _per_exposure(analysis: "Analysis | CisAnalysis") -> str:
    return f"per {_FILE_UNITS.get(analysis.scales.exposure_scale, 'unit')} of {analysis.traits[0]}"


def _in_file_units(analysis: Analysis) -> str:
    unit = _FILE_UNITS.get(analysis.scales.outcome_scale, "unit").replace("unit", "units")
    return f"{unit} of {analysis.traits[1]} {_per_exposure(analysis)}"


def _in_sds(analysis: Analysis) -> str:
    return f"SD of {analysis.traits[1]} per SD of {analysis.traits[0]}"


def _pathways(analysis: Analysis, fit: ApssResult, sound: bool) -> list[str]:
    """Whether a second pathway was found, and how large one would have to be to explain the effect."""
    (exposure, outcome), slope = analysis.traits, fit.second_slope
    if not sound and fit.status != Status.AMBIGUOUS_PATHWAY.word:
        return []
    if not sound:
        slopes = f"{number(fit.beta)} and {number(slope)}"
        return [
            f"The two groups' slopes are {slopes} SD per SD, and the data cannot say which is causal."
        ] * math.isfinite(slope)
    if not math.isfinite(slope):
        said = [
            "The instruments show no second pathway, such as a confounder or a reverse effect would make."
        ]
    else:
        said = [
            f"About {percent(fit.second_share)} of the informative instruments follow a second pathway, "
            f"with a slope of {number(slope)} SD per SD. The estimate is that of the others."
        ]
        if abs(slope) * analysis.scales.comparable > _REVERSE_SLOPE:
            said.append(
                f"As they act more on {outcome} than on {exposure}, this suggests an effect of {outcome} on "
                f"{exposure}, of about {number(1 / slope, 2)} SD per SD, or else a confounder."
            )
        else:
            said.append(
                "A heritable confounder, a second mechanism or a reverse effect can make such a pathway."
            )
    if fit.breakdown_share > 0:
        said.append(
            f"To explain the effect away, at least {percent(fit.breakdown_share)} of the informative "
            "instruments would have to act through a confounder."
        )
    return said


def _both_ways(analysis: Analysis) -> list[str]:
    """A caution if the first method finds an effect in each direction."""
    if not analysis.reverse:
        return []
    firsts = (next(iter(own.results.values())) for own in (analysis, analysis.reverse))
    return [
        "Both directions are significant. Each trait may act on the other, but a confounder behind most of "
        "one trait's instruments gives the same result."
    ] * all(first.status in HARMLESS and first.pvalue < 0.05 for first in firsts)


def _other_scales(analysis: Analysis, result: Result) -> list[str]:
    row, lines = analysis.scales.columns(result.to_frame()).iloc[0], []

    def value(column: str) -> str:
        return estimate(row[column], row[f"{column}_low"], row[f"{column}_high"], result.interval_name)

    in_sds = estimate(result.beta, *result.ci, result.interval_name)
    if not analysis.scales.standardised:
        return []
    if analysis.units().odds:
        lines.append(f"Standardised, the effect is {in_sds} {_in_sds(analysis)}.")
    elif "beta_file_units" in row and value("beta_file_units") == in_sds:
        lines.append("The estimate is the same in the units of the GWAS files.")
    elif "beta_file_units" in row:
        effect = f"{value('beta_file_units')} {_in_file_units(analysis)}"
        lines.append(f"In the units of the GWAS files, the effect is {effect}.")
    if "beta_liability" in row:
        cause, effect = (
            trait if prevalence is None else f"liability to {trait} (prevalence {100 * prevalence:g}%)"
            for trait, prevalence in zip(analysis.traits, analysis.options["prevalence"], strict=True)
        )
        lines.append(
            f"On the liability scale, it is {value('beta_liability')} SD of {effect} per SD of {cause}."
        )
    return lines


def _caveats(analysis: Analysis, result: Result) -> list[str]:
    scales, said = analysis.scales, [_DIRECT] * result.is_direct + [_about_the_method(analysis, result)]
    for finding in analysis.checks.findings:
        if finding.result == "accepted":
            said.append(f"A failed check was accepted. {finding.detail}")
        elif finding.result == "corrected":
            said.append(f"The GWAS of {finding.study} was corrected. {finding.detail}")
        elif (finding.check, finding.result) == ("independence", "noted"):
            said.append(finding.detail)
    if account := instrument_account(analysis):
        said.append(account)
    kinds = scales.exposure_scale, scales.outcome_scale
    for trait, scale, prevalence in zip(analysis.traits, kinds, analysis.options["prevalence"], strict=True):
        if scales.standardised and (scale in ("log_odds", "linear_binary") or prevalence is not None):
            said.append(f"As {trait} is binary, an SD of it depends on the study's share of cases.")
    return list(filter(None, said))


def instrument_account(analysis: Analysis) -> str:
    """How many of the instruments that were given have a proxy or were lost. Empty if none."""
    proxies, lost = (0 if table is None else len(table) for table in (analysis.proxies, analysis.lost))
    parts = [f"{proxies:,} {'was' if proxies == 1 else 'were'} replaced by a proxy"] * bool(proxies)
    parts += [f"{lost:,} could not be used"] * bool(lost)
    return f"Of the instruments given, {listed(parts)}." if parts else ""


def _about_the_method(analysis: Analysis, result: Result) -> str:
    if isinstance(result, ApssResult):
        if result.selection != "clumped":
            return (
                f"This fit uses the selection model “{result.selection}”, not the default. It does not allow "
                "for clumping, and can give too many false positives."
            )
        return (
            "This is mrjax's extension of MR-APSS, not the model as published. The Methods say which parts "
            "are the paper's and which are mrjax's own."
        )
    said = ["This is the first method asked for."]
    if not analysis.first_of(ApssResult):
        said = ["MR-APSS was not run, so this is the first method asked for."] * (
            not analysis.options["as_given"]
        )
    if result.test_name:
        said.append(f"{result.test_name} gives {p_equals(result.pvalue)}.")
    elif not analysis.options["rows"][result.method]["rule"]["models_background"]:
        said.append(
            f"Unlike MR-APSS, {method_name(result)} has no model of the genome-wide background, through "
            "which genetic correlation and sample structure can pass for a causal effect."
        )
    return " ".join(said)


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
