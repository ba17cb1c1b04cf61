"""Saving figures."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mrjax.runtime.outputs import StrPath, output_file


def save(ax: Axes, path: StrPath) -> None:
    """Write the figure that holds ``ax``, and close it.

    Parameters
    ----------
    ax
        Any of the figure's axes, such as those that a result's ``plot()`` returns.
    path
        The file to write. Its suffix sets the format: ``.png``, ``.pdf`` or ``.svg``.

    Examples
    --------
    >>> save(mr.ivw(table).plot(), "scatter.pdf")  # doctest: +SKIP
    """
    import matplotlib.pyplot as plt

    figure = ax.figure.figure  # The whole figure, if the axes lie in a subfigure.
    assert isinstance(figure, Figure)
    with output_file(path, "figure") as scratch:
        figure.savefig(scratch, dpi=150)
    plt.close(figure)
