import dataclasses
import json
import warnings

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.kernels.numerics.robust import named_loss
from mrjax.kernels.raps.modes import modal_curve
from mrjax.kernels.raps.prior import Prior
from mrjax.methods.batch import solve_many
from mrjax.report.figure import save
from mrjax.simulate.weak_instruments import weak_instruments

CASES = [
    *("bmi_sbp", "bmi_sbp_selected", "bmi_bmi", "bmi_bmi_selected", "bmi_bmi_winners_curse", "bmi_cad"),
    *("sim_boundary", "sim_two_modes"),
]


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "reference/raps/expected.json").read_text())


def load(shared, case):
    table = pd.read_csv(shared / "reference/raps" / case["file"], sep="\t")
    return table if case["filter"] == "all rows" else table.query(case["filter"])


def options(entry):
    return {
        "loss": entry["loss"],
        "overdispersion": entry["over_dispersion"],
        "shrinkage": entry.get("shrinkage", False),
    }


@pytest.mark.parametrize("form", ["general", "profile"])
@pytest.mark.parametrize("name", CASES)
def test_matches_the_r_package(shared, expected, name, form):
    case, tolerance = expected["cases"][name], expected["tolerance"]
    for entry in case[form]:
        fit = mr.raps(load(shared, case), form=form, **options(entry))
        target, exact = entry[entry["target"]], entry["converged"]
        reach = tolerance["beta_over_se_with_own_prior" if entry.get("shrinkage") else "beta_over_se"]
        assert fit.beta == pytest.approx(target["beta"], abs=reach * target["se"])
        assert fit.se == pytest.approx(target["se"], rel=tolerance["se_relative"])
        if entry["over_dispersion"]:
            reach = tolerance["tau2_over_tau2_se"] * target["tau2_se"]
            assert fit.tau2 == pytest.approx(target["tau2"], abs=reach)
            assert fit.tau2_se == pytest.approx(target["tau2_se"], rel=tolerance["tau2_se_relative"])
        assert fit.n_roots == len(exact["roots"])
        assert fit.status == ("ok" if fit.n_roots == 1 else "several_roots")
        if entry.get("shrinkage"):
            slack = tolerance["prior_loglik_at_least_reference_minus"]
            assert fit.model.prior.loglik >= case["prior"]["loglik"] - slack
        else:
            assert [fit.beta, fit.se, fit.tau2, fit.tau2_se] == pytest.approx(
                [exact[key] for key in ("beta", "se", "tau2", "tau2_se")], rel=tolerance["converged_relative"]
            )


def column(fits, name):
    return np.array([getattr(fit, name) for fit in fits])


@pytest.mark.parametrize("overlap", [0.0, 0.6])
@pytest.mark.parametrize("form", ["general", "profile"])
def test_intervals_cover_with_weak_instruments_and_pleiotropy(form, overlap):
    tables = [weak_instruments(190, overlap=overlap, seed=seed) for seed in range(800)]
    fits = solve_many([mr.raps.spec.problem(table, overlap=overlap, form=form) for table in tables])
    beta, se = column(fits, "beta"), column(fits, "se")
    assert 0.93 <= np.mean(np.abs(beta - 0.4) < 1.96 * se) <= 0.97
    assert beta.mean() == pytest.approx(0.4, abs=0.012)
    assert column(fits, "tau2").mean() == pytest.approx(0.006**2, rel=0.06)


def test_ignoring_overlap_biases_the_estimate():
    table = weak_instruments(1700, overlap=0.6)
    ignored, known = mr.raps(table), mr.raps(table, overlap=0.6)
    assert abs(ignored.beta - 0.4) > 5 * ignored.se
    assert abs(known.beta - 0.4) < 2 * known.se


@pytest.mark.parametrize("choice", [{}, {"form": "profile"}, {"shrinkage": True}, {"loss": "tukey"}])
def test_overlap_equals_a_change_of_outcome_without_overlap(choice):
    # When σ = a·s² for all variants, y − a·x has errors independent of x, and effect β − a.
    plain, a = weak_instruments(), 0.9
    plain["se_outcome"] = 2 * plain["se_exposure"]
    mixed = plain.assign(
        beta_outcome=plain["beta_outcome"] + a * plain["beta_exposure"],
        se_outcome=np.hypot(2, a) * plain["se_exposure"],
    )
    one, other = mr.raps(plain, **choice), mr.raps(mixed, overlap=a / np.hypot(2, a), **choice)
    assert one.tau2 > 0
    assert [other.beta - a, other.se, other.tau2] == pytest.approx([one.beta, one.se, one.tau2], rel=1e-8)


def test_is_continuous_in_overlap_at_zero():
    fits = [mr.raps(weak_instruments(), overlap=overlap) for overlap in (-1e-9, 0, 1e-9)]
    assert np.ptp(column(fits, "beta")) < 1e-8
    assert np.ptp(column(fits, "se")) < 1e-8


@pytest.mark.parametrize("shrinkage", [False, True])
@pytest.mark.parametrize(("per_x", "per_y"), [(1e-6, 1e3), (1e4, -1e-5)])
def test_units_allele_coding_and_order_change_nothing(per_x, per_y, shrinkage):
    table = weak_instruments(outliers=0.03)
    sign = np.random.default_rng(0).choice([-1, 1], len(table))
    changed = table.copy()
    for trait, unit in (("exposure", per_x), ("outcome", per_y)):
        changed[f"beta_{trait}"] *= unit * sign
        changed[f"se_{trait}"] *= abs(unit)
    one, other = mr.raps(table, shrinkage=shrinkage), mr.raps(changed[::-1], shrinkage=shrinkage)
    assert other.beta == pytest.approx(one.beta * per_y / per_x, rel=1e-6, abs=0)
    assert other.pvalue == pytest.approx(one.pvalue, rel=1e-5, abs=0)


def test_exact_exposures_give_weighted_least_squares():
    table = weak_instruments().assign(se_exposure=0.0)
    x, y = (table[name] / table["se_outcome"] for name in ("beta_exposure", "beta_outcome"))
    fit = mr.raps(table, loss="l2", overdispersion=False)
    assert [fit.beta, fit.se] == pytest.approx([x @ y / (x @ x), (x @ x) ** -0.5])
    assert mr.raps(table).status == "ok"


@pytest.mark.parametrize("loss", ["l2", "huber", "tukey"])
@pytest.mark.parametrize("overdispersion", [False, True])
@pytest.mark.parametrize("beta", [0.0, 0.4, -30.0])
def test_finds_the_root_with_extremely_strong_instruments(loss, overdispersion, beta):
    table = weak_instruments(20, beta=beta, mean_f=1e7, tau=0)
    fit = mr.raps(table, loss=loss, overdispersion=overdispersion)
    assert abs(fit.beta - beta) < 3 * fit.se < 1e-2


def test_selection_threshold_keeps_the_rows_below_it():
    table = weak_instruments()
    kept = table[table["pval_selection"] <= 0.01]
    fit = mr.raps(table, selection_threshold=0.01)
    assert (fit.beta, fit.n_instruments) == (mr.raps(kept).beta, len(kept))


def test_only_the_single_call_warns_of_a_missing_selection_study():
    table = weak_instruments()
    bare = table.drop(columns="pval_selection")
    with pytest.warns(mr.FitWarning, match="winner's curse"):
        single = mr.raps(bare)
    with warnings.catch_warnings(action="error"):
        mr.raps(table)
        assert solve_many([mr.raps.spec.problem(bare)] * 2)[1].beta == pytest.approx(single.beta)


def test_useless_instruments_get_a_status():
    noise = weak_instruments(mean_f=1)
    assert mr.raps(noise.assign(beta_exposure=noise["beta_exposure"] / 2)).status != "ok"
    empty = mr.raps(noise.assign(beta_exposure=0.0, beta_outcome=0.0))
    assert empty.status == "no_root"
    assert np.isnan([empty.beta, empty.se, empty.pvalue]).all()


@pytest.mark.parametrize(
    ("change", "choice", "message"),
    [
        ({}, {"loss": "l1"}, "loss must be one of"),
        ({}, {"form": "mle"}, "form must be one of"),
        ({}, {"form": "profile", "shrinkage": True}, "Shrinkage needs"),
        ({}, {"overlap": 1.0}, "overlap is a correlation"),
        ({}, {"overlap": np.nan}, "overlap is a correlation"),
        ({}, {"k": -1}, "k is the threshold"),
        ({}, {"selection_threshold": 0}, "is a p-value"),
        ({}, {"selection_threshold": 1e-200}, "at least 3 instruments"),
        ({"pval_selection": 7.3}, {"selection_threshold": 0.1}, "between 0 and 1"),
        ({"beta_outcome": np.nan}, {}, "beta_outcome must be a finite"),
        ({"se_outcome": 0.0}, {}, "se_outcome must be above 0"),
        ({"se_exposure": 0.0}, {"shrinkage": True}, "se_exposure must be above 0"),
        ({"se_exposure": 0.0}, {"form": "profile"}, "cannot estimate τ²"),
    ],
)
def test_bad_input_is_refused(change, choice, message):
    with pytest.raises(mr.InputError, match=message):
        mr.raps(weak_instruments().assign(**change), **choice)


@pytest.mark.parametrize("name", CASES)
def test_residual_checks_match_the_r_package(shared, expected, name):
    case, tolerance = expected["cases"][name], expected["tolerance"]
    for entry in case["general"]:
        fit = mr.raps(load(shared, case), **options(entry))
        if entry["shrinkage"]:
            # On one table our prior has a higher likelihood than the package's, so borrow theirs.
            prior = Prior(case["prior"]["weight"][0], np.square(case["prior"]["sd"]), 0.0)
            fit = dataclasses.replace(fit, model=fit.model._replace(prior=prior))
        found = mr.raps_diagnostics(fit)
        inside = entry["inside"]["standardised"]["p"]
        assert found.inside.pvalue == pytest.approx(inside, abs=tolerance["inside_p_absolute"])
        if "per_snp" in entry:
            rows, reach = found.variants[: entry["per_snp"]["rows"]], tolerance["per_snp_absolute"]
            assert rows["residual"].tolist() == pytest.approx(entry["per_snp"]["signed_residual"], abs=reach)
            assert rows["strength"].tolist() == pytest.approx(entry["per_snp"]["strength"], abs=reach)
        if "normality" in entry:
            tests = [*found.anderson_darling, *found.shapiro_wilk]
            assert tests == pytest.approx(list(entry["normality"].values()), rel=2e-3)
    plain = mr.raps(load(shared, case), form="profile", loss="l2", overdispersion=False)
    chi_square = case["profile"][0]["reference"]["chi_sq"]
    assert mr.raps_diagnostics(plain).heterogeneity.statistic == pytest.approx(chi_square, rel=1e-7)


@pytest.mark.parametrize("name", ["bmi_sbp", "bmi_bmi", "bmi_cad", "sim_two_modes"])
def test_modes_match_the_r_packages(shared, expected, name, x64):
    case, tolerance = expected["cases"][name], expected["tolerance"]
    for entry in case["modal"]:
        model = mr.raps(load(shared, case), shrinkage=entry["shrinkage"]).model
        model = model._replace(settings=model.settings._replace(loss=named_loss("tukey", entry["k"])))
        curve = modal_curve(model, np.linspace(entry["grid"][0], entry["grid"][-1], 197))[::4]
        wanted = np.array(entry["curve"]) - entry["curve"][0]
        reach = tolerance["modal_curve_minus_first_point_over_range"] * np.ptp(wanted)
        np.testing.assert_allclose(curve, wanted, atol=reach, rtol=0)
    found = mr.raps_diagnostics(mr.raps(load(shared, case)))
    modes = found.modes.sort_values("beta")
    assert modes["beta"].tolist() == pytest.approx(
        case["modes"]["beta"], abs=tolerance["modes_beta_absolute"]
    )
    assert (modes["loglik"] * 6 / 9).tolist() == pytest.approx(case["modes"]["value"], rel=1e-4)
    assert found.curve["beta"].iloc[0] <= case["modal"][0]["grid"][0] + 1e-4


def test_diagnostics_find_two_mechanisms_and_their_markers():
    first = weak_instruments(100, beta=50, mean_f=200, tau=0, seed=1)
    table = pd.concat([first, weak_instruments(60, beta=-60, mean_f=200, tau=0, seed=2)]).drop(columns="snp")
    found = mr.raps_diagnostics(mr.raps(table))
    assert found.modes["beta"].tolist() == pytest.approx([50, -60], abs=2)
    marks = found.variants["mode"].to_numpy()
    assert min(np.mean(marks[:100] > 0), np.mean(marks[100:] < 0)) > 0.5
    assert np.nanmin(marks[:100]) > 0 > np.nanmax(marks[100:])


def test_diagnostics_plot_names_outliers_as_plain_text(tmp_path):
    table = weak_instruments()
    table.loc[3, ["snp", "beta_outcome"]] = "$\\oops$", 0.5
    found = mr.raps_diagnostics(mr.raps(table))
    axes = found.plot()
    assert [text.get_text() for text in axes[0].texts] == ["$\\oops$"]
    assert "1 outliers" in repr(found)
    save(axes[0], tmp_path / "diagnostics.png")


@pytest.mark.parametrize(
    "table", [weak_instruments(4, mean_f=50), weak_instruments().assign(se_exposure=0.0)]
)
def test_a_check_that_cannot_be_made_says_so(table, tmp_path):
    axes = mr.raps_diagnostics(mr.raps(table)).plot()
    assert axes[1].get_title() == "InSIDE: not tested"
    save(axes[0], tmp_path / "diagnostics.png")
