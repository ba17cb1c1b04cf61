"""Turning float64 on for a block, since importing mrjax changes no JAX setting."""

from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.experimental


def float64() -> AbstractContextManager[Any]:
    """A context in which JAX computes in float64, which the kernels need when they are called directly.

    It is ``jax.enable_x64(True)``, which JAX 0.7 keeps under another name.
    """
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
    return home.enable_x64(True)
