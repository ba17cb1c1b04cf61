"""All the searches of a fit, as the stages of one loop, so that the solver is compiled once.

β is first free, then 0, and then σ is 0. Each starts from the best before it, and if a narrower model ends
higher, β is freed again from there. Each end of the interval is then found by following the nearest maximum,
and on a rough surface is checked from every start.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.apss.coordinates import Hypothesis
from mrjax.kernels.apss.estimate import PointEstimate, estimate_at
from mrjax.kernels.apss.interval import Bracket, excess, first_bracket, narrowed
from mrjax.kernels.apss.likelihood import Sample
from mrjax.kernels.apss.search import Found, search, starting_mixtures
from mrjax.kernels.apss.solvers import Solver, by_newton, by_newton_briefly
from mrjax.kernels.base import Scalar, select
from mrjax.kernels.numerics import newton
from mrjax.kernels.numerics.newton import Maximum, Vector

_FREE, _NULL, _SILENT, _FREED, _LOWER, _LOWER_CHECK, _UPPER, _UPPER_CHECK = _STAGES = range(8)
_MAX_TRIALS = 60


class Held(NamedTuple):
    """A maximum with β held at ``point[2]``. ``slope`` is the profile likelihood's there."""

    point: Vector
    value: Scalar
    slope: Scalar
    converged: Bool[Array, ""]


class Solutions(NamedTuple):
    free: Maximum
    estimate: PointEstimate
    held: Held
    """Stacked: β = 0, σ = 0, and the last trial at each end."""
    ends: Float[Array, "2"]
    rough: Bool[Array, ""]
    steps: Int[Array, ""]


class _Progress(NamedTuple):
    free: Maximum
    start: Vector
    """The highest mixture so far."""
    heights: Float[Array, "stages"]
    rough: Bool[Array, ""]
    estimate: PointEstimate
    last: "_Trials"
    steps: Int[Array, ""]


class _Trials(NamedTuple):
    """A stage's searches: one, except at an end of the interval."""

    found: Found
    bracket: Bracket
    made: Int[Array, ""]
    settled: Bool[Array, ""]


def solve(
    solver: Solver,
    sample: Sample,
    r_f: Scalar,
    cov: Float[Array, "6 6"] | None,
    *,
    interval: bool,
    thorough: bool,
) -> Solutions:
    """Unless ``thorough``, climbs are short, and a surface that proves rough is not searched further."""
    starts = starting_mixtures(sample)
    at_ends = by_newton if thorough else by_newton_briefly
    nested = at_ends if solver is by_newton else solver

    def estimate_of(progress: _Progress) -> PointEstimate:
        return estimate_at(sample, progress.free.point, progress.free.taylor, r_f, cov)

    def run(progress: _Progress, stage: Array) -> tuple[_Progress, tuple[Held, Scalar]]:
        estimate = jax.lax.cond(stage == _LOWER, estimate_of, lambda progress: progress.estimate, progress)
        free, at_end = (stage == _FREE) | (stage == _FREED), stage >= _LOWER
        checking, side = at_end & (stage % 2 == 1), jnp.where(stage < _UPPER, -1.0, 1.0)
        top, (null, silent) = progress.free.taylor.value, progress.heights[_NULL:_FREED]

        def climb(sample: Sample, hypothesis: Hypothesis, start: Vector) -> Maximum:
            if nested is at_ends:
                return nested(sample, hypothesis, start)
            return jax.lax.cond(at_end, at_ends, nested, sample, hypothesis, start)

        def attempt(trials: _Trials) -> _Trials:
            beta = jnp.where(at_end, estimate.beta + side * trials.bracket.trial, 0)
            hypothesis = Hypothesis(free, stage == _SILENT, beta, r_f)
            least, rough = jnp.where(stage < _FREED, 2, 1), progress.rough & (checking | (stage < _FREED))
            found = search(climb, sample, hypothesis, starts, trials.found.mixture, least, rough, thorough)
            value, gradient, _ = found.maximum.taylor
            bracket, settled = narrowed(trials.bracket, estimate, top - value, side * gradient[2])
            return _Trials(found, bracket, trials.made + 1, settled | ~at_end)

        # σ = 0 is allowed at every β, so the interval is bounded on both sides or on neither.
        sought = interval & (excess(estimate, top - silent) > 0) & (thorough | ~progress.rough)
        due = (sought | ~at_end) & (progress.rough | ~(checking | (stage == _FREED)))
        fresh = first_bracket(estimate, top - jnp.maximum(null, silent), side)
        last = progress.last
        first = _Trials(
            last.found._replace(mixture=jnp.where(checking, last.found.mixture, progress.start)),
            fresh._replace(trial=jnp.where(checking, last.bracket.trial, fresh.trial)),
            jnp.array(0),
            ~due & (last.settled | ~checking),
        )
        last = jax.lax.while_loop(lambda now: due & ~now.settled & (now.made < _MAX_TRIALS), attempt, first)

        found, counts = last.found, due & ~at_end
        point, (value, gradient, _), converged, _ = found.maximum
        highest = counts & (value >= progress.heights.max())
        progress = _Progress(
            select(counts & free & (value > top + 1e-8), found.maximum, progress.free),
            jnp.where(highest, found.mixture, progress.start),
            jnp.where(counts & (stage == np.array(_STAGES)), value, progress.heights),
            progress.rough | (counts & found.rough) | (highest & (stage > _FREE)),
            estimate,
            last,
            progress.steps + counts * found.steps,
        )
        held = Held(point, value, gradient[2], last.settled & converged)
        return progress, (held, estimate.beta + side * last.bracket.trial)

    zero, no, none = jnp.zeros(()), jnp.array(False), jnp.array(0)
    nowhere = newton.unvisited(jnp.zeros(4))
    idle = _Trials(Found(nowhere, starts[0], no, none, none), Bracket(zero, zero, zero), none, no)
    heights = jnp.full(len(_STAGES), -jnp.inf)
    first = _Progress(nowhere, starts[0], heights, no, PointEstimate(zero, zero, zero), idle, none)
    done, record = jax.lax.scan(run, first, jnp.array(_STAGES))
    held, ends = record
    held = jax.tree.map(lambda leaf: leaf[np.array([_NULL, _SILENT, _LOWER_CHECK, _UPPER_CHECK])], held)
    return Solutions(done.free, done.estimate, held, ends[_LOWER_CHECK::2], done.rough, done.steps)
