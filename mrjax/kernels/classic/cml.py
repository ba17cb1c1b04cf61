"""Constrained maximum likelihood with model averaging and data perturbation (Xue, Shen and Pan 2021)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, sums
from mrjax.kernels.numerics import draws, ratios
from mrjax.status import Status

MINIMUM = 3
# A model whose BIC is this far above the best has under 1e-6 of its weight, and is not fitted.
_MARGIN = 28.0
_SEARCH_POINTS, _PASSES, _NEWTON_STEPS = 256, 100, 6

PerModel = Float[Array, "models"]
Count = Int[Array, ""]


class ConstrainedFit(NamedTuple):
    """The fit with a given number of invalid variants. ``deviance`` is twice the negative log-likelihood."""

    beta: Array
    variance: Array
    deviance: Array


class Path(NamedTuple):
    """Entry K is for K invalid variants. ``bic`` is infinite where the model was not fitted."""

    beta: PerModel
    variance: PerModel
    bic: PerModel


class Fit(NamedTuple):
    """``path`` and ``weights`` make the estimate; ``observed`` is the path of the unperturbed data."""

    beta: Scalar
    se: Scalar
    path: Path
    weights: PerModel
    observed: Path
    invalid: Bool[Array, "variants"]
    fit_z: Float[Array, "2"]
    status: Int[Array, ""]


def _largest(score: PerVariant, used: ratios.Mask, count: Count) -> ratios.Mask:
    """The ``count`` used variants with the largest scores."""
    # The logarithm evens out the bisection, and the row number breaks ties.
    key = jnp.log((score + 1e-9).astype(jnp.float32)).astype(float) - 1e-13 * jnp.arange(len(score))
    return used & (key > ratios.order_statistic(key, used.astype(float), used.sum() - count))


def _true_effects(data: Effects, y: PerVariant, beta: Scalar) -> PerVariant:
    var_x, var_y = data.se_x**2, data.se_y**2
    return (data.x * var_y + beta * y * var_x) / (var_y + beta**2 * var_x)


def _refine(data: Effects, valid: ratios.Mask, beta: Scalar) -> ConstrainedFit:
    """Newton's method on the valid variants' profile likelihood, where alternation would only creep."""

    def step(_: int, state: tuple[Scalar, Scalar, Scalar]) -> tuple[Scalar, Scalar, Scalar]:
        beta = state[0]
        true_x, precision = _true_effects(data, data.y, beta), valid / data.se_y**2
        spread = data.se_y**2 + beta**2 * data.se_x**2
        coupling = (2 * beta * true_x - data.y) ** 2 * data.se_x**2 / spread
        terms = precision * (true_x**2 - coupling), precision * true_x * (data.y - beta * true_x)
        information, score, least = sums([*terms, valid * true_x**2 / spread])
        move = score / jnp.maximum(information, least / 4)
        return beta + move, information, move

    beta, information, move = jax.lax.fori_loop(0, _NEWTON_STEPS, step, (beta, beta, beta))
    minimum = (information > 0) & (move**2 * information < 1e-4)
    return ConstrainedFit(
        beta, jnp.where(minimum, 1 / information, jnp.nan), jnp.sum(valid * ratios.misfit(data, beta))
    )


def solve(data: Effects, n_invalid: Count, start: Scalar) -> tuple[ConstrainedFit, ratios.Mask]:
    """Alternate between the invalid set, the true exposure effects and the slope, from a given slope."""
    used, precision = data.weight > 0, (data.weight > 0) / data.se_y**2
    tolerance = 1e-3 / jnp.sqrt(jnp.sum(precision * data.x**2))
    State = tuple[Count, Scalar, Scalar, PerVariant, PerVariant, ratios.Mask]

    def alternate(state: State) -> State:
        passes, beta, _, true_x, score, _ = state
        invalid = _largest(score, used, n_invalid)
        y = jnp.where(invalid, beta * true_x, data.y)
        true_x = _true_effects(data, y, beta)
        new = jnp.divide(*sums([precision * true_x * y, precision * true_x**2]))
        return passes + 1, new, jnp.abs(new - beta), true_x, (data.y - new * true_x) ** 2 * precision, invalid

    _, beta, _, _, _, invalid = jax.lax.while_loop(
        lambda state: (state[0] < _PASSES) & (state[2] > tolerance),
        alternate,
        (jnp.array(0), start, jnp.array(jnp.inf), data.x, ratios.misfit(data, start), used),
    )
    return _refine(data, used & ~invalid, beta), invalid


def _search(data: Effects, slopes: Array, penalty: Scalar) -> tuple[Array, Array]:
    """At each slope, the lowest BIC of any invalid set, and that set's size."""
    misfit = jnp.where(data.weight > 0, jax.vmap(ratios.misfit, (None, 0))(data, slopes), 0)
    return jnp.minimum(misfit, penalty).sum(axis=1), jnp.sum(misfit > penalty, axis=1)


def fit_tests(observed_variance: Scalar, copies: ConstrainedFit) -> Float[Array, "2"]:
    """Two z statistics for whether the model's variance agrees with the spread of the perturbed fits."""
    count, variance = len(copies.beta), copies.beta.var(ddof=1)
    fourth = jnp.mean((copies.beta - copies.beta.mean()) ** 4)
    sampling = jnp.stack(
        [(fourth - variance**2 * (count - 3) / (count - 1)) / count, 2 * variance**2 / (count - 1)]
    )
    return (observed_variance - variance) / jnp.sqrt(sampling + jnp.nanvar(copies.variance, ddof=1))


@jax.jit
def fit_with(
    data: Effects, n: Scalar, search_margin: Scalar, errors: Float[Array, "draws 2 variants"]
) -> Fit:
    """Average over the number of invalid variants, on the data perturbed by ``errors`` if there are any.

    Every fit starts from a slope of 0 and from the slope with the lowest BIC. The second replaces the first
    if its deviance is lower by more than ``search_margin``.
    """
    require_float64(data, errors)
    used, size, penalty, perturbed = data.weight > 0, len(data.x), jnp.log(n), len(errors) > 0
    most = jnp.maximum(used.sum() - 2, 0)
    # Copy 0 is the observed data.
    errors = jnp.concatenate([jnp.zeros((1, 2, size)), errors])
    copies = jnp.arange(len(errors))

    has_ratio = used & (data.x != 0)
    precise = used * (data.x / data.se_y) ** 2
    cover = has_ratio / has_ratio.sum() + precise / precise.sum()
    slopes = ratios.quantiles(data.y / data.x, cover, (jnp.arange(_SEARCH_POINTS) + 0.5) / _SEARCH_POINTS)

    def find_starts(copy: Array) -> Float[Array, "2"]:
        bic, _ = _search(draws.perturb(data, errors[copy]), slopes, penalty)
        return jnp.array([0, slopes[bic.argmin()]])

    starts = draws.map_chunks(find_starts, copies, 4 * size)

    def fit_copy(n_invalid: Count, copy: Array) -> tuple[ConstrainedFit, ratios.Mask]:
        copied = draws.perturb(data, errors[copy])
        fits = jax.lax.map(lambda start: solve(copied, n_invalid, start), starts[copy])
        chosen = jnp.nanargmin(fits[0].deviance + jnp.array([0, search_margin]))
        return jax.tree.map(lambda leaf: leaf[chosen], fits)

    # Models are fitted outwards from the sizes that the search favours, until they carry no weight.
    lowest, sizes = _search(data, slopes, penalty)
    sizes, contender = jnp.minimum(sizes, most), lowest < lowest.min() + _MARGIN
    first, last = jnp.min(jnp.where(contender, sizes, most)), jnp.max(jnp.where(contender, sizes, 0))
    State = tuple[Count, Count, Path, ratios.Mask, Array]

    def wanted(state: State) -> tuple[Array, Array]:
        low, high, paths, *_ = state

        def matters(index: Count) -> Array:
            return jnp.any(paths.bic[:, index] < paths.bic.min(axis=1) + _MARGIN)

        return (high < most) & ((high < last) | matters(high)), (low > 0) & matters(low)

    def extend(state: State) -> State:
        low, high, paths, invalid, fit_z = state
        upwards = wanted(state)[0]
        count = jnp.where(upwards, high + 1, low - 1)
        fits, sets = draws.map_chunks(partial(fit_copy, count), copies, size)
        bic = jnp.where(jnp.isnan(fits.variance[0]), jnp.inf, fits.deviance[0] + count * penalty)
        better = bic < paths.bic[0].min()
        rows = [Path(fits.beta[0], fits.variance[0], bic)]
        if perturbed:
            others = ConstrainedFit(*(leaf[1:] for leaf in fits))
            rows += [
                Path(others.beta.mean(), others.beta.var(ddof=1), others.deviance.mean() + count * penalty)
            ]
            fit_z = jnp.where(better, fit_tests(fits.variance[0], others), fit_z)
        paths = jax.tree.map(lambda path, *row: path.at[:, count].set(jnp.stack(row)), paths, *rows)
        return (
            jnp.minimum(low, count),
            jnp.maximum(high, count),
            paths,
            jnp.where(better, sets[0], invalid),
            fit_z,
        )

    blank = jnp.zeros((1 + perturbed, size))
    state = first, first - 1, Path(blank, blank, blank + jnp.inf), jnp.zeros(size, bool), jnp.full(2, jnp.nan)
    _, _, paths, invalid, fit_z = jax.lax.while_loop(
        lambda state: jnp.logical_or(*wanted(state)), extend, state
    )

    observed, path = (Path(*(leaf[row] for leaf in paths)) for row in (0, -1))
    weights = jax.nn.softmax(-path.bic / 2)
    beta = jnp.sum(weights * path.beta, where=weights > 0)
    se = jnp.sum(weights * jnp.sqrt(path.variance + (path.beta - beta) ** 2), where=weights > 0)
    status = jnp.where((se > 0) & jnp.isfinite(observed.bic.min()), Status.OK, Status.SINGULAR)
    status = jnp.where(used.sum() < MINIMUM, Status.TOO_FEW_INSTRUMENTS, status)
    void = jnp.where(status == Status.OK, 0, jnp.nan)
    return Fit(beta + void, se + void, path, weights, observed, invalid, fit_z, status)


@partial(jax.jit, static_argnames="n_perturb")
def fit(data: Effects, n: Scalar, search_margin: Scalar, seed: draws.Seed, *, n_perturb: int) -> Fit:
    """``fit_with`` on ``n_perturb`` random perturbations. ``n`` is the smaller GWAS sample size."""
    errors = jax.vmap(draws.noise, (0, None))(draws.keys(seed, n_perturb), data)
    return fit_with(data, n, search_margin, errors)
