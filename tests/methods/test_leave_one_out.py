import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.methods.diagnostics import leave_one_out as module
from mrjax.methods.result import COLUMNS
from tests.methods.tables import REFERENCES, simulate


def assert_refits(found, fits):
    expected = pd.concat([fit.to_frame() for fit in fits], ignore_index=True)
    pd.testing.assert_frame_equal(found[list(COLUMNS)], expected[list(COLUMNS)], rtol=1e-8, atol=0)


def count_refits(monkeypatch):
    """A list that gains each table that is fitted in full."""
    tables, prepare = [], module.prepare
    monkeypatch.setattr(
        module, "prepare", lambda *args, **more: tables.append(args[1]) or prepare(*args, **more)
    )
    return tables


@pytest.mark.parametrize("name", REFERENCES)
def test_matches_r(comparators, name):
    table, entries = comparators(name)
    found = mr.leave_one_out(table)
    assert found.left_out.tolist() == table.snp.tolist()
    for column, expected in entries["leave_one_out"]["results"].items():
        np.testing.assert_allclose(found[column], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("method", "options"),
    [("ivw", {}), ("ivw", {"random_effects": False}), ("egger", {}), ("weighted_median", {"n_boot": 50})],
)
def test_equals_refitting_even_beside_a_dominant_instrument(method, options):
    table = simulate(0, 12, invalid=3)
    table.loc[4, "se_outcome"] *= 1e-7 if method == "ivw" else 1
    estimator = getattr(mr, method)
    fits = [estimator(table.drop(row), **options) for row in table.index]
    assert_refits(mr.leave_one_out(table, method, **options), fits)
    assert_refits(mr.leave_one_out(table, estimator, **options), fits)


def test_an_ld_matrix_loses_the_same_row():
    table = simulate(1, 10).assign(**{"MR.keep": np.arange(10) != 2})
    ld = 0.5 ** abs(np.subtract.outer(range(10), range(10)))
    rest = [np.delete(range(10), [2, row]) for row in range(10) if row != 2]
    found = mr.leave_one_out(table, "ivw", ld=ld)
    assert_refits(found, [mr.ivw(table.iloc[rows], ld=ld[np.ix_(rows, rows)]) for rows in rest])
    assert found.left_out.tolist() == [0, 1, *range(3, 10)]


def test_several_exposures_get_a_row_each():
    table = simulate(2, 8).rename(
        columns={"beta_exposure": "beta_exposure_a", "se_exposure": "se_exposure_a"}
    )
    table["beta_exposure_b"] = simulate(3, 8).beta_exposure
    found = mr.leave_one_out(table)
    assert found.exposure.tolist() == ["a", "b"] * 8
    assert_refits(found, [mr.ivw(table.drop(row)) for row in table.index])


def test_a_fit_that_fails_keeps_its_row():
    table = simulate(4, 5).assign(beta_exposure=[0, 0.2, 0, 0, 0], pval_selection=[1, 1e-9, 1, 1, 1])
    assert mr.leave_one_out(table).status.tolist() == ["ok", "singular", "ok", "ok", "ok"]
    found = mr.leave_one_out(table, "divw", selection_threshold=1e-8)
    assert found.reason.notna().tolist() == [False, True, False, False, False]


def test_bad_input_names_its_cause():
    table = simulate(5, 3)
    for arguments, options, message in [
        (["egger"], {}, "left out, egger needs at least 3"),
        (["ivw"], {"loss": "l2"}, "no option 'loss'"),
        (["nothing"], {}, "no method"),
    ]:
        with pytest.raises(mr.InputError, match=message):
            mr.leave_one_out(table, *arguments, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "tukey", "overlap": 0.2}, {"overdispersion": False}, {"selection_threshold": 0.9}],
)
@pytest.mark.parametrize("invalid", [0, 30])  # Without pleiotropy, τ² is at or near its floor.
def test_the_short_cut_for_raps_equals_refitting(options, invalid, monkeypatch):
    table = simulate(6, 100, beta=0.05, invalid=invalid, spread=2).assign(
        pval_selection=np.linspace(0, 1, 100)
    )
    table.loc[4, "se_outcome"] /= 4
    table.index = [7] * 100
    fits = [mr.raps(table[np.arange(100) != row], **options) for row in range(100)]
    refitted = count_refits(monkeypatch)
    assert_refits(mr.leave_one_out(table, "raps", **options), fits)
    assert len(refitted) < 25


def test_the_short_cut_for_the_median_equals_refitting_but_for_the_draws(monkeypatch):
    table = simulate(7, 100)
    table.loc[3, "beta_exposure"], table.loc[4, ["se_exposure", "se_outcome"]] = 0, 0.001
    table.loc[4, "beta_outcome"] = 0.4 * table.loc[4, "beta_exposure"]  # Without it, the error is larger.
    expected = pd.concat([mr.weighted_median(table.drop(row)).to_frame() for row in table.index])
    refitted = count_refits(monkeypatch)
    found = mr.leave_one_out(table, "median")
    assert not refitted
    assert found.n_instruments.tolist() == expected.n_instruments.tolist()
    np.testing.assert_allclose(found.beta, expected.beta, rtol=1e-10)
    # Two standard errors from 1,000 draws differ by about 3% in standard deviation.
    np.testing.assert_allclose(found.se, expected.se, rtol=0.12)
    assert found.se[4] > 1.1 * found.se.median()
