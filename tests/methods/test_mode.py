import numpy as np
import pytest
from scipy import stats

import mrjax as mr
from tests.methods.tables import REFERENCES, arrays, frame, simulate
from tests.methods.tables import reference_fixture as reference_fixture


def brute_force(ratio, weight, points):
    """The highest point of the density, searched between the quantiles that hold 98% of the weight."""
    spread = min(ratio.std(ddof=1), stats.median_abs_deviation(ratio, scale="normal"))
    width = 0.9 * spread * len(ratio) ** -0.2
    grid = np.linspace(*np.quantile(ratio, [0.01, 0.99], weights=weight, method="inverted_cdf"), points)
    return grid[np.argmax(np.exp(-(((grid[:, None] - ratio) / width) ** 2) / 2) @ weight)]


def ratio_and_variance(table):
    x, se_x, y, se_y = arrays(table)
    return y / x, (se_y / x) ** 2 + (y * se_x / x**2) ** 2


@pytest.mark.parametrize("name", REFERENCES)
def test_finds_the_peak_that_the_r_grid_approximates(reference, name):
    table, entries = reference(name)
    fit, expected = mr.weighted_mode(table), entries["weighted_mode"]["results"]
    assert fit.beta == pytest.approx(entries["weighted_mode"]["derived"]["beta_exact_mode"], rel=1e-6)
    assert fit.bandwidth == pytest.approx(expected["bandwidth"], rel=1e-9)
    assert fit.beta == pytest.approx(expected["beta"], abs=expected["grid_step"])
    assert fit.pvalue == pytest.approx(2 * stats.t.sf(fit.beta / fit.se, len(table) - 1), rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("weighting", "key"), [("equal", "beta_simple_mode"), ("first_order", "beta_first_order_weights")]
)
def test_other_weights(reference, weighting, key):
    table, entries = reference("bmi_sbp")
    expected = entries["weighted_mode"]["results"]
    fit = mr.weighted_mode(table, weighting=weighting)
    assert fit.beta == pytest.approx(expected[key], abs=expected["grid_step"])


def test_standard_error_matches_r_where_its_grid_is_fine(reference):
    table, entries = reference("bmi_t2d")
    se = entries["weighted_mode"]["results"]["se"]
    assert mr.weighted_mode(table).se == pytest.approx(se["mean"], abs=4 * se["sd"] * np.sqrt(1.1))


@pytest.mark.parametrize("name", ["ldl_chd", "bmi_sbp"])
def test_standard_error_matches_a_brute_force_bootstrap(reference, name):
    table, _ = reference(name)
    (ratio, variance), rng = ratio_and_variance(table), np.random.default_rng(0)
    modes = [brute_force(rng.normal(ratio, np.sqrt(variance)), 1 / variance, 1200) for _ in range(1000)]
    # Two MADs of 1000 draws differ by 5% in standard deviation.
    assert mr.weighted_mode(table).se == pytest.approx(
        stats.median_abs_deviation(modes, scale="normal"), rel=0.15
    )


def test_an_extreme_ratio_does_not_coarsen_the_estimate(reference):
    table, _ = reference("bmi_cad")
    assert mr.weighted_mode(table, n_boot=10).beta == pytest.approx(0.40, abs=0.005)


def test_picks_the_highest_of_rival_peaks():
    for seed in range(20):
        table = simulate(seed, invalid=25, shift=10, spread=0)
        ratio, variance = ratio_and_variance(table)
        assert mr.weighted_mode(table).beta == pytest.approx(brute_force(ratio, 1 / variance, 4000), abs=1e-3)


def test_identical_ratios():
    x = np.arange(1.0, 9)
    fit = mr.weighted_mode(frame(x, 0.1, 2 * x, 0.1))
    assert fit.beta == pytest.approx(2)
    assert fit.se > 0
