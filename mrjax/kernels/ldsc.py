"""LD score regression for a pair of traits, with its block jackknife (Bulik-Sullivan et al. 2015)."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import PerVariant, Scalar, require_float64

BLOCKS = 200
# Intercepts come from the variants below this χ², which single large effects cannot sway.
MODEST_CHI2 = 30.0
_REWEIGHTINGS = 2
# Sums run over tiles that stay in cache, so that no array as long as the genome is made.
_TILE = 4096


class Variants(NamedTuple):
    z: Float[Array, "traits variants"]
    n: Float[Array, "traits variants"]
    ld_score: PerVariant
    weight: PerVariant
    modest: Bool[Array, "variants"]
    block: Int[Array, "variants"]


class Line(NamedTuple):
    """E[z_a·z_b] = intercept + slope·ℓ·N/M, and both numbers again with each block left out."""

    slope: Scalar
    intercept: Scalar
    deleted_slope: Float[Array, "blocks"]
    deleted_intercept: Float[Array, "blocks"]


@jax.jit
def fit(
    z: Float[Array, "traits variants"],
    n: Float[Array, "traits variants"],
    ld_score: PerVariant,
    m: Scalar,
    weight: PerVariant,
) -> Line:
    """The three lines (first trait, cross, second trait), stacked, from variants in genome order.

    Slopes are the heritabilities and the genetic covariance over ``m`` variants. Padding has weight 0.
    A single trait gives its line three times.
    """
    modest = jnp.all(z**2 < MODEST_CHI2, axis=0)
    rank = jnp.cumsum(modest & (weight > 0), dtype=jnp.int32)
    # Blocks hold equal numbers of the variants that the intercepts come from.
    block = jnp.maximum(rank.astype(int) * BLOCKS - 1, 0) // rank[-1]
    return fit_blocks(Variants(z, n, ld_score, weight, modest, block.astype(jnp.int32)), m)


def fit_blocks(variants: Variants, m: Scalar) -> Line:
    """``fit``, given which variants the intercepts come from and each one's jackknife block."""
    require_float64(variants, m)

    def regress(own: Array, traits: Array) -> tuple[Array, Line]:
        line = _two_steps(partial(_sums, variants, m, own, traits), traits[0] == traits[1])
        return own.at[traits[0]].set(jnp.array(line[:2])), line

    # The cross-trait weights need both heritabilities, so it comes last.
    count = len(variants.z)
    pairs, order = ([[0, 0], [1, 1], [0, 1]], [0, 2, 1]) if count == 2 else ([[0, 0]], [0, 0, 0])
    _, lines = jax.lax.scan(regress, jnp.ones((count, 2)), jnp.array(pairs))
    return jax.tree.map(lambda leaf: leaf[jnp.array(order)], lines)


def _two_steps(sums: Callable[..., Array], same_trait: Array) -> Line:
    """The intercept from the modest variants, then the slope from all with that intercept held."""
    count, total_x, _, total_y, _ = sums(None, jnp.array(False))
    start = jnp.array([(total_y - same_trait * count) / total_x, same_trait])

    def step(intercept: Scalar, is_first: Array) -> tuple[Scalar, Array]:
        def reweight(_: int, line: Array) -> Array:
            total = sums(line, is_first)
            held = line.at[0].set(_slope_given(total, intercept))
            return jnp.where(is_first, jnp.array(_least_squares(total)), held)

        line = jax.lax.fori_loop(0, _REWEIGHTINGS, reweight, start.at[1].set(intercept))
        blocks = sums(line, is_first, by_block=True)
        return jnp.where(is_first, _least_squares(blocks.sum(axis=1))[1], intercept), blocks

    intercept, blocks = jax.lax.scan(step, start[1], jnp.array([True, False]))
    total = blocks[1].sum(axis=1)
    deleted = blocks.sum(axis=2, keepdims=True) - blocks
    deleted_intercept = _least_squares(deleted[0])[1]
    # Each deleted slope also moves with its block's deleted intercept.
    deleted_slope = _slope_given(deleted[1], intercept) - total[1] / total[2] * (
        deleted_intercept - intercept
    )
    return Line(_slope_given(total, intercept), intercept, deleted_slope, deleted_intercept)


def _sums(
    variants: Variants,
    m: Scalar,
    own: Float[Array, "traits 2"],
    traits: Int[Array, "2"],
    line: Float[Array, "2"] | None,
    modest_only: Bool[Array, ""],
    by_block: bool = False,
) -> Array:
    """Σw, Σwx, Σwx², Σwy and Σwxy, with the weights that a slope and an intercept imply, or flat ones.

    ``own`` has each trait's own slope and intercept, which weigh the cross-trait regression.
    """
    (a, b), same = traits, traits[0] == traits[1]
    tile = math.gcd(len(variants.weight), _TILE)

    def add_tile(number: int, total: Array) -> Array:
        part = jax.tree.map(
            lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, number * tile, tile, -1), variants
        )
        size, floored = part.n / m, jnp.maximum(part.ld_score, 1)
        joint = jnp.where(same, size[a], jnp.sqrt(size[0] * size[-1]))
        x, y, w = part.ld_score * joint, part.z[a] * part.z[b], part.weight * (part.modest | ~modest_only)
        if line is not None:
            square = (line[1] + jnp.clip(line[0], jnp.where(same, 0, -1), 1) * joint * floored) ** 2
            variances = own[:, 1:] + jnp.clip(own[:, :1], 0, 1) * size * floored
            w /= floored * (jnp.where(same, square, variances[0] * variances[-1]) + square)
        terms = [w, w * x, w * x * x, w * y, w * x * y]
        if by_block:
            return total.at[part.block].add(jnp.stack(terms, axis=1))
        return total + jnp.stack(terms) @ jnp.ones(tile)

    nothing = jnp.zeros((BLOCKS, 5) if by_block else 5)
    return jax.lax.fori_loop(0, len(variants.weight) // tile, add_tile, nothing).T


def _slope_given(sums: Array, intercept: Array) -> Array:
    return (sums[4] - intercept * sums[1]) / sums[2]


def _least_squares(sums: Array) -> tuple[Array, Array]:
    """Slope and intercept from Σw, Σwx, Σwx², Σwy and Σwxy."""
    w, x, xx, y, xy = sums
    slope = (w * xy - x * y) / (w * xx - x**2)
    return slope, (y - slope * x) / w
