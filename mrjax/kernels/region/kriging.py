"""Variants whose z-score contradicts the one that their neighbours predict, as a flipped allele's does.

The z-scores are taken as normal with covariance R + ridge · I, which gives each one's mean and variance given
all the others (Zou et al. 2022). One wrong variant spoils its neighbours' predictions, so the worst is set
aside before the next is judged.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float

from mrjax.kernels.base import PerVariant, require_float64
from mrjax.kernels.region.ld import LowRank, rough_gram

PerTrait = Float[Array, "traits variants"]

_RIDGE, _TINY_RIDGE = 0.1, 1e-3
# A z-score contradicts its prediction from this many standard deviations: if its sign is wrong, and if it has
# only vanished. A gap below the last is too small to pass for a signal.
_FLIPPED, _VANISHED, _MIN_GAP = 4.5, 7.0, 5.5
# A z-score beyond this multiple of its prediction may be a signal that no neighbour tags.
_LARGEST_RATIO = 4.0


class AlleleCheck(NamedTuple):
    """``contradicts`` marks the variants set aside, and ``unresolved`` says that more remain.

    ``outside`` is each trait's sum of squares outside the span of the LD matrix, which is 0 for the LD of the
    study's own people.
    """

    contradicts: Bool[Array, "variants"]
    unresolved: Bool[Array, ""]
    outside: Float[Array, "traits"]


class _State(NamedTuple):
    """The precision matrix, times the ridge, of the variants that are left: its ``diagonal``, its product
    with the z-scores, and the columns that were subtracted to remove the others."""

    diagonal: PerVariant
    product: PerTrait
    removed: Float[Array, "removals variants"]
    left: Bool[Array, "variants"]
    removals: Array
    evidence: PerVariant


def check(z: PerTrait, weight: PerVariant, ld: LowRank) -> AlleleCheck:
    """Set aside up to one variant in 16, or 16 if that is more, for what any trait says of them."""
    require_float64(z, weight, ld)
    gram, identity = rough_gram(ld.factor), jnp.eye(ld.factor.shape[1], dtype=jnp.float32)
    root = jnp.linalg.cholesky(gram + _RIDGE * identity)
    whitened = solve_triangular(root, ld.factor.T.astype(jnp.float32), lower=True).astype(float)
    diagonal, product = 1 - jnp.sum(whitened**2, axis=0), z - (z @ whitened.T) @ whitened
    # The more the panel differs from the study, the larger all residuals are. Clipping spares the outliers.
    squares, scale = weight * product**2 / (_RIDGE * diagonal), jnp.full((len(z), 1), jnp.inf)
    for _ in range(4):
        scale = jnp.maximum(jnp.minimum(squares, 9 * scale).sum(axis=1, keepdims=True) / weight.sum(), 1)

    def judged(state: _State) -> _State:
        precision = jnp.where(state.left, state.diagonal, 1)
        residual, variance = state.product / precision, scale * _RIDGE / precision
        expected = z - residual
        ratio = z / expected
        deviations = jnp.abs(residual) / jnp.sqrt(variance)
        is_flipped = (ratio < -0.5) & (ratio > -_LARGEST_RATIO) & (deviations > _FLIPPED)
        # A z-score that has only vanished must be well predicted: a second signal can cancel a looser one.
        has_vanished = (jnp.abs(ratio) <= 0.5) & (precision > 0.6) & (deviations > _VANISHED)
        is_wrong = state.left & (is_flipped | has_vanished) & (jnp.abs(residual) > _MIN_GAP)
        gain = (residual**2 - jnp.minimum(z**2, (z + expected) ** 2)) / variance
        return state._replace(evidence=jnp.where(is_wrong, gain, 0).max(axis=0))

    def remove(state: _State) -> _State:
        worst = state.evidence.argmax()
        column = (-whitened[:, worst] @ whitened).at[worst].add(1) - state.removed[:, worst] @ state.removed
        column /= jnp.sqrt(column[worst])
        return judged(
            state._replace(
                diagonal=state.diagonal - column**2,
                product=state.product - jnp.outer(state.product[:, worst] / column[worst], column),
                removed=state.removed.at[state.removals].set(column),
                left=state.left.at[worst].set(False),
                removals=state.removals + 1,
            )
        )

    removed = jnp.zeros((max(16, len(weight) // 16), len(weight)))
    state = jax.lax.while_loop(
        lambda state: (state.evidence.max() > 0) & (state.removals < len(removed)),
        remove,
        judged(_State(diagonal, product, removed, weight > 0, jnp.array(0), weight)),
    )
    nearly_exact = jnp.linalg.cholesky(gram + _TINY_RIDGE * identity).astype(float)
    outside = z - cho_solve((nearly_exact, True), (z @ ld.factor).T).T @ ld.factor.T
    return AlleleCheck((weight > 0) & ~state.left, state.evidence.max() > 0, jnp.sum(outside**2, axis=1))
