"""The robust profile score for several exposures, as in GRAPPLE."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import Scalar, require_float64
from mrjax.kernels.multivariable.traits import PerExposure, Traits
from mrjax.kernels.numerics.robust import Loss, named_loss, reweighted_step
from mrjax.kernels.numerics.roots import largest_variance
from mrjax.status import Status

_MAX_STEPS = 5000
# The last step must be shorter than this many standard errors.
_TOLERANCE = 1e-10


class Fit(NamedTuple):
    """``conditional_q`` measures what the instruments say of each exposure beyond the other exposures."""

    beta: PerExposure
    cov: Float[Array, "exposures exposures"]
    tau2: Scalar
    tau2_se: Scalar
    conditional_q: PerExposure
    status: Int[Array, ""]


def _tau2(data: Traits, beta: PerExposure, loss: Loss, overdispersion: bool) -> Scalar:
    """Solve Σρ(t) = (p − 1)·Eρ, or return 0 where the residuals are too small for that."""
    error, variance, _ = data.residual(beta)
    target = (data.weight.sum() - 1) * loss.mean_rho

    def excess(tau2: Scalar) -> Scalar:
        misfit = loss.rho(error * jax.lax.rsqrt(variance + tau2)) @ data.weight
        return (misfit - target) / (loss.delta / 2 * data.weight @ (1 / (variance + tau2)))

    # ρ(t) ≤ t²/2 gives the upper bound.
    upper = jnp.where(overdispersion, error**2 @ data.weight / (2 * target), 0)
    return largest_variance(excess, upper, jnp.where(data.weight > 0, variance, jnp.inf).min(), 1e-10)


def _solve(data: Traits, loss: Loss, overdispersion: bool) -> tuple[PerExposure, Scalar, Bool[Array, ""]]:
    """From the weighted regression, alternate the root for τ² with a reweighted step in β."""
    State = tuple[PerExposure, Scalar, Scalar, Array]

    def step(state: State) -> State:
        beta, _, _, count = state
        tau2 = _tau2(data, beta, loss, overdispersion)
        t, h = data.strength(beta, tau2)
        change, gram = reweighted_step(h, t, data.weight, loss)
        return beta + change, tau2, change @ gram @ change, count + 1

    def unfinished(state: State) -> Array:
        return (state[2] > _TOLERANCE**2) & (state[3] < _MAX_STEPS)

    scaled = data.effect / data.se[-1]
    start, _ = reweighted_step(scaled[:-1], scaled[-1], data.weight, named_loss("l2"))
    state = start, jnp.zeros(()), jnp.array(jnp.inf), jnp.array(0)
    beta, tau2, change, _ = jax.lax.while_loop(unfinished, step, state)
    return beta, tau2, change <= _TOLERANCE**2


def _conditional_q(data: Traits) -> PerExposure:
    """Regress each exposure on the others, and sum its squared standardised residuals."""
    count = len(data.effect) - 1
    if count == 1:
        return (data.effect[:1] / data.se[:1]) ** 2 @ data.weight

    def q(order: Array) -> Scalar:
        others = Traits(data.effect[order], data.se[order], data.correlation[order][:, order], data.weight)
        error, variance, _ = others.residual(_solve(others, named_loss("tukey"), True)[0])
        return error**2 / variance @ data.weight

    return jax.lax.map(q, np.array([np.roll(np.arange(count), -1 - last) for last in range(count)]))


def _covariance(
    data: Traits, beta: PerExposure, tau2: Scalar, loss: Loss, overdispersion: bool
) -> tuple[Array, Scalar]:
    """The sandwich covariance of β, and the variance of τ²."""
    (error, variance, coupling), (t, h) = data.residual(beta), data.strength(beta, tau2)
    x, se_x, weight, v = data.effect[:-1], data.se[:-1], data.weight, variance + tau2
    pull = weight * loss.psi(t) / v**1.5
    gram, mixed = (h * weight) @ h.T, (x * pull) @ coupling.T
    noise = data.correlation[:-1, :-1] * ((se_x * pull * error) @ se_x.T)
    inverse = jnp.linalg.inv(loss.delta * gram - 2 * mixed + mixed.T - noise)
    var_tau2 = jnp.where(
        overdispersion, weight.sum() * loss.var_rho / (loss.delta / 2 * weight @ (1 / v)) ** 2, 0
    )
    leak = loss.delta * coupling @ (weight / v**2)
    return inverse @ (loss.c1 * gram + var_tau2 * jnp.outer(leak, leak)) @ inverse.T, var_tau2


@jax.jit
def fit(data: Traits, loss: Loss, overdispersion: bool) -> Fit:
    """Estimate the direct effect of each exposure."""
    require_float64(data)
    beta, tau2, converged = _solve(data, loss, overdispersion)
    cov, var_tau2 = _covariance(data, beta, tau2, loss, overdispersion)
    regular = jnp.isfinite(cov).all()
    status = jnp.select([~regular, ~converged], [Status.SINGULAR, Status.NOT_CONVERGED], Status.OK)
    estimates = (jnp.where(status == Status.OK, part, jnp.nan) for part in (beta, cov, tau2, var_tau2**0.5))
    return Fit._make([*estimates, _conditional_q(data), status])
