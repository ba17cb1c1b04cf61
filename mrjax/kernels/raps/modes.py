"""The robust likelihood of MR-RAPS along β, whose modes reveal groups of instruments that disagree."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mrjax.kernels.raps.score import Model, block_size, typical_ratio

Curve = Float[Array, "points"]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
# Slopes up to five times the typical ratio of effects, at equal angles.
_SLOPES = np.tan(np.linspace(-1, 1, 10240) * np.arctan(5))


@jax.jit
def modal_curve(model: Model, grid: Curve) -> Curve:
    """The integral of the score without τ², from the grid's first point to each of its points."""
    half = jnp.diff(grid) / 2
    nodes = grid[:-1, None] + half[:, None] * (_NODES + 1)
    areas = jax.lax.map(lambda beta: model.score(beta, jnp.zeros(())) @ _WEIGHTS, nodes)
    return jnp.append(0, jnp.cumsum(half * areas))


@jax.jit
def profile(model: Model) -> tuple[Curve, Curve]:
    """A fine grid of β, and −Σρ(t) on it without τ²."""

    def misfit(beta: Array) -> Array:
        return model.settings.loss.rho(model.terms(beta, jnp.zeros(())).residual) @ model.data.weight

    grid = _SLOPES * typical_ratio(model.data)
    blocks = grid.reshape(-1, block_size(len(model.data.weight)))
    return grid, -jax.lax.map(misfit, blocks).ravel()
