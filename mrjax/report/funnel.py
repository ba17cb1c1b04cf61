"""Each instrument's own estimate against its precision."""

import numpy as np
from matplotlib.axes import Axes

from mrjax.methods.result import Result
from mrjax.normal import Z95
from mrjax.plotting.marks import draw_dots
from mrjax.plotting.style import BLUE, GREY, RED, panels
from mrjax.plotting.units import AS_FITTED, Units
from mrjax.report.forest import ratio_estimates


def funnel(result: Result, ax: Axes | None = None, units: Units = AS_FITTED) -> Axes:
    """The ratio estimates, with the region about the fit that holds 95% of them if all are valid.

    Parameters
    ----------
    result
        Any method's result.
    ax
        The axes to draw on. By default, new ones.
    units
        ``analysis.units(method)``, to show odds ratios.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> funnel(mr.ivw(table))
    """
    ax = ax or panels()
    if units.odds:
        ax.set_xscale("log")
    ratios = ratio_estimates(result.instruments)
    precision = 1 / (units.factor * ratios["se"].to_numpy())
    draw_dots(ax, units.position(ratios["beta"].to_numpy()), precision, BLUE)
    if np.isfinite(result.beta) and len(ratios):
        levels = np.geomspace(0.9 * precision.min(), 1.1 * precision.max(), 40)
        reach = Z95 / (units.factor * levels)
        edges = units.position([result.beta - reach, result.beta + reach])
        ax.fill_betweenx(levels, *edges, color=RED, alpha=0.1, lw=0)
        ax.axvline(units.position(result.beta), color=RED, linewidth=1, label=result.label)
        ax.legend(frameon=False, loc="upper right")
    ax.axvline(units(0), color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlabel=f"{units.name} from each instrument alone", ylabel="Precision (1 / standard error)")
    units.format_axis(ax)
    return ax
