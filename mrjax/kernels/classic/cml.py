"""Constrained maximum likelihood with model averaging and data perturbation (Xue, Shen and Pan 2021)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, select, sums
from mrjax.kernels.numerics import draws, ratios
from mrjax.status import Status

MINIMUM = 3
# A model whose BIC is this far above the best has under 1e-6 of its weight, and is not fitted.
_MARGIN = 28.0
# The weights of the models form a bell, whose SD grows with the root of the number of variants. From this SD
# on, perturbed data are fitted at steps of 1.5 SD. A sum over such steps is right to about 1e-4 of its range.
_WIDE, _STEP = 3.0, 1.5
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


class _Search(NamedTuple):
    """At each slope, the lowest BIC of any invalid set, and that set's size.

    ``crowding`` is the number of variants per unit of misfit that are on the verge of being invalid.
    """

    bic: Float[Array, "slopes"]
    size: Float[Array, "slopes"]
    crowding: Scalar


def _search(data: Effects, slopes: Array, penalty: Scalar) -> _Search:
    misfit = jnp.where(data.weight > 0, jax.vmap(ratios.misfit, (None, 0))(data, slopes), 0)
    bic, size = sums([jnp.minimum(misfit, penalty), (misfit > penalty).astype(float)])
    near = (data.weight > 0) & (jnp.abs(ratios.misfit(data, slopes[bic.argmin()]) - penalty) < 1)
    return _Search(bic, size, sums(near / 2))


class _Walk(NamedTuple):
    """The models from ``low`` to ``high`` are in ``path``. The rest is of the observed data's best model."""

    low: Count
    high: Count
    path: Path
    best: Count
    invalid: ratios.Mask
    fit_z: Float[Array, "2"]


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

    def search(copy: Array) -> _Search:
        return _search(draws.perturb(data, errors[copy]), slopes, penalty)

    searches = draws.map_chunks(search, copies, 4 * size)
    starts = jnp.outer(slopes[searches.bic.argmin(axis=1)], jnp.array([0, 1]))

    def fit_copy(n_invalid: Count, copy: Array) -> tuple[ConstrainedFit, ratios.Mask]:
        copied = draws.perturb(data, errors[copy])
        fits = jax.lax.map(lambda start: solve(copied, n_invalid, start), starts[copy])
        chosen = jnp.nanargmin(fits[0].deviance + jnp.array([0, search_margin]))
        return jax.tree.map(lambda leaf: leaf[chosen], fits)

    def walk(before: _Walk, observed: Array) -> tuple[_Walk, Path]:
        """Fit models outwards from the sizes that the search favours, until they carry no weight."""
        share = jnp.where(observed, copies == 0, (copies > 0) / max(len(copies) - 1, 1))
        lowest, sizes, crowding = (share @ leaf for leaf in searches)
        sizes, contender = jnp.minimum(sizes.astype(int), most), lowest < lowest.min() + _MARGIN
        first, last = jnp.min(jnp.where(contender, sizes, most)), jnp.max(jnp.where(contender, sizes, 0))
        spread = jnp.sqrt(2 * crowding)
        stride = jnp.where(observed | (spread < _WIDE), 1, _STEP * spread).astype(int)
        # The perturbed data begin at the observed data's best model, where the tests of fit are made.
        begin = jnp.where(observed, first, before.best)
        first -= (first - begin) % stride

        def wanted(at: _Walk) -> tuple[Array, Array]:
            low_matters, high_matters = at.path.bic[jnp.stack(at[:2])] < at.path.bic.min() + _MARGIN
            upwards = (at.high + stride <= most) & ((at.high < jnp.maximum(last, begin)) | high_matters)
            return upwards, (at.low >= stride) & ((at.low > first) | low_matters)

        def extend(at: _Walk) -> _Walk:
            leap = (at.high == begin) & (first > begin + stride)
            count = jnp.where(leap, first, jnp.where(wanted(at)[0], at.high + stride, at.low - stride))
            needed = jnp.where(observed, 1, len(copies))
            fits, sets = draws.map_chunks(partial(fit_copy, count), copies, size, needed)
            own, others = (ConstrainedFit(*(leaf[rows] for leaf in fits)) for rows in (0, slice(1, None)))
            own = own._replace(deviance=jnp.where(jnp.isnan(own.variance), jnp.inf, own.deviance))
            if perturbed:
                at = at._replace(fit_z=jnp.where(count == begin, fit_tests(own.variance, others), at.fit_z))
                mean = ConstrainedFit(others.beta.mean(), others.beta.var(ddof=1), others.deviance.mean())
                own = select(observed, own, mean)
            row = Path(own.beta, own.variance, own.deviance + count * penalty)
            better = observed & (row.bic < at.path.bic.min())
            return _Walk(
                jnp.where(leap, count, jnp.minimum(at.low, count)),
                jnp.maximum(at.high, count),
                jax.tree.map(lambda path, value: path.at[count].set(value), at.path, row),
                *select(better, (count, sets[0]), (at.best, at.invalid)),
                at.fit_z,
            )

        start = before._replace(low=begin, high=begin - stride, path=nothing.path)
        after = jax.lax.while_loop(lambda at: jnp.logical_or(*wanted(at)), extend, start)
        return after, after.path

    zero, blank = jnp.array(0), jnp.zeros(size)
    nothing = _Walk(zero, zero, Path(blank, blank, blank + jnp.inf), zero, blank > 0, jnp.full(2, jnp.nan))
    end, paths = jax.lax.scan(walk, nothing, jnp.arange(1 + perturbed) == 0)
    observed, path = (Path(*(leaf[row] for leaf in paths)) for row in (0, -1))
    weights = jax.nn.softmax(-path.bic / 2)
    beta = jnp.sum(weights * path.beta, where=weights > 0)
    se = jnp.sum(weights * jnp.sqrt(path.variance + (path.beta - beta) ** 2), where=weights > 0)
    status = jnp.where((se > 0) & jnp.isfinite(observed.bic.min()), Status.OK, Status.SINGULAR)
    status = jnp.where(used.sum() < MINIMUM, Status.TOO_FEW_INSTRUMENTS, status)
    void = jnp.where(status == Status.OK, 0, jnp.nan)
    return Fit(beta + void, se + void, path, weights, observed, end.invalid, end.fit_z, status)


@partial(jax.jit, static_argnames="n_perturb")
def fit(data: Effects, n: Scalar, search_margin: Scalar, seed: draws.Seed, *, n_perturb: int) -> Fit:
    """``fit_with`` on ``n_perturb`` random perturbations. ``n`` is the smaller GWAS sample size."""
    errors = jax.vmap(draws.noise, (0, None))(draws.keys(seed, n_perturb), data)
    return fit_with(data, n, search_margin, errors)
