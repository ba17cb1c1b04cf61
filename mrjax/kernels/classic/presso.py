"""MR-PRESSO (Verbanck et al. 2018): the global, outlier and distortion tests, without any regression loop."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Int

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, sums
from mrjax.kernels.classic import regression
from mrjax.kernels.numerics import draws, ratios
from mrjax.status import Status

MINIMUM = 4


class Fit(NamedTuple):
    """``outlier_pvalue`` is Bonferroni-adjusted. ``corrected`` equals ``raw`` if there is no outlier."""

    raw: regression.Fit
    corrected: regression.Fit
    rss: Scalar
    global_pvalue: Scalar
    outlier_pvalue: PerVariant
    outlier: ratios.Mask
    distortion: Scalar
    distortion_pvalue: Scalar
    status: Int[Array, ""]


def _terms(data: Effects) -> tuple[PerVariant, PerVariant]:
    """Each variant's part in the numerator and the denominator of the IVW slope."""
    weighted = (data.weight > 0) * data.x / data.se_y**2
    return weighted * data.y, weighted * data.x


def _leave_one_out(data: Effects) -> tuple[PerVariant, Scalar]:
    """The slope without each variant, and the sum of squared residuals from those slopes."""
    above, below = _terms(data)
    totals = sums([above, below])
    slopes = (totals[0] - above) / (totals[1] - below)
    return slopes, sums((data.weight > 0) * ((data.y - slopes * data.x) / data.se_y) ** 2)


def _share(exceeds: Array) -> Scalar:
    """A Monte Carlo p-value that counts the observed data, and so is never 0."""
    return (exceeds.sum() + 1) / (len(exceeds) + 1)


@partial(jax.jit, static_argnames="n_sim")
def fit(data: Effects, alpha: Scalar, seed: draws.Seed, *, n_sim: int) -> Fit:
    """Test at level ``alpha``, and refit IVW without the outliers."""
    require_float64(data)
    used, size = data.weight > 0, len(data.x)
    slopes, rss = _leave_one_out(data)
    expected = data._replace(y=slopes * data.x)
    global_keys, distortion_keys = draws.keys(seed, 2 * n_sim).reshape(2, n_sim)
    simulated = draws.map_chunks(
        lambda key: _leave_one_out(draws.perturb(expected, draws.noise(key, data)))[1], global_keys, size
    )
    global_pvalue = _share(simulated > rss)

    # A simulated residual from a fixed slope is exactly normal, so this test needs no draws.
    outlier_pvalue = jnp.minimum(1, used.sum() * 2 * norm.sf(jnp.sqrt(ratios.misfit(data, slopes))))
    outlier = used & (global_pvalue < alpha) & (outlier_pvalue <= alpha)
    kept = used & ~outlier
    raw, corrected = (regression.fit(data._replace(weight=rows.astype(float))) for rows in (used, kept))

    def distortion(slope: Scalar) -> Scalar:
        return 100 * (raw.beta[0] - slope) / jnp.abs(slope)

    # The null removes as many variants as there are outliers, but at random: the outliers stay, and
    # the rest of the sample is drawn from the others. Without them it would centre on the observed value.
    terms, drawn = jnp.stack(_terms(data)), kept.sum() - outlier.sum()
    pool, fixed = terms[:, jnp.argsort(~kept)], terms @ outlier

    def resample(key: Array) -> Scalar:
        picks = (jax.random.uniform(key, (size,)) * kept.sum()).astype(int)
        picked = (part.at[picks].get(mode="promise_in_bounds") for part in pool)
        above, below = sums([jnp.where(jnp.arange(size) < drawn, part, 0) for part in picked])
        return distortion((fixed[0] + above) / (fixed[1] + below))

    observed = distortion(corrected.beta[0])
    distortion_pvalue = jax.lax.cond(
        outlier.any() & (drawn > 0),
        lambda: _share(jnp.abs(draws.map_chunks(resample, distortion_keys, size)) > jnp.abs(observed)),
        lambda: jnp.nan,
    )
    status = jnp.where(jnp.isfinite(rss), corrected.status, Status.SINGULAR)
    return Fit(
        raw,
        corrected,
        rss,
        jnp.where(jnp.isfinite(rss), global_pvalue, jnp.nan),
        outlier_pvalue,
        outlier,
        observed,
        distortion_pvalue,
        jnp.where((used.sum() < MINIMUM) | (kept.sum() < 2), Status.TOO_FEW_INSTRUMENTS, status),
    )
