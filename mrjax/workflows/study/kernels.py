"""A study's programs. Each works on a block of replicates, and its output stays on the device for the next.

A replicate always has the same place in its block and the same neighbours' lanes beside it, so its numbers
do not depend, to the last bit, on which other replicates are wanted.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.columns import EFFECTS
from mrjax.kernels.base import Effects, Scalar
from mrjax.kernels.reference import ldsc
from mrjax.simulate.scenarios import MODELS
from mrjax.simulate.stream import Columns
from mrjax.status import Status


class Wanted(NamedTuple):
    """The first ``used`` of ``groups`` are to be computed. It has room for every group of the block."""

    groups: Int[Array, "groups"]
    used: Int[Array, ""]


class Estimate(NamedTuple):
    """``chi2`` is NaN for a Wald test, whose interval follows from ``se`` and ``df``."""

    beta: Any
    se: Any
    status: Any
    n_instruments: Any
    df: Any = jnp.inf
    ci_low: Any = jnp.nan
    ci_high: Any = jnp.nan
    chi2: Any = jnp.nan


def _sweep(function: Callable[..., Any], wanted: Wanted, *block: Any) -> Any:
    """Map over the wanted groups of a block, one after another. The other replicates' outputs are zeros."""
    size = len(jax.tree.leaves(block)[0])
    lanes = size // len(wanted.groups)
    step = jax.jit(jax.vmap(function) if lanes > 1 else function)
    shape = (len(wanted.groups), lanes)[: 1 + (lanes > 1)]
    grouped = jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), block)

    def outputs(group: Array) -> Any:
        return step(*jax.tree.map(lambda leaf: leaf[group], grouped))

    def fill(index: int, done: Any) -> Any:
        group = wanted.groups[index]
        return jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_index_in_dim(old, new, group, 0), done, outputs(group)
        )

    one = jax.eval_shape(outputs, wanted.groups[0])
    blank = jax.tree.map(lambda leaf: jnp.zeros((shape[0], *leaf.shape), leaf.dtype), one)
    done = jax.lax.fori_loop(0, wanted.used, fill, blank)
    return jax.tree.map(lambda leaf: leaf.reshape(size, *leaf.shape[len(shape) :]), done)


def draw(
    wanted: Wanted,
    words: Int[Array, "2"],
    replicates: Int[Array, "block"],
    numbers: dict[str, Scalar],
    *,
    model: str,
    n_variants: int,
) -> Columns:
    """The replicates' columns. ``words`` is the key of the scenario under the study's seed."""
    scenario = MODELS[model].traced(numbers | {"n_variants": n_variants})
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    return _sweep(lambda number: scenario.draw(jax.random.fold_in(key, number)), wanted, replicates)


def passing(columns: Any, p: Any, z: Any) -> Any:
    """The variants that pass a threshold, given in both forms: in the third sample if there is one."""
    if "pval_selection" in columns:
        return columns["pval_selection"] <= p
    return abs(columns["beta_exposure"]) >= z * columns["se_exposure"]


def counts(columns: Columns, p: Scalar, z: Scalar) -> Int[Array, "block"]:
    """How many instruments each replicate has."""
    return jax.vmap(lambda own: passing(own, p, z).sum())(columns)


def select(wanted: Wanted, columns: Columns, p: Scalar, z: Scalar, *, size: int, everything: bool) -> Columns:
    """The instruments, in their order and padded to ``size``, with the ``weight`` that marks them."""
    harmless = dict(zip(EFFECTS, (1, 1, 0, 1), strict=True)) | {"ld_score": 1, "pval_selection": 1}

    def one(own: Columns) -> Columns:
        length = len(own["beta_exposure"])
        kept = {name: jnp.broadcast_to(own[name], length) for name in own.keys() & harmless}
        if everything:
            used = jnp.arange(size) < length
            kept = {name: jnp.pad(column, (0, size - length)) for name, column in kept.items()}
        else:
            rank = jnp.cumsum(passing(own, p, z), dtype=jnp.int32)
            rows = jnp.searchsorted(rank, jnp.arange(1, size + 1, dtype=jnp.int32))
            used, kept = rows < length, {name: column[rows] for name, column in kept.items()}
        return {name: jnp.where(used, kept[name], harmless[name]) for name in kept} | {"weight": 1.0 * used}

    return _sweep(one, wanted, columns)


def regress(wanted: Wanted, columns: Columns) -> ldsc.Line:
    """LD score regression of each genome."""

    def one(own: Columns) -> ldsc.Line:
        x, se_x, y, se_y = (own[name] for name in EFFECTS)
        z = jnp.stack([x / se_x, y / se_y])
        n = jnp.broadcast_to(jnp.stack([se_x, se_y])[:, None] ** -2, z.shape)
        return ldsc.fit(z, n, own["ld_score"], float(len(x)), jnp.ones(len(x)))

    return _sweep(one, wanted, columns)


def fit(
    wanted: Wanted,
    tables: Columns,
    own: Any,
    shared: Any,
    *,
    method: str,
    estimator: Callable[..., Any],
    static: tuple[tuple[str, Hashable], ...],
) -> Float[Array, "block estimate"]:
    """Each table through an estimator's kernel, with the replicate's ``own`` arguments or the ``shared``."""
    arrange, read = FORMS[method]

    def one(table: Columns, own: Any) -> Array:
        data = Effects._make(table[name] for name in (*EFFECTS, "weight"))
        args = arrange(data, table, *own, *shared)
        count = args[1].sum() if method == "divw" else data.weight.sum()
        return jnp.array(read(estimator(*args, **dict(static)), count), float)

    return _sweep(one, wanted, tables, own)


def _as_they_are(data: Effects, table: Columns, *rest: Any) -> tuple[Any, ...]:
    return data, *rest


def _with_ld_scores(data: Effects, table: Columns, *rest: Any) -> tuple[Any, ...]:
    return data, table["ld_score"], *rest


def _with_mask(data: Effects, table: Columns, p: Scalar, z: Scalar) -> tuple[Any, ...]:
    return data, data.weight * (table.get("pval_selection", 0) <= p), z


def _canonical(data: Effects, table: Columns, *rest: Any) -> tuple[Any, ...]:
    """As ``Canonical`` orders and turns a table. Simulated effects have no ties and no zeros."""
    turned = data._replace(x=jnp.abs(data.x), y=jnp.sign(data.x) * data.y)
    order = jnp.argsort(jnp.where(data.weight > 0, turned.x, jnp.inf))
    return Effects._make(column[order] for column in turned), *rest


def _normal(out: Any, count: Scalar) -> Estimate:
    return Estimate(out.beta, out.se, out.status, count)


def _slope(out: Any, count: Scalar) -> Estimate:
    return Estimate(out.beta[-1], out.se[-1], out.status, count)


def _egger(out: Any, count: Scalar) -> Estimate:
    return _slope(out, count)._replace(df=count - 2)


def _mode(out: Any, count: Scalar) -> Estimate:
    return _normal(out, count)._replace(df=count - 1)


def _presso(out: Any, count: Scalar) -> Estimate:
    beta, se = (jnp.where(out.status == Status.OK, leaf[0], jnp.nan) for leaf in out.corrected[:2])
    return Estimate(beta, se, out.status, count, count - out.outlier.sum() - 1)


def _apss(out: Any, count: Scalar) -> Estimate:
    return _normal(out, count)._replace(ci_low=out.ci[0], ci_high=out.ci[1], chi2=out.lrt)


def _contamination(out: Any, count: Scalar) -> Estimate:
    ends = jnp.nanmin(out.lower), jnp.nanmax(out.upper)
    return Estimate(out.beta, jnp.nan, out.status, count, jnp.inf, *ends, out.statistic)


# How a method's kernel takes a table, and how its output is read. The others are fitted table by table.
FORMS: dict[str, tuple[Callable[..., tuple[Any, ...]], Callable[[Any, Scalar], Estimate]]] = {
    "apss": (_with_ld_scores, _apss),
    "raps": (_as_they_are, _normal),
    "ivw": (_as_they_are, _slope),
    "egger": (_as_they_are, _egger),
    "divw": (_with_mask, _normal),
    "weighted_median": (_canonical, _normal),
    "weighted_mode": (_canonical, _mode),
    "mrmix": (_canonical, _normal),
    "cml": (_canonical, _normal),
    "presso": (_canonical, _presso),
    "contamination_mixture": (_canonical, _contamination),
    "lasso": (_canonical, _normal),
}
