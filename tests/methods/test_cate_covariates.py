"""Sample sheets as people type them."""

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.simulate.expression import expression

Y = pd.DataFrame(expression(24, 30, 0).y, [f"s{row}" for row in range(24)])
SHEET = pd.DataFrame(
    {
        "group": ["control", "treated"] * 12,
        "site": np.repeat(["east ward", "west"], 12),
        "age": range(30, 54),
    },
    Y.index,
)


def fit(sheet):
    return mr.cate(Y, sheet["group"], sheet[["site", "age"]], 0)


def typed(column, row, cell):
    sheet = SHEET.astype({column: object})
    sheet.loc[f"s{row}", column] = cell
    return sheet


@pytest.mark.parametrize(
    "sheet",
    [
        typed("group", 1, "Treated"),
        typed("group", 1, " treated"),
        typed("group", 0, "control\u00a0"),
        typed("group", 1, "TREATED ").astype({"group": "category"}),
        typed("group", 0, "ｃｏｎｔｒｏｌ"),
        typed("site", 0, "East_Ward"),
        typed("age", 0, " 30"),
        SHEET.rename(index={"s3": "S3 "}),
    ],
)
def test_stray_case_and_spaces_give_the_clean_result(sheet):
    pd.testing.assert_frame_equal(fit(sheet).to_frame(), fit(SHEET).to_frame())


def test_merged_spellings_are_named():
    with pytest.warns(mr.FitWarning, match="'treated' and 'Treated' were taken as one level"):
        fit(typed("group", 1, "Treated"))


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (typed("group", 1, "treatd"), "sample s1 alone, which looks like a misspelling of 'treated'"),
        (typed("site", 23, "wesst"), "misspelling of 'west'"),
        (typed("group", 0, "Ctrl"), "would be the baseline"),
        (typed("group", 2, " "), "missing or infinite for sample s2"),
        (typed("site", 2, "N/A"), "missing or infinite for sample s2"),
        (typed("age", 4, "34 years"), "is '34 years' for sample s4"),
        (SHEET.assign(age=["0,5", "1,5", "2,5"] * 7 + ["0,5", "1,5", "high"]), "mostly numbers"),
        (SHEET.astype({"age": str}), "amounts or labels"),
        (SHEET.assign(site=["a", "A", "b"] * 8), "differ by more than case"),
    ],
)
def test_an_ambiguous_cell_is_named(sheet, message):
    with pytest.raises(mr.InputError, match=message):
        fit(sheet)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["AA", "Aa", "aa"] * 8, ["Aa", "aa"]),
        (["CD4+", "CD4-"] * 12, ["CD4-"]),
        (["batch1"] * 12 + ["batch2"] * 11 + ["batch12"], ["batch12", "batch2"]),
        (["siteA"] * 12 + ["siteB"] * 11 + ["siteC"], ["siteB", "siteC"]),
        (pd.Categorical(["untreated"] + ["treated"] * 23, ["untreated", "treated"]), ["treated"]),
        (pd.Categorical([10, 2] * 12), ["10"]),
    ],
)
def test_levels_that_differ_on_purpose_stay_apart(labels, names):
    assert mr.cate(Y, labels, n_factors=0).variables.index.tolist() == [f"primary={name}" for name in names]
