"""The scatter plot of a result, with the traits' names."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from mrjax.methods.result import Result
from mrjax.plotting.scatter import draw_fit
from mrjax.plotting.style import ROLES, name_axes
from mrjax.plotting.units import AS_FITTED, Units


def scatter(
    result: Result, ax: Axes | None = None, traits: Sequence[str] = ROLES, units: Units = AS_FITTED
) -> Axes:
    """The instruments, turned to positive exposure effects, with the fitted line and its interval.

    Instruments are coloured by their probability of being foreground where the method gives one, and a
    second pathway has a line and a colour of its own.

    Parameters
    ----------
    result
        Any method's result.
    ax
        The axes to draw on. By default, new ones.
    traits
        The names of the exposure and the outcome.
    units
        ``analysis.units(method)``, to give an odds ratio in the legend.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> scatter(analysis["apss"], traits=analysis.traits)
    """
    ax = draw_fit(result, result.label, ax, units)
    name_axes(ax, "Effect on", traits)
    return ax
