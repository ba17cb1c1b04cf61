"""One end of the profile-likelihood interval."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from mrjax.kernels.apss.coordinates import Hypothesis
from mrjax.kernels.apss.likelihood import Mixture, Sample
from mrjax.kernels.apss.search import Found, search
from mrjax.kernels.apss.solvers import by_newton
from mrjax.kernels.base import Scalar

_MAX_STEPS = 60


class Estimate(NamedTuple):
    """The interval ends where √(2·drop in log-likelihood) is ``reach``, near ``beta`` ± ``reach·se``."""

    beta: Scalar
    se: Scalar
    reach: Scalar
    holds_zero: Bool[Array, ""]
    bounded: Bool[Array, ""]


class _Bracket(NamedTuple):
    """Distances from the estimate: the next to try, the farthest inside and the nearest outside."""

    trial: Scalar
    inside: Scalar
    outside: Scalar
    found: Found
    steps: Int[Array, ""]
    settled: Bool[Array, ""]


def find_end(
    sample: Sample, starts: Mixture, free: Found, r_f: Scalar, estimate: Estimate, side: Scalar
) -> tuple[Scalar, Found, Bool[Array, ""]]:
    """The end on one ``side`` (±1), the fit there, and whether both converged. Newton steps in a bracket."""
    beta, se, reach, holds_zero, bounded = estimate
    top = free.maximum.taylor.value

    def step(state: _Bracket) -> _Bracket:
        hypothesis = Hypothesis(jnp.array(False), jnp.array(False), beta + side * state.trial, r_f)
        found = search(by_newton, sample, hypothesis, starts, state.found.mixture, least=1, rough=free.rough)
        root = jnp.sqrt(2 * jnp.maximum(top - found.maximum.taylor.value, 0))
        inside = jnp.where(root < reach, state.trial, state.inside)
        outside = jnp.where(root < reach, state.outside, state.trial)
        trial = state.trial - side * (reach - root) * root / found.maximum.taylor.gradient[2]
        usable = (root > 0) & (trial >= inside) & (trial <= jnp.minimum(outside, 8 * state.trial))
        trial = jnp.where(usable, trial, jnp.minimum((inside + outside) / 2, 8 * state.trial))
        settled = jnp.abs(trial - state.trial) < jnp.where(usable, 1e-4, 1e-9) * trial
        return _Bracket(trial, inside, outside, found, state.steps + 1, settled)

    # The test has already placed β = 0 inside or outside, and the interval must agree with it.
    towards_zero = side * beta < 0
    inside = jnp.where(towards_zero & holds_zero, jnp.abs(beta), 0)
    outside = jnp.where(towards_zero & ~holds_zero, jnp.abs(beta), jnp.inf)
    guess = jnp.clip(jnp.nan_to_num(reach * se, nan=1.0), 1e-6, 1e3)
    trial = jnp.where(guess < outside, jnp.maximum(guess, 1.05 * inside), 0.95 * outside)
    first = _Bracket(trial, inside, outside, free, jnp.array(0), ~bounded)
    last = jax.lax.while_loop(lambda state: ~state.settled & (state.steps < _MAX_STEPS), step, first)
    return beta + side * last.trial, last.found, last.settled & last.found.maximum.converged
