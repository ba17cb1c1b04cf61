"""Estimates with their intervals, one to a row."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mrjax.plotting.style import BLUE, GREY, RED, panels
from mrjax.status import HARMLESS

# An interval this many times wider than the median one runs off the axes, or it would flatten the rest.
_WIDEST = 6


def draw_forest(rows: pd.DataFrame, labels: Iterable[str], ax: Axes | None = None) -> Axes:
    """A forest plot of causal effects, with a line at 0. The arguments are those of ``draw_intervals``."""
    ax = ax or panels(size=(6, 1 + 0.35 * len(rows)))
    draw_intervals(rows, labels, [0], ax)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_xlabel("Causal effect")
    return ax


def draw_intervals(rows: pd.DataFrame, labels: Iterable[str], in_view: list[float], ax: Axes) -> None:
    """Draw each row's ``beta``, ``ci_low`` and ``ci_high``, the first in red.

    A hollow point has a ``status`` that needs care, and an arrow marks an interval that runs off the axes.
    The axis always includes the values ``in_view``.
    """
    colours = np.where(np.arange(len(rows)) == 0, RED, BLUE)
    beta, low, high = (rows[name].to_numpy(float) for name in ("beta", "ci_low", "ci_high"))
    place, found = np.arange(len(rows)), np.isfinite(beta)
    left, right = _limits(beta, low, high, in_view)
    ax.set(xlim=(left, right), ylim=(len(rows) - 0.4, -0.6))
    starts, ends = np.clip([low[found], high[found]], left, right)
    ax.hlines(place[found], starts, ends, colours[found].tolist())
    for edge, beyond, marker in ((left, found & (low < left), "<"), (right, found & (high > right), ">")):
        if beyond.any():
            at = np.full(beyond.sum(), edge)
            ax.scatter(at, place[beyond], 24, colours[beyond], marker=marker, clip_on=False, zorder=3)
    faces = np.where(rows["status"].isin(HARMLESS), colours, "white")
    ax.scatter(beta[found], place[found], 28, faces[found], edgecolors=colours[found], zorder=3)
    for row in place[~found]:
        ax.text((left + right) / 2, row, "no estimate", color=GREY, ha="center", va="center")
    ax.set_yticks(place, labels, parse_math=False)
    ax.tick_params(axis="y", length=0)


def _limits(beta: np.ndarray, low: np.ndarray, high: np.ndarray, in_view: list[float]) -> tuple[float, float]:
    """Room for all but the widest intervals, and for their estimates unless those lie far from the rest."""
    usual, points = np.isfinite(low) & np.isfinite(high), np.isfinite(beta)
    if usual.any():
        width = high[usual] - low[usual]
        reach = _WIDEST * np.median(width)
        usual[usual] = width <= reach
        near = (beta >= low[usual].min() - reach) & (beta <= high[usual].max() + reach)
        points &= near | np.isnan(low)
    shown = np.concatenate([beta[points], low[usual], high[usual], in_view])
    if not len(shown):
        return -1, 1
    margin = 0.08 * np.ptp(shown) or 1
    return shown.min() - margin, shown.max() + margin
