"""The pairs and clubs of `late_clusters`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator

from mrjax.plotting.style import BLUE, GREEN, GREY, ORANGE, RED, panels

_POOLED = {
    "plurality": ("Plurality", RED, "-"),
    "pooled_wald": ("Pooled Wald", "black", ":"),
    "ivw": ("IVW", GREEN, "--"),
    "egger": ("Egger", ORANGE, "-."),
}


def overview(pairs: pd.DataFrame, clubs: pd.DataFrame, pooled: pd.Series, pvalue: float) -> Axes:
    """The ranked pairs, above a map of the pairs and each club's own slope. Returns the top axes.

    ``pooled`` holds the pooled estimates by method, and ``pvalue`` is that of the homogeneity test.
    """
    grid = panels(2, 2, size=(11, 8.5))
    figure = grid[0, 0].figure
    top = figure.add_subplot(grid[0, 0].get_gridspec()[0, :])
    top.spines[["top", "right"]].set_visible(False)
    for ax in grid[0]:
        ax.remove()
    pair_map(pairs, clubs, pooled["plurality"], grid[1, 0])
    club_slopes(clubs, pooled, pvalue, grid[1, 1])
    return ranked_pairs(pairs, pooled, top)


def ranked_pairs(pairs: pd.DataFrame, pooled: pd.Series, ax: Axes) -> Axes:
    """Every pair's estimate and interval in rising order, against the pooled estimates."""
    pairs = pairs.sort_values("beta", ignore_index=True)
    excludes_zero = (pairs["ci_low"] > 0) | (pairs["ci_high"] < 0)
    width = float(np.clip(500 / max(len(pairs), 1), 0.4, 2))
    for chosen, color, label in ((excludes_zero, BLUE, "excludes"), (~excludes_zero, GREY, "includes")):
        part = pairs[chosen]
        label = f"95% interval {label} 0 ({len(part)})"
        ax.vlines(part.index + 1, part["ci_low"], part["ci_high"], color, lw=width, alpha=0.6, label=label)
    ax.plot(pairs.index + 1, pairs["beta"], ".", color="black", markersize=3 * width)
    ax.axhline(0, color="black", linewidth=0.6)
    for method, beta in pooled.dropna().items():
        name, color, style = _POOLED[method]
        ax.axhline(beta, color=color, linestyle=style, linewidth=1.2, label=f"{name}: {beta:.3g}")
    _clip_extremes(ax, pooled, pairs["ci_low"], pairs["ci_high"], pairs["beta"])
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Pairs of clubs, ranked by estimate", ylabel="Local effect", xlim=(0, len(pairs) + 1))
    return ax


def pair_map(pairs: pd.DataFrame, clubs: pd.DataFrame, plurality: float, ax: Axes) -> Axes:
    """Each pair's estimate by its two clubs, coloured by its distance from the plurality estimate."""
    numbers = clubs["club"].to_numpy()
    first, second = (np.searchsorted(numbers, pairs[name]) for name in ("club_1", "club_2"))
    grid = np.diag(clubs["beta"].to_numpy())
    grid[first, second] = grid[second, first] = pairs["beta"]
    reach = np.nanquantile(abs(grid - plurality), 0.98)
    image = ax.imshow(grid, cmap="RdBu_r", norm=CenteredNorm(plurality, reach), origin="lower")
    ax.figure.colorbar(image, ax=ax, label="Local effect (white: plurality)", extend="both")
    ticks = np.arange(0, len(clubs), -(-len(clubs) // 14))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(ticks, numbers[ticks], fontsize="small")
        axis.set_label_text("Club, in order of exposure z-score")
    return ax


def club_slopes(clubs: pd.DataFrame, pooled: pd.Series, pvalue: float, ax: Axes) -> Axes:
    """Each club's own slope against its strength, coloured by its stability."""
    ax.vlines(clubs["z_median"], clubs["ci_low"], clubs["ci_high"], GREY, linewidth=0.8, zorder=1)
    points = ax.scatter(
        clubs["z_median"], clubs["beta"], 18, clubs["stability"], cmap="viridis_r", vmin=0, vmax=1
    )
    ax.figure.colorbar(points, ax=ax, label="Stability of the club")
    ax.axhline(0, color="black", linewidth=0.6)
    ax.axhline(pooled["plurality"], color=RED, linewidth=1.2, zorder=0)
    _clip_extremes(ax, pooled, clubs["ci_low"], clubs["ci_high"], clubs["beta"])
    ax.set(xlabel="Median exposure z-score of the club", ylabel="Slope of its kept subgroup")
    if np.isfinite(pvalue):
        ax.set_title(f"Test of one common effect: p = {pvalue:.2g}", fontsize="medium")
    return ax


def _clip_extremes(ax: Axes, pooled: pd.Series, low: pd.Series, high: pd.Series, beta: pd.Series) -> None:
    """Let the widest tenth of the intervals run off the axes, as a weak club's would flatten the rest."""
    shown = pd.Series([0, low.quantile(0.05), high.quantile(0.95), beta.min(), beta.max(), *pooled])
    margin = 0.15 * (shown.max() - shown.min())
    if margin > 0:
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, shown.min() - margin), min(top, shown.max() + margin))
