"""Constrained maximum likelihood for several exposures, chosen by BIC (Lin, Xue and Pan 2023).

An invalid variant fits exactly and costs log n in BIC. So the model with the lowest BIC, over every number
of invalid variants, has the effects that minimise Σ min(misfit, log n), and is searched for directly.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import Scalar, require_float64
from mrjax.kernels.classic import regression
from mrjax.kernels.classic.cml import ConstrainedFit, fit_tests
from mrjax.kernels.multivariable.traits import PerExposure, Traits
from mrjax.kernels.numerics import draws, ratios
from mrjax.kernels.numerics.linear import weighted_step
from mrjax.status import Status

_MAX_STEPS, _TOLERANCE = 200, 1e-8
# The search tries this many exact fits through a few variants, and descends from the best of them.
# Shallow minima lie close together, so it descends again from as many points around the winner.
_TRIALS, _DESCENTS = 512, 24


class Fit(NamedTuple):
    """``bic_beta``, ``bic_se``, ``bic`` and ``valid`` belong to the fit of the unperturbed data."""

    beta: PerExposure
    se: PerExposure
    bic_beta: PerExposure
    bic_se: PerExposure
    bic: Scalar
    valid: ratios.Mask
    fit_z: Float[Array, "2"]
    status: Int[Array, ""]


class Minimum(NamedTuple):
    """``bic`` is infinite if the steps did not settle."""

    beta: PerExposure
    bic: Scalar


def _valid(data: Traits, misfit: Array, penalty: Scalar) -> ratios.Mask:
    """The variants that fit better than the penalty, but at least one more than there are exposures."""
    used, least = data.weight > 0, len(data.effect)
    too_few = jnp.sum(used & (misfit < penalty)) < least
    limit = ratios.order_statistic(misfit, (used & too_few).astype(float), least)
    return used & (misfit <= jnp.maximum(penalty, limit))


def _descend(data: Traits, penalty: Scalar, start: PerExposure) -> Minimum:
    """Alternate between choosing the valid variants and a Gauss-Newton step on their profile likelihood."""
    State = tuple[PerExposure, Scalar, Scalar, Array]

    def step(state: State) -> State:
        t, h = data.strength(state[0], jnp.zeros(()))
        valid = _valid(data, t**2, penalty)
        change, length = weighted_step(h, valid, valid * t)
        return state[0] + change, jnp.where(valid, t**2, penalty) @ data.weight, length, state[3] + 1

    state = start, jnp.array(jnp.inf), jnp.array(jnp.inf), jnp.array(0)
    beta, bic, length, _ = jax.lax.while_loop(
        lambda s: (s[2] > _TOLERANCE) & (s[3] < _MAX_STEPS), step, state
    )
    return Minimum(beta, jnp.where(length <= _TOLERANCE, bic, jnp.inf))


def _covariance(data: Traits, penalty: Scalar, beta: PerExposure) -> tuple[Array, ratios.Mask]:
    """The inverse of the valid variants' observed information, and which those are."""
    error, variance, coupling = data.residual(beta)
    valid, pull = _valid(data, error**2 / variance, penalty), error / variance
    lever, se = data.effect[:-1] + 2 * coupling * pull, data.se[:-1]
    noise = data.correlation[:-1, :-1] * ((se * valid * pull**2) @ se.T)
    return jnp.linalg.inv((lever * valid / variance) @ lever.T - noise), valid


def _search(data: Traits, penalty: Scalar, ivw: regression.Fit) -> PerExposure:
    """The effects with the lowest BIC that a global search finds."""
    exposures, size = len(ivw.beta), len(data.weight)
    # The search has its own fixed key, so that the fit of the observed data depends on no seed.
    trial_key, near_key = draws.keys(jnp.array(0), 2)
    precise = data.weight * jnp.sum((data.effect[:-1] * ivw.se[:, None] / data.se[-1]) ** 2, axis=0)
    chance = jnp.cumsum(data.weight / data.weight.sum() + precise / precise.sum())
    picks = jnp.searchsorted(chance, chance[-1] * jax.random.uniform(trial_key, (_TRIALS, exposures)))

    def trial(rows: Array) -> Minimum:
        beta, _ = weighted_step(data.effect[:-1, rows], jnp.ones(exposures), data.effect[-1, rows])
        error, variance, _ = data.residual(beta)
        return Minimum(beta, jnp.fmin(error**2 / variance, penalty) @ data.weight)

    def improve(_: int, state: tuple[PerExposure, Array]) -> tuple[PerExposure, Array]:
        """The best descent from some starts, and new starts around it."""
        fits = jax.lax.map(partial(_descend, data, penalty), state[1])
        best = fits.beta[fits.bic.argmin()]
        root = jnp.linalg.cholesky(_covariance(data, penalty, best)[0])
        return best, best + jnp.nan_to_num(offsets @ root.T)

    trials = draws.map_chunks(trial, picks, size)
    offsets = 1.5 * jax.random.normal(near_key, (_DESCENTS, exposures)).at[0].set(0)
    starts = jnp.vstack([ivw.beta, trials.beta[jax.lax.top_k(-trials.bic, _DESCENTS - 1)[1]]])
    return jax.lax.fori_loop(0, 2, improve, (ivw.beta, starts))[0]


@partial(jax.jit, static_argnames="n_perturb")
def fit(data: Traits, n: Scalar, search_margin: Scalar, seed: draws.Seed, *, n_perturb: int) -> Fit:
    """The model that BIC picks or, with ``n_perturb``, the mean and spread of its picks on perturbed data.

    Every fit starts from effects of 0 and from the search's. The second replaces the first if its BIC is
    lower by more than ``search_margin``.
    """
    require_float64(data)
    penalty, ivw = jnp.log(n), regression.fit(*data.for_regression())
    starts = jnp.stack([jnp.zeros_like(ivw.beta), _search(data, penalty, ivw)])

    keys, root = draws.keys(seed, max(n_perturb, 1)), jnp.linalg.cholesky(data.correlation)

    def solve(number: Array) -> tuple[Minimum, Array, ratios.Mask]:
        copy = data
        if n_perturb:  # Copy 0 is the observed data, so that the fit is compiled once.
            noise = draws.normal(keys[number - 1], data.effect.size).reshape(-1, len(data.effect))
            copy = data._replace(effect=data.effect + (number > 0) * data.se * (root @ noise.T))
        fits = jax.lax.map(partial(_descend, copy, penalty), starts)
        own = jax.tree.map(lambda leaf: leaf[(fits.bic[1] + search_margin < fits.bic[0]).astype(int)], fits)
        covariance, valid = _covariance(copy, penalty, own.beta)
        return own, jnp.diagonal(covariance), valid

    found = jax.lax.map(solve, jnp.arange(n_perturb + 1))
    best, variance, valid = jax.tree.map(lambda leaf: leaf[0], found)
    bic_se = jnp.sqrt(variance)
    beta, se, fit_z, settled = best.beta, bic_se, jnp.full(2, jnp.nan), jnp.isfinite(best.bic)
    if n_perturb:
        copies = jnp.where(jnp.isfinite(found[0].bic[1:, None]), found[0].beta[1:], jnp.nan)
        variances = found[1][1:, 0]
        beta, se = jnp.nanmean(copies, axis=0), jnp.nanstd(copies, axis=0, ddof=1)
        fit_z = fit_tests(variance[0], ConstrainedFit(copies[:, 0], variances, variances))
        settled &= 2 * jnp.isfinite(copies[:, 0]).sum() > n_perturb
    regular: Bool[Array, ""] = (ivw.status == Status.OK) & (bic_se > 0).all()
    status = jnp.select([~regular, ~settled], [Status.SINGULAR, Status.NOT_CONVERGED], Status.OK)
    void = jnp.where(status == Status.OK, 0, jnp.nan)
    return Fit(beta + void, se + void, best.beta + void, bic_se + void, best.bic, valid, fit_z, status)
