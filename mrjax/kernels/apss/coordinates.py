"""Coordinates in which the likelihood is easy to climb and its boundaries are plain bounds.

With β free, F is any covariance, and the point is (log π, asinh σ, asinh(F_xy/σ), log1p τ²) at r_f = 0.
With β held it is (log π, log1p w(σ), β, log1p w(τ)), where w(s) = s² + |r_f|·s. The likelihood has a
finite, non-zero slope in w at 0, so a solver neither sticks there (as in s) nor sees a cusp (as in s²).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from mrjax.kernels.apss.likelihood import Mixture, Sample, expand
from mrjax.kernels.base import Scalar
from mrjax.kernels.newton import Box, Taylor, Vector

LEAST_SHARE = 1e-4
_LARGEST = 40.0


class Hypothesis(NamedTuple):
    """β is ``free`` or held at ``beta``; ``silent`` also holds σ at 0, which leaves β without meaning."""

    free: Bool[Array, ""]
    silent: Bool[Array, ""]
    beta: Scalar
    r_f: Scalar


def box(hypothesis: Hypothesis) -> Box:
    free, silent, beta, _ = hypothesis
    lower = [math.log(LEAST_SHARE), jnp.where(free, -_LARGEST, 0), jnp.where(free, -_LARGEST, beta), 0]
    upper = [
        math.log1p(-LEAST_SHARE),
        jnp.where(silent, 0, _LARGEST),
        jnp.where(free, _LARGEST, beta),
        _LARGEST,
    ]
    return Box(jnp.array(lower), jnp.array(upper))


def mixture_at(point: Vector, hypothesis: Hypothesis) -> Mixture:
    free, beta = hypothesis.free, point[2]
    r_f = jnp.where(free, 0, hypothesis.r_f)
    grown = jnp.exp(point.at[2].multiply(free))
    sinh, w = (grown - 1 / grown) / 2, grown - 1
    root = 2 * w / (jnp.abs(r_f) + jnp.sqrt(r_f**2 + 4 * jnp.where(w > 0, w, 0) + 1e-60))
    sigma2, tau2 = w[1] - jnp.abs(r_f) * root[1], w[3] - jnp.abs(r_f) * root[3]
    covariance = r_f * root[1] * root[3]
    return Mixture(
        grown[0],
        jnp.where(free, sinh[1] ** 2, sigma2),
        jnp.where(free, sinh[1] * sinh[2], beta * sigma2 + covariance),
        jnp.where(free, sinh[2] ** 2, beta**2 * sigma2 + 2 * beta * covariance) + tau2,
    )


def point_near(mixture: Mixture, hypothesis: Hypothesis) -> Vector:
    """The mixture's coordinates if the hypothesis allows it, and otherwise those of a similar mixture."""
    share, xx, xy, yy = mixture
    beta, r_f = hypothesis.beta, jnp.abs(hypothesis.r_f)
    sigma = jnp.sqrt(jnp.maximum(xx, 1e-300))
    free = [jnp.arcsinh(sigma), jnp.arcsinh(xy / sigma), jnp.log1p(jnp.maximum(yy - (xy / sigma) ** 2, 0))]

    # Far from the mixture's own slope, keep F's size, not its variance of x.
    sigma2 = jnp.clip(xx, 0, (xx + yy) / ((1 + beta**2) * (1 - r_f**2)))
    tau2 = jnp.clip(yy - 2 * beta * xy + beta**2 * xx, 0, yy / (1 - r_f**2))
    held = [jnp.log1p(sigma2 + r_f * jnp.sqrt(sigma2)), beta, jnp.log1p(tau2 + r_f * jnp.sqrt(tau2))]
    rest = jnp.where(hypothesis.free, jnp.array(free), jnp.array(held))
    return jnp.clip(jnp.append(jnp.log(share), rest), *box(hypothesis))


def objective(point: Vector, sample: Sample, hypothesis: Hypothesis) -> Taylor:
    """The likelihood's expansion in these coordinates, by the chain rule."""

    def numbers(point: Vector) -> tuple[Vector, Vector]:
        values = jnp.array(mixture_at(point, hypothesis))
        return values, values

    def slopes(point: Vector) -> tuple[Array, tuple[Array, Vector]]:
        jacobian, values = jax.jacfwd(numbers, has_aux=True)(point)
        return jacobian, (jacobian, values)

    second, (first, values) = jax.jacfwd(slopes, has_aux=True)(point)
    value, gradient, hessian = expand(sample, Mixture(*values))
    return Taylor(value, gradient @ first, first.T @ hessian @ first + jnp.tensordot(gradient, second, 1))
