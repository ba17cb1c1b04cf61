"""Choosing the number of factors."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.kernels.cate.count import bcv_errors
from mrjax.kernels.cate.effects import GeneRegressions
from mrjax.kernels.cate.factors import eigenvalues
from mrjax.runtime.launcher import launch
from mrjax.runtime.threads import single_threaded_blas

_REPEATS = 20


class FactorCount(NamedTuple):
    """A number of factors, and whether it is the largest that was tried (``capped``).

    ``evidence`` holds the eigenvalues or prediction errors from which a rule chose it.
    """

    factors: int
    capped: bool = False
    evidence: pd.Series | None = None


def eigenvalue_difference(data: GeneRegressions, max_factors: int) -> FactorCount:
    """Onatski's (2010) rule: the last gap between eigenvalues that is too wide for noise."""
    available = min(len(data.residuals), int(np.count_nonzero(data.variance)))
    max_factors = min(max_factors, available - 5)
    if max_factors < 1:
        raise InputError(
            'The "ed" rule needs six genes and six residual degrees of freedom. Give the number of factors.'
        )
    values = launch(eigenvalues, data.residuals)[:available]
    count = max_factors
    for _ in range(10):
        noise = np.arange(count, count + 5)
        slope = np.polyfit(noise ** (2 / 3), values[noise], 1)[0]
        wide = np.flatnonzero(-np.diff(values[: max_factors + 1]) > 2 * abs(slope))
        previous, count = count, int(wide[-1]) + 1 if len(wide) else 0
        if count == previous:
            break
    return FactorCount(
        count, count == max_factors, pd.Series(values, pd.RangeIndex(1, available + 1), name="eigenvalue")
    )


def held_in_shape(rows: int, genes: int) -> tuple[int, int]:
    """The block that Owen and Wang recommend fitting to: as square as the matrix allows."""
    aspect = (rows + genes) ** 2 / (4 * rows * genes)
    area = 2 / (math.sqrt(aspect) + math.sqrt(aspect + 3)) ** 2 * rows * genes
    short = min(round(math.sqrt(area)), rows - 1, genes - 1)
    long = min(round(area / short), max(rows, genes) - 1)
    return (short, long) if rows < genes else (long, short)


def bi_cross_validation(data: GeneRegressions, max_factors: int, seed: int) -> FactorCount:
    """The number of factors that best predicts held-out blocks of the residuals."""
    size, usable = len(data.residuals), np.flatnonzero(data.variance)
    if min(size, len(usable)) < 4:
        raise InputError(
            "Choosing the number of factors needs four genes and four residual degrees of freedom."
        )
    rng, shape = np.random.default_rng(seed), held_in_shape(size, len(usable))
    rows = np.array([rng.permutation(size) for _ in range(_REPEATS)])
    genes = np.array([rng.choice(usable, shape[1], replace=False) for _ in range(_REPEATS)])
    # Standardised, so that the genes with the largest units do not decide alone.
    scale = np.where(data.variance > 0, data.variance, 1) ** -0.5
    static = {"held_in_rows": shape[0], "max_factors": min(max_factors, min(shape) - 1)}
    with single_threaded_blas():  # LAPACK sees only small matrices, a thousand times over.
        errors = launch(bcv_errors, data.residuals, scale, rows, genes, **static).mean(axis=0)
    errors = errors[np.logical_and.accumulate(np.isfinite(errors))]
    errors /= (size - shape[0]) * (len(usable) - shape[1])
    count = int(errors.argmin())
    return FactorCount(count, count == len(errors) - 1, pd.Series(errors, name="prediction_error"))
