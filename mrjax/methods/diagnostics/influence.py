"""How an estimate moves with each instrument, and with what its model takes as known."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.kernels import apss as apss_kernel
from mrjax.kernels import raps as raps_kernel
from mrjax.kernels.apss.robust.inference import at_maximum
from mrjax.kernels.apss.robust.parameters import effect
from mrjax.kernels.apss.robust.sample import prepare
from mrjax.kernels.base import Effects, Scalar
from mrjax.methods.apss.estimator import BACKGROUND, ApssResult, model_arrays
from mrjax.methods.raps.estimator import RapsResult
from mrjax.plotting.style import BLUE, GREY, RED, panels
from mrjax.runtime.launcher import launch
from mrjax.status import advice

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        """How far β moves per standard error of each instrument's effects, for the raising allele."""
        ax = ax or panels()
        table = self.to_frame()
        turn = np.where(self.fit.instruments["beta_exposure"].to_numpy(float) < 0, -1, 1)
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

    Returns
    -------
    Influence
        The derivatives, by instrument and by assumption.

    Raises
    ------
    InputError
        If the fit is of another method, or has no estimate.

    References
    ----------
    Blondel M, Berthet Q, Cuturi M, et al. (2022). Efficient and modular implicit differentiation. NeurIPS 35.

    Examples
    --------
    >>> mr.influence(mr.raps(table)).largest(3)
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
        data, ld_score, omega, c, rule, r_f, cov = model_arrays(fit)
        robust = (cov, fit.maximum, math.isfinite(fit.second_slope)) if fit.robust else None
        slopes, by_omega, by_c, by_z, by_r_f = launch(
            _apss_slopes, data, ld_score, omega, c, rule, r_f, robust
        )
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


def _apss_slopes(
    data: Effects, ld_score: Any, omega: Any, c: Any, rule: Any, r_f: Scalar, robust: Any
) -> Any:
    def beta(data: Effects, omega: Any, c: Any, z: Scalar, r_f: Scalar) -> Scalar:
        selection = rule._replace(z_threshold=z)
        if robust is None:
            return apss_kernel.fit(data, ld_score, omega, c, selection, r_f, interval=False).beta
        # The robust fit is slow to compile, and its maximum is known already.
        sample = prepare(data, ld_score, omega, c, selection, robust[0])
        return effect(at_maximum(sample, *robust[1:]), r_f) * sample.unit_y / sample.unit_x

    return jax.grad(beta, range(5))(data, omega, c, rule.z_threshold, r_f)


def _raps_slopes(data: Effects, settings: raps_kernel.Settings, *, shrinkage: bool) -> Any:
    def beta(data: Effects, overlap: Scalar) -> Scalar:
        return raps_kernel.solve(data, settings._replace(overlap=overlap), shrinkage=shrinkage).beta

    return jax.grad(beta, (0, 1))(data, settings.overlap)
