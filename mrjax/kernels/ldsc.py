"""LD score regression for a pair of traits, with its block jackknife (Bulik-Sullivan et al. 2015)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import PerVariant, Scalar, require_float64

BLOCKS = 200
# Intercepts come from the variants below this χ², which single large effects cannot sway.
MODEST_CHI2 = 30.0
_REWEIGHTINGS = 2


class Line(NamedTuple):
    """E[z_a·z_b] = intercept + slope·ℓ·N/M, and both numbers again with each block left out."""

    slope: Scalar
    intercept: Scalar
    deleted_slope: Float[Array, "blocks"]
    deleted_intercept: Float[Array, "blocks"]


@jax.jit
def fit(
    z: Float[Array, "2 variants"],
    n: Float[Array, "2 variants"],
    ld_score: PerVariant,
    m: Scalar,
    weight: PerVariant,
) -> Line:
    """The three lines (first trait, cross, second trait), stacked, from variants in genome order.

    Slopes are the heritabilities and the genetic covariance over ``m`` variants. Padding has weight 0.
    """
    modest = (z[0] ** 2 < MODEST_CHI2) & (z[1] ** 2 < MODEST_CHI2)
    rank = jnp.cumsum(modest & (weight > 0))
    # Blocks hold equal numbers of the variants that the intercepts come from.
    return fit_blocks(z, n, ld_score, m, weight, modest, jnp.maximum(rank * BLOCKS - 1, 0) // rank[-1])


def fit_blocks(
    z: Float[Array, "2 variants"],
    n: Float[Array, "2 variants"],
    ld_score: PerVariant,
    m: Scalar,
    weight: PerVariant,
    is_modest: Bool[Array, "variants"],
    block: Int[Array, "variants"],
) -> Line:
    """``fit``, given which variants the intercepts come from and each one's jackknife block."""
    require_float64(z, n, ld_score, m, weight)
    modest = weight * is_modest
    floored = jnp.maximum(ld_score, 1)

    def regress(variances: Float[Array, "2 variants"], traits: Array) -> tuple[Array, Line]:
        a, b = traits
        same, size = a == b, jnp.sqrt(n[a] * n[b]) / m
        x, y = ld_score * size, z[a] * z[b]

        def expected(slope: Scalar, intercept: Scalar) -> PerVariant:
            return intercept + jnp.clip(slope, jnp.where(same, 0, -1), 1) * size * floored

        def precision(line: tuple[Scalar, Scalar]) -> PerVariant:
            square = expected(*line) ** 2
            return 1 / (floored * (jnp.where(same, square, variances[0] * variances[1]) + square))

        def terms(w: PerVariant) -> Float[Array, "5 variants"]:
            return jnp.stack([w, w * x, w * x * x, w * y, w * x * y])

        def with_intercept(_: int, line: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
            return _least_squares(terms(precision(line)) @ modest)

        def start(mask: PerVariant, intercept: Scalar) -> Scalar:
            return jnp.sum(mask * (y - intercept)) / jnp.sum(mask * x)

        line = jax.lax.fori_loop(0, _REWEIGHTINGS, with_intercept, (start(weight, 1.0 * same), 1.0 * same))
        sums = jax.ops.segment_sum(
            terms(modest * precision(line)).T, block, BLOCKS, indices_are_sorted=True
        ).T
        intercept = _least_squares(sums.sum(axis=1))[1]
        deleted_intercept = _least_squares(sums.sum(axis=1, keepdims=True) - sums)[1]

        def slope_given(sums: Array, intercept: Array) -> Array:
            return (sums[4] - intercept * sums[1]) / sums[2]

        def without_intercept(_: int, slope: Scalar) -> Scalar:
            return slope_given(terms(precision((slope, intercept))) @ weight, intercept)

        slope = jax.lax.fori_loop(0, _REWEIGHTINGS, without_intercept, start(weight, 1.0 * same))
        sums = jax.ops.segment_sum(
            terms(weight * precision((slope, intercept))).T, block, BLOCKS, indices_are_sorted=True
        ).T
        total = sums.sum(axis=1)
        slope = slope_given(total, intercept)
        # Each deleted slope also moves with its block's deleted intercept.
        deleted_slope = slope_given(total[:, None] - sums, intercept)
        deleted_slope -= total[1] / total[2] * (deleted_intercept - intercept)
        return variances.at[a].set(expected(slope, intercept)), Line(
            slope, intercept, deleted_slope, deleted_intercept
        )

    # The cross-trait weights need both heritabilities, so it comes last.
    _, lines = jax.lax.scan(regress, jnp.ones_like(z), jnp.array([[0, 0], [1, 1], [0, 1]]))
    return jax.tree.map(lambda leaf: leaf[jnp.array([0, 2, 1])], lines)


def _least_squares(sums: Array) -> tuple[Array, Array]:
    """Slope and intercept from Σw, Σwx, Σwx², Σwy and Σwxy."""
    w, x, xx, y, xy = sums
    slope = (w * xy - x * y) / (w * xx - x**2)
    return slope, (y - slope * x) / w
