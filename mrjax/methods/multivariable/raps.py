"""MR-RAPS for several exposures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from mrjax.errors import InputError
from mrjax.kernels.multivariable import raps as kernel
from mrjax.kernels.raps.score import checked_loss
from mrjax.methods.base import Estimator, Problem, wald
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.raps.estimator import ChecksSelection, selected
from mrjax.plotting.style import BLUE, GREY, panels
from mrjax.status import Status, advice, word

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHOD = "raps_multivariable"
# Fewer null variants than this leave an error above 0.1 in each estimated correlation.
_LEAST_NULL_VARIANTS = 100


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MultivariableResult(ChecksSelection):
    """The direct effect of each exposure, holding the others fixed. Series are indexed by exposure.

    ``conditional_q`` is χ² on ``conditional_df`` degrees of freedom if the instruments say nothing about
    an exposure beyond the others. ``correlation`` is the correlation of errors that the fit used.
    """

    method: ClassVar[str] = _METHOD
    beta: pd.Series
    cov: pd.DataFrame
    tau2: float
    tau2_se: float
    conditional_q: pd.Series
    conditional_df: int
    correlation: pd.DataFrame
    n_instruments: int
    status: str
    instruments: pd.DataFrame

    @property
    def se(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.cov)), self.beta.index)

    @property
    def pvalue(self) -> pd.Series:
        return self.to_frame().set_index("exposure")["pvalue"]

    def to_frame(self) -> pd.DataFrame:
        """One row per exposure, with the columns of other methods' results."""
        tests = pd.DataFrame(map(wald, self.beta, self.se))
        low, high = zip(*tests["ci"], strict=True)
        return pd.DataFrame(
            {"method": _METHOD, "exposure": self.beta.index, "beta": tests["beta"], "se": tests["se"]}
            | {"ci_low": low, "ci_high": high, "pvalue": tests["pvalue"]}
            | {"n_instruments": self.n_instruments, "status": self.status, "tau2": self.tau2}
            | {"conditional_f": self.conditional_q.to_numpy() / self.conditional_df}
        )

    def to_rows(self) -> list[dict[str, Any]]:
        return self.to_frame().to_dict("records")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each exposure's effect with its 95% interval."""
        rows = self.to_frame()
        ax = ax or panels(size=(6, 1.2 + 0.5 * len(rows)))
        ax.axvline(0, color=GREY, linewidth=0.8)
        ax.errorbar(rows["beta"], rows.index, xerr=rows["ci_high"] - rows["beta"], fmt="o", color=BLUE)
        ax.set_yticks(rows.index, rows["exposure"], parse_math=False)
        ax.set(xlabel="Direct effect on the outcome", ylim=(len(rows) - 0.5, -0.5))
        return ax

    def __repr__(self) -> str:
        rows = self.to_frame().drop(columns=["method", "n_instruments", "status", "tau2"])
        lines = [
            f"{_METHOD}: {self.n_instruments} instruments, tau2 = {self.tau2:.4g}",
            rows.to_string(index=False, float_format="{:.4g}".format),
        ]
        if self.status != "ok":
            lines.append(f"status {self.status}: {advice(self.status)}")
        return "\n".join(lines)


def _trait_columns(instruments: Instruments, exposures: Sequence[str] | None) -> dict[str, tuple[str, str]]:
    """The effect and error columns of each exposure, and last of the outcome."""
    names = instruments.exposures(exposures)
    if not names:
        raise InputError(
            f"{_METHOD} needs columns beta_exposure_NAME and se_exposure_NAME for each exposure. "
            f"The table has: {', '.join(instruments.names)}."
        )
    if len({*names, "outcome"}) <= len(names):
        raise InputError(f'Exposures need distinct names other than "outcome"; got {", ".join(names)}.')
    columns = {name: (f"beta_exposure_{name}", f"se_exposure_{name}") for name in names}
    return columns | {"outcome": ("beta_outcome", "se_outcome")}


def _null_correlation(everything: Instruments, columns: dict[str, tuple[str, str]]) -> Floats:
    """The uncentred correlation of z-scores among variants that look null in the selection GWAS."""
    null = everything.column("pval_selection") > 0.5
    if null.sum() < _LEAST_NULL_VARIANTS:
        raise InputError(
            f"Estimating the correlation needs at least {_LEAST_NULL_VARIANTS} variants with pval_selection "
            f"above 0.5; the table has {null.sum()}. Add such variants, or give the correlation matrix."
        )
    z = np.array([everything.column(beta) / everything.positive(se) for beta, se in columns.values()])[
        :, null
    ]
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    return z @ z.T


def _checked_correlation(given: ArrayLike | pd.DataFrame, traits: list[str]) -> Floats:
    order = ", ".join(traits)
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        if isinstance(given.index, pd.RangeIndex) and len(given) == given.shape[1]:
            given = given.set_axis(given.columns)
        if not {*traits} <= {*given.index} & {*given.columns}:
            raise InputError(f"The rows and columns of correlation must be named {order}.")
        given = given.loc[traits, traits]
    try:
        matrix = np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f'correlation is a matrix of numbers, or "estimate": {error}.') from error
    if matrix.shape != (len(traits),) * 2:
        raise InputError(
            f"correlation needs a row and a column for each of {order}; its shape is {matrix.shape}."
        )
    if not (np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)):
        raise InputError("correlation must be symmetric, with ones on its diagonal.")
    if np.linalg.eigvalsh(matrix)[0] < 1e-8:
        raise InputError("correlation must be positive definite.")
    return matrix


@Estimator
def raps_multivariable(
    table: pd.DataFrame,
    *,
    exposures: Sequence[str] | None = None,
    correlation: ArrayLike | pd.DataFrame | None = None,
    loss: str = "tukey",
    overdispersion: bool = True,
    selection_threshold: float = 1.0,
    k: float | None = None,
) -> Problem[MultivariableResult]:
    """Multivariable MR-RAPS: the direct effects of several exposures, whose samples may overlap.

    Parameters
    ----------
    table
        Independent instruments, with ``beta_exposure_NAME`` and ``se_exposure_NAME`` for each exposure.
        ``pval_selection`` is the least of the exposures' selection p-values.
    exposures
        The names of the exposures to use; by default all.
    correlation
        The correlation of the errors of the exposures and, last, the outcome; by default none. A DataFrame
        is matched by the exposures' names and ``"outcome"``. ``"estimate"`` takes it from the variants
        whose ``pval_selection`` exceeds 0.5.
    loss, overdispersion, selection_threshold, k
        As in ``raps``.
    """
    everything = Instruments(table, _METHOD, 1)
    columns = _trait_columns(everything, exposures)
    traits, names = list(columns), pd.Index(list(columns)[:-1], name="exposure")
    instruments = selected(table, _METHOD, selection_threshold, len(traits) + bool(overdispersion))
    effect = np.column_stack([instruments.column(beta) for beta, _ in columns.values()])
    se = np.column_stack([instruments.positive(se) for _, se in columns.values()])
    if np.linalg.matrix_rank((effect / np.median(se, axis=0))[:, :-1]) < len(names):
        raise InputError(f"The effects on {', '.join(names)} are linearly dependent. Leave an exposure out.")
    if correlation is None:
        correlation = np.eye(len(traits))
    elif isinstance(correlation, str) and correlation == "estimate":
        correlation = _null_correlation(everything, columns)
    matrix = _checked_correlation(correlation, traits)

    def finish(fit: kernel.Fit) -> MultivariableResult:
        df = instruments.count - len(names) + 1
        weak = fit.status == Status.OK and not (special.chdtrc(df, fit.conditional_q) < 0.05).all()
        return MultivariableResult(
            beta=pd.Series(fit.beta, names),
            cov=pd.DataFrame(fit.cov, names, names),
            tau2=float(fit.tau2),
            tau2_se=float(fit.tau2_se),
            conditional_q=pd.Series(fit.conditional_q, names),
            conditional_df=df,
            correlation=pd.DataFrame(matrix, traits, traits),
            n_instruments=instruments.count,
            status=word(Status.WEAK_INSTRUMENTS if weak else fit.status),
            instruments=instruments.frame,
        )

    weight = instruments.pad(np.ones(instruments.count), 0)
    data = kernel.Traits._make([instruments.pad(effect, 0).T, instruments.pad(se, 1).T, matrix, weight])
    return Problem(kernel.fit, (data, checked_loss(loss, k), bool(overdispersion)), finish)
