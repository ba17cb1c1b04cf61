"""The Wald ratio, IVW and MR-Egger, also with correlated variants or several exposures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from mrjax.errors import InputError
from mrjax.kernels.base import Effects, bucket
from mrjax.kernels.classic import regression as kernel
from mrjax.kernels.multivariable.traits import Traits
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import ChiSquareTest, Estimate, WaldTest
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.ld import aligned_ld
from mrjax.methods.limits import LD_EFFORT, MAX_INSTRUMENTS, Limit
from mrjax.methods.multivariable.exposures import Exposures, joint_estimate
from mrjax.methods.multivariable.result import ExposuresResult
from mrjax.methods.result import Result
from mrjax.options import require_choice
from mrjax.status import Status

R = TypeVar("R")

# With LD the work grows with the cube of the size, so tables are padded less than for other methods.
_LD_SIZES = (64, 128, 256, 512, 1024, 1536)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RegressionResult(ExposuresResult):
    """``q`` tests for heterogeneity about the fit: Cochran's Q for IVW, Rücker's Q′ for Egger."""

    q: float
    q_df: int
    q_pvalue: float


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
    traits: Traits | None,
    *,
    intercept: bool,
    random_effects: bool,
    student: bool,
) -> Estimate:
    others = traits.for_regression()[1] if traits else None
    fit = kernel.fit(effects, others, ld, intercept=intercept, random_effects=random_effects)
    q_df = effects.weight.sum().astype(int) - len(fit.beta)
    df, first = q_df if student else None, int(intercept)
    details = {"q": fit.q, "q_df": q_df, "q_pvalue": ChiSquareTest(fit.q, q_df)}
    if intercept:
        test = WaldTest(fit.beta[0], fit.se[0], df)
        details |= {"intercept": test.beta, "intercept_se": test.se, "intercept_pvalue": test}
    if traits:
        slopes = {"beta": fit.beta[first:], "se": fit.se[first:]}
        return joint_estimate(traits, slopes, fit.status, details, df=df)
    return Estimate(fit.beta[first], fit.se[first], status=fit.status, details=details, df=df)


def _regression(
    table: Instruments | None,
    result: type[R],
    ld: ArrayLike | None,
    exposures: Sequence[str] | None,
    correlation: ArrayLike | None,
    static: dict[str, Any],
) -> Steps[R]:
    matrix, effort = None, {} if ld is None else LD_EFFORT
    if table and ld is not None:
        Limit.of(table.method, MAX_INSTRUMENTS, effort).require(table.count)  # Before the matrix is read.
        table.size = bucket(table.count, _LD_SIZES)
        matrix = np.pad(aligned_ld(ld, table), (0, table.size - table.count))
    named = Exposures.of(table, exposures, correlation, needs_se=False)
    coefficients = static["intercept"] + (len(named.names) if named else 1)
    is_plain = not (named or effort or static["intercept"])
    return Steps(
        _estimate,
        result,
        (matrix, named.traits if named else None),
        static,
        finish=(lambda estimate: {"exposures": named.frame(estimate)}) if named else None,
        instruments=named.table if named else table,
        min_instruments=coefficients + (coefficients > 1),
        effort=effort or (named.effort if named else {}),
        left_out=partial(_ivw_left_out, table, static["random_effects"]) if table and is_plain else None,
        exact_exposure=True,
    )


def _ivw_left_out(instruments: Instruments, random_effects: bool) -> Estimate:
    """All the IVW fits from three running sums."""
    x, _, y, se_y, _ = map(np.asarray, instruments.unpadded(exact_exposure=True))
    x, y = x / se_y, y / se_y
    information = _others(x * x)
    with np.errstate(divide="ignore", invalid="ignore"):
        beta = _others(x * y) / information
        # Sums of residuals about a slope that no single variant can move keep Q accurate.
        residual = y - x * np.median(np.nan_to_num(beta))
        q = _others(residual**2) - _others(x * residual) ** 2 / information
        inflation = np.maximum(1, q / (instruments.count - 2)) if random_effects else 1
        se = np.where(information > 0, np.sqrt(inflation / information), np.nan)
    return Estimate(beta, se, status=np.where(information > 0, Status.OK, Status.SINGULAR))


def _others(terms: Floats) -> Floats:
    """The sum of all terms but each one. Subtracting a large term from the total would lose the rest."""
    return np.append(0, np.cumsum(terms[:-1])) + np.append(np.cumsum(terms[:0:-1])[::-1], 0)
