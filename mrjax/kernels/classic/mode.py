"""The mode of a weighted kernel density of the ratio estimates (Hartwig et al. 2017), without a grid."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, sums
from mrjax.kernels.numerics import draws, ratios
from mrjax.status import Status

MINIMUM = 3
# The estimate climbs from every one of its starts. A bootstrap draw climbs from the highest of its own.
_STARTS, _STEPS = 512, 30
_DRAW_STARTS, _DRAW_STEPS = 48, 5


class Fit(NamedTuple):
    beta: Scalar
    se: Scalar
    bandwidth: Scalar
    status: Int[Array, ""]


def _density(point: Scalar, values: PerVariant, weight: PerVariant) -> Scalar:
    return jnp.sum(weight * jnp.exp(-((values - point) ** 2) / 2))


def _about_highest(points: Float[Array, "points"], values: PerVariant, weight: PerVariant) -> Scalar:
    """The point of highest density, to five digits of that density.

    With a polynomial for the exponential, and several sums at once, XLA keeps the whole search in registers.
    """

    def height(points: Array) -> Array:
        t = jnp.minimum((values - points[:, None]) ** 2 / 64, 1)
        return weight * (1 - t * (1 - t * (1 / 2 - t * (1 / 6 - t / 24)))) ** 32

    return points[jnp.argmax(jnp.concatenate(sums([height(part) for part in points.reshape(4, -1)])))]


def _climb(start: Scalar, values: PerVariant, weight: PerVariant, steps: int) -> Scalar:
    """Newton's method on the log density, for a bandwidth of 1. Plain mean shift is slow on a flat peak."""

    def step(_: int, point: Scalar) -> Scalar:
        offset = values - point
        height = weight * jnp.exp(-(offset**2) / 2)
        total, first, second = sums([height, height * offset, height * offset**2])
        shift = first / total
        curvature = 1 + shift**2 - second / total
        return point + jnp.clip(shift / jnp.maximum(curvature, 0.01), -0.5, 0.5)

    return jax.lax.fori_loop(0, steps, step, start)


def _sample(weight: PerVariant, count: int) -> Int[Array, "count"]:
    """Variants in proportion to their weight. The highest peak holds too much weight to be missed."""
    return jnp.searchsorted(jnp.cumsum(weight), (jnp.arange(count) + 0.5) / count, method="compare_all")


def _mad(values: Array) -> Scalar:
    """``ratios.mad`` by sorting, which is slower to run but has next to nothing to compile."""

    def median(values: Array) -> Scalar:
        ordered = jnp.sort(values)
        return (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2

    return ratios.MAD_SCALE * median(jnp.abs(values - median(values)))


@partial(jax.jit, static_argnames=("weighting", "n_boot"))
def fit(data: Effects, phi: Scalar, seed: draws.Seed, *, weighting: str, n_boot: int) -> Fit:
    """The mode at ``phi`` times Silverman's bandwidth, and the MAD of its parametric bootstrap."""
    require_float64(data)
    used, weight, size = data.weight > 0, ratios.shares(data, weighting), len(data.x)
    ratio, error = data.y / data.x, jnp.sqrt(ratios.variance(data, weighting))
    narrowest = 1e-6 * jnp.min(jnp.where(used, error, jnp.inf))
    keys, starts = draws.keys(seed, n_boot + 1), _sample(weight, _DRAW_STARTS)

    def highest(points: Float[Array, "points"], values: PerVariant) -> Scalar:
        return points[jnp.argmax(jax.vmap(_density, (0, None, None))(points, values, weight))]

    def resample(draw: Array) -> tuple[Scalar, Scalar]:
        # Draw 0 is the observed data, so that the bandwidth is compiled once.
        values = ratio + (draw > 0) * jnp.where(ratio < 0, -error, error) * draws.normal(keys[draw], size)
        spread = jnp.minimum(ratios.standard_deviation(values, used), ratios.mad(values, used))
        width = jnp.maximum(narrowest, phi * 0.9 * spread * used.sum().astype(float) ** -0.2)
        values /= width
        return width * _climb(
            _about_highest(values[starts], values, weight), values, weight, _DRAW_STEPS
        ), width

    modes, widths = draws.map_chunks(resample, jnp.arange(n_boot + 1), size)
    values = ratio / widths[0]
    peaks = draws.map_chunks(
        lambda start: _climb(start, values, weight, _STEPS),
        jnp.where(used, values, values[starts[0]]) if size <= _STARTS else values[_sample(weight, _STARTS)],
        size,
    )
    enough = used.sum() >= MINIMUM
    return Fit(
        jnp.where(enough, widths[0] * highest(peaks, values), jnp.nan),
        jnp.where(enough, _mad(modes[1:]), jnp.nan),
        widths[0],
        jnp.where(enough, Status.OK, Status.TOO_FEW_INSTRUMENTS),
    )
