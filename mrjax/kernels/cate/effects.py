"""Confounder-adjusted testing and estimation (Wang, Zhao, Hastie and Owen 2017).

The least-squares effects of the primary variables estimate B + L·A, where L holds the genes' loadings on
hidden factors and A says how those depend on the primary variables. L comes from the residuals, and A from
regressing the effects on L: robustly if few genes have an effect, or on genes known to have none.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mrjax.kernels.base import require_float64
from mrjax.kernels.cate.factors import (
    FactorModel,
    PerGene,
    Residuals,
    maximum_likelihood,
    principal_components,
)
from mrjax.kernels.numerics.robust import Loss, named_loss, reweighted_step
from mrjax.status import Status

FACTOR_METHODS = {"ml": maximum_likelihood, "pc": principal_components}

_MAX_STEPS = 2000
# The last step must be shorter than this many standard errors.
_TOLERANCE = 1e-7


class GeneRegressions(NamedTuple):
    """The regression of each gene on the design. A gene without residual ``variance`` is masked.

    ``residuals`` are in an orthonormal basis, and ``variance`` is their mean square. ``effect_variance``
    is the variance of ``effects`` per unit of that: the primary part of the diagonal of (XᵀX)⁻¹.
    """

    residuals: Residuals
    variance: PerGene
    effects: Float[Array, "primary genes"]
    effect_variance: Float[Array, "primary"]


class CateFit(NamedTuple):
    """The adjusted effects ``beta`` (B), and how the factors depend on the primary variables (A).

    ``uncertainty`` is the variance that estimating A adds to each gene's effect: LᵀKL, where K is the inverse
    information of the regression on the loadings.
    """

    beta: Float[Array, "primary genes"]
    confounding: Float[Array, "primary factors"]
    factors: FactorModel
    uncertainty: PerGene
    status: Int[Array, ""]


def _robust_regression(
    design: Array, response: PerGene, weight: PerGene, start: Array, loss: Loss
) -> tuple[Array, Bool[Array, ""]]:
    """Minimise Σ weight·ρ(response − aᵀ·design) by reweighting, and say whether that converged."""
    State = tuple[Array, Array, Array]

    def step(state: State) -> State:
        change, gram = reweighted_step(design, response - state[0] @ design, weight, loss)
        return state[0] + change, change @ gram @ change, state[2] + 1

    def unfinished(state: State) -> Array:
        return (state[1] > _TOLERANCE**2) & (state[2] < _MAX_STEPS)

    slopes, change, _ = jax.lax.while_loop(unfinished, step, (start, jnp.array(jnp.inf), jnp.array(0)))
    return slopes, change <= _TOLERANCE**2


@partial(jax.jit, static_argnames=("n_factors", "factor_method"))
def fit(data: GeneRegressions, weight: PerGene, loss: Loss, *, n_factors: int, factor_method: str) -> CateFit:
    """Adjust for ``n_factors`` factors, at least one.

    ``weight`` is 1 for the genes from which to learn the confounding: all of them under a robust ``loss``,
    or the negative controls under the squared one.
    """
    require_float64(data)
    factors = FACTOR_METHODS[factor_method](data.residuals, data.variance, n_factors)
    scale = jax.lax.rsqrt(factors.noise)
    design = factors.loadings * scale

    def adjust(primary: tuple[PerGene, Array]) -> tuple[Array, Array]:
        response, unit = primary[0] * scale, jax.lax.rsqrt(primary[1])
        start, _ = reweighted_step(design, response, weight, named_loss("l2"))
        slopes, converged = _robust_regression(design, response * unit, weight, start * unit, loss)
        return slopes / unit, converged

    confounding, converged = jax.lax.map(adjust, (data.effects, data.effect_variance))
    information, axes = jnp.linalg.eigh((design * weight) @ design.T)
    uncertainty = (1 / information) @ (axes.T @ factors.loadings) ** 2
    regular = (information[0] > 1e-13 * information[-1]) & jnp.isfinite(confounding).all()
    status = jnp.select(
        [~regular, ~(factors.converged & converged.all())], [Status.SINGULAR, Status.NOT_CONVERGED], Status.OK
    )
    confounding = jnp.where(regular, confounding, jnp.nan)
    return CateFit(data.effects - confounding @ factors.loadings, confounding, factors, uncertainty, status)
