"""The figures of a screen: heat maps, and Q-Q plots of its negative controls."""

from collections.abc import Callable

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mrjax.errors import InputError
from mrjax.normal import p_of_z
from mrjax.plotting.qq import null_band, points
from mrjax.plotting.style import BLUE, panels, short
from mrjax.status import HARMLESS

_TITLES = {"r_g": "Genetic correlation", "c12": "Cross-trait intercept"}
_UNITS = {"beta": "β, in outcome SDs per exposure SD", "r_g": "$r_g$", "c12": "$c_{12}$"}
# What the key says, the marker, and its face and edge.
_BONFERRONI = "● Bonferroni p < 0.05", "o", "black", "white"
_FDR = "○ FDR < 0.05", "o", "white", "black"
_CARE = "× needs care", "X", "black", "white"
_LEVEL, _MOST_LABELS, _CELL_INCHES = 0.05, 100, 0.24


def heat_map(matrix: Callable[[str], pd.DataFrame], column: str, label: str, ax: Axes | None = None) -> Axes:
    """Exposures by outcomes, with the significant cells marked, and those whose status needs care.

    ``matrix`` gives any column of one method's results in that shape, and ``label`` names the method.
    """
    table = matrix(column)
    values, marks = table.to_numpy(float), _marks(matrix, column)
    title = _TITLES.get(column, f"Causal effects by {label}")
    if ax is None:
        height, width = np.clip(_CELL_INCHES * np.array(values.shape), 2.4, _CELL_INCHES * _MOST_LABELS)
        longest = [0.07 * max(len(short(name)) for name in names) for names in table.axes]
        ax = panels(size=(max(width, 4.2) + longest[0] + 1.8, height + longest[1] + 1.3))
    limit = _limit(np.where(marks.get(_CARE, False), np.nan, values), marks[_BONFERRONI])
    colours = mpl.colormaps["RdBu_r"].with_extremes(bad="0.8")
    image = ax.imshow(values, cmap=colours, vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    beyond = "both" if (np.abs(values) > limit).any() else "neither"
    ax.figure.colorbar(image, ax=ax, label=_UNITS[column], extend=beyond, aspect=30)
    size = np.clip(_MOST_LABELS / max(values.shape), 0.7, 1)
    for (_, marker, face, edge), cells in marks.items():
        ax.plot(*np.nonzero(cells.T), marker, mfc=face, mec=edge, ms=6 * size, mew=0.8 * size)
    ax.set_title(f"{title}\n", fontsize="large")
    key = "   ".join([*(mark[0] for mark, cells in marks.items() if cells.any()), "grey: no estimate"])
    ax.text(0.5, 1, key + "\n", transform=ax.transAxes, ha="center", va="center", size="small")
    for axis, names, rotation in zip((ax.yaxis, ax.xaxis), table.axes, (0, 90), strict=True):
        shown = range(0, len(names), -(-len(names) // _MOST_LABELS))
        labels = [short(names[place]) for place in shown]
        axis.set_ticks(shown, labels, rotation=rotation, size="small", parse_math=False)
        axis.set_label_text(names.name.capitalize())
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def negative_controls(rows: pd.DataFrame, label: str, ax: Axes | None = None) -> Axes:
    """A Q-Q plot of one method's tests of effects on negative controls, with a pointwise 95% band."""
    if not rows["negative_control"].any():
        raise InputError("No outcome is a negative control. Mark some in the manifest's negative_control.")
    ax = ax or panels(size=(4.2, 4.0))
    pvalues = rows.loc[rows["negative_control"], "pvalue"].dropna().to_numpy(float)
    null_band(ax, len(pvalues))
    points(ax, pvalues, marker="o", color=BLUE, markersize=4)
    summary = f"{np.sum(pvalues < _LEVEL)} of {len(pvalues)} with p < 0.05"
    ax.set_title(f"{label}\n{summary}", fontsize="medium")
    ax.set(xlim=0, ylim=0)
    return ax


def _marks(matrix: Callable[[str], pd.DataFrame], column: str) -> dict[tuple[str, str, str, str], np.ndarray]:
    def cells(name: str) -> np.ndarray:
        return matrix(name).to_numpy(float)

    if column != "beta":
        # Both orders of a pair are one test.
        pairs = matrix(column).stack().dropna().index
        pvalues = p_of_z(cells(column) / cells(f"{column}_se"))
        return {_BONFERRONI: pvalues * len(set(map(frozenset, pairs))) < _LEVEL}
    sound = matrix("status").isin(HARMLESS).to_numpy()
    strict, loose = (sound & (cells(name) < _LEVEL) for name in ("pvalue_bonferroni", "pvalue_fdr"))
    return {_BONFERRONI: strict, _FDR: loose & ~strict, _CARE: ~sound & np.isfinite(cells(column))}


def _limit(values: np.ndarray, significant: np.ndarray) -> float:
    """The end of the colour scale, which a few noisy estimates must not set."""
    sizes = pd.Series(np.abs(values).ravel())
    return float(np.nanmax([sizes.quantile(0.95), sizes[significant.ravel()].max(), 0.05]))
