"""Forest plots: of several methods, and of one method without each instrument."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mrjax.methods.result import Result
from mrjax.plotting.intervals import draw_forest, draw_intervals
from mrjax.plotting.style import GREY, RED, panels, short

_MOST_LEFT_OUT = 12


def forest(results: Iterable[Result], ax: Axes | None = None) -> Axes:
    """Each method's estimate and 95% interval, the first in red.

    A hollow point has a status that needs care, and an arrow marks an interval that runs off the axes.
    """
    results = list(results)
    rows = pd.DataFrame([result.to_dict() for result in results])
    return draw_forest(rows, [result.label for result in results], ax)


def left_out(refits: pd.DataFrame, fit: Result, ax: Axes | None = None) -> Axes:
    """``fit``, then those rows of ``mr.leave_one_out`` that lie furthest from it."""
    furthest = (refits["beta"] - fit.beta).abs().fillna(np.inf).nlargest(_MOST_LEFT_OUT).index
    chosen = refits.loc[furthest].sort_values("beta")
    rows = pd.concat([pd.DataFrame([fit.to_dict()]), chosen], ignore_index=True)
    ax = ax or panels()
    labels = ["All instruments", *map(short, chosen["left_out"])]
    draw_intervals(rows, labels, [], ax)
    ax.axvline(fit.beta, color=RED, linewidth=0.8, zorder=0)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_xlabel(f"{fit.label} estimate without the variant")
    return ax
