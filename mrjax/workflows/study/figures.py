"""A simulation study's figures."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mrjax.normal import Z95
from mrjax.plotting.qq import null_band, points
from mrjax.plotting.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, panels, short

_LABELS = {"coverage": "Coverage of 95% intervals", "bias": "Bias", "rmse": "Root mean square error"}
_MAX_NAMES, _TALLEST = 20, 30


def styles(names: Any) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each name."""
    looks = itertools.cycle(itertools.product("ox^+s", (BLUE, RED, GREEN, ORANGE, PURPLE, "black")))
    return {
        name: {"marker": marker, "color": color} for name, (marker, color) in zip(names, looks, strict=False)
    }


def wilson(rate: pd.Series, count: pd.Series) -> np.ndarray:
    """How far the 95% interval reaches below and above each rate. Even a rate of 0 or 1 has one."""
    pull = Z95**2 / count
    centre = (rate + pull / 2) / (1 + pull)
    half = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return np.maximum([rate - centre + half, centre + half - rate], 0)


def measures(
    table: pd.DataFrame,
    measure: str,
    value: pd.Series,
    error: pd.Series,
    alpha: float,
    ax: Axes | None = None,
) -> Axes:
    """A line of points for each method, and a colour for each scenario.

    ``table`` is a study's summary, and ``value`` and ``error`` are the ``measure`` in each of its rows.
    """
    scenarios = list(table["scenario"].unique())
    is_rate = measure in ("rejected", "coverage")
    reach = wilson(value, table["replicates"]) if is_rate else Z95 * np.array([error, error])
    row, methods = pd.factorize(table["method"])
    count = len(scenarios)
    if ax is None:
        ax = panels(size=(7.5, min(max(3, 1 + len(methods) * max(0.3, 0.09 * count)), _TALLEST)))
    marks = []
    for index, (name, style) in enumerate(styles(scenarios).items()):
        own = (table["scenario"] == name).to_numpy()
        height = row[own] + 0.7 * ((index + 0.5) / count - 0.5)
        marks.append(ax.errorbar(value[own], height, xerr=reach[:, own], ls="", ms=4, lw=1, **style))
    for edge in np.arange(len(methods) - 1) + 0.5:
        ax.axhline(edge, color="0.92", lw=0.8, zorder=0)
    ax.axvline({"rejected": alpha, "coverage": 0.95}.get(measure, 0), color=GREY, ls="--", lw=1)
    ax.set_yticks(range(len(methods)), [short(name) for name in methods], parse_math=False)
    null = set(table["true_beta"] == 0)
    rate = " or ".join(["Type I error"] * (True in null) + ["power"] * (False in null))
    ax.set(ylim=(len(methods) - 0.5, -0.5), xlabel=_LABELS.get(measure, rate[0].upper() + rate[1:]))
    _legend(ax, marks, scenarios)
    return ax


def qq(rows: pd.DataFrame, methods: Iterable[str], scenario: str, ax: Axes | None = None) -> Axes:
    """The p-values of a scenario's replicates, with a pointwise 95% band for the method that has most."""
    ax = ax or panels(size=(6.5, 4.2))
    looks = styles(methods)
    groups = dict(list(rows.groupby("method", observed=True)["pvalue"]))
    # The first method is the one of most interest, so it is drawn over the rest.
    marks = [
        points(ax, pvalues, ms=3, mew=0.7, zorder=2 if place else 3, **looks[name])
        for place, (name, pvalues) in enumerate(groups.items())
    ]
    null_band(ax, max(map(len, groups.values()), default=0))
    ax.set_title(short(scenario), parse_math=False)
    _legend(ax, marks, list(groups))
    return ax


def _legend(ax: Axes, marks: list[Any], names: list[str]) -> None:
    if 0 < len(names) <= _MAX_NAMES:
        labels = [short(name) for name in names]
        legend = ax.legend(marks, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
