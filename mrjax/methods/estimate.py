"""What a method's traceable step returns, and its completion on the host with an interval and p-values."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mrjax.normal import Z95
from mrjax.status import Status


class Estimate(NamedTuple):
    """A method's answer for one table, as JAX values.

    Attributes
    ----------
    beta, se
        The causal estimate and its standard error.
    ci
        The two ends of the 95% interval. By default they follow from ``se``.
    pvalue
        The p-value of no effect. By default it follows from ``se``.
    status
        A ``mr.Status``, which may depend on the data through ``jnp.where``.
    details
        Further values by name. A number becomes a column of the results, and an array with a value for each
        variant becomes a column of the result's ``instruments``.
    df
        With this, the default interval and p-value use Student's t in place of the normal distribution.
    n_instruments
        The number of instruments used, if that is not all of them.
    aux
        Any further output that a built-in method's result is made from. Studies do not compute it.
    """

    beta: Any
    se: Any = math.nan
    ci: Any = None
    pvalue: Any = None
    status: Any = Status.OK
    details: Any = None
    df: Any = None
    n_instruments: Any = None
    aux: Any = None


# These two stand for a p-value that SciPy works out on the host. JAX's own versions are slow to compile.
class ChiSquareTest(NamedTuple):
    statistic: Any
    df: Any

    def pvalue(self) -> Any:
        return np.where(self.df > 0, special.chdtrc(self.df, self.statistic), np.nan)


class WaldTest(NamedTuple):
    beta: Any
    se: Any
    df: Any = None

    def pvalue(self) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            z = -np.abs(np.divide(self.beta, self.se))
        return 2 * (special.ndtr(z) if self.df is None else special.stdtr(self.df, z))

    def interval(self) -> tuple[Any, Any]:
        quantile: Any = Z95
        if self.df is not None:
            # A study's replicates have few distinct degrees of freedom, and each quantile is a search.
            distinct, index = np.unique(self.df, return_inverse=True)
            quantile = special.stdtrit(distinct, 0.975)[index]
        with np.errstate(invalid="ignore"):
            return self.beta - quantile * self.se, self.beta + quantile * self.se


def completed(estimate: Estimate) -> Estimate:
    """An estimate of NumPy values, for one table or a batch, with its interval and every p-value."""

    def evaluated(value: Any) -> Any:
        return value.pvalue() if isinstance(value, ChiSquareTest | WaldTest) else value

    test = WaldTest(estimate.beta, estimate.se, estimate.df)
    return estimate._replace(
        ci=test.interval() if estimate.ci is None else estimate.ci,
        pvalue=evaluated(test if estimate.pvalue is None else estimate.pvalue),
        details={name: evaluated(value) for name, value in (estimate.details or {}).items()},
    )


def wald(beta: Any, se: Any, df: float | None = None) -> dict[str, Any]:
    """A result's ``beta``, ``se``, ``ci`` and ``pvalue``, from the normal or from t with ``df`` degrees."""
    test = WaldTest(float(beta), float(se), df)
    low, high = test.interval()
    return {"beta": test.beta, "se": test.se, "ci": (float(low), float(high)), "pvalue": float(test.pvalue())}
