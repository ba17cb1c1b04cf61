"""The multivariable median (Grant and Burgess 2021): the regression with the least Σ |residual| / se_y²."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from mrjax.kernels.base import PerVariant, require_float64, select
from mrjax.kernels.classic import regression
from mrjax.kernels.multivariable.traits import PerExposure, PerTrait, Traits
from mrjax.kernels.numerics import draws, ratios
from mrjax.kernels.numerics.linear import residuals, weighted_step
from mrjax.status import Status

# Beyond this many rows, each bootstrap draw is fitted by reweighting, which takes a third of the time.
_MAX_EXACT = 64
# Step by step, that rounds the corner of |residual| over these many SDs.
_ROUNDING = np.geomspace(0.3, 0.003, 16)
# Its steps are short, so they are lengthened and carry on part of the step before.
_STRETCH, _MOMENTUM = 2.0, 0.5
# Each draw reads its errors from one pool of normal numbers, starting this far after the draw before it.
_STRIDE = 16


class Fit(NamedTuple):
    beta: PerExposure
    se: PerExposure
    status: Int[Array, ""]


def least_absolute(rows: PerTrait, start: PerExposure) -> tuple[PerExposure, Bool[Array, ""]]:
    """Minimise the sum of absolute ``residuals`` exactly, by the simplex method, and say if it finished.

    The best plane passes through as many variants as there are exposures. Each step lets go of one and
    turns about the rest as far as helps, which is a weighted median. At first it holds ``start`` instead.
    """
    x, index = rows[:-1], jnp.arange(rows.shape[1])
    # Ties, as between repeated rows, would leave steps of length 0.
    rows = rows.at[-1].add(1e-11 * jnp.sin(index + 1.0) * (jnp.abs(rows[-1]) + jnp.abs(start) @ jnp.abs(x)))
    State = tuple[PerExposure, Array, Array, Array, Array]

    def step(state: State) -> State:
        # Along its edge, a held variant's fitted value rises by 1 and those of the others stay.
        beta, edges, held, _, count = state
        is_held = index == held[:, None]
        error = jnp.where(is_held.any(axis=0), 0, residuals(rows, beta))
        gain = jnp.where(held < 0, jnp.inf, jnp.abs(edges @ (x @ jnp.sign(error))) - 1)
        freed = gain.argmax()
        rise = jnp.where(is_held.any(axis=0), is_held[freed], edges[freed] @ x)
        reach = jnp.where(rise != 0, error / rise, jnp.inf)
        length = ratios.order_statistic(reach, jnp.abs(rise), jnp.abs(rise).sum() / 2)
        met = jnp.argmin(jnp.abs(reach - length))
        effects = edges @ x[:, met]
        turned = edges[freed] / effects[freed]
        new = beta + length * edges[freed], (edges - effects[:, None] * turned).at[freed].set(turned)
        done = (gain[freed] < 1e-9) | (met == held[freed])
        return *select(done, (beta, edges), new), held.at[freed].set(met), done, count + 1

    state = start, jnp.eye(len(x)), jnp.full(len(x), -1), jnp.array(False), jnp.array(0)
    beta, _, _, done, _ = jax.lax.while_loop(lambda s: ~s[3] & (s[4] < 100 * len(x)), step, state)
    return beta, done


def _reweighted(rows: PerTrait, spread: PerVariant, start: PerExposure) -> PerExposure:
    """``least_absolute`` to a small part of a standard error, in a few passes over the variants."""

    State = tuple[PerExposure, PerExposure]

    def step(state: State, rounding: Array) -> tuple[State, None]:
        error = residuals(rows, state[0])
        weight = 1 / jnp.maximum(jnp.abs(error), rounding * spread)
        move = _STRETCH * weighted_step(rows[:-1], weight, weight * error)[0] + _MOMENTUM * state[1]
        return (state[0] + move, move), None

    return jax.lax.scan(step, (start, jnp.zeros_like(start)), jnp.asarray(_ROUNDING))[0][0]


@partial(jax.jit, static_argnames="n_boot")
def fit(data: Traits, seed: draws.Seed, *, n_boot: int) -> Fit:
    """The median, with standard errors from a parametric bootstrap that keeps the observed weights."""
    require_float64(data)
    (traits, size), used = data.effect.shape, data.weight > 0
    weight = used / data.se[-1] ** 2
    linear = regression.fit(*data.for_regression())
    beta, finished = least_absolute(weight * data.effect, linear.beta)
    spread = jnp.where(used, weight * jnp.sqrt(data.residual(beta)[1]), 1)

    # Fresh numbers for each draw would cost more than its fit. Sharing a pool leaves every draw's
    # distribution exact, and a random sign for each variant leaves the draws all but uncorrelated.
    pool_key, sign_key = draws.keys(seed, 2)
    pool = draws.normal(pool_key, (_STRIDE * n_boot + size) * traits).reshape(-1, traits)
    pool = jnp.linalg.cholesky(data.correlation) @ pool.T
    errors = weight * data.se * jnp.sign(draws.normal(sign_key, size))

    def estimate(draw: Array) -> PerExposure:
        noise = jax.lax.dynamic_slice_in_dim(pool, _STRIDE * draw, size, axis=1)
        rows = weight * data.effect + errors * noise
        return least_absolute(rows, beta)[0] if size <= _MAX_EXACT else _reweighted(rows, spread, beta)

    se = draws.map_chunks(estimate, jnp.arange(n_boot), size).std(axis=0, ddof=1)
    status = jnp.where((linear.status == Status.OK) & ~finished, Status.NOT_CONVERGED, linear.status)
    void = jnp.where(status == Status.OK, 0, jnp.nan)
    return Fit(beta + void, se + void, status)
