"""Allele frequencies of the two studies and the panel against each other."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from mrjax.plotting.marks import draw_dots
from mrjax.plotting.style import BLUE, GREY, ORANGE, ROLES, panels, short


def frequencies(table: pd.DataFrame, ax: Axes | None = None, traits: Sequence[str] = ROLES) -> Axes:
    """The ``frequencies`` of an analysis's checks, against the exposure's or, if it has none, the panel's.

    Sound studies lie on the rising diagonal, and exchanged alleles on the falling one.

    Parameters
    ----------
    table
        ``analysis.checks.frequencies``.
    ax
        The axes to draw on. By default, new ones.
    traits
        The names of the exposure and the outcome.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> frequencies(analysis.checks.frequencies, traits=analysis.traits)
    """
    ax = ax or panels()
    names = {"exposure": short(traits[0]), "panel": "the panel", "outcome": short(traits[1])}
    across, *others = (column for column in names if column in table and table[column].notna().any())
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, zorder=0)
    ax.plot([0, 1], [1, 0], color=GREY, linewidth=0.8, linestyle=":", zorder=0)
    for column in others:
        colour = ORANGE if column == "panel" else BLUE
        draw_dots(
            ax, table[across], table[column], colour, 2.2 if len(table) > 200 else 3.5, f"In {names[column]}"
        )
    for text in ax.legend(frameon=False, loc="upper center", markerscale=2, handletextpad=0).get_texts():
        text.set_parse_math(False)
    ax.set(xlim=(0, 1), ylim=(0, 1), ylabel="Frequency of the same allele")
    ax.set_xlabel(f"Effect allele frequency in {names[across]}", parse_math=False)
    return ax
