"""A table of instruments is as safe given straight to an estimator as read from a file."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mrjax as mr

CLEAN = pd.DataFrame(
    {
        "SNP": ["rs11", "rs12", "rs13", "rs14", "rs15"],
        "beta.exposure": [0.11, -0.07, 0.09, 0.15, 0.06],
        "se.exposure": 0.01,
        "beta.outcome": [0.031, -0.024, 0.022, 0.047, 0.02],
        "se.outcome": [0.01, 0.012, 0.009, 0.011, 0.01],
    }
)


@pytest.fixture(params=["DataFrame", "file"])
def fit(request, tmp_path):
    def fit(table):
        if request.param == "file":
            table.to_csv(tmp_path / "table.csv", index=False)
            table = mr.read_instruments(tmp_path / "table.csv")
        return mr.ivw(table)

    return fit


def assert_is_fit_of(found, table):
    x, y, se = (table[name].to_numpy() for name in ("beta.exposure", "beta.outcome", "se.outcome"))
    assert found.n_instruments == len(table)
    assert found.beta == pytest.approx(np.sum(x * y / se**2) / np.sum(x**2 / se**2))


def test_an_exact_repeat_counts_once_and_any_other_is_refused(fit):
    turned = CLEAN[:1].assign(**{name: -CLEAN[name] for name in ("beta.exposure", "beta.outcome")})
    assert_is_fit_of(fit(pd.concat([CLEAN, CLEAN[1:3].assign(gene="other"), turned])), CLEAN)
    with pytest.raises(mr.InputError, match="rs12 is listed more than once"):
        fit(pd.concat([CLEAN, CLEAN[1:2].assign(**{"beta.outcome": 0.5})]))
    assert_is_fit_of(fit(CLEAN.assign(SNP=".")), CLEAN)
    assert_is_fit_of(fit(CLEAN.assign(rsid=CLEAN.SNP)), CLEAN)


@pytest.mark.parametrize("rows", [1, 2, 5])
@pytest.mark.parametrize("with_p", [False, True])
def test_odds_ratios_are_refused(fit, rows, with_p):
    table = CLEAN[:rows].assign(**{"beta.outcome": np.exp(CLEAN["beta.outcome"])})
    if with_p:
        table["pval.outcome"] = 2 * stats.norm.sf(abs(CLEAN["beta.outcome"] / CLEAN["se.outcome"]))[:rows]
    with pytest.raises(mr.InputError, match=r"like an odds ratio.*or_outcome"):
        fit(table)


def test_betas_that_happen_to_be_near_one_are_fitted(fit):
    oriented = CLEAN.assign(**{name: CLEAN[name].abs() for name in ("beta.exposure", "beta.outcome")})
    for trait, unit in (("outcome", 40), ("exposure", 11)):
        table = oriented.assign(**{name: unit * oriented[name] for name in (f"beta.{trait}", f"se.{trait}")})
        assert_is_fit_of(fit(table), table)


@pytest.mark.parametrize(
    ("exposure", "outcome", "sign"),
    [
        ("AG CT AC GA AT", "AG TC AC AG TA", [1, -1, 1, -1, -1]),
        ("AG CT AC GA CA", "tc ag ac ag ca", [1, -1, 1, -1, 1]),
        ("AG CT AC GA CA", "13 42 12 13 21", [1, -1, 1, -1, 1]),
        ("A C A G C", "A T A A C", [1, -1, 1, -1, 1]),
        ("AG CT AC GA AT", "TC TC AG GA AT", [1, -1, 0, 1, 0]),
    ],
)
def test_the_tables_own_alleles_are_obeyed(fit, exposure, outcome, sign):
    table = CLEAN.assign(**{"beta.outcome": CLEAN["beta.outcome"] * sign})
    for trait, pairs in (("exposure", exposure), ("outcome", outcome)):
        for name, alleles in zip(("EA", "OA"), zip(*pairs.split(), strict=True), strict=False):
            table[f"{name}_{trait}"] = alleles
    found = fit(table)
    assert_is_fit_of(found, CLEAN[np.not_equal(sign, 0)])
    assert mr.ivw(found.instruments).beta == found.beta


@pytest.mark.parametrize("column", ["id.exposure", "exposure", "outcome", "Trait"])
def test_stacked_pairs_are_never_pooled(fit, column):
    with pytest.raises(mr.InputError, match=f"several pairs of traits.*{column} has a, b"):
        fit(CLEAN.assign(**{column: list("aaabb")}))
    assert_is_fit_of(fit(CLEAN.assign(**{column: "a"})), CLEAN)


def test_mr_keep_is_blamed_when_it_leaves_nothing(fit):
    with pytest.raises(mr.InputError, match="mr_keep removed every row"):
        fit(CLEAN.assign(mr_keep=False))
