"""Locus plots, and how colocalisation depends on its prior."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from mrjax.columns import TRAITS
from mrjax.plotting.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, panels, short

# The bands of r² that LocusZoom made usual, in colours that also differ in lightness.
_BANDS = {"0–0.2": "#2B3A8C", "0.2–0.4": "#56B4E9", "0.4–0.6": GREEN, "0.6–0.8": ORANGE, "0.8–1": RED}
_NO_LD = "#C4C4C4"
_HYPOTHESES = {
    "h0": ("neither trait", _NO_LD),
    "h1": ("exposure only", GREY),
    "h2": ("outcome only", ORANGE),
    "h3": ("distinct variants", RED),
    "h4": ("shared variant", BLUE),
}


def draw_loci(
    variants: pd.DataFrame,
    sets: pd.DataFrame,
    lead: str,
    traits: Sequence[str],
    chromosome: str,
    axes: Any = None,
) -> tuple[Axes, Axes]:
    """Each trait's −log10 p along the region, coloured by r² with ``lead``. Rings mark the signals' hits."""
    top, bottom = panels(2, size=(8, 5.5), sharex=True) if axes is None else axes
    shown = variants.sort_values("r2_lead", na_position="first", kind="stable")
    position, r2 = shown["pos"].to_numpy() / 1e6, shown["r2_lead"].to_numpy()
    bands = np.where(np.isnan(r2), len(_BANDS), np.minimum(np.nan_to_num(r2) * 5, 4)).astype(int)
    colours = np.array([*_BANDS.values(), _NO_LD])[bands]
    is_lead, flipped = (shown["snp"] == lead).to_numpy(), shown["flipped"].to_numpy()
    for ax, role, name in zip((top, bottom), TRAITS, traits, strict=True):
        height = shown[f"mlog10p_{role}"].to_numpy()
        hits = shown["snp"].isin(sets[sets["trait"] == role].drop_duplicates("set")["snp"]).to_numpy()
        ax.scatter(position[~flipped], height[~flipped], 14, colours[~flipped], linewidths=0)
        ax.scatter(position[flipped], height[flipped], 36, "black", marker="x", linewidths=1)
        ax.scatter(
            position[is_lead], height[is_lead], 45, PURPLE, marker="D", edgecolors="black", linewidths=0.5
        )
        ax.scatter(position[hits], height[hits], 170, "none", edgecolors="black", linewidths=0.8)
        ax.set(ylabel="−log₁₀ p", ylim=(0, 1.12 * max(height.max(), 8)))
        ax.text(0.01, 1, short(name), transform=ax.transAxes, va="top", weight="bold", parse_math=False)
    bottom.set_xlabel(f"Position on chromosome {chromosome} (Mb)")
    bottom.ticklabel_format(axis="x", style="plain", useOffset=False)
    keys = [(f"r² {label}", colour, "o") for label, colour in _BANDS.items()]
    keys = [(short(lead).replace("$", ""), PURPLE, "D"), *keys[::-1]]
    keys += [("no LD", _NO_LD, "o")] * bool(np.isnan(r2[~flipped]).any())
    keys += [("left out", "black", "x")] * bool(flipped.any())
    handles = [
        Line2D([], [], color=colour, marker=mark, linestyle="", markersize=5) for _, colour, mark in keys
    ]
    top.legend(handles, [key[0] for key in keys], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return top, bottom


def draw_prior_sensitivity(posteriors: pd.DataFrame, used: float, ax: Axes | None = None) -> Axes:
    """The hypotheses' probabilities against ``p12``, with a line at the one that was ``used``."""
    ax = ax or panels()
    for name, (label, colour) in _HYPOTHESES.items():
        if name in ("h3", "h4") or posteriors[name].max() > 0.01:
            ax.plot(posteriors.index, posteriors[name], color=colour, label=f"{name.upper()}: {label}")
    ax.axvline(used, color="black", linewidth=0.8, linestyle=":")
    ax.set(xscale="log", ylim=(-0.03, 1.03), ylabel="Posterior probability")
    ax.set_xlabel("Prior probability of a shared variant (p₁₂)")
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
    return ax
