"""The clustering of one table, and of as many replicates of it as are asked for."""

import itertools
from collections.abc import Callable

import numpy as np

from mrjax.kernels.base import CLOSE_BUCKETS, bucket
from mrjax.kernels.clusters import clubs as kernel
from mrjax.methods.instruments import Floats
from mrjax.runtime.batch import share_of_a_device, spans
from mrjax.runtime.devices import map_devices, on_device, room
from mrjax.runtime.launcher import launch

Replicates = kernel.Replicates[Floats]

_FULL_JACKKNIFE = 10_000
_JACKKNIFE_GROUPS = 1000
_MAX_CHUNK_ROWS = 2048
# The working elements for each SNP of a replicate.
_WIDTH = 4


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
        self._max_rows = share_of_a_device(_MAX_CHUNK_ROWS)
        self.n_jackknife = count if count <= _FULL_JACKKNIFE else _JACKKNIFE_GROUPS
        fold = np.random.default_rng(seed).permutation(count) % self.n_jackknife
        self._snps = kernel.SortedSnps._make([*map(self._pad, (z, x, y, fold)), np.int64(count)])
        self._no_null = kernel.NullModel(*[self._snps.y] * 3)
        self._seed = np.int64(seed)
        self._caps = {"max_clubs": max_clubs, "max_subgroups": max_subgroups}

        self.edges = np.zeros(2 * max_clubs + 1, np.int32)
        _, whole = on_device(lambda: self._run(kernel.Resampling.JACKKNIFE, range(-1, 0), self._no_null))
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
        """``count`` replicates, in chunks of bounded memory on all devices and cores."""
        model = kernel.NullModel._make(map(self._pad, null)) if null else self._no_null

        def run(numbers: range) -> list[Replicates]:
            # In one piece, unless the device turns out to have less room than was planned for.
            return [
                self._run(scheme, numbers[part.start : part.stop], model)[0]
                for part in spans(len(numbers), self._rows())
            ]

        if not count:
            return kernel.Replicates(np.empty(0), *[np.empty((0, len(self.used)))] * 3)
        chunks = []
        for chunk in itertools.chain.from_iterable(map_devices(run, spans(count, self._rows()))):
            chunks.append(chunk)
            advance(len(chunk.plurality))
        return kernel.Replicates._make(map(np.concatenate, zip(*chunks, strict=True)))

    def _run(
        self, scheme: kernel.Resampling, numbers: range, null: kernel.NullModel
    ) -> tuple[Replicates, kernel.ClubPartition]:
        shared, filled = (self._snps, null, self.edges, self._seed), np.resize(numbers, self._rows())
        found, first = launch(kernel.replicates, *shared, np.int32(scheme), filled, **self._caps)
        return kernel.Replicates._make(part[: len(numbers)] for part in found), first

    def _rows(self) -> int:
        return min(max(1, room(cpu=1 << 15, width=_WIDTH) // self.size), self._max_rows)

    def _pad(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, np.zeros(self.size - self.count, values.dtype)])
