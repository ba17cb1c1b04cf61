"""Random numbers from a JAX key under NumPy's names, so that one recipe serves the host and the device."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

from mrjax.kernels.base import materialise

Columns = dict[str, Any]


class Stream:
    """Stands in for ``numpy.random.Generator`` where every draw is ``length`` long.

    All ``draws`` come from one call of ``jax.random``, since each call is slow to compile.
    """

    def __init__(self, key: jax.Array, draws: int, length: int) -> None:
        # Half a step keeps the values off 0, where the inverse of the normal is infinite.
        values = materialise(jax.random.uniform(key, (draws * length,)) + 2.0**-53)
        self._rows = list(values.reshape(draws, length))

    def random(self, size: int | None = None) -> jax.Array:
        return self._rows.pop()

    def uniform(self, low: float, high: float, size: int) -> jax.Array:
        return low + (high - low) * self.random()

    def standard_normal(self, size: int | None = None) -> jax.Array:
        return materialise(math.sqrt(2) * jax.lax.erf_inv(2 * self.random() - 1))

    def normal(self, mean: Any, sd: Any, size: int | None = None) -> jax.Array:
        return mean + sd * self.standard_normal()

    def lognormal(self, mean: float, sd: float, size: int) -> jax.Array:
        return jnp.exp(self.normal(mean, sd))

    def gamma(self, shape: int, scale: float, size: int) -> jax.Array:
        """For a whole ``shape``, which takes as many draws."""
        return -scale * jnp.log(math.prod(self.random() for _ in range(shape)))

    def choice(self, values: list[int], size: int) -> jax.Array:
        return jnp.array(values)[(len(values) * self.random()).astype(int)]


Random = np.random.Generator | Stream


def libraries(random: Random) -> tuple[Any, Any]:
    """The array functions and the special functions that go with a source of random numbers."""
    return (jnp, jax.scipy.special) if isinstance(random, Stream) else (np, scipy.special)
