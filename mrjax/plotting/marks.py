"""Many points or bars, drawn as one broken line. Vector formats write that many times faster."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

# Fewer points are quick as markers. More would make a large file, so a page turns their markers into pixels.
_MIN_JOINED, _MAX_JOINED = 120, 5000


def draw_segments(
    ax: Axes, x: tuple[ArrayLike, ArrayLike], y: tuple[ArrayLike, ArrayLike], **style: Any
) -> None:
    """A line from each ``(x[0], y[0])`` to its ``(x[1], y[1])``."""
    gap = np.full(np.shape(x[0]), np.nan)
    ax.plot(*(np.column_stack([*ends, gap]).ravel() for ends in (x, y)), **style)


def draw_dots(
    ax: Axes, x: ArrayLike, y: ArrayLike, colour: Any, size: float = 4, label: str | None = None, **style: Any
) -> None:
    """A scatter of dots of one colour, ``size`` points across."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    style |= {"color": colour, "zorder": style.get("zorder", 1)}
    if _MIN_JOINED <= len(x) <= _MAX_JOINED:
        # A dot is a stroke with round ends and next to no length.
        ends = x + 1e-7 * np.abs(x) + 1e-12
        draw_segments(ax, (x, ends), (y, y), linewidth=size, solid_capstyle="round", snap=False, **style)
        x, y = x[:0], y[:0]
    if len(x) or label:
        ax.scatter(x, y, size**2, linewidths=0, label=label, **style)
