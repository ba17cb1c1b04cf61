import numpy as np
import pytest

import mrjax as mr
from tests.methods.tables import REFERENCES, arrays, simulate
from tests.methods.tables import reference_fixture as reference_fixture


@pytest.mark.parametrize("name", REFERENCES)
def test_matches_the_r_package(reference, name):
    table, entries = reference(name)
    fit, expected = mr.lasso(table), entries["lasso"]["results"]
    assert [fit.beta, fit.se, fit.penalty] == pytest.approx(
        [expected[key] for key in ("beta", "se", "lambda")], rel=1e-9
    )
    assert fit.pvalue == pytest.approx(expected["p"], rel=1e-6, abs=1e-300)
    assert fit.penalised_beta == pytest.approx(expected["penalised_beta"], rel=0.01)
    assert np.flatnonzero(~fit.instruments["valid"]).tolist() == expected["invalid_rows"]


def test_a_given_penalty_matches_proximal_descent():
    table = simulate(0)
    fit, (x, _, y, se_y) = mr.lasso(table, penalty=0.3), arrays(table)
    g, z = abs(x) / se_y, np.sign(x) * y / se_y
    limit = 0.3 * len(g) * (np.eye(len(g)) - np.outer(g, g) / (g @ g)).std(axis=0)
    intercepts = np.zeros(len(g))
    for _ in range(200):
        slope = g @ (z - intercepts) / (g @ g)
        intercepts = np.sign(z - slope * g) * np.maximum(abs(z - slope * g) - limit, 0)
    assert fit.penalised_beta == pytest.approx(slope)
    assert fit.instruments["valid"].tolist() == (intercepts == 0).tolist()


def test_homogeneous_instruments_all_stay():
    table = simulate(0, invalid=0).assign(se_outcome=0.03)
    fit = mr.lasso(table)
    assert (fit.n_valid, fit.beta) == (len(table), pytest.approx(mr.ivw(table).beta))
