"""The report of a list of instruments or a harmonised table, against numbers worked out here."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mrjax as mr
from mrjax.report.pair.diagnostics import Diagnostics
from mrjax.report.pair.page import PairPage
from mrjax.simulate.published import write_published_list
from tests.report.pages import Page

N = 100_000, 50_000


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_published_list(tmp_path_factory.mktemp("published"))


@pytest.fixture
def table():
    """As TwoSampleMR writes it, with a binary outcome and some pleiotropy."""
    random = np.random.default_rng(1)
    eaf, x = random.uniform(0.1, 0.9, 30), random.uniform(0.03, 0.1, 30) * random.choice([-1, 1], 30)
    se_x, se_y = (2 * eaf * (1 - eaf) * N[0]) ** -0.5, (2 * eaf * (1 - eaf) * N[1] / 4) ** -0.5
    columns = {"beta.exposure": x, "se.exposure": se_x, "se.outcome": se_y, "eaf.exposure": eaf}
    columns |= {"beta.outcome": random.normal(0.4 * x, 1.6 * se_y), "samplesize.exposure": N[0]}
    names = {"exposure": "LDL || id:a-1", "outcome": "CHD", "units.outcome": "log odds", "mr_keep": True}
    return pd.DataFrame({"SNP": [f"rs{row}" for row in range(30)]} | columns | names)


def ivw(x, y, se_y):
    """The estimate, its fixed-effect error, and Cochran's Q."""
    weight = se_y**-2.0
    beta = np.sum(weight * x * y) / np.sum(weight * x * x)
    return beta, np.sum(weight * x * x) ** -0.5, np.sum(weight * (y - beta * x) ** 2)


def checks_of(table, **options):
    return {check.name: check for check in Diagnostics(mr.analyse_table(table, "ivw", **options)).checks}


def test_the_diagnostics_are_right(table):
    x, se_x, y, se_y, eaf = (
        table[["beta.exposure", "se.exposure", "beta.outcome", "se.outcome", "eaf.exposure"]].to_numpy().T
    )
    _, se, q = ivw(x, y, se_y)
    found = {name: " ".join(check.found.split()) for name, check in checks_of(table).items()}
    assert f"I² = {(q - 29) / q:.0%}" in found["Heterogeneity"]
    genetic = 2 * eaf * (1 - eaf) * y**2
    r2 = np.sum(x**2 / (x**2 + N[0] * se_x**2)), np.sum(genetic / (genetic + np.pi**2 / 3))
    assert (
        found["Variance explained"]
        == f"{100 * r2[0]:#.2g}% of LDL and {100 * r2[1]:#.2g}% of liability to CHD"
    )
    assert found["Steiger's test"].startswith("Favours LDL → CHD")
    least, widened = map(float, re.findall(r"([\d.]+) or", found["Detectable effect"]))
    powers = stats.norm.sf(1.96 - np.log([least, widened]) / (se * np.sqrt([1, q / 29])))
    assert powers == pytest.approx(0.8, abs=0.02)


def test_a_check_says_what_it_lacks(table):
    bare = checks_of(table.drop(columns=["eaf.exposure", "samplesize.exposure"]))
    assert bare["Steiger's test"][1:3] == ("Not known", "It needs the sample size of LDL and CHD.")
    assert "I²" in bare["Heterogeneity"].found
    no_frequencies = checks_of(table.drop(columns="eaf.exposure"))["Variance explained"]
    assert (
        no_frequencies.found.endswith("% of LDL")
        and "frequencies or the sample size of CHD" in no_frequencies.reading
    )
    # Effects in SDs imply n, and the other rows imply a missing frequency.
    gaps = table.drop(columns="samplesize.exposure").assign(**{"eaf.exposure": table["eaf.exposure"][3:]})
    assert (
        checks_of(gaps, scales=("sd", None))["Variance explained"] == checks_of(table)["Variance explained"]
    )


def test_fit_writes_a_report_in_odds_ratios(cli, table, tmp_path):
    table.loc[4, "mr_keep"] = False
    table.to_csv(tmp_path / "table.csv", index=False)
    kept = table[table["mr_keep"]]
    odds_ratio = np.exp(ivw(kept["beta.exposure"], kept["beta.outcome"], kept["se.outcome"])[0])
    out = tmp_path / "out"
    done = cli(
        "fit", tmp_path / "table.csv", "--methods", "ivw,egger", "--out", out, "--figure-format", "svg"
    )
    printed = pd.read_csv(io.StringIO(done.out), sep=r"\s+")
    assert printed.columns[1] == "odds_ratio" and printed["odds_ratio"][0] == pytest.approx(odds_ratio, 1e-5)
    assert pd.read_csv(out / "results.tsv", sep="\t")["odds_ratio"][0] == pytest.approx(odds_ratio)
    page = Page(None, out)
    assert f"LDL raises the odds of CHD: the odds ratio is {odds_ratio:.2f} (95% CI" in page.text
    assert "mr_keep is falsers4" in page.text and str(tmp_path) not in page.source
    assert not re.search(r"\b(nan|inf|None)\b", page.text)
    assert {"Odds ratio (95% interval)", "IVW", "MR-Egger"} <= page.drawn[0]
    single = set(ElementTree.parse(out / "figures/single_instruments.svg").getroot().itertext())
    assert set(kept["SNP"]) <= single and "rs4" not in single

    assert cli("fit", tmp_path / "table.csv", "--methods", "ivw", "--out", out, "--no-report").code == 0
    assert [path.name for path in out.rglob("[!.]*.*")] == ["results.tsv"]
    assert cli("fit", tmp_path / "table.csv", "--figure-format", "pdf").code == 2


@pytest.mark.filterwarnings("ignore::mrjax.FitWarning")
@pytest.mark.parametrize("rows", [1, 2])
def test_a_tiny_bare_table_has_a_report(table, rows, tmp_path):
    bare = table.filter(regex="^(beta|se)").head(rows)
    page = Page(mr.analyse_table(bare, "ivw,egger"), tmp_path)
    assert "Effect of the exposure on the outcome" in page.text and "odds ratio" not in page.text.lower()
    assert "It could not run" in page.text and not re.search(r"\b(nan|inf|None)\b", page.text)


def test_a_users_method_is_shown_like_ours(table, tmp_path):
    def egger(table):
        return mr.Estimate(beta=np.log(2), se=0.1)

    page = Page(mr.analyse_table(table, [egger, "ivw"]), tmp_path)
    assert "egger estimates that LDL raises the odds of CHD: the odds ratio is 2.00" in page.text
    assert "MR-Egger" not in page.text and all("egger" in texts for texts in page.drawn[:2])


@pytest.mark.filterwarnings("ignore::mrjax.FitWarning")
@pytest.mark.parametrize("n", [(None, None), (190_000, 160_000)])
def test_a_list_is_drawn_in_the_files_units_with_its_proxies_named(files, n, tmp_path):
    analysis = mr.analyse(*files[:2], panel=files.panel, as_given=True, methods="ivw,egger", n=n)
    own = analysis["ivw"].instruments.filter(like="original_")
    x, y, se_y = (own[f"original_{name}"] for name in ("beta_exposure", "beta_outcome", "se_outcome"))
    slope, intercept = np.polyfit(x.abs(), y * np.sign(x), 1, w=1 / se_y)
    charts = PairPage(analysis).charts()
    ax = charts["scatter"].figure().axes[0]
    fitted = [np.polyfit(*line.get_data(), 1) for line in ax.get_legend_handles_labels()[0]]
    assert np.allclose(fitted, [(ivw(x, y, se_y)[0], 0), (slope, intercept)])
    assert np.allclose(ax.collections[0].get_offsets(), np.column_stack([x.abs(), y * np.sign(x)]))
    points = charts["single_instruments"].figure().axes[0].collections[-1].get_offsets()[1:, 0]
    assert np.allclose(points, np.sort(np.exp(y / x)))

    text = Page(analysis, tmp_path).text
    assert len(analysis.proxies) + len(analysis.lost) == 6 and len(analysis.proxies) and len(analysis.lost)
    assert all(f"{row.snp}{row.proxy}{row.r2:.3f}" in text for row in analysis.proxies.itertuples())
    assert all(row.snp in text and row.reason in text for row in analysis.lost.itertuples())
    # The table of a run gives the same odds ratios again.
    again = mr.analyse_table(analysis["ivw"].instruments, "ivw,egger", scales=(None, "log_odds"))
    assert np.allclose(again.to_frame()["odds_ratio"], analysis.to_frame()["odds_ratio"])


def test_standardised_effects_give_no_odds_ratio(table):
    sizes = {"se.exposure": N[0] ** -0.5, "se.outcome": N[1] ** -0.5, "samplesize.outcome": N[1]}
    with pytest.raises(mr.InputError, match="standardised"):
        mr.analyse_table(table.assign(**sizes), "ivw", scales=(None, "log_odds"))
    background = mr.Background(omega=np.zeros((2, 2)), c=np.eye(2))
    with pytest.raises(mr.InputError, match="standardised"):
        mr.analyse_table(table, "ivw,apss", scales=(None, "log_odds"), background=background)


def test_figures_are_saved_as_pdf_and_replace_nothing(table, tmp_path):
    analysis = mr.analyse_table(table.head(2), "ivw")
    paths = mr.save_figures(analysis, tmp_path)
    assert [path.name for path in paths] == ["forest.pdf", "scatter.pdf", "single_instruments.pdf"]
    assert all(path.read_bytes().startswith(b"%PDF") and b"Type3" not in path.read_bytes() for path in paths)
    paths[0].write_text("mine")
    with pytest.raises(mr.InputError, match="changed after"):
        mr.save_figures(analysis, tmp_path)
    with pytest.raises(mr.InputError, match="pdf"):
        mr.save_figures(analysis, tmp_path, "gif")
    assert paths[0].read_text() == "mine"
