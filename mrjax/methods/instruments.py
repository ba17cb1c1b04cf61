"""A checked instrument table, and its columns as padded arrays."""

import copy
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mrjax.columns import EFFECTS
from mrjax.errors import InputError, TooFewInstruments, keeping_warnings
from mrjax.kernels.base import PADDING, Effects, bucket
from mrjax.options import p_threshold
from mrjax.tables import Numbers, marked_to_keep, standard_numbers, usable_rows

Floats = NDArray[np.float64]

LOOSEN = "Try a looser p-value threshold."
_PADDING = np.array(PADDING)[:, None]


class Instruments:
    """An instrument table under our column names, with the rows that ``usable_rows`` leaves."""

    def __init__(self, table: pd.DataFrame, method: str, minimum: int) -> None:
        if not isinstance(table, pd.DataFrame):
            raise InputError(
                f"{method} takes a DataFrame of instruments, but got {type(table).__name__}. Give it "
                "mr.read_instruments(path), a result's .instruments, or the .variants of mr.harmonise."
            )
        numbers = standard_numbers(table)
        frame = usable_rows(named := numbers.table, numbers=numbers)
        self._numbers = numbers if frame is named else Numbers(frame)
        self.given, self.frame, self.method, self.names = named, frame, method, self._numbers.names
        self.count = len(frame)
        self.size = bucket(self.count)
        self._why_few = LOOSEN
        if frame is not named and (removed := np.count_nonzero(~marked_to_keep(named))):
            self._why_few = f"mr_keep removed {'every row' if removed == len(table) else f'{removed} more'}."
        self.require_at_least(minimum)

    def require_at_least(self, minimum: int) -> None:
        if self.count < minimum:
            raise TooFewInstruments(
                f"{self.method} needs at least {minimum} instrument{'s' * (minimum > 1)}; "
                f"the table has {self.count}. {self._why_few}"
            )

    def positions(self) -> NDArray[np.intp]:
        """Where the usable rows stand in the table as it was ``given``."""
        if self.count == len(self.given):
            return np.arange(self.count)
        with keeping_warnings():
            return usable_rows(self.given.reset_index(drop=True)).index.to_numpy()

    def subset(self, keep: NDArray[np.bool_], condition: str) -> "Instruments":
        """The rows to ``keep``. The ``condition`` that they meet explains a shortage of them."""
        if keep.all():
            return self
        fewer = Instruments(self.frame[keep], self.method, 0)
        fewer._why_few = f"Only those count whose {condition}."
        return fewer

    def with_columns(self, **columns: Floats) -> "Instruments":
        """The same rows, with further columns that need no checking."""
        wider = copy.copy(self)
        wider.frame = self.frame.assign(**columns)
        wider._numbers = Numbers(wider.frame)
        wider.names = wider._numbers.names
        return wider

    def selected(self, threshold: float) -> "Instruments":
        """The rows whose ``pval_selection`` is at most ``threshold``."""
        if threshold == 1:
            return self
        return self.subset(self.passing(threshold), f"pval_selection is at most {threshold:g}")

    def with_ratios(self) -> "Instruments":
        """The rows that have a ratio estimate."""
        return self.subset(self.column(EFFECTS[0]) != 0, f"{EFFECTS[0]} is not 0")

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def exposures(self, asked: Sequence[str] | None) -> list[str]:
        """The exposures asked for, or else each NAME that has a column ``beta_exposure_NAME``."""
        if asked is not None:
            return [asked] if isinstance(asked, str) else [str(name) for name in asked]
        return [
            name.removeprefix("beta_exposure_") for name in self.names if name.startswith("beta_exposure_")
        ]

    def column(self, name: str) -> Floats:
        """A column as finite numbers."""
        if name not in self:
            raise InputError(
                f"{self.method} needs a column named {name}. The table has: {', '.join(self.names)}."
            )
        values = self._numbers[name]
        self.require(np.isfinite(values), name, "a finite number")
        return values

    def positive(self, name: str, *, or_zero: bool = False) -> Floats:
        """A column of standard errors or sample sizes."""
        values = self.column(name)
        self.require(values >= 0 if or_zero else values > 0, name, "at least 0" if or_zero else "above 0")
        return values

    def require(self, holds: NDArray[np.bool_], name: str, wanted: str) -> None:
        """Refuse the table unless ``holds`` in every row, naming the first row at fault."""
        if not holds.all():
            row = int(holds.argmin())
            where = self.frame["snp"].iloc[row] if "snp" in self else f"row {row + 1}"
            others = int((~holds).sum()) - 1
            raise InputError(
                f"{name} must be {wanted}, but is {self.frame[name].iloc[row]} for {where}"
                + (f" (and {others} more rows are at fault)." if others else ".")
            )

    def passing(self, threshold: float) -> NDArray[np.bool_]:
        """The rows whose ``pval_selection`` is at most ``threshold``. At 1, the column is not needed."""
        if p_threshold("selection_threshold", threshold) == 1:
            return np.ones(self.count, bool)
        pvalue = self.column("pval_selection")
        self.require((pvalue >= 0) & (pvalue <= 1), "pval_selection", "between 0 and 1")
        return pvalue <= threshold

    def pad(self, values: ArrayLike, fill: float) -> Floats:
        """Lengthen the first axis of per-variant values to the bucket size."""
        rows = np.asarray(values)
        padded = np.full((self.size, *rows.shape[1:]), fill, dtype=np.float64)
        padded[: self.count] = rows
        return padded

    def unpadded(self, *, exact_exposure: bool = False) -> Effects:
        """The checked effects, each with weight 1. ``exact_exposure`` allows exposure errors of 0."""
        x, se_x = self.column(EFFECTS[0]), self.positive(EFFECTS[1], or_zero=exact_exposure)
        return Effects._make(
            (x, se_x, self.column(EFFECTS[2]), self.positive(EFFECTS[3]), np.ones(self.count))
        )

    def effects(self, *, exact_exposure: bool = False) -> Effects:
        """The padded kernel input."""
        padded = _PADDING.repeat(self.size, axis=1)
        rows = padded[:, : self.count]
        rows[:4], rows[4] = [self._numbers[name] for name in EFFECTS], 1
        # One look at all the columns is much quicker than their own checks, which say what is wrong.
        if not (np.isfinite(padded).all() and padded[1::2].min() > 0):
            self.unpadded(exact_exposure=exact_exposure)
        return Effects._make(padded)


def oriented(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The effects of the alleles that raise the exposure or, where it has no effect, the outcome."""
    return np.abs(x), np.where(np.where(x == 0, y, x) < 0, -y, y)
