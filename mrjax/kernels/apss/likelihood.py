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
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrjax.kernels.apss.selection import (
    Curve,
    Learned,
    Quadrature,
    Selection,
    learned_effects,
    learned_mass,
    power_term,
    quadrature,
)
from mrjax.kernels.base import Effects, PerVariant, Scalar
from mrjax.kernels.newton import Taylor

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
    error2: PerVariant
    rule: Quadrature
    log_odds: PerVariant
    log_background_mass: PerVariant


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
    selected: Curve


def component(sample: Sample, mixture: Mixture) -> Component:
    """The selected density of N(0, B + F), up to terms that do not depend on F."""
    xx, xy, yy = sample.xx + mixture.xx, sample.xy + mixture.xy, sample.yy + mixture.yy
    inverse = 1 / (xx * yy - xy**2)
    score_x, score_y = (yy * sample.x - xy * sample.y) * inverse, (xx * sample.y - xy * sample.x) * inverse
    if isinstance(sample.selection, Peaks):
        lift = sample.selection.lift / xx
        selected = Curve(lift, -lift / xx, 2 * lift / xx**2)
    else:
        selected = power_term(xx, sample.cut, sample.selection)
    log_density = (jnp.log(inverse) - score_x * sample.x - score_y * sample.y) / 2 + selected.value
    return Component(log_density, yy * inverse, -xy * inverse, xx * inverse, score_x, score_y, selected)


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

    def typical(values: PerVariant) -> Scalar:
        """For choosing units, on which no result depends: derivatives need not pass through it."""
        return jax.lax.stop_gradient(jnp.average(values, weights=weight))

    unit_x, unit_y = typical(reach / xx) ** -0.5, typical(reach / yy) ** -0.5
    scale_x, scale_y = unit_x * jnp.sqrt(reach), unit_y * jnp.sqrt(reach)
    x, y, error = x / scale_x, y / scale_y, se_x / scale_x
    xx, xy, yy = xx / scale_x**2, xy / (scale_x * scale_y), yy / scale_y**2
    # With no threshold, a negligible one keeps the logarithms finite.
    cut = (jnp.maximum(selection.z_threshold, 1e-20) * error) ** 2 / 2

    bound: Selection | Peaks
    if isinstance(selection, Learned):
        log_chance, shortfall = learned_effects(selection, jnp.abs(x) / error, ld_score)
        pull = shortfall * jnp.sign(x) * ld_score / se_x
        moved, y = x + pull * omega[0, 0] / scale_x, y + pull * omega[0, 1] / scale_y
        rule = quadrature(selection, ld_score)
        mass, larger = (
            learned_mass(xx + more, error**2, cut, rule).value for more in (0, _TYPICAL_FOREGROUND)
        )
        log_odds = jnp.log(ld_score) - typical(jnp.log(ld_score) + larger - mass)
        x, bound = moved, Peaks((moved**2 - x**2) / 2, error**2, rule, log_odds, mass)
        constants = log_chance - mass - jnp.log(math.sqrt(2) * error)
    else:
        bound, kappa = selection, selection.power
        constants = kappa / 2 * jnp.log(jnp.maximum(x**2, 1e-300) / 2) - (kappa + 1) / 2 * jnp.log(cut)

    sample = Sample(x, y, xx, xy, yy, cut, weight, bound, reach, unit_x, unit_y, zero, zero)
    log_background = component(sample, Mixture(zero, zero, zero, zero)).log_density
    constants -= jnp.log(2 * math.sqrt(math.pi) * scale_x * scale_y)
    return sample._replace(
        log_background=log_background, baseline=jnp.sum(weight * (log_background + constants))
    )


def _blend(share: Scalar, excess: PerVariant) -> tuple[PerVariant, PerVariant]:
    """log(1 − π + π·exp(excess)), and the second term's part of that sum."""
    ahead = excess > 0
    lesser = jnp.exp(jnp.where(ahead, -excess, excess))
    front = share * jnp.where(ahead, 1, lesser)
    total = front + (1 - share) * jnp.where(ahead, lesser, 1)
    return jnp.where(ahead, excess, 0) + jnp.log(total), front / total


def mix(sample: Sample, mixture: Mixture) -> tuple[PerVariant, PerVariant, Component]:
    """Per variant: the log density over the background's, and the probability of being foreground."""
    foreground = component(sample, mixture)
    log_odds = sample.selection.log_odds if isinstance(sample.selection, Peaks) else 0
    return *_blend(mixture.share, foreground.log_density - sample.log_background + log_odds), foreground


def _selected(sample: Sample, peaks: Peaks, mixture: Mixture) -> tuple[PerVariant, PerVariant, Curve]:
    """As ``mix``, for the event of being selected, whatever the effects."""
    mass = learned_mass(sample.xx + mixture.xx, peaks.error2, sample.cut, peaks.rule)
    return *_blend(mixture.share, mass.value - peaks.log_background_mass + peaks.log_odds), mass


def selected_share(sample: Sample, mixture: Mixture) -> Scalar:
    """The share of the selected variants that is expected to be foreground."""
    if isinstance(sample.selection, Peaks):
        return jnp.average(_selected(sample, sample.selection, mixture)[1], weights=sample.weight)
    return mixture.share


def gain(sample: Sample, mixture: Mixture) -> Scalar:
    """The log-likelihood, less ``sample.baseline``."""
    log_ratio = mix(sample, mixture)[0]
    if isinstance(sample.selection, Peaks):
        log_ratio -= _selected(sample, sample.selection, mixture)[0]
    return jnp.sum(sample.weight * log_ratio)


def expand(sample: Sample, mixture: Mixture) -> Taylor:
    """``gain`` with its gradient and Hessian in the mixture's four numbers, in one pass."""
    log_ratio, front, part = mix(sample, mixture)
    a, b = part.score_x, part.score_y
    ex, exy, ey = a * a - part.xx, a * b - part.xy, b * b - part.yy
    first = [ex / 2 + part.selected.slope, exy, ey / 2]
    second = {
        (0, 0): -part.xx * (ex + part.xx / 2) + part.selected.bend,
        (0, 1): -part.xx * exy - part.xy * a * a,
        (0, 2): -part.xy * (exy + part.xy / 2),
        (1, 1): -part.xx * ey - part.yy * a * a - part.xy * (2 * exy + part.xy),
        (1, 2): -part.yy * exy - part.xy * b * b,
        (2, 2): -part.yy * (ey + part.yy / 2),
    }
    terms = _blend_terms(mixture.share, log_ratio, front, first, second)
    if isinstance(sample.selection, Peaks):
        log_ratio, front, mass = _selected(sample, sample.selection, mixture)
        for key, term in _blend_terms(
            mixture.share, log_ratio, front, [mass.slope], {(0, 0): mass.bend}
        ).items():
            terms[key] -= term
    sums, at = jnp.stack(list(terms.values())) @ sample.weight, list(terms).index
    hessian = [[at((min(i, j), max(i, j))) for j in range(4)] for i in range(4)]
    return Taylor(sums[0], sums[1:5], sums[jnp.array(hessian)])


def _blend_terms(
    share: Scalar,
    log_ratio: PerVariant,
    front: PerVariant,
    first: list[Array],
    second: dict[tuple[int, int], Array],
) -> dict[tuple[int, ...], PerVariant]:
    """A ``_blend`` and its derivatives, keyed by their parameters, from its excess's derivatives in F."""
    spread, doubt = share * (1 - share), front * (1 - front)
    by_share = (front - share) / spread
    terms: dict[tuple[int, ...], PerVariant] = {(): log_ratio, (0,): by_share}
    terms |= {(i + 1,): front * term for i, term in enumerate(first)}
    terms |= {(0, 0): -(by_share**2)} | {(0, i + 1): doubt / spread * term for i, term in enumerate(first)}
    return terms | {
        (i + 1, j + 1): front * term + doubt * first[i] * first[j] for (i, j), term in second.items()
    }


def foreground_moments(mixture: Mixture, part: Component) -> tuple[PerVariant, PerVariant, PerVariant]:
    """The posterior second moments (xx, xy, yy) of each variant's true effects, were it foreground."""

    def moment(one: tuple[Scalar, Scalar], other: tuple[Scalar, Scalar], prior: Scalar) -> PerVariant:
        (a, b), (c, d) = one, other
        means = (a * part.score_x + b * part.score_y) * (c * part.score_x + d * part.score_y)
        return means + prior - (a * c * part.xx + (a * d + b * c) * part.xy + b * d * part.yy)

    top, bottom = (mixture.xx, mixture.xy), (mixture.xy, mixture.yy)
    return moment(top, top, mixture.xx), moment(top, bottom, mixture.xy), moment(bottom, bottom, mixture.yy)
