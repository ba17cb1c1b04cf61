import numpy as np
import pytest

import mrjax as mr
from tests.methods.tables import reference_fixture as reference_fixture
from tests.methods.tables import simulate


@pytest.mark.parametrize("name", ["ldl_chd", "bmi_sbp"])
def test_matches_the_r_package(reference, name):
    table, entries = reference(name)
    fit, expected = mr.presso(table), entries["presso"]["results"]
    (run,) = expected["per_seed"]
    assert [fit.rss, fit.raw_beta, fit.raw_se, fit.raw_pvalue] == pytest.approx(
        [expected[key] for key in ("rss_observed", "raw_beta", "raw_se", "raw_p")], rel=1e-9
    )
    assert fit.global_pvalue == 1 / 1001
    ours = fit.instruments["outlier_pvalue"].to_numpy() / len(table)
    error = np.abs(ours - np.array(run["outlier_p_bonferroni"]) / len(table))
    assert np.all(error <= 4 * np.sqrt(ours * (1 - ours) / 1000) + 1e-12)


def test_corrected_estimate_where_the_outliers_are_clear(reference):
    table, entries = reference("ldl_chd")
    fit, (run,) = mr.presso(table), entries["presso"]["results"]["per_seed"]
    assert np.flatnonzero(~fit.instruments["valid"]).tolist() == run["outlier_rows"]
    assert [fit.beta, fit.se, fit.pvalue, fit.distortion] == pytest.approx(
        [run[key] for key in ("corrected_beta", "corrected_se", "corrected_p", "distortion_percent")],
        rel=1e-9,
    )
    p = run["distortion_p"]
    assert fit.distortion_pvalue == pytest.approx(p, abs=4 * np.sqrt(p * (1 - p) / 1000))


def test_corrected_estimate_where_the_simulated_outlier_set_is_noisy(reference):
    table, entries = reference("bmi_sbp")
    (run,) = entries["presso"]["results"]["per_seed"]
    assert set(np.flatnonzero(~mr.presso(table).instruments["valid"])) < set(run["outlier_rows"])
    # At this level nothing more is removed, so the estimate is for the package's own set.
    fit = mr.presso(table.drop(index=run["outlier_rows"]), alpha=0.001)
    assert [fit.beta, fit.se, fit.pvalue] == pytest.approx(
        [run[key] for key in ("corrected_beta", "corrected_se", "corrected_p")], rel=1e-9
    )


def test_without_pleiotropy_the_global_test_is_calibrated_and_ivw_stands():
    fits = [mr.presso(simulate(seed, invalid=0)) for seed in range(100)]
    assert np.mean([fit.global_pvalue for fit in fits]) == pytest.approx(0.5, abs=0.1)
    fit = next(fit for fit in fits if fit.global_pvalue > 0.5)
    ivw = mr.ivw(fit.instruments)
    assert (fit.beta, fit.se, fit.n_outliers) == pytest.approx((ivw.beta, ivw.se, 0))


def test_finds_outliers_that_distort():
    fit = mr.presso(simulate(0, invalid=4, shift=12, spread=0))
    assert not fit.instruments["valid"][:4].any()
    assert fit.beta == pytest.approx(0.4, abs=2 * fit.se)
    assert fit.distortion > 0
    assert fit.distortion_pvalue < 0.05
