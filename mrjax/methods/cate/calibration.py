"""The centre and scale of the statistics of unaffected genes: the empirical null (Efron 2004).

The median and the median absolute deviation (MAD) find them while few genes are affected. When many are, the
MAD measures the effects and hides them all. The null is then taken from a mixture in which it is one part.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from mrjax.kernels.cate.factors import FactorModel
from mrjax.methods.instruments import Floats

# With a larger share of null genes the median and MAD are good, and vary less than the mixture's estimates.
_MOSTLY_NULL = 0.9
# The mixture's effects, in units of the null's scale. Smaller ones could not be told from a wider null.
_EFFECTS = np.arange(2.5, 8.1, 0.5)
_SHIFTS = np.concatenate([[0], _EFFECTS, -_EFFECTS])
# Still larger effects come from a Cauchy distribution of this scale.
_OUTLIER_SCALE = 15
# Imaginary null genes, as a share of the real ones and at least. Between equally good fits they choose the
# one with the fewest effects.
_PRIOR_SHARE, _PRIOR_GENES = 0.02, 10
# Larger statistics are cut to this size, so that a few genes do not decide what is shared.
_LARGEST_Z = 10
_EM_STEPS, _TOLERANCE = 300, 1e-6


class EmpiricalNull(NamedTuple):
    """Unaffected genes' statistics are ``centre + scale * t``. Only the mixture estimates their ``share``."""

    centre: float
    scale: float
    share: float = np.nan


def mad_null(z: Floats, centre: float, mad: float, df: int) -> EmpiricalNull:
    """The null about the median, with the scale at which t fits the middle of the statistics.

    Affected genes inflate the MAD: 5% of them would bring the level of a 5% test below 4%. So the scale is
    refitted to the statistics inside the null's central 95%.
    """
    size, scale = np.abs(z - centre), mad * special.ndtri(0.75) / special.stdtrit(df, 0.75)
    if not mad > 1e-10:
        return EmpiricalNull(centre, np.nan)
    for _ in range(3):
        central = size[size <= scale * special.stdtrit(df, 0.975)]
        scale = np.median(central) / special.stdtrit(df, 0.5 + 0.95 / 4) or scale
    return EmpiricalNull(centre, scale)


def shared_variance(z: Floats, residuals: Floats, variance: Floats, factors: FactorModel) -> float:
    """The part of the statistics' mean square that the genes' remaining correlations predict.

    A confounder that the factors missed spreads the statistics much as real effects do. Unlike them it also
    correlates the residuals, so that each gene's statistic can be predicted from the others'.
    """
    scores, loadings, noise = map(np.asarray, factors[:3])
    used = np.isfinite(scores).all(axis=0)
    scores, loadings, tested = scores[:, used], loadings[used], variance > 0
    z, sd = np.where(tested, z.clip(-_LARGEST_Z, _LARGEST_Z), 0), np.sqrt(np.where(tested, noise, 1))
    by_sample = residuals @ (z / sd) - scores @ (loadings @ (z / sd))
    own = (len(residuals) * variance - np.sum(scores**2, axis=0) @ loadings**2) / sd**2
    predicted = by_sample @ residuals / sd - own * z
    return max(predicted @ z, 0) ** 2 / (predicted @ predicted or 1) / tested.sum()


def mixture_null(
    z: Floats, by_mad: EmpiricalNull, theoretical_scale: float, shared: Callable[[], float], df: int
) -> EmpiricalNull | None:
    """The null part of a mixture, or None unless many genes are affected and that part is centred near 0.

    Its variance is at least that of a model which fits perfectly (``theoretical_scale`` squared) plus the
    ``shared`` variance, which takes a pass over the data and is found only if it is needed.
    """

    def holds_most_genes(scale: float) -> bool:
        """Whether the middle of a null with this scale, centred on 0, is nearly full."""
        return bool(np.mean(abs(z) < scale) > _MOSTLY_NULL * (2 * special.stdtr(df, 1) - 1))

    if np.isnan(by_mad.scale) or holds_most_genes(theoretical_scale):
        return None
    least_scale = np.sqrt(theoretical_scale**2 + shared())
    if holds_most_genes(least_scale):
        return None
    # Binned, the fit takes the same time for any number of genes.
    width = max(0.2 * theoretical_scale, 0.05 * by_mad.scale)
    bins, counts = np.unique(np.round((z - by_mad.centre) / width).clip(-400, 400), return_counts=True)
    values = by_mad.centre + width * bins
    prior = max(_PRIOR_SHARE * len(z), _PRIOR_GENES)

    def score(fit: tuple[EmpiricalNull, float]) -> float:
        # A cluster away from 0 must hold three times as many genes to be preferred as the null.
        null, log_posterior = fit
        return log_posterior + prior * np.log(3) * (abs(null.centre) < null.scale / 2)

    starts = EmpiricalNull(0, least_scale), EmpiricalNull(0, 2 * least_scale), by_mad
    null, _ = max((_fit(values, counts, start, least_scale, prior, df) for start in starts), key=score)
    return null if null.share < _MOSTLY_NULL and abs(null.centre) < null.scale else None


def _fit(
    values: Floats, counts: np.ndarray, start: EmpiricalNull, least_scale: float, prior: float, df: int
) -> tuple[EmpiricalNull, float]:
    """Fit ``centre + scale * (shift + t)`` by EM, with free shares of the shifts. Also the log posterior."""
    centre, scale, _ = start
    shares = np.full(len(_SHIFTS) + 1, 0.3 / len(_SHIFTS))
    shares[0] = 0.7
    t_constant = np.exp(special.gammaln((df + 1) / 2) - special.gammaln(df / 2)) / np.sqrt(df * np.pi)
    outlier_scale = _OUTLIER_SCALE * start.scale
    log_posterior = -np.inf
    for _ in range(_EM_STEPS):
        kernel = 1 + (((values - centre) / scale)[:, None] - _SHIFTS) ** 2 / df
        outlier = 1 / (np.pi * outlier_scale * (1 + (values / outlier_scale) ** 2))
        joint = np.column_stack([t_constant / scale * kernel ** (-(df + 1) / 2), outlier]) * shares
        density = joint.sum(axis=1)
        previous, log_posterior = log_posterior, counts @ np.log(density) + prior * np.log(shares[0])
        if log_posterior - previous < _TOLERANCE * counts.sum():
            break
        genes = joint * (counts / density)[:, None]
        shares = genes.sum(axis=0)
        inliers = shares[:-1].sum()
        shares[0] += prior
        shares /= shares.sum()

        # Given the weights that make t a normal, 1 / scale is the root of a quadratic.
        weight = genes[:, :-1] * (df + 1) / (df * kernel)
        by_value, shifted = weight.sum(axis=1), weight @ _SHIFTS
        mean, mean_shift = by_value @ values / by_value.sum(), shifted.sum() / by_value.sum()
        squares, cross = by_value @ (values - mean) ** 2, shifted @ (values - mean)
        scale = max((np.sqrt(cross**2 + 4 * inliers * squares) - cross) / (2 * inliers), least_scale)
        centre = mean - scale * mean_shift
    return EmpiricalNull(float(centre), float(scale), float(shares[0])), log_posterior
