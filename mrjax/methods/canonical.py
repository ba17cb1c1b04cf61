"""Instruments in an order and orientation of their own."""

import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from mrjax.columns import EFFECTS
from mrjax.errors import TooFewInstruments
from mrjax.kernels.base import Effects
from mrjax.methods.instruments import Instruments, oriented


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
        x, y = oriented(x, y)
        self._order = np.lexsort((y, np.abs(y), se_y, se_x, x, -weight))
        self.arrays = Effects._make(column[self._order] for column in (x, se_x, y, se_y, weight))

    def annotated(self, **columns: ArrayLike) -> pd.DataFrame:
        """The table in the user's order, with a kernel's per-variant outputs as new columns."""
        rows = np.argsort(self._order)[: self.count]
        return self.frame.assign(**{name: np.asarray(values)[rows] for name, values in columns.items()})
