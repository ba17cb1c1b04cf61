"""β at the likelihood's maximum, and how uncertain the data and the background leave it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrjax.kernels.apss.coordinates import FREE, box, mixture_at
from mrjax.kernels.apss.likelihood import Sample, background_slopes
from mrjax.kernels.base import Scalar
from mrjax.kernels.numerics import newton
from mrjax.kernels.numerics.newton import Taylor, Vector


class PointEstimate(NamedTuple):
    """In the sample's units. ``se`` is from the curvature, and is yet to be multiplied by ``widening``."""

    beta: Scalar
    se: Scalar
    widening: Scalar


def estimate_at(
    sample: Sample, point: Vector, taylor: Taylor, r_f: Scalar, cov: Float[Array, "6 6"] | None
) -> PointEstimate:
    """The estimate at the free maximum. ``cov`` is the background's covariance, if that is to widen it."""
    beta, direction = jax.value_and_grad(_effect)(point, r_f)
    held = newton.blocked(point, taylor.gradient, box(FREE))
    shift, _ = newton.ascent(direction, taylor.hessian, held)
    se = jnp.sqrt(jnp.sum(shift * direction))
    return PointEstimate(beta, se, jnp.ones(()) if cov is None else _widening(sample, cov, point, shift / se))


def _effect(point: Vector, r_f: Scalar) -> Scalar:
    """β at a free point. The data fix only F, so r_f shifts β by a closed form."""
    (_, sigma, slope, _), tau2 = jnp.sinh(point), jnp.expm1(point[3])
    return (slope - r_f * jnp.sign(sigma) * jnp.sqrt((tau2 + 1e-60) / (1 - r_f**2))) / sigma


def _widening(sample: Sample, cov: Float[Array, "6 6"], point: Vector, one_se: Vector) -> Scalar:
    """√(1 + J·W·Jᵀ/se²), with J the derivative of β in the background and W its covariance.

    J/se is how the likelihood's slope in the background changes along ``one_se``.
    """
    length = 1e-4 / jnp.maximum(1, jnp.abs(one_se).max())
    either_side = point + length * jnp.outer(jnp.array([-1, 1]), one_se)
    before, after = background_slopes(sample, jax.vmap(mixture_at, (0, None))(either_side, FREE))
    response = (after - before) / (2 * length)
    # Without a foreground there is no direction for β, and nothing to widen.
    return jnp.sqrt(1 + jnp.nan_to_num(jnp.sum(cov * jnp.outer(response, response))))
