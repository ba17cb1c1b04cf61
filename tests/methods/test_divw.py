import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mrjax as mr


@pytest.mark.parametrize("name", ["ldl_chd", "bmi_sbp", "bmi_t2d", "bmi_cad"])
def test_matches_the_r_package(comparators, name):
    table, entries = comparators(name)
    cases = [entry for key, entry in entries.items() if key.startswith("divw")]
    assert cases
    for case in cases:
        options, expected = case["options"], case["results"]
        threshold = 2 * stats.norm.sf(options["lambda"])
        fit = mr.divw(table, overdispersion=options["over_dispersion"], selection_threshold=threshold)
        assert [fit.beta, fit.se, fit.tau2, fit.strength, fit.n_instruments] == pytest.approx(
            [expected[key] for key in ("beta", "se", "tau2", "condition", "n_used")], rel=1e-9
        )
        assert fit.status == ("ok" if expected["condition"] >= 20 else "weak_instruments")


def test_instruments_weaker_than_their_noise_give_a_status():
    x = np.linspace(-0.01, 0.01, 9)
    table = pd.DataFrame({"beta_exposure": x, "se_exposure": 1.0, "beta_outcome": x, "se_outcome": 1.0})
    with pytest.warns(mr.FitWarning, match="singular"):
        assert np.isnan(mr.divw(table).beta)
