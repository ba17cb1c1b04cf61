import json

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


def test_the_default_methods_leave_out_apss_without_a_background(cli, table, monkeypatch):
    monkeypatch.setattr(registry, "DEFAULT_METHODS", ("apss", "ivw"))
    assert [row["method"] for row in json.loads(cli("fit", table, "--json").out)] == ["ivw"]
