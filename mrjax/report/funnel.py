"""Each instrument's own estimate against its precision."""

import numpy as np
from matplotlib.axes import Axes

from mrjax.columns import EFFECTS
from mrjax.methods.result import Result
from mrjax.normal import Z95
from mrjax.plotting.style import BLUE, GREY, RED, panels


def funnel(result: Result, ax: Axes | None = None) -> Axes:
    """The ratio estimates, with the region about the fit that holds 95% of them if all are valid."""
    ax = ax or panels()
    x, _, y, se_y = (result.instruments[name].to_numpy(float) for name in EFFECTS)
    x, y, se_y = x[x != 0], y[x != 0], se_y[x != 0]
    precision = np.abs(x) / se_y
    ax.scatter(y / x, precision, s=10, color=BLUE)
    if np.isfinite(result.beta) and len(x):
        levels = np.geomspace(0.9 * precision.min(), 1.1 * precision.max(), 40)
        reach = Z95 / levels
        ax.fill_betweenx(levels, result.beta - reach, result.beta + reach, color=RED, alpha=0.1, lw=0)
        ax.axvline(result.beta, color=RED, linewidth=1, label=result.label)
        ax.legend(frameon=False, loc="upper right")
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlabel="The instrument's ratio estimate", ylabel="Precision (1 / standard error)")
    return ax
