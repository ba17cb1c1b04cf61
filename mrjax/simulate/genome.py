"""Two GWAS of a genome with LD and a known causal effect, written as the files that analysts bring."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrjax import progress
from mrjax.gwas.read.columns.effects import mlog10p_from_z
from mrjax.normal import p_of_z
from mrjax.options import checked_seed
from mrjax.runtime.files import StrPath
from mrjax.runtime.threads import gather
from mrjax.simulate.reference import Floats, chromosomes, reference_paths, write_gzipped, writing_genome

Linear = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Genome:
    """MR-APSS's model on independent blocks of 100 variants, each with AR(1) LD.

    Parameters
    ----------
    beta
        The causal effect, in outcome SDs per exposure SD.
    n
        The sample sizes of the exposure and the outcome.
    h2
        Each trait's background heritability per million variants.
    r_g
        The background's genetic correlation, which is not causal.
    c
        The intercepts (c₁, c₁₂, c₂) that sample structure and overlap leave.
    share, ratio
        The share of variants in the foreground, and the variance of their exposure effects over that of
        the background's. Their direct effects have the background's variance.
    """

    beta: float = 0.2
    n_variants: int = 220_000
    n: tuple[int, int] = (300_000, 300_000)
    h2: tuple[float, float] = (0.15, 0.15)
    r_g: float = 0.2
    c: tuple[float, float, float] = (1.1, 0.1, 1.05)
    share: float = 0.003
    ratio: float = 400.0
    panel_size: int = 500


class Files(NamedTuple):
    """What ``mr.analyse`` needs."""

    exposure: Path
    outcome: Path
    ld_scores: Path
    panel: Path


def z_parts(
    genome: Genome, shape: tuple[int, int], times_ld: Linear, times_root: Linear, random: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """z = √n·R·b + R^½·e: the exposure's, the part of the outcome's that goes with it, and the rest."""
    size_x, size_y = (math.sqrt(n * h2 / 1e6) for n, h2 in zip(genome.n, genome.h2, strict=True))
    polygenic, other, error, other_error = random.standard_normal((4, *shape), np.float32)
    foreground, gamma = random.random(shape, np.float32) < genome.share, np.zeros(shape, np.float32)
    gamma[foreground] = random.normal(0, size_x * math.sqrt(genome.ratio), foreground.sum())
    other *= math.sqrt(1 - genome.r_g**2)
    other[foreground] += random.standard_normal(foreground.sum())

    (c1, c12, c2), error = genome.c, times_root(error)
    caused = genome.beta * math.sqrt(genome.n[1] / genome.n[0]) * gamma
    return (
        times_ld(size_x * polygenic + gamma) + math.sqrt(c1) * error,
        times_ld(size_y * genome.r_g * polygenic + caused) + c12 / math.sqrt(c1) * error,
        times_ld(size_y * other) + math.sqrt(c2 - c12**2 / c1) * times_root(other_error),
    )


def write_genome(folder: StrPath, genome: Genome = Genome(), seed: int = 0) -> Files:
    """Write a GWAS-SSF exposure, a REGENIE outcome, LD scores and a PLINK panel split by chromosome."""
    root, random = Path(folder), np.random.default_rng(checked_seed(seed))
    files = Files(root / "exposure.tsv.gz", root / "outcome.regenie.gz", *reference_paths(root))
    exposure, outcome = [], []
    with writing_genome(root, [files.exposure.name, files.outcome.name]):
        for chromosome in chromosomes(genome.n_variants, random):
            x, shared, own = z_parts(
                genome, chromosome.shape, chromosome.times_ld, chromosome.times_root, random
            )
            sites = chromosome.sites(random)
            exposure.append(as_gwas_ssf(sites, x.T.ravel(), genome.n[0]))
            outcome.append(_as_regenie(sites, (shared + own).T.ravel(), genome.n[1], random))
            chromosome.write(sites, root, genome.panel_size, random)
        with progress.task("Writing the two GWAS"):
            gather(
                partial(write_gzipped, files.exposure, pa.concat_tables(exposure)),
                partial(write_gzipped, files.outcome, pa.concat_tables(outcome), " "),
            )
    return files


def as_gwas_ssf(sites: pa.Table, z: Floats, n: int) -> pa.Table:
    """A study's rows in the GWAS Catalog's layout."""
    eaf, se = _frequency_and_error(sites, n)
    return pa.table(
        {
            "chromosome": sites["chrom"],
            "base_pair_location": sites["pos"],
            "effect_allele": sites["a1"],
            "other_allele": sites["a2"],
            "beta": np.float32(z * se),
            "standard_error": np.float32(se),
            "effect_allele_frequency": np.float32(eaf),
            "p_value": p_of_z(z),
            "rsid": sites["snp"],
            "n": np.full(len(z), n),
        }
    )


def _as_regenie(sites: pa.Table, z: Floats, n: int, random: np.random.Generator) -> pa.Table:
    """A study's rows as REGENIE writes them, naming the other allele for half of the variants."""
    (eaf, se), turned = _frequency_and_error(sites, n), random.random(len(z)) < 0.5
    return pa.table(
        {
            "CHROM": sites["chrom"],
            "GENPOS": sites["pos"],
            "ID": sites["snp"],
            "ALLELE0": pc.if_else(turned, sites["a1"], sites["a2"]),
            "ALLELE1": pc.if_else(turned, sites["a2"], sites["a1"]),
            "A1FREQ": np.float32(np.where(turned, 1 - eaf, eaf)),
            "N": np.full(len(z), n),
            "TEST": pa.repeat("ADD", len(z)),
            "BETA": np.float32(np.where(turned, -z, z) * se),
            "SE": np.float32(se),
            "CHISQ": np.float32(z**2),
            "LOG10P": np.float32(mlog10p_from_z(z.astype(float))),
        }
    )


def _frequency_and_error(sites: pa.Table, n: int) -> tuple[Floats, Floats]:
    eaf = sites["eaf"].to_numpy()
    return eaf, 1 / np.sqrt(2 * eaf * (1 - eaf) * n)
