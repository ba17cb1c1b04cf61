"""Forest plots: of several methods, of single instruments, and of one method without each instrument."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mrjax.columns import EFFECTS
from mrjax.methods.result import Result
from mrjax.normal import Z95
from mrjax.plotting.intervals import draw_forest, draw_intervals, limits
from mrjax.plotting.marks import draw_dots, draw_segments
from mrjax.plotting.style import BLUE, GREY, RED, panels, short
from mrjax.plotting.units import AS_FITTED, Units

MAX_NAMED = 100
_MAX_LEFT_OUT = 12


def forest(results: Iterable[Result], ax: Axes | None = None) -> Axes:
    """Each method's estimate and 95% interval, the first in red.

    A hollow point has a status that needs care, and an arrow marks an interval that runs off the axes.

    Parameters
    ----------
    results
        Any methods' results. For those of an analysis, ``analysis.plot()`` shows odds ratios too.
    ax
        The axes to draw on. By default, new ones.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> forest([mr.ivw(table), mr.egger(table)])
    """
    results = list(results)
    rows = pd.DataFrame([result.to_dict() for result in results])
    return draw_forest(rows, [result.label for result in results], ax)


def single_instruments(fit: Result, ax: Axes | None = None, units: Units = AS_FITTED) -> Axes:
    """Each instrument's own ratio estimate and 95% interval, in order of size, beside the fit to them all.

    Parameters
    ----------
    fit
        Any method's result. Up to 100 of its instruments are named; more are drawn without names.
    ax
        The axes to draw on. By default, new ones.
    units
        ``analysis.units(method)``, to show odds ratios.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> single_instruments(analysis["ivw"], units=analysis.units("ivw"))
    """
    ratios = ratio_estimates(fit.instruments).sort_values("beta")
    if len(ratios) > MAX_NAMED:
        ax = ax or panels()
        _draw_unnamed(ratios, ax, units)
    else:
        rows = pd.concat([pd.DataFrame([fit.to_dict()]), ratios], ignore_index=True)
        labels = [f"All, by {short(fit.label)}", *map(short, ratios["snp"])]
        ax = draw_forest(rows, labels, ax, units, numbers=False)
    ax.axvline(units.position(fit.beta), color=RED, linewidth=0.8, zorder=0)
    ax.set_xlabel(f"{units.name} from each instrument alone")
    return ax


def left_out(refits: pd.DataFrame, fit: Result, ax: Axes | None = None, units: Units = AS_FITTED) -> Axes:
    """A fit, then the 12 refits without one instrument that lie furthest from it.

    Parameters
    ----------
    refits
        The table from ``mr.leave_one_out``.
    fit
        The same method's result on all the instruments.
    ax, units
        As for ``single_instruments``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> left_out(mr.leave_one_out(table), mr.ivw(table))
    """
    furthest = (refits["beta"] - fit.beta).abs().fillna(np.inf).nlargest(_MAX_LEFT_OUT).index
    chosen = refits.loc[furthest].sort_values("beta")
    rows = pd.concat([pd.DataFrame([fit.to_dict()]), chosen], ignore_index=True)
    ax = ax or panels()
    draw_intervals(rows, ["All instruments", *map(short, chosen["left_out"])], [], ax, units)
    ax.axvline(units.position(fit.beta), color=RED, linewidth=0.8, zorder=0)
    ax.axvline(units(0), color=GREY, linewidth=0.8, zorder=0)
    ax.set_xlabel(
        f"{fit.label} {'odds ratio' if units.odds else 'estimate'} without the variant", parse_math=False
    )
    return ax


def ratio_estimates(instruments: pd.DataFrame) -> pd.DataFrame:
    """The Wald ratio of each instrument that has an effect on the exposure, with its first-order error."""
    table = instruments[instruments["beta_exposure"].astype(float) != 0]
    x, _, y, se_y = (table[name].to_numpy(float) for name in EFFECTS)
    beta, se = y / x, se_y / np.abs(x)
    interval = {"ci_low": beta - Z95 * se, "ci_high": beta + Z95 * se}
    names = np.asarray(table.get("snp", table.index))
    return pd.DataFrame({"snp": names, "beta": beta, "se": se, **interval, "status": "ok"})


def _draw_unnamed(ratios: pd.DataFrame, ax: Axes, units: Units) -> None:
    # Beyond a row for each pixel, an even sample looks the same.
    shown = ratios.iloc[:: len(ratios) // 1000 + 1]
    beta, low, high = (shown[name].to_numpy() for name in ("beta", "ci_low", "ci_high"))
    left, right = units.position(limits(beta, low, high, [0]))
    place, (beta, low, high) = np.arange(len(shown)), units.position([beta, low, high])
    draw_segments(ax, (low, high), (place, place), color=BLUE, linewidth=0.5, alpha=0.45, zorder=0)
    draw_dots(ax, beta, place, BLUE, 2)
    ax.axvline(units(0), color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlim=(left, right), ylim=(1.01 * len(shown), -0.01 * len(shown)), yticks=[])
    ax.set_ylabel(f"{len(ratios):,} instruments, in order of estimate")
    units.format_axis(ax)
