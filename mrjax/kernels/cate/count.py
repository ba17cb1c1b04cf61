"""Bi-cross-validation of the number of factors (Owen and Wang 2016)."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.kernels.base import require_float64
from mrjax.kernels.cate.factors import (
    PerGene,
    Residuals,
    Subspace,
    power_step,
    random_subspace,
    rayleigh_ritz,
)

# Up to this many held-in rows, every eigenvector is exact. Beyond it they are sought among the leading
# directions, with some to spare, of one fit. With more rows, the other fits' weights differ less from its.
_EXACT_ROWS, _SPARE = 80, 20
# That fit weights the genes anew after each round of so many steps of the power method.
_ROUNDS, _POWER_STEPS = 3, 2
_ALTERNATIONS = 3


def _noise(variance: PerGene, projection: Array, rows: int, count: Array | int) -> PerGene:
    """What the first ``count`` directions leave of each gene's variance."""
    explained = (jnp.arange(len(projection)) < count) @ projection**2 / rows
    return jnp.maximum(variance - explained, 1e-12 * variance)


def _leading(held_in: Residuals, variance: PerGene, max_factors: int) -> tuple[Array, Array]:
    """An orthonormal basis that holds the factors of every fit, and the rows in that basis."""
    rows, width = len(held_in), min(*held_in.shape, max_factors + _SPARE)
    if rows <= max(_EXACT_ROWS, width):
        return jnp.eye(rows), held_in

    def step(index: Array, state: tuple[Subspace, PerGene]) -> tuple[Subspace, PerGene]:
        subspace, noise = state
        span, _ = jnp.linalg.qr(power_step(held_in, 1 / noise, subspace.projection))
        subspace = rayleigh_ritz(held_in, 1 / noise, span, width)
        renewed = _noise(variance, subspace.projection, rows, max_factors)
        return subspace, jnp.where((index + 1) % _POWER_STEPS == 0, renewed, noise)

    start = random_subspace(held_in, width), variance
    return jax.lax.fori_loop(0, _ROUNDS * _POWER_STEPS, step, start)[0][:2]


def _predictors(held_in: Residuals, held_out: Residuals, max_factors: int) -> tuple[Array, Array, Array]:
    """For each number of factors, the linear map that predicts held-out rows from held-in rows.

    The maps are ``scores @ vectors.mT @ basis.T``, and are NaN where the noise variances degenerate.
    """
    variance = jnp.mean(held_in**2, 0)
    basis, reduced = _leading(held_in, variance, max_factors)

    def refit(noise: PerGene) -> Subspace:
        return rayleigh_ritz(reduced, 1 / noise, None, max_factors)

    spread = jnp.maximum(jnp.var(held_in, 0, ddof=1), 1e-12 * variance)
    first = refit(spread)

    def with_factors(count: Array) -> tuple[Array, Array]:
        def alternate(_: Array, state: tuple[Subspace, PerGene]) -> tuple[Subspace, PerGene]:
            noise = _noise(variance, state[0].projection, len(held_in), count)
            return refit(noise), noise

        subspace, noise = jax.lax.fori_loop(0, _ALTERNATIONS, alternate, (first, spread))
        valid = jnp.log(noise.max()) - jnp.log(noise).mean() <= jnp.log(1e6)
        inverse = jnp.where(jnp.arange(max_factors) < count, 1 / subspace.values, 0)
        scores = power_step(held_out, 1 / noise, subspace.projection) * inverse
        return jnp.where(valid, scores, jnp.nan), subspace.vectors

    scores, vectors = jax.lax.map(with_factors, jnp.arange(1, max_factors + 1))
    return scores, vectors, basis


@partial(jax.jit, static_argnames=("held_in_rows", "max_factors"))
def bcv_errors(
    residuals: Residuals,
    scale: PerGene,
    rows: Int[Array, "repeats rows"],
    genes: Int[Array, "repeats held_in_genes"],
    *,
    held_in_rows: int,
    max_factors: int,
) -> Float[Array, "repeats counts"]:
    """Each split's sum of squared prediction errors with 0 to ``max_factors`` factors; NaN if invalid.

    Each gene is first multiplied by its ``scale``. A split holds in the last ``held_in_rows`` of its
    ``rows``, and its ``genes``. The held-out genes enter only through products with their Gram matrix,
    which is formed only if that is less work than multiplying by them in every split.
    """
    require_float64(residuals)
    residuals *= scale
    size, out = len(residuals), len(residuals) - held_in_rows
    few_rows = size <= min(residuals.shape[1], 2 * len(rows) * (max_factors + _SPARE))
    gram = residuals @ residuals.T if few_rows else None
    row_squares = jnp.einsum("ij,ij->i", residuals, residuals) if gram is None else gram.diagonal()

    def errors(split: tuple[Array, Array]) -> Array:
        order, block = split[0], residuals[:, split[1]]
        scores, vectors, basis = _predictors(block[order[out:]], block[order[:out]], max_factors)
        total = jnp.sum((row_squares - jnp.sum(block**2, 1))[order[:out]])

        placed = jnp.zeros((size, basis.shape[1])).at[order[out:]].set(basis)
        whole = residuals @ (placed.T @ residuals).T if gram is None else gram @ placed
        products = whole - block @ (placed.T @ block).T
        cross = jnp.sum(scores * (products[order[:out]] @ vectors), (1, 2))
        fitted = jnp.sum((scores.mT @ scores) * (vectors.mT @ (placed.T @ products) @ vectors), (1, 2))
        return jnp.append(total, total - 2 * cross + fitted)

    return jax.lax.map(errors, (rows, genes))
