"""MR-APSS's instruments against what its background alone would produce."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from mrjax.columns import EFFECTS
from mrjax.methods.apss.estimator import ApssResult
from mrjax.plotting.marks import draw_dots
from mrjax.plotting.style import BLUE, GREY, ORANGE, ROLES, name_axes, panels


def background(fit: ApssResult, ax: Axes | None = None, traits: Sequence[str] = ROLES) -> Axes:
    """The instruments' z-scores, and the ellipses that hold 95% of variants without a foreground effect.

    The ellipses are for the instruments' median LD score and sample sizes.

    Parameters
    ----------
    fit
        An MR-APSS result.
    ax
        The axes to draw on. By default, new ones.
    traits
        The names of the exposure and the outcome.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> background(analysis["apss"], traits=analysis.traits)
    """
    ax = ax or panels()
    x, se_x, y, se_y = (fit.instruments[name].to_numpy(float) for name in EFFECTS)
    errors = np.median([se_x, se_y], axis=1)
    polygenic = fit.instruments["ld_score"].median() * fit.background.omega / np.outer(errors, errors)
    angle = np.linspace(0, 2 * np.pi, 100)
    circle = np.sqrt(special.chdtri(2, 0.05)) * np.array([np.cos(angle), np.sin(angle)])
    for label, covariance, colour, style in (
        ("Sampling error", np.eye(2), "black", ":"),
        ("+ sample structure", fit.background.c, ORANGE, "--"),
        ("+ polygenicity", fit.background.c + polygenic, BLUE, "-"),
    ):
        ax.plot(*np.linalg.cholesky(covariance) @ circle, color=colour, linestyle=style, label=label)
    draw_dots(ax, x / se_x, y / se_y, GREY, 2.2, "Instruments", alpha=0.7)
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.2 * (high - low))
    ax.legend(frameon=False, loc="upper center", ncols=2, fontsize="small", borderaxespad=0)
    name_axes(ax, "z-score for", traits)
    return ax
