"""One analysis as a page: what it says, and its figures."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from matplotlib.axes import Axes

from mrjax.methods.apss.estimator import ApssResult
from mrjax.methods.diagnostics.sensitivity import Sensitivity, sensitivity
from mrjax.methods.result import Result
from mrjax.plotting.scatter import MethodLine, draw_lines
from mrjax.plotting.style import name_axes, short
from mrjax.report.background import background
from mrjax.report.forest import MAX_NAMED, left_out, single_instruments
from mrjax.report.frequencies import frequencies
from mrjax.report.funnel import funnel
from mrjax.report.page import Chart, embed, render
from mrjax.report.pair import answer
from mrjax.report.pair.diagnostics import Diagnostics, outcome_unit
from mrjax.report.pair.methods_text import MethodsText
from mrjax.report.scatter import scatter
from mrjax.runtime.threads import gather
from mrjax.workflows.pair.analysis import Analysis

# Each value costs a fit, and these draw a smooth enough curve.
_R_F = (-0.9, -0.79, -0.6, -0.25, 0.25, 0.6, 0.79, 0.9)
_MAX_LISTED = 500


@dataclass(frozen=True)
class PairPage:
    """The report of an ``Analysis``. ``prefix`` marks the figures of the reverse direction."""

    analysis: Analysis
    prefix: str = ""

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return Diagnostics(self.analysis)

    @cached_property
    def apss(self) -> ApssResult | None:
        return self.analysis.first_of(ApssResult)

    @cached_property
    def directions(self) -> list["PairPage"]:
        """This page, and that of the reverse direction if there is one."""
        return [self, PairPage(self.analysis.reverse, "reverse_")] if self.analysis.reverse else [self]

    @cached_property
    def sensitivity(self) -> Sensitivity | None:
        return (
            sensitivity(self.apss, _R_F, tolerance=1e-4)
            if self.apss and math.isfinite(self.apss.beta)
            else None
        )

    def html(self) -> str:
        # The refits leave Python, so they go on while the other figures are drawn.
        refitted, figures = gather(self._charts_of_refits, lambda: embed(self._charts_without_refits()))
        values = {
            "figures": figures | embed(refitted),
            "methods": MethodsText(self.analysis, self.diagnostics.checks),
        }
        return render(
            "pair/page.html",
            page=self,
            words=answer,
            most_named=MAX_NAMED,
            most_listed=_MAX_LISTED,
            **values,
        )

    def charts(self) -> dict[str, Chart]:
        """Every figure of the page, by the name of its file."""
        return self._charts_without_refits() | self._charts_of_refits()

    def _charts_without_refits(self) -> dict[str, Chart]:
        charts = {
            page.prefix + name: chart
            for page in self.directions
            for name, chart in (page._of_estimates() | page._of_diagnostics()).items()
        }
        table, traits = self.analysis.checks.frequencies, self.analysis.traits
        if table.notna().any().sum() > 1:
            charts["frequencies"] = Chart(partial(frequencies, table, traits=traits))
        if self.apss:
            charts["background"] = Chart(partial(background, self.apss, traits=traits))
        return charts

    def _charts_of_refits(self) -> dict[str, Chart]:
        pages = (page for page in self.directions if page.sensitivity)
        return {page.prefix + "sensitivity": Chart(page._draw_sensitivity, left=0.75) for page in pages}

    def _draw_sensitivity(self, ax: Axes) -> None:
        assert self.sensitivity
        self.analysis.units(self.sensitivity.fit.method).relabel_axis(self.sensitivity.plot(ax).yaxis)
        # Without its symbol, the label spares the page the setting up of matplotlib's typesetter.
        ax.set_xlabel("Assumed correlation of exposure and direct effects")

    def _of_estimates(self) -> dict[str, Chart]:
        analysis, traits = self.analysis, self.analysis.traits
        longest = max(len(short(fit.label)) for fit in analysis.results.values())
        height = 0.8 + 0.3 * len(analysis.results)
        charts = {"forest": Chart(analysis.plot, 7.5, height, 0.3 + 0.08 * longest, 2.1, top=0.1)}
        if self.diagnostics.line:
            charts["scatter"] = Chart(self._draw_lines, 7.5, 3.8, right=0.7 + 0.07 * longest, top=0.15)
        if fit := self.own_fit:
            charts["fit"] = Chart(
                partial(scatter, fit, traits=traits, units=analysis.units(fit.method)), 7.5, 3.8, top=0.15
            )
        return charts

    @property
    def own_fit(self) -> Result | None:
        """The fit that gets a scatter plot to itself, as its instruments or its pathways are its own."""
        fitted = self.diagnostics.fitted
        return self.apss or (fitted[0] if fitted and not self.diagnostics.line else None)

    def _draw_lines(self, ax: Axes) -> None:
        found, odds, lines = self.diagnostics, self.diagnostics.units.odds, []
        assert found.line
        table = found.instruments if odds else found.line.instruments
        # The points are in the files' units if odds ratios lead, and a slope is then the log odds ratio.
        rescaled = table is not found.line.instruments
        for fit in (fit for fit in found.fitted if math.isfinite(fit.beta)):
            slope = fit.beta * (self.analysis.units(fit.method).factor if rescaled else 1)
            intercept = getattr(fit, "intercept", 0.0) * (outcome_unit(fit.instruments) if rescaled else 1)
            lines.append(MethodLine(fit.label, slope, intercept))
        name_axes(draw_lines(table, lines, ax), "Effect on", self.analysis.traits)
        if odds and (rescaled or not self.analysis.scales.standardised):
            ax.set_ylabel(f"Log odds ratio of {short(self.analysis.traits[1])}", parse_math=False)

    def _of_diagnostics(self) -> dict[str, Chart]:
        found, charts = self.diagnostics, {}
        if found.line and found.line.n_instruments > 1:
            draw, count = partial(single_instruments, found.line, units=found.units), found.line.n_instruments
            charts["single_instruments"] = Chart(draw, left=0.4)
            if count <= MAX_NAMED:
                longest = max(10, *(len(short(name)) for name in found.line.instruments.get("snp", [""])))
                height = max(0.9 + 0.155 * (count + 1), 3.6)
                charts["single_instruments"] = Chart(
                    draw, height=height, left=0.25 + 0.09 * longest, top=0.15
                )
        if found.line and found.refits is not None:
            charts["funnel"] = Chart(partial(funnel, found.line, units=found.units))
            charts["left_out"] = Chart(
                partial(left_out, found.refits, found.line, units=found.units), left=1.3
            )
        if found.raps:
            for name, plot in found.raps.plotters().items():
                charts[f"raps_{name}"] = Chart(partial(self._draw_raps, name, plot), 3.8, 3.2, 0.7)
        return charts

    def _draw_raps(self, name: str, plot: Any, ax: Axes) -> None:
        plot(ax)
        if name == "modal":
            self.diagnostics.units.relabel_axis(ax.xaxis)

    def direct_effects(self) -> list[dict[str, Any]]:
        """A row for each exposure and each method that held the others fixed."""
        rows = ((row, self.analysis[row["method"]]) for row in self.analysis.to_rows())
        return [row | {"label": fit.label} for row, fit in rows if fit.is_direct]
