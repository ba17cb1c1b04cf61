import gzip
import json
import shutil
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import mrjax as mr
from mrjax.gwas.reference.ld_scores import read_ld_scores
from mrjax.gwas.reference.panel import Panel
from mrjax.runtime.checkpoints import Checkpoints
from mrjax.simulate.traits import TraitFiles
from mrjax.workflows.pair import reading
from mrjax.workflows.screen.arrays import Arrays
from mrjax.workflows.screen.jobs import Jobs

QUICK = {"methods": "ivw"}


@pytest.fixture(scope="module")
def screen(traits):
    return mr.screen(*traits)


@pytest.fixture
def copied(traits, tmp_path):
    folder = shutil.copytree(traits.manifest.parent, tmp_path / "in")
    return TraitFiles(folder / "manifest.tsv", folder / "ld", folder / "panel/chr")


@pytest.fixture
def work(monkeypatch):
    """What is done from here on: the traits and the panel read, and the pairs fitted."""
    done = Counter()

    def count(owner, name, what):
        original = getattr(owner, name)

        def counted(self, *arguments, **options):
            done.update(what(*arguments))
            return original(self, *arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    count(Jobs, "read_exposure", lambda trait: [trait.entry.trait])
    count(Jobs, "read_outcome", lambda trait: ["look-up"])
    count(Panel, "extract", lambda variants: ["panel"])
    count(Jobs, "fit_pairs", lambda panel, exposure, outcomes: ["pairs"] * len(outcomes))
    return done


def file_of(traits, name):
    return traits.manifest.parent / f"{name}.tsv.gz"


def test_finds_the_one_effect(screen):
    first = screen.of_method()
    assert len(first) == 6
    found = first[first["pvalue_bonferroni"] < 0.05]
    assert found[["exposure", "outcome"]].to_numpy().tolist() == [["trait1", "trait2"]]
    assert screen.matrix().loc["trait1", "trait2"] == pytest.approx(0.2, abs=0.06)
    assert first.loc[first["negative_control"], "exposure"].tolist() == ["trait1", "trait2"]
    assert "finds 1 at a false discovery rate of 5%" in repr(screen)


@pytest.mark.parametrize("pair", [("trait1", "trait2"), ("control1", "trait1")])
def test_a_pair_equals_its_own_analysis(screen, traits, pair):
    alone = mr.analyse(*(file_of(traits, name) for name in pair), *traits[1:])
    expected = alone.to_frame()
    rows = screen.to_frame().set_index(["exposure", "outcome"]).sort_index(kind="stable").loc[pair]
    found = rows[expected.columns].reset_index(drop=True).fillna(np.nan)
    assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9, atol=0)
    assert (rows["r_g"] == alone.ldsc.r_g).all()
    assert (rows["c12_se"] == alone.ldsc.intercepts_se[0, 1]).all()


def test_adjustments_are_within_a_method(screen):
    for method in screen.methods:
        rows = screen.of_method(method)
        p = rows["pvalue"].to_numpy()
        step_up = [min(6 * q / np.sum(p <= q) for q in p if q >= own) for own in p]
        assert rows["pvalue_fdr"].tolist() == pytest.approx(step_up, rel=1e-12, abs=0)
        assert rows["pvalue_bonferroni"].tolist() == pytest.approx(np.minimum(6 * p, 1), rel=1e-12, abs=0)


def test_reading_follows_the_traits_and_a_finished_screen_reads_none(traits, tmp_path, work):
    first = mr.screen(*traits, **QUICK, out=tmp_path)
    assert work == {"trait1": 1, "trait2": 1, "control1": 1, "look-up": 3, "panel": 1, "pairs": 6}
    work.clear()
    again = mr.screen(*traits, **QUICK, out=tmp_path)
    assert not work
    for name in ("results", "traits", "ledger"):
        assert_frame_equal(getattr(again, name), getattr(first, name), check_exact=True)
    assert not (tmp_path / ".resume/arrays").exists()
    record = json.loads((tmp_path / "screen.json").read_text())
    assert (record["format_version"], list(record["inputs"]["traits"])) == (
        1,
        ["trait1", "trait2", "control1"],
    )


def test_a_bad_trait_fails_only_its_own_pairs(traits, copied, tmp_path):
    whole = file_of(copied, "control1").read_bytes()
    (tmp_path / "short.gz").write_bytes(whole[: len(whole) // 2])
    pd.read_csv(file_of(copied, "control1"), sep="\t").query("p_value < 1e-6").to_csv(
        tmp_path / "hits.csv", index=False
    )
    good = {name: file_of(copied, name) for name in ("trait1", "trait2")}
    bad = {"short": tmp_path / "short.gz", "absent": tmp_path / "absent.gz", "hits": tmp_path / "hits.csv"}
    with pytest.warns(mr.FitWarning) as caught:
        result = mr.screen(bad | good, *copied[1:], methods="apss")
    assert sum("The pairs of" in str(warning.message) for warning in caught) == 2
    table = result.to_frame()
    failed = table["exposure"].isin(bad) | table["outcome"].isin(bad)
    assert len(table) == 2 * 20
    assert (table["status"][failed] == "invalid_input").all()
    reasons = result.matrix("reason")
    for name, cause in (("short", "truncated"), ("absent", "no file"), ("hits", "top hits")):
        assert cause in reasons.loc[name, "trait1"]
        assert cause in reasons.loc["trait2", name]
    expected = mr.screen(good, *copied[1:], methods="apss").to_frame()
    columns = ["beta", "se", "pvalue", "pvalue_bonferroni", "pvalue_fdr", "status"]
    assert_frame_equal(
        table.loc[~failed, columns].reset_index(drop=True), expected[columns], check_exact=True
    )


def test_a_passing_fault_is_tried_again(traits, tmp_path, work, monkeypatch):
    load = reading.read_listed

    def faulty(path, *rest, name, **options):
        if name == "trait2":
            raise OSError("Input/output error")
        return load(path, *rest, name=name, **options)

    with monkeypatch.context() as patch:
        patch.setattr(reading, "read_listed", faulty)
        first = mr.screen(*traits, **QUICK, out=tmp_path)
    assert first.results["reason"].str.contains("Input/output").sum() == 4
    work.clear()
    again = mr.screen(*traits, **QUICK, out=tmp_path)
    assert work["pairs"] == 4
    assert_frame_equal(again.results, mr.screen(*traits, **QUICK).results, rtol=1e-10)


def test_nothing_usable_is_an_error_that_keeps_earlier_results(traits, tmp_path):
    mr.screen(*traits, **QUICK, out=tmp_path)
    earlier = (tmp_path / "results.tsv").read_text()
    with pytest.raises(mr.InputError, match=r"No pair could be analysed.*no file"):
        mr.screen({"a": "absent.gz", "b": file_of(traits, "trait1")}, *traits[1:], out=tmp_path)
    with pytest.raises(mr.InputError, match="No pair could be analysed"):
        mr.screen(["absent.gz", "missing.gz"], *traits[1:], out=tmp_path)
    assert (tmp_path / "results.tsv").read_text() == earlier


def test_an_interrupted_screen_goes_on_where_it_stopped(traits, tmp_path, work, monkeypatch):
    expected = mr.screen(*traits, **QUICK, out=tmp_path / "whole")
    add = Checkpoints.add

    def add_then_stop(self, rows):
        add(self, rows)
        if "beta" in rows:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "add", add_then_stop)
        mr.screen(*traits, **QUICK, out=tmp_path / "out")
    (tmp_path / "out/.resume/torn.parquet").write_bytes(b"PAR1")
    work.clear()
    resumed = mr.screen(*traits, **QUICK, out=tmp_path / "out")
    assert work == {"panel": 1, "pairs": 4}
    assert_frame_equal(resumed.results, expected.results, check_exact=True)


def test_work_that_was_damaged_on_disk_is_done_again(traits, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Arrays, "clear", lambda _: None)
        expected = mr.screen(*traits, **QUICK, out=tmp_path)
    for file in filter(Path.is_file, (tmp_path / ".resume").rglob("*")):
        # The traits still count as read, so their arrays would be used.
        if file.suffix == "" or (file.suffix == ".parquet" and "beta" in pd.read_parquet(file)):
            content = file.read_bytes()
            third = len(content) // 3
            file.write_bytes(content[:third] + bytes(third) + content[2 * third :])
    assert_frame_equal(mr.screen(*traits, **QUICK, out=tmp_path).results, expected.results, check_exact=True)


def turn_effects(traits):
    path = file_of(traits, "trait2")
    pd.read_csv(path, sep="\t").eval("beta = -beta").to_csv(path, sep="\t", index=False)


def add_metadata(traits):
    (traits.manifest.parent / "trait2.tsv.gz-meta.yaml").write_text(
        "case_count: 1000\ncontrol_count: 299000\n"
    )


def state_n(traits):
    pd.read_csv(traits.manifest, sep="\t").assign(n=[None, 3e5, None]).to_csv(traits.manifest, index=False)


def shuffle_panel(traits):
    path = traits.panel.with_name("chr1.bed")
    path.write_bytes(path.read_bytes()[:3] + path.read_bytes()[:2:-1])


def cut_scores(traits):
    path = traits.ld_scores / "1.l2.ldscore.gz"
    path.write_bytes(gzip.compress(b"\n".join(gzip.decompress(path.read_bytes()).splitlines()[:900])))


@pytest.mark.parametrize(
    ("change", "options", "pairs"),
    [
        (turn_effects, {}, 4),
        (add_metadata, {}, 4),
        (state_n, {}, 4),
        (shuffle_panel, {}, 6),
        (cut_scores, {}, 6),
        (None, {"options": {"ivw": {"threshold": 1e-9}}}, 6),
        (None, {"window_kb": 100}, 6),
        (None, {"exposures": "trait2"}, 0),
    ],
)
def test_a_change_redoes_what_it_touches_and_no_more(copied, tmp_path, work, change, options, pairs):
    mr.screen(*copied, **QUICK, out=tmp_path / "out")
    if change:
        change(copied)
    work.clear()
    again = mr.screen(*copied, **QUICK, **options, out=tmp_path / "out")
    assert work["pairs"] == pairs
    assert_frame_equal(again.results, mr.screen(*copied, **QUICK, **options).results, rtol=1e-10)


def test_ld_scores_in_memory_are_known_by_their_values(traits, tmp_path):
    scores = read_ld_scores(traits.ld_scores)
    doubled = replace(scores, variants=scores.variants.eval("ld_score = 2 * ld_score"))
    first, second = (
        mr.screen(traits.manifest, given, traits.panel, **QUICK, out=tmp_path).results["h2_exposure"]
        for given in (scores, doubled)
    )
    assert (second / first).tolist() == pytest.approx([0.5] * 6, rel=1e-6)


def test_a_pair_keeps_its_warnings_and_its_scales(copied):
    for path in copied.panel.parent.glob("chr[12]?.*"):
        path.unlink()
    manifest = pd.DataFrame({"path": [file_of(copied, name) for name in ("trait1", "trait2")]})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = mr.screen(
            manifest.assign(prevalence=[None, 0.1], case_share=[None, 0.3]), *copied[1:], **QUICK
        )
    assert result.results["warning"].str.contains("candidates are in the panel").all()
    assert len(caught) == 1
    alone = mr.analyse(
        *manifest["path"], *copied[1:], **QUICK, prevalence=(None, 0.1), case_share=(None, 0.3)
    )
    assert result.results["beta_liability"][0] == pytest.approx(alone.to_frame()["beta_liability"][0])


def test_results_never_replace_an_input(copied):
    manifest = copied.manifest.rename(copied.manifest.with_name("results.tsv"))
    with pytest.raises(mr.InputError, match="which is an input"):
        mr.screen(manifest, *copied[1:], out=manifest.parent)
    assert manifest.read_text().startswith("trait\tpath")


def test_a_screen_without_any_instrument_keeps_its_correlations(traits):
    result = mr.screen(*traits, **QUICK, options={"ivw": {"threshold": 1e-300}}).results
    assert (result["status"] == "too_few_instruments").all()
    assert result["r_g"].notna().all()
    assert result["pvalue_fdr"].isna().all()
