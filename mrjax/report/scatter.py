"""Outcome effects against exposure effects."""

import numpy as np
from matplotlib.axes import Axes

from mrjax.columns import EFFECTS
from mrjax.report.figure import BLUE, GREY, RED, panels
from mrjax.result import Result


def scatter(result: Result, ax: Axes | None = None) -> Axes:
    """The instruments, turned to positive exposure effects, with the fitted line and its interval.

    Instruments are coloured by their probability of being foreground where the method gives one.
    """
    ax = ax or panels()
    table = result.instruments
    x, se_x, y, se_y = (table[name].to_numpy(float) for name in EFFECTS)
    x, y = np.abs(x), np.where(x < 0, -y, y)
    if len(table) <= 400:
        ax.errorbar(x, y, se_y, se_x, fmt="none", ecolor=GREY, elinewidth=0.5, alpha=0.5, zorder=1)
    if hasattr(result, "foreground"):
        points = ax.scatter(x, y, c=result.foreground, s=10, cmap="viridis_r", vmin=0, vmax=1)
        ax.figure.colorbar(points, ax=ax, label="Probability of being foreground")
    else:
        ax.scatter(x, y, s=10, color=BLUE)
    ax.axhline(0, color=GREY, linewidth=0.6)

    if np.isfinite(result.beta):
        ends, (low, high) = np.array([0, 1.03 * x.max()]), result.ci
        intercept = getattr(result, "intercept", 0.0)
        label = f"{result.method}: {result.beta:.3g} ({low:.3g} to {high:.3g})"
        ax.plot(ends, intercept + result.beta * ends, color=RED, label=label)
        if np.isfinite(result.ci).all():
            ax.fill_between(
                ends, intercept + low * ends, intercept + high * ends, color=RED, alpha=0.12, lw=0
            )
        ax.legend(frameon=False)
    ax.set(xlabel="Effect on the exposure", ylabel="Effect on the outcome", xlim=(0, None))
    return ax
