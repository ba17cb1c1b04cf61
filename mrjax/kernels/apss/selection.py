"""How being selected changes a variant's density: the closed forms, and the model learned from a panel."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jaxtyping import Array, Bool, Float

from mrjax.kernels.base import PerVariant, Scalar, sums

# Beyond this, the incomplete gamma function nears underflow and its asymptotic series takes over.
_FAR_TAIL = 500.0
_NODES = 16


class Scaled(NamedTuple):
    """``factor``·exp(``exponent``), which neither overflows nor needs a logarithm: those are slow."""

    factor: PerVariant
    exponent: PerVariant

    @property
    def log(self) -> PerVariant:
        return jnp.log(self.factor) + self.exponent

    def times(self, other: "Scaled") -> "Scaled":
        return Scaled(self.factor * other.factor, self.exponent + other.exponent)

    def inverse(self) -> "Scaled":
        return Scaled(1 / self.factor, -self.exponent)


class Curve(NamedTuple):
    """A value at each variant, and its logarithm's two derivatives in the variance of the exposure effect."""

    value: Scaled
    slope: PerVariant
    bend: PerVariant


class Selection(NamedTuple):
    """Variants were kept if |z| ≥ ``z_threshold``, with a chance ∝ |z|^κ.

    κ is ``kappa`` if given (slower), else 1 if ``clumped`` and 0 if not.
    """

    z_threshold: Scalar
    clumped: Bool[Array, ""]
    kappa: Scalar | None = None

    @property
    def power(self) -> Scalar:
        return jnp.where(self.clumped, 1.0, 0.0) if self.kappa is None else self.kappa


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


def chance_terms(log_z: Any, log_ld: Any) -> list[Any]:
    """A power of |z|, as for peaks of a smooth field, and a fading term for peaks lost to stronger ones."""
    crowding = 1 / (1 + log_z) ** 4
    return [log_z, log_z * log_ld, crowding, crowding * log_ld]


def shortfall_terms(log_z: Any, log_ld: Any) -> list[Any]:
    return [log_z**0, log_ld, log_z]


def power_term(variance: PerVariant, cut: PerVariant, selection: Selection) -> Curve:
    """The factor 1 / (variance^(κ/2)·Γ(a, u)), a = (κ + 1)/2, u = cut/variance, without its constants."""
    kappa, u = selection.power, cut / variance
    shape = (kappa + 1) / 2
    near, far = jnp.clip(u, 1e-200, _FAR_TAIL), jnp.maximum(u, _FAR_TAIL)
    # ratio = uᵃ·e⁻ᵘ / Γ(a, u), so Γ(a, u)·variance^(κ/2) = cutᵃ·e⁻ᵘ / (ratio·√variance).
    if selection.kappa is None:
        root = jnp.sqrt(near)
        normal = root * jnp.exp(-near) / (math.sqrt(math.pi) * special.erfc(root))
        ratio = jnp.where(selection.clumped, near, normal)
    else:
        ratio = jnp.exp(shape * jnp.log(near) - near - special.gammaln(shape))
        ratio /= special.gammaincc(shape, near)
    series = 1 + (shape - 1) / far * (1 + (shape - 2) / far * (1 + (shape - 3) / far))
    ratio = jnp.where(u < _FAR_TAIL, ratio, far / series)
    slope = -(kappa / 2 + ratio) / variance
    bend = (ratio * (shape - u + ratio) / variance - slope) / variance
    return Curve(Scaled(ratio * jnp.sqrt(variance), u), slope, bend)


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


class Quadrature(NamedTuple):
    """For the chance that a variant is selected: nodes of z²/2 beyond the threshold's, and their weights."""

    beyond: Float[Array, "nodes 1"]
    weight: Float[Array, "nodes variants"]


def quadrature(learned: Learned, ld_score: PerVariant) -> Quadrature:
    """Gauss-Legendre nodes, crowded towards the threshold, where a narrow background has all its mass."""
    nodes, weights = (column[:, None] for column in np.polynomial.legendre.leggauss(_NODES))
    share, span = (nodes + 1) / 2, learned.z_limit - learned.z_threshold
    z = learned.z_threshold + span * share**3
    chance = jnp.exp(learned_effects(learned, z, ld_score)[0])
    return Quadrature((z**2 - learned.z_threshold**2) / 2, 1.5 * span * share**2 * weights * chance)


def learned_mass(variance: PerVariant, error2: PerVariant, cut: PerVariant, rule: Quadrature) -> Curve:
    """∫ chance(z)·exp(−z²·error²/(2·variance)) / √variance over the selected z > 0."""
    precision = error2 / variance
    mass = rule.weight * jnp.exp(-rule.beyond * precision)
    total, first, second = sums([mass, mass * rule.beyond, mass * rule.beyond**2], 0)
    mean = cut / variance + precision * first / total
    spread = precision**2 * (second / total - (first / total) ** 2)
    value = Scaled(total / jnp.sqrt(variance), -cut / variance)
    return Curve(value, (mean - 0.5) / variance, (0.5 - 2 * mean + spread) / variance**2)
