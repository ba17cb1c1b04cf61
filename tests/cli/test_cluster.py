import json

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.simulate.genome import Genome, write_genome
from mrjax.simulate.margins import margins
from mrjax.workflows.clusters import cluster_instruments


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_genome(tmp_path_factory.mktemp("genome"), Genome(n_variants=22_000, share=0.004, ratio=2000))


def test_a_table_gives_the_results_of_the_function(cli, tmp_path):
    table = margins(150)
    table.to_csv(tmp_path / "instruments.tsv", sep="\t", index=False)
    before = (tmp_path / "instruments.tsv").read_bytes()
    outcome = cli("cluster", tmp_path / "instruments.tsv", "--out", tmp_path, "--seed", 3, "--orient")
    fit = mr.late_clusters(table, seed=3, orient=True)
    assert (outcome.code, outcome.out) == (0, f"{fit!r}\n")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "pairs.tsv", sep="\t"), fit.pairs)
    assert (
        json.loads((tmp_path / "clusters.json").read_text())["homogeneity"]["pvalue"]
        == fit.homogeneity.pvalue
    )
    assert (tmp_path / "pairs.png").stat().st_size > 10_000
    assert (tmp_path / "instruments.tsv").read_bytes() == before


def test_two_gwas_files_are_clumped_as_in_the_paper(cli, files, tmp_path):
    outcome = cli(
        "cluster", files.exposure, files.outcome, "--panel", files.panel, "--out", tmp_path, "--no-figure"
    )
    assert outcome.code == 0
    pair = mr.harmonise(mr.read_gwas(files.exposure), mr.read_gwas(files.outcome)).variants
    expected = mr.clump(pair, files.panel, threshold=5e-8, r2=0.2, window_kb=200).index
    found = pd.read_csv(tmp_path / "snp_clubs.tsv", sep="\t")
    assert found.snp.tolist() == expected.snp.tolist()
    np.testing.assert_allclose(found.beta_outcome, expected.beta_outcome)
    assert pd.read_csv(tmp_path / "cluster_ledger.tsv", sep="\t").variants.iloc[-1] == len(found)

    everything, _ = cluster_instruments(files.exposure, files.outcome, clumping=False)
    assert len(everything) == np.sum(pair.mlog10p_exposure >= -np.log10(5e-8)) > len(found)


def test_z_scores_alone_become_standardised_effects(files, tmp_path):
    variants = mr.read_gwas(files.outcome).variants
    columns = {"snp": "SNP", "effect_allele": "A1", "other_allele": "A2", "z": "Z", "n": "N"}
    variants[list(columns)].rename(columns=columns).to_csv(tmp_path / "y.sumstats", sep="\t", index=False)
    table, _ = cluster_instruments(files.exposure, tmp_path / "y.sumstats", clumping=False)
    np.testing.assert_allclose(table.beta_outcome, table.z_outcome / np.sqrt(table.n_outcome.astype(float)))


def test_bad_input_exits_with_one_message(cli, files):
    for arguments, message in [
        ([files.exposure, "--r2", 0.1], "--r2 applies to two GWAS files"),
        ([files.exposure, files.outcome, "--no-clump", "--r2", 0.1], "apply to clumping"),
        ([files.exposure], "beta_exposure"),
        ([files.outcome, files.exposure, "--no-clump", "--threshold", 1e-300], "looser threshold"),
    ]:
        outcome = cli("cluster", *arguments)
        assert (outcome.code, outcome.out) == (2, "") and message in outcome.err
