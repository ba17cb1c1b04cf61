"""The two meanings of the foreground's share π. Each is a piece that the likelihood calls the same way.

As published, π is a share of the selected variants, and each component is normalised by its own chance of
being selected. With a learned selection, π sets the odds before selection, which grow with the LD score as
they do for rare causal variants. The whole mixture is then normalised once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from mrjax.kernels.apss.scaled import Curve, Derivatives, Scaled, blend, blend_derivatives
from mrjax.kernels.apss.selection.chance import LearnedChance, PowerChance
from mrjax.kernels.base import PerVariant, Scalar

# Odds before selection are scaled so that π is about the selected share at a foreground this large.
_TYPICAL_FOREGROUND = 4.0


class Normaliser(NamedTuple):
    """The mixture's chance of being selected over the background's, by which the density is divided."""

    ratio: Scaled
    foreground: PerVariant
    """The chance that a selected variant is foreground, before its effects are seen."""
    slope: PerVariant
    """The derivative of the foreground's log chance in the variance of the exposure effect."""
    derivatives: Derivatives
    """Of the logarithm of ``ratio``, in π and F."""


class AfterSelection(NamedTuple):
    """π is the share of the selected variants that is foreground."""

    chance: PowerChance

    @property
    def odds(self) -> Scaled:
        """What multiplies each variant's odds of being foreground."""
        return Scaled(jnp.ones(()), jnp.zeros(()))

    @property
    def constant(self) -> Scaled:
        """The factors of the selected density that no parameter changes."""
        return self.chance.observed

    def density_factor(self, variance: PerVariant) -> Curve:
        """What selection multiplies a component's normal density by."""
        return self.chance.inverse_mass(variance)

    def normaliser(self, share: Scalar, variance: PerVariant) -> Normaliser:
        zero = jnp.zeros(())
        return Normaliser(Scaled(jnp.ones(()), zero), jnp.broadcast_to(share, variance.shape), zero, {})


class BeforeSelection(NamedTuple):
    """π and the LD score set the odds of being foreground among all variants."""

    chance: LearnedChance
    shifted_square: PerVariant
    """Half of what the shortfall added to x², which is given back so that it moves y alone."""
    odds: Scaled
    per_mass: Scaled
    """One over the background's chance of being selected."""

    @classmethod
    def of(
        cls,
        chance: LearnedChance,
        shifted_square: PerVariant,
        variance: PerVariant,
        ld_score: PerVariant,
        average: Callable[[PerVariant], Array],
    ) -> "BeforeSelection":
        """For a background whose exposure effects have this ``variance``."""
        masses = jax.vmap(chance.mass)(variance + jnp.array([[0], [_TYPICAL_FOREGROUND]])).value
        background, larger = (Scaled(*(rows[index] for rows in masses)) for index in range(2))
        typical = average(Scaled(ld_score, jnp.zeros(())).times(larger).times(background.inverse()).log)
        return cls(chance, shifted_square, Scaled(ld_score, -typical[0]), background.inverse())

    @property
    def constant(self) -> Scaled:
        return self.per_mass.times(self.chance.observed)

    def density_factor(self, variance: PerVariant) -> Curve:
        exponent = self.shifted_square / variance
        return Curve(
            Scaled(jnp.ones_like(exponent), exponent), -exponent / variance, 2 * exponent / variance**2
        )

    def normaliser(self, share: Scalar, variance: PerVariant) -> Normaliser:
        mass = self.chance.mass(variance)
        ratio, foreground = blend(share, mass.value.times(self.odds.times(self.per_mass)))
        derivatives = blend_derivatives(share, foreground, [mass.slope], {(0, 0): mass.curvature})
        return Normaliser(ratio, foreground, mass.slope, derivatives)


Share = AfterSelection | BeforeSelection
