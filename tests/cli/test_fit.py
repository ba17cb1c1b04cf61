import json

import pandas as pd
import pytest

from mrjax.methods import registry
from tests.methods.tables import simulate


@pytest.fixture
def table(tmp_path):
    simulate(0).drop(columns=["n_exposure", "n_outcome"]).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_a_method_that_lacks_an_option_keeps_its_row(cli, table):
    rows = json.loads(cli("fit", table, "--methods", "ivw,apss,cause,cml", "--json").out)
    assert [row["status"] for row in rows] == ["ok"] + ["invalid_input"] * 3
    assert "--nuisance" in rows[2]["reason"]
    assert cli("fit", table, "--methods", "cause").code == 2


def test_a_list_of_one_trait_is_sent_to_run(cli, tmp_path):
    (tmp_path / "hits.csv").write_text("SNP,EA,OA,Beta,SE\nrs1,A,G,0.1,0.01\nrs2,C,T,0.2,0.01\n")
    outcome = cli("fit", tmp_path / "hits.csv")
    assert outcome.code == 2 and "hits.csv OUTCOME --as-given" in outcome.err


def test_the_default_methods_leave_out_apss_without_a_background(cli, table, monkeypatch):
    monkeypatch.setattr(registry, "DEFAULTS_AS_GIVEN", ("ivw",))
    assert [row["method"] for row in json.loads(cli("fit", table, "--json").out)] == ["ivw"]


@pytest.mark.parametrize("columns", [["id.exposure", "id.outcome"], ["exposure", "outcome"]])
def test_a_stacked_table_gives_a_row_per_pair(cli, tmp_path, columns):
    one = pd.DataFrame({"SNP": ["rs1", "rs2", "rs3"], "beta.exposure": [0.1, 0.07, -0.13], "mr_keep": True})
    pairs = [
        one.assign(**dict(zip(columns, (exposure, "CHD"), strict=True)), b_out=slope * one["beta.exposure"])
        for exposure, slope in (("LDL", 0.4), ("HDL", -0.2), ("TG", 1))
    ]
    pairs[2]["mr_keep"] = False
    pd.concat(pairs).assign(se_exp=0.01, se_out=0.01).to_csv(path := tmp_path / "a.csv", index=False)
    done = cli("fit", path, "--methods", "ivw", "--json")
    rows = json.loads(done.out)
    assert [(row["exposure"], row["outcome"]) for row in rows] == [(x, "CHD") for x in ("LDL", "HDL", "TG")]
    assert [row["beta"] for row in rows[:2]] == pytest.approx([0.4, -0.2])
    assert "mr_keep removed every row" in rows[2]["reason"]
    (row,) = json.loads(cli("fit", path, "--methods", "ivw", "--exposure", "HDL", "--json").out)
    assert row["beta"] == pytest.approx(-0.2)
    assert "no exposure BMI" in cli("fit", path, "--exposure", "BMI").err
