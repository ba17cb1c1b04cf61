import re
import sys
from dataclasses import replace
from math import exp, inf, nan
from xml.etree import ElementTree

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import same_color
from matplotlib.figure import Figure

import mrjax as mr
from mrjax.errors import TooFewInstruments
from mrjax.methods.registry import built_in_methods
from mrjax.methods.result import Unfitted
from mrjax.report.background import background
from mrjax.report.funnel import funnel
from mrjax.report.pair.answer import answer
from mrjax.report.pair.methods_text import MethodsText
from mrjax.status import HARMLESS, Status
from tests.report.pages import Page


@pytest.fixture(scope="module")
def analysis(genome):
    return mr.analyse(*genome, methods="apss,raps,ivw,egger")


@pytest.fixture(scope="module")
def page(analysis, tmp_path_factory):
    return Page(analysis, tmp_path_factory.mktemp("report"))


@pytest.fixture(scope="module")
def ivw_alone(genome):
    options = {"ivw": {"threshold": 1e-6, "r2": 0.01, "random_effects": False}}
    exposure, outcome, _, panel = genome
    return mr.analyse(
        exposure,
        outcome,
        None,
        panel,
        methods="ivw",
        options=options,
        selection_gwas=exposure,
        accept="selection",
        seed=3,
    )


def altered(analysis, method="apss", **fields):
    return replace(analysis, results=analysis.results | {method: replace(analysis[method], **fields)})


def test_states_the_results(analysis, page):
    fit, line = analysis["apss"], analysis["ivw"]
    assert f"{fit.beta:.3f} (95% CI {fit.ci[0]:.3f} to {fit.ci[1]:.3f}) SD of outcome per SD of" in page.text
    assert f"{line.beta:.3f} ({line.ci[0]:.3f} to {line.ci[1]:.3f})" in page.text
    assert f"Cochran's Q = {line.q:.0f} on {line.n_instruments - 1} df" in page.text
    assert f"lost at rf = {mr.sensitivity(fit, [0.5]).r_f_lost:.3f}" in page.text
    for step in analysis.ledger.steps:
        assert f"{step.name}{step.read:,}{step.kept:,}" in page.text
        assert all(f"{count:,} dropped: {reason}" in page.text for reason, count in step.dropped.items())


def test_stands_alone(genome, page):
    assert len(page.images) == 12
    assert all(link.startswith("data:image/svg+xml;base64,") for link in page.images)
    assert not page.tags & {"script", "link", "iframe"} and "url(" not in page.source
    assert genome.exposure.name in page.text and str(genome.exposure.parent) not in page.source


def test_a_second_report_is_the_same_and_changes_no_setting(analysis, page, tmp_path, caplog, monkeypatch):
    # Only pyplot can choose a backend or open a window.
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}), jax.log_compiles():
        before = matplotlib.rcParams.copy()
        assert Page(analysis, tmp_path).source == page.source
        assert matplotlib.rcParams == before
    assert "Compiling" not in caplog.text


def test_trait_names_stay_text(analysis, tmp_path):
    traits = "<script>$\\bad{$ & 体重", "{{ 7*7 }}\x01 $x$"
    page = Page(replace(analysis, traits=traits), tmp_path)
    assert "script" not in page.tags and f"Effect of {traits[0]} on {traits[1]}" in page.text
    drawn = [text for figure in page.figures for text in ElementTree.fromstring(figure).itertext()]
    assert {f"Effect on {traits[0]}", "z-score for {{ 7*7 }}  $x$"} <= set(drawn)


def test_without_apss_or_ld_scores(ivw_alone, tmp_path):
    page = Page(ivw_alone, tmp_path)
    assert "MR-APSS was not run" in page.text and "sample structure were not estimated" in page.text
    methods = MethodsText(ivw_alone)
    assert methods.references == [mr.ivw.spec.citation] and "APSS" not in " ".join(methods.paragraphs)
    assert len(page.figures) == 6


def test_failed_fits_keep_their_rows(analysis, tmp_path):
    changed = altered(analysis, "raps", beta=nan, se=nan, ci=(nan, nan), pvalue=nan, status="no_root")
    changed = altered(changed, "egger", ci=(-inf, inf))
    unfitted = Unfitted.because(
        TooFewInstruments("It needs <4."), "apss", analysis["apss"].instruments[:0], "MR-APSS"
    )
    page = Page(replace(changed, results=changed.results | {"apss": unfitted}), tmp_path)
    assert (
        "MR-APSS gave no estimate of the effect of exposure on outcome. It could not run: It needs <4."
        in page.text
    )
    assert Status.NO_ROOT.advice in page.text and "(−∞ to ∞)" in page.text
    assert "MR-APSS could not be run" in page.text and not re.search(r"\b(nan|inf|None)\b", page.text)


@pytest.mark.parametrize("status", Status)
def test_only_a_sound_fit_claims_an_effect(analysis, status):
    said = answer(altered(analysis, status=status.word))
    assert ("exposure raises outcome" in said.sentence) == said.sound == (status.word in HARMLESS)
    assert said.sound or (status.advice in said.sentence and not said.scales)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"beta": -0.2, "ci": (-0.3, -0.1)}, "exposure lowers outcome"),
        ({"ci": (-0.1, 0.5)}, "no clear evidence"),
        ({"pvalue": 0.2}, "no clear evidence"),
        ({"ci": (0.1, inf)}, "its interval is unbounded"),
        ({"ci": (nan, nan)}, "it gave no interval"),
        ({"beta": 2.0, "ci": (1.9, 2.1)}, "The methods disagree"),
        ({"selection": "threshold"}, "too many false positives"),
    ],
)
def test_the_answer_follows_the_fit(analysis, fields, expected):
    said = answer(altered(analysis, **fields))
    assert expected in " ".join([said.sentence, *said.caveats])


def test_other_scales(analysis):
    scales = replace(
        analysis.scales, file_units=5.0, liability=2.0, exposure_scale="sd", outcome_scale="log_odds"
    )
    binary = replace(analysis, scales=scales, options=analysis.options | {"prevalence": (None, 0.08)})
    said = answer(altered(binary, beta=0.2, ci=(0.1, 0.3)))
    odds = f"{exp(1):.2f} (95% CI {exp(0.5):.2f} to {exp(1.5):.2f}) per SD of exposure"
    assert f"raises the odds of outcome: the odds ratio is {odds}" in said.sentence
    standardised, liability = said.scales
    assert "0.200 (95% CI 0.100 to 0.300) SD of outcome" in standardised
    assert (
        "0.400 (95% CI 0.200 to 0.600) SD of liability to outcome (prevalence 8%) per SD of exposure"
        in liability
    )


@pytest.mark.parametrize(
    ("slope", "expected"),
    [
        (nan, "show no second pathway"),
        (0.6, "About 12% of the informative instruments follow a second pathway, with a slope of 0.600"),
        (4.0, "suggests an effect of outcome on exposure, of about 0.25 SD per SD"),
    ],
)
def test_the_answer_says_what_pathways_were_found(analysis, slope, expected):
    found = {"second_slope": slope, "second_share": 0.12, "breakdown_share": 0.4}
    said = " ".join(answer(altered(analysis, **found)).pathways)
    assert expected in said and "at least 40% of the informative instruments" in said
    assert not answer(altered(analysis, robust=False)).pathways
    assert not answer(altered(analysis, status="no_foreground", **found)).pathways
    ambiguous = " ".join(answer(altered(analysis, status="ambiguous_pathway", **found)).pathways)
    assert ("cannot say which is causal" in ambiguous) == (slope > 0)


def test_the_scatter_plot_shows_both_pathways(analysis):
    second = np.arange(analysis["apss"].n_instruments) < 7
    fit = replace(analysis["apss"], second_slope=-1.5, second_pathway=0.9 * second)
    ax = fit.plot(Figure().add_subplot())
    main, other = ax.get_legend_handles_labels()[0]
    slopes = [line.get_ydata()[1] / line.get_xdata()[1] for line in (main, other)]
    assert slopes == pytest.approx([fit.beta, -1.5])
    (dots,) = (own for own in ax.collections if same_color(own.get_facecolor(), other.get_color()))
    assert np.allclose(dots.get_offsets()[:, 0], fit.instruments["beta_exposure"][second].abs())


def test_methods_describe_the_default_run(analysis):
    methods = MethodsText(analysis)
    for expected in (
        f"MR-APSS [3] used {analysis['apss'].n_instruments} instruments",
        f"MR-RAPS [4], IVW [5] and MR-Egger [6] used {analysis['ivw'].n_instruments} instruments",
        "taken from the LD score regression",
        "learned by clumping simulated backgrounds",
        "is mrjax's own, and not the paper's",
    ):
        assert expected in " ".join(methods.paragraphs)
    assert methods.references[2:] == [method.spec.citation for method in (mr.apss, mr.raps, mr.ivw, mr.egger)]
    assert [name for name, method in built_in_methods().items() if not method.spec.citation] == ["wald_ratio"]


def test_methods_follow_the_options(analysis, ivw_alone):
    text = " ".join(" ".join(MethodsText(ivw_alone).paragraphs).split())
    assert (
        "p ≤ 1 × 10⁻⁶ in a separate GWAS of the exposure, clumped on the reference panel at r² ≤ 0.01 "
        in text
    )
    assert "ivw.random_effects to False" in text and "seed was 3" in text

    with_third = replace(analysis, ledger=ivw_alone.ledger)
    text = " ".join(
        " ".join(
            MethodsText(altered(with_third, selection="threshold", learned=False, r_f=0.25)).paragraphs
        ).split()
    )
    assert "p ≤ 5 × 10⁻⁵ in the exposure GWAS" in text and "a correlation of 0.25 between" in text
    assert "learned" not in text


def test_a_direct_effect_is_named_as_one(genome, tmp_path):
    exposure = mr.read_gwas(genome.exposure)
    z = exposure.variants["z"].to_numpy().reshape(-1, 100)[::-1].ravel()
    other = replace(exposure, name="smoking", variants=exposure.variants.assign(z=z))
    run = mr.analyse(*genome, methods="ivw", other_exposures=[other])
    text = Page(run, tmp_path).text
    assert "not the total effect" in text and "direct effects of exposure and smoking" in text
    assert "in the exposure GWAS or in another exposure's" in text and "separate GWAS" not in text
    assert f"smoking{run.multivariable.beta['smoking']:#.3g} (".replace("-", "−") in text


def test_the_funnel_shows_the_ratio_estimates(analysis):
    table = analysis["ivw"].instruments
    ratio, precision = funnel(analysis["ivw"], Figure().add_subplot()).collections[0].get_offsets().T
    assert np.allclose(ratio, table["beta_outcome"] / table["beta_exposure"])
    assert np.average(ratio, weights=precision**2) == pytest.approx(analysis["ivw"].beta)


def test_the_ellipse_holds_95_percent_of_the_background(analysis):
    fit, random = analysis["apss"], np.random.default_rng(0)
    ellipse = background(fit, Figure().add_subplot()).lines[2].get_path()
    polygenic = 300_000 * fit.instruments["ld_score"].median() * fit.background.omega
    z = random.multivariate_normal([0, 0], polygenic + fit.background.c, 20_000)
    assert ellipse.contains_points(z).mean() == pytest.approx(0.95, abs=0.006)


@pytest.mark.filterwarnings("ignore::mrjax.FitWarning")
def test_both_directions_equal_two_runs_and_read_each_file_once(cli, genome, tmp_path):
    x, y, ld_scores, panel = genome
    options = ["--ld-scores", ld_scores, "--panel", panel, "--methods", "ivw,egger"]
    binary = ["--outcome-prevalence", 0.1, "--outcome-case-share", 0.3]
    done = cli("run", x, y, *options, *binary, "--both-directions", "--out", tmp_path / "both")
    assert [done.err.count(f"Reading {file.name}") for file in (x, y)] == [1, 1]
    assert "Effect of exposure on outcome" in done.out and "Effect of outcome on exposure" in done.out
    page = Page(None, tmp_path / "both")
    for folder, files, role in ("both", (x, y), "outcome"), ("both/reverse", (y, x), "exposure"):
        own = [str(word).replace("outcome", role) for word in binary]
        assert cli("run", *files, *options, *own, "--no-report", "--out", tmp_path / role).code == 0
        alone, together = (pd.read_csv(tmp_path / name / "results.tsv", sep="\t") for name in (role, folder))
        pd.testing.assert_frame_equal(alone, together)
        assert f"{alone['beta'][0]:#.3g} (95% CI" in page.text
    assert cli("run", x, y, "--both-directions", "--as-given", "--out", tmp_path / "no").code == 2


def test_effects_in_both_directions_come_with_a_caution(analysis):
    first = next(iter(analysis.results.values()))
    null = replace(analysis, results={first.method: replace(first, pvalue=0.5)})
    caution = "Both directions are significant"
    assert caution in " ".join(answer(replace(analysis, reverse=analysis)).pathways)
    assert caution not in " ".join(answer(replace(analysis, reverse=null)).pathways)


def test_an_outcome_without_instruments_keeps_the_first_answer(genome, tmp_path):
    options = {"ivw": {"threshold": 1e-12}}
    with pytest.warns(mr.FitWarning, match="In the reverse direction: ivw: too_few_instruments"):
        both = mr.analyse(*genome, methods="ivw", options=options, both_directions=True)
    text = Page(both, tmp_path).text
    assert "exposure raises outcome" in text and "no estimate of the effect of outcome on exposure" in text
