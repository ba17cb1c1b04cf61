"""MR-Lasso for one exposure (Rees et al. 2019) or several (Grant and Burgess 2021).

With the variants' intercepts profiled out, each penalty is a Huber fit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, select
from mrjax.kernels.classic import regression
from mrjax.kernels.numerics import draws, ratios
from mrjax.kernels.numerics.linear import Slopes, residuals, weighted_step
from mrjax.status import Status

MINIMUM = 3
_PENALTIES, _BISECTIONS, _MAX_STEPS = 100, 60, 500


class Fit(NamedTuple):
    """``beta``, ``se`` and ``penalised_beta`` have a value for each exposure."""

    beta: Slopes
    se: Slopes
    penalty: Scalar
    penalised_beta: Slopes
    valid: ratios.Mask
    status: Int[Array, ""]


def _bisected(x: PerVariant, y: PerVariant, limit: PerVariant) -> Slopes:
    """The Huber slope for one exposure."""

    def halve(_: int, ends: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        middle = (ends[0] + ends[1]) / 2
        rising = jnp.sum(x * jnp.clip(y - middle * x, -limit, limit)) > 0
        return jnp.where(rising, middle, ends[0]), jnp.where(rising, ends[1], middle)

    ratio = jnp.where(x > 0, y / x, jnp.nan)
    return jax.lax.fori_loop(0, _BISECTIONS, halve, (jnp.nanmin(ratio), jnp.nanmax(ratio)))[0][None]


def _descended(rows: Array, limit: PerVariant, start: Slopes) -> Slopes:
    """The Huber slopes for several exposures, by Newton steps that are halved until they go downhill."""
    State = tuple[Slopes, Scalar, Slopes, Scalar, Array]

    def step(state: State) -> State:
        best, least, change, length, count = state
        error = residuals(rows, best + change)
        pull = jnp.clip(error, -limit, limit)
        loss = jnp.sum(pull * (2 * error - pull))
        # Too few variants may lie within their limits to give a curvature, so the others lend a little.
        weight = jnp.where(pull == error, 1, 1e-4 * pull / error)
        onwards = best + change, loss, *weighted_step(rows[:-1], weight, pull)
        return *select(loss <= least, onwards, (best, least, change / 2, length / 4)), count + 1

    state = start, jnp.array(jnp.inf), jnp.zeros_like(start), jnp.array(jnp.inf), jnp.array(0)
    best, _, change, _, _ = jax.lax.while_loop(lambda s: (s[3] > 1e-12) & (s[4] < _MAX_STEPS), step, state)
    return best + change


@jax.jit
def fit(
    data: Effects, penalty: Scalar | None = None, others: Float[Array, "variants exposures"] | None = None
) -> Fit:
    """IVW on the variants with no intercept at ``penalty``, which by default heterogeneity decides."""
    require_float64(data, penalty, others)
    used = data.weight > 0
    count = used.sum()
    rows = jnp.stack([data.x, *([] if others is None else others.T), data.y])
    rows *= used * jnp.where(data.x < 0, -1, 1) / data.se_y
    x, y = rows[:-1], rows[-1]
    influence = x / jnp.sum(x**2) if others is None else jnp.linalg.solve(x @ x.T, x)
    # As published, an intercept's penalty scales with its column's spread once x is projected out.
    scale = jnp.sqrt(count * (1 - jnp.sum(x * influence, axis=0)) - (1 - x.sum(axis=1) @ influence) ** 2)
    unpenalised = residuals(rows, influence @ y)
    top = jnp.max(jnp.abs(unpenalised) / scale)
    path = top * jnp.logspace(0, -4, _PENALTIES) if penalty is None else jnp.array([penalty])

    def next_on_path(start: Slopes, penalty: Scalar) -> tuple[Slopes, Slopes]:
        slopes = _descended(rows, penalty * scale, start)
        return slopes, slopes

    if others is None:
        slopes = draws.map_chunks(lambda penalty: _bisected(x[0], y, penalty * scale), path, len(used))
    else:
        _, slopes = jax.lax.scan(next_on_path, influence @ y, path)

    def refit(index: Array) -> tuple[Scalar, ratios.Mask, regression.Fit]:
        residual, limit = jnp.abs(residuals(rows, slopes[index])), path[index] * scale
        # At the top of the path one variant lies exactly on its limit.
        valid = used & (residual <= limit * (1 + 1e-9) + 1e-9)
        fitted = regression.fit(data._replace(weight=valid.astype(float)), others)
        return jnp.sum(jnp.minimum(residual, limit) ** 2), valid, fitted

    unexplained, valid, refits = draws.map_chunks(refit, jnp.arange(len(path)), len(used))

    # Going up the path, stop before heterogeneity above 1 jumps by more than chance allows.
    n_valid = valid.sum(axis=1)
    spread = jnp.sqrt(refits.q / (n_valid - len(x)))
    on_path = (n_valid[1:] > len(x)) & (unexplained[:-1] >= 1e-3 * jnp.sum(unpenalised**2))
    jumps = on_path & (spread[:-1] > 1) & (spread[:-1] - spread[1:] > ratios.CHI2_95 / n_valid[:-1])
    chosen = jnp.max(jnp.where(jumps, jnp.arange(1, len(path)), 0), initial=0)

    too_few = (count < MINIMUM) | (n_valid[chosen] <= len(x))
    status = jnp.where(too_few, Status.TOO_FEW_INSTRUMENTS, refits.status[chosen])
    status = jnp.where(jnp.isfinite(top), status, Status.SINGULAR)
    if others is not None:  # Exposures that cannot be told apart would leave no variant valid.
        whole = regression.fit(data, others).status
        status = jnp.where(whole == Status.OK, status, whole)
    void = jnp.where(status == Status.OK, 0, jnp.nan)
    beta, se = refits.beta[chosen] + void, refits.se[chosen] + void
    return Fit(beta, se, path[chosen], slopes[chosen], valid[chosen], status)
