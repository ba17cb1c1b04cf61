"""MR-Lasso (Rees et al. 2019). With the variants' intercepts profiled out, each penalty is a Huber fit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from mrjax.kernels.base import Effects, Scalar, require_float64
from mrjax.kernels.classic import regression
from mrjax.kernels.numerics import draws, ratios
from mrjax.status import Status

MINIMUM = 3
_PENALTIES, _BISECTIONS = 100, 60


class Fit(NamedTuple):
    beta: Scalar
    se: Scalar
    penalty: Scalar
    penalised_beta: Scalar
    valid: ratios.Mask
    status: Int[Array, ""]


@jax.jit
def fit(data: Effects, penalty: Scalar | None = None) -> Fit:
    """IVW on the variants with no intercept at ``penalty``, which by default heterogeneity decides."""
    require_float64(data, penalty)
    used = data.weight > 0
    count = used.sum()
    x, y = used * jnp.abs(data.x) / data.se_y, used * jnp.where(data.x < 0, -data.y, data.y) / data.se_y
    length = jnp.sum(x**2)
    # As published, an intercept's penalty scales with its column's spread once x is projected out.
    scale = jnp.sqrt(count * (1 - x**2 / length) - (1 - x * x.sum() / length) ** 2)
    unpenalised = y - x * jnp.sum(x * y) / length
    ratio = jnp.where(x > 0, y / x, jnp.nan)

    def solve(penalty: Scalar) -> tuple[Scalar, Scalar, ratios.Mask, regression.Fit]:
        limit = penalty * scale

        def halve(_: int, ends: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
            middle = (ends[0] + ends[1]) / 2
            rising = jnp.sum(x * jnp.clip(y - middle * x, -limit, limit)) > 0
            return jnp.where(rising, middle, ends[0]), jnp.where(rising, ends[1], middle)

        slope, _ = jax.lax.fori_loop(0, _BISECTIONS, halve, (jnp.nanmin(ratio), jnp.nanmax(ratio)))
        residual = jnp.abs(y - slope * x)
        # At the top of the path one variant lies exactly on its limit.
        valid = used & (residual <= limit * (1 + 1e-9) + 1e-9)
        refit = regression.fit(data._replace(weight=valid.astype(float)))
        return slope, jnp.sum(jnp.minimum(residual, limit) ** 2), valid, refit

    top = jnp.max(jnp.abs(unpenalised) / scale)
    path = top * jnp.logspace(0, -4, _PENALTIES) if penalty is None else jnp.array([penalty])
    slopes, unexplained, valid, refits = draws.map_chunks(solve, path, len(used))

    # Going up the path, stop before heterogeneity above 1 jumps by more than chance allows.
    n_valid = valid.sum(axis=1)
    spread = jnp.sqrt(refits.q / (n_valid - 1))
    on_path = (n_valid[1:] >= 2) & (unexplained[:-1] >= 1e-3 * jnp.sum(unpenalised**2))
    jumps = on_path & (spread[:-1] > 1) & (spread[:-1] - spread[1:] > ratios.CHI2_95 / n_valid[:-1])
    chosen = jnp.max(jnp.where(jumps, jnp.arange(1, len(path)), 0), initial=0)

    status = jnp.where(
        (count < MINIMUM) | (n_valid[chosen] < 2), Status.TOO_FEW_INSTRUMENTS, refits.status[chosen]
    )
    status = jnp.where(jnp.isfinite(top), status, Status.SINGULAR)
    void = jnp.where(status == Status.OK, 0, jnp.nan)
    beta, se = refits.beta[chosen, 0] + void, refits.se[chosen, 0] + void
    return Fit(beta, se, path[chosen], slopes[chosen], valid[chosen], status)
