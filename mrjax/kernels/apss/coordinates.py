"""Coordinates in which the likelihood is easy to climb and its boundaries are plain bounds.

With β free, F is any covariance, and the point is (log π, asinh σ, asinh(F_xy/σ), log1p τ²) at r_f = 0.
With β held it is (log π, log1p w(σ), β, log1p w(τ)), where w(s) = s² + |r_f|·s. The likelihood has a
finite, non-zero slope in w at 0, so a solver neither sticks there (as in s) nor sees a cusp (as in s²).
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from mrjax.kernels.apss.likelihood import Mixture, Sample, expand
from mrjax.kernels.base import Scalar, select
from mrjax.kernels.numerics.newton import Box, Taylor, Vector

MIN_SHARE = 1e-4
_LARGEST = 40.0
_SHARE, _SIGMA, _THIRD, _TAU = np.eye(4, dtype=bool)


class Hypothesis(NamedTuple):
    """β is ``free`` or held at ``beta``; ``silent`` also holds σ at 0, which leaves β without meaning."""

    free: Bool[Array, ""]
    silent: Bool[Array, ""]
    beta: Scalar
    r_f: Scalar


FREE = Hypothesis(True, False, 0.0, 0.0)  # type: ignore[arg-type]


def box(hypothesis: Hypothesis) -> Box:
    free, silent, beta, _ = hypothesis
    lower = [math.log(MIN_SHARE), jnp.where(free, -_LARGEST, 0), jnp.where(free, -_LARGEST, beta), 0]
    upper = [
        math.log1p(-MIN_SHARE),
        jnp.where(silent, 0, _LARGEST),
        jnp.where(free, _LARGEST, beta),
        _LARGEST,
    ]
    return Box(jnp.array(lower), jnp.array(upper))


class _Spreads(NamedTuple):
    """For each coordinate, the standard deviation that it stands for and that one's square.

    Each is a list of the value and its first two derivatives.
    """

    root: list[Vector]
    square: list[Vector]


def _spreads(point: Vector, hypothesis: Hypothesis) -> _Spreads:
    free, r_f = hypothesis.free, jnp.where(hypothesis.free, 0, jnp.abs(hypothesis.r_f))
    grown = jnp.exp(jnp.where(free | ~_THIRD, point, 0))
    w, sinh, cosh = grown - 1, (grown - 1 / grown) / 2, (grown + 1 / grown) / 2
    radical = jnp.sqrt(r_f**2 + 4 * jnp.where(w > 0, w, 0) + 1e-60)
    slope = grown / radical
    root = [2 * w / (r_f + radical), slope, slope - 2 * slope * slope / radical]
    square = [term - r_f * part for term, part in zip([w, grown, grown], root, strict=True)]
    signed = [sinh, cosh, sinh], [sinh**2, 2 * sinh * cosh, 2 * (cosh**2 + sinh**2)]
    return _Spreads(*select(free & (_SIGMA | _THIRD), signed, (root, square)))


def mixture_at(point: Vector, hypothesis: Hypothesis) -> Mixture:
    free = hypothesis.free
    (root, *_), (square, *_) = _spreads(point, hypothesis)
    beta, r_f = jnp.where(free, 0, point[2]), jnp.where(free, 1, hypothesis.r_f)
    cross = r_f * root[1] * jnp.where(free, root[2], root[3])
    yy = beta**2 * square[1] + 2 * beta * cross + square[2] + square[3]
    return Mixture(jnp.exp(point[0]), square[1], beta * square[1] + cross, yy)


def point_near(mixture: Mixture, hypothesis: Hypothesis) -> Vector:
    """The mixture's coordinates if the hypothesis allows it, and otherwise those of a similar mixture."""
    share, xx, xy, yy = mixture
    beta, r_f = hypothesis.beta, jnp.abs(hypothesis.r_f)
    sigma = jnp.sqrt(jnp.maximum(xx, 1e-300))
    free = [jnp.arcsinh(sigma), jnp.arcsinh(xy / sigma), jnp.log1p(jnp.maximum(yy - (xy / sigma) ** 2, 0))]

    # Far from the mixture's own slope, keep F's size, not its variance of x.
    sigma2 = jnp.clip(xx, 0, (xx + yy) / ((1 + beta**2) * (1 - r_f**2)))
    tau2 = jnp.clip(yy - 2 * beta * xy + beta**2 * xx, 0, yy / (1 - r_f**2))
    held = [jnp.log1p(sigma2 + r_f * jnp.sqrt(sigma2)), beta, jnp.log1p(tau2 + r_f * jnp.sqrt(tau2))]
    rest = jnp.where(hypothesis.free, jnp.array(free), jnp.array(held))
    return jnp.clip(jnp.append(jnp.log(share), rest), *box(hypothesis))


def objective(point: Vector, sample: Sample, hypothesis: Hypothesis) -> Taylor:
    """The likelihood's expansion in these coordinates. The Hessian leaves out the curvature along a held β.

    The chain rule is written out, since its automatic form takes longer to compile than the likelihood.
    """
    free, mixture = hypothesis.free, mixture_at(point, hypothesis)
    value, gradient, hessian = expand(sample, mixture)
    root, square = _spreads(point, hypothesis)
    beta, r_f = jnp.where(free, 0, point[2]), jnp.where(free, 1, hypothesis.r_f)
    partner = jnp.where(free, _THIRD, _TAU)
    other = r_f * (_SIGMA * jnp.where(free, root[0][2], root[0][3]) + partner * root[0][1])

    def derivatives(order: int) -> Array:
        """Of the mixture's four numbers, along each coordinate alone."""
        xx, cross, rest = _SIGMA * square[order], other * root[order], (_THIRD * free + _TAU) * square[order]
        along_beta = _THIRD * ~jnp.asarray(free)
        xy = beta * xx + cross + along_beta * mixture.xx
        yy = beta**2 * xx + 2 * beta * cross + rest + along_beta * 2 * mixture.xy
        return jnp.stack([_SHARE * mixture.share, xx, xy, yy])

    first, mixed = derivatives(1), jnp.outer(_SIGMA * root[1], partner * root[1])
    curvature = jnp.diag(_product(gradient, derivatives(2))) + r_f * (
        gradient[2] + 2 * beta * gradient[3]
    ) * (mixed + mixed.T)
    return Taylor(value, _product(gradient, first), _product(_product(first.T, hessian), first) + curvature)


def _product(left: Array, right: Array) -> Array:
    """``left @ right``, written out, since a call of the library takes longer than these few terms."""
    return sum((left[..., index, None] * row for index, row in enumerate(right)), jnp.zeros(()))
