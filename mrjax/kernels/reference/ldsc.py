"""LD score regression as a JAX kernel. The arithmetic is in ``ldsc_model``."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.kernels.base import PerVariant, Scalar, by_device, require_float64
from mrjax.kernels.reference.ldsc_model import BLOCKS, Engine, Line, Terms, Variants, in_blocks, solve

__all__ = ["BLOCKS", "Line", "Variants", "fit", "fit_blocks"]

# Sums run over tiles that stay in cache, so that no array as long as the genome is made.
_MAX_TILE = 2048


@jax.jit
def fit(
    z: Float[Array, "traits variants"],
    n: Float[Array, "traits variants"],
    ld_score: PerVariant,
    m: Scalar,
    weight: PerVariant,
) -> Line:
    """The three lines (first trait, cross, second trait), stacked, from variants in genome order."""
    return fit_blocks(*in_blocks(jnp, z, n, ld_score, weight), m)


def fit_blocks(variants: Variants, edges: Int[Array, "blocks+1"], m: Scalar) -> Line:
    """``fit``, given which variants have a χ² below 30, and where the jackknife's blocks begin and end."""
    require_float64(variants.z, variants.ld_score, m)
    return solve(Engine(jnp, _block_sums, jax.lax.scan), variants, edges, m)


def _block_sums(terms: Terms, variants: Variants, edges: Int[Array, "blocks+1"]) -> Array:
    """Sum the terms over each jackknife block, in tiles of which the last is masked.

    That is far faster than a scatter-add of the variants to their blocks.
    """
    count = len(variants.weight)
    tile = min(-(-count // (2 * BLOCKS)), _MAX_TILE)

    def of_block(ends: tuple[Array, Array]) -> Array:
        def add_tile(number: Array, total: Any) -> Array:
            start = ends[0] + number * tile
            first = jnp.minimum(start, count - tile)
            part = jax.tree.map(
                lambda leaf: jax.lax.dynamic_slice_in_dim(
                    leaf, first, tile, -1, allow_negative_indices=False
                ),
                variants,
            )
            place = first + jnp.arange(tile, dtype=first.dtype)
            summed = terms(part._replace(weight=part.weight * ((place >= start) & (place < ends[1]))))
            add = partial(jax.tree.map, jnp.add)
            return total + jnp.stack(jax.lax.reduce(summed, (0.0,) * 5, add, (1,)))

        nothing = jnp.zeros((5, len(jax.eval_shape(terms, variants)[0])))
        return jax.lax.fori_loop(0, -((ends[0] - ends[1]) // tile), add_tile, nothing)

    # One block after another would leave an accelerator nearly idle.
    over_blocks: Any = by_device(cpu=partial(jax.lax.map, of_block), accelerator=jax.vmap(of_block))
    return jnp.moveaxis(over_blocks((edges[:-1], edges[1:])), 0, -1)
