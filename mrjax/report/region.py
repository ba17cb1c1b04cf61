"""One gene region as a page: its verdict, its locus plots and its colocalisation."""

from dataclasses import dataclass
from functools import cached_property, partial

from mrjax import __version__
from mrjax.methods.region.coloc import P12
from mrjax.methods.region.verdict import DISAGREEING, SHARED_H4
from mrjax.normal import Z95
from mrjax.plotting.intervals import draw_forest
from mrjax.plotting.units import Units
from mrjax.report.page import Chart, embed, render
from mrjax.workflows.region.result import CisAnalysis


@dataclass(frozen=True)
class RegionPage:
    """The report of a ``CisAnalysis``."""

    analysis: CisAnalysis

    @cached_property
    def units(self) -> Units:
        has_odds = "odds_ratio" in self.analysis.to_frame()
        return Units(self.analysis.scales.file_units, odds=True) if has_odds else Units()

    def charts(self) -> dict[str, Chart]:
        """Every figure of the page, by the name of its file."""
        analysis, signals = self.analysis, self.analysis.signals
        charts = {
            "loci": Chart(analysis.plot, 10, 5.4, right=1.6, top=0.15, rows=2),
            "prior": Chart(partial(analysis.coloc.plot, comparison=analysis.fit.verdict.decisive), top=0.65),
        }
        if len(signals) > 1:
            margin = Z95 * signals["se"]
            rows = signals.assign(ci_low=signals["beta"] - margin, ci_high=signals["beta"] + margin)
            draw = partial(
                draw_forest, rows.assign(status="ok"), signals["snp"], units=self.units, numbers=False
            )
            charts["signals"] = Chart(partial(draw, red=[False] * len(rows)), left=1.5, top=0.65)
        return charts

    def html(self) -> str:
        analysis, fit = self.analysis, self.analysis.fit
        sets = analysis.credible_sets.groupby(["trait", "set"], sort=False)
        return render(
            "region.html",
            analysis=analysis,
            figures=embed(self.charts()),
            units=self.units,
            per=self._unit_words(),
            summary=fit.summary(),
            pairs=analysis.coloc.to_frame().to_dict("records"),
            decisive=[pair is fit.verdict.decisive for pair in analysis.coloc.comparisons],
            p12=fit.coloc.priors.p12 or P12[fit.verdict.decisive.method],
            sets=[own.to_dict("list") for _, own in sets],
            shared_h4=SHARED_H4,
            disagreeing=DISAGREEING,
            version=__version__,
        )

    def _unit_words(self) -> str:
        (exposure, outcome), scales = self.analysis.traits, self.analysis.scales
        if self.units.odds:
            unit = "SD" if scales.exposure_scale == "sd" else "unit"
            return f"as the odds ratio of {outcome} per {unit} of {exposure}"
        unit = "SD" if scales.standardised else "unit"
        return f"in {unit}s of {outcome} per {unit} of {exposure}"
