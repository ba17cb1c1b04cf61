"""The weighted median of the ratio estimates (Bowden et al. 2016)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64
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


def _medians_without_each(values: PerVariant, weight: PerVariant) -> PerVariant:
    """``ratios.weighted_median`` without each variant in turn, from one sort."""
    rows = jnp.arange(len(values))
    _, order = jax.lax.sort((ratios.sortable(jnp.where(weight > 0, values, jnp.inf)), rows), num_keys=1)
    values, weight = values[order], weight[order]
    middles, half = jnp.cumsum(weight) - weight / 2, (weight.sum() - weight) / 2
    # The values after the one left out move down by its weight, so the median is at one of two places.
    before, after = jnp.searchsorted(middles, jnp.stack([half, half + weight]), side="right")
    upper = jnp.where(before < rows, before, jnp.maximum(after, rows + 1))
    lower = upper - 1 - (upper - 1 == rows)
    low, high = (middles[end] - weight * (end > rows) for end in (lower, upper))
    medians = values[lower] + (half - low) / (high - low) * (values[upper] - values[lower])
    return jnp.empty_like(medians).at[order].set(medians)


def fit_without_each(data: Effects, seed: draws.Seed, *, weighting: str, n_boot: int) -> Fit:
    """``fit`` without each variant in turn. All share the draws that ``fit`` makes for the whole table."""
    require_float64(data)
    weight, keys = ratios.shares(data, weighting), draws.keys(seed, n_boot + 1)

    def estimates(draw: Array) -> PerVariant:
        copy = draws.perturb(data, (draw > 0) * draws.noise(keys[draw], data))
        return _medians_without_each(copy.y / copy.x, weight)

    medians = draws.map_chunks(estimates, jnp.arange(n_boot + 1), len(weight))
    # Beside a variant with nearly all of the weight, rounding would lose that of the others.
    status = jnp.where(weight < 0.999, Status.OK, Status.NOT_CONVERGED)
    return Fit(medians[0], medians[1:].std(axis=0, ddof=1), status)
