"""Checks of an MR-RAPS fit: normal residuals, InSIDE, and the modes of the robust likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import interpolate, ndimage, special
from scipy.sparse.linalg import lsqr

from mrjax import progress
from mrjax.errors import InputError
from mrjax.kernels.numerics.robust import Loss, named_loss
from mrjax.kernels.raps import modes as raps_modes
from mrjax.kernels.raps.score import Model, Settings, checked_loss
from mrjax.methods.instruments import Floats
from mrjax.methods.raps.estimator import RapsResult, fit_arrays
from mrjax.plotting.style import panels
from mrjax.runtime.launcher import launch

_MANY = 20_000
_CURVE_POINTS = 197
_MODE_NEIGHBOURS = 21
_NO_SPREAD = 1e-8


class Test(NamedTuple):
    """Both are NaN where the test cannot be made."""

    statistic: float = np.nan
    pvalue: float = np.nan


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RapsDiagnostics:
    """What ``raps_diagnostics`` finds.

    Attributes
    ----------
    variants
        The instruments, with ``residual`` (standardised, and signed so that the effect on the exposure
        is positive), ``strength`` (that effect's z-score), ``outlier`` (Bonferroni at 5%) and ``mode``
        (the β of the mode that the variant marks, or NaN).
    heterogeneity
        Σt² without τ², against χ² on one degree of freedom less than there are instruments.
    anderson_darling, shapiro_wilk
        Tests that the residuals are normal.
    inside
        The F test that residuals do not depend on instrument strength.
    modes
        ``beta``, ``loglik`` and ``n_markers`` of each mode that some variant marks, the highest first.
    curve
        ``beta`` and ``loglik`` of the modal plot, less its minimum.
    """

    fit: RapsResult
    variants: pd.DataFrame
    heterogeneity: Test
    anderson_darling: Test
    inside: Test
    modes: pd.DataFrame
    curve: pd.DataFrame
    _residual: Floats

    @property
    def shapiro_wilk(self) -> Test:
        """Its p-value is tabulated only up to 5,000 values."""
        # Slow to import, and the report does not show this test.
        from scipy import stats

        if not 3 <= len(self._residual) <= 5000 or np.ptp(self._residual) < _NO_SPREAD:
            return Test()
        return Test(*map(float, stats.shapiro(self._residual)))

    def to_frame(self) -> pd.DataFrame:
        """One row per test."""
        names = "heterogeneity", "anderson_darling", "shapiro_wilk", "inside"
        return pd.DataFrame([{"test": name} | getattr(self, name)._asdict() for name in names])

    def plot(self, axes: Any = None) -> Any:
        """The Q-Q, InSIDE and modal plots, on three axes."""
        axes = panels(1, 3, size=(12, 3.8)) if axes is None else axes
        for draw, ax in zip(self.plotters().values(), axes, strict=True):
            draw(ax)
        return axes

    def plotters(self) -> dict[str, Callable[[Any], None]]:
        """The three plots by name, each as a function that draws on the axes it is given."""
        from mrjax.methods.raps import figures

        return {
            "quantiles": partial(figures.quantiles, self.variants, self.anderson_darling.pvalue),
            "inside": partial(figures.inside, self.variants, self.inside.pvalue),
            "modal": partial(figures.modal, self.curve, self.modes, self.fit),
        }

    def __repr__(self) -> str:
        modes = ", ".join(f"{beta:.3g}" for beta in self.modes["beta"]) or "none"
        tests = self.to_frame().to_string(index=False, float_format="{:.4g}".format)
        return (
            f"raps diagnostics: {self.variants['outlier'].sum()} outliers among {len(self.variants)} "
            f"instruments; modes: {modes}\n{tests}"
        )


def spline_test(strength: Floats, residual: Floats, knots: int) -> Test:
    """The F test of a cubic spline in ``strength``, with inner knots at its quantiles and no intercept."""
    count, columns = len(residual), knots + 3
    if (
        count <= columns
        or not np.isfinite(strength).all()
        or np.ptp(strength) == 0
        or np.ptp(residual) < _NO_SPREAD
    ):
        return Test()
    edges = np.quantile(strength, np.linspace(0, 1, knots + 2))
    # The basis is sparse, which keeps a genome-wide test linear in the number of variants.
    basis = interpolate.BSpline.design_matrix(strength, np.pad(edges, 3, "edge"), 3)[:, 1:]
    fitted = basis @ lsqr(basis, residual, atol=1e-12, btol=1e-12, iter_lim=100 * columns)[0]
    statistic = (fitted @ fitted / columns) / (np.sum((residual - fitted) ** 2) / (count - columns))
    return Test(float(statistic), float(special.fdtrc(columns, count - columns, statistic)))


def _anderson_darling(residual: Floats) -> Test:
    """With estimated mean and variance; the p-value is Stephens's approximation."""
    count = len(residual)
    if count < 8 or np.ptp(residual) < _NO_SPREAD:
        return Test()
    z = np.sort((residual - residual.mean()) / residual.std(ddof=1))
    tails = special.log_ndtr(z) + special.log_ndtr(-z[::-1])
    statistic = -count - np.mean((2 * np.arange(count) + 1) * tails)
    a = min(statistic * (1 + 0.75 / count + 2.25 / count**2), 10)
    if a < 0.2:
        pvalue = -np.expm1(-13.436 + 101.14 * a - 223.73 * a**2)
    elif a < 0.34:
        pvalue = -np.expm1(-8.318 + 42.796 * a - 59.938 * a**2)
    elif a < 0.6:
        pvalue = np.exp(0.9177 - 4.279 * a - 1.38 * a**2)
    else:
        pvalue = np.exp(1.2937 - 5.709 * a + 0.0186 * a**2)
    return Test(float(statistic), float(pvalue))


def _with_loss(model: Model, loss: Loss) -> Model:
    """The same table and overlap under another loss, without over-dispersion."""
    return model._replace(settings=Settings(loss, model.settings.overlap, False, True))


def _plain_residuals(fit: RapsResult, beta: Floats) -> Floats:
    """t without τ², a row for each β."""
    error, variance = fit.model.residual(beta)  # type: ignore[arg-type]
    return np.asarray(error / np.sqrt(variance))[..., : fit.n_instruments]


def _modes(fit: RapsResult, loss: Loss) -> tuple[pd.DataFrame, Floats]:
    """The modes that some variant marks, and for each variant the mode that it marks."""
    grid, loglik = launch(raps_modes.profile, _with_loss(fit.model, loss))
    window = np.arange(-_MODE_NEIGHBOURS, _MODE_NEIGHBOURS + 1) != 0
    peaks = (
        loglik > ndimage.maximum_filter(loglik, footprint=window, mode="nearest") + 1e-12 * fit.n_instruments
    )
    distance = np.abs(_plain_residuals(fit, grid[peaks]))
    marks = (distance < 1) & ((distance < 2).sum(axis=0) == 1)
    modes = pd.DataFrame({"beta": grid[peaks], "loglik": loglik[peaks], "n_markers": marks.sum(axis=1)})
    modes = modes[modes["n_markers"] > 0].sort_values("loglik", ascending=False, ignore_index=True)
    return modes, np.where(marks.any(axis=0), grid[peaks] @ marks, np.nan)


def _curve(fit: RapsResult, modes: Floats, loss: Loss) -> pd.DataFrame:
    """25 standard errors either side of the plain profile fit, or further if a mode lies beyond."""
    plain = fit_arrays(fit.model.data, _with_loss(fit.model, named_loss("l2")).settings)
    centre, se = (float(plain.beta), float(plain.se)) if np.isfinite(plain.se) else (fit.beta, fit.se)
    ends = np.concatenate([[centre - 25 * se, centre + 25 * se], modes - 5 * se, modes + 5 * se])
    grid = np.linspace(ends.min(), ends.max(), _CURVE_POINTS)
    loglik = launch(raps_modes.modal_curve, _with_loss(fit.model, loss), grid)
    return pd.DataFrame({"beta": grid, "loglik": loglik - loglik.min()})


def raps_diagnostics(fit: RapsResult, *, k: float = 3.0) -> RapsDiagnostics:
    """Check the assumptions of an MR-RAPS fit.

    Parameters
    ----------
    fit
        The result of ``raps``.
    k
        The threshold of Tukey's loss for the modes and their plot. A smaller one separates closer modes.

    Returns
    -------
    RapsDiagnostics
        Tests of the residuals, of heterogeneity and of InSIDE, and the modes of the robust likelihood.

    Raises
    ------
    InputError
        If the fit is not from ``mr.raps``, or has no estimate.

    References
    ----------
    Zhao Q, Wang J, Hemani G, Bowden J, Small DS. Ann Stat 2020;48:1742–1769.

    Examples
    --------
    >>> mr.raps_diagnostics(mr.raps(table)).plot()
    """
    if not isinstance(fit, RapsResult):
        raise InputError(f"raps_diagnostics takes the result of mr.raps, not a {type(fit).__name__}.")
    if not np.isfinite(fit.beta):
        raise InputError(f"The fit has no estimate to check: its status is {fit.status}.")
    count, loss = fit.n_instruments, checked_loss("tukey", k)
    terms = launch(Model.terms, fit.model, fit.beta, fit.tau2)
    with progress.task_if(count > _MANY, "Looking for modes"):
        modes, marked = _modes(fit, loss)
        curve = _curve(fit, modes["beta"].to_numpy(), loss)
    t, effect, noise = terms.residual[:count], terms.strength[:count], (terms.noise / terms.variance)[:count]
    residual, strength = (
        np.where(effect < 0, -t, t),
        np.abs(effect) / np.sqrt(np.where(noise > 0, noise, np.nan)),
    )
    outlier = np.abs(t) > -special.ndtri(0.05 / count)
    chi_square = float(np.sum(_plain_residuals(fit, np.asarray(fit.beta)) ** 2))
    return RapsDiagnostics(
        fit=fit,
        variants=fit.instruments.assign(residual=residual, strength=strength, outlier=outlier, mode=marked),
        heterogeneity=Test(chi_square, float(special.chdtrc(count - 1, chi_square))),
        anderson_darling=_anderson_darling(t),
        inside=spline_test(strength, residual, max(round(count / 20), 3)),
        modes=modes,
        curve=curve,
        _residual=t,
    )
