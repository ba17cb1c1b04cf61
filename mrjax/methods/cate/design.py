"""CATE's inputs: a checked expression matrix, its design, and the regression of one on the other."""

import gc
from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg

from mrjax.errors import InputError
from mrjax.kernels.cate.effects import GeneRegressions
from mrjax.methods.cate.covariates import align_samples, encode, is_positional
from mrjax.methods.instruments import Floats
from mrjax.runtime.launcher import empty_aligned

# Genes are rotated in blocks of about this many values, which stay in cache.
_BLOCK_VALUES = 1 << 16


class ExpressionMatrix(NamedTuple):
    """Samples by genes, in the type and memory order in which they came."""

    values: NDArray[Any]
    samples: pd.Index
    genes: pd.Index

    @classmethod
    def from_input(cls, y: Any) -> "ExpressionMatrix":
        """Check an array or a DataFrame, without copying it."""
        if isinstance(y, pd.DataFrame):
            kinds = {dtype.kind for dtype in set(y.dtypes.to_numpy())}
            if text := kinds - set("fiub"):
                name = next(name for name, dtype in y.dtypes.items() if dtype.kind in text)
                raise InputError(
                    f"y must hold only numbers, but its column {name} does not. Names belong in the index."
                )
            values = y.to_numpy()
            values = y.to_numpy(float, na_value=np.nan) if values.dtype == object else values
        else:
            values = np.ma.filled(y.astype(float), np.nan) if np.ma.isMaskedArray(y) else np.asarray(y)
        if values.ndim != 2 or values.dtype.kind not in "fiub" or not values.size:
            raise InputError(
                f"y must be a matrix of numbers, samples by genes; got {values.dtype} {values.shape}."
            )
        labels = y.axes if isinstance(y, pd.DataFrame) else map(pd.RangeIndex, values.shape)
        return cls(values, *labels)

    def looks_like_counts(self) -> bool:
        """Whether a thousand genes hold only whole numbers from 0 up, some too large for logarithms."""
        some = self.values[:, :: -(-len(self.genes) // 1000)]
        return bool(some.min() >= 0 and some.max() > 100 and (some % 1 == 0).all())

    def controls(self, given: Any) -> NDArray[np.bool_]:
        """Negative controls as a mask, from gene names or a mask. A named mask is matched by name."""
        values = np.ravel(list(given) if isinstance(given, Set) else given)
        zero_one = len(values) > 2 and values.dtype.kind in "iuf" and np.isin(values, (0, 1)).all()
        if values.dtype == bool or zero_one:
            values = values.astype(bool)
            labels = given.index if isinstance(given, pd.Series) else self.genes
            if labels.equals(self.genes) or is_positional(labels) or is_positional(self.genes):
                if len(values) != len(self.genes):
                    raise InputError(
                        f"The mask of controls has {len(values)} values for {len(self.genes)} genes."
                    )
                return values
            values = labels[values]
        if len(unknown := values[~pd.Index(values).isin(self.genes)]):
            raise InputError(
                f"{len(unknown)} negative controls are not among the genes, such as {unknown[0]}."
            )
        return self.genes.isin(values)


def _linearly_independent(columns: list[Floats]) -> list[bool]:
    """Whether each column adds to the span of those before it."""
    basis, adds = np.empty((len(columns[0]), 0)), []
    for column in columns:
        rest = column - basis @ (basis.T @ column)
        rest -= basis @ (basis.T @ rest)
        adds.append(bool(np.linalg.norm(rest) > 1e-9 * np.linalg.norm(column)))
        if adds[-1]:
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return adds


class DesignMatrix:
    """The nuisance variables, the intercept and the primary variables, with their QR decomposition.

    Redundant nuisance columns are left out. ``notes`` tells of cells that were respelled.
    """

    def __init__(self, y: ExpressionMatrix, primary: Any, nuisance: Any) -> None:
        count = len(y.samples)
        self.notes: list[str] = []

        def columns_of(given: Any, role: str) -> list[tuple[str, Floats]]:
            frame = align_samples(given, role, y.samples, len(y.genes))
            return list(encode(frame, self.notes, primary=role == "primary"))

        wanted = columns_of(primary, "primary")
        self.names = pd.Index([name for name, _ in wanted], name="variable")
        if not wanted or not self.names.is_unique:
            raise InputError("primary needs at least one variable, and a different name for each.")
        others = [] if nuisance is None else columns_of(nuisance, "nuisance")
        columns = [*(values for _, values in others), np.ones(count), *(values for _, values in wanted)]
        adds = _linearly_independent(columns)
        if sum(adds) >= count:
            raise InputError(
                f"The design has {len(columns)} columns, too many for {count} samples. "
                "Does a categorical variable have a level for each sample?"
            )
        if redundant := [name for name, new in zip(self.names, adds[-len(wanted) :], strict=True) if not new]:
            raise InputError(
                f"The effect of {redundant[0]} cannot be estimated: it is constant, or the other "
                "variables determine it."
            )
        matrix = np.column_stack([column for column, new in zip(columns, adds, strict=True) if new])
        self.primary, self.rank = matrix[:, -len(wanted) :], matrix.shape[1]
        self._reflectors, triangle = linalg.qr(matrix, mode="raw")
        self._inverse = np.linalg.inv(triangle[-len(wanted) :, -len(wanted) :])

    def _reflect(self, block: Floats, transpose: bool) -> Floats:
        """Qᵀ·block or Q·block, in place if ``block`` is in row order."""
        work = 64 * (block.shape[1] + 65)
        return linalg.lapack.dormqr("R", "N" if transpose else "T", *self._reflectors, block.T, work, 1)[0].T

    def rotate(self, y: ExpressionMatrix) -> GeneRegressions:
        """Regress every gene on the design. This makes the only copy of the matrix."""
        count, genes = y.values.shape
        # JAX lets go of the last fit's residuals only at its next call or at a collection.
        gc.collect(0)
        residuals = empty_aligned(count - self.rank, genes)
        variance, effects = np.empty(genes), np.empty((len(self.names), genes))
        width = max(_BLOCK_VALUES // count, 64)
        for start in range(0, genes, width):
            part = slice(start, start + width)
            block = np.array(y.values[:, part], np.float64, order="C")
            size = np.einsum("ij,ij->j", block, block)
            if not np.isfinite(size).all():
                sample, gene = np.unravel_index(np.argmax(np.abs(block)), block.shape)
                raise InputError(
                    f"Gene {y.genes[start + gene]} is {block[sample, gene]} in sample {y.samples[sample]}. "
                    "CATE needs a complete matrix: drop or impute what is missing."
                )
            fitted, rest = np.split(self._reflect(block, transpose=True), [self.rank])
            squares = np.einsum("ij,ij->j", rest, rest)
            # What is left of a gene that the design explains is rounding error.
            varies = squares > 1e-24 * size
            np.multiply(rest, varies, out=residuals[:, part])
            variance[part] = varies * squares / len(rest)
            effects[:, part] = varies * (self._inverse @ fitted[-len(self.names) :])
        return GeneRegressions._make([residuals, variance, effects, np.sum(self._inverse**2, axis=1)])

    def factors_by_sample(self, scores: Floats, confounding: Floats) -> Floats:
        """Factors by sample, from their rotated scores and their dependence on the primary variables."""
        rotated = np.vstack([np.zeros((self.rank, scores.shape[1])), scores])
        return self.primary @ confounding + (
            self._reflect(rotated, transpose=False) if scores.size else rotated
        )
