"""Instruments for several exposures as arrays, and the small linear algebra that their estimators share."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrjax.kernels.base import Effects, PerVariant, Scalar, sums
from mrjax.kernels.numerics.newton import ascent

PerExposure = Float[Array, "exposures"]
PerTrait = Float[Array, "traits variants"]

# Up to this many rows, sums of products are fastest in one fused pass. Beyond, that takes long to compile.
_MOST_FUSED = 6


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


def residuals(rows: PerTrait, beta: PerExposure) -> PerVariant:
    """The last row, less the others times ``beta``."""
    if len(rows) > _MOST_FUSED:
        return rows[-1] - beta @ rows[:-1]
    return rows[-1] - sum(slope * row for slope, row in zip(beta, rows[:-1], strict=True))


def weighted_step(
    x: Float[Array, "exposures variants"], weight: PerVariant, pull: PerVariant
) -> tuple[PerExposure, Scalar]:
    """The step that solves (Σ weight·xxᵀ) step = Σ pull·x, and its squared length in that matrix."""
    count = len(x)
    if count >= _MOST_FUSED:
        matrix, gradient = (x * weight) @ x.T, x @ pull
    else:
        pairs = list(itertools.combinations_with_replacement(range(count), 2))
        products, pulls = sums(({(i, j): weight * x[i] * x[j] for i, j in pairs}, [pull * row for row in x]))
        matrix = jnp.array([[products[min(i, j), max(i, j)] for j in range(count)] for i in range(count)])
        gradient = jnp.array(pulls)
    unit = jax.lax.rsqrt(jnp.diagonal(matrix))  # The exposures may be in any units.
    step = unit * ascent(unit * gradient, -matrix * unit * unit[:, None], jnp.zeros(count, bool))[0]
    return step, jnp.sum(step * gradient)
