"""LD score regression for a pair of traits, with its block jackknife (Bulik-Sullivan et al. 2015).

The arithmetic is written for NumPy and JAX alike, and this module imports no JAX: NumPy finishes one
regression sooner than JAX can be imported. The sibling module ``ldsc`` compiles it, for repeated use.
"""

from collections.abc import Callable
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

Array = Any  # NumPy's or JAX's.

BLOCKS = 200
# Intercepts come from the variants below this χ², which single large effects cannot sway.
MODEST_CHI2 = 30.0
# Each of the two steps is a weighted regression, which is reweighted twice.
_FITS = 3
_MAX_OVERLAP = 0.99
# The three lines as a 2 × 2 matrix.
SYMMETRIC = np.array([[0, 1], [1, 2]])


class Variants(NamedTuple):
    """Variants in genome order. ``z`` and ``n`` have a row for each of one or two traits.

    ``modest`` marks those whose χ² is below ``MODEST_CHI2`` in both, from which intercepts are estimated.
    """

    z: Array
    n: Array
    ld_score: Array
    weight: Array
    modest: Array


class Line(NamedTuple):
    """E[z_a·z_b] = intercept + slope·ℓ·N/M, and both numbers again with each block left out."""

    slope: Array
    intercept: Array
    deleted_slope: Array
    deleted_intercept: Array


Terms = Callable[[Variants], tuple[Array, ...]]


class Engine(NamedTuple):
    """An array library, with its functions that sum terms by block and that loop like ``lax.scan``."""

    xp: ModuleType
    block_sums: Callable[[Terms, Variants, Array], Array]
    scan: Callable[..., tuple[Any, Array]]


def _block_sums(terms: Terms, variants: Variants, edges: Array) -> Array:
    blocks = (Variants._make(leaf[..., start:end] for leaf in variants) for start, end in pairwise(edges))
    return np.stack([[term.sum(axis=-1) for term in terms(block)] for block in blocks], axis=-1)


def _scan(step: Callable[..., tuple[Any, Array]], state: Any, inputs: Array) -> tuple[Any, Array]:
    outputs = []
    for item in inputs:
        state, output = step(state, item)
        outputs.append(output)
    return state, np.stack(outputs)


NUMPY = Engine(np, _block_sums, _scan)


def in_blocks(xp: ModuleType, z: Array, n: Array, ld_score: Array, weight: Array) -> tuple[Variants, Array]:
    """The variants, and the edges of blocks that hold equal numbers of modest ones. Padding has weight 0."""
    modest = (xp.square(z) < MODEST_CHI2).all(axis=0)
    rank = xp.cumsum(modest & (weight > 0), dtype=xp.int32)
    before = xp.arange(BLOCKS + 1) * rank[-1] // BLOCKS
    edges = xp.searchsorted(rank, before.astype(xp.int32), side="right")
    return Variants(z, n, ld_score, weight, modest), xp.where(xp.arange(BLOCKS + 1) == 0, 0, edges)


def solve(engine: Engine, variants: Variants, edges: Array, m: Array) -> Line:
    """The three lines (first trait, cross, second trait), stacked. A single trait gives its line three times.

    Slopes are the heritabilities and the genetic covariance over ``m`` variants.
    """
    xp = engine.xp

    def sizes(part: Variants) -> Array:
        return part.n.astype(xp.float64) * (1 / m)

    def expected(line: tuple[Array, Array], min_slope: int, x: Array) -> Array:
        slope, intercept = line
        return intercept[:, None] + xp.minimum(xp.maximum(slope, min_slope), 1)[:, None] * x

    def each_trait(part: Variants) -> tuple[Array, Array, Callable[..., Array]]:
        size = sizes(part)
        return size, part.z * part.z, lambda line, floored: expected(line, 0, size * floored) ** 2

    def across(part: Variants) -> tuple[Array, Array, Callable[..., Array]]:
        size = sizes(part)
        joint = xp.sqrt(size[:1] * size[1:])

        def of_product(line: tuple[Array, Array], floored: Array) -> Array:
            both = expected(own[:2], 0, size * floored)
            return both[:1] * both[1:] + expected(line, -1, joint * floored) ** 2

        return joint, part.z[:1] * part.z[1:], of_product

    own = _two_steps(engine, each_trait, variants, edges, xp.ones(len(variants.z)))
    cross = _two_steps(engine, across, variants, edges, xp.zeros(1)) if len(variants.z) == 2 else own
    return Line._make(xp.stack([one[0], two[0], one[-1]]) for one, two in zip(own, cross, strict=True))


def background_arrays(xp: ModuleType, lines: Line, m: Array) -> tuple[Array, Array, Array]:
    """Ω and C, made valid covariances, and their jackknife covariance."""

    def as_covariance(values: Array, fallback: float, max_correlation: float) -> Array:
        first, second = xp.where(values[::2] > 0, values[::2], fallback)
        limit = max_correlation * xp.sqrt(first * second)
        return xp.stack([first, xp.clip(values[1], -limit, limit), second])[SYMMETRIC]

    deleted = xp.vstack([lines.deleted_slope / m, lines.deleted_intercept])
    cov = (BLOCKS - 1) * xp.cov(deleted, bias=True)
    return as_covariance(lines.slope / m, 0, 1), as_covariance(lines.intercept, 1, _MAX_OVERLAP), cov


def _two_steps(
    engine: Engine, model: Callable[[Variants], Any], variants: Variants, edges: Array, null_intercept: Array
) -> Line:
    """The intercept from the modest variants, then the slope from all with that intercept held.

    ``model`` gives N/M, the product of z-scores, and its variance as a function of the line and of ℓ.
    """
    xp = engine.xp

    def sums(line: tuple[Array, Array], equal_weights: Array, modest_only: Array) -> Array:
        """Σw, Σwx, Σwx², Σwy and Σwxy, by block."""

        def terms(part: Variants) -> tuple[Array, ...]:
            size, y, variance = model(part)
            x, floored = part.ld_score * size, xp.maximum(part.ld_score, 1)
            weight = part.weight * (part.modest | ~modest_only)
            w = weight / xp.where(equal_weights, 1, floored * variance(line, floored))
            wx = w * x
            return w, wx, wx * x, w * y, wx * y

        return engine.block_sums(terms, variants, edges)

    # One loop makes all the passes, so that they are compiled once. Pass 0 finds the slope at which both
    # steps start.
    def one_pass(state: tuple[Array, ...], number: Array) -> tuple[tuple[Array, ...], Array]:
        slope, intercept, start = state
        first_step = (number > 0) & (number <= _FITS)
        blocks = sums((slope, intercept), number == 0, first_step)
        total = blocks.sum(axis=-1)
        start = xp.where(number == 0, (total[3] - intercept * total[0]) / total[1], start)
        intercept = xp.where(first_step, _intercept(total), intercept)
        slope = xp.where((number == 0) | (number == _FITS), start, _slope_given(total, intercept))
        return (slope, intercept, start), blocks

    (slope, intercept, _), passes = engine.scan(one_pass, (null_intercept,) * 3, xp.arange(1 + 2 * _FITS))
    modest, every = passes[_FITS], passes[-1]
    total, held = every.sum(axis=-1, keepdims=True), intercept[:, None]
    deleted_intercept = _intercept(modest.sum(axis=-1, keepdims=True) - modest)
    # Each deleted slope also moves with its block's deleted intercept.
    deleted_slope = _slope_given(total - every, held) - total[1] / total[2] * (deleted_intercept - held)
    return Line(slope, intercept, deleted_slope, deleted_intercept)


def _slope_given(sums: Array, intercept: Array) -> Array:
    return (sums[4] - intercept * sums[1]) / sums[2]


def _intercept(sums: Array) -> Array:
    """The least-squares intercept from Σw, Σwx, Σwx², Σwy and Σwxy."""
    w, x, xx, y, xy = sums
    return (xx * y - x * xy) / (w * xx - x * x)
