"""The Wald ratio, IVW and MR-Egger, also with correlated variants or several exposures."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from mrjax.errors import InputError
from mrjax.kernels.base import bucket
from mrjax.kernels.classic import regression as kernel
from mrjax.methods.base import Estimator, Problem, wald
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.result import Result
from mrjax.options import require_choice
from mrjax.status import word

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BETA, _SE = "beta_exposure_", "se_exposure_"
# LD matrices are often saved with three or four decimals.
_LD_ROUNDING = 1e-3
# With LD the work grows with the cube of the size, so tables are padded less than for other methods.
_LD_SIZES = (64, 128, 256, 512, 1024, 1536)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RegressionResult(Result):
    """``q`` tests for heterogeneity about the fit: Cochran's Q for IVW, Rücker's Q′ for Egger.

    With several exposures, ``beta`` is the first one's direct effect and ``exposures`` has a row for each.
    """

    q: float
    q_df: int
    q_pvalue: float
    exposures: pd.DataFrame | None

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


@Estimator
def wald_ratio(table: pd.DataFrame, *, second_order: bool = False) -> Problem[Result]:
    """The outcome effect of a single instrument, divided by its exposure effect.

    Parameters
    ----------
    table
        One instrument.
    second_order
        Add the uncertainty of the exposure effect to the standard error.
    """
    instruments = Instruments(table, "wald_ratio", minimum=1)
    if instruments.count > 1:
        raise InputError(f"wald_ratio takes one instrument; the table has {instruments.count}. Use ivw.")
    data = instruments.effects(exact_exposure=True)

    def finish(fit: kernel.Fit) -> Result:
        beta, se = fit.beta[0], fit.se[0]
        if second_order:
            se = se * np.hypot(1, beta * data.se_x[0] / data.se_y[0])
        return Result(
            method="wald_ratio",
            **wald(beta, se),
            n_instruments=1,
            status=word(fit.status),
            instruments=instruments.frame,
        )

    return Problem(kernel.fit, (data, None, None), finish, {"intercept": False, "random_effects": True})


@Estimator
def ivw(
    table: pd.DataFrame,
    *,
    random_effects: bool = True,
    ld: ArrayLike | None = None,
    exposures: Sequence[str] | None = None,
) -> Problem[RegressionResult]:
    """The inverse-variance weighted estimate, which for one instrument is the Wald ratio.

    Parameters
    ----------
    table
        Instruments, independent unless ``ld`` is given.
    random_effects
        Widen the standard error when the instruments disagree. It is never narrowed.
    ld
        Signed correlations (r, not r²) between the effect alleles: an array in the order of the table's
        rows, or a DataFrame labelled by ``snp``.
    exposures
        Fit these exposures together, from the columns ``beta_exposure_NAME`` and ``se_exposure_NAME``.
        A table with no plain ``beta_exposure`` uses all of them by default.
    """
    design = _Design(table, "ivw", ld, exposures, intercept=False)

    def finish(fit: kernel.Fit) -> RegressionResult:
        return RegressionResult(**design.describe(fit, df=None))

    return Problem(
        kernel.fit, design.args, finish, {"intercept": False, "random_effects": bool(random_effects)}
    )


@Estimator
def egger(
    table: pd.DataFrame,
    *,
    distribution: str = "t",
    ld: ArrayLike | None = None,
    exposures: Sequence[str] | None = None,
) -> Problem[EggerResult]:
    """MR-Egger: IVW with an intercept, which absorbs direct effects that do not average to zero.

    Parameters
    ----------
    table
        Instruments. They are turned to raise the first exposure.
    distribution
        ``"t"`` or ``"normal"``, for intervals and p-values.
    ld, exposures
        As for `ivw`.
    """
    require_choice("distribution", distribution, ("t", "normal"))
    design = _Design(table, "egger", ld, exposures, intercept=True)
    df = design.df if distribution == "t" else None

    def finish(fit: kernel.Fit) -> EggerResult:
        intercept = wald(fit.beta[0], fit.se[0], df)
        return EggerResult(
            **design.describe(fit, df),
            intercept=intercept["beta"],
            intercept_se=intercept["se"],
            intercept_pvalue=intercept["pvalue"],
        )

    return Problem(kernel.fit, design.args, finish, {"intercept": True, "random_effects": True})


class _Design:
    """A regression's checked input, and the fields that its results share."""

    def __init__(
        self,
        table: pd.DataFrame,
        method: str,
        ld: ArrayLike | None,
        exposures: Sequence[str] | None,
        *,
        intercept: bool,
    ) -> None:
        self.instruments = instruments = Instruments(table, method, minimum=0)
        plain = exposures is None and "beta_exposure" in instruments
        self.names = [] if plain else instruments.exposures(exposures)
        self.first = int(intercept)
        coefficients = self.first + max(1, len(self.names))
        minimum = coefficients + (coefficients > 1)
        if self.names or instruments.count < minimum:
            self.instruments = instruments = Instruments(
                _lead_with(instruments, self.names[0]) if self.names else table, method, minimum
            )
        self.df = instruments.count - coefficients

        if ld is not None:
            instruments.size = bucket(instruments.count, _LD_SIZES)
            ld = _correlations(ld, table, instruments)
        others = [instruments.column(_BETA + name) for name in self.names[1:]]
        self.args = (
            instruments.effects(exact_exposure=True),
            instruments.pad(np.column_stack(others), 0) if others else None,
            ld,
        )

    def describe(self, fit: kernel.Fit, df: int | None) -> dict[str, Any]:
        slopes = [wald(fit.beta[index], fit.se[index], df) for index in range(self.first, len(fit.beta))]
        exposures = None
        if self.names:
            exposures = pd.DataFrame(
                [
                    (name, slope["beta"], slope["se"], *slope["ci"], slope["pvalue"])
                    for name, slope in zip(self.names, slopes, strict=True)
                ],
                columns=["exposure", "beta", "se", "ci_low", "ci_high", "pvalue"],
            )
        return slopes[0] | {
            "method": self.instruments.method,
            "n_instruments": self.instruments.count,
            "status": word(fit.status),
            "instruments": self.instruments.frame,
            "q": float(fit.q),
            "q_df": self.df,
            "q_pvalue": float(special.chdtrc(self.df, fit.q)) if self.df else np.nan,
            "exposures": exposures,
        }


def _lead_with(instruments: Instruments, name: str) -> pd.DataFrame:
    """The table with the named exposure in the place of the plain one."""
    return instruments.frame.assign(
        beta_exposure=instruments.column(_BETA + name),
        se_exposure=instruments.positive(_SE + name, or_zero=True),
    )


def _correlations(ld: ArrayLike, table: pd.DataFrame, instruments: Instruments) -> Floats:
    """The checked and padded LD matrix of the instruments in use."""
    if (
        isinstance(ld, pd.DataFrame)
        and "snp" in instruments
        and ld.columns.isin(instruments.frame["snp"]).any()
    ):
        snps = instruments.frame["snp"]
        instruments.require(snps.isin(ld.columns).to_numpy(), "snp", "a column of ld")
        if not ld.columns.is_unique or len(ld) != len(ld.columns):
            raise InputError("ld must have one row and one column for each variant.")
        columns = ld.columns.get_indexer(snps)
        rows = ld.index.get_indexer(snps) if set(ld.index) == set(ld.columns) else columns
    elif np.shape(ld) == (len(table), len(table)):
        # Rows that mr_keep rejects still have their place in the matrix.
        rows = columns = Instruments(table.reset_index(drop=True), instruments.method, 1).frame.index
    else:
        raise InputError(f"ld must be {len(table)} by {len(table)} to match the table; it is {np.shape(ld)}.")
    try:
        matrix = np.asarray(ld)[np.ix_(rows, columns)].astype(np.float64)
    except ValueError as error:
        raise InputError(f"ld must hold numbers: {error}.") from error
    faults = abs(matrix - matrix.T).max(), abs(matrix.diagonal() - 1).max(), abs(matrix).max() - 1
    if not np.max(faults) <= _LD_ROUNDING:
        raise InputError("ld must be a complete, symmetric matrix of correlations, with 1 on its diagonal.")
    return np.pad(matrix, (0, instruments.size - instruments.count))
