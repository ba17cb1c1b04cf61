"""Stretches of genome with their LD, on which z-scores can be drawn and clumped many times over."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from mrjax.gwas.io.genotypes import allele_frequency, pack, unpack
from mrjax.gwas.reference.clump import greedy_clump
from mrjax.simulate.reference import BLOCK, Floats, ar1_dosages, ar1_parameters

LENGTH = 800
# A panel's correlations between distant variants are mostly noise, so they fade to zero at this distance.
_TAPER = 400


@dataclass(frozen=True, eq=False)
class LdRegion:
    """Neighbouring variants: their true LD, and the panel's genotypes by which they are clumped."""

    correlation: Floats
    genotypes: NDArray[np.uint64]
    position: NDArray[np.int64]
    ld_score: Floats

    @classmethod
    def of_panel(
        cls, genotypes: NDArray[np.uint64], position: NDArray[np.int64], ld_score: np.ndarray | None = None
    ) -> "LdRegion":
        """A region whose true LD is the panel's, tapered. LD scores default to those of that LD."""
        dosage = unpack(genotypes)
        dosage -= (2 * allele_frequency(genotypes)).astype(np.float32)[:, None]
        dosage[np.isnan(dosage)] = 0
        dosage /= np.sqrt(squared_lengths(dosage))[:, None]
        correlation = dosage @ dosage.T
        correlation *= _taper(len(dosage))
        scores = squared_lengths(correlation) if ld_score is None else ld_score.astype(np.float32)
        return cls(correlation, genotypes, position, scores)

    @classmethod
    def ar1(cls, random: np.random.Generator, people: int = 503, spacing: int = 2800) -> "LdRegion":
        """Independent blocks of AR(1) LD, with a panel drawn from them."""
        (rho, frequency), rank = ar1_parameters(LENGTH // BLOCK, random), np.arange(LENGTH)
        same_block = rank // BLOCK == rank[:, None] // BLOCK
        correlation = (same_block * np.repeat(rho, BLOCK) ** np.abs(rank - rank[:, None])).astype(np.float32)
        genotypes = pack(ar1_dosages(rho, frequency, people, random))
        return cls(correlation, genotypes, spacing * rank, np.sum(correlation**2, axis=1))

    def root(self) -> Floats:
        """A matrix that turns rows of independent noise into rows with this LD."""
        matrix = self.correlation.copy()
        matrix.flat[:: len(matrix) + 1] += 1e-4
        return linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False)  # NumPy's works in float64.

    def clump(
        self, strength: Floats, candidate: NDArray[np.bool_], r2: float, window_kb: float, *, joined: bool
    ) -> NDArray[np.bool_]:
        """Which candidates are index variants, in each row of ``strength``.

        ``joined`` lays the rows end to end, so that variants near an end have neighbours as in a genome.
        """
        window = round(1000 * window_kb)
        steps = np.minimum(np.diff(self.position, prepend=self.position[0]), window)
        length = steps.sum() + int(steps.mean())
        copy, site = np.divmod(np.flatnonzero(candidate), candidate.shape[1])
        place = copy * (max(length, 3 * window // 2) if joined else length + window) + np.cumsum(steps)[site]
        index, _ = greedy_clump(self.genotypes[site], place, strength[copy, site], r2, window_kb)
        chosen = np.zeros_like(candidate)
        chosen[copy[index], site[index]] = True
        return chosen


def squared_lengths(rows: Floats) -> Floats:
    """Each row's sum of squares."""
    return np.einsum("ij,ij->i", rows, rows)


def _taper(count: int) -> Floats:
    """The weights by distance, as a view of one row."""
    weights = np.maximum(1 - np.abs(np.arange(1 - count, count, dtype=np.float32)) / _TAPER, 0)
    return np.lib.stride_tricks.sliding_window_view(weights, count)[::-1]
