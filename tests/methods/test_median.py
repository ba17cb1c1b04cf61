import numpy as np
import pytest

import mrjax as mr
from tests.methods.tables import REFERENCES, simulate
from tests.methods.tables import reference_fixture as reference_fixture


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("key", ["weighted_median", "weighted_median_first_order", "simple_median"])
def test_matches_the_r_packages(reference, name, key):
    table, entries = reference(name)
    expected = entries[key]["results"]
    fit, se = mr.weighted_median(table, weighting=entries[key]["options"]["weights"]), expected["se"]
    assert fit.beta == pytest.approx(expected["beta"], rel=1e-9)
    assert fit.se == pytest.approx(se["mean"], abs=4 * se["sd"] * np.sqrt(1 + 1 / se["n_seeds"]))


def test_a_variant_without_a_ratio_is_left_out():
    table = simulate(1)
    table.loc[0, "beta_exposure"] = 0
    assert mr.weighted_median(table).to_dict() == mr.weighted_median(table[1:]).to_dict()
    with pytest.raises(mr.InputError, match="not 0"):
        mr.weighted_median(table[:3])
