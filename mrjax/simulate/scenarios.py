"""The generating models of ``mr.study``. Each is a set of numbers, and a recipe that JAX can trace."""

import dataclasses
import hashlib
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, Self

import jax

from mrjax.errors import InputError
from mrjax.simulate import margins, weak_instruments
from mrjax.simulate.instruments import Model, draw_genome, draw_selected
from mrjax.simulate.stream import Columns, Stream

MOST_INSTRUMENTS, MOST_VARIANTS = 100_000, 2_000_000


def _between(default: float, low: float, high: float) -> Any:
    return field(default=default, metadata={"limits": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Scenario(ABC):
    """What all models have: the true causal effect ``beta``, a size, and a ``name`` for the results."""

    model: ClassVar[str]
    beta: float = _between(0.0, -100, 100)
    n_variants: int = _between(160, 1, MOST_INSTRUMENTS)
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

    def numbers(self) -> dict[str, float]:
        """Everything that the draws depend on, which the name does not."""
        return {name: getattr(self, name) for name in self.parameters()}

    def digest(self) -> bytes:
        """The same for equal numbers, on any machine."""
        return hashlib.sha256(repr((self.model, sorted(self.numbers().items()))).encode()).digest()

    @classmethod
    def traced(cls, numbers: dict[str, Any]) -> Self:
        """A scenario of JAX's placeholders, which cannot be checked. One program then serves a whole grid."""
        scenario = object.__new__(cls)
        vars(scenario).update(numbers)
        return scenario

    @property
    @abstractmethod
    def sample_size(self) -> float:
        """The smaller GWAS's, which cML needs."""

    @abstractmethod
    def draw(self, key: jax.Array) -> Columns:
        """One replicate, as the columns of an instrument table. A constant column is a scalar."""


@dataclass(frozen=True, kw_only=True)
class Weak(Scenario):
    """A three-sample design in which most instruments are weak. ``weak_instruments`` explains the numbers."""

    model = "weak"
    mean_f: float = _between(5.0, 1, 10**9)
    tau: float = _between(0.006, 0, 100)
    outliers: float = _between(0.0, 0, 1)
    overlap: float = _between(0.0, -0.99, 0.99)

    @property
    def sample_size(self) -> float:
        return weak_instruments.SE_OUTCOME**-2

    def draw(self, key: jax.Array) -> Columns:
        numbers = self.beta, self.mean_f, self.tau, self.outliers, self.overlap
        return weak_instruments.draw_weak(Stream(key, 9, self.n_variants), self.n_variants, *numbers)


@dataclass(frozen=True, kw_only=True)
class Pleiotropic(Scenario):
    """Strong instruments, of which some act on the outcome directly. ``margins`` explains the numbers."""

    model = "pleiotropic"
    invalid: float = _between(0.3, 0, 1)
    direct_mean: float = _between(0.0, -100, 100)
    direct_sd: float = _between(0.01, 0, 100)

    @property
    def sample_size(self) -> float:
        return margins.SE**-2

    def draw(self, key: jax.Array) -> Columns:
        numbers = [self.beta], self.invalid, self.direct_mean, self.direct_sd
        return margins.draw_margins(Stream(key, 7, self.n_variants), self.n_variants, *numbers)


@dataclass(frozen=True, kw_only=True)
class Standardised(Scenario):
    """Two GWAS of standardised traits, with LD scores. ``c1``, ``c12`` and ``c2`` are their intercepts."""

    n_exposure: float = _between(20_000, 10, 10**9)
    n_outcome: float = _between(20_000, 10, 10**9)
    h2_exposure: float = _between(0.5, 0, 1)
    h2_outcome: float = _between(0.5, 0, 1)
    c1: float = _between(1.0, 0.1, 100)
    c12: float = _between(0.0, -100, 100)
    c2: float = _between(1.0, 0.1, 100)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.c12**2 >= self.c1 * self.c2:
            raise InputError(
                f"c12 must be smaller in size than {math.sqrt(self.c1 * self.c2):g}, the root of c1·c2."
            )

    @property
    def sample_size(self) -> float:
        return min(self.n)

    @property
    def n(self) -> tuple[float, float]:
        return self.n_exposure, self.n_outcome

    @property
    def c(self) -> list[list[float]]:
        return [[self.c1, self.c12], [self.c12, self.c2]]

    @property
    def omega(self) -> list[list[float]] | None:
        """The true Ω, if the model has a background."""
        return None

    def _omega(self, r_g: float, variants: int) -> list[list[float]]:
        first, second = self.h2_exposure / variants, self.h2_outcome / variants
        both = r_g * (first * second) ** 0.5
        return [[first, both], [both, second]]


@dataclass(frozen=True, kw_only=True)
class Selected(Standardised):
    """MR-APSS's model after selection. ``selected_instruments`` explains the numbers.

    The heritabilities and ``r_g`` are the background's, over a million variants.
    """

    model = "selected"
    n_variants: int = _between(500, 1, MOST_INSTRUMENTS)
    n_exposure: float = _between(300_000, 10, 10**9)
    n_outcome: float = _between(300_000, 10, 10**9)
    h2_exposure: float = _between(0.15, 0, 1)
    h2_outcome: float = _between(0.15, 0, 1)
    r_g: float = _between(0.0, -1, 1)
    share: float = _between(0.2, 0, 1)
    sigma2: float = _between(2e-6, 0, 1)
    tau2: float = _between(2e-7, 0, 1)
    threshold: float = _between(5e-5, 1e-20, 1)

    @property
    def omega(self) -> list[list[float]]:
        return self._omega(self.r_g, 10**6)

    def draw(self, key: jax.Array) -> Columns:
        random = Stream(key, 8, self.n_variants)
        model = Model(self.omega, self.c, self.beta, self.sigma2, self.tau2)
        return draw_selected(random, self.n_variants, model, self.share, self.n, self.threshold)


@dataclass(frozen=True, kw_only=True)
class GenomeWide(Standardised):
    """All variants of two GWAS, from which each method selects its own instruments.

    They are unlinked, but each carries as much genetic variance as its LD score says.
    """

    n_variants: int = _between(47_049, 2_000, MOST_VARIANTS)
    mean_ld_score: float = _between(3.0, 1.1, 1000)


@dataclass(frozen=True, kw_only=True)
class Polygenic(GenomeWide):
    """MR-APSS's model, by default at the sizes of Figure 2 of Hu et al. (2022).

    The heritabilities and ``r_g`` are the background's, which is not causal. A ``share`` of variants is also
    foreground, with exposure effects of ``ratio`` times the background's variance, and direct effects of
    ``direct_ratio`` times that of the outcome's background.
    """

    model = "polygenic"
    r_g: float = _between(0.0, -1, 1)
    share: float = _between(500 / 47_049, 0, 1)
    ratio: float = _between(20.0, 0, 10**6)
    direct_ratio: float = _between(1.0, 0, 10**6)

    @property
    def omega(self) -> list[list[float]]:
        return self._omega(self.r_g, self.n_variants)

    def draw(self, key: jax.Array) -> Columns:
        random, omega = Stream(key, 3, self.n_variants), self.omega
        model = Model(omega, self.c, self.beta, self.ratio * omega[0][0], self.direct_ratio * omega[1][1])
        foreground = random.random() < self.share
        return draw_genome(random, self.n_variants, model, foreground, self.n, self.mean_ld_score)


@dataclass(frozen=True, kw_only=True)
class SharedFactor(GenomeWide):
    """CAUSE's model: sparse effects, and pleiotropy that is correlated with them.

    Shares ``share_exposure`` and ``share_outcome`` of the variants carry each trait's own heritability. Of
    the exposure's, a share ``q`` acts through a factor that passes ``eta`` times the effect to the outcome.
    """

    model = "shared_factor"
    h2_exposure: float = _between(0.25, 0, 1)
    h2_outcome: float = _between(0.25, 0, 1)
    share_exposure: float = _between(0.02, 1e-6, 1)
    share_outcome: float = _between(0.02, 1e-6, 1)
    q: float = _between(0.1, 0, 1)
    eta: float = _between(0.2, -100, 100)

    def draw(self, key: jax.Array) -> Columns:
        random = Stream(key, 4, self.n_variants)
        place, direct = random.random() / self.share_exposure, random.random() < self.share_outcome
        own = direct * self.h2_outcome / (self.n_variants * self.share_outcome)
        sigma2 = self.h2_exposure / (self.n_variants * self.share_exposure)
        model = Model([[0, 0], [0, own]], self.c, self.beta + self.eta * (place < self.q), sigma2, 0)
        return draw_genome(random, self.n_variants, model, place < 1, self.n, self.mean_ld_score)


MODELS: dict[str, type[Scenario]] = {
    kind.model: kind for kind in (Polygenic, SharedFactor, Selected, Weak, Pleiotropic)
}
