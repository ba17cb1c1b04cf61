"""Empirical-Bayes shrinkage of instrument strength: γ/s follows a mixture of two centred normals."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrjax.kernels.base import PerVariant, Scalar
from mrjax.kernels.numerics.newton import Box, Taylor, Vector, maximise

# The first component's share, then both variances as multiples of the mean excess of z².
_STARTS = ((0.5, 0.3, 2.0), (0.9, 0.5, 6.0), (0.98, 0.7, 20.0), (0.1, 0.01, 1.0))
_MIN_SHARE, _MIN_VARIANCE = 0.01, 1e-4


class Prior(NamedTuple):
    """``share`` belongs to the first of the two ``variance``s."""

    share: Scalar
    variance: Float[Array, "2"]
    loglik: Scalar

    def shrink(self, z: Array, noise: Array) -> tuple[Array, Array]:
        """The posterior mean of a strength seen as ``z`` with variance ``noise``, and its slope in z."""
        first, second = (1 / (variance + noise) for variance in self.variance)
        odds = (1 - self.share) / self.share * jnp.sqrt(second / first)
        in_first = jax.nn.sigmoid(z**2 * (second - first) / 2 - jnp.log(odds))
        kept = 1 - noise * (in_first * first + (1 - in_first) * second)
        return z * kept, kept + noise * in_first * (1 - in_first) * (z * (first - second)) ** 2


def fit_prior(z: PerVariant, weight: PerVariant) -> Prior:
    """Maximum likelihood from the exposure's z-scores: the best of four fixed starts."""

    def loglik(point: Vector) -> Taylor:
        """In the share and the logs of both components' total variances."""
        share, log_variance = jnp.array([[point[0]], [1 - point[0]]]), point[1:, None]
        scaled = z**2 * jnp.exp(-log_variance)
        joint = jnp.log(share) - (log_variance + scaled + math.log(2 * math.pi)) / 2
        density = jnp.logaddexp(joint[0], joint[1])
        member, slope = jnp.exp(joint - density), (scaled - 1) / 2
        score = jnp.vstack([member[0] / share[0] - member[1] / share[1], member * slope])
        gradient = score @ weight
        mixed = gradient[1:] / share[:, 0] * jnp.array([1, -1])
        hessian = jnp.diag(jnp.append(0, (member * (slope**2 - scaled / 2)) @ weight))
        hessian = hessian.at[0, 1:].set(mixed).at[1:, 0].set(mixed)
        return Taylor(density @ weight, gradient, hessian - (score * weight) @ score.T)

    least = math.log1p(_MIN_VARIANCE)
    box = Box(jnp.array([_MIN_SHARE, least, least]), jnp.array([1 - _MIN_SHARE, jnp.inf, jnp.inf]))
    excess = jnp.maximum(jnp.average(z**2, weights=weight) - 1, 0.1)
    starts = jnp.array(_STARTS)
    starts = starts.at[:, 1:].set(jnp.log1p(excess * starts[:, 1:]))
    found = jax.lax.map(lambda start: maximise(loglik, start, box), starts)
    point = found.point[jnp.argmax(found.taylor.value)]
    return Prior(point[0], jnp.expm1(point[1:]), found.taylor.value.max())
