"""Special functions in plain arithmetic, which XLA vectorises. On a CPU its own take one number at a time."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.polynomial import chebyshev

# (x − 3)/(x + 3) maps the half-line to [−1, 1], where a polynomial of this degree has an error of 1e-14.
_CENTRE, _DEGREE = 3.0, 22
_MANTISSA_BITS = 52
_ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)


def _horner(coefficients: list[float], x: Array) -> Array:
    """A polynomial with the constant first. Its even and odd halves do not wait for each other."""
    square, halves = x * x, [jnp.zeros(()), jnp.zeros(())]
    for degree, coefficient in reversed(list(enumerate(coefficients))):
        halves[degree % 2] = halves[degree % 2] * square + coefficient
    return halves[0] + x * halves[1]


@functools.cache
def _hazard_coefficients() -> list[float]:
    from scipy.special import erfcx

    def bounded(t: Any) -> Any:
        x = _CENTRE * (1 + t) / (1 - t)
        return math.sqrt(math.pi) * erfcx(x) * (x + _CENTRE)

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(bounded, _DEGREE)).tolist()


def hazard(x: Array) -> Array:
    """exp(−x²) / (√π·erfc(x)) for x ≥ 0, with no underflow however large x is."""
    return (x + _CENTRE) / _horner(_hazard_coefficients(), 1 - 2 * _CENTRE / (x + _CENTRE))


@jax.custom_jvp
def log(x: Array) -> Array:
    """``jnp.log``, for long arrays."""
    return jax.lax.platform_dependent(x, cpu=_log_by_series, default=jnp.log)


log.defjvps(lambda tangent, _, x: tangent / x)


def _log_by_series(x: Array) -> Array:
    """With x = m·2ᵏ and m within a factor √2 of 1, the logarithm of m is 2·atanh((m − 1)/(m + 1))."""
    bits = jax.lax.bitcast_convert_type(x, jnp.int64)
    power = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = jax.lax.bitcast_convert_type(bits - (power << _MANTISSA_BITS), jnp.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _horner([2 / odd for odd in range(1, 21, 2)], ratio * ratio)
    beyond = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), power.astype(jnp.int32) * math.log(2) + series, beyond)
