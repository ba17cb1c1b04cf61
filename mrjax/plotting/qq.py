"""Q-Q plots of p-values against the uniform distribution."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
from scipy import special

from mrjax.plotting.style import GREY

_ALL_DRAWN = 150


def points(ax: Axes, pvalues: ArrayLike, **style: Any) -> Line2D:
    """Draw the sorted p-values against their expected values, both as −log₁₀."""
    ordered = np.sort(pvalues)
    rank, expected = _expected(len(ordered))
    return ax.plot(expected, -np.log10(np.maximum(ordered[rank - 1], 1e-300)), linestyle="", **style)[0]


def null_band(ax: Axes, count: int) -> None:
    """Where each of ``count`` independent null p-values falls 95% of the time."""
    rank, expected = _expected(count)
    band = -np.log10(special.betaincinv(rank, count + 1 - rank, [[0.025], [0.975]]))
    ax.fill_between(expected, *band, color=GREY, alpha=0.25, lw=0)
    ax.plot(expected, expected, color=GREY, lw=1, zorder=1)
    ax.set(xlabel="Expected −log₁₀ p", ylabel="Observed −log₁₀ p")


def _expected(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The ranks to draw, and their −log₁₀ p. Ever fewer of the large ones are drawn, since they overlap."""
    rank = np.arange(1, count + 1)
    if count > _ALL_DRAWN:
        rank = np.unique(np.geomspace(1, count, _ALL_DRAWN).round().astype(int))
    return rank, -np.log10(rank / (count + 1))
