import json
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.simulate.instruments import selected_instruments
from tests.apss_models import BACKGROUNDS, OMEGA, TABLE, C

plain = partial(mr.apss, robust=False)


@pytest.fixture(scope="module")
def bmi_t2d(shared):
    """A function that fits the example with some of its inputs changed, and the reference numbers."""
    folder = shared / "reference/apss"
    table = pd.read_csv(folder / "bmi_t2d.tsv", sep="\t")
    expected = json.loads((folder / "expected.json").read_text())

    def fit(selection, table=table, omega=0, c=0):
        background = mr.Background(np.add(expected["omega"], omega), np.add(expected["c"], c))
        return mr.apss(table, background, threshold=expected["threshold"], selection=selection)

    return fit, expected["sensitivity_scaled"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_reference_table(bmi_t2d):
    fit, expected = bmi_t2d
    result = mr.sensitivity(fit("scaled"), expected["r_f"])
    table = result.to_frame()
    assert table.beta.tolist() == pytest.approx(expected["beta_tutorial"], abs=2e-5)
    assert table.pvalue[[4, 7]].tolist() == pytest.approx([*expected["pvalue_at_maximum"].values()], rel=1e-5)
    assert expected["r_f"][6] < result.r_f_lost < expected["r_f"][7]


@pytest.mark.parametrize(
    "background",
    [*BACKGROUNDS.values(), mr.Background(OMEGA, C, kappa=1)],
    ids=[*BACKGROUNDS, "default threshold"],
)
@pytest.mark.parametrize("own", [0.0, -0.3, 0.97])
def test_rows_and_turning_points_are_those_of_single_fits(background, own):
    fit = plain(TABLE, background, r_f=own)
    result = mr.sensitivity(fit, [0.5, own])
    for row, single in zip(
        result.to_frame().to_dict("records"), [plain(TABLE, background, r_f=0.5), fit], strict=True
    ):
        assert list(row) == ["r_f", "beta", "se", "ci_low", "ci_high", "pvalue", "status"]
        assert row.pop("status") == single.status
        assert row == pytest.approx({name: single.to_dict()[name] for name in row}, rel=1e-8, abs=0)
    assert plain(TABLE, background, r_f=result.r_f_zero).beta == pytest.approx(0, abs=1e-6)
    edge = plain(TABLE, background, r_f=result.r_f_lost)
    assert edge.pvalue == pytest.approx(0.05, abs=1e-7)
    assert min(own, result.r_f_zero) < result.r_f_lost < max(own, result.r_f_zero)
    assert mr.sensitivity(fit).r_f_lost == pytest.approx(result.r_f_lost, abs=1e-7)


def test_a_fit_that_was_never_significant_loses_nothing():
    result = mr.sensitivity(mr.apss(TABLE, BACKGROUNDS["published"], r_f=0.7))
    assert np.isnan(result.r_f_lost) and 0 < result.r_f_zero < 1
    assert "not significant" in repr(result)


def test_without_direct_effects_beta_never_moves():
    table = TABLE.assign(beta_outcome=0.5 * TABLE.beta_exposure)
    result = mr.sensitivity(mr.apss(table, BACKGROUNDS["published"]))
    assert result.fit.tau2 == 0
    assert np.ptp(result.to_frame().beta) < 1e-6 and np.isnan(result.r_f_zero)
    assert "zero at no r_f" in repr(result)


def test_without_a_foreground_there_is_still_a_table_and_a_figure():
    table = selected_instruments(40, BACKGROUNDS["published"], share=0)
    fit = plain(table, mr.Background(20 * OMEGA, C, kappa=0, threshold=5e-5))
    result = mr.sensitivity(fit, [0, 0.5])
    assert (
        set(result.to_frame().status) == {"no_foreground"}
        and np.isnan([result.r_f_lost, result.r_f_zero]).all()
    )
    assert "not identified" in result.plot().get_title()
    with pytest.raises(mr.InputError, match="no estimate"):
        mr.influence(fit)


def test_the_figure_marks_both_turning_points():
    result = mr.sensitivity(mr.apss(TABLE, BACKGROUNDS["published"]), [0.9, 0, -0.9])
    curve, _, lost, zero = result.plot().lines[1:]
    assert list(curve.get_xdata()) == [-0.9, 0, 0.9]
    assert [lost.get_xdata()[0], zero.get_xdata()[0]] == [result.r_f_lost, result.r_f_zero]


@pytest.mark.parametrize("r_f", [[], [1.0], [0, np.nan], [[0.1]], "wide", np.zeros(10_001)])
def test_bad_grids_are_refused(r_f):
    with pytest.raises(mr.InputError, match="r_f"):
        mr.sensitivity(mr.apss(TABLE, BACKGROUNDS["published"]), r_f)


@pytest.mark.parametrize("function", [mr.sensitivity, mr.influence])
def test_other_input_is_refused(function):
    with pytest.raises(mr.InputError, match="got DataFrame"):
        function(TABLE)


def assert_matches_refits(result, refit):
    """Check the most influential instrument's row by central differences."""
    row, table = result.largest(1).iloc[0], result.fit.instruments
    for trait in ("exposure", "outcome"):
        step, name = 1e-2 * table[f"se_{trait}"] * (table.snp == row.snp), f"beta_{trait}"
        up, down = (refit(table.assign(**{name: table[name] + side * step})).beta for side in (1, -1))
        assert row[f"per_se_{trait}"] == pytest.approx((up - down) / 2e-2, rel=2e-3)
        assert row[f"d_{trait}"] == pytest.approx((up - down) / (2 * step.sum()), rel=2e-3)


@pytest.mark.parametrize("selection", ["threshold", "scaled"])
def test_influence_on_the_reference_fit(bmi_t2d, selection):
    fit = bmi_t2d[0]
    result = mr.influence(fit(selection))
    if selection == "threshold":
        assert result.assumptions["r_f"] == pytest.approx(-0.479856, abs=1e-6)
    assert_matches_refits(result, lambda table: fit(selection, table))
    for name, slope in result.assumptions.drop("r_f").items():
        matrix, (i, j) = name[:-3], [int(digit) - 1 for digit in name[-2:]]
        step = np.zeros((2, 2))
        step[i, j] = step[j, i] = 1e-9 if matrix == "omega" else 5e-3
        up, down = (fit(selection, **{matrix: side * step}).beta for side in (1, -1))
        assert slope == pytest.approx((up - down) / (2 * step[i, j]), rel=5e-3)


def test_influence_on_raps_follows_the_rows_that_were_kept():
    table = TABLE.assign(mr_keep=TABLE.index % 7 > 0, snp="$" + TABLE.snp + "^$")
    result = mr.influence(mr.raps(table, overlap=0.1))
    assert result.to_frame().snp.equals(table.snp[table.mr_keep])
    assert_matches_refits(result, lambda table: mr.raps(table, overlap=0.1))
    up, down = (mr.raps(table, overlap=overlap).beta for overlap in (0.101, 0.099))
    assert result.assumptions["overlap"] == pytest.approx((up - down) / 0.002, rel=1e-3)
    ax = result.plot()
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts] == result.largest().snp.tolist()
    assert result.largest().snp.iloc[0] in repr(result)


def test_influence_on_raps_is_that_of_least_squares_when_exposures_are_exact():
    x, y, se_y = (TABLE[name] for name in ("beta_exposure", "beta_outcome", "se_outcome"))
    slopes = mr.influence(mr.raps(TABLE.assign(se_exposure=0.0), loss="l2", overdispersion=False)).to_frame()
    weight = se_y**-2 / np.sum((x / se_y) ** 2)
    np.testing.assert_allclose(slopes.d_outcome, weight * x, rtol=1e-7)
    np.testing.assert_allclose(slopes.d_exposure, weight * (y - 2 * np.sum(weight * x * y) * x), rtol=1e-6)
