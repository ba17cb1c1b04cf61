"""A genome of independent blocks of AR(1) LD, and the LD scores and PLINK panel that describe it."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip
from numpy.typing import NDArray
from pyarrow import csv

from mrjax import progress
from mrjax.errors import InputError
from mrjax.runtime.outputs import output_file, writing

Floats = NDArray[np.floating]

BLOCK = 100
_KIND, _PLINK_SUFFIXES = "simulated genome", (".fam", ".bim", ".bed")
_CHROMOSOMES, _GENOME_LENGTH = 22, 2.8e9
_ALLELES = np.array([["A", "C"], ["A", "G"], ["T", "C"], ["T", "G"]])
_LD_SCORES = {"CHR": "chrom", "SNP": "snp", "BP": "pos", "L2": "ld_score"}
_BIM = {"chromosome": "chrom", "sid": "snp", "bp_position": "pos", "allele_1": "a1", "allele_2": "a2"}


@dataclass(frozen=True)
class Chromosome:
    """Blocks with neighbour correlations ``rho``. Values along it have a column per block."""

    number: int
    before: int
    spacing: int
    rho: Floats
    frequency: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return BLOCK, len(self.rho)

    def times_ld(self, values: Floats) -> Floats:
        return _both_ways(values, self.rho)

    def times_root(self, noise: Floats) -> Floats:
        """Independent noise, given this LD."""
        return _decay(np.where(np.arange(BLOCK)[:, None] > 0, np.sqrt(1 - self.rho**2), 1) * noise, self.rho)

    def sites(self, random: np.random.Generator) -> pa.Table:
        """The variants in genome order, with alleles drawn for them."""
        rank = 1 + np.arange(BLOCK * len(self.rho))
        a1, a2 = _ALLELES[random.integers(len(_ALLELES), size=len(rank))].T
        return pa.table(
            {
                "chrom": np.full(len(rank), self.number),
                "pos": rank * self.spacing,
                "snp": pc.binary_join_element_wise("rs", pa.array(self.before + rank).cast(pa.string()), ""),
                "a1": a1,
                "a2": a2,
                "eaf": np.repeat(self.frequency, BLOCK),
                "ld_score": _both_ways(np.ones(self.shape), self.rho**2).T.ravel().astype(np.float32),
            }
        )

    def write(self, sites: pa.Table, folder: Path, people: int, random: np.random.Generator) -> None:
        """Its LD scores and its panel, at the ``reference_paths`` of ``folder``."""
        ld_scores = reference_paths(folder)[0]
        scores = pa.table({name: sites[column] for name, column in _LD_SCORES.items()})
        write_gzipped(ld_scores / f"{self.number}.l2.ldscore.gz", scores)
        with output_file(ld_scores / f"{self.number}.l2.M_5_50", _KIND) as path:
            path.write_text(f"{len(sites)}\n")
        self.write_panel(sites, folder, people, random)

    def write_panel(self, sites: pa.Table, folder: Path, people: int, random: np.random.Generator) -> None:
        """Its panel alone."""
        from bed_reader import to_bed

        prefix = f"{reference_paths(folder)[1]}{self.number}"
        with ExitStack() as stack:
            fam, bim, bed = (stack.enter_context(output_file(prefix + end, _KIND)) for end in _PLINK_SUFFIXES)
            properties = {name: sites[column].to_numpy() for name, column in _BIM.items()}
            dosages = ar1_dosages(self.rho, self.frequency, people, random).T
            to_bed(bed, dosages, properties, fam_filepath=fam, bim_filepath=bim)


def reference_paths(folder: Path) -> tuple[Path, Path]:
    """The folder of LD scores and the panel's prefix."""
    return folder / "ld", folder / "panel" / "chr"


def writing_genome(folder: Path, studies: Iterable[str]) -> AbstractContextManager[None]:
    """Guard the LD scores and the panel in ``folder``, and the files named in ``studies``."""
    ld_scores, panel = reference_paths(Path())
    patterns = [f"{ld_scores.as_posix()}/{{}}.l2.{end}" for end in ("ldscore.gz", "M_5_50")]
    patterns += [f"{panel.as_posix()}{{}}{end}" for end in _PLINK_SUFFIXES]
    names = [pattern.format(number + 1) for pattern in patterns for number in range(_CHROMOSOMES)]
    return writing(folder, _KIND, [*studies, *names], remove_outdated=False)


def chromosomes(n_variants: int, random: np.random.Generator) -> Iterator[Chromosome]:
    if n_variants < _CHROMOSOMES * BLOCK:
        raise InputError(f"A simulated genome needs at least {_CHROMOSOMES * BLOCK} variants.")
    spacing = int(_GENOME_LENGTH / n_variants)
    with progress.task("Simulating a genome", _CHROMOSOMES) as advance:
        for number, blocks in enumerate(np.array_split(np.arange(n_variants // BLOCK), _CHROMOSOMES), 1):
            yield Chromosome(number, BLOCK * blocks[0], spacing, *ar1_parameters(len(blocks), random))
            advance(1)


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


def write_gzipped(path: Path, table: pa.Table, separator: str = "\t") -> None:
    """The same bytes for the same table."""
    options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    with (
        output_file(path, _KIND) as scratch,
        scratch.open("wb") as raw,
        igzip.IGzipFile("", "wb", fileobj=raw, mtime=0) as file,
    ):
        file.write(f"{separator.join(table.column_names)}\n".encode())
        csv.write_csv(table, file, options)
