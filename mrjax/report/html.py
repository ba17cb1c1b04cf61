"""One analysis as one HTML page, which needs no other file, no script and no display."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import mrjax
from mrjax.errors import InputError
from mrjax.gwas.reference.ld_matrix import INDEPENDENT_R2
from mrjax.methods.apss.estimator import ApssResult
from mrjax.methods.classic.regression import RegressionResult, ivw
from mrjax.methods.diagnostics.checks import instrument_strength
from mrjax.methods.diagnostics.leave_one_out import leave_one_out
from mrjax.methods.diagnostics.sensitivity import Sensitivity, sensitivity
from mrjax.methods.raps.estimator import RapsResult
from mrjax.methods.result import Result, Unfitted
from mrjax.report.answer import answer, meaning, remarks
from mrjax.report.background import background
from mrjax.report.forest import forest, left_out
from mrjax.report.frequencies import frequencies
from mrjax.report.funnel import funnel
from mrjax.report.methods_text import MethodsText
from mrjax.report.page import Chart, drawing, embed, render
from mrjax.report.scatter import scatter
from mrjax.runtime.outputs import StrPath, output_file
from mrjax.runtime.released import report_kind
from mrjax.runtime.threads import gather
from mrjax.workflows.pair.analysis import Analysis

# Each value costs a fit, and these draw a smooth enough curve.
_R_F = (-0.9, -0.82, -0.7, -0.52, -0.28, 0, 0.28, 0.52, 0.7, 0.82, 0.9)


def write_report(analysis: Analysis, path: StrPath) -> None:
    """Write the ``report.html`` that ``mrjax run`` writes.

    Parameters
    ----------
    analysis
        The result of ``mr.analyse``.
    path
        The file to write. It holds the names of the input files, but not their folders.
    """
    if not isinstance(analysis, Analysis):
        raise InputError(f"write_report takes the result of mr.analyse, not {type(analysis).__name__}.")
    with output_file(path, report_kind(Path(path).name), analysis.input_files) as scratch:
        scratch.write_text(_page(analysis), encoding="utf-8", errors="replace")


def _page(analysis: Analysis) -> str:
    with drawing():
        # The refits leave Python, so they go on while the other figures are drawn.
        varied, (found, figures) = gather(partial(_vary_r_f, analysis), partial(_examine, analysis))
        if varied:
            figures["sensitivity"] = Chart(varied.plot, left=0.75).data_url()
    found |= {"answer": answer(analysis), "methods": MethodsText(analysis), "sensitivity": varied}
    return render(
        "report.html", analysis=analysis, figures=figures, meaning=meaning, remarks=remarks, **found
    )


def _vary_r_f(analysis: Analysis) -> Sensitivity | None:
    apss = analysis.first_of(ApssResult)
    return sensitivity(apss, _R_F) if apss and math.isfinite(apss.beta) else None


def _examine(analysis: Analysis) -> tuple[dict[str, Any], dict[str, str]]:
    found = _diagnose(analysis)
    return found, _figures(analysis, found)


def _diagnose(analysis: Analysis) -> dict[str, Any]:
    """The checks that this analysis allows. The others are None."""
    fitted = [fit for fit in analysis.results.values() if not (fit.is_direct or isinstance(fit, Unfitted))]
    raps, line = analysis.first_of(RapsResult), _plain_line(analysis, fitted)
    return {
        "shown": fitted[0] if fitted else None,
        "apss": analysis.first_of(ApssResult),
        # Looked up only if needed, as it loads much of SciPy.
        "raps": mrjax.raps_diagnostics(raps) if raps and math.isfinite(raps.beta) else None,
        "line": line,
        "strength": line and instrument_strength(line.instruments),
        "refits": _refits(analysis, line)
        if line and line.n_instruments >= 3 and _independent(analysis, line)
        else None,
    }


def _plain_line(analysis: Analysis, fitted: list[Result]) -> Result | None:
    """IVW on the usual instruments. MR-APSS's and CAUSE's hold variants that only those models allow for."""
    usual = [fit for fit in fitted if analysis.options["rows"][fit.method]["rule"]["third_sample"]]
    own = (fit for fit in usual if type(fit) is RegressionResult)
    refitted = (ivw(fit.instruments) for fit in usual if _independent(analysis, fit))
    return next(own, None) or next(refitted, None)


def _independent(analysis: Analysis, fit: Result) -> bool:
    """Whether a fit's instruments were clumped so tightly that they can be refitted without their LD."""
    row = analysis.options["rows"].get(fit.method)
    return row is None or row["rule"]["r2"] <= INDEPENDENT_R2


def _refits(analysis: Analysis, line: Result) -> Any:
    random_effects = analysis.options["methods"].get(line.method, {}).get("random_effects", True)
    return leave_one_out(line.instruments, random_effects=random_effects)


def _figures(analysis: Analysis, found: dict[str, Any]) -> dict[str, str]:
    results, traits = analysis.results.values(), analysis.traits
    figures = {"forest": Chart(partial(forest, results), left=1.9, height=0.9 + 0.33 * len(results))}
    if analysis.checks.frequencies.notna().any().sum() > 1:
        figures["frequencies"] = Chart(partial(frequencies, analysis.checks.frequencies, traits=traits))
    if found["shown"]:
        figures["scatter"] = Chart(partial(scatter, found["shown"], traits=traits))
    if found["apss"]:
        figures["background"] = Chart(partial(background, found["apss"], traits=traits))
    if found["refits"] is not None:
        figures["funnel"] = Chart(partial(funnel, found["line"]))
        figures["left_out"] = Chart(partial(left_out, found["refits"], found["line"]), left=1.3)
    if found["raps"]:
        for name, draw in found["raps"].plotters().items():
            figures[name] = Chart(draw, 3.8, 3.2, 0.7)
    return embed(figures)
