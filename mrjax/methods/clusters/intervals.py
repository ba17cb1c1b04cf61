"""Intervals and p-values that allow for the bias of keeping each club's largest subgroup.

A subgroup is chosen by its outcome effects, so its slope is pulled towards 0, and towards the direct effects
of any invalid SNPs that it takes in. The first bias does not shrink as SNPs are added, and the bootstrap
cannot see it, since the table and its resamples share it. Tables simulated with known effects do show it.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from mrjax.kernels.clusters.clubs import Resampling
from mrjax.kernels.numerics import bca
from mrjax.methods.clusters.noise import NoiseModel
from mrjax.methods.clusters.replicates import Clustering
from mrjax.methods.instruments import Floats
from mrjax.normal import Z95

# With this many simulated tables, a bias has a Monte Carlo error of a tenth of the estimate's own error.
N_SIMULATIONS = 100
_EM_STEPS = 40
# Errors further than this many robust SDs from the median take no part in finding the mode.
_OUTLIER = 6
# A larger bias than this share of an estimate is not a pull in proportion to it.
_LARGEST_ATTENUATION = 0.3
# A standard error below this share of the estimate is rounding error.
_NO_NOISE = 1e-9


def simulate_bias(
    clustering: Clustering, slopes: Floats, noise: NoiseModel, advance: Callable[[float], None]
) -> tuple[Floats, Floats]:
    """Each club's mean Σx·(y − slope·x) and Σx² over kept SNPs, in tables whose effects are ``slopes``.

    The bias of any pooled set of clubs is the sum of the first over the sum of the second. The errors are
    centred on their mode, because the method assumes that the commonest direct effect is 0.
    """
    truth = np.zeros(len(clustering.used))
    truth[clustering.used] = np.nan_to_num(slopes)
    model = truth[clustering.slot] * noise.true_x, noise.scale, noise.errors - _mode(noise.errors)
    simulated = clustering.replicate(Resampling.NULL, N_SIMULATIONS, advance, model)
    excess, squares = (simulated.xy - truth * simulated.xx).mean(axis=0), simulated.xx.mean(axis=0)
    return excess[clustering.used], squares[clustering.used]


def inference(beta: Floats, bias: Floats, bootstrap: Floats, jackknife: Floats) -> dict[str, Floats]:
    """The columns of a table of estimates, from a row of ``bootstrap`` and ``jackknife`` replicates for each.

    The true effect is taken to lie between ``beta`` and ``beta - bias``, give or take the bootstrap's error.
    The p-value inverts that interval, so it is below 0.05 exactly when the interval excludes 0.
    """
    summary = bca.interval(beta, bootstrap, jackknife)._asdict()
    se = summary.pop("se")
    # The simulation took an estimate that was already pulled towards 0 as its truth, so it finds too little.
    attenuation = np.clip(-bias / np.where(beta == 0, np.inf, beta), 0, _LARGEST_ATTENUATION)
    bias = np.where(se <= _NO_NOISE * abs(beta), 0, bias / (1 - attenuation))
    low, high = beta - np.maximum(bias, 0), beta - np.minimum(bias, 0)
    distance_from_zero = np.maximum(low, 0) - np.minimum(high, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        pvalue = 2 * special.ndtr(-distance_from_zero / se)
    interval = {"ci_low": low - Z95 * se, "ci_high": high + Z95 * se}
    return {"beta": beta, "se": se, **interval, "pvalue": pvalue, "bias": bias, **summary}


def _mode(values: Floats) -> float:
    """The peak of one normal or, if BIC prefers two, of the taller. A kernel estimate is too noisy."""
    median = np.median(values)
    spread = 1.4826 * np.median(abs(values - median))
    if not spread > 0:
        return float(median)
    z = (values - median) / spread
    z = z[abs(z) < _OUTLIER]
    # EM starts from the densest half of the values and the rest.
    ordered, half = np.sort(z), len(z) // 2
    start = np.argmin(ordered[half:] - ordered[: len(z) - half])
    inside = (ordered[start] <= z) & (z <= ordered[start + half])
    member = np.where([inside, ~inside], 0.9, 0.1)
    for _ in range(_EM_STEPS):
        size = member.sum(axis=1)
        mean = member @ z / size
        squares = (z - mean[:, None]) ** 2
        # A prior of a few values keeps a component from collapsing on to a handful of them.
        variance = (np.vecdot(member, squares) + 1) / (size + 2)
        height = size / len(z) / np.sqrt(variance)
        density = height[:, None] * np.exp(-squares / (2 * variance[:, None])) + 1e-300
        member = density / density.sum(axis=0)
    gain = np.log(density.sum(axis=0)).sum() + len(z) * (np.log(z.var()) + 1) / 2
    return float(median + spread * (mean[height.argmax()] if gain > 1.5 * np.log(len(z)) else z.mean()))
