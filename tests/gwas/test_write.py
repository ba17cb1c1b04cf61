import pandas as pd
import pytest

import mrjax as mr
from mrjax.gwas.formats import parquet
from tests.gwas.reading import dropped, save, simulated

TABLE = simulated()


def test_parquet_gives_the_same_object_back(tmp_path):
    table = TABLE.assign(maf=0.1, info=0.9, eaf=TABLE.eaf[5:], se=TABLE.se.where(TABLE.index > 0, 0))
    table.loc[1, ["beta", "p", "other_allele"]] = 0.9, 0, None
    options = {"scale": "log_odds", "n_kind": "effective", "cases": 10, "controls": 30, "build": "GRCh38"}
    gwas = mr.read_gwas(save(table, tmp_path / "t2d.tsv"), **options)
    mr.write_gwas(gwas, tmp_path / "clean.parquet")
    back = mr.read_gwas(tmp_path / "clean.parquet")
    pd.testing.assert_frame_equal(back.variants, gwas.variants, check_exact=True)
    assert (back.describe(), back.ledger) == (gwas.describe(), gwas.ledger)
    cut = mr.read_gwas(tmp_path / "clean.parquet", keep=TABLE[:10])
    assert [(step.read, step.kept) for step in cut.ledger.steps] == [(60, 59), (59, 9)]


def test_a_later_format_version_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(parquet, "FORMAT_VERSION", 2)
        mr.write_gwas(mr.read_gwas(save(TABLE, tmp_path / "a.tsv")), tmp_path / "a.parquet")
    with pytest.raises(mr.InputError, match="format version 2"):
        mr.read_gwas(tmp_path / "a.parquet")


def test_sumstats_hold_the_snps_that_ldsc_can_align(tmp_path):
    table = TABLE.copy()
    table.loc[:1, ["effect_allele", "other_allele"]] = [["A", "T"], ["AT", "A"]]
    table.loc[2, "snp"] = table.snp[3]
    ledger = mr.write_gwas(mr.read_gwas(save(table, tmp_path / "a.tsv")), tmp_path / "a.sumstats.gz")
    columns = {"SNP": table.snp, "A1": table.effect_allele, "A2": table.other_allele}
    expected = pd.DataFrame(columns | {"Z": table.beta / table.se, "N": table.n})[4:].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a.sumstats.gz", sep="\t"), expected, atol=1e-6)
    assert sorted(dropped(ledger).values()) == [1, 1, 2]
    assert mr.read_gwas(tmp_path / "a.sumstats.gz").layout == "LDSC"
