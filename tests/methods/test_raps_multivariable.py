import json

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.report.figure import save

TRUTH = np.array([0.5, -0.3, 0.0])
CORRELATION = np.array([[1, 0.3, -0.2, 0.4], [0.3, 1, 0.1, 0], [-0.2, 0.1, 1, -0.3], [0.4, 0, -0.3, 1]])


def simulate(seed=0, size=400, strength=2.5):
    rng = np.random.default_rng(seed)
    true = strength * rng.normal(size=(size, 3)) @ np.linalg.cholesky(0.6 * np.eye(3) + 0.4).T
    true = np.column_stack([true, true @ TRUTH + 0.7 * rng.normal(size=size) * (strength > 0)])
    se = rng.uniform(0.7, 1.4, (size, 4))
    beta = true + se * rng.multivariate_normal(np.zeros(4), CORRELATION, size)
    traits = ["exposure_a", "exposure_b", "exposure_c", "outcome"]
    columns = [f"{kind}_{trait}" for kind in ("beta", "se") for trait in traits]
    return pd.DataFrame(np.hstack([beta, se]), columns=columns).assign(
        pval_selection=1e-4 if strength else 0.9
    )


def test_matches_grapple(shared):
    folder = shared / "reference/raps"
    expected = json.loads((folder / "expected.json").read_text())["multivariable"]
    tolerance = expected["tolerance"]
    for case in expected["fits"]:
        table = pd.read_csv(folder / case["file"], sep="\t")
        table = table.rename(columns={"beta_exposure": "beta_exposure_bmi", "se_exposure": "se_exposure_bmi"})
        fit = mr.raps_multivariable(
            table, exposures=case["exposures"], correlation=case["correlation"], loss=case["loss"]
        )
        for name, value in case["converged"].items():
            np.testing.assert_allclose(getattr(fit, name), value, rtol=tolerance["converged_relative"])
        package, reach = case["reference"], tolerance["reference"]
        assert (abs(fit.beta - package["beta"]) < reach["beta_over_se"] * fit.se).all()
        np.testing.assert_allclose(fit.se, np.diag(package["cov"]) ** 0.5, rtol=reach["se_relative"])
        assert fit.tau2 == pytest.approx(package["tau2"], rel=reach["tau2_relative"])
        if case["name"] == expected["conditional_q"]["case"]:
            wanted = expected["conditional_q"]["q"]
            np.testing.assert_allclose(fit.conditional_q, wanted, rtol=tolerance["conditional_q_relative"])


def test_intervals_cover_with_overlapping_samples():
    fits = [mr.raps_multivariable(simulate(seed), correlation=CORRELATION) for seed in range(300)]
    z = np.array([(fit.beta - TRUTH) / fit.se for fit in fits])
    assert 0.93 <= np.mean(np.abs(z) < 1.96) <= 0.97
    assert np.abs(z.mean(axis=0)).max() < 0.2


def test_a_labelled_correlation_is_matched_by_name(tmp_path):
    labels = ["a", "b", "c", "outcome"]
    shuffled = pd.DataFrame(CORRELATION, labels, labels).iloc[::-1, [2, 0, 3, 1]]
    fit = mr.raps_multivariable(simulate(), exposures=["c", "a", "b"], correlation=shuffled)
    plain = mr.raps_multivariable(simulate(), correlation=CORRELATION)
    np.testing.assert_allclose(fit.beta[labels[:3]], plain.beta, rtol=1e-8)
    assert fit.to_frame()["exposure"].tolist() == ["c", "a", "b"]
    assert fit.pvalue["a"] < 1e-10
    assert "conditional_f" in repr(fit)
    save(fit.plot(), tmp_path / "effects.png")


def test_the_correlation_can_come_from_null_variants():
    table = pd.concat([simulate(), simulate(1, 5000, strength=0)])
    fit = mr.raps_multivariable(table, correlation="estimate", selection_threshold=0.01)
    np.testing.assert_allclose(fit.correlation, CORRELATION, atol=0.05)
    assert fit.n_instruments == 400


def test_exposures_that_the_instruments_cannot_separate_get_a_status():
    table, noise = simulate(), np.random.default_rng(5).normal(size=400)
    table["beta_exposure_c"] = table["beta_exposure_a"] + table["se_exposure_c"] * noise
    assert mr.raps_multivariable(table).status != "ok"


@pytest.mark.parametrize(
    ("change", "choice", "message"),
    [
        ({}, {"exposures": ["a", "z"]}, "beta_exposure_z"),
        ({}, {"exposures": ["a", "a"]}, "distinct names"),
        ({}, {"exposures": []}, "beta_exposure_NAME"),
        ({}, {"correlation": np.eye(3)}, "a row and a column for each"),
        ({}, {"correlation": np.ones((4, 4))}, "positive definite"),
        ({}, {"correlation": np.triu(CORRELATION)}, "symmetric"),
        ({}, {"correlation": "ldsc"}, "matrix of numbers"),
        ({}, {"correlation": "estimate"}, "at least 100 variants"),
        ({"beta_exposure_c": lambda table: 2 * table["beta_exposure_a"]}, {}, "linearly dependent"),
        ({"se_exposure_b": np.nan}, {}, "se_exposure_b must be a finite"),
    ],
)
def test_bad_input_is_refused(change, choice, message):
    with pytest.raises(mr.InputError, match=message):
        mr.raps_multivariable(simulate().assign(**change), **choice)
