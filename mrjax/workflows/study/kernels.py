"""A study's steps for one replicate. Each is mapped over a block, whose output stays on the device."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from mrjax.columns import EFFECTS
from mrjax.kernels.base import select
from mrjax.kernels.reference import ldsc
from mrjax.kernels.reference.ldsc_model import background_arrays
from mrjax.simulate.stream import Columns


def draw(
    number: Int[Array, ""],
    entropy: Int[Array, "2"],
    numbers: dict[str, Any],
    *,
    sampler: Callable[..., Columns],
    options: tuple[tuple[str, Hashable], ...],
) -> Columns:
    """A replicate's columns. ``entropy`` is the key of the scenario under the study's seed."""
    key = jax.random.fold_in(jax.random.wrap_key_data(entropy, impl="threefry2x32"), number)
    return sampler(key, numbers, **dict(options))


def regress(columns: Columns) -> tuple[Bool[Array, ""], tuple[Array, Array, Array]]:
    """Whether a genome's LD score regression has a solution, and the background from it, or an empty one."""
    x, se_x, y, se_y = (columns[name] for name in EFFECTS)
    z = jnp.stack([x / se_x, y / se_y])
    n = jnp.stack([jnp.broadcast_to(se**-2, len(x)) for se in (se_x, se_y)])
    weight = jnp.broadcast_to(columns.get("weight", 1.0) > 0, len(x)).astype(float)
    lines = ldsc.fit(z, n, columns["ld_score"], float(len(x)), weight)
    solved = jnp.stack([jnp.isfinite(leaf).all() for leaf in lines]).all()
    empty = jnp.zeros((2, 2)), jnp.eye(2), jnp.zeros((6, 6))
    return solved, select(solved, background_arrays(jnp, lines, len(x)), empty)


def own_arrays(
    background: tuple[Array, Array, Array], arrays: Any, *, insert: Callable[..., Any], without: str | None
) -> Any:
    """A method's ``arrays`` under a replicate's own background."""
    return insert(arrays, *ablated(*background, without))


def ablated(omega: Any, c: Any, cov: Any, without: str | None) -> tuple[Any, Any, Any]:
    """A background's arrays ``without`` a part, in NumPy or JAX."""
    has_omega, has_c = without in (None, "c"), without in (None, "omega")
    kept = np.repeat([has_omega, has_c], 3)
    return omega * has_omega, c if has_c else np.eye(2), None if cov is None else cov * np.outer(kept, kept)
