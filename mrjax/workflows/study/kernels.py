"""A study's steps for one replicate. Each is mapped over a block, whose output stays on the device."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from mrjax.columns import EFFECTS
from mrjax.kernels.base import PADDING, Effects, Scalar
from mrjax.kernels.reference import ldsc
from mrjax.methods.estimate import Estimate
from mrjax.simulate.base import passing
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


def count(columns: Columns, p: Scalar, z: Scalar) -> Int[Array, ""]:
    """How many instruments a replicate has."""
    return jnp.broadcast_to(passing(columns, p, z), len(columns[EFFECTS[0]])).sum()


def select(
    columns: Columns, p: Scalar, z: Scalar, *, names: tuple[str, ...], size: int, everything: bool
) -> tuple[Any, ...]:
    """The instruments' effects and then the columns ``names``, in their order and padded to ``size``."""
    length = len(columns[EFFECTS[0]])
    whole = [jnp.broadcast_to(columns[name], length) for name in (*EFFECTS, *names)]
    if everything:
        used, kept = jnp.arange(size) < length, [jnp.pad(column, (0, size - length)) for column in whole]
    else:
        rank = jnp.cumsum(jnp.broadcast_to(passing(columns, p, z), length), dtype=jnp.int32)
        rows = jnp.searchsorted(rank, jnp.arange(1, size + 1, dtype=jnp.int32))
        used, kept = rows < length, [column[rows] for column in whole]
    fills = *PADDING[:4], *[1.0] * len(names)
    padded = [jnp.where(used, column, fill) for column, fill in zip(kept, fills, strict=True)]
    return Effects._make([*padded[:4], 1.0 * used]), *padded[4:]


def regress(columns: Columns) -> ldsc.Line:
    """LD score regression of a genome."""
    x, se_x, y, se_y = (columns[name] for name in EFFECTS)
    z = jnp.stack([x / se_x, y / se_y])
    n = jnp.stack([jnp.broadcast_to(se**-2, len(x)) for se in (se_x, se_y)])
    weight = jnp.broadcast_to(columns.get("weight", 1.0) > 0, len(x)).astype(float)
    return ldsc.fit(z, n, columns["ld_score"], float(len(x)), weight)


def fit(
    *arguments: Any, estimate: Callable[..., Estimate], details: tuple[str, ...], **static: Any
) -> Estimate:
    """A method's estimate, with only these details. XLA then leaves out the work for the rest."""
    found = estimate(*arguments, **static)
    wanted = {name: value for name, value in (found.details or {}).items() if name in details}
    return found._replace(details=wanted, aux=None)
