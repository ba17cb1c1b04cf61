import numpy as np
import pandas as pd
import pytest

import mrjax as mr


def exposures(own, count=200, seed=0):
    """The second exposure is half the first, plus effects of its own of ``own`` standard errors."""
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.005, 0.015, (3, count))
    first = rng.normal(0, 0.1, count)
    true = np.array([first, first / 2 + rng.normal(0, own * 0.01, count), 0.3 * first])
    names = "exposure_a", "exposure_b", "outcome"
    columns = zip(names, rng.normal(true, se), se, strict=True)
    return pd.DataFrame(
        {
            key: v
            for name, *pair in columns
            for key, v in zip((f"beta_{name}", f"se_{name}"), pair, strict=True)
        }
    )


@pytest.mark.parametrize("method", [mr.ivw, mr.egger, mr.raps_multivariable])
@pytest.mark.parametrize(("own", "status"), [(2, "weak_instruments"), (8, "ok")])
def test_it_follows_the_definition_and_sets_the_status(method, own, status):
    table, rho = exposures(own), 0.3
    fit = method(table, correlation=[[1, rho, 0], [rho, 1, 0], [0, 0, 1]])
    expected = []
    for one, other in ("ab", "ba"):
        x, z, se_x, se_z = (
            table[f"{kind}_exposure_{name}"] for kind in ("beta", "se") for name in (one, other)
        )
        slope = x @ z / (z @ z)
        variance = se_x**2 + slope**2 * se_z**2 - 2 * slope * rho * se_x * se_z
        expected.append(np.mean((x - slope * z) ** 2 / variance))
    assert fit.to_frame()["conditional_f"].tolist() == pytest.approx(expected)
    assert fit.status == status and (min(expected) < 10) == (status != "ok")
