"""The chance that a variant is selected: in closed form for a power of |z|, and by quadrature if learned."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, Bool, Float

from mrjax.kernels.apss.scaled import Curve, Scaled
from mrjax.kernels.base import PerVariant, Scalar, sums
from mrjax.kernels.numerics.special import hazard

# Beyond this, the incomplete gamma function nears underflow and its asymptotic series takes over.
_FAR_TAIL = 500.0


class PowerChance(NamedTuple):
    """A chance ∝ |z|^κ beyond a threshold, at each variant of a table."""

    root_cut: PerVariant
    """The threshold on the exposure effect, over √2."""
    observed: Scaled
    """The chance at the variant's own z, in the units of ``mass``."""
    clumped: Bool[Array, ""]
    kappa: Scalar | None

    @property
    def cut(self) -> PerVariant:
        return self.root_cut**2

    @property
    def shortfall(self) -> Scalar:
        return jnp.zeros(())

    def mass(self, variance: PerVariant) -> Curve:
        """The chance of being selected for a normal effect of this variance, without its constants."""
        return self.inverse_mass(variance).inverse()

    def inverse_mass(self, variance: PerVariant) -> Curve:
        """cutᵃ / (variance^(κ/2)·Γ(a, u)), with a = (κ + 1)/2 and u = cut/variance."""
        kappa = jnp.where(self.clumped, 1.0, 0.0) if self.kappa is None else self.kappa
        per_sd = jax.lax.rsqrt(variance)
        root, precision = self.root_cut * per_sd, per_sd**2
        shape, u = (kappa + 1) / 2, root**2
        # ratio = uᵃ·e⁻ᵘ / Γ(a, u), so Γ(a, u)·variance^(κ/2) = cutᵃ·e⁻ᵘ / (ratio·√variance).
        if self.kappa is None:
            ratio = jnp.where(self.clumped, u, root * hazard(root))
        else:
            ratio = _gamma_ratio(shape, u)
        slope = -(kappa / 2 + ratio) * precision
        curvature = (ratio * (shape - u + ratio) * precision - slope) * precision
        return Curve(Scaled(ratio * variance * per_sd, u), slope, curvature)


def _gamma_ratio(shape: Scalar, u: PerVariant) -> PerVariant:
    near, far = jnp.clip(u, 1e-200, _FAR_TAIL), jnp.maximum(u, _FAR_TAIL)
    ratio = jnp.exp(shape * jnp.log(near) - near - special.gammaln(shape)) / special.gammaincc(shape, near)
    series = 1 + (shape - 1) / far * (1 + (shape - 2) / far * (1 + (shape - 3) / far))
    return jnp.where(u < _FAR_TAIL, ratio, far / series)


class LearnedChance(NamedTuple):
    """The chance of becoming an index variant, as learned from a panel, at each variant of a table."""

    cut: PerVariant
    observed: Scaled
    shortfall: PerVariant
    """How far an index's genetic part falls short, in z-scores and per unit of that part's variance."""
    error2: PerVariant
    """The squared standard error of the exposure effect."""
    nodes: Float[Array, "nodes 1"]
    """How far z²/2 lies beyond the threshold's at each node of the quadrature."""
    weights: Float[Array, "nodes variants"]

    def mass(self, variance: PerVariant) -> Curve:
        """∫ chance(z)·exp(−z²·error²/(2·variance)) / √variance over the selected z > 0."""
        precision = self.error2 / variance
        mass = self.weights * jnp.exp(-self.nodes * precision)
        total, first, second = sums([mass, mass * self.nodes, mass * self.nodes**2], 0)
        mean = self.cut / variance + precision * first / total
        spread = precision**2 * (second / total - (first / total) ** 2)
        value = Scaled(total / jnp.sqrt(variance), -self.cut / variance)
        return Curve(value, (mean - 0.5) / variance, (0.5 - 2 * mean + spread) / variance**2)


Chance = PowerChance | LearnedChance
