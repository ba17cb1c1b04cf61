"""The scale on which readers see estimates: as they were fitted, or as odds ratios."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mrjax.plotting import numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

ESTIMATE = ["beta", "ci_low", "ci_high"]
ODDS_RATIO = ["odds_ratio", "odds_ratio_low", "odds_ratio_high"]
_LOG_ODDS_RATIO = ["beta_file_units", "beta_file_units_low", "beta_file_units_high"]
# An axis of odds ratios ends at this logarithm, well before a float overflows.
_LARGEST_LOG = 200
# The ticks in each power of ten, by the largest ratio of an axis's ends that they suit.
_STEPS: dict[int, list[float]] = {6: [1, 1.5, 2, 3, 5, 7], 30: [1, 2, 5], 100: [1, 3]}


@dataclass(frozen=True)
class Units:
    """Shows an estimate as ``factor`` times β or, with ``odds``, as the exponential of that."""

    factor: float = 1.0
    odds: bool = False

    @property
    def name(self) -> str:
        """What an axis or a column of such values is called."""
        return "Odds ratio" if self.odds else "Causal effect"

    def __call__(self, beta: Any) -> Any:
        scaled = np.multiply(beta, self.factor)
        with np.errstate(over="ignore"):
            return np.exp(scaled) if self.odds else scaled

    def position(self, beta: Any) -> Any:
        """Where estimates go on an axis that was given ``format_axis``."""
        limit = _LARGEST_LOG / self.factor if self.odds else math.inf
        return self(np.clip(beta, -limit, limit))

    def number(self, beta: float) -> str:
        """An estimate as text. An odds ratio gets the digits that tell it from 1."""
        distance = abs(beta * self.factor)
        near_one = self.odds and 1e-6 < distance < 0.2
        return numbers.number(self(beta), 3 - math.floor(math.log10(5 * distance)) if near_one else 3)

    def estimate(self, beta: float, low: float, high: float, interval: str = "") -> str:
        """An estimate and its interval, as text."""
        value, start, end = self([beta, low, high]).tolist()
        return (numbers.odds_ratio if self.odds else numbers.estimate)(value, start, end, interval)

    def format_axis(self, ax: "Axes") -> None:
        """Make an x axis of odds ratios logarithmic, with plain numbers. Call this after drawing."""
        if self.odds:
            limits = ax.get_xlim()
            ax.set(xscale="log", xlim=limits)
            ticks = _round_ratios(*np.log(limits))
            ax.set_xticks(ticks, [numbers.number(tick, None) for tick in ticks])
            ax.minorticks_off()

    def relabel_axis(self, axis: "Axis") -> None:
        """Put odds ratios on the ticks of an axis that was drawn in β."""
        if self.odds:
            ticks = _round_ratios(*np.multiply(self.factor, axis.get_view_interval()))
            axis.set_ticks(np.log(ticks) / self.factor, [numbers.number(tick, None) for tick in ticks])
            axis.set_label_text(self.name)


AS_FITTED = Units()


def has_odds_ratios(results: pd.DataFrame) -> pd.Series:
    """Which rows of a table of results are shown as odds ratios, even if their fit failed."""
    if "odds_ratio" not in results:
        return pd.Series(False, results.index)
    return results["odds_ratio"].notna() | (results["beta"].isna() & results["outcome_scale"].eq("log_odds"))


def leading_columns(results: pd.DataFrame) -> pd.DataFrame:
    """The columns of a table of results that are worth printing. Any odds ratios come first."""
    odds, tests = has_odds_ratios(results), ["pvalue", "pvalue_fdr", "n_instruments", "status"]
    columns = ["beta", "se", "ci_low", "ci_high", *tests]
    if odds.any():
        columns = [*ODDS_RATIO, *tests, "beta", "se"] if odds.all() else [*ODDS_RATIO, *columns]
    elif "beta_file_units" in results and not np.allclose(
        results["beta_file_units"], results["beta"], 1e-4, 0, True
    ):
        columns.append("beta_file_units")
    details = ["effect", "conditional_f", "selection", "beta_liability"]
    return results.filter(["method", "exposure", "outcome", *columns, *details])


def as_shown(results: pd.DataFrame) -> tuple[pd.DataFrame, Units]:
    """A table of results and its units. If every estimate has an odds ratio, β becomes its logarithm."""
    odds = has_odds_ratios(results)
    if not odds.any() or results["beta"][~odds].notna().any():
        return results, AS_FITTED
    logged = {name: results[source] for name, source in zip(ESTIMATE, _LOG_ODDS_RATIO, strict=True)}
    return results.assign(**logged), Units(odds=True)


def _round_ratios(low: float, high: float) -> np.ndarray:
    """A few round odds ratios whose logarithms lie between these two."""
    from matplotlib.ticker import MaxNLocator

    low, high = np.clip([low, high], -_LARGEST_LOG, _LARGEST_LOG)
    ticks: Any
    if high - low < math.log(2.5):
        ticks = MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3).tick_values(math.exp(low), math.exp(high))
    elif steps := next((steps for span, steps in _STEPS.items() if high - low < math.log(span)), None):
        powers = np.arange(math.floor(low / math.log(10)), math.ceil(high / math.log(10)) + 1)
        ticks = np.outer(10.0**powers, steps).ravel()
    else:
        ticks = 10.0 ** np.asarray(
            MaxNLocator(4, integer=True).tick_values(*np.divide([low, high], math.log(10)))
        )
    ticks = np.asarray(ticks)
    return ticks[(ticks >= math.exp(low)) & (ticks <= math.exp(high))]
