"""What the estimators for several exposures share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from jaxtyping import Array
from numpy.typing import ArrayLike

from mrjax.errors import InputError
from mrjax.kernels.multivariable.strength import conditional_f, unless_weak
from mrjax.kernels.multivariable.traits import Traits
from mrjax.methods.base import Steps
from mrjax.methods.estimate import Estimate, WaldTest
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.limits import Effort, exposures_effort

R = TypeVar("R")

_BETA, _SE = "beta_exposure_", "se_exposure_"


class Exposures(NamedTuple):
    """A table's named exposures. In ``table``, the first is also the plain ``beta_exposure``."""

    names: list[str]
    table: Instruments
    traits: Traits
    effort: Effort

    @classmethod
    def of(
        cls,
        table: Instruments | None,
        asked: Sequence[str] | None,
        correlation: ArrayLike | None,
        *,
        needs_se: bool = True,
    ) -> "Exposures | None":
        """The exposures ``asked`` for or, in a table with no plain ``beta_exposure``, all. Otherwise None.

        Unless the method ``needs_se``, only the first exposure must have standard errors.
        """
        plain = table is None or (asked is None and "beta_exposure" in table)
        if table is None or plain or not (names := table.exposures(asked)):
            if correlation is not None:
                raise InputError("correlation is for several exposures. With one, leave it out.")
            return None
        effort = exposures_effort(len(names))
        effect = np.array([*(table.column(_BETA + name) for name in names), table.column("beta_outcome")])
        se = np.full(effect.shape, np.nan)
        se[-1] = table.positive("se_outcome")
        for row, name in enumerate(names):
            if needs_se or row == 0 or _SE + name in table:
                se[row] = table.positive(_SE + name, or_zero=True)
        matrix = checked_correlation(correlation, [*names, "outcome"])
        weight = table.pad(np.ones(table.count), 0)
        traits = Traits._make([table.pad(effect.T, 0).T, table.pad(se.T, 1).T, matrix, weight])
        return cls(names, table.with_columns(beta_exposure=effect[0], se_exposure=se[0]), traits, effort)

    def frame(self, estimate: Estimate) -> pd.DataFrame:
        """A row for each exposure, from what ``joint_estimate`` made."""
        own = dict(estimate.aux[0])
        tests = WaldTest(own.pop("beta"), own.pop("se"), estimate.df)
        low, high = tests.interval()
        columns = {"exposure": self.names, "beta": tests.beta, "se": tests.se, "ci_low": low, "ci_high": high}
        return pd.DataFrame(columns | {"pvalue": tests.pvalue()} | own)

    def steps(
        self,
        estimate: Callable[..., Estimate],
        result: Callable[..., R],
        arrays: tuple[Any, ...],
        static: dict[str, Any] | None = None,
        *,
        finish: Callable[[Estimate], dict[str, Any]] = lambda _: {},
        effort: Effort | None = None,
        **more: Any,
    ) -> Steps[R]:
        """The steps of a method whose ``estimate`` takes the ``Traits`` and returns a ``joint_estimate``."""
        return Steps(
            estimate,
            result,
            arrays,
            static or {},
            finish=lambda found: finish(found) | {"exposures": self.frame(found)},
            instruments=self.table,
            effects=self.traits,
            min_instruments=len(self.names) + 2,
            effort={**self.effort, **(effort or {})},
            **more,
        )


def joint_estimate(
    traits: Traits,
    by_exposure: dict[str, Array],
    status: Array,
    details: dict[str, Any],
    *,
    df: Any = None,
    aux: Any = None,
) -> Estimate:
    """The first exposure's estimate, carrying every exposure's and the conditional F statistics.

    ``by_exposure`` has ``beta``, ``se`` and any details that differ between exposures. The estimate's ``aux``
    is the pair of those columns and the ``aux`` given here.
    """
    strength = conditional_f(traits)
    first = {name: values[0] for name, values in by_exposure.items()}
    beta, se = first.pop("beta"), first.pop("se")
    status = unless_weak(status, strength) if len(strength) > 1 else status
    columns = by_exposure | {"conditional_f": strength}
    return Estimate(beta, se, status=status, details=details | first, df=df, aux=(columns, aux))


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
