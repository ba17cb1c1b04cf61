import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.gwas.harmonise.pair import pair_up
from mrjax.gwas.harmonise.trait import load_trait
from mrjax.gwas.io import blocks
from mrjax.gwas.reference.ld_scores import read_ld_scores
from mrjax.gwas.reference.ldsc import regress
from mrjax.simulate.genome import Genome, write_genome


def with_z(gwas, z):
    return replace(gwas, variants=gwas.variants.assign(z=z))


def test_reference_numbers(shared):
    folder = shared / "reference/ldsc/simulated"
    expected = json.loads((folder / "expected.json").read_text())
    result = mr.ldsc(folder / "exposure.tsv.gz", folder / "outcome.regenie.gz", folder / "ld")
    assert (result.status, result.n_variants) == ("ok", expected["n_merged"])
    np.testing.assert_allclose(result.covariance, expected["ldsc"]["cov"], rtol=1e-3)
    np.testing.assert_allclose(result.r_g, expected["ldsc"]["rg"], rtol=1e-3)
    np.testing.assert_allclose(result.background.omega, expected["omega"], rtol=1e-3)
    np.testing.assert_allclose(result.background.c, expected["c"], rtol=1e-3)
    np.testing.assert_allclose(result.intercepts_se, expected["ldsc"]["I.se"], rtol=1e-2)
    np.testing.assert_allclose(result.covariance_se, [[0.001518, 0.000861], [0.000861, 0.000782]], rtol=1e-2)
    errors = np.sqrt(np.diag(result.background.cov))
    np.testing.assert_allclose(
        errors[[1, 4]], [result.covariance_se[0, 1] / 40_000, result.intercepts_se[0, 1]]
    )


def test_recovers_a_known_background(tmp_path):
    truth = Genome(n_variants=39_600, share=0, r_g=-0.5, c=(1.2, 0.3, 1.0), panel_size=4)
    result = mr.ldsc(*write_genome(tmp_path, truth)[:3])
    covariance = 0.15 * 0.0396 * np.array([[1, -0.5], [-0.5, 1]])
    assert (np.abs(result.covariance - covariance) < 3 * result.covariance_se).all()
    assert (np.abs(result.intercepts - [[1.2, 0.3], [0.3, 1.0]]) < 3 * result.intercepts_se).all()
    assert abs(result.r_g + 0.5) < 3 * result.r_g_se < 0.5


def test_one_trait_alone_and_a_trait_with_itself(genome):
    alone = mr.ldsc(genome.exposure, ld_scores=genome.ld_scores)
    assert alone.to_frame()[["quantity", "status"]].to_numpy().tolist() == [["h2", "ok"], ["intercept", "ok"]]
    with pytest.warns(mr.FitWarning, match="background_adjusted"):
        twice = mr.ldsc(genome.exposure, genome.exposure, genome.ld_scores)
    assert twice.h2 == pytest.approx(alone.h2)
    assert twice.r_g == pytest.approx(1, abs=1e-2)
    assert np.linalg.det(twice.background.omega * 1e7) == pytest.approx(0, abs=1e-12)
    assert 0.98 < twice.background.overlap < 0.99 + 1e-12


# Two standard errors miss one such trait in 44, as they do with seed 0.
@pytest.mark.parametrize("seed", [1, 4, 7])
def test_a_trait_without_heritability_has_a_status_and_a_valid_background(genome, seed):
    outcome = mr.read_gwas(genome.outcome)
    noise = with_z(outcome, np.random.default_rng(seed).standard_normal(len(outcome.variants)))
    with pytest.warns(mr.FitWarning, match="no_heritability"):
        result = mr.ldsc(genome.exposure, noise, genome.ld_scores)
    assert result.background.omega[1, 1] == max(result.h2[1], 0) / 39_600


def test_xla_agrees_with_numpy_when_sizes_vary_and_whole_chromosomes_are_absent(genome):
    scores, outcome = read_ld_scores(genome.ld_scores), mr.read_gwas(genome.outcome)
    part = outcome.variants[~outcome.variants["chrom"].isin([1, 9, 10, 22])].sample(frac=0.8, random_state=0)
    part["n"] *= np.random.default_rng(0).uniform(0.7, 1, len(part))
    traits = (load_trait(one, scores.variants) for one in (genome.exposure, replace(outcome, variants=part)))
    pair = pair_up(scores.variants, *traits)
    xla, plain = (regress(pair, scores.m, compiled=compiled) for compiled in (True, False))
    for name in ("covariance", "covariance_se", "intercepts", "intercepts_se", "r_g_se"):
        np.testing.assert_allclose(getattr(xla, name), getattr(plain, name), rtol=1e-9)


def test_top_hits_are_refused(genome):
    exposure = mr.read_gwas(genome.exposure)
    for least in (2, 6):
        hits = replace(exposure, variants=exposure.variants[exposure.variants["z"].abs() > least])
        with pytest.raises(mr.InputError, match="not top hits"):
            mr.ldsc(hits, genome.outcome, genome.ld_scores)


def test_ld_scores_ignore_stray_files_and_follow_a_list(genome, tmp_path):
    folder = shutil.copytree(genome.ld_scores, tmp_path / "ld")
    for suffix in ("l2.ldscore.gz", "l2.M_5_50"):
        shutil.copy(folder / f"6.{suffix}", folder / f"6_old.{suffix}")
    (tmp_path / "list").write_text("SNP A1 A2\nrs7 A G\nrs2 A G\n")
    scores = read_ld_scores(folder, tmp_path / "list")
    assert (scores.variants["snp"].tolist(), scores.m) == (["rs2", "rs7"], 39_600)
    assert read_ld_scores(folder / "6_old.l2.ldscore.gz").m == 1800

    (folder / "3.l2.M_5_50").unlink()
    with pytest.raises(mr.InputError, match=r"3\.l2\.M_5_50 must exist"):
        read_ld_scores(folder)
    with pytest.raises(mr.InputError, match="no LD scores at"):
        read_ld_scores(tmp_path)
    pd.DataFrame({"CHR": [1], "SNP": "rs1", "BP": 1, "baseL2": 2.0}).to_csv(
        folder / "1.l2.ldscore.gz", index=False
    )
    with pytest.raises(mr.InputError, match="no L2 column"):
        read_ld_scores(folder)


def test_ld_scores_joined_end_to_end_in_any_order_read_as_the_folder_does(genome, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100_000)
    parts = sorted(genome.ld_scores.glob("*.ldscore.gz"), reverse=True)
    (tmp_path / "all.l2.ldscore.gz").write_bytes(b"".join(part.read_bytes() for part in parts))
    (tmp_path / "all.l2.M_5_50").write_text("39600")
    joined, split = read_ld_scores(tmp_path / "all"), read_ld_scores(genome.ld_scores)
    pd.testing.assert_frame_equal(joined.variants, split.variants)


def test_reads_the_published_european_scores(shared):
    scores = read_ld_scores(shared / "reference/ldsc/real/eur_w_ld_chr")
    assert scores.variants["chrom"].unique().tolist() == [21, 22]
    assert scores.m == sum(int(file.read_text()) for file in scores.files if file.name.endswith("M_5_50"))
