"""The debiased inverse-variance weighted estimator (Ye, Shao and Kang 2021)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, sums
from mrjax.status import Status

# Below this strength the authors find the normal approximation doubtful.
MINIMUM_STRENGTH = 20


class Fit(NamedTuple):
    beta: Scalar
    se: Scalar
    tau2: Scalar
    strength: Scalar
    status: Int[Array, ""]


@partial(jax.jit, static_argnames="overdispersion")
def fit(data: Effects, selected: PerVariant, z_selection: Scalar, *, overdispersion: bool) -> Fit:
    """Estimate β on the ``selected`` variants, and τ² on all of them."""
    require_float64(data)
    x, y, var_x, precision = data.x, data.y, data.se_x**2, data.se_y**-2

    def slope(weight: PerVariant) -> tuple[Scalar, Scalar]:
        above, information = sums([weight * precision * x * y, weight * precision * (x**2 - var_x)])
        return above / information, information

    tau2 = jnp.zeros(())
    if overdispersion:
        unscreened, _ = slope(data.weight)
        excess = (y - unscreened * x) ** 2 - data.se_y**2 - unscreened**2 * var_x
        tau2 = jnp.maximum(0, jnp.divide(*sums([data.weight * precision * excess, data.weight * precision])))

    weight = data.weight * selected
    beta, information = slope(weight)
    spread = x**2 * (1 + tau2 * precision) + beta**2 * precision * var_x * (x**2 + var_x)
    variance, squares, count = sums([weight * precision * spread, weight * x**2 / var_x, weight])
    se = jnp.sqrt(variance) / information
    strength = (squares / count - 1) * jnp.sqrt(count) / jnp.maximum(1, z_selection**2)

    solved = information > 0
    status = jnp.where(strength < MINIMUM_STRENGTH, Status.WEAK_INSTRUMENTS, Status.OK)
    return Fit(
        jnp.where(solved, beta, jnp.nan),
        jnp.where(solved, se, jnp.nan),
        tau2,
        strength,
        jnp.where(solved, status, Status.SINGULAR),
    )
