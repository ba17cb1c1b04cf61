import numpy as np
import pytest
from scipy import special

import mrjax as mr
from tests.methods.tables import frame, simulate


@pytest.mark.parametrize("name", ["bmi_sbp", "bmi_t2d"])
def test_matches_r(comparators, name):
    table, entries = comparators(name)
    found, expected = mr.steiger(table), entries["steiger_directionality"]["results"]
    assert [found.r2_exposure, found.r2_outcome, found.z] == pytest.approx(
        [expected[key] for key in ("r2_exposure", "r2_outcome", "abs_z")], rel=1e-9
    )
    assert found.pvalue == pytest.approx(expected["p"], rel=1e-6, abs=0)
    assert found.correct_direction is expected["correct_direction"]

    expected = entries["steiger_filtering"]["results"]
    assert found.n_pass == expected["n_pass"]
    assert table.index.difference(mr.steiger_filter(table).index).tolist() == expected["failing_rows"]
    np.testing.assert_allclose(found.instruments.steiger_pvalue, expected["p"], rtol=1e-6)
    for column in ("r2_exposure", "r2_outcome"):
        np.testing.assert_allclose(found.instruments[column][:10], expected[f"{column}_first10"], rtol=1e-9)


def test_ignores_units_order_and_coding_and_turns_with_the_traits():
    table = simulate(0)
    found = mr.steiger(table)
    other = (table * [-7, 7, -0.1, 0.1, 1, 1]).iloc[::-1, :4]
    assert mr.steiger(other, n=(2e5, 1e5)).to_dict() == pytest.approx(found.to_dict())
    turned = mr.steiger(frame(*table.to_numpy().T[[2, 3, 0, 1]]), n=(1e5, 2e5))
    assert found.correct_direction and not turned.correct_direction
    assert [turned.z, turned.n_pass] == pytest.approx([-found.z, 50 - found.n_pass])


def test_log_odds_give_the_variance_of_a_logistic_liability():
    rng = np.random.default_rng(0)
    genetic = 0.5 * rng.binomial(2, 0.3, 1_000_000)
    liability = genetic + special.logit(rng.random(len(genetic)))
    table = simulate(0, 1).assign(beta_outcome=0.5, eaf_outcome=0.3).drop(columns="n_outcome")
    expected = np.corrcoef(genetic, liability)[0, 1] ** 2
    assert mr.steiger(table, log_odds="outcome").r2_outcome == pytest.approx(expected, rel=0.03)


def test_impossible_input_is_named():
    table = simulate(0)
    with pytest.warns(mr.FitWarning, match="sample sizes"):
        assert np.isnan(mr.steiger(table, n=(100, 100)).pvalue)
    for options, message in [({}, "n_exposure"), ({"n": 1e5}, "pair"), ({"log_odds": ["y"]}, "log_odds")]:
        with pytest.raises(mr.InputError, match=message):
            mr.steiger(table.iloc[:, :4], **options)
