"""Three ways to climb the robust model's penalised likelihood from one start."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from mrjax.kernels.apss.robust.likelihood import densities, selected
from mrjax.kernels.apss.robust.parameters import (
    Parameters,
    RobustHypothesis,
    box,
    mixture_of,
    objective,
    penalised_likelihood,
)
from mrjax.kernels.apss.robust.sample import RobustSample
from mrjax.kernels.base import Scalar
from mrjax.kernels.numerics import first_order, newton
from mrjax.kernels.numerics.newton import Box, Maximum, Taylor, Vector

Solver = Callable[[RobustSample, RobustHypothesis, Vector], Maximum]

# A climb stops when a Newton step promises less than this, and then takes that step unchecked.
# Where β is held only the height matters, which is second order in the point's error.
_TOLERANCE, _HELD_TOLERANCE, _BREAKDOWN_TOLERANCE = 1e-5, 1e-3, 2e-2
_NEWTON_STEPS, _EM_STEPS, _LBFGS_STEPS = 150, 500, 1500


def by_newton(sample: RobustSample, hypothesis: RobustHypothesis, start: Vector) -> Maximum:
    bounds, expansion = box(hypothesis, start), partial(objective, sample=sample, hypothesis=hypothesis)
    held = jnp.where(hypothesis.holds_share, _BREAKDOWN_TOLERANCE, _HELD_TOLERANCE)
    tolerance = jnp.where(hypothesis.holds_beta, held, _TOLERANCE)
    return _finished(newton.maximise(expansion, start, bounds, _NEWTON_STEPS, tolerance), bounds)


def by_lbfgs(sample: RobustSample, hypothesis: RobustHypothesis, start: Vector) -> Maximum:
    bounds, expansion = box(hypothesis, start), partial(objective, sample=sample, hypothesis=hypothesis)
    value = partial(penalised_likelihood, sample=sample, hypothesis=hypothesis)
    return _finished(first_order.lbfgs(value, expansion, start, bounds, _LBFGS_STEPS, _TOLERANCE), bounds)


def by_em(sample: RobustSample, hypothesis: RobustHypothesis, start: Vector) -> Maximum:
    bounds, expansion = box(hypothesis, start), partial(objective, sample=sample, hypothesis=hypothesis)
    step = partial(accelerated_em_step, sample, hypothesis, bounds)
    found = first_order.iterate(expansion, bounds, step, start, lambda point: point, _EM_STEPS, _TOLERANCE)
    return _finished(found, bounds)


def accelerated_em_step(
    sample: RobustSample, hypothesis: RobustHypothesis, bounds: Box, point: Vector
) -> Vector:
    """Four generalised EM steps and an extrapolation, which never lowers the likelihood.

    The latent variables are each variant's class and tail. The M step has no closed form, so it is one
    Newton step on the expected log-likelihood (Lange 1995), and the extrapolation is SQUAREM's (Varadhan
    and Roland 2008).
    """

    def expected(point: Vector, given: Vector) -> Scalar:
        mixture = mixture_of(Parameters(*point), sample, hypothesis)
        now = densities(sample, mixture.classes)
        then = densities(sample, mixture_of(Parameters(*given), sample, hypothesis).classes)
        complete = sum(
            jnp.sum(old / then.total * jnp.log(new + 1e-100), axis=0)
            for old, new in zip(then[:2], now[:2], strict=True)
        )
        weight = sample.weights.variants
        return weight @ (complete + now.log_scale) - selected(sample, mixture.sizes)[0] + mixture.rest

    def best(function: Callable[[Vector], Scalar], trials: Vector) -> Vector:
        trials = jnp.clip(trials, *bounds)
        return trials[jnp.nanargmax(jax.lax.map(function, trials))]

    hessian = jax.hessian(expected)(point, point)

    def em_step(point: Vector, _: None) -> tuple[Vector, Vector]:
        gradient = jax.grad(expected)(point, point)
        step = newton.ascent(gradient, hessian, newton.blocked(point, gradient, bounds))[0]
        step /= jnp.maximum(1, jnp.abs(step).max())
        moved = best(partial(expected, given=point), point + jnp.array([[1], [0.25], [0.02], [0]]) * step)
        return moved, moved

    before, once, twice = jax.lax.scan(em_step, point, length=4)[1][1:]
    change, acceleration = once - before, twice - 2 * once + before
    lengths = jnp.sqrt(change @ change / (acceleration @ acceleration + 1e-300)) ** jnp.array(
        [[0], [0.5], [0.8], [1]]
    )
    trials = before + 2 * lengths * change + lengths**2 * acceleration
    return best(partial(penalised_likelihood, sample=sample, hypothesis=hypothesis), trials)


def _finished(found: Maximum, bounds: Box) -> Maximum:
    """After one more Newton step, whose outcome the expansion foretells well enough."""
    point, (value, gradient, hessian), converged, steps = found
    step, _ = newton.ascent(gradient, hessian, newton.blocked(point, gradient, bounds))
    step = jnp.where(converged & (jnp.abs(step).max() < 0.5), jnp.clip(point + step, *bounds) - point, 0)
    taylor = Taylor(value + step @ (gradient + hessian @ step / 2), gradient + hessian @ step, hessian)
    return Maximum(point + step, taylor, converged, steps)


SOLVERS: dict[str, Solver] = {"newton": by_newton, "em": by_em, "lbfgs": by_lbfgs}
