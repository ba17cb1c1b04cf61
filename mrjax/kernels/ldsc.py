"""LD score regression for a pair of traits, with its block jackknife (Bulik-Sullivan et al. 2015)."""

import math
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
    return fit_blocks(
        z,
        n,
        ld_score,
        m,
        weight,
        modest,
        (jnp.maximum(rank.astype(int) * BLOCKS - 1, 0) // rank[-1]).astype(jnp.int32),
    )


def fit_blocks(
    z: Float[Array, "traits variants"],
    n: Float[Array, "traits variants"],
    ld_score: PerVariant,
    m: Scalar,
    weight: PerVariant,
    is_modest: Bool[Array, "variants"],
    block: Int[Array, "variants"],
) -> Line:
    """``fit``, given which variants the intercepts come from and each one's jackknife block."""
    require_float64(z, n, ld_score, m, weight)
    tile = math.gcd(len(weight), _TILE)

    def regress(own: Float[Array, "traits 2"], traits: Array) -> tuple[Array, Line]:
        """``own`` has the slope and intercept of each trait by itself, once they are known."""
        (a, b), same = traits, traits[0] == traits[1]

        def sums(line: Array, modest_only: Array | bool, flat: Array | bool, by_block: bool) -> Array:
            """Σw, Σwx, Σwx², Σwy and Σwxy, with the weights of ``line`` or ``flat`` ones, a tile at a time."""

            def add_tile(number: int, total: Array) -> Array:
                def part(values: Array) -> Array:
                    return jax.lax.dynamic_slice_in_dim(values, number * tile, tile, -1)

                size, floored = part(n) / m, jnp.maximum(part(ld_score), 1)
                joint = jnp.where(same, size[a], jnp.sqrt(size[0] * size[-1]))
                x, y = part(ld_score) * joint, part(z)[a] * part(z)[b]
                square = (line[1] + jnp.clip(line[0], jnp.where(same, 0, -1), 1) * joint * floored) ** 2
                variances = own[:, 1:] + jnp.clip(own[:, :1], 0, 1) * size * floored
                variance = floored * (jnp.where(same, square, variances[0] * variances[-1]) + square)
                w = (
                    part(weight)
                    * (part(is_modest) | ~jnp.asarray(modest_only))
                    / jnp.where(flat, 1, variance)
                )
                terms = [w, w * x, w * x * x, w * y, w * x * y]
                if by_block:
                    return total.at[part(block)].add(jnp.stack(terms, axis=1))
                return total + jnp.stack(terms) @ jnp.ones(tile)

            return jax.lax.fori_loop(
                0, len(weight) // tile, add_tile, jnp.zeros((BLOCKS, 5) if by_block else 5)
            ).T

        def slope_given(sums: Array, intercept: Array) -> Array:
            return (sums[4] - intercept * sums[1]) / sums[2]

        count, total_x, _, total_y, _ = sums(jnp.ones(2), False, True, False)
        start = jnp.array([(total_y - same * count) / total_x, same])

        def step(intercept: Scalar, modest_only: Array) -> tuple[Scalar, Array]:
            """The block sums at the final weights, of the step that finds the intercept or the one that holds it."""

            def reweight(_: int, line: Array) -> Array:
                total = sums(line, modest_only, False, False)
                return jnp.where(
                    modest_only,
                    jnp.array(_least_squares(total)),
                    line.at[0].set(slope_given(total, intercept)),
                )

            line = jax.lax.fori_loop(0, _REWEIGHTINGS, reweight, start.at[1].set(intercept))
            blocks = sums(line, modest_only, False, True)
            return jnp.where(modest_only, _least_squares(blocks.sum(axis=1))[1], intercept), blocks

        intercept, (first, second) = jax.lax.scan(step, start[1], jnp.array([True, False]))
        deleted_intercept = _least_squares(first.sum(axis=1, keepdims=True) - first)[1]
        total = second.sum(axis=1)
        slope = slope_given(total, intercept)
        # Each deleted slope also moves with its block's deleted intercept.
        deleted_slope = slope_given(total[:, None] - second, intercept)
        deleted_slope -= total[1] / total[2] * (deleted_intercept - intercept)
        return own.at[a].set(jnp.array([slope, intercept])), Line(
            slope, intercept, deleted_slope, deleted_intercept
        )

    # The cross-trait weights need both heritabilities, so it comes last.
    pairs, order = ([[0, 0], [1, 1], [0, 1]], [0, 2, 1]) if len(z) == 2 else ([[0, 0]], [0, 0, 0])
    _, lines = jax.lax.scan(regress, jnp.ones((len(z), 2)), jnp.array(pairs))
    return jax.tree.map(lambda leaf: leaf[jnp.array(order)], lines)


def _least_squares(sums: Array) -> tuple[Array, Array]:
    """Slope and intercept from Σw, Σwx, Σwx², Σwy and Σwxy."""
    w, x, xx, y, xy = sums
    slope = (w * xy - x * y) / (w * xx - x**2)
    return slope, (y - slope * x) / w
