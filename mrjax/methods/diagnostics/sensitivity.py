"""How an MR-APSS estimate depends on r_f, which the data cannot tell."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.methods.apss.estimator import ApssResult, restate
from mrjax.methods.batch import solve_many
from mrjax.methods.instruments import Floats
from mrjax.normal import Z95
from mrjax.options import number, require_size
from mrjax.plotting.style import BLUE, GREY, ORANGE, RED, panels
from mrjax.status import HARMLESS, advice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = ["r_f", "beta", "se", "ci_low", "ci_high", "pvalue", "status"]
_LARGEST_R_F = 1 - 1e-6
_MAX_VALUES = 10_000
MAX_REFITTED = 50_000_000
# So many rows of tables are held at a time.
_ROWS_AT_ONCE = 1 << 17


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity:
    """An MR-APSS fit, repeated over values of r_f.

    Attributes
    ----------
    r_f_zero
        The r_f at which β is zero. NaN if there is none.
    r_f_lost
        The r_f nearest the fit's own at which the p-value reaches 0.05. NaN if there is none, or if the fit
        is not significant.
    """

    fit: ApssResult
    r_f_zero: float
    r_f_lost: float
    _table: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """A row per value of r_f, in the order given."""
        return self._table.copy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """β and its interval against r_f, with the fit itself and the values of r_f that overturn it."""
        ax = ax or panels()
        fit, table = self.fit, self.to_frame().sort_values("r_f")
        ax.axhline(0, color=GREY, linewidth=0.6)
        if np.isfinite(fit.beta):
            ax.plot(table.r_f, table.beta, color=BLUE, label="β")
            if np.isfinite(table.ci_low).any():
                band = table.r_f, table.ci_low, table.ci_high
                ax.fill_between(*band, color=BLUE, alpha=0.18, lw=0, label="95% interval")
            else:
                ax.set_title("The interval is unbounded", fontsize="medium")
            ax.plot(fit.r_f, fit.beta, "o", color=BLUE, label=f"Fitted at {fit.r_f:g}")
            marks = (self.r_f_lost, "p = 0.05", RED, "--"), (self.r_f_zero, "β = 0", ORANGE, ":")
            for r_f, name, colour, style in marks:
                if np.isfinite(r_f):
                    ax.axvline(r_f, color=colour, linestyle=style, label=f"{name} at {r_f:.3g}")
            ax.legend(frameon=False)
        else:
            ax.set(title="The effect is not identified", xlim=(-1, 1))
        ax.set(xlabel="Assumed correlation of exposure and direct effects, $r_f$", ylabel="Causal effect")
        return ax

    def __repr__(self) -> str:
        fit, table = self.fit, self._table
        lost = "significant at every r_f" if fit.pvalue < 0.05 else "not significant at 0.05"
        if math.isfinite(self.r_f_lost):
            lost = f"significance at 0.05 is lost at r_f = {self.r_f_lost:.3g}"
        zero = f"at r_f = {self.r_f_zero:.3g}" if math.isfinite(self.r_f_zero) else "at no r_f"
        return (
            f"apss: beta = {fit.beta:.4g}, p = {fit.pvalue:.3g} at r_f = {fit.r_f:g}\n"
            f"  {lost}; beta is zero {zero}\n"
            f"  beta runs from {table.beta.max():.4g} to {table.beta.min():.4g} over {len(table)} values of "
            f"r_f from {table.r_f.min():g} to {table.r_f.max():g}"
        )


def sensitivity(fit: ApssResult, r_f: ArrayLike | None = None, *, tolerance: float = 1e-9) -> Sensitivity:
    """Refit MR-APSS over r_f, the correlation of exposure effects and direct effects in the foreground.

    The data say nothing about r_f, so ask whether the value that would overturn the result is plausible.

    Parameters
    ----------
    fit
        From ``mr.apss`` or ``mr.analyse``. Its instruments, background and model are kept.
    r_f
        Values strictly between -1 and 1. By default 37, from -0.9 to 0.9 in steps of 0.05.
    tolerance
        How closely ``r_f_lost`` is found. Each further digit or two costs a fit.

    Returns
    -------
    Sensitivity
        The refits, and the values of r_f at which the effect loses its significance and is zero.

    Raises
    ------
    InputError
        If the fit is not MR-APSS's, or the values are not a flat list of at most 10,000 within the range.

    References
    ----------
    Hu X, Zhao J, Lin Z, et al. (2022). Mendelian randomization for causal inference accounting for pleiotropy
    and sample structure using genome-wide summary statistics. PNAS 119, e2106858119.

    Examples
    --------
    >>> mr.sensitivity(analysis["apss"]).r_f_lost
    """
    if not isinstance(fit, ApssResult):
        raise InputError(
            f'sensitivity takes an MR-APSS fit, such as analysis["apss"], but got {type(fit).__name__}.'
        )
    tolerance = number("tolerance", tolerance, below=1)
    values, refits = _grid(r_f).tolist(), list[ApssResult]()
    work = {"instruments": fit.n_instruments, "values of r_f": len(values)}
    require_size("sensitivity", MAX_REFITTED, work, "Give fewer values.")
    at_once = max(8, _ROWS_AT_ONCE // fit.n_instruments)
    with progress.task("Varying r_f", len(values)) as advance:
        for start in range(0, len(values), at_once):
            refits += solve_many([restate(fit, value) for value in values[start : start + at_once]])
            advance(len(refits) - start)
    table = pd.DataFrame([refit.to_dict() for refit in refits], columns=_COLUMNS)
    for status, count in table.status.value_counts().items():
        if status not in HARMLESS and status != fit.status:
            warn(f"sensitivity: {status} at {count} values of r_f. {advice(status)}")

    # The data fix the foreground's covariance, and β is zero where r_f is that covariance's correlation.
    along = fit.beta * math.sqrt(fit.sigma2) + fit.r_f * math.sqrt(fit.tau2)
    zero = math.sin(math.atan2(along, math.sqrt(fit.tau2 * (1 - fit.r_f**2))))
    lost = _significance_lost(fit, refits, zero, tolerance) if fit.pvalue < 0.05 else math.nan
    return Sensitivity(fit, zero if abs(zero) < _LARGEST_R_F else math.nan, lost, table)


def _grid(r_f: ArrayLike | None) -> Floats:
    try:
        values = np.arange(-18, 19) / 20 if r_f is None else np.array(r_f, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(f"r_f must be a list of numbers; got {r_f!r}.") from None
    if values.ndim != 1 or not 0 < len(values) <= _MAX_VALUES:
        raise InputError(f"r_f must be a flat list of 1 to {_MAX_VALUES:,} numbers.")
    return values


def _significance_lost(fit: ApssResult, refits: list[ApssResult], zero: float, tolerance: float) -> float:
    """Solve p = 0.05 between the fit's own r_f and the nearest on each side that is not significant."""
    known = {refit.r_f: refit.lrt for refit in (fit, *refits)}

    def excess(r_f: float) -> float:
        if r_f not in known:
            known[r_f] = restate(fit, r_f).solve().lrt
        return math.sqrt(known[r_f]) - Z95

    excess(float(np.clip(zero, -_LARGEST_R_F, _LARGEST_R_F)))
    crossings = []
    for side in (1, -1):
        outward = sorted((r_f for r_f in known if side * r_f >= side * fit.r_f), reverse=side < 0)
        first = next((index for index, r_f in enumerate(outward) if excess(r_f) <= 0), 0)
        if first:
            crossings.append(optimize.brentq(excess, outward[first - 1], outward[first], xtol=tolerance))
    return min(crossings, key=lambda r_f: abs(r_f - fit.r_f), default=math.nan)
