"""CAUSE's sharing and causal posteriors by quadrature, and their leave-one-out predictive densities.

A variant's effect passes to the outcome times γ or, with probability q, times t = γ + η. The grid is a
product over γ, t and q, so the mixture is evaluated along two axes only and a cell costs a few
multiplications per variant.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import betaln, logsumexp
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, sums
from mrjax.kernels.cause.likelihood import CauseMixture, log_density
from mrjax.kernels.numerics import ratios
from mrjax.status import Status

MINIMUM = 5
_GAMMA_CELLS, _T_CELLS, _Q_CELLS = 48, 128, 32
# Each round spaces the axes by the last round's marginals to this power. Early rounds keep rival peaks.
_POWERS = (0.02, 0.1, 0.3, 0.4, 0.4, 0.5, 0.6, 0.7)
# Rounds go on until no cell of an axis holds more than this many times an equal share of the posterior.
_CROWDING, _MIN_ROUNDS, _MAX_ROUNDS = 5, 5, 20
_INERTIA = 0.25
# Variants whose densities are multiplied before one logarithm is taken. No factor is below e^-11.
_GROUP, _LOGIT_LIMIT = 64, 11.0
# Of those, as many as this are written out, so that XLA multiplies them in registers.
_UNROLLED = 16

Edges = Float[Array, "edges"]
Summary = Float[Array, "3"]


class CausePrior(NamedTuple):
    """γ and η are N(0, ``sigma``²), and q is Beta(``a``, ``b``)."""

    sigma: Scalar
    a: Scalar
    b: Scalar


class CausePosterior(NamedTuple):
    """Each parameter's median, 2.5% and 97.5% quantiles; ``elpd`` is per variant."""

    gamma: Summary
    eta: Summary
    q: Summary
    log_evidence: Scalar
    elpd: PerVariant
    resolved: Bool[Array, ""]


class Fit(NamedTuple):
    null_elpd: PerVariant
    sharing: CausePosterior
    causal: CausePosterior
    status: Int[Array, ""]


def _centres(edges: Edges) -> Array:
    return (edges[1:] + edges[:-1]) / 2


def _total_below(points: Array, edges: Edges, amounts: Array) -> Array:
    """The total up to each point, of ``amounts`` that are spread evenly between the sorted ``edges``.

    It is linear interpolation as one sum. ``jnp.interp`` searches, which takes ten times as long to compile.
    """
    past, width = points[:, None] - edges[:-1], jnp.diff(edges)
    return sums(amounts * jnp.where(past >= width, 1, jnp.where(past > 0, past / width, 0)))


def _respace(edges: Edges, *targets: tuple[float, Edges, Array]) -> Edges:
    """As many edges over the same range, spread by a weighted sum of distributions over other edges."""
    cells, even = len(edges) - 1, 1 - sum(share for share, *_ in targets)
    knots = jnp.sort(jnp.concatenate([edges, *(at for _, at, _ in targets)]))
    parts = [share * _total_below(knots, at, mass / sums(mass)) for share, at, mass in targets]
    wanted = sum(parts, even * (knots - edges[0]) / (edges[-1] - edges[0]))
    # Keeping part of the old spacing stops the grid from swinging between rounds.
    blend = (1 - _INERTIA) * wanted + _INERTIA * _total_below(knots, edges, jnp.full(cells, 1 / cells))
    return knots[0] + _total_below(jnp.linspace(0, 1, len(edges)), blend, jnp.diff(knots))


def _first_edges(data: Effects, prior: CausePrior, unit: Scalar) -> Edges:
    """A slope axis over the prior's range, with half of its cells where the ratio estimates gather."""
    span = jnp.arcsinh(jnp.maximum(6 * prior.sigma, 100 * unit) / unit)
    even, strength = jnp.linspace(-span, span, _T_CELLS + 1), (data.weight > 0) * jnp.abs(data.x) / data.se_y
    gathered = jnp.arcsinh(ratios.quantiles(data.y / data.x, strength, jnp.linspace(0, 1, len(even))) / unit)
    # A trace of the even grid keeps tied ratios from making cells of no width.
    gathered = (1 - 1e-6) * jnp.clip(gathered, -span, span) + 1e-6 * even
    return _respace(even, (0.5, gathered, jnp.ones(_T_CELLS)))


def _resample(edges: Edges, cells: int) -> Edges:
    places = jnp.linspace(0, len(edges) - 1, cells + 1)
    return edges[0] + _total_below(places, jnp.arange(len(edges)), jnp.diff(edges))


def _tempered(edges: Edges, log_mass: Array, power: Scalar) -> tuple[Edges, Array]:
    """Cell masses for the marginal density to a power. A peak may lie next door to its best centre."""
    density = jnp.pad(power * (log_mass - jnp.log(jnp.diff(edges))), 1, mode="edge")
    density = jnp.exp(density - density.max())
    return edges, jnp.diff(edges) * (density[:-2] + 2 * density[1:-1] + density[2:])


def _summarise(centres: Array, widths: Array, mass: Array) -> Summary:
    """Quantiles of a distribution that is uniform within each of its cells, which may overlap."""
    centres, widths, mass = (leaf.ravel() for leaf in jnp.broadcast_arrays(centres, widths, mass))
    levels, span = jnp.array([0.5, 0.025, 0.975]), jnp.max(jnp.abs(centres) + widths)

    def halve(step: Array, points: Summary) -> Summary:
        below = jnp.clip((points[:, None] - centres) / widths + 0.5, 0, 1) @ mass
        return points + jnp.where(below < levels, span, -span) * 0.5 ** (step + 1.0)

    return jax.lax.fori_loop(0, 50, halve, jnp.zeros(3))


def _pair(at_gamma: PerVariant, at_t: Array) -> tuple[Array, Array, Array]:
    """Write each density as exp(top) × (base + q × rise), in which the larger of its two parts is 1."""
    gap = at_t - at_gamma
    smaller = jnp.exp(-jnp.abs(gap))
    return jnp.maximum(at_gamma, at_t), jnp.where(gap > 0, smaller, 1), jnp.sign(gap) * (1 - smaller)


def _loglik(at_gamma: PerVariant, at_t: Float[Array, "t variants"], q: Array) -> Float[Array, "t q"]:
    top, base, rise = _pair(at_gamma, at_t)
    base, rise = (leaf.T.reshape(_UNROLLED, -1, len(at_t), 1) for leaf in (base, rise))
    product = math.prod(base[index] + q * rise[index] for index in range(_UNROLLED))
    product = jnp.prod(jnp.reshape(product, (_GROUP // _UNROLLED, -1, len(at_t), len(q))), axis=0)
    return top.sum(axis=1)[:, None] + jnp.log(product).sum(axis=0)


def _log_inverse(at_gamma: PerVariant, at_t: Array, q: Array, log_mass: Float[Array, "t q"]) -> PerVariant:
    """Per variant, the log of Σ mass / density over the cells at one γ."""
    top, base, rise = _pair(at_gamma, at_t)
    peak = log_mass.max(axis=1, keepdims=True)
    mass = jnp.exp(log_mass - peak)
    total = sum(mass[:, index, None] / (base + q[index] * rise) for index in range(len(q)))
    return logsumexp(peak - top, b=total, axis=0)


def _posterior(
    data: Effects, mixture: CauseMixture, prior: CausePrior, unit: Scalar, start: Edges, *, causal: bool
) -> CausePosterior:
    """One model. Slopes are gridded in asinh(slope / unit), and q in its logit."""
    used = data.weight > 0

    def slope_axis(edges: Edges) -> tuple[Array, Array]:
        return unit * jnp.sinh(_centres(edges)), unit * jnp.cosh(_centres(edges)) * jnp.diff(edges)

    def densities(slope: Scalar) -> PerVariant:
        return jnp.where(used, log_density(data, mixture, slope), 0)

    def evaluate(edges: tuple[Edges, Edges, Edges]) -> tuple[Array, tuple[Array, Array, Array]]:
        (gamma, gamma_width), (t, t_width) = slope_axis(edges[0]), slope_axis(edges[1])
        at_gamma, at_t = jnp.split(jax.lax.map(densities, jnp.append(gamma, t)), [len(gamma)])
        q = jax.nn.sigmoid(_centres(edges[2]))
        q_prior = prior.a * jnp.log(q) + prior.b * jnp.log1p(-q) - betaln(prior.a, prior.b)
        slope_prior = norm.logpdf(t - gamma[:, None], scale=prior.sigma) + jnp.log(t_width)
        if causal:
            slope_prior += (norm.logpdf(gamma, scale=prior.sigma) + jnp.log(gamma_width))[:, None]
        loglik = jax.lax.map(lambda row: _loglik(row, at_t, q), at_gamma)
        return loglik + slope_prior[..., None] + q_prior + jnp.log(jnp.diff(edges[2])), (at_gamma, at_t, q)

    State = tuple[Array, Array, tuple[Edges, Edges, Edges], Any]

    def refine(state: State) -> State:
        rounds, _, edges, _ = state
        log_mass, tables = evaluate(edges)
        marginals = [logsumexp(log_mass, axis=others) for others in ((1, 2), (0, 2), (0, 1))]
        resolved = jnp.array(
            [jax.nn.softmax(cells).max() * len(cells) < _CROWDING for cells in marginals]
        ).all()
        power = jnp.take(jnp.array(_POWERS), rounds, mode="clip")
        gamma, t, q = (_tempered(axis, cells, power) for axis, cells in zip(edges, marginals, strict=True))
        # The likelihood is the same for (t, γ, 1 − q), so each slope's axis borrows the other's peaks.
        closer = (
            _respace(edges[0], (0.75, *gamma), (0.1, *t)) if causal else edges[0],
            _respace(edges[1], (0.55, *t), (0.15, *gamma)) if causal else _respace(edges[1], (0.7, *t)),
            _respace(edges[2], (0.85, *q)),
        )
        return rounds + 1, resolved, closer, (edges, log_mass, tables)

    # The sharing model has a single cell of γ, centred on 0.
    first = (
        _resample(start, _GAMMA_CELLS) if causal else jnp.array([-1.0, 1.0]),
        start,
        jnp.linspace(-_LOGIT_LIMIT, _LOGIT_LIMIT, _Q_CELLS + 1),
    )
    blank = jax.tree.map(jnp.zeros_like, (first, *jax.eval_shape(evaluate, first)))
    _, resolved, _, (edges, log_mass, (at_gamma, at_t, q)) = jax.lax.while_loop(
        lambda state: (state[0] < _MIN_ROUNDS) | (~state[1] & (state[0] < _MAX_ROUNDS)),
        refine,
        (jnp.array(0), jnp.array(False), first, blank),
    )

    log_evidence = logsumexp(log_mass)
    log_mass -= log_evidence
    inverse = jax.lax.map(lambda row: _log_inverse(row[0], at_t, q, row[1]), (at_gamma, log_mass))
    mass = jnp.exp(log_mass)
    gamma, t, q = unit * jnp.sinh(edges[0]), unit * jnp.sinh(edges[1]), jax.nn.sigmoid(edges[2])
    gamma_width = jnp.diff(gamma) if causal else jnp.zeros(1)
    return CausePosterior(
        _summarise(_centres(gamma), gamma_width, mass.sum(axis=(1, 2))) if causal else jnp.zeros(3),
        _summarise(
            _centres(t) - _centres(gamma)[:, None],
            jnp.hypot(jnp.diff(t), gamma_width[:, None]),
            mass.sum(axis=2),
        ),
        _summarise(_centres(q), jnp.diff(q), mass.sum(axis=(0, 1))),
        log_evidence,
        jnp.where(used, -logsumexp(inverse, axis=0), 0),
        resolved,
    )


@jax.jit
def fit(data: Effects, mixture: CauseMixture, prior: CausePrior) -> Fit:
    """Both posteriors. The padded length must be a multiple of 64, as every bucket's is."""
    require_float64(data, mixture, prior)
    used = data.weight > 0
    unit = jnp.minimum(ratios.median(data.se_y / jnp.hypot(data.x, data.se_x), used), prior.sigma)
    start = _first_edges(data, prior, unit)
    sharing, causal = (
        _posterior(data, mixture, prior, unit, start, causal=causal) for causal in (False, True)
    )
    status = jnp.where(sharing.resolved & causal.resolved, Status.OK, Status.NOT_CONVERGED)
    status = jnp.where(jnp.isfinite(sharing.elpd.sum() + causal.elpd.sum()), status, Status.SINGULAR)
    status = jnp.where(used.sum() < MINIMUM, Status.TOO_FEW_INSTRUMENTS, status)
    return Fit(jnp.where(used, log_density(data, mixture, 0.0), 0), sharing, causal, status)
