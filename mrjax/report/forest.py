"""Estimates with their intervals, one to a row."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mrjax.methods.result import Result
from mrjax.report.figure import BLUE, GREY, RED, panels, short
from mrjax.report.words import method_label
from mrjax.status import HARMLESS

_MOST_LEFT_OUT = 12
# An interval this many times wider than the median one runs off the axes, or it would flatten the rest.
_WIDEST = 6


def forest(results: Iterable[Result], ax: Axes | None = None) -> Axes:
    """Each method's estimate and 95% interval, the first in red.

    A hollow point has a status that needs care, and an arrow marks an interval that runs off the axes.
    """
    rows = pd.DataFrame([result.to_dict() for result in results])
    ax = ax or panels(size=(6, 1 + 0.35 * len(rows)))
    _intervals(rows, rows["method"].map(method_label), np.where(rows.index == 0, RED, BLUE), [0], ax)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_xlabel("Causal effect")
    return ax


def left_out(refits: pd.DataFrame, fit: Result, ax: Axes | None = None) -> Axes:
    """``fit``, then those rows of ``mr.leave_one_out`` that lie furthest from it."""
    furthest = (refits["beta"] - fit.beta).abs().fillna(np.inf).nlargest(_MOST_LEFT_OUT).index
    chosen = refits.loc[furthest].sort_values("beta")
    rows = pd.concat([pd.DataFrame([fit.to_dict()]), chosen], ignore_index=True)
    ax = ax or panels()
    labels = ["All instruments", *map(short, chosen["left_out"])]
    _intervals(rows, labels, np.where(rows.index == 0, RED, BLUE), [], ax)
    ax.axvline(fit.beta, color=RED, linewidth=0.8, zorder=0)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_xlabel(f"{method_label(fit.method)} estimate without the variant")
    return ax


def _intervals(
    rows: pd.DataFrame, labels: Iterable[str], colours: np.ndarray, in_view: list[float], ax: Axes
) -> None:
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
