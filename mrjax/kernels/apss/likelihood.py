"""The MR-APSS mixture likelihood, with its exact gradient and Hessian.

A variant's two effects are N(0, B) in the background and N(0, B + F) in the foreground, each tilted and
truncated by the selection. Effects are scaled so that one F serves all variants and every parameter is of
order 1.

The selection model supplies all that differs between the published model and the one for clumped variants:
see ``selection`` and ``shares``.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrjax.kernels.apss.scaled import Curve, Scaled, blend, blend_derivatives
from mrjax.kernels.apss.selection import Learned, Selection
from mrjax.kernels.apss.selection.shares import Normaliser, Share
from mrjax.kernels.base import Effects, PerVariant, Scalar, sums
from mrjax.kernels.numerics.newton import Taylor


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
    weight: PerVariant
    shares: Share
    foreground_scale: PerVariant
    """What F is multiplied by at each variant."""
    shift: PerVariant
    """How far the shortfall moves each effect, in the table's units, per unit of its covariance in Ω."""
    unit_x: Scalar
    unit_y: Scalar
    ld_score: PerVariant
    error_x: PerVariant
    """With ``error_y``, the scaled standard errors."""
    error_y: PerVariant
    per_density: Scaled
    """One over the background's density, times the variant's own odds of being foreground if it has any."""
    baseline: Scalar
    """The log-likelihood without a foreground, in the table's own units."""


class Component(NamedTuple):
    """One component's density at each variant, and the pieces that its derivatives reuse."""

    density: Scaled
    xx: PerVariant
    """With ``xy`` and ``yy``, the inverse covariance."""
    xy: PerVariant
    yy: PerVariant
    score_x: PerVariant
    """With ``score_y``, the inverse covariance times the effects."""
    score_y: PerVariant
    selected: Curve

    @property
    def slopes(self) -> list[PerVariant]:
        """The log density's derivatives in the covariance's three numbers."""
        a, b = self.score_x, self.score_y
        return [(a * a - self.xx) / 2 + self.selected.slope, a * b - self.xy, (b * b - self.yy) / 2]

    @property
    def curvatures(self) -> dict[tuple[int, int], PerVariant]:
        """Its second derivatives in them."""
        a, b = self.score_x, self.score_y
        ex, exy, ey = a * a - self.xx, a * b - self.xy, b * b - self.yy
        return {
            (0, 0): -self.xx * (ex + self.xx / 2) + self.selected.curvature,
            (0, 1): -self.xx * exy - self.xy * a * a,
            (0, 2): -self.xy * (exy + self.xy / 2),
            (1, 1): -self.xx * ey - self.yy * a * a - self.xy * (2 * exy + self.xy),
            (1, 2): -self.yy * exy - self.xy * b * b,
            (2, 2): -self.yy * (ey + self.yy / 2),
        }


def component(sample: Sample, mixture: Mixture) -> Component:
    """The selected density of N(0, B + F), up to terms that do not depend on F."""
    xx, xy, yy = sample.xx + mixture.xx, sample.xy + mixture.xy, sample.yy + mixture.yy
    height = jax.lax.rsqrt(xx * yy - xy**2)
    inverse = height**2
    score_x, score_y = (yy * sample.x - xy * sample.y) * inverse, (xx * sample.y - xy * sample.x) * inverse
    selected = sample.shares.density_factor(xx)
    density = Scaled(height, -(score_x * sample.x + score_y * sample.y) / 2).times(selected.value)
    return Component(density, yy * inverse, -xy * inverse, xx * inverse, score_x, score_y, selected)


def without_padding(data: Effects, ld_score: PerVariant) -> list[PerVariant]:
    """The effects, errors and floored LD scores. Padding repeats a real row, so it is finite in any units."""
    columns = *data[:4], jnp.maximum(ld_score, 1)
    return [jnp.where(data.weight > 0, column, column[jnp.argmax(data.weight)]) for column in columns]


def prepare(
    data: Effects,
    ld_score: PerVariant,
    omega: Float[Array, "2 2"],
    c: Float[Array, "2 2"],
    selection: Selection | Learned,
) -> Sample:
    """Scale a table and evaluate its background."""
    x, se_x, y, se_y, ld_score = without_padding(data, ld_score)
    weight, scale, zero = data.weight, selection.foreground_scale(ld_score), jnp.zeros(())
    xx, yy = ld_score * omega[0, 0] + c[0, 0] * se_x**2, ld_score * omega[1, 1] + c[1, 1] * se_y**2
    xy = ld_score * omega[0, 1] + c[0, 1] * se_x * se_y

    def typical(*values: PerVariant) -> Array:
        """For choosing units, on which no result depends: derivatives need not pass through it."""
        total, *weighed = sums([weight, *(weight * value for value in values)])
        return jax.lax.stop_gradient(jnp.stack(weighed) / total)

    unit_x, unit_y = units = jax.lax.rsqrt(typical(scale / xx, scale / yy))
    per_x, per_y = jax.lax.rsqrt(scale) / units[:, None]
    x, y, error_x, error_y = x * per_x, y * per_y, se_x * per_x, se_y * per_y
    xx, xy, yy = xx * per_x**2, xy * per_x * per_y, yy * per_y**2

    chance = selection.at_variants(x, error_x, ld_score)
    shift = chance.shortfall * ld_score / se_x
    moved, y = x + shift * omega[0, 0] * per_x, y + shift * omega[0, 1] * per_y
    shares = selection.share_model(chance, (moved**2 - x**2) / 2, xx, ld_score, typical)
    columns = moved, y, xx, xy, yy, weight, shares, scale, shift
    sample = Sample(*columns, unit_x, unit_y, ld_score, error_x, error_y, shares.odds, zero)
    background = component(sample, Mixture(zero, zero, zero, zero)).density
    density = background.times(shares.constant).times(Scaled(per_x * per_y / (2 * math.sqrt(math.pi)), zero))
    return sample._replace(
        per_density=shares.odds.times(background.inverse()), baseline=sums(weight * density.log)
    )


def mix(sample: Sample, mixture: Mixture) -> tuple[Scaled, PerVariant, Component]:
    """Per variant: the density over the background's, and the probability of being foreground."""
    foreground = component(sample, mixture)
    return *blend(mixture.share, foreground.density.times(sample.per_density)), foreground


def normaliser(sample: Sample, mixture: Mixture) -> Normaliser:
    """As ``mix``, for the event of being selected, whatever the effects."""
    return sample.shares.normaliser(mixture.share, sample.xx + mixture.xx)


def selected_share(sample: Sample, mixture: Mixture) -> Scalar:
    """The share of the selected variants that is expected to be foreground."""
    return jnp.average(normaliser(sample, mixture).foreground, weights=sample.weight)


def gain(sample: Sample, mixture: Mixture) -> Scalar:
    """The log-likelihood, less ``sample.baseline``."""
    ratio = mix(sample, mixture)[0].times(normaliser(sample, mixture).ratio.inverse())
    return sums(sample.weight * ratio.log)


def expand(sample: Sample, mixture: Mixture) -> Taylor:
    """``gain`` with its gradient and Hessian in the mixture's four numbers, in one pass."""
    (ratio, foreground, part), selected = mix(sample, mixture), normaliser(sample, mixture)
    terms = blend_derivatives(mixture.share, foreground, part.slopes, part.curvatures)
    for key, term in selected.derivatives.items():
        terms[key] -= term
    terms[()] = ratio.times(selected.ratio.inverse()).log
    total = sums({key: sample.weight * term for key, term in terms.items()})
    hessian = [total[min(i, j), max(i, j)] for i in range(4) for j in range(4)]
    return Taylor(total[()], jnp.stack([total[i,] for i in range(4)]), jnp.stack(hessian).reshape(4, 4))


def background_slopes(sample: Sample, mixtures: Mixture) -> Float[Array, "mixtures 6"]:
    """``gain``'s derivatives in (Ω₁₁, Ω₁₂, Ω₂₂, c₁, c₁₂, c₂), at each of some stacked mixtures.

    Automatic differentiation through ``prepare`` gives the same, but takes four times as long to compile.
    """
    per_x, per_y = 1 / sample.unit_x, 1 / sample.unit_y

    def slopes(mixture: Mixture) -> tuple[PerVariant, list[PerVariant], PerVariant, PerVariant]:
        (_, foreground, part), selected = mix(sample, mixture), normaliser(sample, mixture)
        by_effects = [sample.x / (sample.xx + mixture.xx) - part.score_x, -part.score_y]
        return (
            foreground,
            part.slopes + by_effects,
            selected.foreground,
            jnp.broadcast_to(selected.slope, foreground.shape),
        )

    # A mixture without a foreground goes first, and gives the background's own slopes.
    foreground, parts, selected, mass = jax.vmap(slopes)(jax.tree.map(partial(jnp.append, 0), mixtures))
    xx, xy, yy, *effects = (foreground[1:] * (part[1:] - part[:1]) for part in parts)
    xx -= selected[1:] * (mass[1:] - mass[:1])
    spread = sample.ld_score / sample.foreground_scale
    omega = [xx * spread * per_x**2, xy * spread * per_x * per_y, yy * spread * per_y**2]
    omega[0] += effects[0] * sample.shift * per_x
    omega[1] += effects[1] * sample.shift * per_y
    c = [xx * sample.error_x**2, xy * sample.error_x * sample.error_y, yy * sample.error_y**2]
    return jnp.stack(sums([sample.weight * term for term in omega + c]), axis=1)


def foreground_moments(mixture: Mixture, part: Component) -> tuple[PerVariant, PerVariant, PerVariant]:
    """The posterior second moments (xx, xy, yy) of each variant's true effects, were it foreground."""

    def moment(one: tuple[Scalar, Scalar], other: tuple[Scalar, Scalar], prior: Scalar) -> PerVariant:
        (a, b), (c, d) = one, other
        means = (a * part.score_x + b * part.score_y) * (c * part.score_x + d * part.score_y)
        return means + prior - (a * c * part.xx + (a * d + b * c) * part.xy + b * d * part.yy)

    top, bottom = (mixture.xx, mixture.xy), (mixture.xy, mixture.yy)
    return moment(top, top, mixture.xx), moment(top, bottom, mixture.xy), moment(bottom, bottom, mixture.yy)
