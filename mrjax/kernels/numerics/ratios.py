"""Per-variant ratio estimates and their order statistics. Any weight above 0 counts a variant once."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mrjax.kernels.base import Effects, PerVariant, Scalar

Mask = Bool[Array, "variants"]

WEIGHTINGS = ("second_order", "first_order", "equal")
CHI2_95 = 3.841458820694124
_LARGEST = 2**63 - 1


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
    return jnp.std(values, ddof=1, where=used)


def _turned(bits: Array) -> Array:
    """From a float's bits to an integer that sorts as the float does, and back."""
    return bits ^ (bits >> 63 & _LARGEST)


def _gather(one: tuple[Array, ...], other: tuple[Array, ...]) -> tuple[Array, ...]:
    return one[0] + other[0], jnp.maximum(one[1], other[1]), jnp.minimum(one[2], other[2])


def order_statistic(values: PerVariant, weight: PerVariant, level: Scalar | float) -> Scalar:
    """The smallest value at which the running total of ``weight``, in sorted order, reaches ``level``.

    Bisects, with both ends snapped to values. On a CPU that is ten times as fast as XLA's sort.
    """
    counted, keys = weight > 0, _turned(jnp.asarray(values).view(jnp.int64))

    def narrow(ends: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        low, high = ends
        middle = (low + high) / 2
        under = values <= jnp.where(middle < high, middle, low)
        # One pass finds the weight so far and the nearest value on each side. On integers, it is vectorised.
        sides = jnp.where(counted & under, keys, ~_LARGEST), jnp.where(counted & ~under, keys, _LARGEST)
        terms = jnp.where(under, weight, 0), *sides
        total, *nearest = jax.lax.reduce(terms, (0.0, ~_LARGEST, _LARGEST), _gather, [0])
        below, above = (_turned(key).view(float) for key in nearest)
        return jnp.where(total >= level, low, above), jnp.where(total >= level, below, high)

    ends = jnp.min(jnp.where(counted, values, jnp.inf)), jnp.max(jnp.where(counted, values, -jnp.inf))
    return jax.lax.while_loop(lambda ends: ends[0] < ends[1], narrow, ends)[1]


def weighted_median(values: PerVariant, weight: PerVariant) -> Scalar:
    """Interpolate the sorted values, each placed at the middle of its weight, at half of the total."""
    half = weight.sum() / 2
    pivot = order_statistic(values, weight, half)

    def weight_at(value: Scalar) -> Scalar:
        return jnp.sum(jnp.where(values == value, weight, 0))

    short = half - jnp.sum(jnp.where(values < pivot, weight, 0)) - weight_at(pivot) / 2
    side = jnp.where(short < 0, -1.0, 1.0)
    beyond = (weight > 0) & (side * values > side * pivot)
    neighbour = side * jnp.min(jnp.where(beyond, side * values, jnp.inf))
    share = 2 * jnp.abs(short) / (weight_at(pivot) + weight_at(neighbour))
    return jnp.where(beyond.any(), pivot + share * (neighbour - pivot), pivot)


def median(values: PerVariant, used: Mask) -> Scalar:
    """The ordinary median of the used values."""
    count = used.sum()
    lower = order_statistic(values, used.astype(float), count / 2)
    upper = jnp.min(jnp.where(used & (values > lower), values, jnp.inf))
    return jnp.where(2 * jnp.sum(used & (values <= lower)) > count, lower, (lower + upper) / 2)


def mad(values: PerVariant, used: Mask) -> Scalar:
    """The median absolute deviation, scaled to estimate a normal standard deviation."""
    return 1.4826 * median(jnp.abs(values - median(values, used)), used)


def quantiles(values: PerVariant, weight: PerVariant, levels: Float[Array, "levels"]) -> Array:
    """Weighted quantiles, interpolated as in ``weighted_median``."""
    top = jnp.max(jnp.where(weight > 0, values, -jnp.inf))
    values, weight = jax.lax.sort((jnp.where(weight > 0, values, jnp.inf), weight), num_keys=1)
    return jnp.interp(levels * weight.sum(), jnp.cumsum(weight) - weight / 2, jnp.minimum(values, top))
