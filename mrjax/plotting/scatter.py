"""Outcome effects against exposure effects."""

from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mrjax.columns import EFFECTS
from mrjax.plotting.numbers import estimate
from mrjax.plotting.style import BLUE, GREY, RED, ROLES, name_axes, panels


class FittedLine(Protocol):
    """What the plot needs of a result. It also shows any ``intercept`` and ``foreground``."""

    @property
    def instruments(self) -> pd.DataFrame: ...
    @property
    def beta(self) -> float: ...
    @property
    def ci(self) -> tuple[float, float]: ...


def draw_fit(result: FittedLine, name: str, ax: Axes | None = None) -> Axes:
    """The instruments, turned to positive exposure effects, with the fitted line and its interval.

    Instruments are coloured by their probability of being foreground where the method gives one.
    ``name`` is the method's, for the legend.
    """
    ax = ax or panels()
    table = result.instruments
    x, se_x, y, se_y = (table[name].to_numpy(float) for name in EFFECTS)
    x, y = np.abs(x), np.where(x < 0, -y, y)
    if len(table) <= 400:
        # One broken line draws far faster than a collection of bars.
        gap = np.full_like(x, np.nan)
        across, up = [x - se_x, x + se_x, gap, x, x, gap], [y, y, gap, y - se_y, y + se_y, gap]
        ax.plot(np.ravel(across, "F"), np.ravel(up, "F"), color=GREY, linewidth=0.5, alpha=0.4, zorder=0)
    if hasattr(result, "foreground") and np.isfinite(result.foreground).all():
        points = ax.scatter(x, y, c=result.foreground, s=10, cmap="viridis_r", vmin=0, vmax=1)
        ax.figure.colorbar(points, ax=ax, label="Probability of being foreground")
    else:
        ax.scatter(x, y, s=10, color=BLUE)
    ax.axhline(0, color=GREY, linewidth=0.6)

    if np.isfinite(result.beta):
        ends, (low, high) = np.array([0, 1.03 * x.max()]), result.ci
        intercept = getattr(result, "intercept", 0.0)
        label = f"{name}: {estimate(result.beta, low, high)}"
        of_points = ax.get_ylim()
        ax.plot(ends, intercept + result.beta * ends, color=RED, label=label)
        if np.isfinite(result.ci).all():
            ax.fill_between(
                ends, intercept + low * ends, intercept + high * ends, color=RED, alpha=0.12, lw=0
            )
        else:  # An estimate without bounds can be steep enough to flatten the points.
            ax.set_ylim(of_points)
        ax.legend(frameon=False)
    ax.set_xlim(0, None)
    name_axes(ax, "Effect on", ROLES)
    return ax
