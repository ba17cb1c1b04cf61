"""All the climbs of a robust fit, as the stages of one loop, so that the solver is compiled once.

The likelihood has several local maxima, called modes here: one pathway, a second on either side of it, and
the two exchanged. The highest gives the estimate, and the highest with β = 0 the test. The interval spans
the profile intervals of all modes that are high enough. Last comes the search for the breakdown share.

Each stage is a function from the climbs so far to a ``Task``, which is skipped unless it is ``due``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid
from jaxtyping import Array, Bool, Int

from mrjax.kernels.apss.estimate import PointEstimate
from mrjax.kernels.apss.interval import Bracket, narrowed
from mrjax.kernels.apss.robust import starts
from mrjax.kernels.apss.robust.likelihood import SECOND, densities
from mrjax.kernels.apss.robust.parameters import (
    INDEX,
    LARGEST_SECOND_SHARE,
    LOWER,
    SECOND_PATHWAY_COST,
    STEEPEST_SLOPE,
    UPPER,
    Parameters,
    RobustHypothesis,
    box,
    confounded_slope,
    effect,
    mixture_of,
)
from mrjax.kernels.apss.robust.sample import RobustSample, Weights
from mrjax.kernels.apss.robust.solvers import Solver, by_newton
from mrjax.kernels.base import Scalar, select, sums
from mrjax.kernels.numerics import newton
from mrjax.kernels.numerics.newton import Maximum, Vector
from mrjax.normal import Z95

# The drop in log-likelihood at the ends of an interval.
DROP = Z95**2 / 2
ONE, NULL_ONE, NO_FOREGROUND, TWO, OTHER_SIDE, EXCHANGED, NULL_TWO, NULL_KEPT, FREED = range(9)
MODES, NULLS = np.array([ONE, TWO, OTHER_SIDE, EXCHANGED, FREED]), np.array([NULL_ONE, NULL_TWO, NULL_KEPT])
_FOLLOWED_MODES = 3
ENDS = FREED + 1 + np.arange(2 * _FOLLOWED_MODES).reshape(-1, 2)
WITHOUT_SECOND, BREAKDOWN = ENDS.max() + 1, ENDS.max() + 2
_MAX_TRIALS = 25
# A rival that is likely to end this far below the best is not climbed.
_HOPELESS = 12.0


class Climb(NamedTuple):
    """Where a stage ended. A stage that was not due has a value of −∞."""

    maximum: Maximum
    two_pathways: Bool[Array, ""]
    beta: Scalar
    se: Scalar
    direction: Vector
    """How the maximum moves per unit of β."""
    distance: Scalar
    """Where a search along the profile ended."""
    classes: Array
    """The mixture at the maximum."""

    @property
    def value(self) -> Array:
        return self.maximum.taylor.value

    def __call__(self, stage: Any) -> "Climb":
        """One of a stack of climbs."""
        return jax.tree.map(lambda leaf: leaf[stage], self)

    def best(self, stages: np.ndarray) -> "Climb":
        return self(jnp.asarray(stages)[jnp.argmax(self.value[stages])])


class Profile(NamedTuple):
    """A search for where the profile likelihood falls to ``floor``, at some distance from a ``peak``."""

    sought: Bool[Array, ""]
    peak: Scalar
    floor: Scalar
    beta: Scalar
    side: Scalar
    """−1 or 1 along β, and 0 along the share of instruments that keep a slope of zero."""
    direction: Vector
    bracket: Bracket


class Task(NamedTuple):
    due: Bool[Array, ""]
    start: Vector
    hypothesis: RobustHypothesis
    weights: Weights
    profile: Profile


def rank_modes(done: Climb) -> tuple[Int[Array, "modes"], Bool[Array, "modes"]]:
    """The stages that found the modes, highest first, and which of them are distinct and within ``DROP``."""
    values, betas = done.value[MODES], done.beta[MODES]
    same = (jnp.abs(values[:, None] - values) < 1e-4) & ~(
        jnp.abs(betas[:, None] - betas) > done.se[MODES] / 10
    )
    repeated = jnp.triu(same, 1).any(axis=0)
    values = jnp.where(repeated, -jnp.inf, values)
    order = jnp.argsort(-values)
    return jnp.asarray(MODES)[order], values[order] > values.max() - DROP


def is_bounded(done: Climb) -> Bool[Array, ""]:
    """Without a foreground any β fits, so the interval is the whole line unless that can be rejected."""
    return done.value[MODES].max() - done.value[NO_FOREGROUND] > DROP


class _Planner(NamedTuple):
    """The stages, as functions of the stack of climbs that are ``done``."""

    sample: RobustSample
    r_f: Scalar

    def task(self, start: Vector, due: Any = True, *, two: Any = False, beta: Any = None) -> Task:
        """A climb with β free, or held at ``beta``."""
        no, zero, held = jnp.array(False), jnp.zeros(()), beta is not None
        hypothesis = RobustHypothesis(jnp.asarray(two), jnp.array(held), no, no, self.r_f if held else zero)
        idle = Profile(no, zero, zero, zero, zero, jnp.zeros_like(start), Bracket(zero, zero, zero))
        start = jnp.clip(start.at[INDEX.beta].set(beta) if held else start, LOWER, UPPER)
        return Task(jnp.asarray(due), start, hypothesis, self.sample.weights, idle)

    def one(self, done: Climb, *_: Any) -> Task:
        return self.task(starts.first_start(self.sample))

    def null_one(self, done: Climb, *_: Any) -> Task:
        return self.task(done(ONE).maximum.point, beta=0.0)

    def no_foreground(self, done: Climb, *_: Any) -> Task:
        """Not needed if some exposure effects are far too large for the background."""
        sample = self.sample
        beyond = sample.x**2 - sample.z_threshold**2 * sample.xx / sample.noise
        surprise = beyond / (2 * (sample.xx + sample.ld_score * sample.omega[0]))
        clear = sums(sample.weights.variants * jnp.maximum(surprise - 10, 0)) > 40
        start = done(NULL_ONE).maximum.point.at[INDEX.foreground].set(LOWER[INDEX.foreground])
        task = self.task(start, ~clear, beta=0.0)
        return task._replace(hypothesis=task.hypothesis._replace(holds_foreground=jnp.array(True)))

    def with_second(self, done: Climb, stage: Array, candidates: Array) -> Task:
        clear = done.value[TWO] > done.value[ONE] + _HOPELESS
        free = self.task(candidates[0, 1 * (stage == OTHER_SIDE)], ~clear, two=True)
        return select(stage == NULL_TWO, self.task(candidates[1, 0], two=True, beta=0.0), free)

    def exchanged(self, done: Climb, *_: Any) -> Task:
        """Not needed if so many instruments follow the main pathway that it cannot be the minority."""
        best = done.best(np.array([TWO, OTHER_SIDE]))
        at = Parameters(*best.maximum.point)
        share, count = sigmoid(at.second_share), self.sample.weights.variants.sum() * sigmoid(at.foreground)
        # Only a part of the foreground is strong enough to show which pathway it is on.
        loss = count / 4 * 2 * (1 - LARGEST_SECOND_SHARE - share) ** 2
        due = (best.value > done.value[ONE] - DROP) & (loss < _HOPELESS)
        return self.task(starts.exchanged(best.maximum.point), due, two=True)

    def null_kept(self, done: Climb, *_: Any) -> Task:
        """The null with the second pathway of the mode nearest to it, if the last climb found another."""
        modes = done(np.array([TWO, OTHER_SIDE, EXCHANGED]))
        best = modes(jnp.argmax(modes.value - jnp.nan_to_num(modes.beta / modes.se, nan=0.0) ** 2 / 2))
        useful = best.value > done.value[ONE] - SECOND_PATHWAY_COST + 0.5
        return self.task(best.maximum.point, useful & _differ(best, done(NULL_TWO)), two=True, beta=0.0)

    def freed(self, done: Climb, *_: Any) -> Task:
        """β is freed again from the best null, in case that lies on the slope of another mode."""
        null, top = done.best(NULLS), done.best(MODES)
        other = null.two_pathways & (~top.two_pathways | _differ(null, top))
        point = null.maximum.point
        start = point.at[INDEX.beta].set(confounded_slope(Parameters(*point), self.r_f))
        return self.task(start, null.value > top.value - other * 2 * DROP, two=null.two_pathways)

    def end(self, done: Climb, stage: Array, _: Any) -> Task:
        """One end of one mode's interval. The test has placed 0 inside or outside, and this must agree."""
        rank, upper = jnp.divmod(stage - ENDS[0, 0], 2)
        (stages, high), side = rank_modes(done), 2.0 * upper - 1
        mode, null, floor = done(stages[rank]), done.best(NULLS), done.value[MODES].max() - DROP
        towards_zero, gap = side * mode.beta < 0, jnp.abs(mode.beta)
        from_null = towards_zero & (null.value >= floor) & (rank == 0)
        inside, outside = from_null * gap, jnp.where(towards_zero & (null.value < floor), gap, jnp.inf)
        guess = jnp.clip(jnp.nan_to_num(jnp.sqrt(2 * (mode.value - floor)) * mode.se, nan=0.1), 1e-6, 10)
        trial = jnp.where(guess < outside, jnp.maximum(guess, 1.05 * inside), 0.95 * outside)
        origin = select(from_null, null._replace(beta=jnp.zeros(())), mode)
        task = self.task(
            origin.maximum.point, high[rank] & is_bounded(done), two=origin.two_pathways, beta=origin.beta
        )
        bracket = Bracket(trial, inside, outside)
        return task._replace(
            profile=Profile(task.due, mode.value, floor, mode.beta, side, mode.direction, bracket)
        )

    def without_second(self, done: Climb, stage: Array, _: Any) -> Task:
        """The breakdown share concerns the main pathway, so the second's instruments are weighted out.

        One pathway is fitted to the rest. Then β is 0, and ever fewer of them get a slope of their own.
        """
        top, sample = done.best(MODES), self.sample
        second = densities(sample, top.classes).posterior[SECOND].sum(axis=0)
        weights = Weights.of(sample.weights.variants * (1 - second), sample.grid)
        significant = is_bounded(done) & (done.value[NULLS].max() < top.value - DROP)
        refit = self.task(top.maximum.point, significant & top.two_pathways)

        one = select(top.two_pathways, done(WITHOUT_SECOND), top)
        z = jnp.abs(one.beta) / one.se
        trial = jnp.clip(jnp.nan_to_num(1.6 * z**-0.8, nan=0.5), 0.03, 0.8)
        slope = one.maximum.point[INDEX.beta] + one.beta * trial / (2 - 2 * trial)
        start = Parameters(*one.maximum.point)._replace(
            second_slope=jnp.arcsinh(slope), second_large=0.0, second_direct=0.0
        )
        search = self.task(start.vector(), significant, two=True, beta=0.0)
        bracket = Bracket(trial, jnp.zeros(()), jnp.ones(()) - 1e-4)
        search = search._replace(
            hypothesis=search.hypothesis._replace(holds_share=jnp.array(True)),
            profile=search.profile._replace(
                sought=significant, peak=one.value, floor=one.value - DROP, bracket=bracket
            ),
        )
        return select(stage == BREAKDOWN, search, refit)._replace(weights=weights)


def _differ(one: Climb, other: Climb) -> Bool[Array, ""]:
    return jnp.abs(one.maximum.point - other.maximum.point)[INDEX.second_slope] > 0.1


def solve(solver: Solver, sample: RobustSample, r_f: Scalar, *, interval: bool) -> Climb:
    """Every stage's climb, stacked. The searches along profiles use Newton's method whatever the solver."""
    planner, size = _Planner(sample, r_f), len(INDEX)
    plans: list[Callable[..., Task]] = [planner.one, planner.null_one, planner.no_foreground]
    plans += [planner.with_second] * 2 + [
        planner.exchanged,
        planner.with_second,
        planner.null_kept,
        planner.freed,
    ]
    plans += [planner.end] * ENDS.size * interval + [planner.without_second] * 2 * interval
    distinct = list({plan.__name__: plan for plan in plans}.values())
    choice = np.array([[plan.__name__ for plan in distinct].index(plan.__name__) for plan in plans])

    def second_pathways(done: Climb, _: Array) -> Array:
        one = done(ONE)
        slopes = one.maximum.point[INDEX.beta], confounded_slope(Parameters(*one.maximum.point), r_f)
        search = partial(starts.with_second_pathway, sample, one.maximum.point, one.classes)
        return jax.lax.map(search, jnp.stack(slopes))

    def run(state: tuple[Climb, Array], step: Any) -> tuple[tuple[Climb, Array], None]:
        (done, candidates), (stage, plan) = state, step
        candidates = jax.lax.cond(stage == TWO, second_pathways, lambda _, kept: kept, done, candidates)
        task = jax.lax.switch(plan, distinct, done, stage, candidates)
        climb = by_newton if solver is by_newton else partial(jax.lax.cond, stage > FREED, by_newton, solver)
        found = _carry_out(task, sample._replace(weights=task.weights), climb, r_f)
        return (jax.tree.map(lambda stack, leaf: stack.at[stage].set(leaf), done, found), candidates), None

    zero = jnp.zeros(())
    nothing = Climb(
        newton.unvisited(jnp.zeros(size)),
        jnp.array(False),
        zero,
        zero,
        jnp.zeros(size),
        zero,
        jnp.zeros((5, 9)),
    )
    done = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (BREAKDOWN + 1, *leaf.shape)), nothing)
    return jax.lax.scan(run, (done, jnp.zeros((2, 2, size))), (np.arange(len(plans)), choice))[0][0]


def _carry_out(task: Task, sample: RobustSample, climb: Solver, r_f: Scalar) -> Climb:
    """One climb, or one at each trial of a search along a profile."""
    profile, hypothesis = task.profile, task.hypothesis
    reach = PointEstimate(profile.beta, jnp.zeros(()), jnp.sqrt((profile.peak - profile.floor) / DROP))
    State = tuple[Maximum, Bracket, Array, Array]

    def attempt(state: State) -> State:
        last, bracket, trials, _ = state
        distance, along_share = bracket.trial, hypothesis.holds_share
        beta = jnp.clip(profile.beta + profile.side * distance, -STEEPEST_SLOPE, STEEPEST_SLOPE)
        step = profile.direction * (beta - last.point[INDEX.beta])
        moved = (
            (last.point + jnp.nan_to_num(step) / jnp.maximum(1, jnp.abs(step).max())).at[INDEX.beta].set(beta)
        )
        start = jnp.where(profile.sought, jnp.clip(moved, LOWER, UPPER), last.point)
        start = jnp.where(along_share, start.at[INDEX.second_share].set(jnp.log(1 / distance - 1)), start)
        found = climb(sample, hypothesis, start)

        value, gradient, _ = found.taylor
        by_share = -gradient[INDEX.second_share] / (distance * (1 - distance))
        slope = jnp.where(along_share, by_share, profile.side * gradient[INDEX.beta])
        bracket, _ = narrowed(bracket, reach, profile.peak - value, slope)
        # The next trial is Newton's, whose error is about the square of this last step.
        close = (jnp.abs(value - profile.floor) < 0.03 * (1 + 4 * along_share)) & (slope < 0)
        closed = bracket.outside - bracket.inside < jnp.where(along_share, 5e-3, 1e-3 * distance)
        endless = (jnp.abs(beta) >= STEEPEST_SLOPE) & (value > profile.floor)
        bracket = bracket._replace(trial=jnp.where(endless, jnp.inf, bracket.trial))
        settled = ~profile.sought | close | closed | endless
        return found._replace(steps=last.steps + found.steps), bracket, trials + 1, settled

    first = newton.unvisited(task.start), profile.bracket, jnp.array(0), ~task.due
    found, bracket, _, settled = jax.lax.while_loop(lambda s: ~s[3] & (s[2] < _MAX_TRIALS), attempt, first)

    beta, gradient = jax.value_and_grad(effect)(found.point, r_f)
    held = newton.blocked(found.point, found.taylor.gradient, box(hypothesis, found.point))
    shift, _ = newton.ascent(gradient, found.taylor.hessian, held)
    variance = shift @ gradient
    found = found._replace(converged=(found.converged & settled) | ~task.due)
    beta = jnp.where(profile.sought, profile.beta + profile.side * bracket.trial, beta)
    classes = mixture_of(Parameters(*found.point), sample, hypothesis).classes
    return Climb(
        found, hypothesis.two_pathways, beta, jnp.sqrt(variance), shift / variance, bracket.trial, classes
    )
