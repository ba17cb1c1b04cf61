"""Instruments for several exposures as arrays."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrjax.kernels.base import Effects, PerVariant, Scalar

PerExposure = Float[Array, "exposures"]
PerTrait = Float[Array, "traits variants"]


class Traits(NamedTuple):
    """The exposures and then the outcome. ``correlation`` is that of their errors."""

    effect: PerTrait
    se: PerTrait
    correlation: Float[Array, "traits traits"]
    weight: PerVariant

    def residual(self, beta: PerExposure) -> tuple[PerVariant, PerVariant, Array]:
        """e = y − xᵀβ, its variance without τ², and c, the covariance of −e with each exposure."""
        contrast = jnp.append(beta, -1)
        coupling = self.se * (self.correlation @ (contrast[:, None] * self.se))
        return -contrast @ self.effect, contrast @ coupling, coupling[:-1]

    def strength(self, beta: PerExposure, tau2: Scalar) -> tuple[PerVariant, Array]:
        """t, and h = −∂t/∂β: the estimated true effects on the exposures, in the units of t."""
        error, variance, coupling = self.residual(beta)
        scale = jax.lax.rsqrt(variance + tau2)
        return error * scale, (self.effect[:-1] + coupling * error * scale**2) * scale

    def for_regression(self) -> tuple[Effects, Float[Array, "variants others"] | None]:
        """The first exposure with the outcome, and the other exposures' effects if there are any."""
        first = Effects(self.effect[0], self.se[0], self.effect[-1], self.se[-1], self.weight)
        return first, self.effect[1:-1].T if len(self.effect) > 2 else None

    def canonical(self) -> tuple["Traits", Callable[[Array], Array]]:
        """The instruments in an order and orientation that depend on their values alone, and the way back.

        Random draws go to variants by position, so this keeps a seeded result the same for any row order
        and allele coding.
        """
        leading = jnp.take_along_axis(self.effect, jnp.argmax(self.effect != 0, axis=0)[None], axis=0)
        effect = jnp.where(leading < 0, -self.effect, self.effect)
        order = jnp.lexsort((self.se[-1], *effect[::-1], -self.weight))
        ordered = Traits(effect[:, order], self.se[:, order], self.correlation, self.weight[order])
        return ordered, lambda values: jnp.empty_like(values).at[order].set(values)
