import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mrjax as mr
from mrjax.methods.cause.nuisance import CauseNuisance
from mrjax.runtime.files import write_table
from tests.methods.tables import arrays, frame


def genome(count, rho):
    rng = np.random.default_rng(0)
    se_x, se_y = rng.uniform(0.8, 1.2, (2, count))
    errors = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], count).T
    x, y = rng.normal(0, 4, (2, count)) * (rng.random((2, count)) < 0.05)
    return frame(x + se_x * errors[0], se_x, y + se_y * errors[1], se_y)


def test_matches_the_r_package(comparators):
    table, entries = comparators("cause_simulated")
    expected = entries["cause_params"]["results"]
    with pytest.warns(mr.FitWarning, match="few"):
        fit = mr.cause_nuisance(table)
    assert fit.rho == pytest.approx(expected["rho"], abs=0.002)
    assert fit.loglik == pytest.approx(expected["loglik"], abs=0.5)
    np.testing.assert_allclose(fit.sigma_exposure, expected["sigma_exposure"], rtol=1e-9)
    np.testing.assert_allclose(fit.sigma_outcome, expected["sigma_outcome"], rtol=1e-9)


def test_recovers_the_truth_in_any_order_and_units():
    table = genome(100_000, -0.4)
    fit = mr.cause_nuisance(table)
    assert fit.rho == pytest.approx(-0.4, abs=0.01)
    assert fit.pi[fit.sigma_exposure > 2].sum() == pytest.approx(0.05, abs=0.005)
    signs = np.random.default_rng(0).choice([-1, 1], len(table))
    other = mr.cause_nuisance(
        (table * np.outer(signs, [1, 1, 1, 1]) ** [1, 2, 1, 2] * [1e-3, 1e-3, 1e3, 1e3])[::-1]
    )
    assert other.loglik == pytest.approx(fit.loglik, abs=0.01)
    assert other.rho == pytest.approx(fit.rho, abs=1e-4)


def test_loglik_is_that_of_the_returned_mixture():
    table = genome(2000, 0.3).assign(se_exposure=1.0, se_outcome=1.0)
    fit, (x, _, y, _) = mr.cause_nuisance(table), arrays(table)
    density = sum(
        pi * stats.multivariate_normal.pdf(np.c_[x, y], cov=[[1 + sd_x**2, rho], [rho, 1 + sd_y**2]])
        for sd_x, sd_y, pi, rho in fit.to_frame().itertuples(index=False)
    )
    assert fit.loglik == pytest.approx(np.log(density).sum(), abs=0.02)


def test_the_same_gwas_twice_is_refused():
    x, se, _, _ = arrays(genome(2000, 0))
    with pytest.raises(mr.InputError, match="different GWAS"):
        mr.cause_nuisance(frame(x, se, x, se))


def test_survives_a_file(tmp_path):
    nuisance = CauseNuisance([0, 0.1], [0, 0.3], [0.75, 0.25], -0.2)
    write_table(nuisance.to_frame(), tmp_path / "nuisance.tsv")
    read = CauseNuisance.from_frame(
        pd.read_csv(tmp_path / "nuisance.tsv", sep="\t").rename(columns=str.upper)
    )
    pd.testing.assert_frame_equal(read.to_frame(), nuisance.to_frame())


@pytest.mark.parametrize(
    "change",
    [{"rho": [0.1, 0.2]}, {"rho": 1.0}, {"pi": 0.9}, {"sigma_outcome": ["a", 1]}, {"sigma_exposure": -1}],
)
def test_refuses_impossible_parameters(change):
    table = CauseNuisance([0, 0.1], [0, 0.3], [0.75, 0.25], 0).to_frame()
    with pytest.raises(mr.InputError, match=next(iter(change))):
        CauseNuisance.from_frame(table.assign(**change))
