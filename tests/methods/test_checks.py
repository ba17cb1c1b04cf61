import numpy as np
import pytest

import mrjax as mr
from tests.methods.tables import REFERENCES, simulate


@pytest.mark.parametrize("name", REFERENCES)
def test_matches_r(comparators, name):
    table, entries = comparators(name)
    found, rucker = mr.heterogeneity(table), entries["rucker"]["results"]
    for ours, theirs in {"q_ivw": "Q_ivw", "q_egger": "Q_egger", "q_difference": "Q_diff"}.items():
        assert getattr(found, ours) == pytest.approx(rucker[theirs], rel=1e-9)
        assert getattr(found, f"{ours}_pvalue") == pytest.approx(rucker[f"{theirs}_p"], rel=1e-6, abs=0)
    models = {"A": "fixed_ivw", "B": "random_ivw", "C": "fixed_egger", "D": "random_egger"}
    assert found.model == models[rucker["selected"]]
    assert found.intercept_pvalue == pytest.approx(entries["egger"]["results"]["intercept_p"], rel=1e-6)

    strength, expected = mr.instrument_strength(table), entries["egger_normal"]["results"]
    assert [strength.i2_gx, strength.mean_f] == pytest.approx(
        [expected["I2_GX"], expected["mean_F"]], rel=1e-9
    )


@pytest.mark.parametrize(
    ("offset", "scatter", "model"),
    [(0, 0.5, "fixed_ivw"), (0, 3, "random_ivw"), (10, 0.5, "fixed_egger"), (10, 3, "random_egger")],
)
def test_chooses_the_model_that_made_the_data(offset, scatter, model):
    x = np.repeat(np.linspace(0.05, 0.3, 20), 2)
    table = simulate(0, 40).assign(
        beta_exposure=x,
        beta_outcome=x / 2 + 0.01 * (offset + scatter * np.tile([-1, 1], 20)),
        se_outcome=0.01,
    )
    found = mr.heterogeneity(table)
    assert found.model == model
    assert found.i2 == pytest.approx(max(0, 1 - 39 / found.q_ivw))
    assert mr.heterogeneity(table, ld=np.eye(40)).q_egger == pytest.approx(40 * scatter**2)


def test_checks_ignore_units_order_and_allele_coding():
    table = simulate(1)
    other = (table * [-7, 7, -0.1, 0.1, 1, 1]).sample(frac=1, random_state=0)
    other.loc[:20, ["beta_exposure", "beta_outcome"]] *= -1
    strength = mr.instrument_strength(table).to_dict()
    strength["detectable_effect"] *= 0.1 / 7
    assert mr.instrument_strength(other).to_dict() == pytest.approx(strength)
    first, second = (mr.heterogeneity(each).to_frame().filter(regex="^q_|pvalue") for each in (table, other))
    np.testing.assert_allclose(first, second, rtol=1e-8)


def test_instruments_of_one_strength_say_nothing_to_egger():
    table = simulate(2).assign(beta_exposure=0.03, se_exposure=0.01, se_outcome=0.01)
    strength = mr.instrument_strength(table)
    assert (strength.i2_gx, strength.n_weak, strength.min_f) == (0, 50, pytest.approx(9))
    with pytest.warns(mr.FitWarning, match="singular"):
        found = mr.heterogeneity(table)
    assert np.isnan(found.intercept) and found.model == "random_ivw"
    assert "random_ivw" in repr(found)
