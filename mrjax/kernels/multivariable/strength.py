"""How much the instruments say of each exposure beyond the others (Sanderson, Spiller and Bowden 2021)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.kernels.multivariable.traits import Traits
from mrjax.status import Status

MIN_CONDITIONAL_F = 10


def conditional_f(traits: Traits) -> Float[Array, "exposures"]:
    """Each exposure's mean squared standardised residual about its least-squares regression on the others."""
    effect, se, correlation = traits.effect[:-1], traits.se[:-1], traits.correlation[:-1, :-1]
    weight = traits.weight
    # Row i of the inverse Gram matrix is, up to a factor that cancels, the contrast of that regression.
    length = jnp.sqrt(effect**2 @ weight)
    unit = effect / length[:, None]
    contrasts = jnp.linalg.inv((unit * weight) @ unit.T) / length

    def mean_square(contrast: Array) -> Array:
        errors = contrast[:, None] * se
        ratio = (contrast @ effect) ** 2 / jnp.sum(errors * (correlation @ errors), axis=0)
        return jnp.where(weight > 0, ratio, 0) @ weight / weight.sum()

    return jax.vmap(mean_square)(contrasts)


def unless_weak(status: Int[Array, ""], f: Float[Array, "exposures"]) -> Int[Array, ""]:
    """``status``, or weak instruments if the fit is otherwise sound but a conditional F is too small."""
    return jnp.where((status == Status.OK) & (f < MIN_CONDITIONAL_F).any(), Status.WEAK_INSTRUMENTS, status)
