"""The MR-APSS mixture likelihood, with its exact gradient and Hessian.

A variant's two effects are N(0, B) in the background and N(0, B + F) in the foreground, each tilted and
truncated by the selection. Effects are scaled so that one F serves all variants and every parameter is of
order 1.

As published, F grows with the LD score and a share π of the selected variants is foreground. With a learned
selection it is the other way round, as it is for rare causal variants: F is the same everywhere, and the
odds of tagging one grow with the LD score. Those are odds before selection, so the density is then divided
by the whole mixture's chance of being selected.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrjax.kernels.apss.selection import (
    Curve,
    Learned,
    Quadrature,
    Scaled,
    Selection,
    learned_effects,
    learned_mass,
    power_term,
    quadrature,
)
from mrjax.kernels.base import Effects, PerVariant, Scalar, sums
from mrjax.kernels.numerics.newton import Taylor

# The odds of a learned model are scaled so that π is about the selected share at a foreground this large.
_TYPICAL_FOREGROUND = 4.0


class Mixture(NamedTuple):
    """The foreground's share π and covariance F."""

    share: Scalar
    xx: Scalar
    xy: Scalar
    yy: Scalar


class Peaks(NamedTuple):
    """A learned selection at each variant of a table."""

    lift: PerVariant
    """Half of what the shortfall added to x², which is given back so that it moves y alone."""
    pull: PerVariant
    """How far the shortfall moves each effect, in the table's units, per unit of its covariance in Ω."""
    rule: Quadrature
    per_mass: Scaled
    """The odds of being foreground, over the background's chance of being selected."""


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
    selection: Selection | Peaks
    reach: PerVariant
    """What F is multiplied by at each variant."""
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


def component(sample: Sample, mixture: Mixture) -> Component:
    """The selected density of N(0, B + F), up to terms that do not depend on F."""
    xx, xy, yy = sample.xx + mixture.xx, sample.xy + mixture.xy, sample.yy + mixture.yy
    inverse = 1 / (xx * yy - xy**2)
    score_x, score_y = (yy * sample.x - xy * sample.y) * inverse, (xx * sample.y - xy * sample.x) * inverse
    if isinstance(sample.selection, Peaks):
        lift = sample.selection.lift / xx
        selected = Curve(Scaled(jnp.ones_like(lift), lift), -lift / xx, 2 * lift / xx**2)
    else:
        selected = power_term(xx, sample.cut, sample.selection)
    density = Scaled(jnp.sqrt(inverse), -(score_x * sample.x + score_y * sample.y) / 2).times(selected.value)
    return Component(density, yy * inverse, -xy * inverse, xx * inverse, score_x, score_y, selected)


def prepare(
    data: Effects,
    ld_score: PerVariant,
    omega: Float[Array, "2 2"],
    c: Float[Array, "2 2"],
    selection: Selection | Learned,
) -> Sample:
    """Scale a table and evaluate its background."""
    weight, ld_score, zero = data.weight, jnp.maximum(ld_score, 1), jnp.zeros(())
    # Padding repeats a real row, which keeps it finite in whatever units the table has.
    x, se_x, y, se_y, ld_score = (
        jnp.where(weight > 0, column, column[jnp.argmax(weight)]) for column in (*data[:4], ld_score)
    )
    reach = jnp.ones_like(x) if isinstance(selection, Learned) else ld_score
    xx, yy = ld_score * omega[0, 0] + c[0, 0] * se_x**2, ld_score * omega[1, 1] + c[1, 1] * se_y**2
    xy = ld_score * omega[0, 1] + c[0, 1] * se_x * se_y

    def typical(*values: PerVariant) -> Array:
        """For choosing units, on which no result depends: derivatives need not pass through it."""
        total, *weighed = sums([weight, *(weight * value for value in values)])
        return jax.lax.stop_gradient(jnp.stack(weighed) / total)

    unit_x, unit_y = units = jax.lax.rsqrt(typical(reach / xx, reach / yy))
    per_x, per_y = jax.lax.rsqrt(reach) / units[:, None]
    x, y, error_x, error_y = x * per_x, y * per_y, se_x * per_x, se_y * per_y
    xx, xy, yy = xx * per_x**2, xy * per_x * per_y, yy * per_y**2
    # With no threshold, a negligible one keeps the logarithms finite.
    cut = (jnp.maximum(selection.z_threshold, 1e-20) * error_x) ** 2 / 2

    bound: Selection | Peaks
    if isinstance(selection, Learned):
        log_chance, shortfall = learned_effects(selection, jnp.abs(x) / error_x, ld_score)
        pull = shortfall * jnp.sign(x) * ld_score / se_x
        moved, y = x + pull * omega[0, 0] * per_x, y + pull * omega[0, 1] * per_y
        rule = quadrature(selection, ld_score)
        variances = xx + jnp.array([[0], [_TYPICAL_FOREGROUND]])
        masses = jax.vmap(learned_mass, (0, None, None, None))(variances, error_x**2, cut, rule).value
        per_mass, larger = Scaled(*(row[0] for row in masses)).inverse(), Scaled(*(row[1] for row in masses))
        odds = Scaled(ld_score, -typical(Scaled(ld_score, zero).times(larger).times(per_mass).log)[0])
        x, bound = moved, Peaks((moved**2 - x**2) / 2, pull, rule, odds.times(per_mass))
        constants = per_mass.times(Scaled(1 / (math.sqrt(2) * error_x), log_chance))
    else:
        bound, kappa, odds = selection, selection.power, Scaled(jnp.ones(()), zero)
        constants = Scaled(jax.lax.rsqrt(cut), kappa / 2 * jnp.log(jnp.maximum(x**2, 1e-300) / (2 * cut)))

    sample = Sample(
        x, y, xx, xy, yy, cut, weight, bound, reach, unit_x, unit_y, ld_score, error_x, error_y, odds, zero
    )
    background = component(sample, Mixture(zero, zero, zero, zero)).density
    density = background.times(constants).times(Scaled(per_x * per_y / (2 * math.sqrt(math.pi)), zero))
    return sample._replace(per_density=odds.times(background.inverse()), baseline=sums(weight * density.log))


def _blend(share: Scalar, ratio: Scaled) -> tuple[Scaled, PerVariant]:
    """1 − π + π·ratio, and the second term's part of that sum."""
    ahead = ratio.exponent > 0
    lesser = jnp.exp(jnp.where(ahead, -ratio.exponent, ratio.exponent))
    front = share * ratio.factor * jnp.where(ahead, 1, lesser)
    total = front + (1 - share) * jnp.where(ahead, lesser, 1)
    return Scaled(total, jnp.where(ahead, ratio.exponent, 0)), front / total


def mix(sample: Sample, mixture: Mixture) -> tuple[Scaled, PerVariant, Component]:
    """Per variant: the density over the background's, and the probability of being foreground."""
    foreground = component(sample, mixture)
    return *_blend(mixture.share, foreground.density.times(sample.per_density)), foreground


def _selected(sample: Sample, peaks: Peaks, mixture: Mixture) -> tuple[Scaled, PerVariant, Curve]:
    """As ``mix``, for the event of being selected, whatever the effects."""
    mass = learned_mass(sample.xx + mixture.xx, sample.error_x**2, sample.cut, peaks.rule)
    return *_blend(mixture.share, mass.value.times(peaks.per_mass)), mass


def selected_share(sample: Sample, mixture: Mixture) -> Scalar:
    """The share of the selected variants that is expected to be foreground."""
    if isinstance(sample.selection, Peaks):
        return jnp.average(_selected(sample, sample.selection, mixture)[1], weights=sample.weight)
    return mixture.share


def gain(sample: Sample, mixture: Mixture) -> Scalar:
    """The log-likelihood, less ``sample.baseline``."""
    ratio = mix(sample, mixture)[0]
    if isinstance(sample.selection, Peaks):
        ratio = ratio.times(_selected(sample, sample.selection, mixture)[0].inverse())
    return sums(sample.weight * ratio.log)


def expand(sample: Sample, mixture: Mixture) -> Taylor:
    """``gain`` with its gradient and Hessian in the mixture's four numbers, in one pass."""
    ratio, front, part = mix(sample, mixture)
    a, b = part.score_x, part.score_y
    ex, exy, ey = a * a - part.xx, a * b - part.xy, b * b - part.yy
    second = {
        (0, 0): -part.xx * (ex + part.xx / 2) + part.selected.bend,
        (0, 1): -part.xx * exy - part.xy * a * a,
        (0, 2): -part.xy * (exy + part.xy / 2),
        (1, 1): -part.xx * ey - part.yy * a * a - part.xy * (2 * exy + part.xy),
        (1, 2): -part.yy * exy - part.xy * b * b,
        (2, 2): -part.yy * (ey + part.yy / 2),
    }
    terms = _blend_terms(mixture.share, front, part.slopes, second)
    if isinstance(sample.selection, Peaks):
        selected, front, mass = _selected(sample, sample.selection, mixture)
        ratio = ratio.times(selected.inverse())
        for key, term in _blend_terms(mixture.share, front, [mass.slope], {(0, 0): mass.bend}).items():
            terms[key] -= term
    total = sums({key: sample.weight * term for key, term in (terms | {(): ratio.log}).items()})
    hessian = [total[min(i, j), max(i, j)] for i in range(4) for j in range(4)]
    return Taylor(total[()], jnp.stack([total[i,] for i in range(4)]), jnp.stack(hessian).reshape(4, 4))


def _blend_terms(
    share: Scalar,
    front: PerVariant,
    first: list[Array],
    second: dict[tuple[int, int], Array],
) -> dict[tuple[int, ...], PerVariant]:
    """The derivatives of a ``_blend``'s logarithm, keyed by their parameters, from its log ratio's in F."""
    spread, doubt = share * (1 - share), front * (1 - front)
    by_share = (front - share) / spread
    terms: dict[tuple[int, ...], PerVariant] = {(0,): by_share}
    terms |= {(i + 1,): front * term for i, term in enumerate(first)}
    terms |= {(0, 0): -(by_share**2)} | {(0, i + 1): doubt / spread * term for i, term in enumerate(first)}
    return terms | {
        (i + 1, j + 1): front * term + doubt * first[i] * first[j] for (i, j), term in second.items()
    }


def background_slopes(sample: Sample, mixtures: Mixture) -> Float[Array, "mixtures 6"]:
    """``gain``'s derivatives in (Ω₁₁, Ω₁₂, Ω₂₂, c₁, c₁₂, c₂), at each of some stacked mixtures.

    Automatic differentiation through ``prepare`` gives the same, but takes four times as long to compile.
    """
    peaks = sample.selection if isinstance(sample.selection, Peaks) else None
    per_x, per_y = 1 / sample.unit_x, 1 / sample.unit_y

    def slopes(mixture: Mixture) -> tuple[PerVariant, list[PerVariant], PerVariant, PerVariant]:
        _, front, part = mix(sample, mixture)
        if peaks is None:
            return front, part.slopes, 0 * front, 0 * front
        _, selected, mass = _selected(sample, peaks, mixture)
        by_x = sample.x / (sample.xx + mixture.xx) - part.score_x
        return front, [*part.slopes, by_x, -part.score_y], selected, mass.slope

    # A mixture without a foreground goes first, and gives the background's own slopes.
    front, parts, selected, mass = jax.vmap(slopes)(jax.tree.map(partial(jnp.append, 0), mixtures))
    xx, xy, yy, *effects = (front[1:] * (part[1:] - part[:1]) for part in parts)
    xx -= selected[1:] * (mass[1:] - mass[:1])
    spread = sample.ld_score / sample.reach
    omega = [xx * spread * per_x**2, xy * spread * per_x * per_y, yy * spread * per_y**2]
    if peaks is not None:
        omega[0] += effects[0] * peaks.pull * per_x
        omega[1] += effects[1] * peaks.pull * per_y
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
