"""The sum of single effects (SuSiE) on z-scores, by coordinate ascent.

Effects are in units of z, so the z-scores have mean ``R @ effects`` and covariance R. If R comes from N other
people, its error adds about ``effectsᵀ R effects / N`` to the variance of what a fit leaves over, with the
same correlations. Each effect is therefore fitted at a variance that grows with the other effects' strength,
which keeps the error of LD beside a strong signal from passing for a second one.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import PerVariant, Scalar, materialise, require_float64
from mrjax.kernels.numerics.roots import largest_variance
from mrjax.kernels.region.ld import Ld, times_sparse
from mrjax.status import Status

PerEffect = Float[Array, "effects variants"]

_MAX_SWEEPS = 500
# No effect is added from this sweep on. With the error of LD, a marginal one can come and go for ever.
_LAST_ADDITION = 40
# The sweeps end when no effect's fitted z-scores move by more than this many standard errors.
_TOLERANCE = 5e-3


class Fit(NamedTuple):
    """Each effect's log Bayes factor for each variant. An effect with a prior ``variance`` of 0 is absent."""

    log_bayes_factors: PerEffect
    variance: Float[Array, "effects"]
    status: Int[Array, ""]


class _State(NamedTuple):
    log_bayes_factors: PerEffect
    variance: Float[Array, "effects"]
    means: PerEffect
    fitted: PerEffect
    change: Scalar
    # Whether an absent effect was found to stay absent since the residuals last changed.
    exhausted: Bool[Array, ""]


def log_bayes_factor(chi2: Any, variance: Any) -> Any:
    """Wakefield's factor, in JAX or NumPy. ``variance`` is the prior's over the estimate's."""
    log1p = (variance + chi2).__array_namespace__().log1p
    return (chi2 * (variance / (1 + variance)) - log1p(variance)) / 2


def _single_effect(chi2: PerVariant, weight: PerVariant) -> tuple[Scalar, PerVariant]:
    """The prior variance of greatest likelihood, and the posterior probability of each variant."""
    top = chi2.max()

    def relative(variance: Scalar) -> PerVariant:
        return materialise(weight * jnp.exp((chi2 - top) * (variance / (1 + variance) / 2)))

    def excess(variance: Scalar) -> Scalar:
        shares = relative(variance)
        return jnp.sum(shares * chi2) / shares.sum() - 1 - variance

    variance = largest_variance(excess, jnp.maximum(top - 1, 0), jnp.array(1.0), 1e-5)
    shares = relative(variance)
    evidence = log_bayes_factor(top, variance) + jnp.log(shares.sum() / weight.sum())
    return jnp.where(evidence > 1e-9, variance, 0), shares / shares.sum()


def fit(z: PerVariant, weight: PerVariant, ld: Ld, ld_variance: Scalar, *, effects: int = 10) -> Fit:
    """Fit so many single ``effects``. ``ld_variance`` is the sampling variance of a correlation near 0."""
    require_float64(z, weight, ld)

    def refit(index: Array, state: _State) -> _State:
        others = state.fitted.sum(axis=0) - state.fitted[index]
        strength = jnp.sum((state.means.sum(axis=0) - state.means[index]) * others)
        residual = weight * (z - others)
        chi2 = residual**2 / (1 + ld_variance * jnp.maximum(strength, 0))
        variance, probability = _single_effect(chi2, weight)
        mean = probability * residual * variance / (1 + variance)
        fitted = jax.lax.cond(variance > 0, lambda: times_sparse(ld, mean), lambda: jnp.zeros_like(mean))
        return _State(
            state.log_bayes_factors.at[index].set(log_bayes_factor(chi2, variance)),
            state.variance.at[index].set(variance),
            state.means.at[index].set(mean),
            state.fitted.at[index].set(fitted),
            jnp.maximum(state.change, jnp.abs(fitted - state.fitted[index]).max()),
            variance == 0,
        )

    def sweep(loop: tuple[_State, Array]) -> tuple[_State, Array]:
        def update(index: Array, state: _State) -> _State:
            is_settled = (state.exhausted | (loop[1] >= _LAST_ADDITION)) & (state.variance[index] == 0)
            return jax.lax.cond(is_settled, lambda: state, lambda: refit(index, state))

        return jax.lax.fori_loop(0, effects, update, loop[0]._replace(change=jnp.zeros(()))), loop[1] + 1

    def unfinished(loop: tuple[_State, Array]) -> Array:
        return (loop[0].change > _TOLERANCE) & (loop[1] < _MAX_SWEEPS)

    zeros = jnp.zeros((effects, len(z)))
    start = _State(zeros, zeros[:, 0], zeros, zeros, jnp.full((), jnp.inf, float), jnp.array(False))
    state, _ = jax.lax.while_loop(unfinished, sweep, (start, jnp.array(0)))
    status = jnp.where(state.change <= _TOLERANCE, Status.OK, Status.NOT_CONVERGED)
    return Fit(state.log_bayes_factors, state.variance, status)
