import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import mrjax as mr
from mrjax.kernels.classic import cml as kernel
from mrjax.methods.instruments import Instruments
from tests.methods.tables import REFERENCES, arrays, simulate
from tests.methods.tables import reference_fixture as reference_fixture


def lowest_bic(table, n, slopes):
    x, se_x, y, se_y = arrays(table)

    def bic(slope):
        return np.minimum((y - slope * x) ** 2 / (se_y**2 + slope**2 * se_x**2), np.log(n)).sum()

    best = np.argmin([bic(slope) for slope in slopes])
    return optimize.minimize_scalar(bic, bracket=tuple(slopes[best - 1 : best + 2]))


@pytest.mark.parametrize("name", REFERENCES)
def test_matches_the_r_package(reference, name):
    table, entries = reference(name)
    expected, n = entries["cml_ma_bic"]["results"], entries["cml_ma_bic"]["options"]["n"]
    fit = mr.cml(table, n=n, n_perturb=0)
    keys = ["beta", "se", "bic_beta", "bic_se"]
    assert [getattr(fit, key) for key in keys] == pytest.approx([expected[key] for key in keys], rel=1e-5)
    assert fit.pvalue == pytest.approx(expected["p"], rel=0.01, abs=1e-300)
    assert fit.n_invalid == expected["bic_K"]
    assert np.flatnonzero(~fit.instruments["valid"]).tolist() == expected["bic_invalid_rows"]

    path = fit.path[fit.path["n_invalid"] <= expected["path_K_max"]]
    sizes = path["n_invalid"].to_numpy()
    found = {"beta": path["beta"], "se": path["se"], "negloglik": (path["bic"] - sizes * np.log(n)) / 2}
    for key, values in found.items():
        np.testing.assert_allclose(values, np.array(expected[f"path_{key}"])[sizes], rtol=1e-5)


@pytest.mark.parametrize("name", REFERENCES)
def test_perturbation_matches_the_r_package(reference, name):
    table, entries = reference(name)
    expected = entries["cml_ma_bic_dp"]["results"]
    fit = mr.cml(table, n=entries["cml_ma_bic_dp"]["options"]["n"])
    assert fit.beta == pytest.approx(expected["beta"]["mean"], abs=0.4 * expected["se"]["mean"])
    assert fit.se == pytest.approx(expected["se"]["mean"], rel=0.25)


def test_perturbation_with_the_same_draws(reference, shared, x64):
    table, entries = reference("ldl_chd")
    draws = pd.read_csv(shared / "reference/comparators/ldl_chd_perturbations.tsv", sep="\t")
    errors = np.zeros((20, 2, 576))
    errors[..., :28] = draws[["z_exposure", "z_outcome"]].to_numpy().reshape(20, 28, 2).transpose(0, 2, 1)
    fit = kernel.fit_with(Instruments(table, "cml", 3).effects(), 17723.0, np.inf, errors)
    expected = entries["cml_ma_bic_dp_fixed_draws"]["results"]
    assert [fit.beta, fit.se] == pytest.approx([expected["beta"], expected["se"]], rel=1e-5)
    pvalues = 2 * stats.norm.sf(np.abs(fit.fit_z))
    assert pvalues == pytest.approx([expected["gof1_p"], expected["gof2_p"]], rel=1e-3)


def test_the_search_reaches_the_lowest_bic(reference):
    table, _ = reference("bmi_t2d")
    fit = mr.cml(table, n=384188, n_perturb=0, search_margin=0)
    assert fit.n_invalid == 17
    assert fit.path["bic"].min() == pytest.approx(lowest_bic(table, 384188, np.linspace(0, 1, 2001)).fun)


def test_a_start_at_zero_does_not_trap_the_fit():
    table = simulate(0, beta=1, invalid=0)
    table.loc[:19, "beta_outcome"] = np.random.default_rng(0).normal(0, 0.01, 20)
    assert mr.cml(table, search_margin=np.inf).beta == pytest.approx(0, abs=0.1)
    assert mr.cml(table).beta == pytest.approx(1, abs=0.06)


def test_converges_when_exposure_errors_dominate():
    table = simulate(0, beta=20, invalid=0)
    fit, exact = mr.cml(table, n_perturb=0), lowest_bic(table, 1e5, np.linspace(15, 25, 1001))
    assert fit.bic_beta == pytest.approx(exact.x, rel=1e-6)


def test_sample_size_comes_from_the_table_or_is_asked_for():
    table = simulate(0)
    assert mr.cml(table, n_perturb=0).n == 1e5
    with pytest.raises(mr.InputError, match="sample size"):
        mr.cml(table.drop(columns=["n_exposure", "n_outcome"]))


def test_many_instruments_need_few_models_for_the_average_over_all(x64):
    rng, count, penalty = np.random.default_rng(0), 560, np.log(1e3)
    table = simulate(0, count, invalid=0)
    table["beta_outcome"] += table["se_outcome"] * rng.normal(0.5, 1.5, count)
    errors = rng.standard_normal((20, 2, 576))
    fit = kernel.fit_with(Instruments(table, "cml", 3).effects(), 1e3, 0.0, errors)

    # Every number of invalid variants, on every copy, over a fine grid of slopes.
    (x, se_x, y, se_y), slopes = arrays(table), np.linspace(0.3, 0.5, 401)[:, None]
    betas, bics = [], []
    for error_x, error_y in errors[..., :count]:
        misfit = (y + se_y * error_y - slopes * (x + se_x * error_x)) ** 2 / (se_y**2 + (slopes * se_x) ** 2)
        bic = np.sort(misfit).cumsum(axis=1)[:, ::-1] + penalty * np.arange(count)
        betas.append(slopes[bic.argmin(axis=0), 0])
        bics.append(bic.min(axis=0))
    weights = special.softmax(-np.mean(bics, axis=0) / 2)
    beta = weights @ np.mean(betas, axis=0)
    se = weights @ np.sqrt(np.var(betas, axis=0, ddof=1) + (np.mean(betas, axis=0) - beta) ** 2)
    assert np.isfinite(fit.path.bic).sum() < 15 < 45 < np.sum(weights > 1e-6 * weights.max())
    assert fit.weights @ np.arange(576) == pytest.approx(weights @ np.arange(count), abs=0.5)
    assert [fit.beta, fit.se] == pytest.approx([beta, se], abs=0.15 * se)
