"""Many GWAS of one genome, with known effects among them and a manifest for a screen."""

import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from mrjax import progress
from mrjax.options import checked_seed, number, whole_number
from mrjax.runtime.files import StrPath, write_table
from mrjax.runtime.threads import gather
from mrjax.simulate.genome import Genome, as_gwas_ssf
from mrjax.simulate.reference import (
    Chromosome,
    Floats,
    chromosomes,
    reference_paths,
    write_gzipped,
    writing_genome,
)

_USUAL = Genome()


class TraitFiles(NamedTuple):
    """What ``mr.screen`` needs."""

    manifest: Path
    ld_scores: Path
    panel: Path


def write_traits(
    folder: StrPath, count: int = 5, genome: Genome = _USUAL, *, negative_controls: int = 1, seed: int = 0
) -> TraitFiles:
    """Write ``count`` GWAS, their manifest, LD scores and a panel.

    ``trait1`` has the effect ``genome.beta`` on ``trait2``, ``trait3`` on ``trait4`` and so on. Nothing acts
    on the last ``negative_controls``, which are named ``control1`` and so on. Each trait is otherwise like
    ``genome``'s exposure with a foreground of its own, and any two have its ``r_g`` and c₁₂.
    """
    plain = whole_number("count", count, 2, 1000) - whole_number(
        "negative_controls", negative_controls, 0, count
    )
    number("The genome's r_g", genome.r_g, -1e-12, 1)
    number("The genome's c12", genome.c[1], -1e-12, genome.c[0])
    root, random = Path(folder), np.random.default_rng(checked_seed(seed))
    names = [
        f"trait{place + 1}" if place < plain else f"control{place + 1 - plain}" for place in range(count)
    ]
    sites: list[pa.Table] = []
    z: list[list[Floats]] = []

    def write(place: int, name: str) -> None:
        rows = as_gwas_ssf(pa.concat_tables(sites), np.hstack([part[place] for part in z]), genome.n[0])
        write_gzipped(root / name, rows)

    manifest = pd.DataFrame({"trait": names, "path": [f"{name}.tsv.gz" for name in names]})
    with writing_genome(root, ["manifest.tsv", *manifest["path"]]):
        for chromosome in chromosomes(genome.n_variants, random):
            sites.append(chromosome.sites(random))
            z.append(_z_scores(genome, chromosome, count, plain // 2, random))
            chromosome.write(sites[-1], root, genome.panel_size, random)
        with progress.task(f"Writing {count} GWAS"):
            gather(*(partial(write, *file) for file in enumerate(manifest["path"])))
        write_table(manifest.assign(negative_control=np.arange(count) >= plain), root / "manifest.tsv")
    return TraitFiles(root / "manifest.tsv", *reference_paths(root))


def _z_scores(
    genome: Genome, chromosome: Chromosome, count: int, effects: int, random: np.random.Generator
) -> list[Floats]:
    shape, (c, c12, _) = (count, *chromosome.shape), genome.c

    def correlated(variance: float, covariance: float) -> Floats:
        common, own = random.standard_normal(shape[1:]), random.standard_normal(shape)
        return math.sqrt(covariance) * common + math.sqrt(variance - covariance) * own

    foreground = (random.random(shape) < genome.share) * random.normal(0, math.sqrt(genome.ratio), shape)
    genetic = math.sqrt(genome.n[0] * genome.h2[0] / 1e6) * (correlated(1, genome.r_g) + foreground)
    genetic[1 : 2 * effects : 2] += genome.beta * genetic[: 2 * effects : 2]
    return [
        (chromosome.times_ld(own) + chromosome.times_root(error)).T.ravel()
        for own, error in zip(genetic, correlated(c, c12), strict=True)
    ]
