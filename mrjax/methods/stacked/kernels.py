"""The steps for one table of a stack. Each is mapped over the stack, and its output stays on the device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from mrjax.columns import EFFECTS
from mrjax.kernels.base import PADDING, Effects, Scalar
from mrjax.methods.estimate import ChiSquareTest, Estimate, WaldTest
from mrjax.tables import NEAR_ONE

Columns = dict[str, Any]


class Survey(NamedTuple):
    """What a first look at a table finds.

    A ``plain`` table passes every check of its values, but for the exposure's errors, which may be 0 if it
    ``has_exact``. ``weakest`` and ``strongest`` are the ends of its exposure's absolute z-scores.
    """

    plain: Bool[Array, ""]
    has_exact: Bool[Array, ""]
    n_instruments: Int[Array, ""]
    weakest: Scalar
    strongest: Scalar


def passing(columns: Any, p: Any, z: Any) -> Any:
    """The variants that pass a threshold, given in both forms: in the third sample if there is one."""
    if "pval_selection" in columns:
        strong = columns["pval_selection"] <= p
    else:
        strong = abs(columns[EFFECTS[0]]) >= z * columns[EFFECTS[1]]
    return strong & (columns["weight"] > 0) if "weight" in columns else strong


def survey(columns: Columns) -> Survey:
    """Look at a table that a user gave. Only one that is not plain needs the checks of ``Instruments``."""
    x, se_x, y, se_y = (columns[name] for name in EFFECTS)
    weight = columns.get("weight", jnp.ones_like(x))
    used = weight != 0
    count, sound = used.sum(), (weight == 1) & (se_x >= 0) & (se_y > 0)
    for column in columns.values():
        sound &= jnp.isfinite(column)
    if "pval_selection" in columns:
        sound &= (columns["pval_selection"] >= 0) & (columns["pval_selection"] <= 1)
    plain = jnp.all(sound, where=used)
    for beta in (x, y):
        # Odds ratios would all be positive, with a median near 1.
        sides = jnp.minimum(jnp.sum(used & (beta > NEAR_ONE[0])), jnp.sum(used & (beta < NEAR_ONE[1])))
        plain &= ~(jnp.all(beta > 0, where=used) & (2 * sides >= count))
    z = jnp.abs(x / se_x)
    ends = jnp.min(z, where=used, initial=jnp.inf), jnp.max(z, where=used, initial=0)
    return Survey(plain, jnp.any(se_x == 0, where=used), count, *ends)


def count(columns: Columns, p: Scalar, z: Scalar) -> Int[Array, ""]:
    """How many instruments a table has."""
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


def fit(
    *arguments: Any, estimate: Callable[..., Estimate], details: tuple[str, ...] | None, **static: Any
) -> Estimate:
    """A method's estimate with these details, or all that are numbers. XLA then skips the rest."""
    found = estimate(*arguments, **static)
    wanted = {
        name: value
        for name, value in (found.details or {}).items()
        if (details is None or name in details)
        and not jnp.ndim(value[0] if isinstance(value, ChiSquareTest | WaldTest) else value)
    }
    return found._replace(details=wanted, aux=None)
