"""Residuals and least-squares steps for a few slopes, fast enough to run thousands of times in a fit."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrjax.kernels.base import PerVariant, Scalar, sums
from mrjax.kernels.numerics.newton import ascent

Slopes = Float[Array, "slopes"]

# Up to this many rows, sums of products are fastest in one fused pass. Beyond, that takes long to compile.
_MAX_FUSED = 6


def residuals(rows: Float[Array, "rows variants"], beta: Slopes) -> PerVariant:
    """The last row, less the others times ``beta``."""
    if len(rows) > _MAX_FUSED:
        return rows[-1] - beta @ rows[:-1]
    return rows[-1] - sum(slope * row for slope, row in zip(beta, rows[:-1], strict=True))


def weighted_step(
    x: Float[Array, "slopes variants"], weight: PerVariant, pull: PerVariant
) -> tuple[Slopes, Scalar]:
    """The step that solves (Σ weight·xxᵀ) step = Σ pull·x, and its squared length in that matrix."""
    count = len(x)
    if count >= _MAX_FUSED:
        matrix, gradient = (x * weight) @ x.T, x @ pull
    else:
        pairs = list(itertools.combinations_with_replacement(range(count), 2))
        products, pulls = sums(({(i, j): weight * x[i] * x[j] for i, j in pairs}, [pull * row for row in x]))
        matrix = jnp.array([[products[min(i, j), max(i, j)] for j in range(count)] for i in range(count)])
        gradient = jnp.array(pulls)
    unit = jax.lax.rsqrt(jnp.diagonal(matrix))  # The rows may be in any units.
    step = unit * ascent(unit * gradient, -matrix * unit * unit[:, None], jnp.zeros(count, bool))[0]
    return step, jnp.sum(step * gradient)
