"""Two GWAS of a genome with LD and a known causal effect, written as the files that analysts bring."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip
from numpy.typing import NDArray
from pyarrow import csv

from mrjax import progress
from mrjax.errors import InputError
from mrjax.files import StrPath, atomic
from mrjax.gwas.effects import mlog10p_from_z
from mrjax.normal import p_of_z

Floats = NDArray[np.floating]
Linear = Callable[[Floats], Floats]

BLOCK = 100
_CHROMOSOMES, _GENOME_LENGTH = 22, 2.8e9
_ALLELES = np.array([["A", "C"], ["A", "G"], ["T", "C"], ["T", "G"]])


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


def ar1_parameters(blocks: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Each block's correlation ρ between neighbours, and its allele frequency."""
    return np.sqrt(random.uniform(0.6, 0.985, blocks)), random.uniform(0.08, 0.92, blocks)


def _both_ways(values: Floats, rho: Floats) -> Floats:
    """Σ ρ^|i−j|·values[j], along the first axis."""
    return _decay(values, rho) + _decay(values[::-1], rho)[::-1] - values


def _decay(values: Floats, rho: Floats) -> Floats:
    """Σ ρ^(i−j)·values[j] over j ≤ i, along the first axis."""
    sums = values.copy()
    for position in range(1, BLOCK):
        sums[position] += rho * sums[position - 1]
    return sums


def ar1_dosages(rho: Floats, frequency: Floats, people: int, random: np.random.Generator) -> NDArray[np.int8]:
    """Each haplotype keeps its last allele with chance ρ, else draws afresh, which gives AR(1) LD exactly."""
    chance = random.random((BLOCK, 2, len(rho), people), np.float32)
    keep, fresh = rho[:, None].astype(np.float32), (frequency * (1 - rho))[:, None].astype(np.float32)
    alleles = chance < fresh
    alleles[0] = chance[0] < frequency[:, None]
    for position in range(1, BLOCK):
        alleles[position] |= alleles[position - 1] & (chance[position] > 1 - keep)
    return alleles.sum(axis=1, dtype=np.int8).swapaxes(0, 1).reshape(-1, people)


def write_genome(folder: StrPath, genome: Genome = Genome(), seed: int = 0) -> Files:
    """Write a GWAS-SSF exposure, a REGENIE outcome, LD scores and a PLINK panel split by chromosome."""
    from bed_reader import to_bed

    if genome.n_variants < _CHROMOSOMES * BLOCK or seed < 0:
        raise InputError(
            f"A simulated genome needs at least {_CHROMOSOMES * BLOCK} variants and a seed of 0 or more."
        )
    root = Path(folder)
    files = Files(root / "exposure.tsv.gz", root / "outcome.regenie.gz", root / "ld", root / "panel" / "chr")
    random, tables, count = np.random.default_rng(seed), [], 0
    with progress.task("Simulating a genome", _CHROMOSOMES) as advance:
        for chrom, blocks in enumerate(
            np.array_split(np.arange(genome.n_variants // BLOCK), _CHROMOSOMES), 1
        ):
            rho, frequency = ar1_parameters(len(blocks), random)
            table = _chromosome(genome, chrom, count, rho, frequency, random)
            tables.append(table)
            count += len(table)
            _write(
                files.ld_scores / f"{chrom}.l2.ldscore.gz",
                table,
                {"CHR": "chrom", "SNP": "snp", "BP": "pos", "L2": "ld_score"},
            )
            with atomic(files.ld_scores / f"{chrom}.l2.M_5_50") as path:
                path.write_text(f"{len(table)}\n")
            bim = {
                "chromosome": "chrom",
                "sid": "snp",
                "bp_position": "pos",
                "allele_1": "a1",
                "allele_2": "a2",
            }
            prefix = f"{files.panel}{chrom}"
            with (
                atomic(f"{prefix}.bed") as bed,
                atomic(f"{prefix}.bim") as bim_path,
                atomic(f"{prefix}.fam") as fam,
            ):
                properties = {name: table[column].to_numpy() for name, column in bim.items()}
                dosages = ar1_dosages(rho, frequency, genome.panel_size, random).T
                to_bed(bed, dosages, properties, fam_filepath=fam, bim_filepath=bim_path)
            advance(1)
    with progress.task("Writing the two GWAS"):
        table = pa.concat_tables(tables)
        _write(files.exposure, table, _GWAS_SSF)
        _write(files.outcome, table, _REGENIE, separator=" ")
    return files


_GWAS_SSF = {
    "chromosome": "chrom", "base_pair_location": "pos", "effect_allele": "a1", "other_allele": "a2",
    "beta": "beta_x", "standard_error": "se_x", "effect_allele_frequency": "eaf_x", "p_value": "p_x",
    "rsid": "snp", "n": "n_x",
}  # fmt: skip
_REGENIE = {
    "CHROM": "chrom", "GENPOS": "pos", "ID": "snp", "ALLELE0": "other_y", "ALLELE1": "effect_y",
    "A1FREQ": "eaf_y", "N": "n_y", "TEST": "test", "BETA": "beta_y", "SE": "se_y", "CHISQ": "chi2_y",
    "LOG10P": "mlog10p_y",
}  # fmt: skip


def _chromosome(
    genome: Genome, chrom: int, before: int, rho: Floats, frequency: Floats, random: np.random.Generator
) -> pa.Table:
    """Every column of every file. The outcome names the other allele for half of the variants."""
    fresh = np.where(np.arange(BLOCK)[:, None] > 0, np.sqrt(1 - rho**2), 1)
    parts = z_parts(
        genome, fresh.shape, lambda b: _both_ways(b, rho), lambda e: _decay(fresh * e, rho), random
    )
    z_x, z_y = parts[0].T.ravel(), (parts[1] + parts[2]).T.ravel()
    size, eaf = len(z_x), np.repeat(frequency, BLOCK)
    se_x, se_y = (1 / np.sqrt(2 * eaf * (1 - eaf) * n) for n in genome.n)
    (a1, a2), turned = _ALLELES[random.integers(len(_ALLELES), size=size)].T, random.random(size) < 0.5
    numbers = {
        "ld_score": _both_ways(np.ones(fresh.shape), rho**2).T.ravel(),
        "beta_x": z_x * se_x,
        "se_x": se_x,
        "eaf_x": eaf,
        "beta_y": np.where(turned, -z_y, z_y) * se_y,
        "se_y": se_y,
        "eaf_y": np.where(turned, 1 - eaf, eaf),
        "chi2_y": z_y**2,
        "mlog10p_y": mlog10p_from_z(z_y),
    }
    return pa.table(
        {name: values.astype(np.float32) for name, values in numbers.items()}
        | {
            "chrom": np.full(size, chrom),
            "pos": np.arange(1, size + 1) * int(_GENOME_LENGTH / genome.n_variants),
            "snp": pc.binary_join_element_wise(
                "rs", pa.array(before + 1 + np.arange(size)).cast(pa.string()), ""
            ),
            "a1": a1,
            "a2": a2,
            "effect_y": np.where(turned, a2, a1),
            "other_y": np.where(turned, a1, a2),
            "p_x": p_of_z(z_x),
            "n_x": np.full(size, genome.n[0]),
            "n_y": np.full(size, genome.n[1]),
            "test": pa.repeat("ADD", size),
        }
    )


def _write(path: Path, table: pa.Table, columns: dict[str, str], separator: str = "\t") -> None:
    options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    with (
        atomic(path) as scratch,
        scratch.open("wb") as raw,
        igzip.IGzipFile("", "wb", fileobj=raw, mtime=0) as file,
    ):
        file.write(f"{separator.join(columns)}\n".encode())
        csv.write_csv(table.select(list(columns.values())), file, options)
