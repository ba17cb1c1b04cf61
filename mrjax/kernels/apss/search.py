"""The highest maximum under a hypothesis. A faint foreground leaves several, and needs more starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.apss.coordinates import Hypothesis, mixture_at, point_near
from mrjax.kernels.apss.likelihood import Mixture, Sample
from mrjax.kernels.apss.solvers import Solver
from mrjax.kernels.base import select, sums
from mrjax.kernels.numerics import newton
from mrjax.kernels.numerics.newton import Vector

# A foreground is clear when it gains this much log-likelihood and holds this many variants.
_CLEAR_GAIN, _CLEAR_VARIANTS = 25.0, 15.0
_SAME_HEIGHT = 1e-6
_DIRECTIONS = 6
# With σ = 0 slopes mean nothing, so the starts before the fan suffice.
_SILENT_STARTS = 4


class Found(NamedTuple):
    """The best maximum so far. ``rough`` says that the surface may hold others."""

    maximum: newton.Maximum
    mixture: Vector
    rough: Bool[Array, ""]
    starts: Int[Array, ""]
    steps: Int[Array, ""]


def starting_mixtures(sample: Sample) -> Float[Array, "starts 4"]:
    """A common foreground, a rare one, and narrow ones along the outlying variants and a fan of slopes."""
    x, y, weight = sample.x, sample.y, sample.weight
    beyond = jnp.maximum(x * x - 2 * sample.shares.chance.cut, 0)
    distance = jnp.where(weight > 0, beyond / sample.xx + y * y / sample.yy, 0) + 1e-6
    rare = jnp.minimum(2 / weight.sum(), 0.3)
    outlying = (distance / distance.max()) ** 2 * weight
    emphasis = jnp.stack([weight, outlying, weight, outlying**32])
    total, *products = sums([emphasis, emphasis * x * x, emphasis * x * y, emphasis * y * y])
    moments = jnp.stack(products, axis=1) * (np.array([0.4, 0.7, 0.05, 1.0]) / total)[:, None]
    angles = np.pi * (np.arange(2 * _DIRECTIONS) + 0.5) / (2 * _DIRECTIONS)
    lines = np.stack([np.cos(angles) ** 2, np.cos(angles) * np.sin(angles), np.sin(angles) ** 2], axis=1)
    shares = np.array([0.4, 0.05, 0.95, 0] + [0.9] * _DIRECTIONS + [0] * _DIRECTIONS)
    spreads = jnp.vstack([moments, np.vstack([0.3 * lines[::2], 8 * lines[1::2]])])
    return jnp.column_stack([jnp.where(shares > 0, shares, rare), spreads])


def search(
    solver: Solver,
    sample: Sample,
    hypothesis: Hypothesis,
    starts: Float[Array, "starts 4"],
    first: Vector,
    least: Int[Array, ""],
    rough: Bool[Array, ""],
    thorough: bool,
) -> Found:
    """Climb from ``first``, then from the other ``starts``: ``least`` in all, or all on a rough surface.

    It proves rough if two climbs end at different heights, or if a free β finds only a faint foreground.
    With β held and r_f not 0, a valley can part τ = 0 from larger τ, so one last climb starts across it.
    """

    two_sided = (hypothesis.r_f != 0) & ~hypothesis.free & ~hypothesis.silent

    def regular(found: Found) -> Int[Array, ""]:
        every = jnp.where(hypothesis.silent, _SILENT_STARTS, len(starts) + 1)
        return jnp.where(found.rough & thorough, every, least)

    def unfinished(found: Found) -> Bool[Array, ""]:
        return found.starts < regular(found) + two_sided

    def climb(found: Found) -> Found:
        # The first start comes again last, unless ``first`` took its place.
        start = Mixture(*jnp.where(found.starts == 0, first, starts[found.starts % len(starts)]))
        crossing, best = found.starts == regular(found), found.maximum.point
        point = jnp.where(crossing, best.at[3].set(best[3] == 0), point_near(start, hypothesis))
        maximum = solver(sample, hypothesis, point)
        mixture = mixture_at(maximum.point, hypothesis)
        rise = maximum.taylor.value - found.maximum.taylor.value
        faint = (maximum.taylor.value < _CLEAR_GAIN) | (mixture.share * sample.weight.sum() < _CLEAR_VARIANTS)
        differs = (found.starts > 0) & ~crossing & (jnp.abs(rise) > _SAME_HEIGHT)
        rough = (
            found.rough
            | (faint & hypothesis.free)
            | (~hypothesis.silent & (differs | ~(maximum.converged | crossing)))
        )
        # Between equal heights, prefer a climb that converged.
        better = rise > 1e-8 * (1 * found.maximum.converged - 1 * maximum.converged)
        kept = select(better, (maximum, jnp.array(mixture)), (found.maximum, found.mixture))
        return Found(*kept, rough, found.starts + 1, found.steps + maximum.steps)

    first_state = Found(newton.unvisited(jnp.zeros(4)), first, rough, jnp.array(0, int), jnp.array(0, int))
    return jax.lax.while_loop(unfinished, climb, first_state)
