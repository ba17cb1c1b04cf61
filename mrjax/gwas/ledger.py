"""The account of variants: at every step, rows read = rows kept + rows dropped, by reason."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

_NOTHING: Mapping[str, int] = MappingProxyType({})


@dataclass(frozen=True)
class Step:
    """One step's counts. ``changed`` counts rows that were altered, such as flipped ones."""

    name: str
    read: int
    dropped: dict[str, int] = field(default_factory=dict)
    changed: dict[str, int] = field(default_factory=dict)

    @property
    def kept(self) -> int:
        """The rows that the step passed on."""
        return self.read - sum(self.dropped.values())


@dataclass(frozen=True, repr=False)
class Ledger:
    """The steps that a table of variants went through, in order. ``a + b`` joins two ledgers."""

    steps: tuple[Step, ...] = ()

    def step(
        self, name: str, read: int, dropped: Mapping[str, int], changed: Mapping[str, int] = _NOTHING
    ) -> "Ledger":
        """This ledger and one more step. Reasons with a count of 0 are left out."""
        step = Step(name, int(read), _occurring(dropped), _occurring(changed))
        if step.kept < 0:
            raise ValueError(f"{name} drops more rows than the {read} it read.")
        return Ledger((*self.steps, step))

    def filter(
        self, name: str, frame: pd.DataFrame, reasons: Mapping[str, ArrayLike]
    ) -> tuple[pd.DataFrame, "Ledger"]:
        """Drop the rows that any mask marks, and record the step. The kept rows are numbered from 0."""
        keep, dropped = sift(len(frame), reasons)
        kept = frame if keep.all() else frame[keep]
        return kept.reset_index(drop=True), self.step(name, len(frame), dropped)

    def __add__(self, other: "Ledger") -> "Ledger":
        return Ledger(self.steps + other.steps)

    def to_frame(self) -> pd.DataFrame:
        """A row per count, with columns step, action (read, dropped, changed, kept), reason and variants."""
        return pd.DataFrame(self.to_rows(), columns=["step", "action", "reason", "variants"])

    def to_rows(self) -> list[tuple[str, str, str, int]]:
        rows = []
        for step in self.steps:
            rows.append((step.name, "read", "", step.read))
            rows += [(step.name, "dropped", *entry) for entry in step.dropped.items()]
            rows += [(step.name, "changed", *entry) for entry in step.changed.items()]
            rows.append((step.name, "kept", "", step.kept))
        return rows

    def __repr__(self) -> str:
        lines = []
        for step in self.steps:
            lines.append(f"{step.name}: {step.read:,} read, {step.kept:,} kept")
            lines += [f"  dropped {count:,}: {reason}" for reason, count in step.dropped.items()]
            lines += [f"  changed {count:,}: {reason}" for reason, count in step.changed.items()]
        return "\n".join(lines) or "Ledger()"


def sift(rows: int, reasons: Mapping[str, ArrayLike]) -> tuple[NDArray[np.bool_], dict[str, int]]:
    """The rows that no mask marks, and the count of the others, each under its first reason."""
    keep = np.ones(rows, dtype=bool)
    dropped = {}
    for reason, mask in reasons.items():
        hit = keep & np.asarray(mask, dtype=bool)
        dropped[reason] = int(np.count_nonzero(hit))
        keep ^= hit
    return keep, dropped


def _occurring(counts: Mapping[str, int]) -> dict[str, int]:
    return {reason: int(count) for reason, count in counts.items() if count}
