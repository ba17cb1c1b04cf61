import numpy as np
import pytest

import mrjax as mr
from tests.methods.tables import arrays, simulate
from tests.methods.tables import reference_fixture as reference_fixture

R_GRID = np.linspace(-1, 1, 201)
CASES = [
    ("ldl_chd", "mrmix_wide_grid", np.linspace(0, 5, 101)),
    ("bmi_sbp", "mrmix", R_GRID),
    ("bmi_t2d", "mrmix", R_GRID),
]


@pytest.mark.parametrize(("name", "key", "grid"), CASES)
def test_matches_the_r_package_on_its_grid(reference, name, key, grid):
    table, entries = reference(name)
    fit, expected = mr.mrmix(table, grid=grid), entries[key]["results"]
    assert fit.beta == pytest.approx(expected["beta"], abs=1e-9)
    assert fit.pi0 == pytest.approx(expected["pi0"], abs=1e-4)
    assert [fit.se, fit.sigma2] == pytest.approx([expected["se"], expected["sigma2"]], rel=1e-3)
    if "profile_pi0" in expected:
        np.testing.assert_allclose(fit.profile["pi0"], expected["profile_pi0"], atol=1e-3)


@pytest.mark.parametrize(("name", "key", "grid"), CASES)
def test_the_fitted_grid_finds_the_same_peak(reference, name, key, grid):
    table, entries = reference(name)
    fit, expected = mr.mrmix(table), entries[key]["results"]
    assert fit.status == "ok"
    assert fit.beta == pytest.approx(expected["beta"], abs=(grid[1] - grid[0]) / 2)
    assert fit.pi0 >= expected["pi0"] - 1e-4


def test_a_grid_that_misses_the_effect_is_flagged():
    with pytest.warns(mr.FitWarning, match="at_boundary"):
        mr.mrmix(simulate(0), grid=np.linspace(0.45, 1, 101))


def test_a_narrow_peak_among_far_outliers():
    table = simulate(0, beta=30, spread=3000)
    table["se_exposure"] /= 1000
    table["beta_outcome"] += 30 * table["beta_exposure"] - simulate(0, beta=30, invalid=0)["beta_outcome"]
    table["beta_outcome"] += np.random.default_rng(0).normal(0, 0.01, len(table))
    assert mr.mrmix(table).beta == pytest.approx(30, abs=0.05)


def test_without_pleiotropy_it_is_the_all_valid_fit():
    table = simulate(3, invalid=0)
    table[["se_exposure", "se_outcome"]] *= 1.3
    fit, (x, se_x, y, se_y) = mr.mrmix(table), arrays(table)
    slopes = np.linspace(0.3, 0.5, 2001)[:, None]
    best = slopes[np.sum((y - slopes * x) ** 2 / (se_y**2 + slopes**2 * se_x**2), axis=1).argmin(), 0]
    assert fit.status == "no_pleiotropy"
    assert fit.beta == pytest.approx(best, abs=2e-4)
    assert fit.se == pytest.approx(mr.divw(table).se, rel=0.02)
