"""Factor analysis of a residual matrix whose rows are independent with mean zero.

A column of zeros is a masked gene: it gets no loadings and affects nothing else.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mrjax.kernels.base import on_cpu

Residuals = Float[Array, "rows genes"]
PerGene = Float[Array, "genes"]

# A gene's noise variance is held at or above this share of its variance.
VARIANCE_FLOOR = 1e-6
# The last step must change every noise variance by less than this share.
_TOLERANCE = 1e-6
_MAX_STEPS = 2000


class FactorModel(NamedTuple):
    """Residuals are ``scores @ loadings`` plus independent noise, whose variance by gene is ``noise``."""

    scores: Float[Array, "rows factors"]
    loadings: Float[Array, "factors genes"]
    noise: PerGene
    converged: Bool[Array, ""]


class Subspace(NamedTuple):
    """Approximate leading eigenvectors V of E·D·Eᵀ, for residuals E and a diagonal D of precisions.

    ``projection`` is VᵀE, and ``values`` are the eigenvalues, largest first.
    """

    vectors: Float[Array, "rows directions"]
    projection: Float[Array, "directions genes"]
    values: Float[Array, "directions"]


def _transposed(small: Array) -> Array:
    """A real transpose. Folded into the product that follows, it would halve its speed on a CPU."""
    return on_cpu(jax.lax.optimization_barrier, small.T)


def rayleigh_ritz(residuals: Residuals, precision: PerGene, span: Array | None, count: int) -> Subspace:
    """The leading eigenvectors of E·D·Eᵀ, or their best approximations within an orthonormal ``span``."""
    projection = residuals if span is None else _transposed(span) @ residuals
    values, rotation = jnp.linalg.eigh((projection * precision) @ projection.T)
    rotation = rotation[:, ::-1][:, :count]
    vectors = rotation if span is None else span @ rotation
    return Subspace(vectors, _transposed(rotation) @ projection, values[::-1][:count])


def power_step(residuals: Residuals, precision: PerGene, projection: Array) -> Array:
    """E·D·EᵀV from VᵀE: a step of the power method."""
    return residuals @ (projection * precision).T


def random_subspace(residuals: Residuals, count: int) -> Subspace:
    """A start for the power method: in general position, not orthonormal, and the same on every run."""
    vectors = jnp.asarray(np.random.default_rng(0).standard_normal((count, len(residuals))))
    return Subspace(vectors.T, vectors @ residuals, jnp.ones(count))


def apply_floor(noise: PerGene, variance: PerGene) -> PerGene:
    """Raise noise variances to ``VARIANCE_FLOOR`` of the gene's variance. Masked genes get 1."""
    return jnp.where(variance > 0, jnp.maximum(noise, VARIANCE_FLOOR * variance), 1)


def smaller_gram(residuals: Residuals) -> Array:
    """EEᵀ or EᵀE, whichever is smaller. They have the same nonzero eigenvalues."""
    rows, genes = residuals.shape
    return residuals @ residuals.T if rows <= genes else residuals.T @ residuals


@jax.jit
def eigenvalues(residuals: Residuals) -> Array:
    """The eigenvalues of the genes' covariance matrix, largest first."""
    return jnp.linalg.eigvalsh(smaller_gram(residuals))[::-1] / len(residuals)


def principal_components(residuals: Residuals, variance: PerGene, count: int) -> FactorModel:
    """The leading ``count`` components. ``variance`` is each gene's mean square."""
    rows, genes = residuals.shape
    values, vectors = (part[..., ::-1][..., :count] for part in jnp.linalg.eigh(smaller_gram(residuals)))
    scores = rows**0.5 * (vectors if rows <= genes else residuals @ vectors / jnp.sqrt(values))
    loadings = scores.T / rows @ residuals
    return FactorModel(
        scores, loadings, apply_floor(variance - jnp.sum(loadings**2, 0), variance), jnp.array(True)
    )


class _AscentState(NamedTuple):
    """The state of ``maximum_likelihood``.

    ``trial`` holds the noise variances that the next step starts from. ``run`` counts the consecutive steps
    in one direction, which sets the momentum.
    """

    factors: FactorModel
    subspace: Subspace
    previous: Array
    trial: PerGene
    run: Array
    steps: Array


def maximum_likelihood(residuals: Residuals, variance: PerGene, count: int) -> FactorModel:
    """Gaussian factor analysis, with a noise variance S for each gene.

    Given S, the best loadings follow from the leading eigenvectors of E·S⁻¹·Eᵀ. Each step improves those
    within the span of the last two iterates and a power step, as LOBPCG does, and then moves S, with
    Nesterov's momentum. EM has the same fixed points, but crawls where a factor is barely above the noise.
    """
    rows = len(residuals)

    def step(old: _AscentState) -> _AscentState:
        precision = 1 / (rows * old.trial)
        search = [
            old.subspace.vectors,
            power_step(residuals, precision, old.subspace.projection),
            old.previous,
        ]
        subspace = rayleigh_ritz(residuals, precision, jnp.linalg.qr(jnp.hstack(search))[0], count)
        signal = jnp.maximum(1 - 1 / subspace.values, 0)
        loadings = subspace.projection * jnp.sqrt(signal / rows)[:, None]
        explained, leverage = jnp.stack([jnp.ones(count), 1 / subspace.values]) @ loadings**2

        # EM is slow for a variance that tends to 0. Dividing its step by 1 − leverage speeds it up.
        plain = variance - explained
        noise = old.trial + (plain - old.trial) / jnp.maximum(1 - leverage / old.trial, VARIANCE_FLOOR)
        noise = noise.clip(jnp.minimum(plain, old.trial / 4), jnp.maximum(plain, old.trial * 4))
        noise = apply_floor(noise, variance)

        move, velocity = jnp.log(noise / old.trial), jnp.log(noise / old.factors.noise)
        largest = jnp.abs(move).max()
        run = jnp.where((move @ velocity > 0) & (largest < 0.1), old.run + 1, 0)
        trial = apply_floor(noise * jnp.exp(jnp.maximum(run - 1, 0) / (run + 2) * velocity), variance)
        factors = FactorModel(
            subspace.vectors * jnp.sqrt(rows / signal), loadings, noise, largest < _TOLERANCE
        )
        return _AscentState(factors, subspace, old.subspace.vectors, trial, run, old.steps + 1)

    # Starting from each gene's whole variance makes the fit independent of the genes' units.
    noise, zero = apply_floor(variance, variance), jnp.array(0)
    subspace = random_subspace(residuals, count)
    nothing = FactorModel(subspace.vectors, subspace.projection, noise, jnp.array(False))
    start = _AscentState(nothing, subspace, subspace.vectors[::-1], noise, zero, zero)
    return jax.lax.while_loop(lambda at: ~at.factors.converged & (at.steps < _MAX_STEPS), step, start).factors
