"""Greedy clumping, with r² from haplotype frequencies as in PLINK 1.9."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt64

from mrjax.kernels.base import Scalar, require_float64

# Neighbours are examined this many at a time, so inputs need at least this many rows of padding.
STRIDE = 32
_EM_STEPS, _EM_TOLERANCE = 2000, 1e-11


class Candidates(NamedTuple):
    """Variants in genome order. Those from ``first`` up to ``stop`` lie in a variant's window.

    ``genotypes`` has a bit per person for each of: heterozygous, homozygous for one allele, called.
    """

    genotypes: UInt64[Array, "variants 3 words"]
    first: Int[Array, "variants"]
    stop: Int[Array, "variants"]


def haplotype_r2(
    one: UInt64[Array, "3 words"], others: UInt64[Array, "others 3 words"], wanted: Bool[Array, "others"]
) -> Float[Array, "others"]:
    """r² of one variant with others, over the people called at both. EM phases the double heterozygotes."""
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
    return (joint - p * q) ** 2 / (p * (1 - p) * q * (1 - q))


@jax.jit
def clump(
    candidates: Candidates, order: Int[Array, "variants"], count: Int[Array, ""], r2: Scalar
) -> Int[Array, "variants"]:
    """Each variant's index variant (itself, if it is one), or −1 beyond the first ``count`` of ``order``.

    ``order`` is a permutation, strongest first. LD is computed only from an index to unclaimed neighbours.
    """
    require_float64(r2)
    unclaimed = -2
    owner = jnp.zeros_like(order).at[order].set(jnp.where(jnp.arange(len(order)) < count, unclaimed, -1))

    def visit(rank: int, owner: Array) -> Array:
        index = order[rank]
        first, is_index = candidates.first[index], owner[index] == unclaimed

        def claim(stride: int, owner: Array) -> Array:
            start = first + stride * STRIDE
            owners = jax.lax.dynamic_slice_in_dim(owner, start, STRIDE)
            neighbours = jax.lax.dynamic_slice_in_dim(candidates.genotypes, start, STRIDE)
            rows = start + jnp.arange(STRIDE)
            wanted = (owners == unclaimed) & (rows < candidates.stop[index])
            linked = wanted & (haplotype_r2(candidates.genotypes[index], neighbours, wanted) > r2)
            return jax.lax.dynamic_update_slice_in_dim(
                owner, jnp.where(linked | (rows == index), index, owners), start, 0
            )

        strides = (candidates.stop[index] - first + STRIDE - 1) // STRIDE
        return jax.lax.fori_loop(0, is_index * strides, claim, owner)

    return jax.lax.fori_loop(0, count, visit, owner)
