"""MR-RAPS without each variant in turn, at little more than the cost of one fit.

Leaving a variant out seldom moves (β, τ²) by more than a fraction of a standard error. In so small a box,
the sums that make the equations are polynomials to about ten digits, but for the few variants that cross the
loss's threshold there. So each fit needs only those polynomials, those few variants and its own.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, sums
from mrjax.kernels.numerics.draws import map_chunks
from mrjax.kernels.raps.score import Model, are_weak, sandwich_terms, variances
from mrjax.status import Status

# The box reaches this many standard errors each way. The squares of all variants' moves add up to about 1,
# so only a few can leave it.
_REACH = 0.25
_NODES = -np.cos(np.linspace(0, np.pi, 9))
_TO_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True))
_MAX_STEPS, _TOLERANCE, _LAST_POWER = 40, 1e-10, 1e-5

# β and τ², with the box's sides at −1 and 1.
Point = Float[Array, "2"]


class Fits(NamedTuple):
    """The ``status`` is not converged for a variant whose fit has to be made in full."""

    beta: PerVariant
    se: PerVariant
    status: Int[Array, "variants"]


def _totals(model: Model, beta: Scalar, tau2: Scalar) -> Float[Array, "7"]:
    """The equations for β and τ², and the sums of the sandwich."""
    error, variance = model.residual(beta)
    pull = model.pull(model.terms(beta, tau2)) * model.data.weight
    excess, _ = model.excess_terms(error, variance + tau2)
    return jnp.stack(sums([pull, excess, *sandwich_terms(model, beta, tau2)]))


def fit_without_each(model: Model, beta: Scalar, tau2: Scalar) -> Fits:
    """From the fit of a ``model`` that has no prior and one root, the fits without each of its variants."""
    require_float64(model)
    data, settings, size = model.data, model.settings, len(model.data.x)
    always = settings._replace(overdispersion=True, profile=True)
    reach = _REACH * jnp.sqrt(jnp.stack(variances(always, sums(sandwich_terms(model, beta, tau2)), tau2)[:2]))
    low = jnp.stack([beta - reach[0], jnp.maximum(tau2 - reach[1], 0)])
    width = jnp.stack([beta, tau2]) + reach - low

    def at(point: Point) -> Array:
        return low + (point + 1) / 2 * width

    grid = at(jnp.stack(np.meshgrid(_NODES, _NODES, indexing="ij"), axis=-1))
    beyond = jnp.abs(model.terms(*grid[::4, ::4].reshape(-1, 2).T).residual) > settings.loss.k
    crosses = (data.weight > 0) & beyond.any(axis=0) & ~beyond.all(axis=0)
    room = min(size, math.isqrt(size) + 16)
    rough = Effects._make(column[jnp.argsort(~crosses)[:room]] for column in data)
    rough = rough._replace(weight=rough.weight * (jnp.arange(room) < crosses.sum()))
    smooth = model._replace(data=data._replace(weight=data.weight * ~crosses))

    values = jax.lax.map(lambda node: _totals(smooth, *node), grid.reshape(-1, 2)).reshape(
        *grid.shape[:2], -1
    )
    powers = jnp.einsum("ai,bj,ijk->kab", _TO_POWERS, _TO_POWERS, values)
    (a, c), (b, d) = powers[:2, 1, 0], powers[:2, 0, 1]
    # Where τ² is 0, its equation may rise. A share of its expected slope keeps the steps on their way down.
    d = jnp.minimum(d, -powers[5, 0, 0] * width[1] / 8)
    last = jnp.abs(powers[:2, -1, 0]) + jnp.abs(powers[:2, 0, -1])
    accurate = (crosses.sum() <= room) & (last < _LAST_POWER * jnp.abs(jnp.stack([a, d]))).all()

    def without(row: Array) -> tuple[Scalar, Scalar, Array]:
        own = Effects._make(column[row] for column in data._replace(weight=-data.weight))
        exact = model._replace(data=jax.tree.map(jnp.append, rough, own))

        def totals(point: Point) -> Array:
            first, second = jnp.vander(point, len(_NODES), increasing=True)
            return jnp.tensordot(powers, jnp.outer(first, second)) + _totals(exact, *at(point))

        def step(state: tuple[Point, Array, Scalar, Array]) -> tuple[Point, Array, Scalar, Array]:
            """Newton's method with the polynomials' slopes at the centre. τ² stops at the box's floor."""
            point, _, _, count = state
            found = totals(point)
            rise = jnp.maximum((c * found[0] - a * found[1]) / (a * d - b * c), -1 - point[1])
            rise = jnp.where(settings.overdispersion, rise, 0)
            move = jnp.stack([-(found[0] + b * rise) / a, rise])
            return point + move, found, jnp.abs(move).max(), count + 1

        start = 2 * (jnp.stack([beta, tau2]) - low) / width - 1
        point, found, move, _ = jax.lax.while_loop(
            lambda state: (state[2] > _TOLERANCE) & (state[3] < _MAX_STEPS),
            step,
            (start, jnp.zeros(len(powers)), jnp.array(jnp.inf), jnp.array(0)),
        )
        floored = point[1] < _TOLERANCE - 1
        variance, _, regular = variances(settings, list(found[2:]), jnp.where(floored, 0, at(point)[1]))
        inside = (jnp.abs(point[0]) <= 1) & (point[1] <= 1) & (~floored | (low[1] == 0))
        return at(point)[0], jnp.sqrt(variance), accurate & regular & inside & (move <= _TOLERANCE)

    betas, ses, solved = map_chunks(without, jnp.arange(size), room)
    squares = jnp.where(data.weight > 0, data.x / data.se_x, 0) ** 2
    weak = are_weak(data.weight.sum() - 1, squares.sum() - squares)
    status = jnp.where(weak, Status.WEAK_INSTRUMENTS, Status.OK)
    return Fits(betas, ses, jnp.where(solved, status, Status.NOT_CONVERGED))
