import numpy as np
import pytest

import mrjax as mr


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "instruments.csv").write_text(content)
        return mr.read_instruments(tmp_path / "instruments.csv")

    return read


def test_other_tools_names_below_a_title_and_above_a_footnote(read):
    table = read(
        "Table S1;BMI;on;T2D;2020\nSNP;b.exp;se.exp;B.OUT;se.out\nrs1;0,1;0,01;0,2;0,02\nse: standard error\n"
    )
    assert table.to_dict("records") == [
        {"snp": "rs1", "beta_exposure": 0.1, "se_exposure": 0.01, "beta_outcome": 0.2, "se_outcome": 0.02}
    ]


def test_odds_ratios_limits_and_tiny_p_values_lose_nothing(read):
    table = read(
        "snp,beta.exposure,pval.exposure,OR.outcome,ci_lower.outcome,ci_upper.outcome\n"
        "rs1,0.12,2.98622e-374,2,1,4\n"
    )
    np.testing.assert_allclose(table.se_exposure, 0.0029, rtol=1e-6)
    np.testing.assert_allclose(table.mlog10p_exposure, 374 - np.log10(2.98622))
    np.testing.assert_allclose(table[["beta_outcome", "se_outcome"]], [[np.log(2), np.log(2) / 1.959964]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("beta.exposure,b.exp\n1,2\n", "mean the same"),
        ("beta.exposure,se.exposure\n1,2\n1,2*\n", r"se_exposure is '2\*' in row 2"),
        ("beta.exposure,id.outcome\n1,a\n2,b\n", "several pairs of traits"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(mr.InputError, match=message):
        read(content)
