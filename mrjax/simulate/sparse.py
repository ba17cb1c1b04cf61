"""Pairs of GWAS of sparse, heavy-tailed traits, with a shared factor and effects in either direction."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mrjax.options import number, whole_number
from mrjax.simulate.population import Floats, Population

_EXPOSURE, _OUTCOME, _FACTOR, _NOISE = range(4)
# The causal variants fall into three classes, with these shares of the variants and of the heritability.
_VARIANT_SHARES, _HERITABILITY_SHARES = np.array([0.01, 0.1, 0.89]), np.array([0.2, 0.4, 0.4])


@dataclass(frozen=True)
class SparseGenome:
    """Two traits whose genetics follow no estimator's model.

    Of each trait's causal variants 1%, 10% and 89% carry a fifth, two fifths and two fifths of its h².

    Parameters
    ----------
    beta, reverse
        The exposure's effect on the outcome, and the outcome's on the exposure, in SDs per SD.
    n
        The sample sizes of the exposure and the outcome.
    h2, n_causal
        Each trait's heritability before the effects between them, and its number of causal variants.
    factor_share, factor_n_causal, factor_loading
        A heritable confounder gives this share of each trait's h², from this many variants. Its effects
        on the outcome are those on the exposure times the loading, if the two heritabilities are equal.
    error_sd, overlap
        The standard deviation of the errors of the z-scores, and the correlation of the two studies' errors.
    """

    beta: float = 0.0
    reverse: float = 0.0
    n: tuple[int, int] = (400_000, 400_000)
    h2: tuple[float, float] = (0.2, 0.2)
    n_causal: tuple[int, int] = (10_000, 10_000)
    factor_share: float = 0.0
    factor_n_causal: int = 2500
    factor_loading: float = 1.0
    error_sd: float = 1.04
    overlap: float = 0.15

    def __post_init__(self) -> None:
        number("beta times reverse", self.beta * self.reverse, -1, 1)
        number("factor_share", self.factor_share, -1e-12, 1)
        number("overlap", self.overlap, -1, 1)
        number("error_sd", self.error_sd, 0, math.inf)
        for size, h2 in zip(self.n, self.h2, strict=True):
            number("n", size, 0, math.inf)
            number("h2", h2, -1e-12, 1)
        for count in (*self.n_causal, self.factor_n_causal):
            whole_number("A number of causal variants", count, 1, 10**8)

    @property
    def sources(self) -> list[tuple[int, int]]:
        """The independent sets of genetic effects: whose they are, and how many variants have one."""
        own = [(_EXPOSURE, self.n_causal[0]), (_OUTCOME, self.n_causal[1])]
        return own + [(_FACTOR, self.factor_n_causal)] * (self.factor_share > 0)

    @property
    def loadings(self) -> np.ndarray:
        """The two traits' z-scores in terms of the ``sources``, each with h² 1, and of two noises."""
        own, shared = math.sqrt(1 - self.factor_share), math.sqrt(self.factor_share)
        direct = np.sqrt(self.h2)[:, None] * [[own, 0, shared], [0, own, shared * self.factor_loading]]
        total = np.linalg.solve([[1, -self.reverse], [-self.beta, 1]], direct[:, : len(self.sources)])
        errors = self.error_sd * np.linalg.cholesky([[1, self.overlap], [self.overlap, 1]])
        return np.hstack([np.sqrt(self.n)[:, None] * total, errors])


def draw_z_scores(
    population: Population, genomes: Sequence[SparseGenome], seed: Sequence[int]
) -> Iterator[Floats]:
    """Each genome's z-scores, with a row for the exposure and one for the outcome.

    The genomes of one ``seed`` share their noise, and their effects where the numbers of causal variants
    are the same. That makes a further scenario cheap. A genome does not depend on which others are drawn.
    """
    sources = list(dict.fromkeys(source for genome in genomes for source in genome.sources))
    effects = [
        _effects(population.n_variants, source[1], np.random.default_rng([*seed, *source]))
        for source in sources
    ]
    noises = [np.random.default_rng([*seed, _NOISE, trait]) for trait in (1, 2)]
    parts = population.z_scores(sparse.vstack(effects, "csr"), noises)
    for genome in genomes:
        z = np.zeros((2, population.n_variants), np.float32)
        rows = [*map(sources.index, genome.sources), -2, -1]
        for trait, loadings in zip(z, genome.loadings.tolist(), strict=True):
            for row, loading in zip(rows, loadings, strict=True):
                if loading:
                    trait += loading * parts[row]
        yield z


def _effects(n_variants: int, count: int, random: np.random.Generator) -> sparse.csr_array:
    """A row of effects whose squares sum to 1 on average."""
    count = min(count, n_variants)
    size_class = np.searchsorted(np.cumsum(_VARIANT_SHARES), (np.arange(count) + random.random()) / count)
    variance = (_HERITABILITY_SHARES / _VARIANT_SHARES / count)[size_class]
    values = (np.sqrt(variance) * random.standard_normal(count)).astype(np.float32)
    sites = random.choice(n_variants, count, replace=False)
    return sparse.csr_array((values, (np.zeros(count, int), sites)), shape=(1, n_variants))
