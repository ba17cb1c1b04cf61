"""Outcome effects against exposure effects."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from mrjax.columns import EFFECTS
from mrjax.plotting.marks import draw_dots, draw_segments
from mrjax.plotting.numbers import number
from mrjax.plotting.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, ROLES, name_axes, panels, short
from mrjax.plotting.units import AS_FITTED, Units

_MAX_BARS = 400
_SHADES = 5
_LINE_COLOURS, _DASHES = (RED, BLUE, GREEN, ORANGE, PURPLE), ("-", "--", ":", "-.")


class FittedLine(Protocol):
    """What the plot needs of a result. It also shows any ``intercept``, ``foreground`` and second pathway."""

    @property
    def instruments(self) -> pd.DataFrame: ...
    @property
    def beta(self) -> float: ...
    @property
    def ci(self) -> tuple[float, float]: ...


class MethodLine(NamedTuple):
    """One method's fit, in the units of the points."""

    label: str
    slope: float
    intercept: float = 0.0


def draw_fit(result: FittedLine, name: str, ax: Axes | None = None, units: Units = AS_FITTED) -> Axes:
    """The instruments, turned to positive exposure effects, with the fitted line and its interval.

    Instruments are coloured by their probability of being foreground where the method gives one. A second
    pathway has a line and a colour of its own. ``name`` is the method's, for the legend.
    """
    ax = ax or panels()
    x, y = _draw_error_bars(ax, result.instruments)
    second_slope = getattr(result, "second_slope", np.nan)
    second = np.isfinite(second_slope) & (getattr(result, "second_pathway", np.zeros(len(x))) > 0.5)
    if hasattr(result, "foreground") and np.isfinite(result.foreground).all():
        _draw_foreground(ax, x[~second], y[~second], result.foreground[~second])
    else:
        draw_dots(ax, x[~second], y[~second], BLUE)

    if np.isfinite(result.beta):
        ends, (low, high) = np.array([0, 1.03 * x.max()]), result.ci
        intercept = getattr(result, "intercept", 0.0)
        label = f"{name}: {'odds ratio ' * units.odds}{units.estimate(result.beta, low, high)}"
        draw_dots(ax, x[second], y[second], PURPLE)
        of_points = ax.get_ylim()
        ax.plot(ends, intercept + result.beta * ends, color=RED, label=label)
        if np.isfinite(result.ci).all():
            ax.fill_between(
                ends, intercept + low * ends, intercept + high * ends, color=RED, alpha=0.12, lw=0
            )
        else:  # An estimate without bounds can be steep enough to flatten the points.
            ax.set_ylim(of_points)
        bottom, top = ax.get_ylim()
        if np.isfinite(second_slope):
            label = f"Second pathway: slope {number(second_slope)}"
            ax.plot(ends, second_slope * ends, color=PURPLE, linestyle="--", label=label)
        ax.set_ylim(bottom, top + (0.08 + 0.08 * np.isfinite(second_slope)) * (top - bottom))
        _legend(ax, loc="upper left", borderaxespad=0.2)
    ax.set_xlim(0, None)
    name_axes(ax, "Effect on", ROLES)
    return ax


def draw_lines(instruments: pd.DataFrame, lines: Sequence[MethodLine], ax: Axes | None = None) -> Axes:
    """The instruments, turned to positive exposure effects, with each method's line."""
    ax = ax or panels(size=(7, 4.2))
    x, y = _draw_error_bars(ax, instruments)
    draw_dots(ax, x, y, "0.25")
    ends = np.array([0, 1.03 * x.max()])
    for index, line in enumerate(lines):
        dash, colour = divmod(index, len(_LINE_COLOURS))
        style: dict[str, Any] = {"color": _LINE_COLOURS[colour], "linestyle": _DASHES[dash % len(_DASHES)]}
        if index == 0:  # One wild estimate must not flatten the points, so only the first is kept in view.
            ax.update_datalim(
                np.column_stack([ends, np.clip(line.slope * ends, *2 * np.array(ax.get_ylim()))])
            )
            ax.autoscale_view()
            ax.set_ylim(ax.get_ylim())
        heights = line.intercept + line.slope * ends
        ax.plot(ends, heights, label=short(line.label), linewidth=1.3, zorder=2 + (index == 0), **style)
    if lines:
        _legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_xlim(0, None)
    name_axes(ax, "Effect on", ROLES)
    return ax


def _draw_error_bars(ax: Axes, instruments: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Draw one standard error either side of each instrument. Returns the effects of the raising alleles."""
    x, se_x, y, se_y = (instruments[name].to_numpy(float) for name in EFFECTS)
    x, y = np.abs(x), np.where(x < 0, -y, y)
    if len(x) <= _MAX_BARS:
        style = {"color": GREY, "linewidth": 0.5, "alpha": 0.4, "zorder": 0}
        draw_segments(ax, (x - se_x, x + se_x), (y, y), **style)
        draw_segments(ax, (x, x), (y - se_y, y + se_y), **style)
    ax.axhline(0, color=GREY, linewidth=0.6)
    return x, y


def _draw_foreground(ax: Axes, x: np.ndarray, y: np.ndarray, probability: np.ndarray) -> None:
    colours = mpl.colormaps["viridis_r"].resampled(_SHADES)
    shades = np.minimum((probability * _SHADES).astype(int), _SHADES - 1)
    for shade in np.unique(shades):
        draw_dots(ax, x[shades == shade], y[shades == shade], colours(shade))
    ax.figure.colorbar(ScalarMappable(cmap=colours), ax=ax, label="Probability of being foreground")


def _legend(ax: Axes, **place: Any) -> None:
    for text in ax.legend(frameon=False, **place).get_texts():
        text.set_parse_math(False)
