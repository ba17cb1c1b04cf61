"""CATE's tests: of each gene's effect, and of confounding."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from mrjax.methods.cate.calibration import EmpiricalNull, mad_null, mixture_null
from mrjax.methods.instruments import Floats
from mrjax.normal import benjamini_hochberg


class GeneTests(NamedTuple):
    """The tests of one primary variable, and the columns that summarise its statistics."""

    z: Floats
    pvalue: Floats
    fdr: Floats
    summary: dict[str, float]


def gene_tests(
    z_raw: Floats,
    tested: np.ndarray,
    rows: int,
    df: int,
    calibrate: bool | Literal["mad"],
    shared_variance: Callable[[Floats], float],
) -> GeneTests:
    """Test every gene for one primary variable.

    The noise variances in ``z_raw`` were divided by ``rows``, but have only ``df`` degrees of freedom.
    ``shared_variance`` is that of ``calibration``, as a function of the statistics alone.
    """
    values = z_raw[tested]
    median = float(np.median(values))
    mad = 1.4826 * float(np.median(np.abs(values - median)))
    theoretical = EmpiricalNull(0.0, np.sqrt(rows / df))
    if not calibrate:
        null, z = theoretical, z_raw
    else:
        null = mad_null(values, median, mad, df)
        z = (z_raw - median) / (mad if np.isfinite(null.scale) else np.nan)
        if calibrate != "mad" and (
            mixture := mixture_null(values, null, theoretical.scale, lambda: shared_variance(z_raw), df)
        ):
            null, z = mixture, (z_raw - mixture.centre) / mixture.scale
    pvalue = 2 * special.stdtr(df, -np.abs(z_raw - null.centre) / null.scale)
    fdr = np.full_like(z, np.nan)
    fdr[tested] = benjamini_hochberg(pvalue[tested])
    summary = {"median": median, "scale": mad, "null_centre": null.centre, "null_scale": null.scale}
    return GeneTests(z, pvalue, fdr, summary | {"null_share": null.share})


def confounding_tests(confounding: Floats, effect_variance: Floats, rows: int) -> dict[str, Floats]:
    """Whether the factors depend on each primary variable: the χ² test, and Hotelling's version of it."""
    count = confounding.shape[1] or np.nan
    statistic, df = np.sum(confounding**2, axis=1) / effect_variance, rows - count + 1
    return {
        "confounding_chi2": statistic,
        "confounding_pvalue": special.chdtrc(count, statistic),
        "confounding_pvalue_f": special.fdtrc(count, df, statistic * df / (rows * count)),
    }
