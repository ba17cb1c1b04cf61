"""How an estimate depends on its assumptions and on each instrument."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize

from mrjax.errors import FitWarning, InputError
from mrjax.kernels import apss as apss_kernel
from mrjax.kernels import raps as raps_kernel
from mrjax.kernels.base import Effects, Scalar
from mrjax.methods.apss import ApssResult, apss
from mrjax.methods.estimator import Problem, solve_many
from mrjax.methods.instruments import Floats
from mrjax.methods.raps import RapsResult
from mrjax.normal import Z95
from mrjax.runtime import launch
from mrjax.status import HARMLESS, advice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BACKGROUND = ("omega_11", "omega_12", "omega_22", "c_11", "c_12", "c_22")
_COLUMNS = ["r_f", "beta", "se", "ci_low", "ci_high", "pvalue", "status"]
_LARGEST_R_F = 1 - 1e-6
_MOST_VALUES = 10_000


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
        """β and its interval against r_f."""
        from mrjax.report.sensitivity import sensitivity_curve

        return sensitivity_curve(self, ax)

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


def sensitivity(fit: ApssResult, r_f: ArrayLike | None = None) -> Sensitivity:
    """Refit MR-APSS over r_f, the correlation of exposure effects and direct effects in the foreground.

    The data say nothing about r_f, so ask whether the value that would overturn the result is plausible.

    Parameters
    ----------
    fit
        From ``mr.apss`` or ``mr.analyse``. Its instruments, background and selection are kept.
    r_f
        Values strictly between -1 and 1. By default 37, from -0.9 to 0.9 in steps of 0.05.
    """
    if not isinstance(fit, ApssResult):
        raise InputError(
            f'sensitivity takes an MR-APSS fit, such as analysis["apss"], but got {type(fit).__name__}.'
        )
    refits = solve_many([restate(fit, value) for value in _grid(r_f).tolist()])
    table = pd.DataFrame([refit.to_dict() for refit in refits], columns=_COLUMNS)
    for status, count in table.status.value_counts().items():
        if status not in HARMLESS and status != fit.status:
            message = f"sensitivity: {status} at {count} values of r_f. {advice(status)}"
            warnings.warn(message, FitWarning, stacklevel=2)

    # The data fix the foreground's covariance, and β is zero where r_f is that covariance's correlation.
    along = fit.beta * math.sqrt(fit.sigma2) + fit.r_f * math.sqrt(fit.tau2)
    zero = math.sin(math.atan2(along, math.sqrt(fit.tau2 * (1 - fit.r_f**2))))
    lost = _significance_lost(fit, refits, zero) if fit.pvalue < 0.05 else math.nan
    return Sensitivity(fit, zero if abs(zero) < _LARGEST_R_F else math.nan, lost, table)


def restate(fit: ApssResult, r_f: float) -> Problem[ApssResult]:
    """The problem that gave ``fit``, at this ``r_f``."""
    # A threshold of 0 is a default one, taken from instruments so strong that their p-values underflow.
    threshold = fit.threshold or None
    return apss.problem(
        fit.instruments, fit.background, threshold=threshold, selection=fit.selection, r_f=r_f
    )


def _grid(r_f: ArrayLike | None) -> Floats:
    try:
        values = np.arange(-18, 19) / 20 if r_f is None else np.array(r_f, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(f"r_f must be a list of numbers; got {r_f!r}.") from None
    if values.ndim != 1 or not 0 < len(values) <= _MOST_VALUES:
        raise InputError(f"r_f must be a flat list of 1 to {_MOST_VALUES:,} numbers.")
    return values


def _significance_lost(fit: ApssResult, refits: list[ApssResult], zero: float) -> float:
    """Solve p = 0.05 between the fit's own r_f and the nearest on each side that is not significant."""
    known = {refit.r_f: refit.lrt for refit in (fit, *refits)}

    def excess(r_f: float) -> float:
        if r_f not in known:
            known[r_f] = float(restate(fit, r_f).run().lrt)
        return math.sqrt(known[r_f]) - Z95

    excess(float(np.clip(zero, -_LARGEST_R_F, _LARGEST_R_F)))
    crossings = []
    for side in (1, -1):
        outward = sorted((r_f for r_f in known if side * r_f >= side * fit.r_f), reverse=side < 0)
        first = next((index for index, r_f in enumerate(outward) if excess(r_f) <= 0), 0)
        if first:
            crossings.append(optimize.brentq(excess, outward[first - 1], outward[first], xtol=1e-9))
    return min(crossings, key=lambda r_f: abs(r_f - fit.r_f), default=math.nan)


@dataclass(frozen=True, repr=False, eq=False)
class Influence:
    """The derivatives of an estimate of β.

    Attributes
    ----------
    assumptions
        The derivatives in what the model takes as known: for MR-APSS ``r_f`` and the three distinct entries
        of each of Ω and C, and for RAPS ``overlap``.
    """

    fit: ApssResult | RapsResult
    assumptions: pd.Series
    _table: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """A row per instrument.

        ``d_exposure`` and ``d_outcome`` are the derivatives of β in its two effects. ``per_se_exposure`` and
        ``per_se_outcome`` are those times the effects' standard errors.
        """
        return self._table.copy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """How far β moves per standard error of each instrument's two effects."""
        from mrjax.report.sensitivity import influence_scatter

        return influence_scatter(self, ax)

    def largest(self, n: int = 5) -> pd.DataFrame:
        """The ``n`` rows of ``to_frame()`` whose errors move β most."""
        size = np.hypot(self._table.per_se_exposure, self._table.per_se_outcome)
        return self._table.iloc[np.argsort(-size.to_numpy())[:n]]

    def __repr__(self) -> str:
        slopes = ", ".join(f"{name} {value:.4g}" for name, value in self.assumptions.items())
        return (
            f"{self.fit.method}: derivatives of beta = {self.fit.beta:.4g}\n  {slopes}\n"
            f"{self.largest().to_string(float_format='{:.3g}'.format)}"
        )


def influence(fit: ApssResult | RapsResult) -> Influence:
    """The derivative of β in every instrument's two effects, and in what the model takes as known.

    Parameters
    ----------
    fit
        From ``mr.apss``, ``mr.raps`` or ``mr.analyse``. The set of instruments and its threshold are held
        fixed, and so is the prior that RAPS fitted for shrinkage.
    """
    if not isinstance(fit, ApssResult | RapsResult):
        raise InputError(f"influence takes an MR-APSS or a RAPS fit, but got {type(fit).__name__}.")
    if not math.isfinite(fit.beta):
        raise InputError(f"The fit has no estimate to differentiate. {advice(fit.status)}")
    if isinstance(fit, RapsResult):
        data, settings, prior = fit.model
        slopes, overlap = launch(_raps_slopes, data, settings, shrinkage=prior is not None)
        assumptions = {"overlap": overlap}
    else:
        data, ld_score, omega, c, rule, r_f, _ = restate(fit, fit.r_f).args
        slopes, by_omega, by_c, by_z, by_r_f = launch(_apss_slopes, data, ld_score, omega, c, rule, r_f)
        # The kernel reads the upper triangles.
        upper = np.concatenate([by_omega[np.triu_indices(2)], by_c[np.triu_indices(2)]])
        assumptions = {"r_f": by_r_f if fit.tau2 else 0} | dict(zip(BACKGROUND, upper, strict=True))
        if fit.selection == "scaled":
            assumptions["c_11"] += by_z * rule.z_threshold / (2 * c[0, 0])

    columns = {
        "d_exposure": slopes.x,
        "d_outcome": slopes.y,
        "per_se_exposure": slopes.x * data.se_x,
        "per_se_outcome": slopes.y * data.se_y,
    }
    rows = fit.instruments.filter(["snp"])
    table = rows.assign(**{name: values[: len(rows)] for name, values in columns.items()})
    return Influence(fit, pd.Series({name: float(value) for name, value in assumptions.items()}), table)


def _apss_slopes(data: Effects, ld_score: Any, omega: Any, c: Any, rule: Any, r_f: Scalar) -> Any:
    def beta(data: Effects, omega: Any, c: Any, z: Scalar, r_f: Scalar) -> Scalar:
        selection = rule._replace(z_threshold=z)
        return apss_kernel.fit(data, ld_score, omega, c, selection, r_f, interval=False).beta

    return jax.grad(beta, range(5))(data, omega, c, rule.z_threshold, r_f)


def _raps_slopes(data: Effects, settings: raps_kernel.Settings, *, shrinkage: bool) -> Any:
    def beta(data: Effects, overlap: Scalar) -> Scalar:
        return raps_kernel.solve(data, settings._replace(overlap=overlap), shrinkage=shrinkage).beta

    return jax.grad(beta, (0, 1))(data, settings.overlap)
