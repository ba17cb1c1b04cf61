"""The diagnostic plots of MR-RAPS."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from mrjax.methods.result import Result
from mrjax.plotting.style import BLUE, GREY, RED

_NAMED_OUTLIERS = 5


def _title(name: str, pvalue: float) -> str:
    return f"{name}: p = {pvalue:.2g}" if np.isfinite(pvalue) else f"{name}: not tested"


def quantiles(variants: pd.DataFrame, pvalue: float, ax: Axes) -> None:
    """Absolute residuals against the half-normal's quantiles, naming the worst outliers."""
    variants = variants.sort_values("residual", key=np.abs)
    count, size = len(variants), variants["residual"].abs().to_numpy()
    offset = 0.5 if count > 10 else 0.375
    expected = special.ndtri((1 + (np.arange(count) + 1 - offset) / (count + 1 - 2 * offset)) / 2)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    ax.scatter(expected, size, s=10, c=np.where(variants["outlier"], RED, BLUE))
    if "snp" in variants:
        # The names form a list in the empty corner, since outliers often lie too close to be named in place.
        for rank, row in enumerate(np.flatnonzero(variants["outlier"])[::-1][:_NAMED_OUTLIERS]):
            name, point = str(variants["snp"].iloc[row]), (expected[row], size[row])
            style = {"ha": "right", "va": "center", "fontsize": 7, "parse_math": False}
            leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.4, "relpos": (1, 0.5)}
            place = (0.5, 0.95 - 0.07 * rank)
            ax.annotate(name, point, place, textcoords="axes fraction", arrowprops=leader, **style)  # type: ignore[arg-type]
    title = _title("Normality", pvalue)
    ax.set(xlabel="Half-normal quantile", ylabel="Absolute standardised residual", title=title)


def inside(variants: pd.DataFrame, pvalue: float, ax: Axes) -> None:
    """Residuals against instrument strength, with their means in groups of like strength."""
    variants = variants.dropna(subset="strength").sort_values("strength")
    strength, residual = variants["strength"].to_numpy(), variants["residual"].to_numpy()
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.scatter(strength, residual, s=10, c=np.where(variants["outlier"], RED, BLUE), alpha=0.6, linewidths=0)
    if len(variants) >= 20:
        groups = np.array_split(np.column_stack([strength, residual]), min(len(variants) // 10, 10))
        means = np.array([group.mean(axis=0) for group in groups])
        ax.plot(*means.T, color="black", marker="o", markersize=3, linewidth=1, label="Group means")
        ax.legend(frameon=False)
    ax.set(
        xlabel="Instrument strength",
        ylabel="Standardised residual",
        title=_title("InSIDE", pvalue),
    )


def modal(curve: pd.DataFrame, modes: pd.DataFrame, fit: Result, ax: Axes) -> None:
    """The robust likelihood, with its modes and the estimate."""
    ax.plot(curve["beta"], curve["loglik"], color=BLUE)
    ax.axvspan(*fit.ci, color=RED, alpha=0.12, linewidth=0)
    ax.axvline(fit.beta, color=RED, linewidth=1, label="Estimate")
    for index, beta in enumerate(modes["beta"]):
        ax.axvline(beta, color=GREY, linestyle="--", linewidth=0.8, label=None if index else "Mode")
    ax.legend(frameon=False)
    ax.set(xlabel="Causal effect", ylabel="Robust log-likelihood", title=f"Modes: {len(modes)}")
