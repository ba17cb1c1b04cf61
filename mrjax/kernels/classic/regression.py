"""Generalised least squares of outcome effects on exposure effects: IVW, Egger and their extensions."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.kernels.base import Effects, Scalar, require_float64
from mrjax.status import Status

# A column or variant is redundant once the others explain all but this share of its variance.
_REDUNDANT = 1e-12


class Fit(NamedTuple):
    """Coefficients in the order intercept (if any), exposure, other exposures; ``q`` is the weighted RSS."""

    beta: Float[Array, "coefficients"]
    se: Float[Array, "coefficients"]
    q: Scalar
    status: Int[Array, ""]


@partial(jax.jit, static_argnames=("intercept", "random_effects"))
def fit(
    data: Effects,
    others: Float[Array, "variants exposures"] | None = None,
    ld: Float[Array, "variants variants"] | None = None,
    *,
    intercept: bool = False,
    random_effects: bool = True,
) -> Fit:
    """Regress ``data.y`` on ``data.x`` and ``others``, with errors correlated as the signed matrix ``ld``."""
    require_float64(data, others, ld)
    # A column of signs is the same as a column of ones after turning every variant to a positive effect.
    signs = [jnp.where(data.x < 0, -1.0, 1.0)] if intercept else []
    columns = jnp.stack([*signs, data.x, *([] if others is None else others.T), data.y])
    columns *= jnp.sqrt(data.weight) / data.se_y
    solved = jnp.array(True)
    if ld is not None:
        used = data.weight > 0
        root = jnp.linalg.cholesky(jnp.where(jnp.outer(used, used), ld, jnp.eye(len(used))))
        columns = jax.scipy.linalg.solve_triangular(root, columns.T, lower=True).T
        solved = jnp.all(jnp.diagonal(root) ** 2 > _REDUNDANT)

    # Gram-Schmidt keeps its accuracy where the normal equations lose it. Each row of `recipe` says how
    # the same row of `columns` is made from the original columns, so the last one ends as (-beta, 1).
    count = len(columns) - 1
    recipe, variance = jnp.eye(count + 1), jnp.zeros(count + 1)
    lengths = jnp.sum(columns**2, axis=1)
    for index in range(count):
        products = jnp.sum(columns * columns[index], axis=1)
        solved &= products[index] > _REDUNDANT * lengths[index]
        variance += recipe[index] ** 2 / products[index]
        share = (products / products[index])[:, None]
        columns, recipe = columns - share * columns[index], recipe - share * recipe[index]

    q, spare = jnp.sum(columns[-1] ** 2), data.weight.sum() - count
    if random_effects:
        variance *= jnp.maximum(1, q / jnp.maximum(spare, 1))
    status = jnp.where(spare < 0, Status.TOO_FEW_INSTRUMENTS, jnp.where(solved, Status.OK, Status.SINGULAR))
    void = jnp.where(status == Status.OK, 0, jnp.nan)
    return Fit(void - recipe[-1, :-1], void + jnp.sqrt(variance[:-1]), void + q, status)
