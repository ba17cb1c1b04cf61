"""Stretches of genome with their LD, on which z-scores can be drawn and clumped many times over."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mrjax.gwas.reference.clump import greedy_clump
from mrjax.gwas.reference.panel import pack, unpack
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
        dosage = np.nan_to_num(dosage - np.nanmean(dosage, axis=1, keepdims=True))
        dosage /= np.linalg.norm(dosage, axis=1, keepdims=True)
        rank = np.arange(len(dosage), dtype=np.float32)
        correlation = (dosage @ dosage.T) * np.maximum(1 - np.abs(rank - rank[:, None]) / _TAPER, 0)
        own = np.sum(correlation**2, axis=1)
        return cls(correlation, genotypes, position, own if ld_score is None else ld_score.astype(np.float32))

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
        jitter = 1e-4 * np.eye(len(self.position), dtype=np.float32)
        return np.linalg.cholesky(self.correlation + jitter).T

    def clump(
        self, strength: Floats, candidate: NDArray[np.bool_], r2: float, window_kb: float, *, joined: bool
    ) -> NDArray[np.bool_]:
        """Which candidates are index variants, in each row of ``strength``.

        ``joined`` lays the rows end to end, so that variants near an end have neighbours as in a genome.
        """
        window = round(1000 * window_kb)
        steps = np.minimum(np.diff(self.position, prepend=self.position[0]), window)
        length = steps.sum() + int(steps.mean())
        copy, site = np.nonzero(candidate)
        place = copy * (max(length, 3 * window // 2) if joined else length + window) + np.cumsum(steps)[site]
        index, _ = greedy_clump(self.genotypes[site], place, strength[candidate], r2, window_kb)
        chosen = np.zeros_like(candidate)
        chosen[copy[index], site[index]] = True
        return chosen
