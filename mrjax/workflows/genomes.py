"""From simulated z-scores to each method's input, by the same steps as ``mr.analyse``."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrjax.background import Background
from mrjax.gwas.harmonise.trait import chi2_limit
from mrjax.gwas.reference.clump import find_loci
from mrjax.gwas.reference.ldsc import background_of
from mrjax.kernels.reference.ldsc import fit_blocks
from mrjax.kernels.reference.ldsc_model import BLOCKS, MODEST_CHI2, Variants
from mrjax.normal import p_of_z, z_of_p
from mrjax.runtime.launcher import launch
from mrjax.simulate.population import Population
from mrjax.simulate.regions import LENGTH, LdRegion
from mrjax.simulate.sparse import SparseGenome, draw_z_scores
from mrjax.workflows.pair.instruments.learning import REGIONS, Clumping, learn_selection
from mrjax.workflows.pair.instruments.selection import adjusted_threshold

Rows = NDArray[np.intp]
Clumps = dict[tuple[object, ...], tuple[Rows, Rows]]

# Learning the selection costs as much as several genomes and varies little, so this many share one.
REPLICATES_PER_LEARNING = 50
_LD_BINS = 32


@dataclass(frozen=True, eq=False)
class SimulatedPair:
    """Two GWAS of one population. ``z`` has a row for the exposure and one for the outcome."""

    population: Population
    z: NDArray[np.floating]
    n: tuple[int, int]
    _clumps: Clumps = field(default_factory=dict)

    @cached_property
    def _outsized(self) -> NDArray[np.bool_]:
        x, y = np.square(self.z)
        return (x >= chi2_limit(self.n[0])) | (y >= chi2_limit(self.n[1]))

    @cached_property
    def regression(self) -> Background:
        """Ω and C with their jackknife covariance, by LD score regression."""
        x, y = self.z
        products = [x * x, x * y, y * y]
        kind = (np.maximum(products[0], products[2]) >= MODEST_CHI2).view(np.int8) + self._outsized * np.int8(
            2
        )
        ld_score, group = _groups(self.population)
        group = group + np.minimum(kind, 2).astype(np.intp) * _LD_BINS
        sums = [np.bincount(group, term, BLOCKS * 3 * _LD_BINS) for term in (None, ld_score, *products)]
        # The third kind of variant is over the cap, and is left out.
        groups = np.stack(sums, axis=-1).reshape(BLOCKS, 3, _LD_BINS, -1)[:, :2]
        return regress_sums(groups, self.n, self.population.n_variants)

    def effects(self, rows: Rows | slice = slice(None)) -> pd.DataFrame:
        """The standardised effects and the LD scores of these variants."""
        (x, y), (se_x, se_y) = self.z[:, rows].astype(float), 1 / np.sqrt(self.n)
        sites = np.arange(self.z.shape[1])[rows] if isinstance(rows, slice) else rows
        columns = {
            "beta_exposure": x * se_x,
            "se_exposure": se_x,
            "beta_outcome": y * se_y,
            "se_outcome": se_y,
        }
        return pd.DataFrame(columns | {"ld_score": self.population.ld_score.take(sites, mode="wrap")})

    def _loci(self, threshold: float, r2: float, window_kb: float, *, capped: bool) -> tuple[Rows, Rows]:
        """The index variants, strongest first, and the candidates in their clumps."""
        strength = np.abs(self.z[0])
        rows = np.flatnonzero(strength >= z_of_p(threshold))
        over_cap = self._outsized[rows] & capped
        if (settings := (threshold, r2, window_kb, over_cap.tobytes())) not in self._clumps:
            copy, site = np.divmod(rows, len(self.population.place))
            genotypes, place = self.population.genotypes[site], (copy << 52) + self.population.place[site]
            loci = find_loci(genotypes, place, strength[rows], r2, window_kb, over_cap)
            self._clumps[settings] = rows[loci.index], rows[loci.clumped]
        return self._clumps[settings]

    def instruments(
        self, threshold: float = 5e-8, r2: float = 0.001, window_kb: float = 1000
    ) -> pd.DataFrame:
        """The instruments of a method that models no background."""
        return self.effects(self._loci(threshold, r2, window_kb, capped=False)[0])

    def for_apss(
        self, threshold: float = 5e-5, r2: float = 0.001, window_kb: float = 1000
    ) -> tuple[pd.DataFrame, Background]:
        """MR-APSS's instruments, which lie below the cap on χ², and its background without the learning."""
        index, candidates = self._loci(threshold, r2, window_kb, capped=True)
        if len(index):
            pvalues = (p_of_z(self.z[0, rows].astype(float)) for rows in (index, candidates))
            threshold = adjusted_threshold(threshold, *pvalues)
        return self.effects(index), replace(self.regression, threshold=threshold, selection="clumped")

    def learn(
        self, threshold: float = 5e-5, r2: float = 0.001, window_kb: float = 1000, seed: int = 0
    ) -> dict[str, Any]:
        """What clumping does to this exposure's background, as fields of a ``Background``."""
        people, n = self.population, self.n[0]
        starts = np.linspace(0, max(len(people.place) - LENGTH, 0), REGIONS).astype(int)
        runs = (slice(start, start + LENGTH) for start in starts)
        regions = (
            LdRegion.of_panel(people.genotypes[run], people.place[run], people.ld_score[run]) for run in runs
        )
        clumping = Clumping(z_of_p(threshold), chi2_limit(n) ** 0.5, r2, window_kb)
        learned = learn_selection(
            regions, n * self.regression.omega[0, 0], self.regression.c[0, 0], clumping, seed
        )
        return {"learned": learned, "kappa": None if learned else 0}


def draw_pairs(
    population: Population, genomes: Sequence[SparseGenome], seed: Sequence[int]
) -> Iterator[SimulatedPair]:
    """A pair of GWAS for each of ``genomes``. Those with one exposure share its clumping."""
    clumps: dict[Any, Clumps] = {}
    for genome, z in zip(genomes, draw_z_scores(population, genomes, seed), strict=True):
        terms = zip([*genome.sources, "noise", "other noise"], genome.loadings[0].round(9), strict=True)
        exposure = tuple(term for term in terms if term[1])
        yield SimulatedPair(population, z, genome.n, clumps.setdefault(exposure, {}))


@lru_cache(maxsize=1)
def _groups(population: Population) -> tuple[NDArray[np.float64], Rows]:
    """Every variant's LD score, and its group by jackknife block and bin of LD score."""
    ld_score = np.tile(population.ld_score, population.copies)
    bins = np.digitize(ld_score, np.geomspace(ld_score.min(), ld_score.max(), _LD_BINS + 1)[1:-1])
    return ld_score, np.arange(len(bins)) * BLOCKS // len(bins) * 3 * _LD_BINS + bins


def regress_sums(groups: np.ndarray, sample_sizes: tuple[int, int], n_variants: int) -> Background:
    """LD score regression on two weighted stand-ins per group of variants, with the group's mean products.

    ``groups`` has the count and the sums of ℓ, x², xy and y², by jackknife block, by modest or large χ² and
    by bin of LD score. At a constant n this nearly equals the regression of all variants, and is faster.
    """
    count = groups[..., 0]
    ld_score, xx, xy, yy = np.moveaxis(groups[..., 1:] / np.maximum(count, 1)[..., None], -1, 0)
    x = np.sqrt(2 * xx)
    y = 2 * xy / np.maximum(x, 1e-300)
    place = np.indices(count.shape)

    def both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.stack([first, second], axis=-1).ravel()

    z = np.array([both(x, 0 * x), both(y, np.sqrt(np.maximum(2 * yy - y**2, 0)))])
    n = np.broadcast_to(np.array(sample_sizes, float)[:, None], z.shape)
    ld_score, weight, modest = (both(values, values) for values in (ld_score, count / 2, place[1] == 0))
    m = float(n_variants)
    variants = Variants(z, n, ld_score, weight, modest)
    edges = np.arange(BLOCKS + 1) * 2 * count[0].size
    return background_of(launch(fit_blocks, variants, edges, m), m)
