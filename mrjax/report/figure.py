"""What all figures share: axes, colours and saving."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mrjax.files import StrPath, atomic

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, RED, GREEN, ORANGE, PURPLE, GREY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#8C8C8C"


def panels(rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.0, 4.2), **options: Any) -> Any:
    """New axes in the house style, shaped as ``matplotlib.pyplot.subplots`` shapes them."""
    figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", **options)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return grid


def save(ax: Axes, path: StrPath) -> None:
    """Write the figure that holds ``ax``, and close it."""
    figure = ax.get_figure(root=True)
    assert isinstance(figure, Figure)
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=150)
    plt.close(figure)
