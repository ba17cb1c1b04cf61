"""Derivatives of solutions, from the conditions that they satisfy. The searches are never differentiated.

These are ``custom_jvp`` identities, which cost nothing to trace or run unless a derivative is asked for.
"""

from typing import Any

import jax

from mrjax.kernels import newton
from mrjax.kernels.apss.coordinates import Hypothesis, box, objective
from mrjax.kernels.apss.likelihood import Sample
from mrjax.kernels.base import Scalar
from mrjax.kernels.newton import Vector


@jax.custom_jvp
def at_maximum(sample: Sample, hypothesis: Hypothesis, point: Vector, value: Scalar) -> tuple[Vector, Scalar]:
    """A maximum's ``point`` and ``value``, as functions of the sample and of r_f."""
    return point, value


@at_maximum.defjvp
def _move_maximum(primals: Any, tangents: Any) -> Any:
    point, value = at_maximum(*primals)
    taylor, change = jax.jvp(lambda *model: objective(point, *model), primals[:2], tangents[:2])
    held = newton.blocked(point, taylor.gradient, box(primals[1]))
    return (point, value), (newton.ascent(change.gradient, taylor.hessian, held)[0], change.value)


@jax.custom_jvp
def at_root(root: Scalar, residual: Scalar, slope: Scalar) -> Scalar:
    """A ``root`` of an equation, as a function of whatever moves the equation's ``residual`` there."""
    return root


@at_root.defjvp
def _move_root(primals: Any, tangents: Any) -> Any:
    return at_root(*primals), -tangents[1] / primals[2]
