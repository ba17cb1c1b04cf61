"""The colours, axes and labels of every figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, RED, GREEN, ORANGE, PURPLE, GREY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#8C8C8C"
ROLES = ("the exposure", "the outcome")
_LONGEST_NAME = 28


def panels(rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.0, 4.2), **options: Any) -> Any:
    """New axes in the house style, shaped as ``matplotlib.pyplot.subplots`` shapes them."""
    # The HTML report brings its own axes, and so never loads pyplot or a backend.
    import matplotlib.pyplot as plt

    figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", **options)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return grid


def short(name: object) -> str:
    """A user's name for something, on one line that fits in a figure. Draw it with ``parse_math=False``."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def name_axes(ax: "Axes", quantity: str, traits: Sequence[str]) -> None:
    """Label x with the exposure's ``quantity``, and y with the outcome's."""
    for axis, trait in zip((ax.xaxis, ax.yaxis), traits, strict=True):
        axis.set_label_text(f"{quantity} {short(trait)}", parse_math=False)
