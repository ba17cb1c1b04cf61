"""The scatter plot of a result, with the traits' names."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from mrjax.methods.result import Result
from mrjax.plotting.scatter import draw_fit
from mrjax.plotting.style import ROLES, name_axes


def scatter(result: Result, ax: Axes | None = None, traits: Sequence[str] = ROLES) -> Axes:
    """The instruments, turned to positive exposure effects, with the fitted line and its interval.

    Instruments are coloured by their probability of being foreground where the method gives one.
    ``traits`` names the exposure and the outcome.
    """
    ax = draw_fit(result, result.label, ax)
    name_axes(ax, "Effect on", traits)
    return ax
