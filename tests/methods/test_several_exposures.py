import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import mrjax as mr

NAMES, TRUE = ["exposure_a", "exposure_b", "exposure_c", "outcome"], [0.3, 0.0, -0.2]
BETA, SE = ([f"{kind}_{name}" for name in NAMES] for kind in ("beta", "se"))
N = {"n": 1e5, "n_perturb": 0}
METHODS = pytest.mark.parametrize(
    ("method", "options"),
    [(mr.weighted_median, {}), (mr.lasso, {}), (mr.cml, N)],
    ids=["median", "lasso", "cml"],
)


def draw(count=300, invalid=0.2, seed=0):
    """Invalid variants act on the outcome through a confounder of the first exposure."""
    random = np.random.default_rng(seed)
    x, se = random.normal(0, 0.1, (3, count)), random.uniform(0.005, 0.015, (4, count))
    direct = (np.arange(count) < invalid * count) * np.sign(x[0]) * random.uniform(0.08, 0.2, count)
    return pd.DataFrame([*random.normal([*x, TRUE @ x + direct], se), *se], BETA + SE).T


def arrays(table):
    return table[BETA].to_numpy().T, table[SE].to_numpy().T


def test_the_reference_numbers(shared):
    folder = shared / "reference/multivariable"
    table, r = (
        pd.read_csv(folder / "lipids_cad.tsv", sep="\t"),
        json.loads((folder / "lipids_cad.json").read_text()),
    )
    median, lasso, cml = mr.weighted_median(table), mr.lasso(table), mr.cml(table, n=180_000, n_perturb=0)
    for fit, name, tolerance in ((median, "median", 1e-7), (lasso, "lasso", 1e-7), (cml, "cml_bic", 1e-4)):
        assert fit.to_frame()["exposure"].tolist() == r["exposures"]
        assert fit.to_frame()["beta"].tolist() == pytest.approx(r[name]["beta"], abs=tolerance)
    # Both bootstraps have a Monte Carlo error of 2.2%.
    assert median.exposures["se"].tolist() == pytest.approx(r["median"]["se_1000_draws"], rel=0.09)
    assert lasso.exposures["se"].tolist() == pytest.approx(r["lasso"]["se"], rel=1e-5)
    assert cml.exposures["se"].tolist() == pytest.approx(r["cml_bic"]["se"], rel=1e-3)
    assert (lasso.n_valid, cml.n_invalid) == (r["lasso"]["n_valid"], r["cml_bic"]["n_invalid"])


@METHODS
def test_they_resist_invalid_instruments_and_ignore_order_coding_and_units(method, options):
    table = draw()
    fit = method(table, **options)
    assert fit.status == "ok" and fit.is_direct
    assert abs(mr.ivw(table).beta - TRUE[0]) > 0.15
    assert fit.to_frame()["beta"].tolist() == pytest.approx(TRUE, abs=0.06)
    assert fit.to_frame()["conditional_f"].tolist() == pytest.approx(
        mr.ivw(table).exposures["conditional_f"].tolist()
    )

    other = table.sample(frac=1, random_state=0)
    other.loc[::2, BETA] *= -1
    other[[BETA[1], SE[1]]] *= 1e-6
    again = method(other, **options)
    rescaled = again.exposures[["beta", "se"]].to_numpy() * [[1], [1e-6], [1]]
    assert rescaled == pytest.approx(fit.exposures[["beta", "se"]].to_numpy(), rel=1e-3, abs=1e-5)
    if "valid" in fit.instruments:
        assert again.instruments["valid"].sort_index().equals(fit.instruments["valid"])
        assert fit.instruments["valid"][:60].mean() < 0.05 < 0.7 < fit.instruments["valid"][60:].mean()


@METHODS
def test_exposures_that_cannot_be_told_apart_get_a_status(method, options):
    table = draw(invalid=0)
    assert method(table.assign(beta_exposure_c=2 * table[BETA[0]]), **options).status == "singular"
    noisy = np.random.default_rng(0).normal(table[BETA[0]], table[SE[2]])
    assert method(table.assign(beta_exposure_c=noisy), **options).status == "weak_instruments"
    with pytest.raises(mr.InputError, match="at least 5 instruments"):
        method(table.head(4), **options)


def least_absolute(beta, weight):
    """By the dual of the linear programme."""
    bounds = np.column_stack([-weight, weight])
    return -optimize.linprog(-beta[-1], A_eq=beta[:-1], b_eq=np.zeros(3), bounds=bounds).eqlin.marginals


@pytest.mark.parametrize("repeats", [1, 2])
def test_the_median_solves_its_linear_programme(repeats):
    table = pd.concat([draw(240, seed=repeats).round(3)] * repeats)
    beta, se = arrays(table)
    assert mr.weighted_median(table).exposures["beta"].tolist() == pytest.approx(
        least_absolute(beta, se[-1] ** -2), abs=1e-8
    )


def test_the_medians_bootstrap_draws_correlated_errors():
    """With no pleiotropy, errors that cancel in the residual leave a far smaller standard error."""
    table, correlation = draw(invalid=0), np.eye(4)
    table[SE], table["beta_outcome"], correlation[[0, 3], [3, 0]] = 0.01, table[BETA[0]], 0.9
    plain, told = (mr.weighted_median(table, correlation=given) for given in (None, correlation))
    # The SD of a median regression's slope is √(π/2) times that of least squares.
    assert plain.se == pytest.approx(
        np.sqrt(np.pi / 2) * 0.01 * np.sqrt(2 / np.sum(table[BETA[0]] ** 2)), rel=0.08
    )
    assert told.se / plain.se == pytest.approx(np.sqrt(0.1), rel=0.08)


def test_cml_maximises_the_valid_variants_likelihood():
    table, correlation = draw(), 0.3 + 0.7 * np.eye(4)
    fit = mr.cml(table, correlation=correlation, **N)
    beta, se = arrays(table)

    def misfit(theta):
        contrast = np.append(theta, -1)
        return (contrast @ beta) ** 2 / np.einsum("i,in,ij,jn,j->n", contrast, se, correlation, se, contrast)

    theta, valid = fit.exposures["beta"].to_numpy(), fit.instruments["valid"].to_numpy()
    assert np.array_equal(valid, misfit(theta) < np.log(N["n"]))
    best = optimize.minimize(lambda theta: misfit(theta)[valid].sum() / 2, TRUE)
    assert theta == pytest.approx(best.x, abs=1e-5)
    steps = 1e-4 * np.eye(3)
    hessian = [
        [
            sum(i * j * misfit(theta + i * a + j * b)[valid].sum() for i in (1, -1) for j in (1, -1)) / 8e-8
            for a in steps
        ]
        for b in steps
    ]
    assert fit.exposures["se"].tolist() == pytest.approx(np.sqrt(np.diag(np.linalg.inv(hessian))), rel=1e-4)


def test_cml_finds_large_effects_and_perturbs_the_data():
    table = draw()
    table["beta_outcome"] += 3 * table[BETA[1]]
    rows = mr.cml(table.assign(n_exposure_a=1e5, n_outcome=np.nan)).to_frame()
    assert rows["beta"].tolist() == pytest.approx([0.3, 3, -0.2], abs=0.1)
    assert (rows["se"] / rows["bic_se"]).between(0.9, 2.5).all() and (rows["n"] == 1e5).all()


def test_an_option_for_one_exposure_is_refused():
    with pytest.raises(mr.InputError, match="weighting is for one exposure"):
        mr.weighted_median(draw(), weighting="equal")
