"""What pandas 2 would do differently, without a word, if left to itself."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import mrjax as mr
from mrjax.frames import TEXT, from_arrow
from mrjax.runtime.files import write_table
from tests.gwas.reading import save, simulated
from tests.methods.tables import simulate


def test_importing_changes_no_option_of_pandas():
    script = """
import pandas as pd
def options():
    return repr([pd.options.future.d, pd.options.mode.d])
before = options()
import mrjax as mr
mr.read_gwas, mr.harmonise, mr.read_instruments
assert options() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_missing_text_is_not_written_as_a_word(tmp_path):
    write_table(pd.DataFrame({"reason": ["late", None, np.nan], "n": 1}), tmp_path / "table.tsv")
    assert (tmp_path / "table.tsv").read_text().split() == ["reason", "n", "late", "1", "NA", "1", "NA", "1"]


def test_ids_stay_in_arrow_and_missing_columns_are_independent(tmp_path):
    variants = mr.read_gwas(save(simulated().drop(columns="eaf"), tmp_path / "gwas.tsv")).variants
    assert variants["snp"].dtype == TEXT
    variants.loc[0, "info"] = 0.9
    assert variants[["eaf", "maf"]].isna().all(axis=None)


def test_parquet_from_another_pandas_gives_the_same_text():
    table = pq.read_table(Path(__file__).parent / "released/0.2.0/study/replicates.parquet")
    assert from_arrow(table)["status"].dtype == TEXT


def test_a_fit_and_its_table_do_not_change_each_other():
    table = simulate(0)
    fit, before = mr.ivw(table), table.copy()
    table.loc[0, "beta_outcome"] = 9.0
    pd.testing.assert_frame_equal(fit.instruments, before)


def test_liftover_leaves_the_callers_alleles_alone(tmp_path):
    (chain := tmp_path / "turned.chain").write_text("chain 9 chr1 90 + 0 90 chr1 90 - 0 90 1\n90\n\n")
    gwas = mr.read_gwas(save(simulated(2).assign(chrom=1, pos=[5, 6]), tmp_path / "gwas.tsv"))
    gwas.variants["effect_allele"] = pd.array(["A", "C"], TEXT)
    assert mr.liftover(gwas, chain).variants["effect_allele"].tolist() == ["T", "G"]
    assert gwas.variants["effect_allele"].tolist() == ["A", "C"]
