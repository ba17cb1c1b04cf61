"""Greedy clumping, with r² from haplotype frequencies as in PLINK 1.9."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float, Int, UInt64

from mrjax.kernels.base import Scalar, require_float64

# Neighbours are examined this many at a time, so inputs need at least this many rows of padding.
STRIDE = 32
_EM_STEPS, _EM_TOLERANCE = 2000, 1e-11


class ClumpInput(NamedTuple):
    """Variants in genome order. Those from ``first`` up to ``stop`` lie in a variant's window.

    ``genotypes`` has a bit per person for each of: heterozygous, homozygous for one allele, called.
    """

    genotypes: UInt64[Array, "variants 3 words"]
    first: Int[Array, "variants"]
    stop: Int[Array, "variants"]


class Haplotypes(NamedTuple):
    """Pairs of variants: each allele's frequency, that of both together, and the people called at both."""

    p: Float[Array, "pairs"]
    q: Float[Array, "pairs"]
    joint: Float[Array, "pairs"]
    people: Float[Array, "pairs"]

    def r2(self) -> Float[Array, "pairs"]:
        p, q, joint, _ = self
        return (joint - p * q) ** 2 / (p * (1 - p) * q * (1 - q))

    def chi2(self) -> Float[Array, "pairs"]:
        """The likelihood ratio statistic against no LD, counting each unphased person once.

        For common alleles it is near people × r². Unlike that, it stays small when two rare alleles share a
        few carriers by chance.
        """
        p, q, joint, people = self
        observed = jnp.maximum(jnp.stack([joint, p - joint, q - joint, 1 - p - q + joint]), 0)
        expected = jnp.stack([p * q, p * (1 - q), (1 - p) * q, (1 - p) * (1 - q)])
        return 2 * people * xlogy(observed, observed / expected).sum(axis=0)


def haplotypes(
    one: UInt64[Array, "3 words"], others: UInt64[Array, "others 3 words"], wanted: Bool[Array, "others"]
) -> Haplotypes:
    """The haplotype frequencies of one variant with each of others. EM phases the double heterozygotes."""
    both = jax.lax.population_count(one[:, None, None] & jnp.swapaxes(others, 0, 1))
    people = both.sum(axis=-1).astype(float)
    (het_het, het_hom, het), (hom_het, hom_hom, hom), (other_het, other_hom, called) = people
    p, q = (het + 2 * hom) / (2 * called), (other_het + 2 * other_hom) / (2 * called)
    phased, unphased = (2 * hom_hom + hom_het + het_hom) / (2 * called), het_het / (2 * called)

    def step(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        joint, _, count = state
        together, apart = joint * (1 - p - q + joint), (p - joint) * (q - joint)
        updated = phased + jnp.where(unphased > 0, unphased * together / (together + apart), 0)
        return updated, jnp.any(wanted & (jnp.abs(updated - joint) > _EM_TOLERANCE)), count + 1

    first = phased + unphased / 2, wanted.any(), 0
    joint, _, _ = jax.lax.while_loop(lambda state: state[1] & (state[2] < _EM_STEPS), step, first)
    return Haplotypes(p, q, joint, called)


@jax.jit
def clump(
    candidates: ClumpInput,
    order: Int[Array, "variants"],
    count: Int[Array, ""],
    forced: Int[Array, ""],
    r2: Scalar,
    min_chi2: Scalar,
) -> Int[Array, "variants"]:
    """Each variant's index variant (itself, if it is one), or −1 beyond the first ``count`` of ``order``.

    ``order`` is a permutation, strongest first. Its first ``forced`` are index variants whatever their LD.
    An index claims the unclaimed neighbours whose r² with it exceeds ``r2`` and whose test of LD reaches
    ``min_chi2``. No other LD is computed.
    """
    require_float64(r2)
    unclaimed = -2
    owner = jnp.zeros_like(order).at[order].set(jnp.where(jnp.arange(len(order)) < count, unclaimed, -1))

    def visit(rank: int, owner: Array) -> Array:
        index = order[rank]
        first, is_index = candidates.first[index], (owner[index] == unclaimed) | (rank < forced)

        def claim(stride: int, owner: Array) -> Array:
            start = first + stride * STRIDE
            owners = jax.lax.dynamic_slice_in_dim(owner, start, STRIDE)
            neighbours = jax.lax.dynamic_slice_in_dim(candidates.genotypes, start, STRIDE)
            rows = start + jnp.arange(STRIDE)
            wanted = (owners == unclaimed) & (rows < candidates.stop[index])
            pairs = haplotypes(candidates.genotypes[index], neighbours, wanted)
            strong = wanted & (pairs.r2() > r2)
            linked = jax.lax.cond(min_chi2 > 0, lambda: strong & (pairs.chi2() >= min_chi2), lambda: strong)
            return jax.lax.dynamic_update_slice_in_dim(
                owner, jnp.where(linked | (rows == index), index, owners), start, 0
            )

        strides = (candidates.stop[index] - first + STRIDE - 1) // STRIDE
        return jax.lax.fori_loop(0, is_index * strides, claim, owner)

    return jax.lax.fori_loop(0, count, visit, owner)
