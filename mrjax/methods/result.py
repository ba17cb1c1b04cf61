"""The result that every MR estimator returns."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import nan
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from mrjax.errors import InputError, TooFewInstruments, TooManyInstruments
from mrjax.status import HARMLESS, Status, advice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMNS = ("method", "beta", "se", "ci_low", "ci_high", "pvalue", "n_instruments", "status")
_REFUSALS: dict[type, Status] = {
    TooFewInstruments: Status.TOO_FEW_INSTRUMENTS,
    TooManyInstruments: Status.TOO_MANY_INSTRUMENTS,
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """A causal estimate with its 95% interval. Subclasses add each method's own details.

    Scalar details become columns of ``to_frame()``; arrays and tables stay attributes.

    Attributes
    ----------
    method, label
        The method's name in tables, and its name for readers.
    beta, se, ci, pvalue
        The estimate, its standard error, the two ends of its interval, and the p-value of no effect.
    n_instruments, instruments
        The number of instruments that were used, and their table.
    status
        ``"ok"``, or a word that says what needs care.
    """

    interval_name: ClassVar[str] = "95% CI"
    # What the p-value tests, if that is not simply whether beta is 0.
    test_name: ClassVar[str] = ""

    method: str
    beta: float
    se: float
    ci: tuple[float, float]
    pvalue: float
    n_instruments: int
    status: str
    instruments: pd.DataFrame = field(repr=False)
    label: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", self.label or self.method)

    @property
    def remarks(self) -> list[str]:
        """What a report must say of this result beyond its status."""
        return []

    @property
    def is_direct(self) -> bool:
        """Whether this is a direct effect, with other exposures held fixed, and not the total effect."""
        return False

    def to_dict(self) -> dict[str, Any]:
        """The common columns, then the method's scalar details."""
        values = {item.name: getattr(self, item.name) for item in dataclasses.fields(self) if item.repr}
        values["ci_low"], values["ci_high"] = self.ci
        details = {name: value for name, value in values.items() if isinstance(value, int | float | str)}
        return {name: values[name] for name in COLUMNS} | details

    def to_rows(self) -> list[dict[str, Any]]:
        """``to_dict()``, or a row for each exposure where there are several."""
        return [self.to_dict()]

    def to_frame(self) -> pd.DataFrame:
        """``to_rows()`` as a table."""
        return pd.DataFrame(self.to_rows())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Outcome effects against exposure effects, with the fitted slope."""
        from mrjax.plotting.scatter import draw_fit

        return draw_fit(self, self.label, ax)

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
    def because(cls, error: InputError, method: str, table: object, label: str = "") -> "Unfitted":
        instruments = table if isinstance(table, pd.DataFrame) else pd.DataFrame()
        status = _REFUSALS.get(type(error), Status.INVALID_INPUT)
        return cls(
            method=method,
            label=label,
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
