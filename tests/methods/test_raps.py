import json

import pandas as pd
import pytest

import mrjax as mr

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
