"""The figure of results that hold several effects."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from mrjax.plotting.style import BLUE, GREY, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_effects(rows: pd.DataFrame, names: Iterable[str], label: str, ax: "Axes | None") -> "Axes":
    """Each row's ``beta`` with its interval."""
    ax = ax or panels(size=(6, 1.2 + 0.5 * len(rows)))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(range(len(rows)), rows["ci_low"], rows["ci_high"], color=BLUE)
    ax.plot(rows["beta"], range(len(rows)), "o", color=BLUE)
    ax.set_yticks(range(len(rows)), list(names), parse_math=False)
    ax.set_xlabel(label, parse_math=False)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return ax
