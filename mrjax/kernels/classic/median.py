"""The weighted median of the ratio estimates (Bowden et al. 2016)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from mrjax.kernels.base import Effects, Scalar, require_float64
from mrjax.kernels.numerics import draws, ratios
from mrjax.status import Status

MINIMUM = 3


class Fit(NamedTuple):
    beta: Scalar
    se: Scalar
    status: Int[Array, ""]


@partial(jax.jit, static_argnames=("weighting", "n_boot"))
def fit(data: Effects, seed: draws.Seed, *, weighting: str, n_boot: int) -> Fit:
    """The median, with the standard error from a parametric bootstrap that keeps the observed weights."""
    require_float64(data)
    weight, keys = ratios.shares(data, weighting), draws.keys(seed, n_boot + 1)

    def estimate(draw: Array) -> Scalar:
        # Draw 0 is the observed data, so that the median is compiled once.
        copy = draws.perturb(data, (draw > 0) * draws.noise(keys[draw], data))
        return ratios.weighted_median(copy.y / copy.x, weight)

    medians = draws.map_chunks(estimate, jnp.arange(n_boot + 1), len(weight))
    enough = jnp.sum(data.weight > 0) >= MINIMUM
    medians = jnp.where(enough, medians, jnp.nan)
    return Fit(medians[0], medians[1:].std(ddof=1), jnp.where(enough, Status.OK, Status.TOO_FEW_INSTRUMENTS))
