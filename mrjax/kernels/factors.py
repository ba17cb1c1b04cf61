"""Factor analysis of a residual matrix whose rows are independent with mean zero.

A column of zeros is a masked gene: it gets no loadings and affects nothing else.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

Residuals = Float[Array, "rows genes"]
PerGene = Float[Array, "genes"]

# A gene's noise variance is held at or above this share of its variance.
VARIANCE_FLOOR = 1e-6
_TOLERANCE = 1e-8
_MAX_STEPS = 3000


class Factors(NamedTuple):
    scores: Float[Array, "rows factors"]
    loadings: Float[Array, "factors genes"]
    noise: PerGene
    converged: Bool[Array, ""]


class Directions(NamedTuple):
    """Orthonormal directions V among the rows, with VᵀE, and the diagonal of VᵀE·D·EᵀV, descending."""

    vectors: Float[Array, "rows directions"]
    projection: Float[Array, "directions genes"]
    values: Float[Array, "directions"]


def leading(residuals: Residuals, precision: PerGene, span: Array, count: int) -> Directions:
    """The best approximations, within the orthonormal ``span``, to leading eigenvectors of E·D·Eᵀ."""
    projection = span.T @ residuals
    values, rotation = jnp.linalg.eigh((projection * precision) @ projection.T)
    rotation = rotation[:, ::-1][:, :count]
    return Directions(span @ rotation, rotation.T @ projection, values[::-1][:count])


def multiplied(residuals: Residuals, precision: PerGene, projection: Array) -> Array:
    """E·D·EᵀV from VᵀE: a step of the power method."""
    return residuals @ (projection * precision).T


def fixed_start(rows: int, count: int) -> Array:
    """Directions in general position, the same on every run."""
    return jnp.asarray(np.random.default_rng(0).standard_normal((rows, count)))


def floored(noise: PerGene, variance: PerGene) -> PerGene:
    """``noise`` held at its floor, and 1 for masked genes."""
    return jnp.where(variance > 0, jnp.maximum(noise, VARIANCE_FLOOR * variance), 1)


def smaller_gram(residuals: Residuals) -> Array:
    """EEᵀ or EᵀE, whichever is smaller. They have the same nonzero eigenvalues."""
    rows, genes = residuals.shape
    return residuals @ residuals.T if rows <= genes else residuals.T @ residuals


@jax.jit
def eigenvalues(residuals: Residuals) -> Array:
    """Those of the genes' covariance matrix, descending."""
    return jnp.linalg.eigvalsh(smaller_gram(residuals))[::-1] / len(residuals)


def principal_components(residuals: Residuals, variance: PerGene, count: int) -> Factors:
    """The leading ``count`` components. ``variance`` is each gene's mean square."""
    rows, genes = residuals.shape
    values, vectors = (part[..., ::-1][..., :count] for part in jnp.linalg.eigh(smaller_gram(residuals)))
    scores = rows**0.5 * (vectors if rows <= genes else residuals @ vectors / jnp.sqrt(values))
    loadings = scores.T / rows @ residuals
    return Factors(scores, loadings, floored(variance - jnp.sum(loadings**2, 0), variance), jnp.array(True))


def maximum_likelihood(residuals: Residuals, variance: PerGene, count: int) -> Factors:
    """Gaussian factor analysis, with a noise variance S for each gene.

    Given S, the best loadings follow from the leading eigenvectors of E·S⁻¹·Eᵀ. Each step improves those
    within the span of the last two iterates and a power step, as LOBPCG does, and then moves S. EM has
    the same fixed points, but crawls where a factor is barely above the noise.
    """
    rows = len(residuals)
    State = tuple[Factors, Array, Array, Array]

    def step(state: State) -> State:
        old, vectors, search, steps = state
        span, _ = jnp.linalg.qr(jnp.hstack([vectors, search]))
        found = leading(residuals, 1 / (rows * old.noise), span, count)
        signal = jnp.maximum(1 - 1 / found.values, 0)
        loadings = found.projection * jnp.sqrt(signal / rows)[:, None]
        # Dividing by one less the leverage keeps a variance that is bound for zero from creeping.
        leverage = (1 / found.values) @ loadings**2 / old.noise
        change = (variance - jnp.sum(loadings**2, 0) - old.noise) / jnp.maximum(1 - leverage, VARIANCE_FLOOR)
        noise = floored((old.noise + change).clip(old.noise / 4, old.noise * 4), variance)
        converged = jnp.abs(noise / old.noise - 1).max() < _TOLERANCE
        new = Factors(found.vectors * jnp.sqrt(rows / signal), loadings, noise, converged)
        search = jnp.hstack([multiplied(residuals, 1 / noise, found.projection), vectors])
        return new, found.vectors, search, steps + 1

    start = fixed_start(rows, 3 * count)
    nothing = Factors(
        jnp.zeros((rows, count)),
        jnp.zeros((count, len(variance))),
        floored(variance, variance),
        jnp.array(False),
    )
    state = nothing, start[:, :count], start[:, count:], jnp.array(0)
    return jax.lax.while_loop(lambda state: ~state[0].converged & (state[3] < _MAX_STEPS), step, state)[0]
