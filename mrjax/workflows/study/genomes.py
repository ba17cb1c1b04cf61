"""The scenario of whole sparse genomes on a panel's LD, analysed as ``mr.analyse`` would."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mrjax.columns import EFFECTS
from mrjax.errors import InputError
from mrjax.gwas.reference.fetch import cached_panel
from mrjax.gwas.reference.panel import required_panel
from mrjax.kernels.base import Effects
from mrjax.methods.base import InstrumentRule
from mrjax.runtime.files import StrPath
from mrjax.simulate.base import MAX_VARIANTS, HostScenario, between
from mrjax.simulate.population import Population
from mrjax.simulate.sparse import SparseGenome
from mrjax.workflows.genomes import REPLICATES_PER_LEARNING, SimulatedPair, draw_pairs

_read_population, _reading = lru_cache(maxsize=1)(Population.of_panel), threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Sparse(HostScenario):
    """Two GWAS of sparse, heavy-tailed traits in a population with a panel's LD.

    Each replicate goes through LD score regression and each method's own clumping. The numbers are those of
    ``mrjax.simulate.sparse.SparseGenome``.

    Parameters
    ----------
    panel
        A PLINK panel's prefix. By default, the one that ``mr.fetch`` stored.
    n_variants
        About how many variants the genome has. A smaller panel is repeated, and a larger one thinned.

    Examples
    --------
    >>> mr.study({"model": "sparse", "panel": "1000G.EUR.", "factor_share": [0, 0.25]}, replicates=100)
    """

    model: ClassVar[str] = "sparse"
    genome_wide: ClassVar[bool] = True
    linked: ClassVar[bool] = True
    columns: ClassVar[tuple[str, ...]] = (*EFFECTS, "ld_score")
    panel: StrPath | None = None
    n_variants: int = between(840_000, 10_000, MAX_VARIANTS)
    reverse: float = between(0.0, -100, 100)
    n_exposure: int = between(400_000, 100, 1e8)
    n_outcome: int = between(400_000, 100, 1e8)
    h2_exposure: float = between(0.2, 0, 0.99)
    h2_outcome: float = between(0.2, 0, 0.99)
    n_causal_exposure: int = between(10_000, 1, MAX_VARIANTS)
    n_causal_outcome: int = between(10_000, 1, MAX_VARIANTS)
    factor_share: float = between(0.0, 0, 0.99)
    factor_n_causal: int = between(2500, 1, MAX_VARIANTS)
    factor_loading: float = between(1.0, -10, 10)
    error_sd: float = between(1.04, 0.1, 10)
    overlap: float = between(0.15, -0.99, 0.99)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.panel or cached_panel()):
            raise InputError(
                "The model sparse needs an LD panel: give one, as in model=sparse,panel=PREFIX, "
                "or run mrjax fetch once."
            )
        required_panel(self.panel)
        object.__setattr__(self, "panel", str(self.panel or cached_panel()))
        self.genome()

    @classmethod
    def parameters(cls) -> list[str]:
        return [*super().parameters(), "panel"]

    @property
    def estimates(self) -> tuple[str, ...]:
        return "background", "overlap", "nuisance"

    @property
    def sample_size(self) -> float:
        return min(self.n_exposure, self.n_outcome)

    def genome(self) -> SparseGenome:
        numbers = self.numbers()
        paired: dict[str, Any] = {
            name: (numbers[f"{name}_exposure"], numbers[f"{name}_outcome"])
            for name in ("n", "h2", "n_causal")
        }
        single = {name: numbers[name] for name in SparseGenome.__dataclass_fields__ if name not in paired}
        return SparseGenome(**(single | paired))

    def replicates(self, entropy: np.ndarray, numbers: range) -> Iterator["_Replicate"]:
        for number in numbers:
            seed = (*entropy.tolist(), number)
            yield _Replicate(self, seed, self.draw(seed))

    def draw(self, seed: tuple[int, ...]) -> SimulatedPair:
        with _reading:
            population = _read_population(str(self.panel), self.n_variants)
        return next(draw_pairs(population, [self.genome()], seed))


@dataclass(frozen=True)
class _Replicate:
    scenario: Sparse
    seed: tuple[int, ...]
    pair: SimulatedPair

    def instruments(self, rule: InstrumentRule) -> pd.DataFrame:
        if rule.models_background:
            table = self.pair.for_apss(rule.threshold, rule.r2)[0]
        else:
            table = self.pair.instruments(rule.threshold, rule.r2)
        table.insert(0, "snp", [f"v{row + 1}" for row in range(len(table))])
        return table

    def estimate(self, need: str, rule: InstrumentRule) -> Any:
        if need == "overlap":
            return self.pair.regression.overlap
        if need == "nuisance":
            from mrjax.methods.cause.nuisance import estimate_nuisance

            columns = self.pair.effects()[list(EFFECTS)].assign(weight=1.0)
            return estimate_nuisance(Effects._make(columns.to_numpy().T))
        *entropy, number = self.seed
        first = (*entropy, number - number % REPLICATES_PER_LEARNING)
        learned = _learn(self.scenario, first, rule.threshold, rule.r2)
        return replace(self.pair.for_apss(rule.threshold, rule.r2)[1], **learned)


@lru_cache(maxsize=64)
def _learn(scenario: Sparse, seed: tuple[int, ...], threshold: float, r2: float) -> dict[str, Any]:
    return scenario.draw(seed).learn(threshold, r2, seed=seed[-1])
