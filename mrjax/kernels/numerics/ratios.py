"""Per-variant ratio estimates and their order statistics. Any weight above 0 counts a variant once."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mrjax.kernels.base import Effects, PerVariant, Scalar, select, sums

Mask = Bool[Array, "variants"]

WEIGHTINGS = ("second_order", "first_order", "equal")
CHI2_95 = 3.841458820694124
MAD_SCALE = 1.4826
_LARGEST, _INFINITY = 2**63 - 1, 0x7FF << 52


def variance(data: Effects, weighting: str) -> PerVariant:
    """The variance of y/x by the delta method. The first-order form takes x as exact."""
    return (data.se_y / data.x) ** 2 + (
        0 if weighting == "first_order" else (data.y * data.se_x / data.x**2) ** 2
    )


def shares(data: Effects, weighting: str) -> PerVariant:
    """The ratios' weights, summing to 1."""
    weight = jnp.where(data.weight > 0, 1.0 if weighting == "equal" else 1 / variance(data, weighting), 0)
    return weight / weight.sum()


def misfit(data: Effects, slope: Scalar) -> PerVariant:
    """Each variant's squared residual about a line through the origin, in units of its variance."""
    return (data.y - slope * data.x) ** 2 / (data.se_y**2 + slope**2 * data.se_x**2)


def standard_deviation(values: PerVariant, used: Mask) -> Scalar:
    """The sample standard deviation of the used values."""
    total, count = sums([jnp.where(used, values, 0), used.astype(float)])
    return jnp.sqrt(sums(jnp.where(used, values - total / count, 0) ** 2) / (count - 1))


def _turned(bits: Array) -> Array:
    """From a float's bits to an integer that sorts as the float does, and back."""
    return bits ^ (bits >> 63 & _LARGEST)


def sortable(values: Array) -> Array:
    """Integers in the order of the ``values``, which a CPU compares much faster."""
    return _turned(jnp.asarray(values).view(jnp.int64))


def _gather(one: tuple[Array, ...], other: tuple[Array, ...]) -> tuple[Array, ...]:
    return one[0] + other[0], jnp.maximum(one[1], other[1]), jnp.minimum(one[2], other[2])


def _about(values: PerVariant, weight: PerVariant, under: Mask, over: Mask) -> tuple[Scalar, Scalar, Scalar]:
    """The weight of the values ``under`` some point, the largest of those, and the least of those ``over``.

    It takes one pass, which is vectorised because it compares integers.
    """
    counted, keys = weight > 0, sortable(values)
    sides = jnp.where(counted & under, keys, ~_INFINITY), jnp.where(counted & over, keys, _INFINITY)
    terms = jnp.where(under, weight, 0), *sides
    total, *nearest = jax.lax.reduce(terms, (0.0, ~_INFINITY, _INFINITY), _gather, [0])
    return total, *(_turned(key).view(float) for key in nearest)  # type: ignore[return-value]


def order_statistic(values: PerVariant, weight: PerVariant, level: Scalar | float) -> Scalar:
    """The smallest value at which the running total of ``weight``, in sorted order, reaches ``level``.

    Bisects, with both ends snapped to values. On a CPU that is ten times as fast as XLA's sort.
    """

    def narrow(ends: Float[Array, "2"]) -> Float[Array, "2"]:
        low, high = ends
        middle = (low + high) / 2
        under = values <= jnp.where(middle < high, middle, low)
        total, below, above = _about(values, weight, under, ~under)
        return jnp.where(total >= level, jnp.stack([low, below]), jnp.stack([above, high]))

    ends = jnp.min(jnp.where(weight > 0, jnp.stack([values, -values]), jnp.inf), axis=1) * jnp.array([1, -1])
    return jax.lax.while_loop(lambda ends: ends[0] < ends[1], narrow, ends)[1]


def weighted_median(values: PerVariant, weight: PerVariant) -> Scalar:
    """Interpolate the sorted values, each placed at the middle of its weight, at half of the total."""
    half = weight.sum() / 2
    pivot = order_statistic(values, weight, half)
    before, below, above = _about(values, weight, values < pivot, values > pivot)
    own, lower, upper = sums([jnp.where(values == value, weight, 0) for value in (pivot, below, above)])
    short = half - before - own / 2
    neighbour, beside = select(short < 0, (below, lower), (above, upper))
    return jnp.where(beside > 0, pivot + 2 * jnp.abs(short) / (own + beside) * (neighbour - pivot), pivot)


def median(values: PerVariant, used: Mask) -> Scalar:
    """The ordinary median of the used values."""
    weight = used.astype(float)
    half = weight.sum() / 2
    lower = order_statistic(values, weight, half)
    count, _, upper = _about(values, weight, values <= lower, values > lower)
    return jnp.where(count > half, lower, (lower + upper) / 2)


def mad(values: PerVariant, used: Mask) -> Scalar:
    """The median absolute deviation, scaled to estimate a normal standard deviation."""

    def step(index: Array, centre: Scalar) -> Scalar:
        return median(jnp.where(index == 0, values, jnp.abs(values - centre)), used)

    # As a loop, the median is compiled once.
    return MAD_SCALE * jax.lax.fori_loop(0, 2, step, jnp.zeros(()))


def quantiles(values: PerVariant, weight: PerVariant, levels: Float[Array, "levels"]) -> Array:
    """Weighted quantiles, interpolated as in ``weighted_median``."""
    top = jnp.max(jnp.where(weight > 0, values, -jnp.inf))
    values, weight = jax.lax.sort((jnp.where(weight > 0, values, jnp.inf), weight), num_keys=1)
    return jnp.interp(levels * weight.sum(), jnp.cumsum(weight) - weight / 2, jnp.minimum(values, top))
