"""The whole chain in memory, many times: LD, z-scores, LD score regression, clumping and MR-APSS.

Regions are independent, so a pool of them is simulated and clumped once and genomes are drawn from the pool.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from mrjax.background import Background
from mrjax.gwas.harmonise.trait import chi2_limit
from mrjax.gwas.reference.clump import find_loci
from mrjax.kernels.reference.ldsc_model import BLOCKS, MODEST_CHI2
from mrjax.methods.batch import fit_many
from mrjax.normal import p_of_z, z_of_p
from mrjax.runtime.threads import gather
from mrjax.simulate.genome import Genome, z_parts
from mrjax.simulate.regions import LdRegion
from mrjax.workflows.genomes import regress_sums
from mrjax.workflows.pair.instruments.learning import REGIONS, Clumping, learn_selection
from mrjax.workflows.pair.instruments.selection import adjusted_threshold

MODELS = ("threshold", "scaled", "kappa_1", "learned", "robust")
_REPLICATES_PER_POOL = 250
_BETWEEN_COPIES = 10**9
_LD_EDGES = np.geomspace(2, 100, 15)


class _Pool(NamedTuple):
    """Simulated copies of regions. The outcome's own part takes either sign, so it averages to zero."""

    instruments: np.ndarray
    """A row per index variant: its copy, LD score, exposure z, and the outcome's shared and own parts."""
    candidates: np.ndarray
    """A row per candidate: its copy and |z|."""
    sums: np.ndarray
    """By copy, sign, modest or large χ² and bin of LD score: the count and the sums of ℓ, x², xy and y²."""


def simulate_chain(
    genome: Genome,
    regions: Sequence[LdRegion],
    *,
    replicates: int = 1000,
    models: Sequence[str] = ("robust",),
    threshold: float = 5e-5,
    window_kb: float = 1000,
    interval: bool = False,
    pool_genomes: int = 10,
    seed: int = 0,
) -> pd.DataFrame:
    """MR-APSS's fits, a row per replicate and model, to genomes made of ``regions``.

    Every 250 replicates share a pool worth ``pool_genomes`` genomes, and a selection learned from the
    first one's background. ``models`` are among ``MODELS``: ``"robust"`` is the default of ``mr.analyse``,
    and ``"learned"`` is that with ``robust=False``.
    """
    clumping = Clumping(z_of_p(threshold), chi2_limit(genome.n[0]) ** 0.5, window_kb=window_kb, joined=False)
    copies, frames = genome.n_variants // len(regions[0].position), []
    for start in range(0, replicates, _REPLICATES_PER_POOL):
        random = np.random.default_rng([seed, start])
        pool = _pool(genome, regions, -(-pool_genomes * copies // len(regions)), clumping, random)
        count = min(_REPLICATES_PER_POOL, replicates - start)
        draws = zip(
            random.integers(len(pool.sums), size=(count, copies)),
            random.integers(2, size=(count, copies)),
            strict=True,
        )
        tables, backgrounds = zip(
            *(_replicate(genome, pool, *draw, threshold) for draw in draws), strict=True
        )
        clumped: Mapping[str, object] = {}
        if {"learned", "robust"} & set(models):
            polygenic, noise = genome.n[0] * backgrounds[0].omega[0, 0], backgrounds[0].c[0, 0]
            spread = [regions[row] for row in np.linspace(0, len(regions) - 1, REGIONS).astype(int)]
            learned = learn_selection(spread, polygenic, noise, clumping, int(random.integers(2**32)))
            clumped = {"learned": learned, "kappa": None if learned else 0}
        for model in models:
            changes = clumped if model in ("learned", "robust") else {"cov": None}
            selection = model if model in ("threshold", "scaled") else "clumped"
            given = [dataclasses.replace(background, **changes) for background in backgrounds]
            fits = fit_many(
                tables, background=given, selection=selection, robust=model == "robust", interval=interval
            )
            frames.append(fits.assign(model=model, replicate=start + np.arange(count)))
    return pd.concat(frames, ignore_index=True)


def _pool(
    genome: Genome, regions: Sequence[LdRegion], copies: int, clumping: Clumping, random: np.random.Generator
) -> _Pool:
    def part(first: int, region: LdRegion, random: np.random.Generator) -> _Pool:
        root, shape = region.root(), (copies, len(region.position))
        x, shared, own = z_parts(genome, shape, lambda b: b @ region.correlation, lambda e: e @ root, random)
        # The outcome's own part has no sign yet, so its cap goes by the larger.
        capped = (np.abs(x) >= clumping.z_limit) | (
            (np.abs(shared) + np.abs(own)) ** 2 >= chi2_limit(genome.n[1])
        )
        chosen, candidate = loci_of_copies(region, np.abs(x), capped, clumping)
        copy, site = np.nonzero(chosen)
        bins = np.eye(len(_LD_EDGES) + 1, dtype=np.float32)[np.digitize(region.ld_score, _LD_EDGES)]
        sums = []
        for y in (shared + own, shared - own):
            xx, xy, yy = x * x, x * y, y * y
            modest = (xx < MODEST_CHI2) & (yy < MODEST_CHI2)
            large = ~modest & (xx < clumping.z_limit**2) & (yy < chi2_limit(genome.n[1]))
            terms = np.float32(1), region.ld_score, xx, xy, yy
            sums.append([[(kind * term) @ bins for term in terms] for kind in (modest, large)])
        return _Pool(
            np.column_stack([first + copy, region.ld_score[site], x[chosen], shared[chosen], own[chosen]]),
            np.column_stack([first + np.nonzero(candidate)[0], np.abs(x[candidate])]),
            np.transpose(sums, (3, 0, 1, 4, 2)),
        )

    streams = zip(regions, random.spawn(len(regions)), strict=True)
    parts = gather(*(partial(part, number * copies, *stream) for number, stream in enumerate(streams)))
    return _Pool(*map(np.concatenate, zip(*parts, strict=True)))


def loci_of_copies(
    region: LdRegion, strength: np.ndarray, capped: np.ndarray, clumping: Clumping
) -> tuple[np.ndarray, np.ndarray]:
    """In each row of |z|, the index variants that a run would take, and the candidates in their clumps."""
    copy, site = np.nonzero(strength >= clumping.z_threshold)
    place = copy * (np.ptp(region.position) + _BETWEEN_COPIES) + region.position[site]
    loci = find_loci(
        region.genotypes[site],
        place,
        strength[copy, site],
        clumping.r2,
        clumping.window_kb,
        capped[copy, site],
    )
    chosen, clumped = np.zeros((2, *strength.shape), bool)
    chosen[copy[loci.index], site[loci.index]], clumped[copy, site] = True, loci.clumped
    return chosen, clumped


def _rows_of(copies: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each of ``copies`` in a table sorted by copy, and which of them each row came from."""
    first, stop = (np.searchsorted(table[:, 0], copies, side) for side in ("left", "right"))
    source = np.repeat(np.arange(len(copies)), stop - first)
    return table[np.arange(len(source)) + (stop - np.cumsum(stop - first))[source]], source


def _replicate(
    genome: Genome, pool: _Pool, copies: np.ndarray, signs: np.ndarray, threshold: float
) -> tuple[pd.DataFrame, Background]:
    rows, source = _rows_of(copies, pool.instruments)
    _, ld_score, x, shared, own = rows.T
    se_x, se_y = 1 / np.sqrt(genome.n)
    y = np.where(signs[source], shared - own, shared + own)
    effects = {"beta_exposure": x * se_x, "se_exposure": se_x, "beta_outcome": y * se_y, "se_outcome": se_y}
    if len(x):
        pvalues = (p_of_z(z) for z in (x, _rows_of(copies, pool.candidates)[0][:, 1]))
        threshold = adjusted_threshold(threshold, *pvalues)
    background = regress_sums(_in_blocks(pool.sums[copies, signs]), genome.n, genome.n_variants)
    return pd.DataFrame(effects | {"ld_score": ld_score}), dataclasses.replace(
        background, threshold=threshold
    )


def _in_blocks(sums: np.ndarray) -> np.ndarray:
    return np.add.reduceat(sums, np.arange(BLOCKS) * len(sums) // BLOCKS, dtype=float)
