"""What a study needs of a scenario, whether its replicates are drawn on the device or on the host."""

import dataclasses
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd

from mrjax.background import Background
from mrjax.errors import InputError
from mrjax.methods.base import InstrumentRule
from mrjax.methods.stacked.kernels import passing
from mrjax.normal import z_of_p
from mrjax.simulate.stream import Columns

MAX_INSTRUMENTS, MAX_VARIANTS = 100_000, 2_000_000


def between(default: float, low: float, high: float) -> Any:
    """A scenario's number, with its limits."""
    return field(default=default, metadata={"limits": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A generating model with its numbers: the true causal effect ``beta``, a size, and a ``name``.

    ``genome_wide`` says that a replicate is a whole genome, from which each method selects its own
    instruments. ``columns`` are those of its tables, or None if they are not known before it is drawn.
    """

    model: ClassVar[str]
    genome_wide: ClassVar[bool] = False
    columns: ClassVar[tuple[str, ...] | None] = None
    beta: float = between(0.0, -100, 100)
    n_variants: int = between(160, 1, MAX_INSTRUMENTS)
    name: str | None = None

    def __post_init__(self) -> None:
        for item in dataclasses.fields(self):
            if item.metadata:
                value, (low, high), whole = (
                    getattr(self, item.name),
                    item.metadata["limits"],
                    item.type is int,
                )
                real = isinstance(value, Real) and not isinstance(value, bool)
                if not (real and low <= value <= high) or (whole and value % 1):
                    kind = "a whole number" if whole else "a number"
                    raise InputError(f"{item.name} must be {kind} from {low:,} to {high:,}; got {value!r}.")
                # Adding 0 turns -0.0 into 0.0, so that equal scenarios have equal streams.
                object.__setattr__(self, item.name, int(value) if whole else float(value) + 0)

    @classmethod
    def parameters(cls) -> list[str]:
        return [item.name for item in dataclasses.fields(cls) if item.metadata]

    def numbers(self) -> dict[str, Any]:
        """Everything that the draws depend on, which the name does not."""
        return {name: getattr(self, name) for name in self.parameters()}

    def digest(self) -> bytes:
        """The same for equal numbers, on any machine."""
        return hashlib.sha256(repr((self.model, sorted(self.numbers().items()))).encode()).digest()

    @property
    def estimates(self) -> tuple[str, ...]:
        """Which of the methods' ``NEEDS`` can be estimated from each replicate."""
        return ("background", "nuisance") if self.genome_wide else ()

    @property
    def sample_size(self) -> float | None:
        """The smaller GWAS's, for the methods that need it."""
        return None

    @property
    def selected_at(self) -> float:
        """The p-value threshold that all the variants have passed already."""
        return 1.0

    def true_background(self) -> Background | None:
        return None


class Sampler(NamedTuple):
    """One replicate is ``draw(key, numbers, **static)``, as a table's columns. A constant is a scalar."""

    draw: Callable[..., Columns]
    numbers: dict[str, Any]
    static: dict[str, Hashable]


class DeviceScenario(Scenario, ABC):
    """Unlinked variants that JAX draws, so that replicates are made and fitted in batches on the device."""

    @abstractmethod
    def sampler(self) -> Sampler: ...


class Replicate(Protocol):
    """One simulated data set, on the host."""

    def instruments(self, rule: InstrumentRule) -> pd.DataFrame: ...

    def estimate(self, need: str, rule: InstrumentRule) -> Any:
        """One of the scenario's ``estimates``, for instruments chosen by ``rule``, or an ``InputError``."""


class HostScenario(Scenario, ABC):
    """Replicates that are drawn one by one in Python. If they are ``linked``, instruments are clumped."""

    linked: ClassVar[bool] = False

    @abstractmethod
    def replicates(self, entropy: np.ndarray, numbers: range) -> Iterator[Replicate]:
        """These replicates. Each depends only on its number and on ``entropy``, two 32-bit words."""


@dataclass(frozen=True)
class DrawnTable:
    """A replicate of unlinked variants, all of which have passed ``selected_at``."""

    table: pd.DataFrame
    selected_at: float = 1.0
    estimator: Callable[[str], Any] | None = None

    def instruments(self, rule: InstrumentRule) -> pd.DataFrame:
        threshold = rule.threshold if rule.threshold < self.selected_at else 1.0
        rows = np.flatnonzero(passing(self.table, threshold, z_of_p(threshold)))
        chosen = self.table.take(rows).drop(columns="weight", errors="ignore").reset_index(drop=True)
        if "snp" not in chosen:
            chosen.insert(0, "snp", [f"v{row + 1}" for row in rows])
        return chosen

    def estimate(self, need: str, rule: InstrumentRule) -> Any:
        assert self.estimator is not None
        return self.estimator(need)
