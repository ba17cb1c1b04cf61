"""Estimates with their intervals, one to a row."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from mrjax.plotting.style import BLUE, GREY, RED, panels
from mrjax.plotting.units import AS_FITTED, ESTIMATE, Units
from mrjax.status import HARMLESS

# An interval this many times wider than the median one runs off the axes, or it would flatten the rest.
_WIDEST = 6


def draw_forest(
    rows: pd.DataFrame,
    labels: Iterable[str],
    ax: Axes | None = None,
    units: Units = AS_FITTED,
    *,
    red: ArrayLike | None = None,
    numbers: bool = True,
) -> Axes:
    """A forest plot of causal effects, with a line at no effect and the estimates' ``numbers`` on its right.

    The other arguments are those of ``draw_intervals``.
    """
    ax = ax or panels(size=(7, 1.1 + (0.35 if len(rows) <= 15 else 0.2) * len(rows)))
    draw_intervals(rows, labels, [0], ax, units, red=red)
    ax.axvline(units(0), color=GREY, linewidth=0.8, zorder=0)
    ax.set_xlabel(f"{units.name} (95% interval)")
    if numbers:
        for place, row in enumerate(rows[ESTIMATE].to_numpy(float)):
            style = {"transform": ax.get_yaxis_transform(), "va": "center", "size": "small"}
            ax.text(1.04, place, units.estimate(*row), **style)  # type: ignore[arg-type]
    return ax


def draw_intervals(
    rows: pd.DataFrame,
    labels: Iterable[str],
    in_view: list[float],
    ax: Axes,
    units: Units = AS_FITTED,
    *,
    red: ArrayLike | None = None,
) -> None:
    """Draw each row's ``beta``, ``ci_low`` and ``ci_high``. ``red`` marks rows: by default the first.

    A hollow point has a ``status`` that needs care, and an arrow marks an interval that runs off the axes.
    The axis always includes the values ``in_view``.
    """
    place, (beta, low, high) = np.arange(len(rows)), rows[ESTIMATE].to_numpy(float).T
    colours, found = np.where(place == 0 if red is None else red, RED, BLUE), np.isfinite(beta)
    left, right = units.position(limits(beta, low, high, in_view))
    beta, low, high = units.position([beta, low, high])
    ax.set(xlim=(left, right), ylim=(len(rows) - 0.4, -0.6))
    size, font = (28, "medium") if len(rows) <= 15 else (14, "small")
    starts, ends = np.clip([low[found], high[found]], left, right)
    ax.hlines(place[found], starts, ends, colours[found].tolist(), linewidth=size / 28 + 0.5)
    for edge, beyond, marker in ((left, found & (low < left), "<"), (right, found & (high > right), ">")):
        if beyond.any():
            at = np.full(beyond.sum(), edge)
            ax.scatter(
                at, place[beyond], 0.85 * size, colours[beyond], marker=marker, clip_on=False, zorder=3
            )
    faces = np.where(rows["status"].isin(HARMLESS), colours, "white")
    ax.scatter(beta[found], place[found], size, faces[found], edgecolors=colours[found], zorder=3)
    for row in place[~found]:
        ax.text(
            0.5, row, "no estimate", color=GREY, ha="center", va="center", transform=ax.get_yaxis_transform()
        )
    # Ticks take their style from the first, so setting it beforehand is far quicker.
    ax.tick_params(axis="y", left=False, labelsize=font)
    ax.set_yticks(place, labels, parse_math=False)
    units.format_axis(ax)


def limits(beta: np.ndarray, low: np.ndarray, high: np.ndarray, in_view: list[float]) -> tuple[float, float]:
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
