import numpy as np
import pytest
from scipy import stats

from mrjax.kernels.numerics import bca


@pytest.mark.parametrize("statistic", [np.mean, np.median, np.var])
def test_agrees_with_scipy(statistic):
    sample = np.random.default_rng(0).exponential(size=41)
    theirs = stats.bootstrap((sample,), statistic, n_resamples=999, method="BCa", random_state=1)
    jackknife = np.array([[statistic(np.delete(sample, row)) for row in range(41)]])
    bootstrap = np.append(np.nan, theirs.bootstrap_distribution)[None]
    ours = bca.interval(np.array([statistic(sample)]), bootstrap, jackknife)
    percentile = np.percentile(theirs.bootstrap_distribution, [2.5, 97.5])
    expected = [theirs.standard_error, *theirs.confidence_interval, *percentile]
    assert np.ravel(ours) == pytest.approx(expected, rel=1e-10)


def test_degenerate_replicates_follow_the_stated_rules():
    spread = np.linspace(-1, 1, 201)
    bootstrap = np.array([spread, spread + 5, 0 * spread, np.nan * spread])
    _, low, high, *_ = bca.interval(np.zeros(4), bootstrap, np.zeros((4, 10)))
    assert [low[0], high[0]] == pytest.approx([-0.95, 0.95])
    assert 4 <= low[1] <= high[1] < 4.01
    assert low[2] == high[2] == 0
    assert np.isnan([low[3], high[3]]).all()
