import base64
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser
from math import exp, inf, nan
from xml.etree import ElementTree

import jax
import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import mrjax as mr
from mrjax.errors import TooFewInstruments
from mrjax.methods.registry import built_in_methods
from mrjax.methods.result import Unfitted
from mrjax.report.answer import answer
from mrjax.report.background import background
from mrjax.report.funnel import funnel
from mrjax.report.html import write_report
from mrjax.report.methods_text import MethodsText
from mrjax.status import HARMLESS, Status


class Page(HTMLParser):
    def __init__(self, analysis, folder):
        super().__init__()
        write_report(analysis, folder / "report.html")
        self.source = (folder / "report.html").read_text(encoding="utf-8")
        self.tags, self.links, self.text = set(), [], ""
        self.feed(self.source)
        self.text = " ".join(self.text.split())
        self.figures = [base64.b64decode(link.partition(",")[2]) for link in self.links]

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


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
    assert len(page.links) == 10
    assert all(link.startswith("data:image/svg+xml;base64,") for link in page.links)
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
    assert methods.references == [mr.ivw.spec.citation] and "APSS" not in methods.paragraph
    assert len(page.figures) == 5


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
    odds, liability = answer(altered(binary, beta=0.2, ci=(0.1, 0.3))).scales
    assert f"{exp(1):.2f} (95% CI {exp(0.5):.2f} to {exp(1.5):.2f}) per SD of exposure" in odds
    assert (
        "0.400 (95% CI 0.200 to 0.600) SD of liability to outcome (prevalence 8%) per SD of exposure"
        in liability
    )


def test_methods_describe_the_default_run(analysis):
    methods = MethodsText(analysis)
    for expected in (
        f"MR-APSS [3] used {analysis['apss'].n_instruments} instruments",
        f"MR-RAPS [4], IVW [5] and MR-Egger [6] used {analysis['ivw'].n_instruments} instruments",
        "taken from the LD score regression",
        "learned by clumping simulated backgrounds",
        "validated only in simulation",
    ):
        assert expected in methods.paragraph
    assert methods.references[2:] == [method.spec.citation for method in (mr.apss, mr.raps, mr.ivw, mr.egger)]
    assert [name for name, method in built_in_methods().items() if not method.spec.citation] == ["wald_ratio"]


def test_methods_follow_the_options(analysis, ivw_alone):
    text = " ".join(MethodsText(ivw_alone).paragraph.split())
    assert (
        "p ≤ 1 × 10⁻⁶ in a separate GWAS of the exposure, clumped on the reference panel at r² ≤ 0.01 "
        in text
    )
    assert "ivw.random_effects to False" in text and "seed was 3" in text

    with_third = replace(analysis, ledger=ivw_alone.ledger)
    text = " ".join(
        MethodsText(altered(with_third, selection="threshold", learned=False, r_f=0.25)).paragraph.split()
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
    ellipse = background(fit, Figure().add_subplot()).lines[-1].get_path()
    polygenic = 300_000 * fit.instruments["ld_score"].median() * fit.background.omega
    z = random.multivariate_normal([0, 0], polygenic + fit.background.c, 20_000)
    assert ellipse.contains_points(z).mean() == pytest.approx(0.95, abs=0.006)
