import numpy as np
import pytest
from scipy import stats

from mrjax.methods.clusters import homogeneity, noise


@pytest.mark.parametrize("threshold", [0, 5.45])
def test_expected_strength_is_the_posterior_mean_whatever_the_threshold(threshold):
    z = abs(np.random.default_rng(0).normal(0, np.sqrt(1 + 3**2), 200_000))
    z = z[z > threshold]
    assert np.mean(abs(noise.expected_strength(z) - 0.9 * z)) < 0.06


def test_the_running_median_leaves_out_the_value_itself():
    values = np.random.default_rng(1).normal(size=40).round(1)
    padded = np.pad(values, 6, "reflect")
    expected = [np.median(np.delete(padded[row : row + 13], 6)) for row in range(40)]
    assert noise._median_of_neighbours(values, 6).tolist() == pytest.approx(expected)


def test_pvalues_are_uniform_whatever_the_clubs_noise():
    slopes = 0.3 + np.random.default_rng(2).standard_t(3, (400, 100, 12)) * np.geomspace(0.01, 1, 12)
    pvalues = [homogeneity.homogeneity(each[0], each[1:], np.ones(3)).pvalue for each in slopes]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01
