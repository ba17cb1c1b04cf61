"""Warnings that belong to an analyst's single call, and not to every member of a batch."""

import warnings

from mrjax.errors import FitWarning
from mrjax.methods.estimator import Estimator, P, R


class Cautioning(Estimator[P, R]):
    """An estimator whose results have a ``caution``: text to warn of, or none."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result = super().__call__(*args, **kwargs)
        if caution := result.caution:  # type: ignore[attr-defined]
            warnings.warn(f"{self.problem.__name__}: {caution}", FitWarning, stacklevel=2)
        return result
