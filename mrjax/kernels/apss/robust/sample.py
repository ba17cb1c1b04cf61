"""A table in the robust model's units: typical standard errors, and the mean LD score."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mrjax.kernels.apss.likelihood import without_padding
from mrjax.kernels.apss.selection import Learned, Selection
from mrjax.kernels.apss.selection.chance import Chance
from mrjax.kernels.base import Effects, PerVariant, Scalar, Tree, by_device, sums

_LD_NODES, _ERROR_NODES = 16, 6
_TILE = 256
_PER_VARIANT = ("x", "y", "xx", "xy", "yy", "ld_score", "shift")


class Grid(NamedTuple):
    """Stand-ins for the variants in the chance of being selected, which is costly but smooth.

    That chance depends on a variant only through its LD score and its standard error. It is computed at
    Chebyshev nodes in their logarithms, and each node is weighted so that the sum interpolates the table's.
    """

    noise: Float[Array, "nodes"]
    ld_score: Float[Array, "nodes"]
    chance: Chance
    by_ld_score: Float[Array, "ld_nodes variants"]
    """With ``by_error``, each Chebyshev polynomial at each variant."""
    by_error: Float[Array, "error_nodes variants"]


class Weights(NamedTuple):
    """How much each variant counts, and what that makes of each node of the grid."""

    variants: PerVariant
    nodes: Float[Array, "nodes"]

    @classmethod
    def of(cls, weight: PerVariant, grid: Grid) -> "Weights":
        to_nodes = jnp.array(np.kron(_interpolation(_LD_NODES), _interpolation(_ERROR_NODES)))
        return cls(weight, to_nodes @ ((grid.by_ld_score * weight) @ grid.by_error.T).ravel())


class RobustSample(NamedTuple):
    """Scaled effects, and all else that no parameter changes."""

    x: PerVariant
    y: PerVariant
    xx: PerVariant
    """With ``xy`` and ``yy``, the covariance of the errors."""
    xy: PerVariant
    yy: PerVariant
    ld_score: PerVariant
    shift: PerVariant
    """How far the shortfall of an index variant moves each effect, per unit of its polygenic covariance."""
    weights: Weights
    grid: Grid
    omega: Float[Array, "3"]
    """(Ω₁₁, Ω₁₂, Ω₂₂) at the mean LD score."""
    noise: Scalar
    """c₁, the variance of the exposure's errors."""
    uncertainty: Float[Array, "2 2"]
    """A square root of the covariance of the estimates of Ω₁₂ and c₁₂."""
    z_threshold: Scalar
    unit_x: Scalar
    unit_y: Scalar
    constant: Scalar
    """The terms of the log-likelihood that no parameter changes."""
    rows: Int[Array, ""]
    """All rows from this one on are padding."""


def sum_over_tiles(function: Callable[[RobustSample], Tree], sample: RobustSample) -> Tree:
    """``function(sample)``, which is a weighted sum over the variants. It has no reverse-mode derivative.

    A CPU takes a few variants at a time, which stay in its fastest cache, and stops at the padding. So tables
    of very different lengths can share a compiled program.
    """
    if by_device(cpu=len(sample.x) % _TILE, accelerator=True):
        return function(sample)

    @jax.jit
    def of_tile(index: Array) -> Tree:
        def cut(column: PerVariant) -> Array:
            return column.reshape(-1, _TILE)[index]

        columns: dict[str, Any] = {name: cut(getattr(sample, name)) for name in _PER_VARIANT}
        weights = sample.weights._replace(variants=cut(sample.weights.variants))
        return function(sample._replace(**columns, weights=weights))

    def add(index: Array, total: Tree) -> Tree:
        return jax.tree.map(jnp.add, total, of_tile(index))

    zeros = jax.tree.map(jnp.zeros_like, of_tile.eval_shape(sample.rows))
    return jax.lax.fori_loop(jnp.zeros_like(sample.rows), -(-sample.rows // _TILE), add, zeros)


def prepare(
    data: Effects,
    ld_score: PerVariant,
    omega: Float[Array, "2 2"],
    c: Float[Array, "2 2"],
    selection: Selection | Learned,
    cov: Float[Array, "6 6"] | None,
) -> RobustSample:
    """Scale a table. ``cov`` is the covariance of (Ω₁₁, Ω₁₂, Ω₂₂, c₁, c₁₂, c₂), if they are uncertain."""
    (x, se_x, y, se_y, ld_score), weight = without_padding(data, ld_score), data.weight
    count, *totals = sums([weight, weight * se_x, weight * se_y, weight * ld_score])
    unit_x, unit_y, unit_ld = (total / count for total in totals)
    x, se_x, y, se_y = x / unit_x, se_x / unit_x, y / unit_y, se_y / unit_y
    chance = selection.at_variants(x, se_x, ld_score)

    (ld_nodes, by_ld_score), (errors, by_error) = _nodes(ld_score, _LD_NODES), _nodes(se_x, _ERROR_NODES)
    ld_nodes, errors = jnp.repeat(ld_nodes, _ERROR_NODES), jnp.tile(errors, _LD_NODES)
    at_nodes = selection.at_variants(errors, errors, ld_nodes)
    grid = Grid(c[0, 0] * errors**2, ld_nodes / unit_ld, at_nodes, by_ld_score, by_error)

    per_omega = unit_ld / jnp.array([unit_x**2, unit_x * unit_y, unit_y**2])
    uncertainty = jnp.zeros((2, 2))
    if cov is not None:
        first = jnp.sqrt(cov[1, 1] + 1e-100)
        shared = cov[1, 4] / first
        rest = jnp.sqrt(jnp.maximum(cov[4, 4] - shared**2, 1e-100))
        uncertainty = jnp.array([[per_omega[1] * first, 0], [shared, rest]])
    return RobustSample(
        x,
        y,
        c[0, 0] * se_x**2,
        c[0, 1] * se_x * se_y,
        c[1, 1] * se_y**2,
        ld_score / unit_ld,
        chance.shortfall * ld_score / (unit_ld * se_x),
        Weights.of(weight, grid),
        grid,
        per_omega * omega[np.triu_indices(2)],
        c[0, 0],
        uncertainty,
        selection.z_threshold,
        unit_x,
        unit_y,
        sums(weight * chance.observed.log) - count * jnp.log(2 * np.sqrt(np.pi) * unit_x * unit_y),
        jnp.max(jnp.where(weight > 0, jnp.arange(len(weight)) + 1, 0)),
    )


def _nodes(values: PerVariant, count: int) -> tuple[Float[Array, "nodes"], Float[Array, "nodes variants"]]:
    """Chebyshev nodes over the range of the logarithms, and the polynomials at each value."""
    logs = jnp.log(values)
    low, high = jax.lax.stop_gradient((logs.min() - 1e-2, logs.max() + 1e-2))
    within = (2 * logs - low - high) / (high - low)

    def next_degree(last: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        return (last[1], 2 * within * last[1] - last[0]), last[0]

    _, polynomials = jax.lax.scan(next_degree, (jnp.ones_like(within), within), length=count)
    return jnp.exp((low + high) / 2 + (high - low) / 2 * np.cos(_angles(count))), polynomials


def _angles(count: int) -> np.ndarray:
    return np.pi * (np.arange(count) + 0.5) / count


def _interpolation(count: int) -> np.ndarray:
    """The matrix from the polynomials at a value to its interpolation weights on the nodes."""
    degrees = np.arange(count)
    return np.cos(np.outer(_angles(count), degrees)) * np.where(degrees > 0, 2, 1) / count
