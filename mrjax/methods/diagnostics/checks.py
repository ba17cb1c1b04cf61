"""Checks of an instrument set: do the instruments agree, and are they strong?"""

from dataclasses import dataclass, fields
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mrjax.methods.classic.regression import egger, ivw
from mrjax.methods.instruments import Instruments
from mrjax.normal import Z95
from mrjax.options import number

# Staiger and Stock's rule of thumb.
_WEAK_F = 10
# An effect of so many standard errors is found with 80% power at the 5% level.
DETECTABLE_Z = Z95 + NormalDist().inv_cdf(0.8)


@dataclass(frozen=True, kw_only=True, eq=False)
class Check:
    """A few named numbers. Tables stay attributes."""

    def to_dict(self) -> dict[str, float | str]:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: value for name, value in values.items() if not isinstance(value, pd.DataFrame)}

    def to_frame(self) -> pd.DataFrame:
        """``to_dict()`` as a table of one row."""
        return pd.DataFrame([self.to_dict()])

    def __repr__(self) -> str:
        return "\n".join(
            f"{name:22}{value:.6g}" if isinstance(value, float) else f"{name:22}{value}"
            for name, value in self.to_dict().items()
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Heterogeneity(Check):
    """Cochran's Q about IVW, Rücker's Q′ about Egger, their difference, and the model that they select.

    ``i2`` is the share of Cochran's Q beyond chance. Egger's fields are NaN where it cannot be fitted.
    """

    q_ivw: float
    q_ivw_df: int
    q_ivw_pvalue: float
    i2: float
    q_egger: float
    q_egger_df: int
    q_egger_pvalue: float
    q_difference: float
    q_difference_pvalue: float
    intercept: float
    intercept_se: float
    intercept_pvalue: float
    model: str


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Strength(Check):
    """F is an instrument's squared exposure z-score; ``n_weak`` counts those below 10.

    Egger's slope is diluted by about the factor ``i2_gx``, which should exceed 0.9.
    ``detectable_effect`` is the size of effect that IVW finds with 80% power at the 5% level, if all the
    instruments are valid.
    """

    n_instruments: int
    mean_f: float
    min_f: float
    n_weak: int
    i2_gx: float
    detectable_effect: float


def heterogeneity(table: pd.DataFrame, *, level: float = 0.05, **options: Any) -> Heterogeneity:
    """Test whether the instruments agree on one effect, and whether direct effects have a direction.

    Parameters
    ----------
    table
        At least three instruments.
    level
        The level of the tests that choose ``model``: ``fixed_ivw``, ``random_ivw``, ``fixed_egger`` or
        ``random_egger``, each taken unless a test rejects it in favour of the next.
    **options
        ``ld`` and ``exposures``, as for ``ivw``.

    Returns
    -------
    Heterogeneity
        Cochran's Q, Rücker's Q′, I² and Egger's intercept, with the model that they select.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are fewer than three instruments.

    References
    ----------
    Bowden J, Spiller W, Del Greco M F, et al. Int J Epidemiol 2018;47:1264–1278.

    Examples
    --------
    >>> mr.heterogeneity(table).q_ivw_pvalue
    """
    level = number("level", level, below=1)
    Instruments(table, "heterogeneity", minimum=3)
    line, tilted = ivw(table, **options), egger(table, **options)
    difference = float(np.maximum(line.q - tilted.q, 0))
    difference_pvalue = float(special.chdtrc(1, difference))
    tests = {"fixed_ivw": line.q_pvalue, "random_ivw": difference_pvalue, "fixed_egger": tilted.q_pvalue}
    return Heterogeneity(
        q_ivw=line.q,
        q_ivw_df=line.q_df,
        q_ivw_pvalue=line.q_pvalue,
        i2=i_squared(line.q, line.q_df),
        q_egger=tilted.q,
        q_egger_df=tilted.q_df,
        q_egger_pvalue=tilted.q_pvalue,
        q_difference=difference,
        q_difference_pvalue=difference_pvalue,
        intercept=tilted.intercept,
        intercept_se=tilted.intercept_se,
        intercept_pvalue=tilted.intercept_pvalue,
        model=next((model for model, pvalue in tests.items() if not pvalue < level), "random_egger"),
    )


def instrument_strength(table: pd.DataFrame) -> Strength:
    """The instruments' F statistics, their strength for MR-Egger, and the effect that they can detect.

    Parameters
    ----------
    table
        Independent instruments.

    Returns
    -------
    Strength

    Raises
    ------
    InputError
        If the table is empty or invalid.

    References
    ----------
    Bowden et al. (2016). Assessing the suitability of summary data for two-sample Mendelian randomization
    analyses using MR-Egger regression: the role of the I² statistic. Int J Epidemiol 45, 1961-1974.

    Examples
    --------
    >>> mr.instrument_strength(table).detectable_effect
    """
    instruments = Instruments(table, "instrument_strength", minimum=1)
    x, se_x = instruments.column("beta_exposure"), instruments.positive("se_exposure")
    se_y = instruments.positive("se_outcome")
    f = (x / se_x) ** 2
    scaled, precision = abs(x) / se_y, (se_y / se_x) ** 2
    spread = precision @ (scaled - np.average(scaled, weights=precision)) ** 2
    return Strength(
        n_instruments=instruments.count,
        mean_f=float(f.mean()),
        min_f=float(f.min()),
        n_weak=int(np.sum(f < _WEAK_F)),
        i2_gx=i_squared(float(spread), instruments.count - 1),
        detectable_effect=DETECTABLE_Z / np.linalg.norm(scaled).item() if scaled.any() else np.inf,
    )


def i_squared(q: float, df: int) -> float:
    """Higgins and Thompson's I²: the share of a Q statistic that is beyond chance."""
    return float(1 - df / np.maximum(q, df)) if df else np.nan
