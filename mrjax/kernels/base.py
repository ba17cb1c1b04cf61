"""What all kernels share: the instrument arrays, the float64 guard and padded sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Scalar = Float[Array, ""]
PerVariant = Float[Array, "variants"]
Tree = TypeVar("Tree")

_BUCKETS = (64, 192, 576, 1536, 3072, 12288)
# For methods that take longer to run on thousands of rows than to compile.
CLOSE_BUCKETS = (192, 576, 1536, 3072, 6144, 12288)


class Effects(NamedTuple):
    """Instruments for one exposure, as arrays with a value for each variant.

    ``fit_many`` also takes one whose arrays have a leading axis of tables.

    Attributes
    ----------
    x, se_x
        The effects on the exposure, and their standard errors.
    y, se_y
        The effects on the outcome, and their standard errors.
    weight
        1 for an instrument, a resampling count, or 0 for padding. Padded rows hold the harmless values of
        ``PADDING``, so a method may divide before it masks. A scenario may leave the weights out.
    """

    x: PerVariant
    se_x: PerVariant
    y: PerVariant
    se_y: PerVariant
    weight: PerVariant = None  # type: ignore[assignment]


PADDING = (1.0, 1.0, 0.0, 1.0, 0.0)


def masked(effects: Effects, keep: Bool[Array, "variants"]) -> Effects:
    """The instruments, with padding in place of those not to ``keep``."""
    return Effects._make(jnp.where(keep, column, fill) for column, fill in zip(effects, PADDING, strict=True))


def require_float64(*trees: object) -> None:
    """Refuse float32, which JAX would otherwise use without a word. Runs while tracing, so it is free."""
    dtypes = {jnp.result_type(leaf) for leaf in jax.tree.leaves((trees, 0.0))}
    if any(jnp.issubdtype(dtype, jnp.floating) and dtype != jnp.float64 for dtype in dtypes):
        raise TypeError("mrjax kernels need float64: build the arrays and call inside mrjax.float64().")


def select(condition: Bool[Array, ""], chosen: Tree, otherwise: Tree) -> Tree:
    """``jnp.where`` over two trees of the same structure."""
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), chosen, otherwise)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def sums(terms: Tree, axis: int = -1) -> Tree:
    """The sum of each of several arrays of one shape, in a single pass.

    XLA makes one vectorised loop of this and of all that leads to it. With separate sums, or a stack and a
    product, it writes every shared intermediate to memory from a loop of its own.
    """
    zeros = jax.tree.map(lambda _: 0.0, terms)
    axis %= jax.tree.leaves(terms)[0].ndim
    return jax.lax.reduce(terms, zeros, partial(jax.tree.map, jax.lax.add), [axis])


@sums.defjvp
def _sum_tangents(axis: int, primals: Any, tangents: Any) -> Any:
    return sums(primals[0], axis), jax.tree.map(partial(jnp.sum, axis=axis), tangents[0])


def materialise(values: Array) -> Array:
    """``values``, computed once and written to memory, for a costly array that has several uses.

    On a CPU, XLA would otherwise fuse the computation into each use. It drops ``optimization_barrier`` before
    it fuses operations, but it cannot fuse across a branch. A GPU would wait for the host at that branch.
    """

    def behind_a_branch(values: Array) -> Array:
        return jax.lax.cond(
            jax.lax.optimization_barrier(True), lambda: values, lambda: jnp.zeros_like(values)
        )

    return on_cpu(behind_a_branch, values)


def on_cpu(trick: Callable[[Array], Array], values: Array) -> Array:
    """``trick(values)`` in a program that is lowered for a CPU, and the plain ``values`` in any other."""
    return jax.lax.platform_dependent(values, cpu=trick, default=lambda values: values)


def bucket(n: int, sizes: tuple[int, ...] = _BUCKETS) -> int:
    """The padded length for ``n`` rows: one of six ``sizes``, or a closer one beyond them."""
    if n <= sizes[-1]:
        return next(size for size in sizes if size >= n)
    step = 1 << (n.bit_length() - 3)
    return -(-n // step) * step


def default_device() -> Any:
    """The device or platform that the user chose with ``jax.default_device``, or None."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def platform() -> str:
    """The kind of device that work runs on, such as ``"cpu"`` or ``"gpu"``."""
    chosen = default_device()
    return jax.default_backend() if chosen is None else getattr(chosen, "platform", chosen)


def by_device(*, cpu: Tree, accelerator: Tree) -> Tree:
    """How much to work on at once. A CPU is fastest while that stays in cache, a GPU when it is full."""
    return cpu if platform() == "cpu" else accelerator
