import jax
import numpy as np
import pytest
from scipy import stats

from mrjax.kernels.numerics import ratios

pytestmark = pytest.mark.usefixtures("x64")


def test_weighted_median_is_the_sorted_interpolation():
    rng, median = np.random.default_rng(0), jax.jit(ratios.weighted_median)
    for count in rng.integers(1, 21, 200):
        values, weight = rng.standard_cauchy(20), rng.lognormal(0, 3, 20) * (np.arange(20) < count)
        order = np.argsort(values[:count])
        middles = np.cumsum(weight[order]) - weight[order] / 2
        assert median(values, weight) == pytest.approx(np.interp(weight.sum() / 2, middles, values[order]))


def test_median_and_mad_with_ties_and_padding():
    rng, median, mad = np.random.default_rng(1), jax.jit(ratios.median), jax.jit(ratios.mad)
    for count in rng.integers(1, 21, 200):
        values, used = rng.integers(-4, 5, 20) / 3, np.arange(20) < count
        assert median(values, used) == pytest.approx(np.median(values[used]))
        assert mad(values, used) == pytest.approx(1.4826 * stats.median_abs_deviation(values[used]))


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 1e308, np.nextafter(1, 2)])
def test_selection_ends_on_any_values(odd):
    found = jax.jit(ratios.order_statistic)(np.array([1, 1, 1, odd, odd]), np.ones(5), 2.5)
    assert np.isnan(found) if np.isnan(odd) else found == 1
