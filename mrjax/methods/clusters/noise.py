"""A model of the outcome effects, from which the homogeneity test and the intervals simulate tables."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from mrjax.kernels.base import Effects
from mrjax.methods.instruments import Floats

# Stopping early keeps the fitted distribution of strengths smooth. More SNPs bear, and need, a sharper one.
_SNPS_PER_EM_STEP, _EM_STEPS = 10, (20, 100)
_GRID_POINTS = 100
# z-scores beyond the last bin are strong enough to take as exact.
_BINS, _BIN_WIDTH = 200, 0.1


class NoiseModel(NamedTuple):
    """A SNP's outcome effect is a causal effect times ``true_x``, plus ``scale`` times one of the ``errors``.

    ``true_x`` is the SNP's expected true exposure effect, and ``slope`` the best single causal effect.
    """

    true_x: Floats
    slope: float
    scale: Floats
    errors: Floats


def fit_noise(z: Floats, data: Effects, kept: NDArray[np.bool_]) -> NoiseModel:
    """Fit the model to the instruments, of which ``kept`` give the slope.

    The errors are the residuals themselves: normal ones of equal variance would scatter the kept subgroups
    far more than a valid majority does. Each is taken from the median of its neighbours in strength, so that
    real differences between margins do not pass for over-dispersion.
    """
    _, se_x, y, se_y, _ = map(np.asarray, data)
    sign = np.where(z < 0, -1, 1)
    x = sign * se_x * expected_strength(abs(z))
    slope = x[kept] @ y[kept] / (x[kept] @ x[kept])
    scale = sign * np.hypot(se_y, slope * se_x)
    residuals = ((y - slope * x) / scale)[np.argsort(abs(z).round(9), kind="stable")]
    reach = int(2 * np.sqrt(len(z)))
    # The median of m neighbours adds π/2m of their variance, which would make the test too cautious.
    errors = (residuals - _median_of_neighbours(residuals, reach)) / np.sqrt(1 + np.pi / (4 * reach))
    return NoiseModel(x, slope, scale, errors)


def expected_strength(z: Floats) -> Floats:
    """The mean true z-score behind each absolute z-score, by empirical Bayes, allowing for a threshold.

    Noise and the winner's curse distort weak clubs' slopes more than strong ones', even under one effect.
    """
    weakest = z.min()
    # The offset keeps rounded z-scores off the edges of the bins.
    bins = ((z - weakest) / _BIN_WIDTH + 1e-6).astype(int)
    near = bins < _BINS
    _, member, count = np.unique(bins[near], return_inverse=True, return_counts=True)
    seen = np.bincount(member, z[near]) / count
    true = np.linspace(max(weakest - 4, 0), seen[-1] + 1, _GRID_POINTS)
    selected = special.ndtr(true - weakest) + special.ndtr(-true - weakest)
    same, turned = (np.exp(-((seen[:, None] - mean) ** 2) / 2) / selected for mean in (true, -true))
    # These are shares among the selected variants, so the start is flat before selection.
    likelihood, prior = same + turned, selected.copy()
    for _ in range(np.clip(len(z) // _SNPS_PER_EM_STEP, *_EM_STEPS)):
        prior *= count / (likelihood @ prior) @ likelihood
    shift = (same - turned) @ (prior * true) / (likelihood @ prior) - seen
    return z + np.interp(z, seen, shift) * near


def _median_of_neighbours(values: Floats, reach: int) -> Floats:
    """A running median without the value itself, which would pile residuals up at 0.

    SciPy's one-dimensional filters ignore a hole in their footprint, so it is made from three ranks.
    """
    lower, middle, upper = (
        ndimage.rank_filter(values, reach + step, 2 * reach + 1, mode="mirror") for step in (-1, 0, 1)
    )
    return (np.where(values >= middle, lower, middle) + np.where(values > middle, middle, upper)) / 2
