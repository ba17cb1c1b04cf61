"""The robust model's estimate, test, interval and breakdown share."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jaxtyping import Array, Float

from mrjax.kernels.apss.implicit import as_computed, at_root
from mrjax.kernels.apss.inference import MINIMUM_INSTRUMENTS, Fit
from mrjax.kernels.apss.robust import stages
from mrjax.kernels.apss.robust.likelihood import MAIN, SECOND, XX, densities, regression
from mrjax.kernels.apss.robust.parameters import (
    INDEX,
    Parameters,
    RobustHypothesis,
    box,
    effect,
    objective,
    penalised_likelihood,
    spreads,
    unrestricted,
)
from mrjax.kernels.apss.robust.sample import RobustSample, prepare
from mrjax.kernels.apss.robust.solvers import SOLVERS
from mrjax.kernels.apss.robust.stages import BREAKDOWN, DROP, ENDS, MODES, NO_FOREGROUND, NULLS, Climb
from mrjax.kernels.apss.selection import Learned, Selection
from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64
from mrjax.kernels.numerics import newton
from mrjax.kernels.numerics.newton import Vector
from mrjax.normal import Z95
from mrjax.status import Status

_BACKGROUND_ERRORS = np.isin(INDEX, [INDEX.omega_error, INDEX.overlap_error])


@partial(jax.jit, static_argnames=("solver", "interval"))
def fit_robust(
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
    """Fit MR-APSS with heavy tails and a second pathway to one table.

    Parameters
    ----------
    data, ld_score, omega, c, selection, r_f, solver
        As for ``fit``.
    cov
        The covariance of (Ω₁₁, Ω₁₂, Ω₂₂, c₁, c₁₂, c₂). With it, Ω₁₂ and c₁₂ are fitted under their errors.
    interval
        Without it, a bounded ``ci`` and the ``breakdown_share`` are not sought and are NaN.

    Returns
    -------
    Fit
        The estimate, the test and the interval can be differentiated in the effects, Ω, C and r_f.

    Raises
    ------
    TypeError
        If an array is not float64.
    """
    require_float64(data, ld_score, omega, c, selection, r_f)
    r_f = jnp.asarray(r_f, float)
    sample = prepare(data, ld_score, omega, c, selection, cov)
    done = stages.solve(SOLVERS[solver], *jax.lax.stop_gradient((sample, r_f)), interval=interval)
    ranked, high = stages.rank_modes(done)
    modes, bounded = done(ranked), stages.is_bounded(done)
    best = modes(0)
    free = unrestricted(best.two_pathways)
    point = at_maximum(sample, best.maximum, best.two_pathways)
    beta, top = effect(point, r_f), _height(sample, best, free)

    # The interval spans every high mode, so one of the other sign is as good as a null.
    null = done.best(np.append(NULLS, NO_FOREGROUND))
    rival = modes(jnp.argmax(jnp.where(high & (modes.beta * best.beta < 0), modes.value, -jnp.inf)))
    other_sign = jnp.where(rival.beta * best.beta < 0, rival.value, -jnp.inf)
    lrt = 2 * jnp.maximum(top - jnp.maximum(_height(sample, null, _at_held_beta(null, r_f)), other_sign), 0)

    ci, breakdown = jnp.full(2, jnp.nan), jnp.full((), jnp.nan)
    at, weight = Parameters(*point), data.weight
    posterior = densities(sample, best.classes).posterior
    foreground, second = posterior[MAIN].sum(axis=0), best.two_pathways * posterior[SECOND].sum(axis=0)
    second_share = weight @ second / (weight @ (foreground + second))
    # The climbs that the results rest on. Any other that stalled is already too low to matter.
    converged = best.maximum.converged & null.maximum.converged
    if interval:
        ends = [_end(sample, done(ENDS[:, upper]), 2 * upper - 1, top, r_f) for upper in (0, 1)]
        ci, converged = jnp.stack([end for end, _ in ends]), converged & ends[0][1] & ends[1][1]
        breakdown = jnp.where(lrt > 2 * DROP, (1 - done.distance[BREAKDOWN]) * (1 - second_share), 0)

    enough = jnp.sum(weight > 0) >= MINIMUM_INSTRUMENTS
    identified = done.value[MODES].max() - done.value[NO_FOREGROUND] > 1e-3
    unit = jnp.where(identified & enough, sample.unit_y / sample.unit_x, jnp.nan)
    conditions = {
        Status.TOO_FEW_INSTRUMENTS: ~enough,
        Status.NOT_CONVERGED: ~converged & bounded,
        Status.NO_FOREGROUND: ~bounded,
        Status.AMBIGUOUS_PATHWAY: (
            high & (jnp.abs(modes.beta - best.beta) > Z95 * (modes.se + best.se))
        ).any(),
    }
    gradient = jax.grad(effect)(best.maximum.point, jax.lax.stop_gradient(r_f))
    shift, _ = newton.ascent(
        gradient, best.maximum.taylor.hessian, _held(best.maximum, free) | _BACKGROUND_ERRORS
    )
    root, (sigma2, tau2) = jnp.sqrt(lrt + 1e-300), spreads(at)
    se = jnp.where(lrt > 1e-2, jnp.abs(beta) / jnp.maximum(root, 1e-3), best.se)
    if interval:
        # A second pathway lets the null explain much of a clear effect, so the test overstates the error.
        known = bounded & jnp.isfinite(ci).all()
        se = jnp.where(known, jnp.abs(jnp.where(known, ci, 0) - beta).max() / Z95, se)
    return Fit(
        beta=unit * beta,
        se=unit * se,
        ci=jnp.where(bounded, unit * ci, jnp.array([-jnp.inf, jnp.inf])),
        pvalue=special.erfc(root / math.sqrt(2)),
        lrt=lrt,
        loglik=top + sample.constant,
        share=weight @ foreground / weight.sum(),
        sigma2=sigma2 * sample.unit_x**2,
        tau2=tau2 / (1 - r_f**2) * sample.unit_y**2,
        foreground=foreground,
        total_strength=weight @ _strength(sample, best.classes, posterior) * sample.unit_x**2,
        widening=jnp.nan_to_num(best.se / jnp.sqrt(shift @ gradient), nan=1.0),
        steps=done.maximum.steps.sum(),
        status=jnp.select(list(conditions.values()), [int(code) for code in conditions], Status.OK),
        second_slope=jnp.where(best.two_pathways, unit * jnp.sinh(at.second_slope), jnp.nan),
        second_share=jnp.where(best.two_pathways, second_share, jnp.nan),
        second_pathway=second,
        breakdown_share=breakdown,
        maximum=best.maximum,
    )


def _at_held_beta(climb: Climb, r_f: Scalar) -> RobustHypothesis:
    return unrestricted(climb.two_pathways)._replace(holds_beta=jnp.array(True), r_f=r_f)


def _held(found: newton.Maximum, hypothesis: RobustHypothesis) -> Array:
    return newton.blocked(found.point, found.taylor.gradient, box(hypothesis, found.point))


def at_maximum(sample: RobustSample, found: newton.Maximum, two_pathways: Array) -> Vector:
    """The point of a maximum with β free, as a function of the sample that JAX can differentiate once."""
    return as_computed(_newton_step, found.point, sample, unrestricted(two_pathways), found)


def _newton_step(sample: RobustSample, hypothesis: RobustHypothesis, found: newton.Maximum) -> Vector:
    """From a maximum it goes nowhere, and its derivative is the maximum's."""
    held = _held(found, hypothesis)
    # The solver's last Hessian is from one step before the maximum.
    hessian = objective(*jax.lax.stop_gradient((found.point, sample, hypothesis))).hessian
    inverse, _ = jax.vmap(newton.ascent, (0, None, None))(jnp.eye(len(held)), hessian, held)
    return found.point + jax.grad(penalised_likelihood)(found.point, sample, hypothesis) @ inverse


def _height(sample: RobustSample, climb: Climb, hypothesis: RobustHypothesis) -> Scalar:
    """A maximum's value as a function of the sample. To first order, its point stays."""
    return as_computed(penalised_likelihood, climb.value, climb.maximum.point, sample, hypothesis)


def _end(sample: RobustSample, ends: Climb, side: int, top: Scalar, r_f: Scalar) -> tuple[Scalar, Array]:
    """The outermost of the modes' ends on one side, and whether its search converged."""
    end = ends(jnp.argmax(jnp.where(ends.value > -jnp.inf, side * ends.beta, -jnp.inf)))
    slope = end.maximum.taylor.gradient[INDEX.beta]
    residual = _height(sample, end, _at_held_beta(end, r_f)) - top
    return at_root(end.beta, residual, jnp.where(slope == 0, 1, slope)), end.maximum.converged | jnp.isinf(
        end.beta
    )


def _strength(sample: RobustSample, classes: Array, posterior: Array) -> PerVariant:
    """Each variant's expected squared effect on the exposure through the main pathway, given that effect."""
    size, precision = classes[MAIN, XX, None], regression(sample, classes).per_sd_x[MAIN] ** 2
    return jnp.sum(
        posterior[MAIN] * ((size * precision * sample.x) ** 2 + size * (1 - size * precision)), axis=0
    )
