"""The built-in models of ``mr.study``. Each is a set of numbers, and a recipe that JAX can trace."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from mrjax.background import Background
from mrjax.columns import EFFECTS
from mrjax.errors import InputError
from mrjax.simulate import margins, weak_instruments
from mrjax.simulate.base import MAX_INSTRUMENTS, MAX_VARIANTS, DeviceScenario, Sampler, Scenario, between
from mrjax.simulate.instruments import TrueModel, draw_genome, draw_selected
from mrjax.simulate.stream import Columns, Stream


class _BuiltIn(DeviceScenario):
    columns: ClassVar[tuple[str, ...]] = EFFECTS

    @abstractmethod
    def draw(self, key: jax.Array) -> Columns:
        """One replicate, as the columns of an instrument table. A constant column is a scalar."""

    def sampler(self) -> Sampler:
        numbers = {name: np.float64(value) for name, value in self.numbers().items()}
        return Sampler(_draw, numbers, {"model": self.model, "n_variants": self.n_variants})


def _draw(key: jax.Array, numbers: dict[str, Any], *, model: str, n_variants: int) -> Columns:
    # The numbers are JAX's placeholders, which the constructor could not check. One program serves a grid.
    scenario: Any = object.__new__(MODELS[model])
    vars(scenario).update(numbers, n_variants=n_variants)
    return scenario.draw(key)


@dataclass(frozen=True, kw_only=True)
class Weak(_BuiltIn):
    """A three-sample design in which most instruments are weak. ``weak_instruments`` explains the numbers."""

    model = "weak"
    columns = (*EFFECTS, "pval_selection")
    mean_f: float = between(5.0, 1, 10**9)
    tau: float = between(0.006, 0, 100)
    outliers: float = between(0.0, 0, 1)
    overlap: float = between(0.0, -0.99, 0.99)

    @property
    def sample_size(self) -> float:
        return weak_instruments.SE_OUTCOME**-2

    def draw(self, key: jax.Array) -> Columns:
        numbers = self.beta, self.mean_f, self.tau, self.outliers, self.overlap
        return weak_instruments.draw_weak(Stream(key, 9, self.n_variants), self.n_variants, *numbers)


@dataclass(frozen=True, kw_only=True)
class Pleiotropic(_BuiltIn):
    """Strong instruments, of which some act on the outcome directly. ``margins`` explains the numbers."""

    model = "pleiotropic"
    invalid: float = between(0.3, 0, 1)
    direct_mean: float = between(0.0, -100, 100)
    direct_sd: float = between(0.01, 0, 100)

    @property
    def sample_size(self) -> float:
        return margins.SE**-2

    def draw(self, key: jax.Array) -> Columns:
        numbers = [self.beta], self.invalid, self.direct_mean, self.direct_sd
        return margins.draw_margins(Stream(key, 7, self.n_variants), self.n_variants, *numbers)


@dataclass(frozen=True, kw_only=True)
class Standardised(_BuiltIn):
    """Two GWAS of standardised traits, with LD scores. ``c1``, ``c12`` and ``c2`` are their intercepts."""

    columns = (*EFFECTS, "ld_score")
    n_exposure: float = between(20_000, 10, 10**9)
    n_outcome: float = between(20_000, 10, 10**9)
    h2_exposure: float = between(0.5, 0, 1)
    h2_outcome: float = between(0.5, 0, 1)
    c1: float = between(1.0, 0.1, 100)
    c12: float = between(0.0, -100, 100)
    c2: float = between(1.0, 0.1, 100)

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

    def true_background(self) -> Background | None:
        return None if self.omega is None else Background(self.omega, self.c)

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
    n_variants: int = between(500, 1, MAX_INSTRUMENTS)
    n_exposure: float = between(300_000, 10, 10**9)
    n_outcome: float = between(300_000, 10, 10**9)
    h2_exposure: float = between(0.15, 0, 1)
    h2_outcome: float = between(0.15, 0, 1)
    r_g: float = between(0.0, -1, 1)
    share: float = between(0.2, 0, 1)
    sigma2: float = between(2e-6, 0, 1)
    tau2: float = between(2e-7, 0, 1)
    threshold: float = between(5e-5, 1e-20, 1)

    @property
    def selected_at(self) -> float:
        return self.threshold

    @property
    def omega(self) -> list[list[float]]:
        return self._omega(self.r_g, 10**6)

    def draw(self, key: jax.Array) -> Columns:
        random = Stream(key, 8, self.n_variants)
        model = TrueModel(self.omega, self.c, self.beta, self.sigma2, self.tau2)
        return draw_selected(random, self.n_variants, model, self.share, self.n, self.threshold)


@dataclass(frozen=True, kw_only=True)
class GenomeWide(Standardised):
    """All variants of two GWAS, from which each method selects its own instruments.

    They are unlinked, but each carries as much genetic variance as its LD score says.
    """

    genome_wide = True
    n_variants: int = between(47_049, 2_000, MAX_VARIANTS)
    mean_ld_score: float = between(3.0, 1.1, 1000)


@dataclass(frozen=True, kw_only=True)
class Polygenic(GenomeWide):
    """MR-APSS's model, by default at the sizes of Figure 2 of Hu et al. (2022).

    The heritabilities and ``r_g`` are the background's, which is not causal. A ``share`` of variants is also
    foreground, with exposure effects of ``ratio`` times the background's variance, and direct effects of
    ``direct_ratio`` times that of the outcome's background.
    """

    model = "polygenic"
    r_g: float = between(0.0, -1, 1)
    share: float = between(500 / 47_049, 0, 1)
    ratio: float = between(20.0, 0, 10**6)
    direct_ratio: float = between(1.0, 0, 10**6)

    @property
    def omega(self) -> list[list[float]]:
        return self._omega(self.r_g, self.n_variants)

    def draw(self, key: jax.Array) -> Columns:
        random, omega = Stream(key, 3, self.n_variants), self.omega
        model = TrueModel(omega, self.c, self.beta, self.ratio * omega[0][0], self.direct_ratio * omega[1][1])
        foreground = random.random() < self.share
        return draw_genome(random, self.n_variants, model, foreground, self.n, self.mean_ld_score)


@dataclass(frozen=True, kw_only=True)
class SharedFactor(GenomeWide):
    """CAUSE's model: sparse effects, and pleiotropy that is correlated with them.

    Shares ``share_exposure`` and ``share_outcome`` of the variants carry each trait's own heritability. Of
    the exposure's, a share ``q`` acts through a factor that passes ``eta`` times the effect to the outcome.
    """

    model = "shared_factor"
    h2_exposure: float = between(0.25, 0, 1)
    h2_outcome: float = between(0.25, 0, 1)
    share_exposure: float = between(0.02, 1e-6, 1)
    share_outcome: float = between(0.02, 1e-6, 1)
    q: float = between(0.1, 0, 1)
    eta: float = between(0.2, -100, 100)

    def draw(self, key: jax.Array) -> Columns:
        random = Stream(key, 4, self.n_variants)
        place, direct = random.random() / self.share_exposure, random.random() < self.share_outcome
        own = direct * self.h2_outcome / (self.n_variants * self.share_outcome)
        sigma2 = self.h2_exposure / (self.n_variants * self.share_exposure)
        model = TrueModel([[0, 0], [0, own]], self.c, self.beta + self.eta * (place < self.q), sigma2, 0)
        return draw_genome(random, self.n_variants, model, place < 1, self.n, self.mean_ld_score)


MODELS: dict[str, type[Scenario]] = {
    kind.model: kind for kind in (Polygenic, SharedFactor, Selected, Weak, Pleiotropic)
}
