"""The figures of a sensitivity analysis."""

import numpy as np
from matplotlib.axes import Axes

from mrjax.methods.diagnostics.influence import Influence
from mrjax.methods.diagnostics.sensitivity import Sensitivity
from mrjax.report.figure import BLUE, GREY, ORANGE, RED, panels


def sensitivity_curve(result: Sensitivity, ax: Axes | None = None) -> Axes:
    """β and its interval against r_f, with the fit itself and the values of r_f that overturn it."""
    ax = ax or panels()
    fit, table = result.fit, result.to_frame().sort_values("r_f")
    ax.axhline(0, color=GREY, linewidth=0.6)
    if np.isfinite(fit.beta):
        ax.plot(table.r_f, table.beta, color=BLUE, label="β")
        if np.isfinite(table.ci_low).any():
            band = table.r_f, table.ci_low, table.ci_high
            ax.fill_between(*band, color=BLUE, alpha=0.18, lw=0, label="95% interval")
        else:
            ax.set_title("The interval is unbounded", fontsize="medium")
        ax.plot(fit.r_f, fit.beta, "o", color=BLUE, label=f"Fitted at {fit.r_f:g}")
        marks = (result.r_f_lost, "p = 0.05", RED, "--"), (result.r_f_zero, "β = 0", ORANGE, ":")
        for r_f, name, colour, style in marks:
            if np.isfinite(r_f):
                ax.axvline(r_f, color=colour, linestyle=style, label=f"{name} at {r_f:.3g}")
        ax.legend(frameon=False)
    else:
        ax.set(title="The effect is not identified", xlim=(-1, 1))
    ax.set(xlabel="Assumed correlation of exposure and direct effects, $r_f$", ylabel="Causal effect")
    return ax


def influence_scatter(result: Influence, ax: Axes | None = None) -> Axes:
    """The change in β per standard error of each instrument's effects, for its exposure-raising allele."""
    ax = ax or panels()
    table = result.to_frame()
    turn = np.where(result.fit.instruments["beta_exposure"].to_numpy(float) < 0, -1, 1)
    x, y = turn * table.per_se_exposure.to_numpy(), turn * table.per_se_outcome.to_numpy()
    ax.axhline(0, color=GREY, linewidth=0.6)
    ax.axvline(0, color=GREY, linewidth=0.6)
    ax.scatter(x, y, s=10, color=BLUE, alpha=0.6, linewidths=0)
    names = table.get("snp", table.index).to_numpy()
    for row in np.argsort(-np.hypot(x, y))[:5]:
        ax.scatter(x[row], y[row], s=14, color=RED)
        place = x[row], y[row]
        ax.annotate(str(names[row]), place, (4, 2), textcoords="offset points", size=8, parse_math=False)
    ax.margins(x=0.12)
    ax.locator_params(axis="x", nbins=6)
    ax.set(
        xlabel="Change in β per standard error of the exposure effect",
        ylabel="Change in β per standard error\nof the outcome effect",
    )
    return ax
