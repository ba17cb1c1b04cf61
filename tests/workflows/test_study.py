import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax import progress
from mrjax.methods.registry import find_methods
from mrjax.methods.result import COLUMNS
from mrjax.simulate.scenarios import Pleiotropic, Polygenic, Selected, Weak
from mrjax.workflows.study import blocks as study_blocks

GRID = {"model": "weak", "beta": [0, 0.4]}


def same(first, second):
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def assert_row_is(row, fit):
    expected = fit.to_dict()
    assert (row["status"], row["n_instruments"]) == (fit.status, fit.n_instruments)
    for name in COLUMNS[1:6]:
        assert row[name] == pytest.approx(expected[name], rel=1e-7, nan_ok=True), (row["method"], name)


def test_a_replicate_is_the_public_estimator_on_its_table():
    names = [name for name in find_methods("all") if name not in ("apss", "cause")]
    found = mr.study(
        Polygenic(beta=0.1, c12=0.1), {name: {"threshold": 5e-6} for name in names}, replicates=2
    )
    table = found.replicate("polygenic", "ivw", 1).instruments
    assert (abs(table["beta_exposure"] / table["se_exposure"]) > 4.56).all()
    for _, row in found.replicates.query("replicate == 1").iterrows():
        options = {"n": 20_000} if row["method"] == "cml" else {}
        assert_row_is(row, getattr(mr, row["method"])(table, **options))


def test_apss_gets_each_replicates_background_less_what_is_ablated():
    loose = {"method": "apss", "threshold": 5e-4}
    methods = {
        "widened": loose | {"selection": "clumped"},
        "no omega": loose | {"without": "omega", "selection": "clumped"},
        "no c": loose | {"without": "c", "r_f": 0.2},
        "scaled": loose | {"selection": "scaled"},
        "true": loose | {"background": "true"},
    }
    scenario = Polygenic(r_g=0.3, c12=0.2)
    found = mr.study(scenario, methods, replicates=3)
    fits = {label: found.replicate("polygenic", label, 2) for label in methods}
    for _, row in found.replicates.query("replicate == 2").iterrows():
        assert_row_is(row, fits[row["method"]])

    estimated = fits["widened"].background
    errors = np.sqrt(np.diag(estimated.cov))
    assert abs(estimated.omega[0, 1] - 0.3 * 0.5 / 47_049) < 4 * errors[1]
    assert abs(estimated.c[0, 1] - 0.2) < 4 * errors[4] < 0.1
    assert fits["widened"].widening > 1
    assert not fits["no omega"].background.omega.any()
    assert np.array_equal(fits["no omega"].background.c, estimated.c)
    assert np.array_equal(fits["no c"].background.c, np.eye(2))
    assert np.array_equal(fits["true"].background.c, [[1, 0.2], [0.2, 1]])


def test_options_and_too_few_instruments_are_as_in_the_public_estimators():
    methods = {
        "ivw": {"threshold": 1e-9},
        "egger": {"threshold": 1e-9, "distribution": "normal"},
        "divw": {"selection_threshold": 1e-13},
    }
    with pytest.warns(mr.FitWarning, match="gave no estimate"):
        found = mr.study(Weak(beta=0.4, mean_f=3.5), methods, replicates=12)
    for _, row in found.replicates.iterrows():
        fit = found.replicate("weak", row["method"], row["replicate"])
        if fit.status == "too_few_instruments":
            assert row["status"] == fit.status
            assert np.isnan(row["beta"])
        else:
            assert_row_is(row, fit)

    for _, summary in found.to_frame().iterrows():
        rows = found.replicates[found.replicates["method"] == summary["method"]]
        error = rows["beta"].dropna().to_numpy() - 0.4
        assert summary["unfitted"] == pytest.approx(1 - len(error) / 12)
        assert summary["power"] == sum(rows["pvalue"] < 0.05) / 12
        assert summary["coverage"] == sum((rows["ci_low"] < 0.4) & (rows["ci_high"] > 0.4)) / 12
        assert summary["bias"] == pytest.approx(error.mean())
        assert summary["bias_se"] == pytest.approx(error.std(ddof=1) / len(error) ** 0.5)
        assert summary["rmse"] == pytest.approx(np.mean(error**2) ** 0.5)
        assert np.isnan(summary["type1_error"])
    assert found.summary["unfitted"].between(0.1, 0.9).sum() >= 2


def test_rates_and_their_errors_follow_theory():
    scenario = Pleiotropic(invalid=0)
    found = mr.study(scenario, {"ivw": {"random_effects": False}}, replicates=5000, alpha=0.2).summary.iloc[0]
    assert found["type1_error_se"] == pytest.approx((0.2 * 0.8 / 5000) ** 0.5, rel=0.05)
    assert abs(found["type1_error"] - 0.2) < 3.5 * found["type1_error_se"]
    assert abs(found["coverage"] - 0.95) < 3.5 * found["coverage_se"]
    assert abs(found["bias"]) < 3.5 * found["bias_se"]
    # The mean square of a z-score that is 6, an exponential of mean 3 and a standard normal.
    assert abs(found["rmse"] - (160 * (81 + 9 + 1)) ** -0.5) < 3.5 * found["rmse_se"]


def test_apss_is_calibrated_under_its_own_model():
    scenario = Selected(beta=0.2, r_g=0.5, c12=0.15)
    found = mr.study(scenario, {"apss": {}, "ivw": {}}, replicates=150).summary.set_index("method")
    assert found["coverage"]["apss"] > 0.89
    assert abs(found["bias"]["apss"]) < 3.5 * found["bias_se"]["apss"]
    assert found["coverage"]["ivw"] < 0.5


class Pickling(ThreadPoolExecutor):
    """Runs copies of its jobs, as other processes do, and counts them."""

    jobs = 0

    def submit(self, function, *args):
        self.jobs += 1
        return super().submit(function, *pickle.loads(pickle.dumps(args)))


def test_results_depend_on_the_seed_and_on_nothing_else():
    whole = mr.study(GRID, "ivw,divw", replicates=2100, seed=3).replicates
    with Pickling() as executor:
        same(
            mr.study(GRID, "ivw,divw", replicates=2100, seed=3, chunk=333, executor=executor).replicates,
            whole,
        )

    others = [Weak(beta=1), Weak(beta=0.4, name="renamed"), Weak()]
    part = mr.study(others, {"egger": {}, "other label": "divw"}, replicates=5, seed=3, chunk=2).replicates
    same(
        part.query("scenario == 'renamed' and method == 'other label'").iloc[:, 2:].reset_index(drop=True),
        whole.query("scenario == 'beta=0.4' and method == 'divw'").iloc[:5, 2:].reset_index(drop=True),
    )
    reseeded = mr.study(GRID, "ivw", replicates=5, seed=4).replicates
    assert whole["beta"].is_unique
    assert not reseeded["beta"].isin(whole["beta"]).any()


def test_a_stopped_study_resumes_and_is_never_served_stale_rows(tmp_path):
    def run(methods="ivw", scenarios=GRID, **options):
        with Pickling() as executor:
            found = mr.study(
                scenarios, methods, replicates=50, chunk=10, executor=executor, out=tmp_path, **options
            )
        return found.replicates, executor.jobs

    advance = Mock(side_effect=[None, None, None, KeyboardInterrupt])
    with pytest.raises(KeyboardInterrupt), progress.listening(lambda *_: nullcontext(advance)):
        run()
    assert not (tmp_path / "summary.tsv").exists()
    rows, jobs = run()
    assert jobs == 6
    same(rows, mr.study(GRID, "ivw", replicates=50).replicates)
    same(pd.read_parquet(tmp_path / "replicates.parquet"), rows)
    again, jobs = run()
    same(again, rows)
    assert jobs == 0
    for change in ({"seed": 1}, {"scenarios": GRID | {"tau": 0}}, {"methods": {"ivw": {"threshold": 0.999}}}):
        changed, jobs = run(**change)
        assert jobs == 10
        assert not changed["beta"].equals(rows["beta"])


def test_a_grid_compiles_once_and_makes_no_table_per_replicate(monkeypatch):
    mr.study(GRID, "ivw", replicates=3)
    monkeypatch.setattr(Weak, "draw", None)
    monkeypatch.setattr(study_blocks.Block, "on_host", None)
    found = mr.study({"model": "weak", "mean_f": [2, 20], "tau": [0, 0.01]}, "ivw", replicates=70)
    assert found.to_frame()[["scenario", "mean_f", "tau"]].iloc[1].tolist() == ["mean_f=2, tau=0.01", 2, 0.01]


def test_a_tables_blank_cells_take_their_models_defaults():
    table = pd.DataFrame({"Scenario": ["a", None], "Model": ["Weak", "pleiotropic"], "mean F": [9, np.nan]})
    found = mr.study(table.assign(Notes="for the appendix"), "ivw", replicates=2)
    assert found.scenarios == {"a": Weak(name="a", mean_f=9), "pleiotropic": Pleiotropic()}


@pytest.mark.parametrize(
    ("scenarios", "options", "message"),
    [
        ([], {}, "from 1 to 10,000"),
        ({"beta": range(10**9)}, {}, "from 1 to 10,000"),
        ("scenarios.tsv", {}, "There is no file scenarios.tsv"),
        ([0.2], {}, "A scenario is a dictionary"),
        ([{}, {"rg": 0.2}], {}, "Scenario 2: The model polygenic has no 'rg'"),
        ({"model": "dense"}, {}, "no model 'dense'"),
        ({"r_g": 1.5}, {}, "r_g must be a number from -1 to 1"),
        ({"beta": "high"}, {}, "got 'high'"),
        ({"c12": 1}, {}, "c12 must be smaller"),
        ({"n_variants": 10**8}, {}, "to 2,000,000"),
        ([{}, {}], {}, "2 scenarios are called"),
        ({}, {"replicates": 0}, "replicates must be"),
        ({"beta": range(30)}, {"replicates": 10**6}, "at most 20,000,000"),
        ({}, {"methods": "wald"}, "cannot be used"),
        ({}, {"methods": {"mine": {}}}, "no method 'mine'"),
        ({}, {"methods": {"raps": {"loss": "l1"}}}, "raps in the scenario polygenic: loss"),
        ({}, {"methods": {"ivw": {"without": "c"}}}, "no option 'without'"),
        ({}, {"methods": {"cause": {"sigma_g": -1}}}, "sigma_g"),
        ({}, {"methods": {"raps": {"selection_threshold": 0.1}}}, "third sample"),
        ({"model": "weak"}, {"methods": "apss"}, "needs LD scores"),
        ({"model": "weak"}, {"methods": "cause"}, "genome-wide"),
        ({"model": "selected"}, {"methods": {"apss": {"background": "estimated"}}}, "genome-wide"),
        ({"model": "shared_factor"}, {"methods": {"apss": {"background": "true"}}}, "no true background"),
    ],
)
def test_bad_input_is_refused_before_any_work(scenarios, options, message, tmp_path):
    with pytest.raises(mr.InputError, match=message):
        mr.study(scenarios, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
