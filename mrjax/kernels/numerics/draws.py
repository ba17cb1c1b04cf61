"""Random copies of the instruments, and work over many of them in bounded memory."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from mrjax.kernels.base import Effects, by_device, materialise

Seed = Int[Array, ""]
Key = UInt32[Array, "2"]

_PARITY, _ROTATIONS = 0x1BD11BDA, ((17, 29, 16, 24), (13, 15, 26, 6))


def map_chunks(function: Callable[[Array], Any], items: Array, width: int) -> Any:
    """Map over ``items``, each of which works on ``width`` elements, in vmapped chunks of equal size."""
    count = len(items)
    room = max(1, by_device(cpu=1 << 13, accelerator=1 << 22) // width)
    chunks = -(-count // room)
    lanes = -(-count // chunks)
    # A shorter last chunk would be compiled a second time.
    filled = jnp.concatenate([items, items[: chunks * lanes - count]])
    return jax.tree.map(lambda leaf: leaf[:count], jax.lax.map(function, filled, batch_size=lanes))


def keys(seed: Seed, count: int) -> UInt32[Array, "count 2"]:
    """One key per draw. Its stream is read variant by variant, so padding only adds to the end."""
    # Threefry is a cipher, so distinct keys need no hashing.
    return jnp.column_stack([jnp.full(count, seed), jnp.arange(count)]).astype(jnp.uint32)


def uniform(key: Key, size: int) -> Float[Array, "size"]:
    """The numbers of ``jax.random.uniform``. On a CPU that runs the cipher's rounds as a loop over memory.

    Written out, Threefry-2x32 (Salmon et al. 2011) is one vectorised pass, and several times as fast.
    """
    words = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    high, low = jnp.broadcast_to(words[0], size), jnp.arange(size, dtype=jnp.uint32) + words[1]
    for group in range(1, 6):
        for turn in _ROTATIONS[group % 2]:
            high += low
            low = high ^ (low << turn | low >> 32 - turn)
        high, low = high + words[group % 3], low + words[(group + 1) % 3] + group
    return (high.astype(float) * 2.0**20 + (low >> 12).astype(float)) * 2.0**-52


def normal(key: Key, size: int) -> Float[Array, "size"]:
    """The numbers of ``jax.random.normal``."""
    return materialise(
        math.sqrt(2) * jax.lax.erf_inv(materialise(2 * uniform(key, size) + math.nextafter(-1, 0)))
    )


def noise(key: Key, data: Effects) -> Float[Array, "2 variants"]:
    """Standard normal errors for x and y, which change sign with them so that results mirror exactly."""
    return normal(key, 2 * len(data.x)).reshape(-1, 2).T * jnp.where(jnp.stack([data.x, data.y]) < 0, -1, 1)


def perturb(data: Effects, errors: Float[Array, "2 variants"]) -> Effects:
    """The instruments with ``errors`` standard errors added to their effects."""
    return data._replace(x=data.x + data.se_x * errors[0], y=data.y + data.se_y * errors[1])
