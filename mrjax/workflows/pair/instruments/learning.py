"""Learning what clumping does to the background, by clumping simulated ones on the user's own panel."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from mrjax.background import LearnedSelection
from mrjax.gwas.harmonise.trait import ABSENT, Trait
from mrjax.gwas.reference.clump import Linkage
from mrjax.kernels.apss.selection import chance_terms, shortfall_terms
from mrjax.runtime.threads import prefetch_map, single_threaded_blas
from mrjax.simulate.regions import LENGTH, LdRegion, squared_lengths

REGIONS, _COPIES = 32, 192
# Whether a variant becomes an index depends only on stronger ones. So where a weak background would
# seldom pass the threshold, a lower one that this share of variants passes teaches the same.
_MIN_CANDIDATE_SHARE, _LOWEST_FLOOR = 0.005, 0.5
_UNLINKED_INDEX_SHARE = 0.99
_RIDGE, _NEWTON_STEPS = 0.1, 25


@dataclass(frozen=True)
class Clumping:
    """Candidates have ``z_threshold`` ≤ |z| < ``z_limit``."""

    z_threshold: float
    z_limit: float
    r2: float = 0.001
    window_kb: float = 1000
    joined: bool = True


def region_rows(exposure: Trait) -> list[NDArray[np.intp]]:
    """Runs of the exposure's sites, evenly spread over the genome."""
    rows = np.flatnonzero(exposure.alleles != ABSENT)
    starts = np.linspace(0, max(len(rows) - LENGTH, 0), REGIONS).astype(int)
    return [rows[start : start + LENGTH] for start in starts]


def runs_in_panel(linkage: Linkage, runs: Iterable[NDArray[np.intp]]) -> list[NDArray[np.intp]]:
    """What the panel has of these runs of ``linkage.variants``, in the panel's order."""
    found = [run[linkage.site[run] >= 0] for run in runs]
    return [run[np.argsort(linkage.place[linkage.site[run]], kind="stable")] for run in found if len(run) > 1]


def panel_regions(linkage: Linkage, runs: Iterable[NDArray[np.intp]]) -> Iterator[LdRegion]:
    """A region for each of ``runs_in_panel``, made when it is needed."""

    def region(run: NDArray[np.intp]) -> LdRegion:
        site, ld_score = linkage.site[run], linkage.variants["ld_score"].to_numpy()[run]
        return LdRegion.of_panel(linkage.genotypes[site], linkage.place[site], np.maximum(ld_score, 1))

    return prefetch_map(region, runs)


@single_threaded_blas()
def learn_selection(
    regions: Iterable[LdRegion], polygenic: float, noise: float, clumping: Clumping, seed: int
) -> LearnedSelection | None:
    """Fit the selection to backgrounds whose z² averages ``noise`` + ``polygenic`` × LD score.

    Returns None if clumping removes next to nothing, where a plain threshold is the exact model.
    """
    random, rest = np.random.default_rng(seed), iter(regions)
    first = next(rest)
    floor = _floor(polygenic * first.ld_score + noise, clumping.z_threshold)

    def candidates(drawn: tuple[LdRegion, np.ndarray]) -> np.ndarray:
        region, (effects, errors) = drawn
        # The panel gives the polygenic part its shape, and the LD score its size.
        size = np.sqrt(polygenic * region.ld_score / squared_lengths(region.correlation))
        genetic = effects @ region.correlation * size
        z = genetic + np.float32(np.sqrt(noise)) * (errors @ region.root())
        strength = np.abs(z)
        candidate = (strength >= floor) & (strength < clumping.z_limit)
        index = region.clump(strength, candidate, clumping.r2, clumping.window_kb, joined=clumping.joined)
        at = np.divmod(np.flatnonzero(candidate), z.shape[1])
        return np.array([z[at], genetic[at], region.ld_score[at[1]], index[at]], float)

    drawn = (
        (region, random.standard_normal((2, _COPIES, len(region.ld_score)), np.float32))
        for region in itertools.chain([first], rest)
    )
    return _summarise(np.hstack(list(prefetch_map(candidates, drawn))), polygenic, noise, floor, clumping)


def _summarise(
    draws: np.ndarray, polygenic: float, noise: float, floor: float, clumping: Clumping
) -> LearnedSelection | None:
    """Two regressions on the simulated candidates: for being an index, and for an index's polygenic part."""
    z, genetic, ld_score, index = draws
    if index.sum() >= _UNLINKED_INDEX_SHARE * len(index):
        return None
    log_z, log_ld, chosen = np.log(np.abs(z) / floor), np.log(ld_score), index > 0
    # Terms in the LD score alone are the same for both components, so they are fitted and then dropped.
    terms = np.column_stack([*chance_terms(log_z, log_ld), np.vander(log_ld - log_ld.mean(), 4)])
    chance = _log_linear(terms, index)[:-4]

    share = polygenic * ld_score / (polygenic * ld_score + noise)
    spread, short = np.sqrt(share * noise), (share * z - genetic) * np.sign(z)
    terms = (np.column_stack(shortfall_terms(log_z, log_ld)) * spread[:, None])[chosen]
    scaled = np.divide(short, spread, out=np.zeros_like(short), where=spread > 0)[chosen]
    shortfall = np.linalg.solve(terms.T @ terms + _RIDGE * np.eye(terms.shape[1]), terms.T @ scaled)
    ranges = (floor, np.abs(z).max()), (ld_score.min(), ld_score.max())
    return LearnedSelection.checked([clumping.z_threshold, clumping.z_limit, *ranges, chance, shortfall])


def _floor(variance: np.ndarray, z_threshold: float) -> float:
    grid = np.linspace(max(z_threshold, _LOWEST_FLOOR), _LOWEST_FLOOR, 40)
    passing = 2 * special.ndtr(-grid[:, None] / np.sqrt(variance)).mean(axis=1)
    return float(grid[np.argmax(passing >= _MIN_CANDIDATE_SHARE)])


def _log_linear(terms: np.ndarray, happened: np.ndarray) -> np.ndarray:
    """Poisson regression, which estimates a log chance consistently. The last term is the constant."""
    weights, ridge = np.zeros(terms.shape[1]), _RIDGE * np.eye(terms.shape[1])
    weights[-1] = np.log(happened.mean())
    for _ in range(_NEWTON_STEPS):
        expected = np.exp(terms @ weights)
        step = np.linalg.solve(
            terms.T * expected @ terms + ridge, terms.T @ (happened - expected) - ridge @ weights
        )
        largest = np.abs(terms @ step).max()
        weights += step / max(1, largest / 2)
        if largest < 1e-6:
            break
    return weights
