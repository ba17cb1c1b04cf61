"""Positive numbers of any size, and their logarithms' derivatives, without taking logarithms."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from mrjax.kernels.base import PerVariant, Scalar
from mrjax.kernels.numerics.special import log

Derivatives = dict[tuple[int, ...], PerVariant]
"""First and second derivatives at each variant, keyed by the numbers of their one or two parameters."""


class Scaled(NamedTuple):
    """``factor``·exp(``exponent``), which neither overflows nor needs a logarithm: those are slow."""

    factor: PerVariant
    exponent: PerVariant

    @property
    def log(self) -> PerVariant:
        return log(self.factor) + self.exponent

    def times(self, other: "Scaled") -> "Scaled":
        return Scaled(self.factor * other.factor, self.exponent + other.exponent)

    def inverse(self) -> "Scaled":
        return Scaled(1 / self.factor, -self.exponent)


class Curve(NamedTuple):
    """A value at each variant, and its logarithm's two derivatives in the variance of the exposure effect."""

    value: Scaled
    slope: PerVariant
    curvature: PerVariant

    def inverse(self) -> "Curve":
        return Curve(self.value.inverse(), -self.slope, -self.curvature)


def blend(share: Scalar, ratio: Scaled) -> tuple[Scaled, PerVariant]:
    """1 − π + π·ratio, and the second term's part of that sum."""
    ratio_leads = ratio.exponent > 0
    lesser = jnp.exp(jnp.where(ratio_leads, -ratio.exponent, ratio.exponent))
    foreground = share * ratio.factor * jnp.where(ratio_leads, 1, lesser)
    total = foreground + (1 - share) * jnp.where(ratio_leads, lesser, 1)
    return Scaled(total, jnp.where(ratio_leads, ratio.exponent, 0)), foreground / total


def blend_derivatives(
    share: Scalar, foreground: PerVariant, first: list[Array], second: dict[tuple[int, int], Array]
) -> Derivatives:
    """The derivatives of a ``blend``'s logarithm in π and in F, from those of its log ratio in F."""
    prior_variance, posterior_variance = share * (1 - share), foreground * (1 - foreground)
    by_share = (foreground - share) / prior_variance
    terms: Derivatives = {(0,): by_share, (0, 0): -(by_share**2)}
    terms |= {(i + 1,): foreground * term for i, term in enumerate(first)}
    terms |= {(0, i + 1): posterior_variance / prior_variance * term for i, term in enumerate(first)}
    return terms | {
        (i + 1, j + 1): foreground * term + posterior_variance * first[i] * first[j]
        for (i, j), term in second.items()
    }
