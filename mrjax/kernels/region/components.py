"""The leading eigenvectors of a symmetric matrix, by Lanczos's method where few are needed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mrjax.kernels.base import Scalar

Vector = Float[Array, "size"]
Matrix = Float[Array, "size size"]
Columns = Float[Array, "size components"]


def with_leading(matrix: Matrix, start: Vector, share: Scalar, use: Callable[[Columns], Any]) -> Any:
    """``use(vectors)``, for the fewest eigenvectors that hold this ``share`` of the squared eigenvalues.

    Their number is not known while tracing, so ``use`` is traced for several widths. It gets columns of
    zeros after the vectors, and must return the same shapes for every width. The search begins at ``start``.
    """
    wanted, size = share * jnp.sum(matrix**2), len(matrix)

    def attempt(lengths: list[int]) -> Any:
        if not lengths:
            values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
            return use(vectors[:, ::-1] * _needed(values[::-1], wanted))
        vectors, is_complete = _lanczos(matrix, start, wanted, lengths[0])
        return jax.lax.cond(is_complete, lambda: use(vectors), lambda: attempt(lengths[1:]))

    first = max(56, size // 28)
    return attempt([length for length in (first, 5 * first // 2) if 2 * length < size])


def _needed(values: Array, wanted: Scalar) -> Bool[Array, "components"]:
    """Which of the eigenvalues, largest first, it takes to reach the ``wanted`` sum of squares."""
    return (jnp.cumsum(values**2) - values**2 < wanted) & (values > 1e-10 * values[0])


def _lanczos(matrix: Matrix, start: Vector, wanted: Scalar, steps: int) -> tuple[Columns, Bool[Array, ""]]:
    """The needed eigenvectors from so many ``steps``, and whether they are all there and accurate."""

    def step(index: Array, state: tuple[Array, Array, Vector, Scalar]) -> tuple[Array, Array, Vector, Scalar]:
        basis, projected, vector, length = state
        vector = jnp.where(length > 1e-12 * jnp.sqrt(wanted), vector / length, 0)
        basis, vector = basis.at[index].set(vector), matrix @ vector
        coefficients = basis @ vector
        vector -= coefficients @ basis
        vector -= (basis @ vector) @ basis  # A second pass removes what rounding left of the earlier vectors.
        return basis, projected.at[index].set(coefficients), vector, jnp.linalg.norm(vector)

    first = start / jnp.linalg.norm(start) * jnp.sqrt(wanted)
    empty = jnp.zeros((steps, len(matrix))), jnp.zeros((steps, steps))
    basis, projected, _, length = jax.lax.fori_loop(0, steps, step, (*empty, first, jnp.sqrt(wanted)))
    values, vectors = jnp.linalg.eigh(projected, UPLO="L", symmetrize_input=False)
    values, vectors = values[::-1], vectors[:, ::-1]
    needed = _needed(values, wanted)
    is_accurate = jnp.all(~needed | (length * jnp.abs(vectors[-1]) <= 1e-7 * values))
    return basis.T @ (vectors * needed), is_accurate & (jnp.sum(needed * values**2) >= wanted)
