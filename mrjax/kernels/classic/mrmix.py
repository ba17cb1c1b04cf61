"""MRMix (Qi and Chatterjee 2019): the slope at which the most residuals look like pure noise."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, select, sums
from mrjax.kernels.numerics import draws, ratios
from mrjax.status import Status

MINIMUM = 3
_LOWEST_SHARE, _HIGHEST_SHARE = 1e-4, 0.9999
_POINTS = 201
_EM_STEPS, _NEWTON_STEPS = 10, 200

PerSlope = Float[Array, "slopes"]
Pair = Float[Array, "2"]


class ResidualMixture(NamedTuple):
    """The share of valid variants, and the residual variance of the rest, at one slope or at many."""

    slope: Array
    share: Array
    variance: Array
    floored: Array
    converged: Array


class Fit(NamedTuple):
    beta: Scalar
    se: Scalar
    best: ResidualMixture
    profile: ResidualMixture
    status: Int[Array, ""]


def _log_density(residual: Array, variance: Array) -> Array:
    return -(residual**2 / variance + jnp.log(variance)) / 2


def _mixture(data: Effects, typical: Pair, slope: Scalar) -> ResidualMixture:
    """Maximise the likelihood at one slope: EM picks the peak, and Newton's method climbs it."""
    used, residual = data.weight > 0, data.y - slope * data.x
    null = _log_density(residual, data.se_y**2 + slope**2 * data.se_x**2)
    floor = 1.1 * (typical[1] ** 2 + slope**2 * typical[0] ** 2)
    # The parameters are the share and the log of the variance over its floor.
    lower, upper = jnp.array([_LOWEST_SHARE, 0]), jnp.array([_HIGHEST_SHARE, jnp.inf])

    def expand(point: Pair) -> tuple[Scalar, Pair, Array, Pair]:
        """The log-likelihood, its gradient, its information (diagonal first) and EM's step."""
        share, variance = point[0], floor * jnp.exp(point[1])
        gap = _log_density(residual, variance) - null
        smaller = jnp.exp(-jnp.abs(gap))
        valid, invalid = jnp.where(gap > 0, smaller, 1), jnp.where(gap > 0, 1, smaller)
        total = share * valid + (1 - share) * invalid
        blame, pull = (1 - share) * invalid / total, (residual**2 / variance - 1) / 2
        contrast = (valid - invalid) / total
        terms = (
            jnp.log(total) + jnp.maximum(gap, 0),
            contrast,
            blame * pull,
            contrast**2,
            blame * (pull + 0.5 - (1 - blame) * pull**2),
            pull * valid * invalid / total**2,
        )
        value, *totals = sums([jnp.where(used, term, 0) for term in terms])
        new_share = share + share * (1 - share) * totals[0] / used.sum()
        growth = jnp.log(jnp.maximum(1 + 2 * totals[1] / ((1 - new_share) * used.sum()), 1e-8))
        return value, jnp.stack(totals[:2]), jnp.stack(totals[2:]), jnp.stack([new_share - share, growth])

    def newton(point: Pair, gradient: Pair, information: Array) -> Pair:
        free = ~(((point <= lower) & (gradient < 0)) | ((point >= upper) & (gradient > 0)))
        diagonal, gradient = jnp.abs(information[:2]) + 1e-12, free * gradient
        limit = 0.999 * jnp.sqrt(diagonal.prod())
        cross = free.all() * jnp.clip(information[2], -limit, limit)
        move = (diagonal[::-1] * gradient - cross * gradient[::-1]) / (diagonal.prod() - cross**2)
        # From a bound the joint step may point outwards although the gradient does not.
        blocked = jnp.any(((point <= lower) & (move < 0)) | ((point >= upper) & (move > 0)))
        move = jnp.where(blocked, gradient / diagonal, move)
        return move / jnp.maximum(1, jnp.max(jnp.abs(move) / jnp.array([0.2, 0.5])))

    State = tuple[Array, Pair, Scalar, Pair]

    def step(state: State) -> State:
        count, point, value, move = state
        trial = jnp.clip(point + move, lower, upper)
        new, gradient, information, em = expand(trial)
        accept = (count <= _EM_STEPS) | (new >= value - 1e-11)
        onward = jnp.where(count < _EM_STEPS, em, newton(trial, gradient, information))
        return count + 1, *select(accept, (trial, new, onward), (point, value, move / 4))

    count, point, *_ = jax.lax.while_loop(
        lambda state: (
            (state[0] <= _EM_STEPS) | ((state[0] < _NEWTON_STEPS) & (jnp.abs(state[3]).max() > 1e-7))
        ),
        step,
        (jnp.array(0), jnp.array([0.6, 1.5]), jnp.array(-jnp.inf), jnp.zeros(2)),
    )
    return ResidualMixture(slope, point[0], floor * jnp.exp(point[1]), point[1] <= 0, count < _NEWTON_STEPS)


def _delta_variance(data: Effects, best: ResidualMixture) -> Scalar:
    """The delta-method variance of the slope at which the fitted share is stationary."""
    # Each variant's inputs are (share, variance over its estimate, slope, x, y).
    ones = jnp.ones_like(data.x)
    inputs = jnp.column_stack([best.share * ones, ones, best.slope * ones, data.x, data.y])

    def loglik(point: Array, se_x: Scalar, se_y: Scalar) -> Scalar:
        share, variance, slope, x, y = point
        valid = jnp.log(share) + _log_density(y - slope * x, se_y**2 + slope**2 * se_x**2)
        return jnp.logaddexp(valid, jnp.log1p(-share) + _log_density(y - slope * x, variance * best.variance))

    def derivatives(point: Array, *errors: Scalar) -> tuple[Array, Array]:
        def second(point: Array) -> tuple[Array, Array]:
            rows = jax.jacfwd(lambda point: jax.grad(loglik)(point, *errors)[:2])(point)
            return rows, rows

        return jax.jacfwd(second, has_aux=True)(point)

    third, second = jax.vmap(derivatives)(inputs, data.se_x, data.se_y)
    total = jnp.sum(second, axis=0, where=data.weight[:, None, None] > 0)
    (pp, pv), (_, vv) = total[:2, :2]
    # How ℓ_vv·ℓ_πθ − ℓ_πv·ℓ_vθ, which is 0 at the estimate, moves with each input of each variant.
    direct = (
        third[:, 1, 1] * total[0, 2]
        + vv * third[:, 0, 2]
        - third[:, 0, 1] * total[1, 2]
        - pv * third[:, 1, 2]
    )
    direct = jnp.where(data.weight[:, None] > 0, direct, 0)
    by_share, by_variance, by_slope = direct.sum(axis=0)[:3]
    share_moves = (pv * second[:, 1] - vv * second[:, 0]) / (pp * vv - pv**2)
    variance_moves = (pv * second[:, 0] - pp * second[:, 1]) / (pp * vv - pv**2)
    moves = direct + by_share * share_moves + by_variance * variance_moves
    spread = jnp.sum((moves[:, 3] * data.se_x) ** 2 + (moves[:, 4] * data.se_y) ** 2, where=data.weight > 0)
    return spread / (by_slope + by_variance * jnp.sum(variance_moves[:, 2], where=data.weight > 0)) ** 2


def _grid(data: Effects) -> PerSlope:
    """Slopes that span the ratios holding 95% of the weight, and the noise about them.

    Half are evenly spaced. Half follow the ratios, so that a narrow peak among far outliers is not missed.
    """
    precision: PerVariant = (data.weight > 0) * (data.x / data.se_y) ** 2
    dense = ratios.quantiles(data.y / data.x, precision, jnp.linspace(0.025, 0.975, _POINTS // 2))
    margin = 2 / jnp.sqrt(precision.sum())
    even = jnp.linspace(dense[0] - margin, dense[-1] + margin, _POINTS - len(dense))
    return jnp.sort(jnp.concatenate([dense, even]))


@jax.jit
def fit(data: Effects, grid: PerSlope | None = None) -> Fit:
    """Search ``grid`` or, without one, a grid fitted to the data and then refined about its best slope."""
    require_float64(data, grid)
    used = data.weight > 0
    typical = jax.vmap(ratios.median, (0, None))(jnp.stack([data.se_x, data.se_y]), used)

    def scan(slopes: PerSlope, _: None) -> tuple[PerSlope, tuple[ResidualMixture, Array]]:
        profile = draws.map_chunks(partial(_mixture, data, typical), slopes, len(used))
        # On its bounds the share ties over a range of slopes, and the one that fits best stands.
        misfit = jnp.sum(used * jax.vmap(ratios.misfit, (None, 0))(data, slopes), axis=1)
        index = jnp.argmin(jnp.where(profile.share == profile.share.max(), misfit, jnp.inf))
        centre = slopes[index]
        below = jnp.max(slopes, where=slopes < centre, initial=slopes[0])
        above = jnp.min(slopes, where=slopes > centre, initial=slopes[-1])
        closer = centre + jnp.maximum(centre - below, above - centre) * jnp.linspace(-1, 1, len(slopes))
        return closer, (profile, index)

    start, rounds = (_grid(data), 2) if grid is None else (grid, 1)
    _, (profiles, indices) = jax.lax.scan(scan, start, length=rounds)
    best = ResidualMixture(*(leaf[-1, indices[-1]] for leaf in profiles))

    all_valid, none_valid = best.share >= _HIGHEST_SHARE, best.share <= _LOWEST_SHARE
    information = jnp.sum(used * data.x**2 / (data.se_y**2 + best.slope**2 * data.se_x**2))
    dispersion = jnp.maximum(1, jnp.sum(used * ratios.misfit(data, best.slope)) / (used.sum() - 1))
    se = jnp.sqrt(jnp.where(all_valid | none_valid, dispersion / information, _delta_variance(data, best)))
    at_edge = (indices[0] == 0) | (indices[0] == len(start) - 1)
    status = jnp.select(
        [
            used.sum() < MINIMUM,
            ~jnp.isfinite(se),
            ~best.converged,
            at_edge | none_valid | (best.floored & ~all_valid),
            all_valid,
        ],
        [
            Status.TOO_FEW_INSTRUMENTS,
            Status.SINGULAR,
            Status.NOT_CONVERGED,
            Status.AT_BOUNDARY,
            Status.NO_PLEIOTROPY,
        ],
        Status.OK,
    )
    void = jnp.where((status == Status.TOO_FEW_INSTRUMENTS) | (status == Status.SINGULAR), jnp.nan, 0)
    return Fit(best.slope + void, se + void, best, ResidualMixture(*(leaf[0] for leaf in profiles)), status)
