"""How the instruments were selected: by a threshold and a power of |z|, or as learned from a panel.

A selection model says three things: whether the foreground grows with the LD score (``foreground_scale``),
each variant's chance of being selected (``at_variants``), and what the share π means (``share_model``).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mrjax.kernels.apss.scaled import Scaled
from mrjax.kernels.apss.selection.chance import LearnedChance, PowerChance
from mrjax.kernels.apss.selection.shares import AfterSelection, BeforeSelection
from mrjax.kernels.base import PerVariant, Scalar

_NODES = 16


class Selection(NamedTuple):
    """Variants were kept if |z| ≥ ``z_threshold``, with a chance ∝ |z|^κ.

    κ is ``kappa`` if given (slower), else 1 if ``clumped`` and 0 if not.
    """

    z_threshold: Scalar
    clumped: Bool[Array, ""]
    kappa: Scalar | None = None

    def foreground_scale(self, ld_score: PerVariant) -> PerVariant:
        return ld_score

    def at_variants(self, x: PerVariant, error: PerVariant, ld_score: PerVariant) -> PowerChance:
        """The chance of selection for exposure effects ``x`` with these standard errors."""
        kappa = jnp.where(self.clumped, 1.0, 0.0) if self.kappa is None else self.kappa
        cut = _cut(self.z_threshold, error)
        observed = Scaled(jax.lax.rsqrt(cut), kappa / 2 * jnp.log(jnp.maximum(x**2, 1e-300) / (2 * cut)))
        return PowerChance(jnp.sqrt(cut), observed, self.clumped, self.kappa)

    def share_model(self, chance: Any, *_: Any) -> AfterSelection:
        return AfterSelection(chance)


class Learned(NamedTuple):
    """What clumping does on one panel, for variants with ``z_threshold`` ≤ |z| < ``z_limit``.

    A variant becomes an index with a chance whose logarithm is ``chance`` times ``chance_terms``. Noise makes
    sharper peaks than polygenic signal does, so an index's polygenic part also falls short of its usual
    expectation given z, by its variance times ``shortfall`` times ``shortfall_terms``. Both are held
    constant outside the |z| and the LD scores that they were learned on.
    """

    z_threshold: Scalar
    z_limit: Scalar
    z_range: Float[Array, "2"]
    ld_range: Float[Array, "2"]
    chance: Float[Array, "4"]
    shortfall: Float[Array, "3"]

    def foreground_scale(self, ld_score: PerVariant) -> PerVariant:
        return jnp.ones_like(ld_score)

    def at_variants(self, x: PerVariant, error: PerVariant, ld_score: PerVariant) -> LearnedChance:
        """Its Gauss-Legendre nodes crowd towards the threshold, where a background has its mass."""
        log_chance, shortfall = learned_effects(self, jnp.abs(x) / error, ld_score)
        nodes, weights = (column[:, None] for column in np.polynomial.legendre.leggauss(_NODES))
        share, span = (nodes + 1) / 2, self.z_limit - self.z_threshold
        z = self.z_threshold + span * share**3
        return LearnedChance(
            _cut(self.z_threshold, error),
            Scaled(1 / (math.sqrt(2) * error), log_chance),
            shortfall * jnp.sign(x),
            error**2,
            (z**2 - self.z_threshold**2) / 2,
            1.5 * span * share**2 * weights * jnp.exp(learned_effects(self, z, ld_score)[0]),
        )

    def share_model(
        self,
        chance: Any,
        shifted_square: PerVariant,
        variance: PerVariant,
        ld_score: PerVariant,
        average: Callable[[PerVariant], Array],
    ) -> BeforeSelection:
        return BeforeSelection.of(chance, shifted_square, variance, ld_score, average)


def _cut(z_threshold: Scalar, error: PerVariant) -> PerVariant:
    """With no threshold, a negligible one keeps the logarithms finite."""
    return (jnp.maximum(z_threshold, 1e-20) * error) ** 2 / 2


def chance_terms(log_z: Any, log_ld: Any) -> list[Any]:
    """A power of |z|, as for peaks of a smooth field, and a fading term for peaks lost to stronger ones."""
    crowding = 1 / (1 + log_z) ** 4
    return [log_z, log_z * log_ld, crowding, crowding * log_ld]


def shortfall_terms(log_z: Any, log_ld: Any) -> list[Any]:
    return [log_z**0, log_ld, log_z]


def learned_effects(learned: Learned, z: Array, ld_score: PerVariant) -> tuple[Array, Array]:
    """The log chance of being an index, and the shortfall per unit of variance, at |z|."""
    log_z = jnp.log(jnp.clip(z, *learned.z_range) / learned.z_range[0])
    log_ld = jnp.log(jnp.clip(ld_score, *learned.ld_range))

    def weighed(weights: Array, terms: list[Array]) -> Array:
        return sum((weight * term for weight, term in zip(weights, terms, strict=True)), jnp.zeros(()))

    return (
        weighed(learned.chance, chance_terms(log_z, log_ld)),
        weighed(learned.shortfall, shortfall_terms(log_z, log_ld)),
    )
