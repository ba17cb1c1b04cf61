"""Random copies of the instruments, and work over many of them in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.kernels.base import Effects, by_device, materialise

Seed = Int[Array, ""]
Key = Array

_BELOW_ONE = 1 - 2.0**-24


def map_chunks(
    function: Callable[[Array], Any], items: Array, width: int, needed: Array | None = None
) -> Any:
    """Map over ``items``, each of which works on ``width`` elements, in vmapped chunks of equal size.

    If only the first ``needed`` items matter, the chunks after them are skipped and give zeros.
    """
    count = len(items)
    room = max(1, by_device(cpu=1 << 13, accelerator=1 << 22) // width)
    chunks = -(-count // room)
    lanes = -(-count // chunks)
    # A shorter last chunk would be compiled a second time.
    filled = jnp.concatenate([items, items[: chunks * lanes - count]])
    grouped = filled.reshape(chunks, lanes, *items.shape[1:])
    step = jax.vmap(function)
    if needed is None:
        found = jax.lax.map(step, grouped)
    else:
        step = jax.jit(step)  # Traced once for its shapes and its use.

        def fill(chunk: Array, done: Any) -> Any:
            return jax.tree.map(lambda whole, part: whole.at[chunk].set(part), done, step(grouped[chunk]))

        shapes = jax.eval_shape(step, grouped[0])
        zeros = jax.tree.map(lambda leaf: jnp.zeros((chunks, *leaf.shape), leaf.dtype), shapes)
        found = jax.lax.fori_loop(0, -(-needed // lanes), fill, zeros)
    return jax.tree.map(lambda leaf: leaf.reshape(chunks * lanes, *leaf.shape[2:])[:count], found)


def keys(seed: Seed, count: int) -> Key:
    """One key per draw. Its numbers go to the variants in order, so padding only adds to the end."""
    # Threefry is a cipher, so distinct keys need no hashing.
    words = jnp.column_stack([jnp.full(count, seed), jnp.arange(count)]).astype(jnp.uint32)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def normal(key: Key, size: int) -> Float[Array, "size"]:
    """The numbers of ``jax.random.normal`` to single precision, drawn once however often they are used.

    In double precision the inverse of the normal distribution would be half of a bootstrap's time.
    """
    uniform = (2 * jax.random.uniform(key, (size,)) - 1).astype(jnp.float32).clip(-_BELOW_ONE, _BELOW_ONE)
    return materialise(2**0.5 * jax.lax.erf_inv(uniform).astype(float))


def noise(key: Key, data: Effects) -> Float[Array, "2 variants"]:
    """Standard normal errors for x and y, which change sign with them so that results mirror exactly."""
    return normal(key, 2 * len(data.x)).reshape(-1, 2).T * jnp.where(jnp.stack([data.x, data.y]) < 0, -1, 1)


def perturb(data: Effects, errors: Float[Array, "2 variants"]) -> Effects:
    """The instruments with ``errors`` standard errors added to their effects."""
    return data._replace(x=data.x + data.se_x * errors[0], y=data.y + data.se_y * errors[1])
