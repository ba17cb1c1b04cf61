"""A population with a panel's LD, in which whole GWAS can be drawn without drawing any people.

Each person is a mosaic of the panel: they copy one of its people for a run of 64 variants, and keep to that
person for the next run with chance 0.85. The population's LD is then the panel's, times 0.85 to the power of
the distance in runs. That removes the panel's chance correlations between distant variants, and makes a
product with the LD matrix a forward and a backward pass along the runs.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from mrjax import progress
from mrjax.errors import InputError
from mrjax.gwas.io.genotypes import pack
from mrjax.gwas.io.plink import read_bim
from mrjax.gwas.reference.panel import Panel
from mrjax.runtime.files import StrPath

Floats = NDArray[np.float32]

RUN, KEEP = 64, 0.85
_MIN_FREQUENCY = 0.05
_MAX_PEOPLE = 1000
_REFERENCE_PEOPLE = 503


@dataclass(frozen=True, eq=False)
class Population:
    """Mosaics of a panel's people. Its chromosomes stand ``copies`` times, as if they were different ones.

    Attributes
    ----------
    chromosomes
        For each, the panel's standardised genotypes by run, person and variant. Columns have length 1.
    ld_score
        The true LD score of each variant of one copy.
    genotypes, place
        A reference panel of 503 new mosaics, and the variants' positions, as clumping takes them.
    """

    chromosomes: tuple[Floats, ...]
    ld_score: NDArray[np.float64]
    genotypes: NDArray[np.uint64]
    place: NDArray[np.int64]
    copies: int

    @property
    def n_variants(self) -> int:
        return self.copies * len(self.place)

    @classmethod
    def of_panel(cls, prefix: StrPath, n_variants: int = 840_000) -> "Population":
        """The population of a PLINK panel's variants with a minor allele frequency above 0.05.

        Parameters
        ----------
        prefix
            A panel, whole or split by chromosome. Its first 1,000 people are used.
        n_variants
            About how many variants the genome should have. A smaller panel is repeated, and a larger one
            is thinned.

        Raises
        ------
        InputError
            If there is no such panel, or no chromosome has 64 common variants.
        """
        panel = Panel.find(prefix)
        with progress.task("Building a population from the panel"):
            return cls.of_dosages(list(_read_chromosomes(panel, n_variants)), n_variants)

    @classmethod
    def of_dosages(
        cls, chromosomes: Sequence[tuple[NDArray[np.int8], NDArray[np.int64]]], n_variants: int
    ) -> "Population":
        """From each chromosome's dosages (a row per variant, none missing) and positions."""
        step = max(round(sum(len(position) for _, position in chromosomes) / n_variants), 1)
        random, parts = np.random.default_rng(0), []
        for number, (dosage, position) in enumerate(chromosomes):
            rows = np.arange(len(position) // step // RUN * RUN) * step
            if len(rows):
                runs = dosage[rows].reshape(-1, RUN, dosage.shape[1])
                standard = _standardise(runs)
                place = (number << 40) + position[rows].astype(np.int64)
                parts.append((standard, _ld_scores(standard), pack(_mosaics(runs, random)), place))
        if not parts:
            raise InputError(f"A simulated genome needs a chromosome with at least {RUN} common variants.")
        standards, *columns = zip(*parts, strict=True)
        ld_score, genotypes, place = map(np.concatenate, columns)
        return cls(standards, ld_score, genotypes, place, max(round(n_variants / len(place)), 1))

    def z_scores(self, effects: sparse.csr_array, noises: Sequence[np.random.Generator]) -> Floats:
        """R·b for each row b of ``effects``, then a row of N(0, R) from each of ``noises``."""
        size, signals = len(self.place), effects.shape[0] * self.copies
        entries = effects.tocoo()
        column, site = entries.row * self.copies + entries.col // size, entries.col % size
        z = np.empty((signals + len(noises) * self.copies, size), np.float32)
        start = 0
        for standard in self.chromosomes:
            runs, people, _ = standard.shape
            stop = start + runs * RUN
            here = (site >= start) & (site < stop)
            run, within = np.divmod(site[here] - start, RUN)
            chosen = sparse.csr_array(
                (entries.data[here], (run * signals + column[here], run * RUN + within)),
                shape=(runs * signals, runs * RUN),
            )
            by_variant = standard.swapaxes(1, 2).reshape(-1, people)
            parts = [_both_ways((chosen @ by_variant).reshape(runs, signals, people))]
            parts += [_autoregressive(random, (runs, self.copies, people)) for random in noises]
            scores = np.concatenate(parts, axis=1) @ standard
            z[:, start:stop] = scores.swapaxes(0, 1).reshape(len(z), -1)
            start = stop
        return z.reshape(-1, self.n_variants)


def _read_chromosomes(panel: Panel, n_variants: int) -> Iterator[tuple[NDArray[np.int8], NDArray[np.int64]]]:
    """The common variants of each chromosome, by position. A missing call becomes the nearest to the mean."""
    sites = [
        pa.Table.from_batches(read_bim(fileset.variants)).select(["chrom", "pos"])
        for fileset in panel.filesets
    ]
    # A sequenced panel is thinned as it is read, to a few times what is needed, since many variants are rare.
    step = max(sum(map(len, sites)) // (4 * n_variants), 1)
    for fileset, table in zip(panel.filesets, sites, strict=True):
        chrom, position = (column.to_numpy()[::step] for column in table.columns)
        kept, common = [], []
        for block in fileset.dosages(np.arange(0, len(table), step), len(table)):
            dosage = block[:, :_MAX_PEOPLE]
            called = dosage >= 0
            mean = (dosage * called).sum(axis=1) / np.maximum(called.sum(axis=1), 1)
            dosage = np.where(called, dosage, np.rint(mean).astype(np.int8)[:, None])
            common.append((np.abs(mean / 2 - 0.5) < 0.5 - _MIN_FREQUENCY) & (np.ptp(dosage, axis=1) > 0))
            kept.append(dosage[common[-1]])
        dosage, chrom, position = (
            np.concatenate(kept),
            *(a[np.concatenate(common)] for a in (chrom, position)),
        )
        for name in dict.fromkeys(chrom):
            rows = np.flatnonzero(chrom == name)
            rows = rows[np.argsort(position[rows], kind="stable")]
            yield dosage[rows], position[rows]


def _standardise(runs: NDArray[np.int8]) -> Floats:
    centred = runs - runs.mean(axis=2, keepdims=True, dtype=np.float32)
    centred /= np.linalg.norm(centred, axis=2, keepdims=True)
    return centred.swapaxes(1, 2)


def _ld_scores(standard: Floats) -> NDArray[np.float64]:
    """Σr², from the products of each run with itself and with the runs after it that are near enough."""
    scores = np.zeros((len(standard), RUN))
    reach = math.ceil(math.log(0.01) / math.log(KEEP**2))
    for distance in range(min(reach, len(standard))):
        count = len(standard) - distance
        squares = np.square(standard[:count].swapaxes(1, 2) @ standard[distance:])
        scores[:count] += KEEP ** (2 * distance) * squares.sum(axis=2)
        scores[distance:] += (distance > 0) * KEEP ** (2 * distance) * squares.sum(axis=1)
    return scores.ravel()


def _mosaics(runs: NDArray[np.int8], random: np.random.Generator) -> NDArray[np.int8]:
    """New people's dosages, a row per variant."""
    shape = len(runs), _REFERENCE_PEOPLE
    last_switch = np.maximum.accumulate((random.random(shape) > KEEP) * np.arange(len(runs))[:, None])
    copied = np.take_along_axis(random.integers(runs.shape[2], size=shape), last_switch, axis=0)
    return np.concatenate([run[:, people] for run, people in zip(runs, copied, strict=True)])


def _both_ways(values: Floats) -> Floats:
    """Σ 0.85^|i−j|·values[j] along the first axis, in place."""
    for run in range(1, len(values)):
        values[run] += KEEP * values[run - 1]
    values[:-1] *= 1 - KEEP**2
    for run in range(len(values) - 2, -1, -1):
        values[run] += KEEP * values[run + 1]
    return values


def _autoregressive(random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Standard normals whose correlation along the first axis is 0.85^|i−j|."""
    values = random.standard_normal(shape, np.float32)
    values[1:] *= math.sqrt(1 - KEEP**2)
    for run in range(1, len(values)):
        values[run] += KEEP * values[run - 1]
    return values
