"""The estimate, the likelihood-ratio test and the profile interval."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels import newton
from mrjax.kernels.apss.coordinates import Hypothesis, box
from mrjax.kernels.apss.likelihood import Mixture, Sample, Selection, foreground_moments, mix, prepare
from mrjax.kernels.apss.search import Found, search, starting_mixtures
from mrjax.kernels.apss.solvers import SOLVERS, Solver, by_newton
from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, select
from mrjax.status import Status

MINIMUM_INSTRUMENTS = 4
_Z95 = 1.959963984540054
_INTERVAL_STEPS = 60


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
    steps: Int[Array, ""]
    status: Int[Array, ""]


@partial(jax.jit, static_argnames=("solver", "interval"))
def fit(
    data: Effects,
    ld_score: PerVariant,
    omega: Float[Array, "2 2"],
    c: Float[Array, "2 2"],
    selection: Selection,
    r_f: Scalar | float = 0.0,
    *,
    solver: str = "newton",
    interval: bool = True,
) -> Fit:
    """Fit MR-APSS to one table. Without ``interval``, a bounded ``ci`` is not sought and is NaN."""
    require_float64(data, ld_score, omega, c, selection, r_f)
    sample = prepare(data, ld_score, omega, c, selection)
    starts, r_f = starting_mixtures(sample), jnp.asarray(r_f, float)
    free, null, silent = _nested_fits(SOLVERS[solver], sample, starts, r_f)
    top = free.maximum.taylor.value
    lrt = 2 * jnp.maximum(top - jnp.maximum(null.maximum.taylor.value, silent.maximum.taylor.value), 0)

    point, bounds = free.maximum.point, box(Hypothesis(jnp.array(True), jnp.array(False), r_f, r_f))
    held = newton.blocked(point, free.maximum.taylor.gradient, bounds)
    beta, direction = jax.value_and_grad(_effect)(point, r_f)
    shift, _ = newton.ascent(direction, free.maximum.taylor.hessian, held)
    curvature_se = jnp.sqrt(jnp.sum(shift * direction))

    # σ = 0 is allowed at every β, so the interval is bounded on both sides or on neither.
    evidence = top - silent.maximum.taylor.value
    bounded, converged = 2 * evidence > _Z95**2, free.maximum.converged & null.maximum.converged
    ci = jnp.full(2, jnp.nan)
    if interval:
        end = partial(_interval_end, sample, starts, free, r_f, beta, curvature_se, lrt, bounded)
        ci, settled = jax.lax.map(end, jnp.array([-1.0, 1.0]))
        converged &= settled.all()

    _, foreground, part = mix(sample, free.mixture)
    squares = foreground_moments(free.mixture, part)[0] * jnp.maximum(ld_score, 1) * sample.unit_x**2
    enough = jnp.sum(data.weight > 0) >= MINIMUM_INSTRUMENTS
    unit = jnp.where((evidence > 1e-6) & enough, sample.unit_y / sample.unit_x, jnp.nan)
    conditions = {
        Status.TOO_FEW_INSTRUMENTS: ~enough,
        Status.NOT_CONVERGED: ~converged,
        Status.NO_FOREGROUND: ~bounded,
        Status.ALL_FOREGROUND: point[0] > bounds.upper[0] - 1e-9,
        Status.NO_PLEIOTROPY: point[3] < 1e-9,
    }
    return Fit(
        beta=unit * beta,
        se=unit * jnp.where(lrt > 1e-4, jnp.abs(beta) / jnp.sqrt(lrt), curvature_se),
        ci=jnp.where(bounded, unit * ci, jnp.array([-jnp.inf, jnp.inf])),
        pvalue=special.erfc(jnp.sqrt(lrt / 2)),
        lrt=lrt,
        loglik=top + sample.baseline,
        share=free.mixture.share,
        sigma2=free.mixture.xx * sample.unit_x**2,
        tau2=jnp.expm1(point[3]) / (1 - r_f**2) * sample.unit_y**2,
        foreground=foreground,
        total_strength=jnp.sum(data.weight * foreground * squares),
        steps=free.steps + null.steps + silent.steps,
        status=jnp.select(list(conditions.values()), [int(code) for code in conditions], Status.OK),
    )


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


class _Bracket(NamedTuple):
    """Distances from the estimate: the next to try, the farthest inside and the nearest outside."""

    trial: Scalar
    inside: Scalar
    outside: Scalar
    mixture: Mixture
    steps: Int[Array, ""]
    settled: Bool[Array, ""]
    sound: Bool[Array, ""]


def _interval_end(
    sample: Sample,
    starts: Mixture,
    free: Found,
    r_f: Scalar,
    beta: Scalar,
    se: Scalar,
    lrt: Scalar,
    bounded: Bool[Array, ""],
    side: Scalar,
) -> tuple[Scalar, Bool[Array, ""]]:
    """Solve √(2·drop in the profile likelihood) = 1.96 on one side, by Newton steps kept in a bracket."""

    def step(state: _Bracket) -> _Bracket:
        no = jnp.array(False)
        hypothesis = Hypothesis(no, no, beta + side * state.trial, r_f)
        found = search(by_newton, sample, hypothesis, starts, state.mixture, least=1, rough=free.rough)
        drop = free.maximum.taylor.value - found.maximum.taylor.value
        root = jnp.sqrt(2 * jnp.maximum(drop, 0))
        inside = jnp.where(root < _Z95, state.trial, state.inside)
        outside = jnp.where(root < _Z95, state.outside, state.trial)
        trial = state.trial - side * (_Z95 - root) * root / found.maximum.taylor.gradient[2]
        usable = (trial >= inside) & (trial <= jnp.minimum(outside, 8 * state.trial))
        trial = jnp.where(usable, trial, jnp.minimum((inside + outside) / 2, 8 * state.trial))
        settled = jnp.abs(trial - state.trial) < jnp.where(usable, 1e-4, 1e-9) * trial
        sound = found.maximum.converged & (drop > -1e-6)
        return _Bracket(trial, inside, outside, found.mixture, state.steps + 1, settled, sound)

    # The test has already placed β = 0 inside or outside, and the interval must agree with it.
    zero = jnp.where(side * beta < 0, jnp.abs(beta), jnp.nan)
    inside = jnp.where((lrt <= _Z95**2) & (zero > 0), zero, 0)
    outside = jnp.where((lrt > _Z95**2) & (zero > 0), zero, jnp.inf)
    guess = jnp.clip(jnp.nan_to_num(_Z95 * se, nan=1.0), 1e-6, 1e3)
    trial = jnp.where(guess < outside, jnp.maximum(guess, 1.05 * inside), 0.95 * outside)
    first = _Bracket(trial, inside, outside, free.mixture, jnp.array(0), ~bounded, jnp.array(True))
    last = jax.lax.while_loop(lambda state: ~state.settled & (state.steps < _INTERVAL_STEPS), step, first)
    return beta + side * last.trial, last.settled & last.sound
