"""The figures of a screen: heat maps, and Q-Q plots of its negative controls."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mrjax.errors import InputError
from mrjax.normal import p_of_z
from mrjax.options import require_choice
from mrjax.report.figure import BLUE, panels, save, short
from mrjax.report.qq import null_band, points
from mrjax.report.words import method_label
from mrjax.status import HARMLESS
from mrjax.workflows.screen.result import HEAT_MAPS, QQ_PLOTS, Screen

_TITLES = {"r_g": "Genetic correlation", "c12": "Cross-trait intercept"}
_UNITS = {"beta": "β, in outcome SDs per exposure SD", "r_g": "$r_g$", "c12": "$c_{12}$"}
# What the key says, the marker, and its face and edge.
_BONFERRONI = "● Bonferroni p < 0.05", "o", "black", "white"
_FDR = "○ FDR < 0.05", "o", "white", "black"
_CARE = "× needs care", "X", "black", "white"
_LEVEL, _MOST_LABELS, _CELL_INCHES = 0.05, 100, 0.24


def heat_map(screen: Screen, column: str = "beta", method: str | None = None, ax: Axes | None = None) -> Axes:
    """Exposures by outcomes, with the significant cells marked, and those whose status needs care."""
    require_choice("column", column, HEAT_MAPS)
    table = screen.matrix(column, method)
    values, marks = table.to_numpy(float), _marks(screen, column, method)
    title = _TITLES.get(column) or f"Causal effects by {method_label(method or screen.methods[0])}"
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


def negative_controls(screen: Screen, method: str | None = None, ax: Axes | None = None) -> Axes:
    """A Q-Q plot of one method's tests of effects on negative controls, with a pointwise 95% band."""
    rows = screen.of_method(method)
    if not rows["negative_control"].any():
        raise InputError("No outcome is a negative control. Mark some in the manifest's negative_control.")
    ax = ax or panels(size=(4.2, 4.0))
    pvalues = rows.loc[rows["negative_control"], "pvalue"].dropna().to_numpy(float)
    null_band(ax, len(pvalues))
    points(ax, pvalues, marker="o", color=BLUE, markersize=4)
    summary = f"{np.sum(pvalues < _LEVEL)} of {len(pvalues)} with p < 0.05"
    ax.set_title(f"{method_label(rows['method'].iloc[0])}\n{summary}", fontsize="medium")
    ax.set(xlim=0, ylim=0)
    return ax


def write_figures(screen: Screen, folder: Path) -> None:
    """The first method's heat maps, and a Q-Q plot for each method if there are negative controls."""
    for column, name in HEAT_MAPS.items():
        save(heat_map(screen, column), folder / name)
    if screen.results["negative_control"].any():
        columns = min(len(screen.methods), 4)
        rows = -(-len(screen.methods) // columns)
        grid: Any = panels(rows, columns, (3 * columns + 0.5, 3 * rows), squeeze=False).ravel()
        for method, ax in zip(screen.methods, grid, strict=False):
            negative_controls(screen, method, ax)
        for ax in grid[len(screen.methods) :]:
            ax.remove()
        grid[0].figure.suptitle("Effects on negative controls")
        save(grid[0], folder / QQ_PLOTS)


def _marks(screen: Screen, column: str, method: str | None) -> dict[tuple[str, str, str, str], np.ndarray]:
    def cells(name: str) -> np.ndarray:
        return screen.matrix(name, method).to_numpy(float)

    if column != "beta":
        # Both orders of a pair are one test.
        pairs = screen.of_method().dropna(subset=column)[["exposure", "outcome"]].to_numpy()
        pvalues = p_of_z(cells(column) / cells(f"{column}_se"))
        return {_BONFERRONI: pvalues * len(set(map(frozenset, pairs))) < _LEVEL}
    sound = screen.matrix("status", method).isin(HARMLESS).to_numpy()
    strict, loose = (sound & (cells(name) < _LEVEL) for name in ("pvalue_bonferroni", "pvalue_fdr"))
    return {_BONFERRONI: strict, _FDR: loose & ~strict, _CARE: ~sound & np.isfinite(cells(column))}


def _limit(values: np.ndarray, significant: np.ndarray) -> float:
    """The end of the colour scale, which a few noisy estimates must not set."""
    sizes = pd.Series(np.abs(values).ravel())
    return float(np.nanmax([sizes.quantile(0.95), sizes[significant.ravel()].max(), 0.05]))
