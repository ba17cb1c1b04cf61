"""The likelihood of a mixture of normal lines under selection, with its exact gradient and Hessian.

A variant belongs to one of five classes: the background, and two sizes of exposure effect on each of two
pathways. In class k its two effects are normal with covariance errors + ℓ·G + F_k, where G is the polygenic
covariance. With a chance that is the same in every class, the outcome effect has a further wide variance.
The odds of the foreground's classes are odds before selection, and grow with the LD score ℓ.
"""

import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mrjax.kernels.apss.robust.sample import RobustSample, sum_over_tiles
from mrjax.kernels.apss.scaled import Curve
from mrjax.kernels.base import PerVariant, Scalar, materialise, sums
from mrjax.kernels.numerics.special import log

PerClass = Float[Array, "classes variants"]

# The columns of ``RobustMixture.classes``. Those from WIDE_ODDS on are the same in every row.
ODDS, XX, XY, YY, WIDE_ODDS, WIDE_YY, G_XX, G_XY, G_YY = _COLUMNS = range(9)
MAIN, SECOND = slice(1, 3), slice(3, 5)


class RobustMixture(NamedTuple):
    """All that the likelihood depends on. The background is the first row of each table."""

    classes: Float[Array, "classes 9"]
    """The log odds, F, the log odds and the variance of the wide tail, and G."""
    sizes: Float[Array, "3 3"]
    """For the background and each size on either pathway: the log odds, F₁₁ and G₁₁."""
    rest: Scalar
    """Terms that need no pass over the variants: the wide tail's normalisation, and the priors."""


class Regression(NamedTuple):
    """In each class, the outcome effect given the exposure effect."""

    x: PerVariant
    """The exposure effect, moved by the shortfall."""
    per_sd_x: PerClass
    slope: PerClass
    residual: PerClass
    per_sd: tuple[PerClass, PerClass]
    """One over the residual's standard deviation, without and with the wide tail."""


class Densities(NamedTuple):
    """Each class's odds times its density, without and with the wide tail, over exp(``log_scale``)."""

    narrow: PerClass
    wide: PerClass
    log_scale: PerVariant

    @property
    def total(self) -> PerVariant:
        return _add(self.narrow + self.wide)

    @property
    def posterior(self) -> PerClass:
        return (self.narrow + self.wide) / self.total


def _add(terms: Iterable[Array]) -> Array:
    """A sum written out, which XLA fuses with its terms where it would not fuse a reduction."""
    return functools.reduce(jnp.add, terms)


def summed_log(weight: Array, factor: Array, log_scale: Array) -> Array:
    """Σ weight·log(factor·exp(log_scale)), along the last axis."""
    return jnp.add(*sums([weight * log(factor), jnp.broadcast_to(weight * log_scale, factor.shape)]))


def _products(scores: Array) -> Array:
    """``scores @ scores.T``. For so few rows, the CPU's matrix product takes four times as long as sums."""

    def by_sums(scores: Array) -> Array:
        scores, half = materialise(scores), (len(scores) + 1) // 2
        first, last = sums([rows[:, None] * scores for rows in (scores[:half], scores[-half:])])
        return jnp.vstack([first, last[len(scores) % 2 :]])

    return jax.lax.platform_dependent(scores, cpu=by_sums, default=lambda scores: scores @ scores.T)


def _odds_factor(count: int, ld_score: Array) -> Array:
    return jnp.where(np.arange(count)[:, None] > 0, ld_score, 1)


def regression(sample: RobustSample, classes: Array) -> Regression:
    shared, ld_score = classes[0], sample.ld_score
    xx = sample.xx + ld_score * shared[G_XX] + classes[:, XX, None]
    xy = sample.xy + ld_score * shared[G_XY] + classes[:, XY, None]
    yy = sample.yy + ld_score * shared[G_YY] + classes[:, YY, None]
    x, y = sample.x + sample.shift * shared[G_XX], sample.y + sample.shift * shared[G_XY]
    per_sd_x = jax.lax.rsqrt(xx)
    slope = xy * per_sd_x**2
    variance = yy - slope * xy
    per_sd = jax.lax.rsqrt(variance), jax.lax.rsqrt(variance + shared[WIDE_YY])
    return Regression(x, per_sd_x, slope, y - slope * x, per_sd)


def densities(sample: RobustSample, classes: Array) -> Densities:
    """For any number of classes, of which the first is the background."""
    _, per_sd_x, _, residual, per_sds = regression(sample, classes)
    of_x = classes[:, ODDS, None] - (sample.x * per_sd_x) ** 2 / 2
    narrow, wide = (of_x - (residual * per_sd) ** 2 / 2 for per_sd in per_sds)
    # Before its odds, the wide tail has the larger exponent.
    log_scale = jax.lax.stop_gradient(functools.reduce(jnp.maximum, wide))
    odds = _odds_factor(len(classes), sample.ld_score)
    narrow, wide = (
        odds * per_sd_x * per_sd * jnp.exp(exponent - log_scale)
        for per_sd, exponent in zip(per_sds, (narrow, wide + classes[0, WIDE_ODDS]), strict=True)
    )
    return Densities(narrow, wide, log_scale)


def selected(sample: RobustSample, sizes: Array) -> tuple[Scalar, Float[Array, "3 nodes"], Curve]:
    """The summed log chance of being selected; at each node, each size's share of it and its own chance."""
    grid = sample.grid
    mass = jax.vmap(grid.chance.mass)(grid.noise + grid.ld_score * sizes[0, 2] + sizes[:, 1, None])
    exponent = sizes[:, 0, None] + mass.value.exponent
    log_scale = jax.lax.stop_gradient(functools.reduce(jnp.maximum, exponent))
    parts = _odds_factor(3, grid.ld_score) * mass.value.factor * jnp.exp(exponent - log_scale)
    total = _add(parts)
    return summed_log(sample.weights.nodes, total, log_scale), parts / total, mass


def log_density(sample: RobustSample, mixture: RobustMixture) -> Scalar:
    """The log-likelihood and the log prior, less ``sample.constant``."""
    parts = densities(sample, mixture.classes)
    observed = summed_log(sample.weights.variants, parts.total, parts.log_scale)
    return observed - selected(sample, mixture.sizes)[0] + mixture.rest


def expand(
    sample: RobustSample, mixture: RobustMixture, jacobian: RobustMixture
) -> tuple[Scalar, RobustMixture, Array]:
    """``log_density``, its gradient in the mixture, and its Hessian in any parameters with this Jacobian.

    The Hessian leaves out the curvature of the map from those parameters to the mixture.
    """
    own, shared = _COLUMNS[:WIDE_ODDS], _COLUMNS[WIDE_ODDS:]
    pairs = list(itertools.combinations_with_replacement(_COLUMNS, 2))

    def over_variants(sample: RobustSample) -> tuple[Scalar, Array, Array]:
        weight, parts = sample.weights.variants, densities(sample, mixture.classes)
        moments = _moments(sample, mixture.classes, parts)
        scores = jnp.vstack([moments[ODDS, i] for i in own] + [_add(moments[ODDS, i]) for i in shared])
        return (
            summed_log(weight, materialise(parts.total), parts.log_scale),
            jnp.stack(sums([weight * moments[pair] for pair in pairs])),
            _products(scores * jnp.sqrt(weight)),
        )

    observed, totals, products = sum_over_tiles(over_variants, sample)
    within = totals.T[
        :, np.array([[pairs.index((min(i, j), max(i, j))) for i in _COLUMNS] for j in _COLUMNS])
    ]
    hessian = _mixture_hessian(within, products, jacobian.classes, len(own))

    weight, ld_score = sample.weights.nodes, sample.grid.ld_score
    normaliser, shares, mass = selected(sample, mixture.sizes)
    first, second = shares * mass.slope, shares * (mass.slope**2 + mass.curvature)
    terms = shares, first, first * ld_score, second, second * ld_score, second * ld_score**2
    by_size = jnp.stack(sums([weight * term for term in terms]), 1)[
        :, np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
    ]
    scores = jnp.vstack([shares, first, _add(first) * ld_score])
    hessian -= _mixture_hessian(by_size, (scores * weight) @ scores.T, jacobian.sizes, 2)

    return (
        observed - normaliser + mixture.rest,
        RobustMixture(within[:, 0], -by_size[:, 0], jnp.ones(())),
        hessian,
    )


def _mixture_hessian(within: Array, products: Array, jacobian: Array, own: int) -> Array:
    """The Hessian of Σ log Σ_k f_k: the f's second derivatives over the total, less the scores' products.

    The scores come in the order of the ``own`` columns of every class, and then the columns that all share.
    """
    rows = jnp.vstack([*(jacobian[:, column] for column in range(own)), jacobian[0, own:]])
    return jnp.einsum("kip,kij,kjq->pq", jacobian, within, jacobian) - rows.T @ products @ rows


def _moments(sample: RobustSample, classes: Array, parts: Densities) -> dict[tuple[int, int], PerClass]:
    """Each class's second derivatives in pairs of columns, over the total density. With ODDS they are first.

    A normal density's derivative in its variance is half its second derivative in its mean. So every
    derivative is a combination of those in the mean of the residual, which Hermite's recursion gives.
    """
    x, per_sd_x, slope, residual, per_sd = regression(sample, classes)
    precision_x = per_sd_x**2
    ld, shift, per_total = sample.ld_score, sample.shift, 1 / parts.total

    def in_the_mean(density: PerClass, precision: PerClass) -> list[PerClass]:
        score = residual * precision
        orders = [density, density * score]
        for order in range(1, 4):
            orders.append(score * orders[order] - order * precision * orders[order - 1])
        return orders

    wide = in_the_mean(parts.wide * per_total, per_sd[1] ** 2)
    both = list(map(jnp.add, in_the_mean(parts.narrow * per_total, per_sd[0] ** 2), wide))
    both[:3] = map(materialise, both[:3])

    # Each column acts as an operator: a coefficient for each order of derivative in the mean.
    lever, z2 = x * precision_x, sample.x**2 * precision_x
    of_x, polygenic_lever = (z2 - 1) * precision_x / 2, ld * lever - shift
    first: list[dict[int, Array | float]] = [
        {0: 1.0},
        {0: of_x, 1: -slope * lever, 2: slope**2 / 2},
        {1: lever, 2: -slope},
        {2: 0.5},
        {0: 1.0},
        {2: 0.5},
        {0: ld * of_x, 1: -slope * polygenic_lever, 2: ld * slope**2 / 2},
        {1: polygenic_lever, 2: -ld * slope},
        {2: ld / 2},
    ]
    # The coefficients themselves move with the columns that change the variance of x or the covariance.
    second: dict[tuple[int, int], dict[int, Array | float]] = {}
    one, zero = jnp.ones(()), jnp.zeros(())
    by_variances = {(XX, XX): (one, zero), (XX, G_XX): (ld, shift), (G_XX, G_XX): (ld**2, 2 * ld * shift)}
    for pair, (scale, moved) in by_variances.items():
        of_variance = scale * (0.5 - z2) * precision_x
        second[pair] = {0: of_variance, 1: slope * (2 * scale * lever - moved), 2: -scale * slope**2}
    by_both = {
        (XX, XY): (one, zero),
        (XX, G_XY): (ld, zero),
        (XY, G_XX): (ld, shift),
        (G_XX, G_XY): (ld**2, ld * shift),
    }
    for pair, (scale, moved) in by_both.items():
        second[pair] = {1: moved - scale * lever, 2: scale * slope}
    second |= {(XY, XY): {2: -1.0}, (XY, G_XY): {2: -ld}, (G_XY, G_XY): {2: -(ld**2)}}

    def moment(i: int, j: int) -> PerClass:
        orders = wide if {i, j} & {WIDE_ODDS, WIDE_YY} else both
        terms = [f * _add(g * orders[m + n] for n, g in first[j].items()) for m, f in first[i].items()]
        return _add(terms + [precision_x * f * orders[n] for n, f in second.get((i, j), {}).items()])

    return {(i, j): moment(i, j) for i in _COLUMNS for j in _COLUMNS[i:]}
