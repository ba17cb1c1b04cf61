"""What all kernels share: the instrument arrays, the float64 guard and padded sizes."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Scalar = Float[Array, ""]
PerVariant = Float[Array, "variants"]
Tree = TypeVar("Tree")

_BUCKETS = (64, 192, 576, 1536, 3072, 12288)


class Effects(NamedTuple):
    """Instruments for one exposure. ``weight`` is 1, a resampling count, or 0 for padding.

    Padded rows hold harmless values (x = 1, y = 0, both errors 1), so kernels may divide before masking.
    """

    x: PerVariant
    se_x: PerVariant
    y: PerVariant
    se_y: PerVariant
    weight: PerVariant


def require_float64(*trees: object) -> None:
    """Refuse float32, which JAX would otherwise use without a word. Runs while tracing, so it is free."""
    dtypes = {jnp.result_type(leaf) for leaf in jax.tree.leaves((trees, 0.0))}
    if any(jnp.issubdtype(dtype, jnp.floating) and dtype != jnp.float64 for dtype in dtypes):
        raise TypeError("mrjax kernels need float64: build the arrays and call inside jax.enable_x64(True).")


def select(condition: Bool[Array, ""], chosen: Tree, otherwise: Tree) -> Tree:
    """``jnp.where`` over two trees of the same structure."""
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), chosen, otherwise)


def bucket(n: int) -> int:
    """The padded length for ``n`` rows: few sizes for tables, closer ones where work outweighs compiling."""
    if n <= _BUCKETS[-1]:
        return next(size for size in _BUCKETS if size >= n)
    step = 1 << (n.bit_length() - 3)
    return -(-n // step) * step
