"""The MR-APSS mixture likelihood, with its exact gradient and Hessian.

A variant's two effects are N(0, B) with probability 1 − π (background) and N(0, B + F) with probability π
(foreground), each tilted and truncated by the selection. Effects are divided by √(LD score) and by a
typical background error, so one F serves all variants and every parameter is of order 1.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, Bool, Float

from mrjax.kernels.base import Effects, PerVariant, Scalar
from mrjax.kernels.newton import Taylor

# Beyond this, the incomplete gamma function nears underflow and its asymptotic series takes over.
_FAR_TAIL = 500.0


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


class Mixture(NamedTuple):
    """The foreground's share π and covariance F."""

    share: Scalar
    xx: Scalar
    xy: Scalar
    yy: Scalar


class Sample(NamedTuple):
    """Scaled effects with their background covariance B, and all else that no parameter changes."""

    x: PerVariant
    y: PerVariant
    xx: PerVariant
    xy: PerVariant
    yy: PerVariant
    cut: PerVariant
    """Half the squared threshold on x."""
    weight: PerVariant
    selection: Selection
    unit_x: Scalar
    unit_y: Scalar
    log_background: PerVariant
    baseline: Scalar
    """The log-likelihood without a foreground, in the table's own units."""


class Component(NamedTuple):
    """One component's log density at each variant, and the pieces that its derivatives reuse."""

    log_density: PerVariant
    xx: PerVariant
    """With ``xy`` and ``yy``, the inverse covariance."""
    xy: PerVariant
    yy: PerVariant
    score_x: PerVariant
    """With ``score_y``, the inverse covariance times the effects."""
    score_y: PerVariant
    slope: PerVariant
    """With ``bend``, the first two derivatives of the selection term in the variance of x."""
    bend: PerVariant


def selection_term(
    variance: PerVariant, cut: PerVariant, selection: Selection
) -> tuple[PerVariant, PerVariant, PerVariant]:
    """The factor 1 / (variance^(κ/2)·Γ(a, u)), a = (κ + 1)/2, u = cut/variance, without its constants.

    Returns its logarithm and two derivatives in the variance.
    """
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
    return u + jnp.log(ratio * jnp.sqrt(variance)), slope, bend


def component(sample: Sample, mixture: Mixture) -> Component:
    """The selected density of N(0, B + F), up to terms that do not depend on F."""
    xx, xy, yy = sample.xx + mixture.xx, sample.xy + mixture.xy, sample.yy + mixture.yy
    inverse = 1 / (xx * yy - xy**2)
    score_x, score_y = (yy * sample.x - xy * sample.y) * inverse, (xx * sample.y - xy * sample.x) * inverse
    selected, slope, bend = selection_term(xx, sample.cut, sample.selection)
    log_density = (jnp.log(inverse) - score_x * sample.x - score_y * sample.y) / 2 + selected
    return Component(log_density, yy * inverse, -xy * inverse, xx * inverse, score_x, score_y, slope, bend)


def prepare(
    data: Effects,
    ld_score: PerVariant,
    omega: Float[Array, "2 2"],
    c: Float[Array, "2 2"],
    selection: Selection,
) -> Sample:
    """Scale a table and evaluate its background."""
    ld_score = jnp.maximum(ld_score, 1)
    xx = omega[0, 0] + c[0, 0] * data.se_x**2 / ld_score
    xy = omega[0, 1] + c[0, 1] * data.se_x * data.se_y / ld_score
    yy = omega[1, 1] + c[1, 1] * data.se_y**2 / ld_score
    # Results do not depend on the units, so derivatives need not pass through them.
    unit_x, unit_y = (
        jax.lax.stop_gradient(jnp.average(1 / variance, weights=data.weight) ** -0.5) for variance in (xx, yy)
    )
    scale_x, scale_y = unit_x * jnp.sqrt(ld_score), unit_y * jnp.sqrt(ld_score)

    def real(values: PerVariant, padding: float) -> PerVariant:
        return jnp.where(data.weight > 0, values, padding)

    # With no threshold, a negligible one keeps the logarithms finite.
    cut = real((jnp.maximum(selection.z_threshold, 1e-20) * data.se_x / scale_x) ** 2 / 2, 1)
    x, y, zero = real(data.x / scale_x, 1), real(data.y / scale_y, 0), jnp.zeros(())
    background = real(xx / unit_x**2, 1), real(xy / (unit_x * unit_y), 0), real(yy / unit_y**2, 1)
    sample = Sample(x, y, *background, cut, data.weight, selection, unit_x, unit_y, zero, zero)

    log_background = component(sample, Mixture(zero, zero, zero, zero)).log_density
    kappa = selection.power
    tilt = kappa / 2 * jnp.log(jnp.maximum(x**2, 1e-300) / 2) - (kappa + 1) / 2 * jnp.log(cut)
    constants = tilt - jnp.log(2 * math.sqrt(math.pi) * scale_x * scale_y)
    baseline = jnp.sum(data.weight * (log_background + constants))
    return sample._replace(log_background=log_background, baseline=baseline)


def mix(sample: Sample, mixture: Mixture) -> tuple[PerVariant, PerVariant, Component]:
    """Per variant: the log-likelihood over the background's, and the probability of being foreground."""
    foreground = component(sample, mixture)
    excess = foreground.log_density - sample.log_background
    ahead = excess > 0
    lesser = jnp.exp(jnp.where(ahead, -excess, excess))
    front = mixture.share * jnp.where(ahead, 1, lesser)
    total = front + (1 - mixture.share) * jnp.where(ahead, lesser, 1)
    return jnp.where(ahead, excess, 0) + jnp.log(total), front / total, foreground


def gain(sample: Sample, mixture: Mixture) -> Scalar:
    """The log-likelihood, less ``sample.baseline``."""
    return jnp.sum(sample.weight * mix(sample, mixture)[0])


def expand(sample: Sample, mixture: Mixture) -> Taylor:
    """``gain`` with its gradient and Hessian in the mixture's four numbers, in one pass."""
    log_ratio, front, part = mix(sample, mixture)
    a, b = part.score_x, part.score_y
    ex, exy, ey = a * a - part.xx, a * b - part.xy, b * b - part.yy
    first = (ex / 2 + part.slope, exy, ey / 2)
    second = {
        (0, 0): -part.xx * (ex + part.xx / 2) + part.bend,
        (0, 1): -part.xx * exy - part.xy * a * a,
        (0, 2): -part.xy * (exy + part.xy / 2),
        (1, 1): -part.xx * ey - part.yy * a * a - part.xy * (2 * exy + part.xy),
        (1, 2): -part.yy * exy - part.xy * b * b,
        (2, 2): -part.yy * (ey + part.yy / 2),
    }
    spread, doubt = mixture.share * (1 - mixture.share), front * (1 - front)
    by_share = (front - mixture.share) / spread
    terms = [log_ratio, by_share, *(front * term for term in first), -(by_share**2)]
    terms += [doubt / spread * term for term in first]
    terms += [front * term + doubt * first[i] * first[j] for (i, j), term in second.items()]
    sums = jnp.stack(terms) @ sample.weight
    symmetric = jnp.array([[5, 6, 7, 8], [6, 9, 10, 11], [7, 10, 12, 13], [8, 11, 13, 14]])
    return Taylor(sums[0], sums[1:5], sums[symmetric])


def foreground_moments(mixture: Mixture, part: Component) -> tuple[PerVariant, PerVariant, PerVariant]:
    """The posterior second moments (xx, xy, yy) of each variant's true effects, were it foreground."""

    def moment(one: tuple[Scalar, Scalar], other: tuple[Scalar, Scalar], prior: Scalar) -> PerVariant:
        (a, b), (c, d) = one, other
        means = (a * part.score_x + b * part.score_y) * (c * part.score_x + d * part.score_y)
        return means + prior - (a * c * part.xx + (a * d + b * c) * part.xy + b * d * part.yy)

    top, bottom = (mixture.xx, mixture.xy), (mixture.xy, mixture.yy)
    return moment(top, top, mixture.xx), moment(top, bottom, mixture.xy), moment(bottom, bottom, mixture.yy)
