"""Instruments in an order and orientation that depend on their values alone.

Random draws go to variants by position, so this is what keeps a seeded result the same for any row order
and allele coding of a table.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from mrjax.kernels.base import Effects, masked


def canonical(effects: Effects, *, needs_ratios: bool = False) -> tuple[Effects, Callable[[Array], Array]]:
    """The sorted instruments, and a function that puts values by variant back in the table's order.

    Each is turned to raise the exposure. ``needs_ratios`` masks those with an exposure effect of exactly 0.
    """
    x, se_x, y, se_y, weight = masked(effects, effects.x != 0) if needs_ratios else effects
    x, y = jnp.abs(x), jnp.where(jnp.where(x == 0, y, x) < 0, -y, y)
    keys = -weight, x, se_x, se_y, jnp.abs(y), y
    weight, x, se_x, se_y, _, y, order = jax.lax.sort((*keys, jnp.arange(len(x))), num_keys=len(keys))
    return Effects(x, se_x, y, se_y, -weight), lambda values: jnp.empty_like(values).at[order].set(values)
