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

# Up to this many held-in rows, every eigenvector is exact. Beyond it the leading ones, with some to spare,
# are carried from one weighting of the genes to the next, which changes them little.
_EXACT_ROWS = 80
_SPARE = 10
_FIRST_POWER_STEPS = 8
_ALTERNATIONS = 3


def _predictors(held_in: Residuals, held_out: Residuals, max_factors: int) -> tuple[Array, Array]:
    """For each number of factors, the linear map that predicts held-out rows from held-in rows.

    Each map is returned as two matrices of ``max_factors`` columns. It is NaN where
    the noise variances degenerate.
    """
    rows, genes = held_in.shape
    width = min(rows, genes) if rows <= _EXACT_ROWS else min(rows, genes, max_factors + _SPARE)
    variance = jnp.mean(held_in**2, 0)

    def refit(subspace: Subspace, noise: PerGene) -> Subspace:
        if width == rows:
            return rayleigh_ritz(held_in, 1 / noise, jnp.eye(rows), width)
        span, _ = jnp.linalg.qr(power_step(held_in, 1 / noise, subspace.projection))
        return rayleigh_ritz(held_in, 1 / noise, span, width)

    spread = jnp.maximum(jnp.var(held_in, 0, ddof=1), 1e-12 * variance)
    first = random_subspace(held_in, width)
    first = jax.lax.fori_loop(
        0, 1 if width == rows else _FIRST_POWER_STEPS, lambda _, subspace: refit(subspace, spread), first
    )

    def with_factors(carried: Subspace, count: Array) -> tuple[Subspace, tuple[Array, Array]]:
        used = jnp.arange(width) < count

        def alternate(index: Array, state: tuple[Subspace, PerGene]) -> tuple[Subspace, PerGene]:
            projection = jnp.where(index == 0, first.projection, state[0].projection)
            noise = jnp.maximum(variance - used @ projection**2 / rows, 1e-12 * variance)
            return refit(state[0], noise), noise

        subspace, noise = jax.lax.fori_loop(0, _ALTERNATIONS, alternate, (carried, variance))
        valid = jnp.log(noise.max()) - jnp.log(noise).mean() <= jnp.log(1e6)
        scores = power_step(held_out, 1 / noise, subspace.projection) * jnp.where(
            used, 1 / subspace.values, 0
        )
        return subspace, (
            jnp.where(valid, scores[:, :max_factors], jnp.nan),
            subspace.vectors[:, :max_factors],
        )

    return jax.lax.scan(with_factors, first, jnp.arange(1, max_factors + 1))[1]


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

    Each gene is first power_step by its ``scale``. A split holds in the last ``held_in_rows`` of its
    ``rows``, and its ``genes``. The held-out genes enter only through their Gram matrix, so a split costs
    the same however many there are.
    """
    require_float64(residuals)
    residuals *= scale
    size, out = len(residuals), len(residuals) - held_in_rows
    gram = residuals @ residuals.T if size <= residuals.shape[1] else None
    row_squares = jnp.einsum("ij,ij->i", residuals, residuals) if gram is None else gram.diagonal()

    def errors(split: tuple[Array, Array]) -> Array:
        order, block = split[0], residuals[:, split[1]]
        scores, vectors = _predictors(block[order[out:]], block[order[:out]], max_factors)
        total = jnp.sum((row_squares - jnp.sum(block**2, 1))[order[:out]])

        placed = jnp.zeros((max_factors, size, max_factors)).at[:, order[out:]].set(vectors)
        whole = residuals @ (residuals.T @ placed) if gram is None else gram @ placed
        products = whole - block @ (block.T @ placed)
        cross = jnp.sum(scores * products[:, order[:out]], (1, 2))
        fitted = jnp.sum((scores.mT @ scores) * (placed.mT @ products), (1, 2))
        return jnp.append(total, total - 2 * cross + fitted)

    return jax.lax.map(errors, (rows, genes))
