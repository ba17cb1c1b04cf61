"""The Wald ratio, IVW and MR-Egger, also with correlated variants or several exposures."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from numpy.typing import ArrayLike

from mrjax.errors import InputError
from mrjax.kernels.base import Effects, bucket
from mrjax.kernels.classic import regression as kernel
from mrjax.kernels.multivariable.strength import conditional_f, unless_weak
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import ChiSquareTest, Estimate, WaldTest
from mrjax.methods.instruments import Instruments
from mrjax.methods.ld import aligned_ld
from mrjax.methods.multivariable.exposures import checked_correlation
from mrjax.methods.result import Result
from mrjax.options import require_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

R = TypeVar("R")

_BETA, _SE = "beta_exposure_", "se_exposure_"
# With LD the work grows with the cube of the size, so tables are padded less than for other methods.
_LD_SIZES = (64, 128, 256, 512, 1024, 1536)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RegressionResult(Result):
    """``q`` tests for heterogeneity about the fit: Cochran's Q for IVW, Rücker's Q′ for Egger.

    With several exposures, ``beta`` is the first one's direct effect and ``exposures`` has a row for each,
    with its ``conditional_f``.
    """

    q: float
    q_df: int
    q_pvalue: float
    exposures: pd.DataFrame | None

    @property
    def is_direct(self) -> bool:
        return self.exposures is not None and len(self.exposures) > 1

    def to_dict(self) -> dict[str, Any]:
        first = (
            {}
            if self.exposures is None
            else {"conditional_f": float(self.exposures["conditional_f"].iloc[0])}
        )
        return super().to_dict() | first

    def to_rows(self) -> list[dict[str, Any]]:
        own = [{}] if self.exposures is None else self.exposures.to_dict("records")
        return [self.to_dict() | row for row in own]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Outcome effects, less those that pass through other exposures, against exposure effects."""
        table = self.instruments
        if self.exposures is not None:
            others = self.exposures.iloc[1:]
            indirect = table[_BETA + others["exposure"]].to_numpy(float) @ others["beta"].to_numpy()
            table = table.assign(beta_outcome=table["beta_outcome"].astype(float) - indirect)
        return Result.plot(dataclasses.replace(self, instruments=table), ax)

    def __repr__(self) -> str:
        table = "" if self.exposures is None else "\n" + self.exposures.to_string(index=False)
        return super().__repr__() + table


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EggerResult(RegressionResult):
    """``intercept`` is the mean direct effect of the alleles that raise the exposure."""

    intercept: float
    intercept_se: float
    intercept_pvalue: float


def _wald_ratio(effects: Effects, *, second_order: bool) -> Estimate:
    fit = kernel.fit(effects)
    widening = jnp.hypot(1, fit.beta[0] * effects.se_x[0] / effects.se_y[0]) if second_order else 1
    return Estimate(fit.beta[0], fit.se[0] * widening, status=fit.status)


@estimator("Wald ratio", max_instruments=1)
def wald_ratio(table: Instruments | None, *, second_order: bool = False) -> Steps[Result]:
    """The outcome effect of a single instrument, divided by its exposure effect.

    Parameters
    ----------
    table
        One instrument.
    second_order
        Add the uncertainty of the exposure effect to the standard error.

    Returns
    -------
    Result
        The estimate.

    Raises
    ------
    InputError
        If the table is invalid, or does not have exactly one instrument.

    Examples
    --------
    >>> mr.wald_ratio(table.head(1)).beta
    """
    if table and table.count > 1:
        raise InputError(f"wald_ratio takes one instrument; the table has {table.count}. Use ivw.")
    return Steps(_wald_ratio, Result, static={"second_order": bool(second_order)}, exact_exposure=True)


@estimator(
    "IVW",
    citation="Burgess S, Butterworth A, Thompson SG. Mendelian randomization analysis with multiple genetic "
    "variants using summarized data. Genet Epidemiol 2013;37:658–665. doi:10.1002/gepi.21758",
    exposures="any",
    needs=("ld", "correlation"),
)
def ivw(
    table: Instruments | None,
    *,
    random_effects: bool = True,
    ld: ArrayLike | None = None,
    exposures: Sequence[str] | None = None,
    correlation: ArrayLike | None = None,
) -> Steps[RegressionResult]:
    """The inverse-variance weighted estimate, which for one instrument is the Wald ratio.

    Parameters
    ----------
    table
        Instruments, independent unless ``ld`` is given.
    random_effects
        Widen the standard error when the instruments disagree. It is never narrowed.
    ld
        Signed correlations (r, not r²). An array follows the table's rows and effect alleles. A DataFrame is
        matched by its labels: ``snp``, or TwoSampleMR's ``rs123_A_G``, which also names the allele counted.
    exposures
        Fit these exposures together, from the columns ``beta_exposure_NAME`` and ``se_exposure_NAME``.
        A table with no plain ``beta_exposure`` uses all of them by default.
    correlation
        With several exposures, the correlation of their errors and, last, the outcome's, as for
        ``raps_multivariable``. Only the conditional F statistics use it.

    Returns
    -------
    RegressionResult
        The estimate, with Cochran's Q. A conditional F below 10 gives the status ``weak_instruments``.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.ivw(table, random_effects=False).q_pvalue
    """
    static = {"intercept": False, "random_effects": bool(random_effects), "student": False}
    return _regression(table, RegressionResult, ld, exposures, correlation, static)


@estimator(
    "MR-Egger",
    citation="Bowden J, Davey Smith G, Burgess S. Mendelian randomization with invalid instruments: effect "
    "estimation and bias detection through Egger regression. Int J Epidemiol 2015;44:512–525. "
    "doi:10.1093/ije/dyv080",
    min_instruments=3,
    exposures="any",
    needs=("ld", "correlation"),
)
def egger(
    table: Instruments | None,
    *,
    distribution: str = "t",
    ld: ArrayLike | None = None,
    exposures: Sequence[str] | None = None,
    correlation: ArrayLike | None = None,
) -> Steps[EggerResult]:
    """MR-Egger: IVW with an intercept, which absorbs direct effects that do not average to zero.

    Parameters
    ----------
    table
        Instruments. They are turned to raise the first exposure.
    distribution
        ``"t"`` or ``"normal"``, for intervals and p-values.
    ld, exposures, correlation
        As for ``ivw``.

    Returns
    -------
    EggerResult
        The slope, with the intercept and Rücker's Q′.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.egger(table).intercept_pvalue
    """
    require_choice("distribution", distribution, ("t", "normal"))
    static = {"intercept": True, "random_effects": True, "student": distribution == "t"}
    return _regression(table, EggerResult, ld, exposures, correlation, static)


def _estimate(
    effects: Effects,
    ld: Array | None,
    exposures: tuple[Array, Array, Array] | None,
    *,
    intercept: bool,
    random_effects: bool,
    student: bool,
) -> Estimate:
    """``exposures`` holds all the exposures' effects and errors, and the errors' correlation."""
    others = exposures[0][1:].T if exposures and len(exposures[0]) > 1 else None
    fit = kernel.fit(effects, others, ld, intercept=intercept, random_effects=random_effects)
    q_df = effects.weight.sum().astype(int) - len(fit.beta)
    df, first = q_df if student else None, int(intercept)
    details = {"q": fit.q, "q_df": q_df, "q_pvalue": ChiSquareTest(fit.q, q_df)}
    if intercept:
        test = WaldTest(fit.beta[0], fit.se[0], df)
        details |= {"intercept": test.beta, "intercept_se": test.se, "intercept_pvalue": test}
    status, slopes = fit.status, None
    if exposures:
        strength = conditional_f(*exposures, effects.weight)
        status = unless_weak(status, strength) if others is not None else status
        slopes = fit.beta[first:], fit.se[first:], strength
    return Estimate(fit.beta[first], fit.se[first], status=status, details=details, df=df, aux=slopes)


def _regression(
    table: Instruments | None,
    result: type[R],
    ld: ArrayLike | None,
    exposures: Sequence[str] | None,
    correlation: ArrayLike | None,
    static: dict[str, Any],
) -> Steps[R]:
    plain = table is None or (exposures is None and "beta_exposure" in table)
    names = [] if table is None or plain else table.exposures(exposures)
    if correlation is not None and not names:
        raise InputError("correlation is for several exposures. With one, leave it out.")
    matrix = several = None
    if table and ld is not None:
        table.size = bucket(table.count, _LD_SIZES)
        matrix = np.pad(aligned_ld(ld, table), (0, table.size - table.count))
    if table and names:
        x = np.array([table.column(_BETA + name) for name in names])
        # Only the conditional F statistics need the other exposures' errors.
        se = np.full(x.shape, np.nan)
        for row, name in enumerate(names):
            if row == 0 or _SE + name in table:
                se[row] = table.positive(_SE + name, or_zero=True)
        errors = checked_correlation(correlation, [*names, "outcome"])[:-1, :-1]
        several = table.pad(x.T, 0).T, table.pad(se.T, 1).T, errors
        size, table = (
            table.size,
            Instruments(table.frame.assign(beta_exposure=x[0], se_exposure=se[0]), table.method, 0),
        )
        table.size = size

    def finish(estimate: Estimate) -> dict[str, Any]:
        if not names:
            return {"exposures": None}
        beta, se, strength = estimate.aux
        tests = WaldTest(beta, se, estimate.df)
        low, high = tests.interval()
        columns = {"exposure": names, "beta": beta, "se": se, "ci_low": low, "ci_high": high}
        return {"exposures": pd.DataFrame(columns | {"pvalue": tests.pvalue(), "conditional_f": strength})}

    coefficients = static["intercept"] + max(1, len(names))
    return Steps(
        _estimate,
        result,
        (matrix, several),
        static,
        finish=finish,
        instruments=table,
        min_instruments=coefficients + (coefficients > 1),
        exact_exposure=True,
    )
