import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mrjax as mr
from mrjax.kernels.cause.likelihood import log_density
from mrjax.methods.cause.nuisance import CauseNuisance
from mrjax.methods.instruments import Instruments
from tests.methods.tables import arrays, simulate


@pytest.fixture(scope="module", params=["cause_p5e-8", "cause"])
def case(request, comparators, shared):
    table, entries = comparators("cause_bmi_t2d")
    entry = entries[request.param]
    pvalues = 2 * stats.norm.sf(abs(table["beta_exposure"] / table["se_exposure"]))
    nuisance = pd.read_csv(shared / "reference/comparators/cause_bmi_t2d_params.tsv", sep="\t")
    return table[pvalues < entry["options"]["pval_thresh"]], nuisance, entry


def test_likelihood_matches_the_r_package(case, x64):
    table, nuisance, entry = case
    data, mixture = Instruments(table, "cause", 5).effects(), CauseNuisance.from_frame(nuisance).mixture()
    for point in entry["results"]["loglik_points"]:
        slopes = (float(point["gamma"]), float(point["gamma"] + point["eta"]))
        parts = [jax.jit(log_density)(data, mixture, slope)[: len(table)] for slope in slopes]
        total = special.logsumexp(parts, b=[[1 - point["q"]], [point["q"]]], axis=0).sum()
        assert total == pytest.approx(point["loglik"], rel=1e-10)


def test_posteriors_and_test_match_r_and_fine_quadrature(case):
    table, nuisance, entry = case
    fit, package, derived = mr.cause(table, nuisance), entry["results"], entry["derived"]
    assert (fit.n_instruments, fit.status) == (package["n_variants"], "ok")
    assert fit.sigma_g == pytest.approx(package["sigma_g"], abs=2e-4)
    for model, name, *found in fit.posterior.itertuples(index=False):
        for source, share in [(derived, 0.05)] + [(package, 0.1)] * ((model, name) != ("causal", "eta")):
            median, low, high = (source[model][name][key] for key in ("median", "lower95", "upper95"))
            assert found == pytest.approx([median, low, high], abs=share * (high - low))
    for model in ("sharing", "causal"):
        assert getattr(fit, f"log_evidence_{model}") == pytest.approx(
            derived[model]["log_evidence"], abs=0.05
        )
    for row in fit.elpd.itertuples():
        key = f"{row.model_1}_vs_{row.model_2}"
        assert row.z == pytest.approx(derived["elpd"][key]["z"], abs=0.1)
        expected = [package["elpd"][key][name]["mean"] for name in ("delta_elpd", "z")]
        assert [row.delta_elpd, row.z] == pytest.approx(expected, abs=0.4)
    assert fit.pvalue == pytest.approx(stats.norm.cdf(fit.z), rel=1e-9, abs=0)


NUISANCE = CauseNuisance([0.15, 0.15], [0, 0.08], [0.8, 0.2], 0.0)


def test_sharing_model_against_a_plain_grid():
    table = simulate(0, count=20, invalid=4)
    fit, (x, se_x, y, se_y) = mr.cause(table, NUISANCE, sigma_g=0.5, q_prior=(2, 5)), arrays(table)
    eta, q = np.linspace(-3, 3, 1201), (np.arange(200) + 0.5) / 200

    def density(slope):
        var_x = 0.15**2 + se_x**2
        gain = slope * 0.15**2 / var_x
        var_y = se_y**2 + slope * gain * se_x**2
        parts = [
            share * stats.norm.pdf(y, gain * x, np.sqrt(var_y + sd**2))
            for share, sd in [(0.8, 0), (0.2, 0.08)]
        ]
        return stats.norm.pdf(x, 0, np.sqrt(var_x)) * sum(parts)

    each = (1 - q[:, None, None]) * density(0) + q[:, None, None] * density(eta[:, None])
    mass = each.prod(axis=2) * np.outer(stats.beta.pdf(q, 2, 5) / 200, stats.norm.pdf(eta, 0, 0.5) * 0.005)
    elpd = np.log(mass.sum() / np.sum(mass[..., None] / each, axis=(0, 1)))
    assert fit.log_evidence_sharing == pytest.approx(np.log(mass.sum()), abs=0.02)
    assert fit.elpd["delta_elpd"][0] == pytest.approx(np.sum(np.log(density(0)) - elpd), abs=0.02)


@pytest.mark.parametrize("sigma_g", [None, 1000])
def test_tells_a_shared_factor_from_an_effect(sigma_g):
    shared = pd.concat([simulate(0, 15, beta=1, invalid=0), simulate(1, 45, beta=0, invalid=5)])
    confounded = mr.cause(shared, NUISANCE, sigma_g=sigma_g)
    assert confounded.pvalue > 0.05
    assert (confounded.beta, confounded.eta) == pytest.approx((0, 1), abs=0.08)
    causal = mr.cause(simulate(0, 60), NUISANCE, sigma_g=sigma_g)
    assert causal.pvalue < 0.01
    assert causal.ci[0] < 0.4 < causal.ci[1]


def test_the_grid_finds_the_better_of_two_very_narrow_peaks():
    table = simulate(0, 60).assign(se_exposure=1e-4, se_outcome=1e-4)
    table["beta_outcome"] = np.where(table.index < 25, -0.7, 0.4) * table["beta_exposure"]
    fit = mr.cause(table, NUISANCE)
    assert (fit.beta, fit.eta) == pytest.approx((0.4, -1.1), abs=1e-3)


def test_refuses_what_it_cannot_use():
    with pytest.raises(mr.InputError, match="cause_nuisance"):
        mr.cause(simulate(0), None)
    with pytest.raises(mr.InputError, match="sigma_g"):
        mr.cause(simulate(0).assign(se_exposure=1.0), NUISANCE)


@pytest.mark.parametrize(("sigma_exposure", "sigma_g"), [(0.15, 1e-7), (1e-7, None)])
def test_models_that_coincide_give_no_p_value(sigma_exposure, sigma_g):
    nuisance = CauseNuisance([sigma_exposure] * 2, [0, 0.08], [0.8, 0.2], 0)
    with pytest.warns(mr.FitWarning, match="degenerate"):
        fit = mr.cause(simulate(0), nuisance, sigma_g=sigma_g)
    assert np.isnan([fit.pvalue, fit.z]).all()
