"""A damped Newton maximiser for a few parameters in a box."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import Scalar, select

Vector = Float[Array, "parameters"]
Matrix = Float[Array, "parameters parameters"]

# A point is a maximum when a full Newton step promises to gain less than this.
TOLERANCE = 1e-10
_FLAT = 1e-9
_LONGEST_STEP = 2.0
# The elimination of a larger system is a loop, which compiles sooner.
_LARGEST_UNROLLED = 8


class Taylor(NamedTuple):
    """An objective to second order at one point."""

    value: Scalar
    gradient: Vector
    hessian: Matrix


class Box(NamedTuple):
    """Bounds on the parameters. Equal bounds hold a parameter fixed."""

    lower: Vector
    upper: Vector


class Maximum(NamedTuple):
    point: Vector
    taylor: Taylor
    converged: Bool[Array, ""]
    steps: Int[Array, ""]


Objective = Callable[[Vector], Taylor]


def unvisited(point: Vector) -> Maximum:
    """A placeholder that any evaluated point beats."""
    size = len(point)
    nothing = Taylor(jnp.array(-jnp.inf, float), jnp.zeros(size), jnp.zeros((size, size)))
    return Maximum(point, nothing, jnp.array(False), jnp.array(0, int))


def blocked(point: Vector, gradient: Vector, box: Box) -> Bool[Array, "parameters"]:
    """The parameters that lie on a bound and cannot move uphill."""
    return ((point <= box.lower) & (gradient <= 0)) | ((point >= box.upper) & (gradient >= 0))


def ascent(
    gradient: Vector, hessian: Matrix, held: Bool[Array, "parameters"], damping: Scalar | float = 0.0
) -> tuple[Vector, Bool[Array, ""]]:
    """The Newton step in the parameters not ``held``, and whether the objective is concave in them.

    Gauss-Jordan elimination is written out because batched library solves of tiny systems are slow.
    Pivots of the wrong sign are turned round, so the step always points uphill.
    """
    size = len(gradient)
    eye = jnp.eye(size)
    curvature = jnp.where(held | held[:, None], eye, damping * eye - hessian)
    system = jnp.column_stack([curvature, jnp.where(held, 0, gradient)])

    def eliminate(index: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        system, concave = state
        pivot = system[index, index]
        row = system[index] / jnp.maximum(jnp.abs(pivot), _FLAT)
        system = jnp.where(eye[:, index, None] == 1, row, system - system[:, index, None] * row)
        return system, concave & (pivot > -1e3 * _FLAT)

    state = system, jnp.array(True)
    if size > _LARGEST_UNROLLED:
        system, concave = jax.lax.fori_loop(0, size, eliminate, state)
    else:
        system, concave = functools.reduce(lambda state, index: eliminate(index, state), range(size), state)
    return system[:, size], concave


def remaining_gain(point: Vector, taylor: Taylor, box: Box) -> Scalar:
    """What a full Newton step promises; infinite where the objective is not concave."""
    return _gain(taylor, *ascent(taylor.gradient, taylor.hessian, blocked(point, taylor.gradient, box)))


def _gain(taylor: Taylor, step: Vector, concave: Bool[Array, ""]) -> Scalar:
    return jnp.where(concave, jnp.sum(step * taylor.gradient) / 2, jnp.inf)


def _within_box(point: Vector, step: Vector, taylor: Taylor, box: Box, damping: Scalar) -> Vector:
    """Take a damped step. Parameters that would leave the box stop on it, and the others adjust to that."""
    held = blocked(point, taylor.gradient, box)
    step /= jnp.maximum(1, jnp.abs(step).max() / _LONGEST_STEP)
    inside = jnp.clip(point + step, box.lower, box.upper)
    stopped = inside != point + step
    gradient = taylor.gradient + jnp.sum(taylor.hessian * jnp.where(stopped, inside - point, 0), axis=1)
    adjusted, _ = ascent(gradient, taylor.hessian, held | stopped, damping)
    adjusted /= jnp.maximum(1, jnp.abs(adjusted).max() / _LONGEST_STEP)
    return jnp.where(stopped, inside, jnp.clip(point + adjusted, box.lower, box.upper))


def maximise(
    objective: Objective, start: Vector, box: Box, max_steps: int = 200, tolerance: Scalar | float = TOLERANCE
) -> Maximum:
    """Climb to a local maximum, with Levenberg-Marquardt damping.

    The objective is traced once: the loop's first pass evaluates the start.
    """
    start = jnp.clip(start, box.lower, box.upper)
    State = tuple[Maximum, Vector, Scalar]

    def unfinished(state: State) -> Bool[Array, ""]:
        best, _, damping = state
        return ~best.converged & (best.steps < max_steps) & (damping < 1e15)

    def step(state: State) -> State:
        best, trial, damping = state
        taylor = objective(trial)
        rounding = 1e-14 * jnp.abs(taylor.value)
        better = taylor.value >= best.taylor.value - rounding
        point, taylor = select(better, (trial, taylor), (best.point, best.taylor))
        # After a failure, damp enough to matter: a gradient this size would then step about 1.
        held = blocked(point, taylor.gradient, box)
        least = 0.5 * jnp.abs(jnp.where(held, 0, taylor.gradient)).max()
        damping = jnp.where(better, damping / 6, jnp.maximum(4 * damping, least))
        solve = functools.partial(ascent, taylor.gradient, taylor.hessian, held)
        (full, damped), (concave, _) = jax.vmap(solve)(damping * jnp.arange(2))
        best = Maximum(point, taylor, _gain(taylor, full, concave) < tolerance, best.steps + 1)
        return best, _within_box(point, damped, taylor, box, damping), damping

    return jax.lax.while_loop(unfinished, step, (unvisited(start), start, jnp.zeros(())))[0]
