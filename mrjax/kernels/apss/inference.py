"""The estimate, the likelihood-ratio test and the profile interval."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels import newton
from mrjax.kernels.apss.coordinates import Hypothesis, box, mixture_at
from mrjax.kernels.apss.implicit import at_height, at_maximum, at_root
from mrjax.kernels.apss.interval import Estimate, find_end
from mrjax.kernels.apss.likelihood import (
    Mixture,
    Sample,
    foreground_moments,
    gain,
    mix,
    prepare,
    selected_share,
)
from mrjax.kernels.apss.search import Found, search, starting_mixtures
from mrjax.kernels.apss.selection import Learned, Selection
from mrjax.kernels.apss.solvers import SOLVERS, Solver
from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, select
from mrjax.normal import Z95
from mrjax.status import Status

MINIMUM_INSTRUMENTS = 4
_FREE = Hypothesis(True, False, 0.0, 0.0)  # type: ignore[arg-type]


class Fit(NamedTuple):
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


@partial(jax.jit, static_argnames=("solver", "interval"))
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
) -> Fit:
    """Fit MR-APSS to one table. It can be differentiated in the effects, Ω, C and r_f.

    ``cov`` is the covariance of (Ω₁₁, Ω₁₂, Ω₂₂, c₁, c₁₂, c₂), which widens the test and the interval.
    Without ``interval``, a bounded ``ci`` is not sought and is NaN.
    """
    require_float64(data, ld_score, omega, c, selection, r_f)
    r_f = jnp.asarray(r_f, float)
    sample = prepare(data, ld_score, omega, c, selection)
    fixed, fixed_r_f = jax.lax.stop_gradient((sample, r_f))
    starts = starting_mixtures(fixed)
    free, null, silent = _nested_fits(SOLVERS[solver], fixed, starts, fixed_r_f)

    def height(found: Found) -> Scalar:
        point, taylor = found.maximum[:2]
        return at_height(
            sample, Hypothesis(jnp.array(False), jnp.array(False), point[2], r_f), point, taylor.value
        )

    point, taylor = at_maximum(sample, _FREE, *free.maximum[:2])
    top, floor = taylor.value, height(silent)
    mixture, beta = mixture_at(point, _FREE), _effect(point, r_f)
    shift, curvature_se = _profile_direction(point, taylor, r_f)
    widening = jnp.ones(())
    if cov is not None:
        widening = _widening(data, ld_score, omega, c, selection, cov, point, shift / curvature_se)
    lrt = 2 * jnp.maximum(top - jnp.maximum(height(null), floor), 0) / widening**2

    # σ = 0 is allowed at every β, so the interval is bounded on both sides or on neither.
    reach = Z95 * widening
    bounded, converged = 2 * (top - floor) > reach**2, free.maximum.converged & null.maximum.converged
    ci = jnp.full(2, jnp.nan)
    if interval:

        def interval_end(side: Scalar) -> tuple[Scalar, Bool[Array, ""]]:
            estimate = jax.lax.stop_gradient(Estimate(beta, curvature_se, reach, lrt <= Z95**2, bounded))
            end, found, settled = find_end(fixed, starts, free, fixed_r_f, estimate, side)
            # An unbounded interval has no fit at its ends, and any valid one keeps the derivatives finite.
            residual = height(select(bounded, found, null)) - top + reach**2 / 2
            return at_root(end, residual, jnp.where(bounded, found.maximum.taylor.gradient[2], 1)), settled

        ci, settled = jax.lax.map(interval_end, jnp.array([-1.0, 1.0]))
        converged &= settled.all()

    _, foreground, part = mix(sample, mixture)
    squares = foreground_moments(mixture, part)[0] * sample.reach * sample.unit_x**2
    enough = jnp.sum(data.weight > 0) >= MINIMUM_INSTRUMENTS
    unit = jnp.where((top - floor > 1e-6) & enough, sample.unit_y / sample.unit_x, jnp.nan)
    conditions = {
        Status.TOO_FEW_INSTRUMENTS: ~enough,
        Status.NOT_CONVERGED: ~converged,
        Status.NO_FOREGROUND: ~bounded,
        Status.ALL_FOREGROUND: point[0] > box(_FREE).upper[0] - 1e-9,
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
        steps=free.steps + null.steps + silent.steps,
        status=jnp.select(list(conditions.values()), [int(code) for code in conditions], Status.OK),
    )


def _profile_direction(
    point: newton.Vector, taylor: newton.Taylor, r_f: Scalar
) -> tuple[newton.Vector, Scalar]:
    """The covariance of the point with β, and β's standard error, from the curvature at the maximum."""
    direction = jax.grad(_effect)(point, r_f)
    held = newton.blocked(point, taylor.gradient, box(_FREE))
    shift, _ = newton.ascent(direction, taylor.hessian, held)
    return shift, jnp.sqrt(jnp.sum(shift * direction))


def _widening(
    data: Effects,
    ld_score: PerVariant,
    omega: Array,
    c: Array,
    selection: Selection | Learned,
    cov: Array,
    point: newton.Vector,
    one_se: newton.Vector,
) -> Scalar:
    """√(1 + J·W·Jᵀ/se²), with J the derivative of β in the background and W its covariance.

    J/se is how the likelihood's slope along ``one_se`` changes with the background.
    """
    length = 1e-4 / jnp.maximum(1, jnp.abs(one_se).max())
    either_side = point + length * jnp.outer(jnp.array([-1, 1]), one_se)
    mixtures = jax.vmap(mixture_at, (0, None))(either_side, _FREE)

    def slope(change: Array) -> Scalar:
        symmetric = change.reshape(2, 3)[:, jnp.array([[0, 1], [1, 2]])]
        sample = prepare(data, ld_score, omega + symmetric[0], c + symmetric[1], selection)
        return jnp.diff(jax.vmap(gain, (None, 0))(sample, mixtures))[0] / (2 * length)

    response = jax.grad(slope)(jnp.zeros(6))
    # Without a foreground there is no direction for β, and nothing to widen.
    return jnp.sqrt(1 + jnp.nan_to_num(response @ cov @ response))


def _effect(point: newton.Vector, r_f: Scalar) -> Scalar:
    """β at a free point. The data fix only F, so r_f shifts β by a closed form."""
    sigma, slope, tau2 = jnp.sinh(point[1]), jnp.sinh(point[2]), jnp.expm1(point[3])
    return slope / sigma - r_f * jnp.sqrt((tau2 + 1e-60) / (1 - r_f**2)) / jnp.abs(sigma)


def _nested_fits(solver: Solver, sample: Sample, starts: Mixture, r_f: Scalar) -> tuple[Found, Found, Found]:
    """Fit β free, β = 0 and σ = 0, in one loop so that the solver compiles once.

    Each starts from the one before. If a narrower model ends higher, a fourth pass frees β from there.
    """

    def one(
        carry: tuple[Mixture, Array, Scalar], stage: Array
    ) -> tuple[tuple[Mixture, Array, Scalar], Found]:
        highest, rough, height = carry
        again = stage == 3
        hypothesis = Hypothesis((stage == 0) | again, stage == 2, jnp.zeros(()), r_f)
        least = jnp.where(again, 1 * rough, 2)
        found = search(solver, sample, hypothesis, starts, highest, least=least, rough=rough & ~again)
        value = found.maximum.taylor.value
        highest, height = select(value > height, (found.mixture, value), (highest, height))
        return (highest, rough | found.rough | ((stage > 0) & (value >= height)), height), found

    first = jax.tree.map(lambda column: column[0], starts), jnp.array(False), jnp.array(-jnp.inf)
    (_, rough, _), stages = jax.lax.scan(one, first, jnp.arange(4))
    free, null, silent, freed = (jax.tree.map(lambda leaf, i=i: leaf[i], stages) for i in range(4))
    best = select(freed.maximum.taylor.value > free.maximum.taylor.value + 1e-8, freed, free)
    return best._replace(rough=rough, steps=free.steps + freed.steps), null, silent
