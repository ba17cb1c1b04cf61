"""The estimate, the likelihood-ratio test and the profile interval."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, Float, Int

from mrjax.kernels.apss.coordinates import FREE, Hypothesis, box, mixture_at
from mrjax.kernels.apss.estimate import estimate_at
from mrjax.kernels.apss.implicit import as_computed, at_maximum, at_root
from mrjax.kernels.apss.interval import excess
from mrjax.kernels.apss.likelihood import Sample, foreground_moments, gain, mix, prepare, selected_share
from mrjax.kernels.apss.selection import Learned, Selection
from mrjax.kernels.apss.solvers import SOLVERS
from mrjax.kernels.apss.stages import solve
from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64
from mrjax.kernels.numerics.newton import Maximum
from mrjax.status import Status

MINIMUM_INSTRUMENTS = 4


class Fit(NamedTuple):
    """An MR-APSS fit. ``mr.apss`` says what the numbers mean; only ``fit_robust`` finds a second pathway."""

    beta: Scalar
    se: Scalar
    ci: Float[Array, "2"]
    pvalue: Scalar
    lrt: Scalar
    loglik: Scalar
    share: Scalar
    sigma2: Scalar
    tau2: Scalar
    foreground: PerVariant
    """Each variant's posterior probability of being foreground."""
    total_strength: Scalar
    widening: Scalar
    """The factor on the standard error from the uncertainty of Ω and C."""
    steps: Int[Array, ""]
    status: Int[Array, ""]
    second_slope: Scalar
    second_share: Scalar
    second_pathway: PerVariant
    """Each variant's posterior probability of being on the second pathway."""
    breakdown_share: Scalar
    maximum: Maximum
    """The likelihood at its highest, in the solver's own coordinates."""


@partial(jax.jit, static_argnames=("solver", "interval", "thorough"))
def fit(
    data: Effects,
    ld_score: PerVariant,
    omega: Float[Array, "2 2"],
    c: Float[Array, "2 2"],
    selection: Selection | Learned,
    r_f: Scalar | float = 0.0,
    cov: Float[Array, "6 6"] | None = None,
    *,
    solver: str = "newton",
    interval: bool = True,
    thorough: bool = True,
) -> Fit:
    """Fit MR-APSS to one table. It can be differentiated in the effects, Ω, C and r_f.

    ``cov`` is the covariance of (Ω₁₁, Ω₁₂, Ω₂₂, c₁, c₁₂, c₂), which widens the test and the interval.
    Without ``interval``, a bounded ``ci`` is not sought and is NaN.
    Unless ``thorough``, a fit that needs a long search ends as not converged, so as not to hold up a batch.
    """
    require_float64(data, ld_score, omega, c, selection, r_f)
    r_f = jnp.asarray(r_f, float)
    sample = prepare(data, ld_score, omega, c, selection)
    found = solve(
        SOLVERS[solver], *jax.lax.stop_gradient((sample, r_f, cov)), interval=interval, thorough=thorough
    )
    point, taylor = at_maximum(sample, FREE, found.free.point, found.free.taylor)
    estimate = as_computed(estimate_at, found.estimate, sample, point, taylor, r_f, cov)
    beta, curvature_se, widening = estimate
    top = taylor.value
    null, floor = as_computed(_heights, found.held.value[:2], sample, found.held.point[:2], r_f)
    lrt = 2 * jnp.maximum(top - jnp.maximum(null, floor), 0) / widening**2
    bounded = excess(estimate, top - floor) > 0

    ci, converged = jnp.full(2, jnp.nan), found.free.converged & found.held.converged[0]
    if interval:
        # An unbounded interval has no fit at its ends, and any valid one keeps the derivatives finite.
        points = jnp.where(bounded, found.held.point[2:], found.held.point[0])
        drops = top - as_computed(_heights, found.held.value[2:], sample, points, r_f)
        ci = at_root(found.ends, -excess(estimate, drops), jnp.where(bounded, found.held.slope[2:], 1))
        converged &= ~bounded | found.held.converged[2:].all()
    if not thorough:
        converged &= ~found.rough & found.held.converged[1]

    mixture = mixture_at(point, FREE)
    _, foreground, part = mix(sample, mixture)
    squares = foreground_moments(mixture, part)[0] * sample.foreground_scale * sample.unit_x**2
    enough = jnp.sum(data.weight > 0) >= MINIMUM_INSTRUMENTS
    unit = jnp.where((top - floor > 1e-6) & enough, sample.unit_y / sample.unit_x, jnp.nan)
    conditions = {
        Status.TOO_FEW_INSTRUMENTS: ~enough,
        Status.NOT_CONVERGED: ~converged,
        Status.NO_FOREGROUND: ~bounded,
        Status.ALL_FOREGROUND: point[0] > box(FREE).upper[0] - 1e-9,
        Status.NO_PLEIOTROPY: point[3] < 1e-9,
    }
    root = jnp.sqrt(lrt + 1e-300)
    return Fit(
        beta=unit * beta,
        se=unit * jnp.where(lrt > 1e-4, jnp.abs(beta) / jnp.maximum(root, 1e-3), widening * curvature_se),
        ci=jnp.where(bounded, unit * ci, jnp.array([-jnp.inf, jnp.inf])),
        pvalue=special.erfc(root / math.sqrt(2)),
        lrt=lrt,
        loglik=top + sample.baseline,
        share=selected_share(sample, mixture),
        sigma2=mixture.xx * sample.unit_x**2,
        tau2=jnp.expm1(point[3]) / (1 - r_f**2) * sample.unit_y**2,
        foreground=foreground,
        total_strength=jnp.sum(data.weight * foreground * squares),
        widening=widening,
        steps=found.steps,
        status=jnp.select(list(conditions.values()), [int(code) for code in conditions], Status.OK),
        second_slope=jnp.array(jnp.nan),
        second_share=jnp.array(jnp.nan),
        second_pathway=jnp.zeros_like(foreground),
        breakdown_share=jnp.array(jnp.nan),
        maximum=found.free,
    )


def _heights(sample: Sample, points: Float[Array, "maxima 4"], r_f: Scalar) -> Float[Array, "maxima"]:
    """The values of maxima with β held. To first order, it does not matter that their points move."""

    def height(point: Array) -> Scalar:
        return gain(sample, mixture_at(point, Hypothesis(jnp.array(False), jnp.array(False), point[2], r_f)))

    return jax.vmap(height)(points)
