"""Genotypes as bits: for each variant, who is heterozygous, who homozygous for allele a1, and who called."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrjax.gwas.io.cells import Floats, Mask, Rows
from mrjax.gwas.io.plink import Fileset
from mrjax.runtime.threads import prefetch_map

Packed = NDArray[np.uint64]


def pack(dosage: NDArray[np.int8], words: int | None = None) -> Packed:
    """Dosages, a row per variant and negative where missing, as three rows of ``words`` for each variant."""
    count, people = dosage.shape
    bits = np.zeros((count, 3, 8 * (words or -(-people // 64))), np.uint8)
    for plane, marked in enumerate([dosage == 1, dosage == 2, dosage >= 0]):
        bits[:, plane, : -(-people // 8)] = np.packbits(marked, axis=1)
    return bits.view(np.uint64)


def unpack(genotypes: Packed) -> NDArray[np.float32]:
    """The dosages again, NaN where missing."""
    het, hom, called = np.unpackbits(genotypes.view(np.uint8), axis=2).swapaxes(0, 1)
    dosage = (het + 2 * hom).astype(np.float32)
    dosage[called == 0] = np.nan
    return dosage


def tally(genotypes: Packed) -> NDArray[np.int32]:
    """How many people each variant has in each of its three rows."""
    return np.einsum("ijk->ij", np.bitwise_count(genotypes), dtype=np.int32)


def frequency_of(tallies: NDArray[np.int32]) -> Floats:
    """The frequency of allele a1. NaN if no one is called."""
    het, hom, called = tallies.T
    return (het + 2 * hom) / np.where(called > 0, 2 * called, np.nan)


def allele_frequency(genotypes: Packed) -> Floats:
    """The frequency of allele a1 in packed genotypes."""
    return frequency_of(tally(genotypes))


class ChosenRows(NamedTuple):
    """Some ``rows``, in order, among the ``total`` of one fileset."""

    fileset: Fileset
    rows: Rows
    total: int
    is_founder: Mask


class OnDisk:
    """The genotypes of some filesets' chosen rows. Indexing by rows reads them, as from a packed array."""

    def __init__(self, parts: Sequence[ChosenRows]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *(len(part.rows) for part in parts)])
        self._words = max(-(-int(part.is_founder.sum()) // 64) for part in parts)
        self.nbytes = len(self) * 3 * self._words * 8

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, rows: Rows) -> Packed:
        packed = np.empty((len(rows), 3, self._words), np.uint64)
        return self._fill(packed, rows, lambda genotypes: genotypes)

    def only(self, rows: Rows) -> "OnDisk":
        """Some rows, which must be in order, still unread."""
        pieces = zip(
            self._parts, self._starts, np.split(rows, np.searchsorted(rows, self._starts[1:-1])), strict=False
        )
        parts = [part._replace(rows=part.rows[own - start]) for part, start, own in pieces]
        return OnDisk([part for part in parts if len(part.rows)] or parts[:1])

    def tallies(self) -> NDArray[np.int32]:
        """The ``tally`` of every row."""
        return self._fill(np.empty((len(self), 3), np.int32), np.arange(len(self)), tally)

    def _fill(self, out: np.ndarray, rows: Rows, summarise: Callable[[Packed], np.ndarray]) -> np.ndarray:
        """This writes in place, since joining pieces would need twice the memory."""
        order = np.argsort(rows, kind="stable")
        places = np.split(order, np.searchsorted(rows[order], self._starts[1:-1]))

        def fill(number: int) -> None:
            part, own, done = self._parts[number], places[number], 0
            wanted = part.rows[rows[own] - self._starts[number]]
            for dosages in part.fileset.dosages(wanted, part.total, part.is_founder):
                out[own[done : done + len(dosages)]] = summarise(pack(dosages, self._words))
                done += len(dosages)

        # Asked for all, this visits every file, so that a damaged one is found even if none of it is needed.
        numbers = [number for number, own in enumerate(places) if len(own) or len(rows) == len(self)]
        list(prefetch_map(fill, numbers))
        return out
