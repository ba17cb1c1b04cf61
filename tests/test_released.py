"""Files that released versions wrote, from simulated data, still open whole."""

import json
from pathlib import Path

import pytest

import mrjax as mr

FIRST = Path(__file__).parent / "released/0.1.0"


def test_a_runs_instruments_and_background_give_the_same_fit(tmp_path):
    background = mr.Background.read(FIRST / "background.json")
    table = mr.read_instruments(FIRST / "instruments.tsv")
    fit, robust = mr.apss(table, background, robust=False), mr.apss(table, background)
    assert robust.robust
    assert robust.ci[0] < fit.beta < robust.ci[1]
    assert fit.learned
    assert (fit.beta, fit.se) == pytest.approx((0.201560568, 0.022748299), rel=1e-6)

    stored = json.loads((FIRST / "background.json").read_text())
    background.write(tmp_path / "again.json", ldsc=stored["ldsc"])
    assert json.loads((tmp_path / "again.json").read_text()) == stored


def test_a_cleaned_gwas_keeps_its_rows_and_its_description():
    gwas = mr.read_gwas(FIRST / "bmi.parquet")
    columns = ["snp", "chrom", "pos", "effect_allele", "other_allele", "beta", "se", "n"]
    assert gwas.variants[columns].to_numpy().tolist() == [
        ["rs1", 1, 100, "A", "G", 0.1, 0.05, 400],
        ["rs2", 2, 200, "CT", "C", -0.3, 0.1, 400],
    ]
    assert (gwas.scale, gwas.case_share, gwas.build, gwas.n_kind) == ("log_odds", 0.25, "GRCh37", "total")
    assert gwas.ledger.steps[0].dropped == {"no statistic": 1}
