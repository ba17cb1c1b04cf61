"""Derivatives of solutions, from the conditions that they satisfy. The searches are never differentiated.

These are ``custom_jvp`` identities, which cost nothing to trace or run unless a derivative is asked for.
They give first derivatives only.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from mrjax.kernels.apss.coordinates import Hypothesis, box, objective
from mrjax.kernels.apss.likelihood import Sample
from mrjax.kernels.base import Scalar, Tree
from mrjax.kernels.numerics import newton
from mrjax.kernels.numerics.newton import Taylor, Vector


@jax.custom_jvp
def at_maximum(
    sample: Sample, hypothesis: Hypothesis, point: Vector, taylor: Taylor
) -> tuple[Vector, Taylor]:
    """A maximum's ``point`` and the expansion there, as functions of the sample and of r_f."""
    return point, taylor


@at_maximum.defjvp
def _move_maximum(primals: Any, tangents: Any) -> Any:
    point, taylor = at_maximum(*primals)
    _, pull = jax.jvp(lambda *model: objective(point, *model).gradient, primals[:2], tangents[:2])
    held = newton.blocked(point, taylor.gradient, box(primals[1]))
    # Reverse mode can transpose a product with the inverse, but not an elimination that carries the tangent.
    inverse, _ = jax.vmap(newton.ascent, (0, None, None))(jnp.eye(len(point)), taylor.hessian, held)
    move = pull @ inverse
    _, change = jax.jvp(objective, (point, *primals[:2]), (move, *tangents[:2]))
    return (point, taylor), (move, change)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_computed(function: Callable[..., Tree], value: Tree, *args: Any) -> Tree:
    """``function(*args)``, whose ``value`` is known already."""
    return value


@as_computed.defjvp
def _move_computed(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    return as_computed(function, *primals), jax.jvp(function, primals[1:], tangents[1:])[1]


@jax.custom_jvp
def at_root(root: Scalar, residual: Scalar, slope: Scalar) -> Scalar:
    """A ``root`` of an equation, as a function of whatever moves the equation's ``residual`` there."""
    return root


@at_root.defjvp
def _move_root(primals: Any, tangents: Any) -> Any:
    return at_root(*primals), -tangents[1] / primals[2]
