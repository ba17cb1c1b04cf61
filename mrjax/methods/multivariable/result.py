"""The result of an estimator that takes one exposure or several."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from mrjax.methods.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ExposuresResult(Result):
    """A result that may be of several exposures, and then has a row for each in ``to_frame()``.

    Attributes
    ----------
    exposures
        Each exposure's direct effect and ``conditional_f``, or None for a table with a plain
        ``beta_exposure``. The result's own ``beta``, ``se``, ``ci`` and ``pvalue`` are the first exposure's.
    """

    exposures: pd.DataFrame | None = None

    @property
    def is_direct(self) -> bool:
        return self.exposures is not None and len(self.exposures) > 1

    def to_dict(self) -> dict[str, Any]:
        if self.exposures is None:
            return super().to_dict()
        return super().to_dict() | {"conditional_f": float(self.exposures["conditional_f"].iloc[0])}

    def to_rows(self) -> list[dict[str, Any]]:
        own = [{}] if self.exposures is None else self.exposures.to_dict("records")
        common = self.to_dict()
        return [common | row for row in own]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Outcome effects, less those that pass through other exposures, against exposure effects."""
        table = self.instruments
        if self.exposures is not None:
            others = self.exposures.iloc[1:]
            indirect = (
                table["beta_exposure_" + others["exposure"]].to_numpy(float) @ others["beta"].to_numpy()
            )
            table = table.assign(beta_outcome=table["beta_outcome"].astype(float) - indirect)
        return Result.plot(dataclasses.replace(self, instruments=table), ax)

    def __repr__(self) -> str:
        table = "" if self.exposures is None else "\n" + self.exposures.to_string(index=False)
        return super().__repr__() + table
