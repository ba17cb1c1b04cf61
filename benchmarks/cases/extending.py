"""Users' own methods and scenarios."""

from functools import partial

import jax
import jax.numpy as jnp

import mrjax as mr
from benchmarks import tables
from benchmarks.case import Case, command


@mr.method
def origin(effects):
    precision = effects.weight / effects.se_y**2
    information = precision @ effects.x**2
    return mr.Estimate(precision @ (effects.x * effects.y) / information, information**-0.5)


@mr.scenario
def noise(key, *, beta=0.0):
    x = jnp.linspace(0.02, 0.1, 160)
    return mr.Effects(x, 0.003, beta * x + 0.01 * jax.random.normal(key, (160,)), 0.01)


def _batch(size, count):
    return partial(mr.fit_many, [tables.instruments(size)] * count, origin)


def _study(replicates):
    return partial(mr.study, noise(beta=0.1), origin, replicates=replicates)


CASES = [
    Case(
        "mr.method",
        "A user's IVW on {:,} SNPs",
        lambda size: partial(origin, tables.instruments(size)),
        160,
        1600,
        (2000, _batch),
    ),
    Case("mr.scenario", "{:,} replicates of a user's own, with that method", _study, 10_000, 100_000),
    Case("mrjax methods", "", lambda _: command("methods")),
]
