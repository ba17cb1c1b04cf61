"""Three ways to climb the likelihood from one start. One test judges whether any of them arrived."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import logit

from mrjax.kernels.apss.coordinates import MIN_SHARE, Hypothesis, box, mixture_at, objective, point_near
from mrjax.kernels.apss.likelihood import (
    Mixture,
    Sample,
    foreground_moments,
    gain,
    mix,
    normaliser,
    selected_share,
)
from mrjax.kernels.base import Scalar
from mrjax.kernels.numerics import first_order, newton
from mrjax.kernels.numerics.newton import Maximum, Vector

Solver = Callable[[Sample, Hypothesis, Vector], Maximum]

_BRIEF_STEPS, _EM_STEPS, _LBFGS_STEPS = 32, 4000, 400
_NEAR_NO_PLEIOTROPY = 0.05


def by_newton(sample: Sample, hypothesis: Hypothesis, start: Vector, steps: int = 200) -> Maximum:
    return newton.maximise(lambda point: objective(point, sample, hypothesis), start, box(hypothesis), steps)


def by_newton_briefly(sample: Sample, hypothesis: Hypothesis, start: Vector) -> Maximum:
    """With as many steps as a clear foreground needs."""
    return by_newton(sample, hypothesis, start, _BRIEF_STEPS)


def em_step(sample: Sample, hypothesis: Hypothesis, point: Vector) -> Vector:
    """One generalised EM step, which never lowers the likelihood.

    The latent variables are each variant's component and, in the foreground, its true effects (γ, α). σ and π
    also set the chance of being selected, so each takes a step uphill and has no closed form.
    """
    mixture = mixture_at(point, hypothesis)
    _, foreground, part = mix(sample, mixture)
    weight = sample.weight * foreground
    xx, xy, yy = (jnp.average(moment, weights=weight) for moment in foreground_moments(mixture, part))
    beta = jnp.where(hypothesis.free, xy / jnp.maximum(xx, 1e-300), hypothesis.beta)
    r_f = jnp.where(hypothesis.free, 0, hypothesis.r_f)
    cross, direct = r_f * (xy - beta * xx), jnp.maximum(yy - 2 * beta * xy + beta**2 * xx, 1e-300)

    def best_tau(sigma: Scalar) -> Scalar:
        lean = cross / sigma
        return (jnp.sqrt(lean**2 + 4 * (1 - r_f**2) * direct) - lean) / (2 * (1 - r_f**2))

    def expected(log_sigma: Scalar) -> Scalar:
        """The expected complete log-likelihood at the best τ. σ also sits in the selection term."""
        sigma = jnp.exp(log_sigma)
        tau = best_tau(sigma)
        form = (xx / sigma**2 - 2 * cross / (sigma * tau) + direct / tau**2) / (1 - r_f**2)
        selected = weight * sample.shares.density_factor(sample.xx + sigma**2).value.log
        selected -= sample.weight * normaliser(sample, mixture._replace(xx=sigma**2)).ratio.log
        return selected.sum() / weight.sum() - jnp.log(sigma * tau) - form / 2

    def expected_by_share(log_odds: Scalar) -> Scalar:
        ratio = normaliser(sample, mixture._replace(share=jax.nn.sigmoid(log_odds), xx=sigma**2)).ratio
        return (
            log_odds * seen
            - jax.nn.softplus(log_odds)
            - jnp.sum(sample.weight * ratio.log) / sample.weight.sum()
        )

    now = jnp.log(jnp.maximum(mixture.xx, 1e-300)) / 2
    # The curvature in log σ is near −2.
    sigma = jnp.exp(_uphill(expected, now, jnp.clip(jax.jacfwd(expected)(now) / 2, -1, 1)))
    tau = best_tau(sigma)
    # If π is a share of the selected variants, this step lands on the mean responsibility.
    seen = jnp.clip(jnp.average(foreground, weights=sample.weight), 1e-15, 1 - 1e-15)
    log_odds, foreseen = logit(mixture.share), selected_share(sample, mixture._replace(xx=sigma**2))
    step = jnp.clip(log_odds + logit(seen) - logit(foreseen), logit(MIN_SHARE), -logit(MIN_SHARE)) - log_odds
    share = jax.nn.sigmoid(_uphill(expected_by_share, log_odds, step))
    slope = beta * sigma + r_f * tau
    return point_near(Mixture(share, sigma**2, sigma * slope, slope**2 + (1 - r_f**2) * tau**2), hypothesis)


def _uphill(function: Callable[[Scalar], Scalar], start: Scalar, step: Scalar) -> Scalar:
    """The end of the whole ``step``, of a quarter of it or of none: the first that is no lower."""
    trials = start + step * jnp.array([1, 0.25, 0])
    values = jax.vmap(function)(trials)
    return trials[jnp.argmax(values >= values[-1] - 1e-14)]


def by_em(sample: Sample, hypothesis: Hypothesis, start: Vector) -> Maximum:
    """EM nears τ = 0 ever more slowly and cannot move β there, so Newton ends a climb that is that close."""
    bounds, expansion = box(hypothesis), partial(objective, sample=sample, hypothesis=hypothesis)
    step, start = partial(em_step, sample, hypothesis), first_order.off_the_bounds(start, bounds)
    found = first_order.iterate(expansion, bounds, step, start, lambda point: point, _EM_STEPS)
    crawling = ~found.converged & (found.point[3] < _NEAR_NO_PLEIOTROPY)
    return jax.lax.cond(crawling, lambda: by_newton(sample, hypothesis, found.point), lambda: found)


def by_lbfgs(sample: Sample, hypothesis: Hypothesis, start: Vector) -> Maximum:
    def value(point: Vector) -> Scalar:
        return gain(sample, mixture_at(point, hypothesis))

    expansion = partial(objective, sample=sample, hypothesis=hypothesis)
    return first_order.lbfgs(value, expansion, start, box(hypothesis), _LBFGS_STEPS)


SOLVERS: dict[str, Solver] = {"newton": by_newton, "em": by_em, "lbfgs": by_lbfgs}
