"""What the estimators for several exposures share."""

from typing import Any

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.methods.instruments import Floats


def checked_correlation(given: Any, traits: list[str]) -> Floats:
    """The correlation of the traits' errors, in their order. By default there is none."""
    if given is None:
        return np.eye(len(traits))
    order = ", ".join(traits)
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        if isinstance(given.index, pd.RangeIndex) and len(given) == given.shape[1]:
            given = given.set_axis(given.columns)
        if not {*traits} <= {*given.index} & {*given.columns}:
            raise InputError(f"The rows and columns of correlation must be named {order}.")
        given = given.loc[traits, traits]
    try:
        matrix = np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"correlation is a matrix of numbers: {error}.") from error
    if matrix.shape != (len(traits),) * 2:
        raise InputError(
            f"correlation needs a row and a column for each of {order}; its shape is {matrix.shape}."
        )
    if not (np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)):
        raise InputError("correlation must be symmetric, with ones on its diagonal.")
    if np.linalg.eigvalsh(matrix)[0] < 1e-8:
        raise InputError("correlation must be positive definite.")
    return matrix
