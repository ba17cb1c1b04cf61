"""The robust model's parameters, their weak priors, and the mixture that they stand for.

Variances are in squared z-scores. The priors matter only where the table says little, so that the fit falls
back smoothly to a simple one when there are few instruments. The effect itself has none.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid
from jaxtyping import Array, Bool

from mrjax.kernels.apss.robust.likelihood import RobustMixture, expand, log_density
from mrjax.kernels.apss.robust.sample import RobustSample
from mrjax.kernels.base import Scalar, materialise, select
from mrjax.kernels.numerics.expansion import (
    along_pairs,
    hessian_from,
    log,
    reciprocal,
    rsqrt,
    softplus,
    sqrt,
    table,
)
from mrjax.kernels.numerics.newton import Box, Taylor, Vector

LARGEST_SECOND_SHARE = 0.45
# A second pathway costs this much log-likelihood, besides its priors.
# Without a cost it could mimic any small effect.
SECOND_PATHWAY_COST = 2.25
STEEPEST_SLOPE = 100.0
_LARGEST_FOREGROUND_HERITABILITY = 0.9
# A foreground of one instrument or more costs about this much, so that chance excesses are not taken for one.
_FOREGROUND_COST = 1.5
# The selection is learned on normal effects, so it describes a sparse trait's background less exactly.
# The genetic covariance that the pathways leave unexplained therefore gets a further relative error,
# of this many times the foreground's part of Ω₁₁, as far as its effects dwarf the background's.
_SPARSITY_ERROR = 2.6


class Parameters(NamedTuple):
    """A point's coordinates by name. Shares and odds are among the selected variants, near enough."""

    beta: Any
    foreground: Any
    """The log odds of foreground to background."""
    large: Any
    """The log odds of the larger size of exposure effect, on the main pathway."""
    size: Any
    """The log variance of the smaller exposure effects."""
    size_ratio: Any
    """The log of how many times the larger variance exceeds it."""
    direct: Any
    """The log variance of direct effects on the outcome, where that of exposure effects is 10."""
    wide: Any
    """The log odds of the wide tail."""
    wide_variance: Any
    """The log of its variance."""
    outcome_background: Any
    """log(1 + the polygenic variance of the outcome that the exposure's does not explain)."""
    heritability: Any
    """The log of a correction to the part of Ω₁₁ that the foreground's odds and sizes imply."""
    omega_error: Any
    """With ``overlap_error``, the errors of Ω₁₂ and c₁₂, whitened."""
    overlap_error: Any
    second_slope: Any
    """The inverse hyperbolic sine of the second pathway's slope."""
    second_share: Any
    """Its log odds in the foreground."""
    second_large: Any
    """What it adds to ``large``."""
    second_direct: Any
    """What it adds to ``direct``."""

    def vector(self) -> Vector:
        return jnp.stack([jnp.asarray(value, float) for value in self])


INDEX = Parameters(*range(len(Parameters._fields)))
_NORMAL_PRIORS = Parameters(
    beta=(0, math.inf),
    foreground=(0, math.inf),
    large=(-1.5, 1.5),
    size=(2.0, 1.0),
    size_ratio=(2.0, 1.0),
    direct=(-2.0, 2.0),
    wide=(-3.0, 1.0),
    wide_variance=(2.5, 1.5),
    outcome_background=(0, 0.7),
    heritability=(0, 0.5),
    omega_error=(0, 1.0),
    overlap_error=(0, 1.0),
    second_slope=(0, 3.0),
    second_share=(-3.0, 1.5),
    second_large=(0, 1.0),
    second_direct=(0, 1.5),
)
PRIOR_MEAN, PRIOR_SD = np.array(_NORMAL_PRIORS).T
_OF_SECOND_PATHWAY = np.array(INDEX) >= INDEX.second_slope
_BOUNDS = Parameters(*[(-20.0, 20.0)] * len(INDEX))._replace(
    beta=(-STEEPEST_SLOPE, STEEPEST_SLOPE),
    foreground=(-9.0, 20.0),
    outcome_background=(0.0, 20.0),
    second_share=(-20.0, math.log(LARGEST_SECOND_SHARE / (1 - LARGEST_SECOND_SHARE))),
)
LOWER, UPPER = np.array(_BOUNDS).T


class RobustHypothesis(NamedTuple):
    """Which parts the model has, and which parameters stay where a climb starts."""

    two_pathways: Bool[Array, ""]
    holds_beta: Bool[Array, ""]
    holds_share: Bool[Array, ""]
    """The second pathway's share is held, at any value and without its prior."""
    holds_foreground: Bool[Array, ""]
    r_f: Scalar


def unrestricted(two_pathways: Any) -> RobustHypothesis:
    """With nothing held. r_f then only changes what the slope means, which ``effect`` sees to."""
    no = jnp.array(False)
    return RobustHypothesis(jnp.asarray(two_pathways), no, no, no, jnp.zeros(()))


def box(hypothesis: RobustHypothesis, start: Vector) -> Box:
    index = np.array(INDEX)
    held = (
        (hypothesis.holds_beta & (index == INDEX.beta))
        | (hypothesis.holds_share & (index == INDEX.second_share))
        | (hypothesis.holds_foreground & (index == INDEX.foreground))
        | (~hypothesis.two_pathways & _OF_SECOND_PATHWAY)
    )
    return Box(*select(held, (start, start), (LOWER, UPPER)))


def unexplained_variance(sample: RobustSample) -> Scalar:
    """The prior mean of ``outcome_background``. A typical variant has less than Ω says, as Ω is a mean."""
    xx, xy, yy = sample.omega
    return jnp.log1p(0.7 * jnp.maximum(yy - _explained(xx, xy), 0))


def _explained(xx: Scalar, xy: Scalar) -> Scalar:
    return xy**2 * reciprocal(xx + 0.02)


def _sizes(at: Parameters) -> list[Scalar]:
    return [jnp.exp(at.size), jnp.exp(at.size) * (1 + jnp.exp(at.size_ratio))]


def _direct_variance(log_variance: Scalar, size: Scalar) -> Scalar:
    """Variants with larger effects on one trait have larger ones on others, if not in proportion."""
    return jnp.exp(log_variance) * sqrt(size) * 10**-0.5


def spreads(at: Parameters) -> tuple[Scalar, Scalar]:
    """The main pathway's mean variances of exposure effects and of direct effects, at r_f = 0."""
    sizes, share = _sizes(at), sigmoid(at.large)
    directs = [_direct_variance(at.direct, size) for size in sizes]
    sigma2, tau2 = (small + share * (large - small) for small, large in (sizes, directs))
    return sigma2, tau2 + sigmoid(at.wide) * jnp.exp(at.wide_variance)


def confounded_slope(at: Parameters, r_f: Scalar) -> Scalar:
    """What direct effects add to the main pathway's slope, if they correlate at r_f with the exposure's."""
    sigma2, tau2 = spreads(at)
    return r_f * rsqrt(1 - r_f**2) * sqrt(tau2) * rsqrt(sigma2)


def effect(point: Vector, r_f: Scalar) -> Scalar:
    """β at a maximum where it was free. The data fix only the slope, so r_f shifts β by a closed form."""
    return point[INDEX.beta] - confounded_slope(Parameters(*point), r_f)


def mixture_of(at: Parameters, sample: RobustSample, hypothesis: RobustHypothesis) -> RobustMixture:
    return _tables(_entries(at, sample, hypothesis))


def _tables(entries: Any) -> RobustMixture:
    return RobustMixture(table(entries.classes), table(entries.sizes), entries.rest)


def _entries(at: Parameters, sample: RobustSample, hypothesis: RobustHypothesis) -> RobustMixture:
    """The mixture, with lists of numbers for its tables."""
    sizes, (omega_xx, omega_xy, _), grown = _sizes(at), sample.omega, jnp.exp(at.second_slope)
    slopes = at.beta + confounded_slope(at, hypothesis.r_f), (grown - reciprocal(grown)) / 2

    def log_passing(size: Scalar | float) -> Scalar:
        """About the log chance of passing the threshold, which turns selected shares into odds before it."""
        z = sample.z_threshold * rsqrt(sample.noise + omega_xx + size)
        return -(z**2) / 2 - log(1 + z)

    to_prior = [at.foreground + log_passing(0.0) - log_passing(size) for size in sizes]
    share = jnp.where(hypothesis.two_pathways, at.second_share, -60.0)
    log_odds = []
    for pathway, large in [(jnp.zeros(()), at.large), (share, at.large + at.second_large)]:
        small = pathway - softplus(share) - softplus(large)
        log_odds.append([small + to_prior[0], small + large + to_prior[1]])
    # The odds themselves underflow beyond a very strict threshold, so these are relative to the largest.
    main, second = ([jnp.exp(value - to_prior[0]) for value in row] for row in log_odds)

    # Ω is a mean over all variants, the foreground's included. The polygenic covariance is what is left.
    variances = [odds[0] * sizes[0] + odds[1] * sizes[1] for odds in (main, second)]
    implied = jnp.exp(at.heritability) * sum(variances) * reciprocal(sum(main + second))
    implied *= sigmoid(to_prior[0] + log(sum(main + second)))
    limit = _LARGEST_FOREGROUND_HERITABILITY
    removed = -limit * omega_xx * jnp.expm1(-implied * reciprocal(limit * omega_xx + 1e-3))
    mean_slope = slopes[0] + variances[1] * reciprocal(sum(variances)) * (slopes[1] - slopes[0])
    (omega_sd, _), (shared_sd, overlap_sd) = sample.uncertainty
    sparsity = (
        removed * sizes[1] * reciprocal((omega_xx + 1e-3) * (sizes[1] + 10 * (sample.noise + omega_xx)))
    )
    misfit = _SPARSITY_ERROR * sparsity * (omega_xy - mean_slope * omega_xx)
    omega_error = at.omega_error * sqrt(omega_sd**2 + misfit**2 + 1e-20)
    overlap_error = shared_sd * at.omega_error + overlap_sd * at.overlap_error
    g_xx, g_xy = omega_xx - removed, omega_xy + omega_error - removed * mean_slope
    g_yy = _explained(g_xx, g_xy) + jnp.expm1(at.outcome_background)

    shared = [at.wide, jnp.exp(at.wide_variance), g_xx, g_xy, g_yy]
    directs = at.direct, at.direct + at.second_direct
    classes = [[0.0, 0.0, overlap_error, 0.0, *shared]] + [
        [odds, size, slope * size + overlap_error, slope**2 * size + _direct_variance(direct, size), *shared]
        for row, slope, direct in zip(log_odds, slopes, directs, strict=True)
        for odds, size in zip(row, sizes, strict=True)
    ]
    by_size = [[0.0, 0.0, g_xx]] + [
        [one + softplus(other - one), size, g_xx] for one, other, size in zip(*log_odds, sizes, strict=True)
    ]
    rest = _log_prior(at, sample, hypothesis) - sample.weights.variants.sum() * softplus(at.wide)
    return RobustMixture._make((classes, by_size, rest))


def _log_prior(at: Parameters, sample: RobustSample, hypothesis: RobustHypothesis) -> Scalar:
    """With the costs of a foreground and of a second pathway. It is 0 at its highest."""
    means = Parameters(*PRIOR_MEAN)._replace(outcome_background=unexplained_variance(sample))
    terms = Parameters(
        *(((value - mean) / sd) ** 2 / 2 for value, mean, sd in zip(at, means, PRIOR_SD, strict=True))
    )
    terms = terms._replace(
        foreground=_FOREGROUND_COST * sigmoid(at.foreground + jnp.log(2 * sample.weights.variants.sum()))
        + softplus(at.foreground - 2) / 4,
        second_share=jnp.where(hypothesis.holds_share, 0, terms.second_share + SECOND_PATHWAY_COST),
    )
    return -sum(terms[: INDEX.second_slope]) - hypothesis.two_pathways * sum(terms[INDEX.second_slope :])


def penalised_likelihood(point: Vector, sample: RobustSample, hypothesis: RobustHypothesis) -> Scalar:
    """What a fit maximises, less ``sample.constant``."""
    return log_density(sample, mixture_of(Parameters(*point), sample, hypothesis))


def objective(point: Vector, sample: RobustSample, hypothesis: RobustHypothesis) -> Taylor:
    """``penalised_likelihood`` to second order. JAX differentiates only the small map to the mixture."""
    entries, slopes, curvatures = along_pairs(lambda at: _entries(Parameters(*at), sample, hypothesis), point)
    mixture, jacobian = jax.tree.map(materialise, (_tables(entries), _tables(slopes)))
    value, gradient, hessian = expand(sample, mixture, jacobian)
    slope = sum(map(lambda by, leaf: jnp.tensordot(by, leaf, by.ndim), gradient, jacobian), jnp.zeros(()))
    weights = [weight for leaf in gradient for weight in leaf.ravel()]
    curvature = materialise(sum(map(jnp.multiply, weights, jax.tree.leaves(curvatures)), jnp.zeros(())))
    return Taylor(value, slope, hessian + hessian_from(curvature, len(point)))
