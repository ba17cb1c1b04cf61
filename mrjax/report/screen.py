"""A screen as one page: what it says, and its figures."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mrjax import __version__
from mrjax.plotting.numbers import estimate, number, odds_ratio
from mrjax.plotting.units import ESTIMATE, ODDS_RATIO, has_odds_ratios
from mrjax.report.page import Chart, embed, records, render
from mrjax.report.words import Citations, listed
from mrjax.status import HARMLESS, advice
from mrjax.workflows.screen import figures
from mrjax.workflows.screen.result import Screen, counted

# What keeps the page of a large screen to a few megabytes. The tables beside it have everything.
_MAX_LISTED, _MAX_DETAILED, _MAX_DETAIL_ROWS = 2000, 1000, 12_000
_PAIR = ["exposure", "outcome"]


class PairDetails(NamedTuple):
    """Every method's row for one pair, and its variants."""

    exposure: str
    outcome: str
    results: list[dict[str, Any]]
    instruments: list[dict[str, Any]]
    proxies: list[dict[str, Any]]
    lost: list[dict[str, Any]]


@dataclass(frozen=True)
class ScreenPage:
    """The report of a ``Screen``. Its summary and figures are the first method's."""

    screen: Screen

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The first method's rows, the smallest p-value first."""
        return self.screen.of_method().sort_values("pvalue", kind="stable")

    @cached_property
    def groups(self) -> dict[str, pd.DataFrame]:
        """The pairs that can share an axis, by what their figures' names end in. Odds ratios come first."""
        odds = has_odds_ratios(self.ranked)
        if not odds.any() or self.ranked["beta"][~odds].isna().all():
            return {"": self.ranked}
        return {"": self.ranked[odds], "_other_outcomes": self.ranked[~odds]}

    @property
    def label(self) -> str:
        return self.screen.label()

    def html(self) -> str:
        charts = self.charts()
        if figures.is_one_against_many(self.ranked):
            del charts["effects"]  # It is the forest plot again.
        return render("screen.html", page=self, figures=embed(charts))

    def charts(self) -> dict[str, Chart]:
        """Every figure of the page, by the name of its file."""
        screen, charts, size = self.screen, {}, figures.overview_size(self.ranked)
        for column, name in {"beta": "effects", "r_g": "r_g", "c12": "c12"}.items():
            if column == "beta" or self.ranked[column].notna().any():
                charts[name] = Chart(partial(screen.plot, column, None), *size, fit_labels=True)
        for suffix, rows in self.groups.items():
            forest, volcano = (partial(draw, rows, self.label) for draw in (figures.forest, figures.volcano))
            charts[f"forest{suffix}"] = Chart(forest, *figures.forest_size(rows), fit_labels=True)
            charts[f"volcano{suffix}"] = Chart(volcano, 7.5, 4.6, fit_labels=True)
        if self.ranked["negative_control"].any():
            columns = min(len(screen.methods), 4)
            rows = -(-len(screen.methods) // columns)
            charts["negative_controls"] = Chart(
                self._draw_controls, 3 * columns + 0.5, 3 * rows, rows=rows, columns=columns, fit_labels=True
            )
        return charts

    def _draw_controls(self, axes: Any) -> None:
        grid, methods = np.ravel(axes), self.screen.methods
        for method, ax in zip(methods, grid, strict=False):
            self.screen.plot_negative_controls(method, ax)
            ax.tick_params(labelbottom=True)
        for ax in grid[len(methods) :]:
            ax.remove()

    @property
    def title(self) -> str:
        names = (
            self.ranked[role].iloc[0] if (count := self.ranked[role].nunique()) == 1 else counted(count, role)
            for role in _PAIR
        )
        return "Effects of {} on {}".format(*names)

    @property
    def sentence(self) -> str:
        rows = self.ranked[self.ranked["status"].isin(HARMLESS)]
        found, strict = (rows[rows[name] < 0.05] for name in ("pvalue_fdr", "pvalue_bonferroni"))
        tested = counted(self.ranked["pvalue"].count(), "pair")
        if found.empty:
            return f"{self.label} finds no effect among {tested} at a false discovery rate of 5%."
        best = found.iloc[0].to_dict()
        value = self.estimate(best, "95% CI", marked=False)
        value = (
            f"odds ratio {value}" if _is_odds_ratio(best) else f"{value}, {self.unit_words(found.head(1))}"
        )
        return (
            f"{self.label} finds {counted(len(found), 'effect')} among {tested} at a false discovery rate of "
            f"5%, and {len(strict):,} after Bonferroni's correction. The clearest is of "
            f"{best['exposure']} on {best['outcome']}: {value}."
        )

    @property
    def caveats(self) -> list[str]:
        statuses = self.ranked["status"]
        counts = statuses[~statuses.isin(HARMLESS)].value_counts()
        said = [
            f"{counted(count, 'pair')} with the status {word}: {advice(word)}"
            for word, count in counts.items()
        ]
        for table, what in ((self.screen.proxies, "replaced by a proxy"), (self.screen.lost, "lost")):
            if table is not None and len(table):
                said.append(f"Instruments {what}, over all pairs: {len(table):,}.")
        if pathways := self.ranked.get("second_slope", pd.Series()).count():
            said.append(f"A second pathway was found in {counted(pathways, 'pair')}: see each pair below.")
        return [*said, "A screen makes no diagnostics. Look at a pair's own report before you rely on it."]

    @cached_property
    def heading(self) -> str:
        return "Odds ratio" if len(self.groups) == 1 and has_odds_ratios(self.ranked).any() else "Estimate"

    def estimate(self, row: dict[str, Any], interval: str = "", marked: bool = True) -> str:
        """A row's estimate. An odds ratio is ``marked`` as one if it stands among other estimates."""
        odds = _is_odds_ratio(row)
        value, low, high = (row[name] for name in (ODDS_RATIO if odds else ESTIMATE))
        return "OR " * (odds and marked and len(self.groups) > 1) + (odds_ratio if odds else estimate)(
            value, low, high, interval
        )

    def unit_words(self, rows: pd.DataFrame) -> str:
        if has_odds_ratios(rows).any():
            unit = "SD" if rows["exposure_scale"].dropna().eq("sd").all() else "unit"
            return f"as odds ratios per {unit} of the exposure"
        kinds = {"sd": "in outcome SDs per exposure SD", "file": "in the files' own units"}
        found = set(rows.get("beta_units", ["sd"]))
        return " or, without sample sizes, ".join(words for kind, words in kinds.items() if kind in found)

    def how_many(self, shown: int) -> str:
        if shown == len(self.ranked):
            return f"All {shown:,} pairs, in order of p-value" if shown > 1 else "The one pair"
        return f"The {shown:,} of {len(self.ranked):,} pairs with the smallest p-values"

    @cached_property
    def listed(self) -> list[dict[str, Any]]:
        return records(self.ranked.head(_MAX_LISTED))

    @cached_property
    def pairs(self) -> list[PairDetails]:
        """The details of as many pairs as a page can hold, the smallest p-value first."""
        screen = self.screen
        tables = screen.results, screen.instruments, screen.proxies, screen.lost
        pairs = pd.MultiIndex.from_frame(self.ranked[_PAIR].head(_MAX_DETAILED))
        # Each row's place among those pairs, or -1.
        ranks = [
            np.empty(0, int) if table is None else pairs.get_indexer(pd.MultiIndex.from_frame(table[_PAIR]))
            for table in tables
        ]
        sizes = np.bincount(np.concatenate(ranks) + 1, minlength=len(pairs) + 1)[1:]
        count = np.count_nonzero(sizes.cumsum() <= _MAX_DETAIL_ROWS)
        details = [PairDetails(exposure, outcome, [], [], [], []) for exposure, outcome in pairs[:count]]
        for name, table, rank in zip(PairDetails._fields[2:], tables, ranks, strict=True):
            shown = (rank >= 0) & (rank < count)
            for place, row in zip(
                rank[shown], records(table if table is None else table[shown]), strict=True
            ):
                getattr(details[place], name).append(row)
        return details

    @property
    def files(self) -> list[str]:
        """How each trait's file was read."""
        return self.screen.traits["layout"].dropna().tolist()

    def without_folders(self, reason: str) -> str:
        """Why a pair failed, naming its files but not where they are."""
        for path in self._failed_paths:
            reason = reason.replace(path, Path(path).name)
        return reason

    @cached_property
    def _failed_paths(self) -> list[str]:
        return self.screen.traits.dropna(subset="failure")["path"].tolist()

    @cached_property
    def citations(self) -> Citations:
        return Citations()

    @cached_property
    def methods(self) -> str:
        options, said = self.screen.options, []
        is_clumped = "window_kb" in options and not options["as_given"]
        for name in options["methods"]:
            row = options["rows"][name]
            rule = f" (p ≤ {number(row['rule']['threshold'], None)}, r² ≤ {row['rule']['r2']:g})"
            said.append(row["label"] + self.citations.cite(row["citation"]) + rule * is_clumped)
        chosen = "Each exposure's instruments were taken as given." * options["as_given"]
        if is_clumped:
            chosen = f"Instruments were clumped at those thresholds within {options['window_kb']:,g} kb."
        if cis := options.get("cis"):
            chosen += (
                f" In gene regions, IVW took variants with p ≤ {number(cis['threshold'], None)} at "
                f"r² ≤ {cis['r2']:g}, with their LD. An estimate counted only if SuSiE's signals "
                "colocalised, and the exposure's signals agreed about it."
            )
        if "robust" in self.screen.results and self.screen.results["robust"].eq(True).any():
            chosen += (
                " MR-APSS's foreground and background are the paper's. Its heavy tails, its second pathway "
                "and its allowance for clumping are mrjax's own, and their error rates come from simulation."
            )
        return (
            f"We tested {counted(len(self.ranked), 'pair')} of traits by Mendelian randomisation from GWAS "
            f"summary statistics, with mrjax {__version__}, using {listed(said)}. {chosen} P-values were "
            "adjusted within each method, by Benjamini and Hochberg's false discovery rate and by "
            f"Bonferroni's correction. The random seed was {self.screen.seed}."
        )


def _is_odds_ratio(row: dict[str, Any]) -> bool:
    return not np.isnan(row.get("odds_ratio", np.nan))
