"""The contamination mixture (Burgess et al. 2020), maximised exactly.

A variant counts as valid on an interval about its ratio, where it adds a parabola to the log-likelihood.
Between the sorted ends of those intervals the log-likelihood is one parabola, so no grid is needed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.kernels.base import Effects, Scalar, require_float64
from mrjax.kernels.classic import regression
from mrjax.kernels.numerics import ratios
from mrjax.status import Status

MINIMUM = 3


class Fit(NamedTuple):
    """The 95% set is the union of the pieces from ``lower`` to ``upper``; empty pieces are NaN."""

    beta: Scalar
    statistic: Scalar
    lower: Float[Array, "pieces"]
    upper: Float[Array, "pieces"]
    psi: Scalar
    dispersion: Scalar
    valid: ratios.Mask
    status: Int[Array, ""]


@jax.jit
def fit(data: Effects, psi: Scalar | None = None) -> Fit:
    """Invalid ratios have standard deviation ``psi`` about 0: by default 1.5 times that of all ratios."""
    require_float64(data, psi)
    used, ratio, precision = data.weight > 0, data.y / data.x, 1 / ratios.variance(data, "first_order")
    psi = 1.5 * ratios.standard_deviation(ratio, used) if psi is None else psi
    # Twice the log-likelihood that a variant gains by being valid, at its own ratio.
    height = jnp.log1p(psi**2 * precision) + ratio**2 / (1 / precision + psi**2)

    def gains(beta: Scalar | float) -> Array:
        return used * jnp.maximum(0, height - precision * (ratio - beta) ** 2)

    # Centring keeps the running sums from cancelling.
    centre = jnp.average(ratio, weights=used * precision)
    offset, reach = ratio - centre, jnp.sqrt(height / precision)
    terms = used * jnp.stack([precision, precision * offset, height - precision * offset**2])
    ends = jnp.where(used, jnp.stack([offset - reach, offset + reach]), jnp.inf).ravel()
    order = jnp.argsort(ends)
    sums = jnp.pad(jnp.cumsum(jnp.hstack([terms, -terms])[:, order], axis=1), ((0, 0), (1, 0)))
    left, right = jnp.append(-jnp.inf, ends[order]), jnp.append(ends[order], jnp.inf)
    # Where no variant is valid the sums are only rounding error, and the likelihood is flat at 0.
    occupied, curvature, vertex = sums[0] > 1e-12 * terms[0].sum(), sums[0], sums[1] / sums[0]
    peak = jnp.where(occupied, sums[2] + sums[1] * vertex, 0)
    # No piece's parabola ever rises above the likelihood, so the highest vertex is the maximum.
    beta = centre + vertex[peak.argmax()]

    valid = gains(beta) > 0
    q = regression.fit(data._replace(weight=valid.astype(float))).q
    dispersion = jnp.where(valid.sum() < 2, 1, jnp.maximum(1, q / (valid.sum() - 1)))
    cutoff = peak.max() - ratios.CHI2_95 * dispersion
    half = jnp.where(occupied, jnp.sqrt((peak - cutoff) / curvature), jnp.nan)
    lower = jnp.where(cutoff < 0, left, jnp.maximum(left, vertex - half))
    upper = jnp.where(cutoff < 0, right, jnp.minimum(right, vertex + half))

    status = jnp.where(cutoff < 0, Status.WEAK_INSTRUMENTS, Status.OK)
    status = jnp.where(valid.any(), status, Status.DEGENERATE)
    status = jnp.where(used.sum() < MINIMUM, Status.TOO_FEW_INSTRUMENTS, status)
    void = jnp.where(valid.any() & (used.sum() >= MINIMUM), 0, jnp.nan)
    shift = jnp.where(lower <= upper, centre + void, jnp.nan)
    statistic = jnp.maximum(0, jnp.sum(gains(beta) - gains(0))) / dispersion
    return Fit(beta + void, statistic + void, lower + shift, upper + shift, psi, dispersion, valid, status)
