"""Instruments in an order and orientation of their own, and the options of methods that draw at random."""

from numbers import Integral, Real

import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from mrjax.columns import EFFECTS
from mrjax.errors import InputError, TooFewInstruments
from mrjax.kernels.base import Effects
from mrjax.methods.instruments import Instruments

MOST_DRAWS = 1_000_000


class Canonical(Instruments):
    """Instruments whose ``arrays`` are the same for any row order and allele coding of the table.

    Random draws go to variants by position, so this is what keeps a seeded result the same too.
    ``needs_ratios`` leaves out variants with an exposure effect of exactly 0.
    """

    def __init__(self, table: pd.DataFrame, method: str, minimum: int, *, needs_ratios: bool = False) -> None:
        super().__init__(table, method, minimum)
        if needs_ratios and not (defined := self.column(EFFECTS[0]) != 0).all():
            if defined.sum() < minimum:
                raise TooFewInstruments(
                    f"{method} needs at least {minimum} instruments whose {EFFECTS[0]} is not 0; "
                    f"the table has {defined.sum()}."
                )
            super().__init__(self.frame[defined], method, minimum)
        x, se_x, y, se_y, weight = map(np.asarray, self.effects())
        x, y = np.abs(x), np.where(np.where(x == 0, y, x) < 0, -y, y)
        self._order = np.lexsort((y, np.abs(y), se_y, se_x, x, -weight))
        self.arrays = Effects._make(column[self._order] for column in (x, se_x, y, se_y, weight))

    def annotated(self, **columns: ArrayLike) -> pd.DataFrame:
        """The table in the user's order, with a kernel's per-variant outputs as new columns."""
        rows = np.argsort(self._order)[: self.count]
        return self.frame.assign(**{name: np.asarray(values)[rows] for name, values in columns.items()})


def whole_number(name: str, value: object, low: int, high: int = MOST_DRAWS) -> int:
    """An option that counts something."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}; got {value!r}.")
    return int(value)


def checked_seed(value: object) -> int:
    """A seed that JAX can take."""
    return whole_number("seed", value, 0, 2**32 - 1)


def number(name: str, value: object, above: float = 0, below: float = np.inf) -> float:
    """An option that lies strictly between two limits."""
    if not isinstance(value, Real) or not above < float(value) < below:
        limits = f"above {above:g}" + (f" and below {below:g}" if below < np.inf else "")
        raise InputError(f"{name} must be a number {limits}; got {value!r}.")
    return float(value)
