import dataclasses
import importlib.util
import json

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions
from scipy import special, stats

import mrjax as mr
from mrjax.errors import FitWarning
from mrjax.methods.posterior.result import Posterior
from tests.apss_models import BACKGROUNDS, ERRORS, TABLE
from tests.apss_oracle import likelihood


def assert_moments(row, mean, sd):
    """Within four Monte Carlo errors."""
    assert row["mean"] == pytest.approx(mean, abs=4 * sd / np.sqrt(row.ess))
    assert row.sd == pytest.approx(sd, rel=4 / np.sqrt(row.ess))


def moments(values, log_weights):
    weights = special.softmax(log_weights)
    mean = np.sum(weights * values)
    return mean, np.sqrt(np.sum(weights * (values - mean) ** 2))


def test_the_reference_posterior_agrees_with_the_profile_and_a_quadrature(shared):
    table = pd.read_csv(shared / "reference/apss/bmi_t2d.tsv", sep="\t")
    expected = json.loads((shared / "reference/apss/expected.json").read_text())
    background, threshold = mr.Background(expected["omega"], expected["c"]), expected["threshold"]
    fit = mr.apss(table, background, threshold=threshold, selection="threshold")
    result = mr.posterior(fit)
    summary = result.to_frame()
    assert result.status == "ok" and summary.ess["beta"] >= 1000
    profile = expected["fits"]["threshold"]["maximum"]["ci95_profile"]
    assert summary.loc["beta", ["ci_low", "ci_high"]].tolist() == pytest.approx(profile, abs=0.004)

    # Gauss-Hermite quadrature of the plain SciPy likelihood, times the stated priors.
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    index = np.indices([5] * 4).reshape(4, -1).T
    centre = np.array([fit.beta, fit.pi, fit.sigma2**0.5, fit.tau2**0.5])
    points = centre + nodes[index] * [0.024, 0.019, 7e-5, 4.3e-5]
    total, scale = likelihood(table, background, threshold=threshold), result.priors
    log_weights = (np.log(weights) + nodes**2 / 2)[index].sum(1) + [total(*point) for point in points]
    log_weights += stats.norm.logpdf(points[:, 0], 0, scale["beta"].scale)
    log_weights += stats.halfcauchy.logpdf(points[:, 2:], 0, [scale["sigma"].scale, scale["tau"].scale]).sum(
        1
    )
    for name, values in zip(["beta", "pi", "sigma", "tau"], points.T, strict=True):
        assert_moments(summary.loc[name], *moments(values, log_weights))


def test_priors_on_r_f_and_the_background_with_a_learned_selection():
    fit = mr.apss(TABLE, BACKGROUNDS["learned"], robust=False)
    result = mr.posterior(fit, priors={"r_f": distributions.Uniform(-0.2, 0.6)}, chains=2)
    summary, draws = result.to_frame(), result.draws
    assert result.divergences == 0 and "omega, c ~ Normal" in repr(result)
    # The data say nothing of r_f, and 60 instruments say little of the background.
    assert_moments(summary.loc["r_f"], 0.2, 0.8 / np.sqrt(12))
    np.testing.assert_allclose(
        summary.sd.filter(regex="^omega")[["omega_12", "omega_22"]], ERRORS[1:3], rtol=0.15
    )
    assert np.corrcoef(draws["omega_12"].ravel(), draws["c_12"].ravel())[0, 1] == pytest.approx(-0.5, abs=0.1)
    at_zero = draws["beta"] + draws["r_f"] * draws["tau"] / draws["sigma"]
    assert np.quantile(at_zero, [0.025, 0.975]) == pytest.approx(fit.ci, abs=0.02)


@pytest.fixture(scope="module")
def raps():
    random = np.random.default_rng(0)
    truth = random.normal(0, 0.03, 60)
    x, y = random.normal(truth, 0.01), random.normal(0.5 * truth, 0.02)
    return mr.raps(
        pd.DataFrame({"beta_exposure": x, "se_exposure": 0.01, "beta_outcome": y, "se_outcome": 0.01})
    )


def test_raps_agrees_with_its_sandwich_and_repeats_with_its_seed(raps):
    result = mr.posterior(raps)
    summary = result.to_frame()
    assert result.status == "ok"
    assert summary["median"]["beta"] == pytest.approx(raps.beta, abs=0.2 * raps.se)
    assert summary.sd["beta"] == pytest.approx(raps.se, rel=0.12)
    assert summary["median"]["tau"] ** 2 == pytest.approx(raps.tau2, abs=0.5 * raps.tau2_se)
    assert "beta ~ Normal(loc=0" in repr(result)
    assert np.array_equal(mr.posterior(raps, chains=1).draws["beta"][0], result.draws["beta"][0])
    assert not np.array_equal(mr.posterior(raps, chains=1, seed=1).draws["beta"][0], result.draws["beta"][0])


def test_a_prior_as_precise_as_the_data_pulls_half_way(raps):
    prior = distributions.Normal(raps.beta - 2 * raps.se, raps.se)
    row = mr.posterior(raps, priors={"beta": prior}).to_frame().loc["beta"]
    assert [row["mean"], row.sd] == pytest.approx([raps.beta - raps.se, raps.se / 2**0.5], abs=0.12 * raps.se)


def test_divergences_are_flagged(raps):
    with pytest.warns(FitWarning, match="diverged"):
        assert mr.posterior(raps, acceptance=0.01).status == "not_converged"


@pytest.mark.parametrize("fault", [lambda chain: chain + 1, lambda chain: 3 * chain, lambda chain: 0 * chain])
def test_a_chain_that_differs_is_flagged(fault):
    draws = np.random.default_rng(0).normal(size=(4, 1000))
    sound = Posterior("raps", {"beta": draws}, {"diverging": np.zeros(draws.shape, bool)}, {}, {})
    faulty = dataclasses.replace(sound, draws={"beta": np.vstack([draws[1:], fault(draws[0])])})
    assert sound.status == "ok"
    assert faulty.status == "not_converged" and "R-hat is" in repr(faulty)


@pytest.fixture(scope="module")
def study():
    random = np.random.default_rng(0)
    primary = random.normal(size=(60, 2)) * [1, 30]
    factors = random.normal(size=(60, 2)) + primary[:, :1]
    y = factors @ random.normal(size=(2, 400)) + random.normal(size=(60, 400))
    y[:, :20] += 2 * primary[:, :1]
    y[:, -1] = 0
    return pd.DataFrame(y).add_prefix("g"), primary


@pytest.mark.parametrize("loss", ["huber", "tukey"])
def test_cate_agrees_with_the_textbook_variance_of_a_robust_regression(study, loss):
    fit = mr.cate(*study, n_factors=2, loss=loss)
    summary = mr.posterior(fit, genes=["g3"]).to_frame()
    noise = np.sqrt(fit.noise_variance.to_numpy()[:-1])
    design = fit.loadings.to_numpy()[:-1] / noise[:, None]
    errors = np.sqrt(np.diag(np.linalg.inv(np.cov(study[1].T) * 59)))
    for name, error in zip(fit.variables.index, errors, strict=True):
        estimate = np.linalg.lstsq(design, (fit.beta_unadjusted - fit.beta)[name][:-1] / noise)[0]
        t = fit.beta[name].to_numpy()[:-1] / noise / error
        inside = np.maximum(1 - (t / 4.685) ** 2, 0)
        psi, slope = t * inside**2, inside * (5 * inside - 4)
        if loss == "huber":
            psi, slope = t.clip(-1.345, 1.345), np.abs(t) < 1.345
        se = error * np.sqrt(np.mean(psi**2) * np.diag(np.linalg.inv(design.T @ design))) / slope.mean()
        for factor in (0, 1):
            assert_moments(
                summary.loc[f"confounding[{name}, factor{factor + 1}]"], estimate[factor], se[factor]
            )
        assert_moments(summary.loc[f"beta[{name}, g3]"], fit.beta[name]["g3"], fit.se[name]["g3"])


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_arviz_opens_the_draws_and_agrees_with_the_diagnostics(study):
    result = mr.posterior(mr.cate(*study, n_factors=2), genes="g3")
    data, ours = result.to_arviz(), result.to_frame()
    import arviz

    assert data.posterior["beta"].dims == ("chain", "draw", "primary", "gene")
    assert data.posterior["confounding"].dtype == np.float64 and not data.sample_stats["diverging"].any()
    theirs = arviz.summary(data, round_to="none").loc[ours.index]
    np.testing.assert_allclose(ours.r_hat, theirs.r_hat, atol=1e-6)
    np.testing.assert_allclose(ours.ess, theirs.ess_bulk, rtol=0.05)


def test_fits_and_options_without_a_posterior_are_refused(raps, study):
    apss, cate = mr.apss(TABLE, BACKGROUNDS["published"]), mr.cate(*study, n_factors=2)
    shrunk = dataclasses.replace(raps, model=raps.model._replace(prior=()))
    for fit, options, message in [
        (TABLE, {}, "not a DataFrame"),
        (shrunk, {}, "shrinkage=False"),
        (mr.cate(*study, n_factors=0), {}, "no factors"),
        (mr.cate(*study, n_factors=2, negative_controls=study[0].columns[50:]), {}, "negative controls"),
        (cate, {"genes": ["g399"]}, "no gene named 'g399'"),
        (apss, {"background": True}, "covariance"),
        (apss, {"priors": {"r_f": distributions.Normal(0, 0.1)}}, "within -1 to 1"),
        (apss, {"priors": {"tau": distributions.Uniform(0, 1)}}, "cover 0 to inf"),
        (apss, {"priors": {"beta": 0.1}}, "NumPyro distribution"),
        (raps, {"priors": {"r_f": distributions.Uniform(0, 1)}}, "priors for beta, tau"),
        (raps, {"priors": [1]}, "maps names"),
        (raps, {"background": True}, "Only an MR-APSS"),
        (raps, {"genes": ["g1"]}, "Only a CATE"),
        (raps, {"chains": 0}, "chains"),
        (raps, {"draws": 10**9}, "fewer draws"),
        (raps, {"acceptance": 1}, "acceptance"),
    ]:
        with pytest.raises(mr.InputError, match=message):
            mr.posterior(fit, **options)


def test_without_the_extra_the_error_says_what_to_install(raps, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"mrjax\[bayes\]"):
        mr.posterior(raps)
