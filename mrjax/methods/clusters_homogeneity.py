"""Do the clubs' slopes differ by more than picking subgroups makes them differ under one effect?"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mrjax.kernels.base import Effects
from mrjax.methods.instruments import Floats


class Homogeneity(NamedTuple):
    """``spread`` is the mean distance of the clubs' slopes from a common one, in units of its null mean.

    ``overdispersion`` is the variance of the simulated errors, as a multiple of the sampling variance.
    """

    spread: float
    pvalue: float
    overdispersion: float
    n_null: int


def fit_null(z: Floats, data: Effects, slope: float) -> tuple[Floats, Floats, Floats]:
    """The mean, scale and sorted errors of the outcome effects under one causal effect.

    Errors keep the residuals' own distribution: normal ones of equal variance would scatter the kept
    subgroups far more than a valid majority does. Each residual is taken from the median of its neighbours
    in strength, so that real differences between margins do not pass for over-dispersion.
    """
    x, se_x, y, se_y, _ = map(np.asarray, data)
    scale = np.where(x < 0, -1, 1) * np.hypot(se_y, slope * se_x)
    residuals = ((y - slope * x) / scale)[np.argsort(abs(z).round(9), kind="stable")]
    reach = min(int(np.sqrt(len(x))) + 3, len(x) - 1)
    neighbours = np.arange(-reach, reach + 1) != 0
    trend = ndimage.median_filter(residuals, footprint=neighbours, mode="mirror")
    return slope * x, scale, np.sort(residuals - trend)


def homogeneity(slopes: Floats, simulated: Floats, errors: Floats) -> Homogeneity:
    """Compare the clubs' ``slopes`` with their rows of ``simulated`` slopes."""
    overdispersion = float(np.mean(errors**2))
    if len(slopes) < 2 or len(simulated) < 2:
        return Homogeneity(np.nan, np.nan, overdispersion, len(simulated))
    simulated = simulated - np.median(simulated, axis=0)
    # Without noise the scales are 0, and then there is nothing to test.
    with np.errstate(divide="ignore", invalid="ignore"):
        precision = 1 / abs(simulated).mean(axis=0)
        both = np.vstack([slopes, simulated])
        common = both @ precision**2 / np.sum(precision**2)
        spread = abs(both - common[:, None]) @ precision
        pvalue = np.mean(spread >= spread[0]) if np.isfinite(spread[0]) else np.nan
        return Homogeneity(
            float(spread[0] / spread[1:].mean()), float(pvalue), overdispersion, len(simulated)
        )
