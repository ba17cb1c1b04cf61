"""The figures of a screen: heat maps, and Q-Q plots of its negative controls."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from mrjax.errors import InputError
from mrjax.normal import p_of_z
from mrjax.options import require_choice
from mrjax.report.figure import BLUE, GREY, panels, save, short
from mrjax.report.words import method_label
from mrjax.status import HARMLESS
from mrjax.workflows.screen_result import HEAT_MAPS, QQ_PLOTS, Screen

_TITLES = {"r_g": "Genetic correlation", "c12": "Cross-trait intercept"}
_UNITS = {"beta": "β, in outcome SDs per exposure SD", "r_g": "$r_g$", "c12": "$c_{12}$"}
_LEVEL, _MOST_LABELS, _CELL_INCHES = 0.05, 100, 0.24


def heat_map(screen: Screen, column: str = "beta", method: str | None = None, ax: Axes | None = None) -> Axes:
    """Exposures by outcomes. A dot marks Bonferroni significance, and a cross a status that needs care."""
    require_choice("column", column, HEAT_MAPS)
    table = screen.matrix(column, method)
    values = table.to_numpy(float)
    if column == "beta":
        care = ~screen.matrix("status", method).isin(HARMLESS).to_numpy() & np.isfinite(values)
        significant = (screen.matrix("pvalue_bonferroni", method) < _LEVEL).to_numpy() & ~care
        title = f"Causal effects by {method_label(method or screen.methods[0])}"
    else:
        pvalues = p_of_z(values / screen.matrix(f"{column}_se").to_numpy(float))
        # Both orders of a pair are one test.
        tests = len(
            set(map(frozenset, screen.of_method().dropna(subset=column)[["exposure", "outcome"]].to_numpy()))
        )
        care, significant, title = np.zeros(values.shape, bool), pvalues * tests < _LEVEL, _TITLES[column]

    if ax is None:
        height, width = np.clip(_CELL_INCHES * np.array(values.shape), 2.4, _CELL_INCHES * _MOST_LABELS)
        longest = [0.07 * max(len(short(name)) for name in names) for names in table.axes]
        ax = panels(size=(max(width, 3.2) + longest[0] + 1.8, height + longest[1] + 1.3))
    limit, colours = (
        _limit(values[~care], significant[~care]),
        mpl.colormaps["RdBu_r"].with_extremes(bad="0.8"),
    )
    image = ax.imshow(values, cmap=colours, vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    beyond = "both" if (np.abs(values) > limit).any() else "neither"
    ax.figure.colorbar(image, ax=ax, label=_UNITS[column], extend=beyond, aspect=30)
    size = min(1, _MOST_LABELS / max(values.shape))
    ax.plot(*np.nonzero(significant.T), "o", color="black", mec="white", ms=6 * size, mew=0.7 * size)
    ax.plot(*np.nonzero(care.T), "X", color="black", mec="white", ms=7 * size, mew=0.7 * size)
    ax.set_title(f"{title}\n", fontsize="large")
    key = "● Bonferroni p < 0.05" + "    × status needs care" * bool(care.any()) + "    grey: no estimate"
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
    pvalues = np.sort(rows.loc[rows["negative_control"], "pvalue"].dropna().to_numpy(float))
    count, rank = len(pvalues), np.arange(1, len(pvalues) + 1)
    expected, low, high = -np.log10(special.betaincinv(rank, count + 1 - rank, [[0.5], [0.975], [0.025]]))
    ax.fill_between(expected, low, high, color=GREY, alpha=0.25, linewidth=0)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=1)
    ax.plot(expected, -np.log10(np.maximum(pvalues, 1e-300)), "o", color=BLUE, markersize=4)
    summary = f"{np.sum(pvalues < _LEVEL)} of {count} with p < 0.05"
    ax.set_title(f"{method_label(rows['method'].iloc[0])}\n{summary}", fontsize="medium")
    ax.set(xlabel="Expected $-\\log_{10} p$", ylabel="Observed $-\\log_{10} p$", xlim=0, ylim=0)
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


def _limit(values: np.ndarray, significant: np.ndarray) -> float:
    """The end of the colour scale, which a few noisy estimates must not set."""
    sizes = pd.Series(np.abs(values))
    return float(np.nanmax([sizes.quantile(0.95), sizes[significant].quantile(0.95), 0.05]))
