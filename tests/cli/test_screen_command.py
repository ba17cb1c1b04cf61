import signal
import subprocess
import sys
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import mrjax as mr


def arguments(traits, out, manifest=None):
    references = ["--ld-scores", traits.ld_scores, "--panel", traits.panel]
    return ["screen", manifest or traits.manifest, *references, "--methods", "ivw,egger", "--out", out]


def test_writes_tables_and_figures_in_which_names_stay_text(cli, traits, tmp_path):
    manifest = pd.read_csv(traits.manifest, sep="\t").assign(trait=["=1+1", r"$\bad{$", "hair"])
    manifest["path"] = traits.manifest.parent / manifest["path"]
    manifest.to_csv(tmp_path / "traits.csv", index=False)
    command = arguments(traits, tmp_path / "out", tmp_path / "traits.csv")
    outcome = cli(*command)
    assert outcome.code == 0
    assert outcome.out.startswith("6 pairs of 3 traits")
    assert "effect allele from effect_allele" in outcome.err
    figures = {path.name for path in (tmp_path / "out").glob("*.png")}
    assert figures == {
        f"{name}.png" for name in ("effects", "forest", "volcano", "r_g", "c12", "negative_controls")
    }
    assert "Effects of 3 exposures on 3 outcomes" in (tmp_path / "out/report.html").read_text(
        encoding="utf-8"
    )
    assert pd.read_csv(tmp_path / "out/results.tsv", sep="\t")["exposure"][0] == "'=1+1"

    assert cli(*command, "--exposures", "hair", "--no-figures").out.startswith("2 pairs")
    assert not list((tmp_path / "out").glob("*.png"))
    assert cli(*command, "--workers", 2, "--scheduler", "x")[::2] == (
        2,
        "Error: Give --workers or --scheduler, not both.\n",
    )


def test_a_run_and_a_screen_keep_out_of_each_others_folder(cli, traits, tmp_path):
    files = sorted(traits.manifest.parent.glob("trait*.gz"))
    options = ["--ld-scores", traits.ld_scores, "--panel", traits.panel, "--methods", "ivw", "--out"]
    assert cli("run", *files, "--no-report", *options, tmp_path / "run").code == 0
    assert cli("screen", *files, "--no-figures", *options, tmp_path / "screen").out.startswith("2 pairs")
    assert "results of a run" in cli("screen", *files, *options, tmp_path / "run").err
    assert "results of a screen" in cli("run", *files, *options, tmp_path / "screen").err
    assert "Reusing 2 finished" in cli("screen", *files, "--no-figures", *options, tmp_path / "screen").err


def test_figures_show_the_table(traits):
    screen = mr.screen(*traits, methods="ivw,egger")
    for column in ("beta", "r_g", "c12"):
        drawn = screen.plot(column, "egger").images[0].get_array().filled(np.nan)
        np.testing.assert_array_equal(drawn, screen.matrix(column, "egger"))
    marked = screen.plot().lines[0].get_xydata()[:, ::-1]
    np.testing.assert_array_equal(marked, np.argwhere(screen.matrix("pvalue_bonferroni") < 0.05))
    assert [0, 1] in marked.tolist()
    expected, observed = screen.plot_negative_controls().lines[-1].get_data()
    # The means of the smaller and the larger of two uniform numbers.
    assert 10**-expected == pytest.approx([1 / 3, 2 / 3])
    assert 10**-observed == pytest.approx(sorted(screen.matrix("pvalue")["control1"].dropna()))
    plt.close("all")


def test_a_killed_screen_ends_with_the_same_table(cli, traits, tmp_path):
    command = [sys.executable, "-m", "mrjax", *arguments(traits, tmp_path / "killed")]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None and len(list(tmp_path.glob("killed/.resume/[!.]*.parquet"))) < 3:
            time.sleep(0.005)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    resumed = cli(*arguments(traits, tmp_path / "killed"), "--no-figures")
    assert "Reading 3 exposures" not in resumed.err
    assert "Reading 3 exposures" in cli(*arguments(traits, tmp_path / "whole"), "--no-figures").err
    for name in ("results.tsv", "ledger.tsv", "screen.json"):
        assert (tmp_path / "killed" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
