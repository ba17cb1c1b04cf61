"""Clubs of instruments and their plurality subgroups (Bia, Menta, Huber and D'Ambrosio 2026)."""

from enum import IntEnum
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import PerVariant, require_float64
from mrjax.kernels.clusters import ward
from mrjax.kernels.clusters.ward import Rows

PerClub = Int[Array, "rows clubs"]
Numbers = Int[Array, "rows"]
Values = TypeVar("Values")

MIN_CLUB = 3
# Distances that differ by no more than the rounding of the grid are tied.
_GRID_NOISE = 8


class Resampling(IntEnum):
    """How a replicate's data are made. Jackknife replicate -1 leaves nothing out."""

    JACKKNIFE = 0
    BOOTSTRAP = 1
    NULL = 2


class SortedSnps(NamedTuple):
    """``n`` SNPs in rising order of ``z``, then at least one zero, up to a multiple of 32.

    Jackknife replicate i leaves out the SNPs whose ``fold`` is i.
    """

    z: PerVariant
    x: PerVariant
    y: PerVariant
    fold: Int[Array, "variants"]
    n: Int[Array, ""]


class NullModel(NamedTuple):
    """Simulated outcome effects are ``mean + scale * e``, with e a permutation of ``errors``."""

    mean: PerVariant
    scale: PerVariant
    errors: PerVariant


class ClubPartition(NamedTuple):
    """Club g is the sorted SNPs ``edges[g]:edges[g + 1]``. Negative effects fill the first half of the slots.

    ``subgroups`` counts each club's subgroups, and ``kept`` marks the SNPs of its largest.
    """

    edges: Int[Array, "clubs+1"]
    subgroups: Int[Array, "clubs"]
    kept: Bool[Array, "variants"]


class Replicates(NamedTuple, Generic[Values]):
    """What each replicate gives: its plurality slope, and three numbers for each of the table's own clubs.

    ``xy`` and ``xx`` are sums over the kept subgroup of the replicate's club that matches it, and ``overlap``
    is the Jaccard index of the two clubs.
    """

    plurality: Values
    xy: Values
    xx: Values
    overlap: Values


@partial(jax.jit, static_argnames=("max_clubs", "max_subgroups"))
def replicates(
    snps: SortedSnps,
    null: NullModel,
    reference: Int[Array, "clubs+1"],
    seed: Int[Array, ""],
    scheme: Int[Array, ""],
    numbers: Numbers,
    *,
    max_clubs: int,
    max_subgroups: int,
) -> tuple[Replicates[Array], ClubPartition]:
    """Make the replicates ``numbers`` of a `Resampling`, cluster each, and match its clubs to ``reference``.

    It also returns the first replicate's partition, so the table itself is clustered by the same program.
    """
    require_float64(snps, null)
    size, slots = len(snps.z), 2 * max_clubs
    position = jnp.arange(size, dtype=jnp.int32)[None]
    real = position < snps.n
    observed = jnp.broadcast_to(snps.y, (len(numbers), size))
    counts, y = lax.switch(
        scheme,
        [
            lambda: ((real & (snps.fold[None] != numbers[:, None])).astype(jnp.int32), observed),
            lambda: (resample(seed, numbers, snps.n, size), observed),
            lambda: (
                jnp.broadcast_to(real.astype(jnp.int32), observed.shape),
                _simulate(null, seed, numbers, snps.n),
            ),
        ],
    )
    # The SNPs are sorted already, so repeating each by its count gives a sorted replicate.
    ends = jnp.cumsum(counts, axis=1, dtype=jnp.int32)
    sample = jnp.minimum(_range_labels(ends, size), size - 1)
    z = ward.on_grid(snps.z)
    sign = jnp.where(real[0], snps.z >= 0, 2)
    clubs = ward.cluster(ward.sort_keys(sign, z)[sample], 2, max_clubs)
    edges = jnp.concatenate([clubs.edges[:, 0, :-1], clubs.edges[:, 1]], axis=1)
    club = _range_labels(edges[:, 1:], size)

    x, y, level = snps.x[sample], _take(y, sample), _take(ward.on_grid(y), sample)
    subgroups = ward.cluster(jnp.sort(ward.sort_keys(club, level), stable=False), slots, max_subgroups)
    low, high = _largest_subgroup(subgroups)
    slot = jnp.minimum(club, slots - 1)
    kept = (_take(low, slot) <= level) & (level <= _take(high, slot))
    used = jnp.diff(edges) >= MIN_CLUB
    xy, xx = (used * ward.group_sums(kept * x * other, club, slots) for other in (y, x))

    match, found = _match_clubs(z, reference, clubs.values, edges, used)
    bounds = jnp.pad(ends, ((0, 0), (1, 0)))[:, reference]
    overlap = _jaccard(bounds[:, :-1], bounds[:, 1:], _take(edges, match), _take(edges, match + 1))
    xy_matched, xx_matched = (jnp.where(found, _take(sums, match), jnp.nan) for sums in (xy, xx))
    first = ClubPartition(edges[0], jnp.sum(jnp.diff(subgroups.edges[0]) > 0, axis=-1), kept[0])
    return Replicates(xy.sum(1) / xx.sum(1), xy_matched, xx_matched, found * overlap), first


def resample(seed: Int[Array, ""], numbers: Numbers, count: Int[Array, ""], size: int) -> Rows:
    """How often each of ``count`` SNPs is drawn, in each bootstrap replicate."""
    drawn = (_uniform(seed, Resampling.BOOTSTRAP, numbers, size) * count).astype(jnp.int32)
    return _bincount(jnp.where(jnp.arange(size)[None] < count, drawn, size), size)


def _uniform(
    seed: Int[Array, ""], scheme: Resampling, numbers: Numbers, size: int
) -> Float[Array, "rows points"]:
    """Draws that depend on the seed, the replicate and the position, but not on padding or chunks."""
    key = jax.random.fold_in(jax.random.key(seed), int(scheme))
    return jax.vmap(lambda number: jax.random.uniform(jax.random.fold_in(key, number), (size,)))(numbers)


def _simulate(
    null: NullModel, seed: Int[Array, ""], numbers: Numbers, count: Int[Array, ""]
) -> Float[Array, "rows points"]:
    """Simulate outcome effects by permuting the errors. Repeated errors would form too tight subgroups."""
    size = len(null.mean)
    position = jnp.arange(size)[None]
    draws = jnp.where(position < count, _uniform(seed, Resampling.NULL, numbers, size), 1)
    # One array of integers sorts much faster than keys with a payload.
    order = jnp.sort((draws * 2.0**30).astype(int) << 32 | position, stable=False).astype(jnp.int32)
    return null.mean[None] + null.scale[None] * null.errors[order]


def _largest_subgroup(subgroups: ward.WardClusters) -> tuple[PerClub, PerClub]:
    """The range of each club's largest subgroup. Ties go nearest the club's median, then nearest zero."""
    values, edges, sums = subgroups
    size = jnp.diff(edges)
    mean = sums / jnp.maximum(size, 1)
    median = _median(values, edges[..., 0], edges[..., -1])
    tied = size == size.max(axis=-1, keepdims=True)
    tied = _nearest(jnp.abs(mean - median[..., None]), tied)
    best = jnp.argmax(_nearest(jnp.abs(mean), tied), axis=-1, keepdims=True)
    start, end = (jnp.take_along_axis(edges, best + step, axis=-1)[..., 0] for step in (0, 1))
    return _take(values, start), _take(values, jnp.maximum(end - 1, 0))


def _match_clubs(
    z: Int[Array, "variants"], reference: Int[Array, "clubs+1"], values: Rows, edges: PerClub, used: PerClub
) -> tuple[PerClub, Bool[Array, "rows clubs"]]:
    """For each reference club, the club of its sign nearest its median. Ties go to the weaker."""
    rows, slots = used.shape
    median = _median(z[None], reference[None, :-1], reference[None, 1:]).reshape(1, 2, -1, 1)
    low, high, used = (
        part.reshape(rows, 2, 1, -1)
        for part in (_take(values, edges[:, :-1]), _take(values, jnp.maximum(edges[:, 1:] - 1, 0)), used)
    )
    shift = jnp.sign(median) * _GRID_NOISE
    distance = jnp.where(used, jnp.maximum(low - (median - shift), (median - shift) - high), jnp.inf)
    match = jnp.argmin(distance, axis=-1) + jnp.array([0, slots // 2])[None, :, None]
    return match.reshape(rows, slots), jnp.repeat(used.any(axis=-1)[..., 0], slots // 2, axis=1)


def _jaccard(
    start: PerClub, end: PerClub, other_start: PerClub, other_end: PerClub
) -> Float[Array, "rows clubs"]:
    """Shared over all SNPs of two ranges; NaN where the first is empty."""
    shared = jnp.maximum(jnp.minimum(end, other_end) - jnp.maximum(start, other_start), 0).astype(float)
    return jnp.where(end > start, shared / (end - start + other_end - other_start - shared), jnp.nan)


def _nearest(distance: Float[Array, "..."], among: Bool[Array, "..."]) -> Bool[Array, "..."]:
    distance = jnp.where(among, distance, jnp.inf)
    return distance <= distance.min(axis=-1, keepdims=True) + _GRID_NOISE


def _median(values: Rows, start: PerClub, end: PerClub) -> Float[Array, "rows clubs"]:
    """The medians of sorted ranges."""
    return (_take(values, jnp.maximum(start + end - 1, 0) // 2) + _take(values, (start + end) // 2)) / 2


def _bincount(places: Rows, size: int) -> Rows:
    """How often each place below ``size`` occurs in each row."""
    return ward.group_sums(jnp.ones_like(places), places, size)


def _range_labels(ends: Rows, size: int) -> Rows:
    """For each place, the number of the range that holds it, given where the ranges end."""
    return jnp.cumsum(_bincount(ends, size), axis=1, dtype=jnp.int32)


def _take(rows: Array, places: Array) -> Array:
    return jnp.take_along_axis(rows, places, axis=1, mode="promise_in_bounds")
