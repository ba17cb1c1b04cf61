"""Safeguarded secant searches for the one-dimensional equations of MR-RAPS, on whole arrays at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from mrjax.kernels.base import select

# An equation's value at a point, and whatever else the caller wants to know of the last point tried.
Equation = Callable[[Array], tuple[Array, Any]]

_MAX_STEPS = 120
# From this step on, every other one bisects, so a jump in the equation cannot stall the search.
_PATIENCE = 16


class _Search(NamedTuple):
    """The equation is positive at ``low`` (−∞ until such a point is known) and not at ``high``."""

    point: Array
    previous: Array
    previous_value: Array
    low: Array
    high: Array
    done: Array
    aux: Any = None


def _secant(equation: Equation, start: _Search, scale: Array, tolerance: float) -> _Search:
    def step(state: tuple[_Search, Array]) -> tuple[_Search, Array]:
        search, count = state
        point, (value, aux) = search.point, equation(search.point)
        low, high = jnp.where(value > 0, point, search.low), jnp.where(value > 0, search.high, point)
        slope = (value - search.previous_value) / (point - search.previous)
        slope = jnp.where(jnp.isnan(search.previous), -1, slope)
        guess = jnp.where(slope < 0, point - value / slope, -jnp.inf)

        # Without a bracket, a variance falls at most fourfold, so that no stretch of roots is leapt.
        falling = jnp.maximum(guess, jnp.maximum((point + scale) / 4 - scale, 0))
        trusted = (guess >= low) & (guess <= high) & ((count < _PATIENCE) | (count % 2 == 0))
        guess = jnp.where(jnp.isinf(low), falling, jnp.where(trusted, guess, (low + high) / 2))
        done = ~(jnp.abs(guess - point) > tolerance * (jnp.abs(point) + scale))
        return select(search.done, search, _Search(guess, point, value, low, high, done, aux)), count + 1

    def unfinished(state: tuple[_Search, Array]) -> Array:
        return ~state[0].done.all() & (state[1] < _MAX_STEPS)

    return jax.lax.while_loop(unfinished, step, (start, jnp.array(0)))[0]


def largest_variance(
    equation: Callable[[Array], Array], upper: Array, base: Array, tolerance: float
) -> Array:
    """The largest root in [0, ``upper``], or 0 if there is none, approached from above.

    ``equation`` should be about the distance up to the root. ``base`` is the least variance to which
    the root is added, and ``tolerance`` bounds the last step, relative to their sum.
    """
    unknown = jnp.full_like(upper, jnp.nan)
    start = _Search(upper, unknown, unknown, jnp.full_like(upper, -jnp.inf), upper, upper == 0)
    return _secant(lambda point: (equation(point), None), start, base, tolerance).point


def crossing(equation: Equation, ends: Array, values: Array, tolerance: float) -> tuple[Array, Array]:
    """The point between two ``ends`` where the equation falls through 0, given its ``values`` there.

    The equation's second output is a number, which comes back from the last step before that point.
    """
    width = ends[1] - ends[0]
    guess = ends[0] + width * values[0] / (values[0] - values[1])
    guess = guess.clip(ends[0] + width / 16, ends[1] - width / 16)
    start = _Search(guess, ends[0], values[0], ends[0], ends[1], jnp.array(False), guess)
    found = _secant(equation, start, width, tolerance)
    return found.point, found.aux
