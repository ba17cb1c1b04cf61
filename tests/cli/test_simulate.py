import json

import pandas as pd
import pytest

import mrjax as mr


def test_a_table_of_scenarios_gives_the_librarys_results(cli, tmp_path):
    table, out = tmp_path / "scenarios.csv", tmp_path / "out"
    table.write_text("Name;Model;Beta;Mean F\n=1+1;weak;0;\n$\\frac$;weak;0,4;12\n")
    methods = "--methods", "ivw,fixed=ivw", "--set", "fixed.random_effects=false"
    done = cli("simulate", table, *methods, "--replicates", 40, "--seed", 2, "--out", out, "--json")
    expected = mr.study(
        [{"model": "weak"}, {"model": "weak", "beta": 0.4, "mean_f": 12}],
        {"ivw": {}, "fixed": {"method": "ivw", "random_effects": False}},
        replicates=40,
        seed=2,
    ).to_frame()
    assert done.code == 0
    assert [row["coverage"] for row in json.loads(done.out)] == expected["coverage"].tolist()
    written = pd.read_csv(out / "summary.tsv", sep="\t")
    assert written["bias"].tolist() == pytest.approx(expected["bias"].tolist())
    assert written["scenario"][0] == "'=1+1"
    assert json.loads((out / "study.json").read_text())["methods"][1]["random_effects"] is False
    assert (out / "study.png").stat().st_size > 5000


def test_the_built_in_scenarios_need_no_file(cli):
    done = cli("simulate", "--methods", "ivw", "--set", "ivw.threshold=5e-6", "--replicates", 8)
    assert (done.code, done.out.count("type I error"), done.out.count("power")) == (0, 3, 1)


def test_a_scenario_can_be_typed(cli):
    done = cli("simulate", "--scenario", "model=weak, beta=2", "--methods", "ivw", "--replicates", 8)
    assert done.out.startswith("weak (true effect 2)")
    assert "8 of 8" in done.out and "as published" not in done.out


def test_the_table_says_when_apss_is_not_the_model_of_a_run(cli):
    done = cli("simulate", "--scenario", "model=selected", "--methods", "apss", "--replicates", 2)
    assert "apss fitted MR-APSS as published" in done.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "cml.seed=1"], "not among the methods"),
        (["--methods", "a=ivw,a=egger"], "must be its own"),
        (["--methods", "ivw,none"], "no method 'none'"),
        (["--scenario", "beta=0,2"], "each NAME=VALUE once"),
        (["--scenario", "model=sparse"], "model=sparse,panel=PREFIX"),
        (["missing.tsv"], "missing.tsv"),
    ],
)
def test_bad_input_exits_with_one_message(cli, arguments, message):
    done = cli("simulate", *arguments)
    assert (done.code, done.out) == (2, "")
    assert message in done.err
