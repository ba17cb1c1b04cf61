"""Maximisers that need no Hessian to step. Newton's test judges whether they have arrived."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from mrjax.kernels.base import Scalar
from mrjax.kernels.numerics import newton
from mrjax.kernels.numerics.newton import Box, Maximum, Objective, Vector

_STEPS_PER_TEST = 10


def lbfgs(
    value: Callable[[Vector], Scalar],
    objective: Objective,
    start: Vector,
    box: Box,
    max_steps: int,
    tolerance: float = newton.TOLERANCE,
) -> Maximum:
    """optax's L-BFGS. It knows no bounds, so it moves angles whose sines span the box."""
    import optax

    middle, half = (box.upper + box.lower) / 2, (box.upper - box.lower) / 2
    radius = jnp.sqrt(jnp.maximum(half, 1))

    def point_of(angles: Vector) -> Vector:
        return middle + half * jnp.sin(angles / radius)

    def loss(angles: Vector) -> Scalar:
        return -value(point_of(angles))

    def step(state: tuple[Vector, Any]) -> tuple[Vector, Any]:
        angles, memory = state
        height, gradient = optax.value_and_grad_from_state(loss)(angles, state=memory)
        move, memory = solver.update(gradient, memory, angles, value=height, grad=gradient, value_fn=loss)
        return angles + move, memory

    solver = optax.lbfgs()
    angles = radius * jnp.arcsin((off_the_bounds(start, box) - middle) / jnp.maximum(half, 1e-300))
    first = angles, solver.init(angles)
    return iterate(objective, box, step, first, lambda state: point_of(state[0]), max_steps, tolerance)


def off_the_bounds(point: Vector, box: Box) -> Vector:
    """Bounds are fixed points of EM and of the sines, so neither may start on one."""
    margin = jnp.minimum(0.05, (box.upper - box.lower) / 2)
    return jnp.clip(point, box.lower + margin, box.upper - margin)


def iterate(
    objective: Objective,
    box: Box,
    step: Callable[[Any], Any],
    state: Any,
    point_of: Callable[[Any], Vector],
    max_steps: int,
    tolerance: float = newton.TOLERANCE,
) -> Maximum:
    """Repeat a step until a full Newton step would gain less than ``tolerance``."""

    def judge(state: Any, steps: Array) -> Maximum:
        point = point_of(state)
        for bound in box:
            point = jnp.where(jnp.abs(point - bound) < 1e-10, bound, point)
        taylor = objective(point)
        return Maximum(point, taylor, newton.remaining_gain(point, taylor, box) < tolerance, steps)

    def unfinished(carry: tuple[Any, Maximum]) -> Bool[Array, ""]:
        return ~carry[1].converged & (carry[1].steps < max_steps)

    def advance(carry: tuple[Any, Maximum]) -> tuple[Any, Maximum]:
        state = jax.lax.fori_loop(0, _STEPS_PER_TEST, lambda _, state: step(state), carry[0])
        return state, judge(state, carry[1].steps + _STEPS_PER_TEST)

    return jax.lax.while_loop(unfinished, advance, (state, newton.unvisited(point_of(state))))[1]
