"""A region's LD as kernels take it: the matrix itself, or a panel's genotypes that stand for it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from mrjax.kernels.base import bucket

# The work grows with the square of the size, so regions are padded less than tables of instruments.
_SIZES = (64, 192, 512, 1024, 2048, 3072)
_BLOCK = 64


class LowRank(NamedTuple):
    """The LD matrix ``factor @ factor.T``, where ``factor`` has a row of length 1 for each variant.

    A panel has a few hundred people, so products with its standardised dosages are cheaper than with LD.
    """

    factor: Any


Ld = Any
"""A ``LowRank`` or a symmetric matrix, in NumPy or JAX. Padding has rows of zeros."""


def padded_size(variants: int) -> int:
    return bucket(variants, _SIZES)


def times(ld: Ld, values: Any) -> Any:
    """The product of the LD matrix with a vector, or with a matrix that has a row for each variant."""
    return ld.factor @ (values.T @ ld.factor).T if isinstance(ld, LowRank) else ld @ values


def times_sparse(ld: Ld, values: Array) -> Array:
    """``times``, for a vector that is mostly negligible. Only the rows of the matrix that matter are read."""
    if isinstance(ld, LowRank) or len(values) % _BLOCK or len(values) < 8 * _BLOCK:
        return times(ld, values)
    blocks, rows = values.reshape(-1, _BLOCK), ld.reshape(-1, _BLOCK, len(values))
    matters = jnp.abs(blocks).max(axis=1) > 1e-14
    (chosen,) = jnp.nonzero(matters, size=len(matters))

    def add(index: Array, total: Array) -> Array:
        return total + blocks[chosen[index]] @ rows[chosen[index]]

    return jax.lax.cond(
        3 * matters.sum() < len(matters),
        lambda: jax.lax.fori_loop(0, matters.sum(), add, jnp.zeros_like(values)),
        lambda: ld @ values,
    )


def rough_gram(factor: Array) -> Array:
    """``factor.T @ factor`` in float32, which takes a third of the time of a region's costliest step.

    It only serves to choose components and to find outliers, for which seven digits are plenty.
    """
    single = factor.astype(jnp.float32)
    return jnp.matmul(single.T, single, precision="highest")


def between(ld: Ld, rows: Any, columns: Any) -> Any:
    """The correlations of some variants with others."""
    return ld.factor[rows] @ ld.factor[columns].T if isinstance(ld, LowRank) else ld[rows][:, columns]
