import re
import shlex

import pytest

import mrjax as mr
from tests.gwas.reading import assert_same, save, simulated

TABLE = simulated()


def test_the_command_in_a_refusal_cleans_the_file(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = save(
        TABLE.rename(columns={"effect_allele": "A1", "other_allele": "A2"}), tmp_path / "my trait.tsv"
    )
    refusal = cli("format", path)
    assert refusal.code == 2
    done = cli(*shlex.split(re.search("`mrjax (.*)`", refusal.err)[1]))
    assert done.code == 0
    assert "effect allele from A1" in done.out
    assert "60 read, 60 kept" in done.out
    assert_same(
        mr.read_gwas("clean.parquet").variants, TABLE, ["snp", "effect_allele", "other_allele", "beta"]
    )


def test_options_reach_the_file(cli, tmp_path):
    path = save(TABLE.rename(columns={"beta": "slope"}), tmp_path / "a.tsv")
    listed = save(TABLE[["snp"]][:7].rename(columns=str.upper), tmp_path / "list.txt")
    options = ["--n", 5000, "--scale", "sd", "--column", "beta=slope", "--keep", listed, "--name", "BMI"]
    assert cli("format", path, *options, "--out", tmp_path / "a.parquet").code == 0
    gwas = mr.read_gwas(tmp_path / "a.parquet")
    assert (gwas.name, gwas.scale, gwas.variants.n.tolist()) == ("BMI", "sd", [5000] * 7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "b.csv"], ".parquet or .sumstats.gz"),
        (["--out", "a.parquet"], "the file that was read"),
        (["--out", "b.sumstats.gz"], "--n 100000"),
        (["--column", "beta"], "FIELD=NAME"),
        (["--scale", "odds"], "log_odds"),
        (["--n", "0"], "not a plausible"),
    ],
)
def test_a_refusal_writes_nothing(cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    original = TABLE.drop(columns="n").to_parquet()
    (tmp_path / "a.parquet").write_bytes(original)
    outcome = cli("format", "a.parquet", *options)
    assert (outcome.code, message in outcome.err) == (2, True)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"a.parquet": original}
