"""The result that every MR estimator returns."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from mrjax.errors import InputError, TooFewInstruments
from mrjax.normal import Z95
from mrjax.status import HARMLESS, Status, advice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMNS = ("method", "beta", "se", "ci_low", "ci_high", "pvalue", "n_instruments", "status")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """A causal estimate with its 95% interval. Subclasses add each method's own details.

    Scalar details become columns of ``to_frame()``; arrays and tables stay attributes.
    """

    method: str
    beta: float
    se: float
    ci: tuple[float, float]
    pvalue: float
    n_instruments: int
    status: str
    instruments: pd.DataFrame = field(repr=False)

    @property
    def label(self) -> str:
        """The method's name as figures and reports show it."""
        from mrjax.methods.registry import METHODS

        return METHODS[self.method].label if self.method in METHODS else self.method

    def to_dict(self) -> dict[str, Any]:
        """The common columns, then the method's scalar details."""
        values = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        values["ci_low"], values["ci_high"] = self.ci
        details = {name: value for name, value in values.items() if isinstance(value, int | float | str)}
        return {name: values[name] for name in COLUMNS} | details

    def to_rows(self) -> list[dict[str, Any]]:
        """``to_dict()``, or a row for each exposure where there are several."""
        return [self.to_dict()]

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.to_rows())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Outcome effects against exposure effects, with the fitted slope."""
        from mrjax.report.scatter import scatter

        return scatter(self, ax=ax)

    def __repr__(self) -> str:
        lines = [
            f"{self.method}: beta = {self.beta:.6g} (95% CI {self.ci[0]:.4g} to {self.ci[1]:.4g}), "
            f"se = {self.se:.4g}, p = {self.pvalue:.3g}, {self.n_instruments} instruments"
        ]
        details = [
            f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}"
            for name, value in self.to_dict().items()
            if name not in COLUMNS
        ]
        lines += ["  " + ", ".join(details[start : start + 4]) for start in range(0, len(details), 4)]
        if self.status != "ok":
            lines.append(f"  status {self.status}: {advice(self.status)}")
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Unfitted(Result):
    """Stands among results for a method that could not run."""

    reason: str

    @classmethod
    def because(cls, error: InputError, method: str, table: object) -> "Unfitted":
        instruments = table if isinstance(table, pd.DataFrame) else pd.DataFrame()
        status = Status.TOO_FEW_INSTRUMENTS if isinstance(error, TooFewInstruments) else Status.INVALID_INPUT
        return cls(
            method=method,
            beta=nan,
            se=nan,
            ci=(nan, nan),
            pvalue=nan,
            n_instruments=len(instruments),
            status=status.word,
            instruments=instruments,
            reason=str(error),
        )


def concerns(name: str, result: Any, *, cautions: bool = True) -> Iterator[str]:
    """What to warn of: a status that needs care, and a result's ``caution``, whatever its status."""
    status = getattr(result, "status", "ok")
    if status not in HARMLESS:
        yield f"{name}: {status}. {getattr(result, 'reason', None) or advice(status)}"
    if cautions and (caution := getattr(result, "caution", None)):
        yield f"{name}: {caution}"


def wald(beta: Any, se: Any, df: float | None = None) -> dict[str, Any]:
    """A result's ``beta``, ``se``, ``ci`` and ``pvalue``, from the normal or from t with ``df`` degrees."""
    low, high, pvalue = wald_columns(np.float64(beta), np.float64(se), df)
    return {"beta": float(beta), "se": float(se), "ci": (float(low), float(high)), "pvalue": float(pvalue)}


def wald_columns(beta: Any, se: Any, df: float | None = None) -> tuple[Any, Any, Any]:
    """``wald``'s lower ends, upper ends and p-values for arrays of estimates."""
    with np.errstate(divide="ignore", invalid="ignore"):
        z = abs(beta / se)
        reach = (Z95 if df is None else special.stdtrit(df, 0.975)) * se
        return beta - reach, beta + reach, 2 * (special.ndtr(-z) if df is None else special.stdtr(df, -z))
