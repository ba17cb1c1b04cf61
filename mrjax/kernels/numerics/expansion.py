"""Second-order expansions of a scalar function of a few parameters, in a form that XLA compiles quickly.

XLA makes a loop of every division, and repeats a concatenated value's whole derivation for each entry. So
these functions multiply their tangents by one number, never divide them, and concatenate nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Function = Callable[[Any], Array]


def _with_slope(function: Function, slope: Function) -> Function:
    wrapped = jax.custom_jvp(lambda x: function(x))
    wrapped.defjvps(lambda tangent, _, x: tangent * slope(x))
    return wrapped


reciprocal: Function = _with_slope(lambda x: 1 / x, lambda x: -(reciprocal(x) ** 2))
rsqrt: Function = _with_slope(jax.lax.rsqrt, lambda x: -(rsqrt(x) ** 3) / 2)
log = _with_slope(jnp.log, reciprocal)
softplus = _with_slope(lambda x: jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x))), jax.nn.sigmoid)


def sqrt(x: Any) -> Array:
    """For x > 0."""
    return x * rsqrt(x)


def table(entries: Sequence[Any]) -> Array:
    """``jnp.array`` of a list, or a list of lists, of numbers or of arrays of one shape."""
    leaves = jax.tree.leaves(entries)
    shape = np.shape(jax.tree.map(lambda _: 0, entries))
    inner = max(map(jnp.shape, leaves))
    owner = np.array([id(leaf) for leaf in leaves]).reshape(*shape, *[1] * len(inner))
    filled = jnp.zeros((*shape, *inner))
    for key, leaf in {id(leaf): leaf for leaf in leaves}.items():
        filled = jnp.where(owner == key, leaf, filled)
    return filled


def along_pairs(
    function: Callable[[list[Array]], Any], point: Float[Array, "parameters"]
) -> tuple[Any, Any, Any]:
    """A tree of scalars at a point, with each one's gradient and its second derivatives for ``hessian_from``.

    Those are taken along each parameter, and then along the sum of each pair.
    """
    size = len(point)
    eye, (rows, columns) = np.eye(size), np.triu_indices(size, 1)
    directions = np.vstack([eye, eye[rows] + eye[columns]])

    def along(direction: list[Array]) -> Any:
        def first(at: list[Array]) -> Any:
            return jax.jvp(function, (at,), (direction,))

        (value, slope), (_, curvature) = jax.jvp(first, (list(point),), (direction,))
        return value, slope, curvature

    value, slopes, curvatures = jax.vmap(along, out_axes=(None, 0, 0))(list(directions.T))
    return value, jax.tree.map(lambda slope: slope[:size], slopes), curvatures


def hessian_from(curvatures: Float[Array, "directions"], size: int) -> Float[Array, "size size"]:
    """A Hessian from the second derivatives that ``along_pairs`` gives."""
    rows, columns = np.triu_indices(size, 1)
    pair = np.diag(np.arange(size))
    pair[rows, columns] = pair[columns, rows] = size + np.arange(len(rows))
    own = curvatures[:size]
    return jnp.where(np.eye(size, dtype=bool), own, (curvatures[pair] - own - own[:, None]) / 2)
