"""MR-RAPS for several exposures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mrjax.errors import InputError
from mrjax.kernels.multivariable import raps as kernel
from mrjax.kernels.multivariable.strength import conditional_f, unless_weak
from mrjax.kernels.multivariable.traits import Traits
from mrjax.kernels.raps.score import checked_loss
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate, wald
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.limits import exposures_effort
from mrjax.methods.multivariable.exposures import checked_correlation
from mrjax.methods.raps.estimator import ChecksSelection
from mrjax.methods.result import Result
from mrjax.options import p_threshold
from mrjax.status import advice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHOD = "raps_multivariable"
# Fewer null variants than this leave an error above 0.1 in each estimated correlation.
_MIN_NULL_VARIANTS = 100


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MultivariableResult(ChecksSelection):
    """The direct effect of each exposure, holding the others fixed. Series are indexed by exposure.

    ``conditional_f`` measures what the instruments say of each exposure beyond the others, and should exceed
    10. ``conditional_q`` is GRAPPLE's test of the same, which is χ² on ``conditional_df`` degrees of freedom
    if they say nothing. ``correlation`` is the correlation of errors that the fit used.
    """

    method: ClassVar[str] = _METHOD
    label: str
    beta: pd.Series
    cov: pd.DataFrame
    tau2: float
    tau2_se: float
    conditional_f: pd.Series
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
            | {"conditional_f": self.conditional_f.to_numpy()}
        )

    def first_exposure(self) -> "DirectEffect":
        """The first exposure's direct effect, as a row among other methods' results."""
        common = {
            name: getattr(self, name)
            for name in ("method", "label", "n_instruments", "status", "instruments")
        }
        own = wald(self.beta.iloc[0], self.se.iloc[0])
        return DirectEffect(**common, **own, conditional_f=float(self.conditional_f.iloc[0]))

    def to_rows(self) -> list[dict[str, Any]]:
        return self.to_frame().to_dict("records")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each exposure's effect with its 95% interval."""
        from mrjax.methods.multivariable.figures import draw_effects

        return draw_effects(self.to_frame(), self.beta.index, "Direct effect on the outcome", ax)

    def __repr__(self) -> str:
        rows = self.to_frame().drop(columns=["method", "n_instruments", "status", "tau2"])
        lines = [
            f"{_METHOD}: {self.n_instruments} instruments, tau2 = {self.tau2:.4g}",
            rows.to_string(index=False, float_format="{:.4g}".format),
        ]
        if self.status != "ok":
            lines.append(f"status {self.status}: {advice(self.status)}")
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DirectEffect(Result):
    """One exposure's effect with the others held fixed."""

    conditional_f: float

    @property
    def is_direct(self) -> bool:
        return True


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
    if null.sum() < _MIN_NULL_VARIANTS:
        raise InputError(
            f"Estimating the correlation needs at least {_MIN_NULL_VARIANTS} variants with pval_selection "
            f"above 0.5; the table has {null.sum()}. Add such variants, or give the correlation matrix."
        )
    z = np.array([everything.column(beta) / everything.positive(se) for beta, se in columns.values()])[
        :, null
    ]
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    return z @ z.T


def _estimate(traits: Traits, loss: Any, overdispersion: bool) -> Estimate:
    fit = kernel.fit(traits, loss, overdispersion)
    strength = conditional_f(traits)
    details = {"tau2": fit.tau2, "tau2_se": fit.tau2_se}
    status = unless_weak(fit.status, strength)
    return Estimate(fit.beta[0], fit.cov[0, 0] ** 0.5, status=status, details=details, aux=(fit, strength))


def _result(*, method: str, se: float, ci: Any, pvalue: float, **fields: Any) -> MultivariableResult:
    """It has a value for each exposure in place of these four."""
    return MultivariableResult(**fields)


@estimator(
    "Multivariable MR-RAPS",
    citation="Wang J, Zhao Q, Bowden J, et al. Causal inference for heritable phenotypic risk factors "
    "using heterogeneous genetic instruments. PLoS Genet 2021;17:e1009575. doi:10.1371/journal.pgen.1009575",
    exposures="several",
    needs=("correlation",),
)
def raps_multivariable(
    table: Instruments | None,
    *,
    exposures: Sequence[str] | None = None,
    correlation: ArrayLike | pd.DataFrame | None = None,
    loss: str = "tukey",
    overdispersion: bool = True,
    selection_threshold: float = 1.0,
    k: float | None = None,
) -> Steps[MultivariableResult]:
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

    Returns
    -------
    MultivariableResult
        Each exposure's direct effect. A conditional F below 10 gives the status ``weak_instruments``.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.raps_multivariable(table, exposures=["ldl", "hdl"]).to_frame()
    """
    if table is None:
        raise InputError(f"{_METHOD} needs a table with several exposures.")
    columns = _trait_columns(table, exposures)
    traits, names = list(columns), pd.Index(list(columns)[:-1], name="exposure")
    effort = exposures_effort(len(names))
    used = table.selected(p_threshold("selection_threshold", selection_threshold))
    used.require_at_least(len(traits) + bool(overdispersion))
    effect = np.column_stack([used.column(beta) for beta, _ in columns.values()])
    se = np.column_stack([used.positive(se) for _, se in columns.values()])
    if np.linalg.matrix_rank((effect / np.median(se, axis=0))[:, :-1]) < len(names):
        raise InputError(f"The effects on {', '.join(names)} are linearly dependent. Leave an exposure out.")
    if isinstance(correlation, str) and correlation == "estimate":
        correlation = _null_correlation(table, columns)
    matrix = checked_correlation(correlation, traits)

    def finish(estimate: Estimate) -> dict[str, Any]:
        fit, strength = estimate.aux
        return {
            "beta": pd.Series(fit.beta, names),
            "cov": pd.DataFrame(fit.cov, names, names),
            "conditional_f": pd.Series(strength, names),
            "conditional_q": pd.Series(fit.conditional_q, names),
            "conditional_df": used.count - len(names) + 1,
            "correlation": pd.DataFrame(matrix, traits, traits),
        }

    weight = used.pad(np.ones(used.count), 0)
    data = Traits._make([used.pad(effect, 0).T, used.pad(se, 1).T, matrix, weight])
    arrays = checked_loss(loss, k), bool(overdispersion)
    return Steps(_estimate, _result, arrays, finish=finish, instruments=used, effects=data, effort=effort)
