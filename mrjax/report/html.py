"""One analysis as one HTML page, which needs no other file, no script and no display."""

import base64
import io
import math
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import mrjax
from mrjax import progress
from mrjax.errors import FitWarning, InputError
from mrjax.gwas.reference.ld_matrix import INDEPENDENT_R2
from mrjax.methods.apss.estimator import ApssResult
from mrjax.methods.classic.regression import RegressionResult, ivw
from mrjax.methods.diagnostics.checks import instrument_strength
from mrjax.methods.diagnostics.leave_one_out import leave_one_out
from mrjax.methods.diagnostics.sensitivity import Sensitivity, sensitivity
from mrjax.methods.raps.estimator import RapsResult
from mrjax.methods.result import Result, Unfitted
from mrjax.plotting import numbers
from mrjax.report.answer import answer, meaning, remarks
from mrjax.report.background import background
from mrjax.report.forest import forest, left_out
from mrjax.report.frequencies import frequencies
from mrjax.report.funnel import funnel
from mrjax.report.methods_text import MethodsText
from mrjax.report.scatter import scatter
from mrjax.runtime.outputs import StrPath, output_file
from mrjax.runtime.released import report_kind
from mrjax.runtime.threads import gather
from mrjax.status import HARMLESS, advice
from mrjax.workflows.pair.analysis import Analysis

_STYLE = {
    # Text stays text, which is quicker to write and lets the browser find a font for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "mrjax",
    "font.size": 10.5,
    "axes.labelsize": 10,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.titlesize": "medium",
    "legend.fontsize": "small",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 4),
}
# In inches. Fixed margins halve the time of a figure, since a layout engine draws it twice.
_RIGHT, _BOTTOM, _TOP = 0.25, 0.55, 0.3
_MOST_VECTOR_POINTS = 1500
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
    with progress.task("Writing the report"), warnings.catch_warnings():
        # The page states every status, and its reader's fonts draw the text.
        warnings.simplefilter("ignore", FitWarning)
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        with style.context(["default", _STYLE]):
            # The refits leave Python, so they go on while the other figures are drawn.
            varied, (found, figures) = gather(partial(_vary_r_f, analysis), partial(_examine, analysis))
            if varied:
                figures["sensitivity"] = _image(varied.plot, 0.75)
        return _template().render(
            analysis=analysis,
            answer=answer(analysis),
            methods=MethodsText(analysis),
            figures=figures,
            sensitivity=varied,
            **found,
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
    figures = {"forest": _image(partial(forest, results), 1.9, 0.9 + 0.33 * len(results))}
    if analysis.checks.frequencies.notna().any().sum() > 1:
        figures["frequencies"] = _image(partial(frequencies, analysis.checks.frequencies, traits=traits))
    if found["shown"]:
        figures["scatter"] = _image(partial(scatter, found["shown"], traits=traits))
    if found["apss"]:
        figures["background"] = _image(partial(background, found["apss"], traits=traits))
    if found["refits"] is not None:
        figures["funnel"] = _image(partial(funnel, found["line"]))
        figures["left_out"] = _image(partial(left_out, found["refits"], found["line"]), 1.3)
    if found["raps"]:
        for name, draw in found["raps"].plotters().items():
            figures[name] = _image(draw, 0.7, 3.2, 3.8)
    return figures


def _image(draw: Callable[[Axes], Any], left: float = 0.85, height: float = 3.6, width: float = 5.0) -> str:
    """A figure as a data URL. It never meets pyplot, so no backend is chosen and no window opens."""
    figure = Figure((width, height))
    figure.subplots_adjust(left / width, _BOTTOM / height, 1 - _RIGHT / width, 1 - _TOP / height)
    ax = figure.add_subplot()
    ax.locator_params(nbins=5)
    draw(ax)
    for points in ax.collections:
        points.set_rasterized(np.shape(points.get_offsets())[0] > _MOST_VECTOR_POINTS)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mrjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": numbers.number,
        "pvalue": numbers.pvalue,
        "p_equals": numbers.p_equals,
        "whole": "{:,}".format,
        "meaning": meaning,
        "remarks": remarks,
        "advice": advice,
    }
    environment.tests |= {"finite": math.isfinite, "harmless": HARMLESS.__contains__}
    return environment.get_template("report.html", globals={"estimate": numbers.estimate})
