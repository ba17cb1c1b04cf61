"""CAUSE's likelihood (Morrison et al. 2020): direct effects from a mixture of bivariate normals."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64

PerComponent = Float[Array, "components"]
Table = Float[Array, "components variants"]


class CauseMixture(NamedTuple):
    """Standard deviations of the direct effects, their shares (0 for padding), the errors' correlation."""

    sigma_x: PerComponent
    sigma_y: PerComponent
    share: PerComponent
    rho: Scalar


class Expansion(NamedTuple):
    """A weighted log-likelihood, with its gradient and information in the shares and then ρ."""

    loglik: Scalar
    gradient: Float[Array, "parameters"]
    information: Float[Array, "parameters parameters"]


def _components(
    data: Effects, mixture: CauseMixture, slope: Scalar | float
) -> tuple[Table, PerVariant, Table]:
    """Each component's density over a per-variant scale, the log of that scale, and d log density / dρ."""
    # In terms of x and the residual y − slope·x, which avoids cancellation at steep slopes.
    residual, shared = data.y - slope * data.x, mixture.rho * data.se_x * data.se_y
    var_x = mixture.sigma_x[:, None] ** 2 + data.se_x**2
    var_residual = mixture.sigma_y[:, None] ** 2 + data.se_y**2 + slope * (slope * data.se_x**2 - 2 * shared)
    covariance = shared - slope * data.se_x**2
    inverse = 1 / (var_x * var_residual - covariance**2)
    distance = inverse * (var_residual * data.x**2 - 2 * covariance * data.x * residual + var_x * residual**2)
    distance_used = jnp.where(mixture.share[:, None] > 0, distance, jnp.inf)
    nearest = distance_used.min(axis=0)
    density = jnp.exp((nearest - distance_used) / 2) * jnp.sqrt(inverse)
    by_rho = inverse * (covariance * (1 - distance) + data.x * residual) * data.se_x * data.se_y
    return density, -nearest / 2 - jnp.log(2 * jnp.pi), by_rho


def log_density(data: Effects, mixture: CauseMixture, slope: Scalar | float) -> PerVariant:
    """Each variant's log density if its exposure effect passes to the outcome times ``slope``."""
    density, scale, _ = _components(data, mixture, slope)
    return jnp.log(jnp.sum(mixture.share[:, None] * density, axis=0)) + scale


@jax.jit
def expand(data: Effects, mixture: CauseMixture) -> Expansion:
    """Expand the likelihood with no effect. The scores' outer product is the exact Hessian in the shares."""
    require_float64(data, mixture)
    density, scale, by_rho = _components(data, mixture, 0.0)
    total, root = mixture.share @ density, jnp.sqrt(data.weight)
    scores = jnp.vstack([density, mixture.share @ (density * by_rho)]) * (root / total)
    return Expansion(data.weight @ (jnp.log(total) + scale), scores @ root, scores @ scores.T)
