import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mrjax as mr
from tests.methods.tables import REFERENCES, arrays, frame, simulate
from tests.methods.tables import reference_fixture as reference_fixture


def loglik(table, psi, slopes):
    x, _, y, se_y = arrays(table)
    valid = stats.norm.logpdf(y / x, np.reshape(slopes, (-1, 1)), se_y / abs(x))
    return np.maximum(valid, stats.norm.logpdf(y / x, 0, np.hypot(se_y / x, psi))).sum(axis=1)


@pytest.mark.parametrize("name", REFERENCES)
def test_matches_the_r_package_to_its_grid_step(reference, name):
    table, entries = reference(name)
    fit, expected = mr.contamination_mixture(table), entries["contamination_mixture"]["results"]
    assert fit.psi == pytest.approx(expected["psi"], rel=1e-9)
    assert [fit.beta, *fit.ci] == pytest.approx(
        [expected["beta"], *expected["ci_lower"], *expected["ci_upper"]], abs=0.01
    )
    assert (fit.n_valid, fit.n_intervals) == (expected["n_valid"], 1)
    ours, theirs, null = loglik(table, fit.psi, [fit.beta, expected["beta"], 0])
    assert ours >= theirs
    assert fit.pvalue == pytest.approx(stats.chi2.sf(2 * (ours - null) / fit.dispersion, 1), rel=1e-6, abs=0)
    # R multiplies by the dispersion where it should divide.
    assert stats.chi2.isf(expected["p_reference"], 1) == pytest.approx(2 * (theirs - null) * fit.dispersion)


def test_the_estimate_and_a_split_confidence_set_match_a_fine_grid():
    half = simulate(0, 20, invalid=0)
    table = pd.concat([half, half.assign(beta_outcome=-1.001 * half["beta_outcome"])])
    fit, slopes = mr.contamination_mixture(table, psi=1), np.linspace(-1, 1, 20001)
    curve = loglik(table, 1, slopes)
    inside = 2 * (curve.max() - curve) < stats.chi2.isf(0.05, 1) * fit.dispersion
    assert fit.n_intervals == 2
    assert fit.beta == pytest.approx(slopes[curve.argmax()], abs=1e-4)
    assert np.ravel(fit.intervals) == pytest.approx(slopes[1:][np.diff(inside)], abs=2e-4)


def test_uninformative_instruments_give_an_unbounded_set():
    fit = mr.contamination_mixture(frame([1, 1, 1], 0.1, [0.1, 0.2, 0.3], 5.0))
    assert (fit.ci, fit.status) == ((-np.inf, np.inf), "weak_instruments")
