import hashlib
import json
import subprocess
import sys

import pandas as pd
import pytest

COMMON = ["method", "beta", "se", "ci_low", "ci_high", "pvalue", "n_instruments", "status"]


def run_arguments(genome, out):
    return "run", *genome[:2], "--ld-scores", genome.ld_scores, "--panel", genome.panel, "--out", out


def test_demo_recovers_its_effect(cli, tmp_path):
    outcome = cli("demo", "--out", tmp_path)
    results = pd.read_csv(tmp_path / "results.tsv", sep="\t")
    assert (outcome.code, results.columns[:8].tolist()) == (0, COMMON)
    assert results["method"].tolist() == [
        "apss", "apss_threshold", "raps", "ivw", "egger", "divw", "weighted_median", "weighted_mode",
    ]  # fmt: skip
    assert 0.1 < results["ci_low"][0] < 0.2 < results["ci_high"][0] < 0.3
    assert "The true effect is 0.2" in outcome.out
    assert (tmp_path / "report.html").is_file()


def test_fit_repeats_a_run_from_its_files(cli, genome, tmp_path):
    assert (
        cli(*run_arguments(genome, tmp_path), "--methods", "apss", "--no-report", "--sensitivity").code == 0
    )
    printed = cli(
        "fit",
        tmp_path / "instruments.tsv",
        "--methods",
        "apss",
        "--background",
        tmp_path / "background.json",
        "--json",
        "--sensitivity",
    )
    varied = pd.DataFrame(json.loads(printed.out)[0]["sensitivity"])
    pd.testing.assert_frame_equal(varied, pd.read_csv(tmp_path / "sensitivity.tsv", sep="\t"), atol=1e-6)
    expected = pd.read_csv(tmp_path / "results.tsv", sep="\t").head(1)
    pd.testing.assert_frame_equal(
        pd.DataFrame(json.loads(printed.out))[COMMON], expected[COMMON], rtol=1e-6, atol=0
    )
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["inputs"]["exposure"] == {
        str(genome.exposure): hashlib.sha256(genome.exposure.read_bytes()).hexdigest()
    }
    assert (record["format_version"], record["seed"], (tmp_path / "report.html").exists()) == (1, 0, False)


def test_run_fits_every_method(cli, genome, tmp_path):
    # MRMix needs about a hundred instruments to be as precise as the others.
    settings = "--set", "cml.n_perturb=20", "--set", "mrmix.threshold=1e-6"
    assert cli(*run_arguments(genome, tmp_path), "--methods", "all", *settings).code == 0
    results = pd.read_csv(tmp_path / "results.tsv", sep="\t", index_col="method")
    assert len(results) == 15
    errors = (results["ci_high"] - results["ci_low"]) / 3.92
    assert ((results["beta"] - 0.2).abs() < 3 * errors).all()
    assert (errors < 0.07).all()


def test_fit_prints_the_reference_estimate(cli, shared):
    folder = shared / "reference/apss"
    options = (
        "--background",
        folder / "expected.json",
        "--threshold",
        "2.19320162696107e-5",
        "--selection",
        "threshold",
    )
    assert "0.216707" in cli("fit", folder / "bmi_t2d.tsv", "--methods", "apss", *options).out


def test_ldsc_and_clump(cli, genome, tmp_path):
    printed = cli(
        "ldsc", *genome[:2], "--ld-scores", genome.ld_scores, "--json", "--out", tmp_path / "background.json"
    )
    h2 = json.loads(printed.out)[0]["estimate"]
    assert json.loads((tmp_path / "background.json").read_text())["omega"][0][0] == pytest.approx(h2 / 39_600)
    printed = cli("clump", genome.exposure, "--panel", genome.panel, "--out", tmp_path / "index.tsv")
    index = pd.read_csv(tmp_path / "index.tsv", sep="\t")
    assert index["mlog10p"].is_monotonic_decreasing
    assert f"{len(index)} index variants" in printed.err


def test_bad_input_exits_2_with_one_message_and_keeps_earlier_results(cli, genome, tmp_path):
    (tmp_path / "results.tsv").write_text("earlier")
    arguments = run_arguments(genome, tmp_path)
    for wrong in (
        ["run", "absent.tsv", *arguments[2:]],
        [*arguments, "--set", "loss"],
        [*arguments, "--panel", "none"],
    ):
        outcome = cli(*wrong)
        assert (outcome.code, outcome.out, outcome.err.count("Error: ")) == (2, "", 1)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"results.tsv": "earlier"}


def test_imports_are_lazy_and_change_no_setting():
    script = """
import sys, mrjax.cli, mrjax as mr
assert not {"jax", "pandas"} & sys.modules.keys()
import pandas as pd
mr.apss, mr.divw(pd.DataFrame({"b.exp": [9.0, 8], "se.exp": 1, "b.out": 1, "se.out": 1}))
import jax
assert not {"matplotlib", "bed_reader", "optax"} & sys.modules.keys()
print(jax.config.jax_enable_x64)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_run_finds_fetched_references_by_itself(cli, genome, tmp_path, monkeypatch):
    monkeypatch.setenv("MRJAX_DATA", str(tmp_path))
    (tmp_path / "eur_w_ld_chr").symlink_to(genome.ld_scores)
    (tmp_path / "w_hm3.snplist").write_text(
        "SNP A1 A2\n" + "".join(f"rs{row} A G\n" for row in range(1, 9001))
    )
    (tmp_path / "1000G_EUR_Phase3_plink").mkdir()
    for file in genome.panel.parent.iterdir():
        (tmp_path / "1000G_EUR_Phase3_plink" / file.name.replace("chr", "1000G.EUR.QC.")).symlink_to(file)
    assert (
        cli("run", *genome[:2], "--out", tmp_path / "out", "--methods", "apss,ivw", "--no-report").code == 0
    )
    # The list ends with chromosome 5, and binds only MR-APSS.
    assert pd.read_csv(tmp_path / "out/instruments_ivw.tsv", sep="\t")["chrom"].max() == 22
    assert pd.read_csv(tmp_path / "out/instruments.tsv", sep="\t")["chrom"].max() == 5
