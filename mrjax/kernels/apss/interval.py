"""Newton steps, within a bracket, towards one end of the profile-likelihood interval."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from mrjax.kernels.apss.estimate import PointEstimate
from mrjax.kernels.base import Scalar
from mrjax.normal import Z95


class Bracket(NamedTuple):
    """Distances from the estimate: the next to try, the farthest inside and the nearest outside."""

    trial: Scalar
    inside: Scalar
    outside: Scalar


def excess(estimate: PointEstimate, drop: Scalar) -> Scalar:
    """How far a ``drop`` in log-likelihood from the maximum goes beyond that at the interval's ends."""
    return drop - (Z95 * estimate.widening) ** 2 / 2


def first_bracket(estimate: PointEstimate, drop_at_zero: Scalar, side: Scalar) -> Bracket:
    """On one ``side`` (±1). The test has placed β = 0 inside or outside, and the interval must agree."""
    beta, se, widening = estimate
    towards_zero, holds_zero = side * beta < 0, excess(estimate, drop_at_zero) <= 0
    inside = jnp.where(towards_zero & holds_zero, jnp.abs(beta), 0)
    outside = jnp.where(towards_zero & ~holds_zero, jnp.abs(beta), jnp.inf)
    guess = jnp.clip(jnp.nan_to_num(Z95 * widening * se, nan=1.0), 1e-6, 1e3)
    trial = jnp.where(guess < outside, jnp.maximum(guess, 1.05 * inside), 0.95 * outside)
    return Bracket(trial, inside, outside)


def narrowed(
    bracket: Bracket, estimate: PointEstimate, drop: Scalar, slope: Scalar
) -> tuple[Bracket, Bool[Array, ""]]:
    """The next bracket and whether it has settled, from the profile's drop and outward slope at the trial."""
    root, reach = jnp.sqrt(2 * jnp.maximum(drop, 0)), Z95 * estimate.widening
    inside = jnp.where(root < reach, bracket.trial, bracket.inside)
    outside = jnp.where(root < reach, bracket.outside, bracket.trial)
    trial = bracket.trial - (reach - root) * root / slope
    usable = (root > 0) & (trial >= inside) & (trial <= jnp.minimum(outside, 8 * bracket.trial))
    trial = jnp.where(usable, trial, jnp.minimum((inside + outside) / 2, 8 * bracket.trial))
    settled = jnp.abs(trial - bracket.trial) < jnp.where(usable, 1e-4, 1e-9) * trial
    return Bracket(trial, inside, outside), settled
