from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import mrjax as mr
from mrjax.report.screen import ScreenPage
from tests.report.pages import Page


@pytest.fixture(scope="module")
def stacked():
    """One list against a disease that it doubles the odds of, another disease and a continuous trait."""
    x = np.linspace(0.05, 0.2, 5)
    pairs = [
        pd.DataFrame(
            {"snp": [f"rs{row}" for row in range(5)], "beta_exposure": x, "beta_outcome": slope * x}
        ).assign(se_exposure=0.005, se_outcome=0.01, exposure="LDL", outcome=outcome, units_outcome=units)
        for outcome, units, slope in [
            ("<b>CHD</b>", "log odds", np.log(2)),
            ("$gout", "log odds", 0),
            ("SBP", "mmHg", 0.3),
        ]
    ]
    return pd.concat(pairs)


def test_a_stacked_table_gets_a_screens_report(cli, stacked, tmp_path):
    stacked.to_csv(tmp_path / "pairs.csv", index=False)
    assert cli("fit", tmp_path / "pairs.csv", "--methods", "ivw", "--out", tmp_path / "out").code == 0
    page = Page(None, tmp_path / "out")
    assert "Effects of LDL on 3 outcomes" in page.text and "b" not in page.tags
    assert "finds 2 effects among 3 pairs" in page.text and "<b>CHD</b>: odds ratio 2.00 (95% CI" in page.text
    assert page.text.count("rs4") == 3
    odds, _, others, _ = page.drawn
    assert {"<b>CHD</b>", "$gout", "Odds ratio (95% interval)"} <= odds and "SBP" in others - odds


@pytest.mark.parametrize("shape", [(1000, 1), (1, 1000), (200, 3)])
def test_a_large_screen_stays_readable(stacked, shape):
    one = mr.Screen.of_analyses([mr.analyse_table(stacked.head(5), "ivw")])
    names = [[f"{role}{number}" for number in range(count)] for role, count in zip("xy", shape, strict=True)]
    pairs = pd.MultiIndex.from_product(names, names=["exposure", "outcome"]).to_frame(index=False)
    z = np.random.default_rng(0).normal(size=len(pairs))
    z[-1] = 9
    rows = pairs.merge(
        one.results.filter(["method", "status", "r_g", "c12", "negative_control"]), how="cross"
    )
    pvalue = 2 * stats.norm.sf(np.abs(z))
    rows = rows.assign(beta=z, ci_low=z - 2, ci_high=z + 2, pvalue=pvalue, beta_units="sd")
    rows = rows.assign(
        pvalue_fdr=stats.false_discovery_control(pvalue), pvalue_bonferroni=np.minimum(pvalue * len(z), 1)
    )
    screen = replace(one, results=rows, traits=pd.DataFrame({"trait": names[0] + names[1]}))
    assert max(max(chart.width, chart.height) for chart in ScreenPage(screen).charts().values()) < 13
    labels = [label.get_text() for label in screen.plot(ax=Figure().add_subplot()).get_yticklabels()]
    role = "outcome" if shape[0] == 1 else "exposure"
    assert set(labels) == set(rows.groupby(role)["pvalue"].min().nsmallest(len(labels)).index)
    assert 40 <= len(labels) <= 50
    found = screen.plot_volcano(ax=Figure().add_subplot()).collections[0].get_offsets()
    assert np.allclose(found[0], [9, -np.log10(pvalue[-1])])
