"""The clustering of one table, and of as many replicates of it as are asked for."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from mrjax.kernels.base import CLOSE_BUCKETS, bucket, by_device
from mrjax.kernels.clusters import clubs as kernel
from mrjax.methods.instruments import Floats
from mrjax.runtime.batch import map_threads
from mrjax.runtime.launcher import launch

Replicates = kernel.Replicates[Floats]

_FULL_JACKKNIFE = 10_000
_JACKKNIFE_GROUPS = 1000
_MAX_CHUNK_ROWS = 2048


class Clustering:
    """SNPs in rising order of z, with their club slots and which of them are kept.

    Arrays by club have a fixed length, with a slot for each club that there could be (``ClubPartition``).
    ``slot`` gives each SNP's, ``number`` numbers the slots that are filled, and ``used`` marks those whose
    club is large enough.
    """

    def __init__(
        self, z: Floats, x: Floats, y: Floats, max_clubs: int, max_subgroups: int, seed: int
    ) -> None:
        self.count = count = len(z)
        self.size = bucket(count + 1, CLOSE_BUCKETS)
        self._rows = min(max(1, by_device(cpu=1 << 15, accelerator=1 << 24) // self.size), _MAX_CHUNK_ROWS)
        self.n_jackknife = count if count <= _FULL_JACKKNIFE else _JACKKNIFE_GROUPS
        fold = np.random.default_rng(seed).permutation(count) % self.n_jackknife
        self._snps = kernel.SortedSnps._make([*map(self._pad, (z, x, y, fold)), np.int64(count)])
        self._no_null = kernel.NullModel(*[self._snps.y] * 3)
        self._seed = np.int64(seed)
        self._caps = {"max_clubs": max_clubs, "max_subgroups": max_subgroups}

        self.edges = np.zeros(2 * max_clubs + 1, np.int32)
        _, whole = self._run(kernel.Resampling.JACKKNIFE, np.array([-1]), self._no_null)
        self.edges, self.subgroups, largest = map(np.asarray, whole)
        self.sizes = np.diff(self.edges)
        self.number = np.cumsum(self.sizes > 0)
        self.used = self.sizes >= kernel.MIN_CLUB
        self.slot = np.repeat(np.arange(2 * max_clubs), self.sizes)
        self.kept = self.used[self.slot] & largest[:count]

    def total(self, values: Floats | float) -> Floats:
        """Sums over the kept subgroup of each used club."""
        return np.bincount(self.slot, self.kept * values, len(self.used))[self.used].astype(float)

    def replicate(
        self,
        scheme: kernel.Resampling,
        count: int,
        advance: Callable[[float], None],
        null: tuple[Floats, Floats, Floats] | None = None,
    ) -> Replicates:
        """``count`` replicates, in chunks of bounded memory on all cores."""
        model = kernel.NullModel._make(map(self._pad, null)) if null else self._no_null

        def run(numbers: NDArray[np.int64]) -> list[Floats]:
            return [part[: len(numbers)] for part in self._run(scheme, numbers, model)[0]]

        if not count:
            return kernel.Replicates(np.empty(0), *[np.empty((0, len(self.used)))] * 3)
        chunks = []
        for chunk in map_threads(run, np.split(np.arange(count), range(self._rows, count, self._rows))):
            chunks.append(chunk)
            advance(len(chunk[0]))
        return kernel.Replicates._make(map(np.concatenate, zip(*chunks, strict=True)))

    def _run(
        self, scheme: kernel.Resampling, numbers: NDArray[np.int64], null: kernel.NullModel
    ) -> tuple[Replicates, kernel.ClubPartition]:
        shared, filled = (self._snps, null, self.edges, self._seed), np.resize(numbers, self._rows)
        return launch(kernel.replicates, *shared, np.int32(scheme), filled, **self._caps)

    def _pad(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, np.zeros(self.size - self.count, values.dtype)])
