"""What every robust estimator promises, whether or not it draws at random."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.methods import instruments
from mrjax.methods.batch import solve_many
from mrjax.methods.cause.nuisance import CauseNuisance
from tests.methods.tables import frame, simulate

RANDOM = ["weighted_median", "weighted_mode", "cml", "presso"]
METHODS = [*RANDOM, "mrmix", "contamination_mixture", "lasso", "cause"]


def options(method, x_unit=1.0, y_unit=1.0):
    nuisance = CauseNuisance(
        x_unit * np.array([0.15, 0.15]), abs(y_unit) * np.array([0, 0.08]), [0.8, 0.2], 0
    )
    return {"nuisance": nuisance} if method == "cause" else {}


def fit(method, table, **more):
    return getattr(mr, method)(table, **options(method) | more)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("method", METHODS)
def test_recovers_the_effect(method):
    result = fit(method, simulate(0))
    assert (result.method, result.status, result.n_instruments) == (method, "ok", 50)
    assert result.beta == pytest.approx(0.4, abs=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_ignores_row_order_and_allele_coding(method):
    # Rounded as in published tables, so that exposure effects tie.
    table = simulate(1).round({"beta_exposure": 2, "se_exposure": 3, "se_outcome": 3})
    other = table.sample(frac=1, random_state=0)
    other.loc[::3, ["beta_exposure", "beta_outcome"]] *= -1
    found, expected = fit(method, other), fit(method, table)
    assert_same(found, expected)
    if "valid" in found.instruments:
        assert found.instruments["valid"].sort_index().equals(expected.instruments["valid"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e4, 1e-5), (1e-3, -70)])
def test_follows_a_change_of_units(method, x_unit, y_unit):
    table, ratio = simulate(2), y_unit / x_unit
    found = fit(
        method, table * [x_unit, x_unit, y_unit, abs(y_unit), 1, 1], **options(method, x_unit, y_unit)
    )
    expected = fit(method, table)
    assert [found.beta / ratio, *sorted(np.divide(found.ci, ratio)), found.pvalue] == pytest.approx(
        [expected.beta, *expected.ci, expected.pvalue], rel=1e-5, abs=1e-300
    )


@pytest.mark.parametrize("method", METHODS)
def test_ignores_padding(method, monkeypatch):
    expected = fit(method, simulate(3))
    monkeypatch.setattr(instruments, "bucket", lambda _: 576)
    assert_same(fit(method, simulate(3)), expected)


@pytest.mark.parametrize("method", METHODS)
def test_a_batch_gives_the_single_fits(method):
    tables = [simulate(seed, count) for seed, count in enumerate([30, 64, 45])]
    problems = [getattr(mr, method).spec.problem(table, **options(method)) for table in tables]
    if method != "cause":  # whose vmapped program is too slow to compile here
        # A width of 1 makes the problems share a vmapped chunk on a CPU, as they would on a GPU.
        problems = [dataclasses.replace(problem, width=1) for problem in problems]
    for found, table in zip(solve_many(problems), tables, strict=True):
        assert_same(found, fit(method, table))


@pytest.mark.parametrize("method", RANDOM)
def test_the_seed_decides_the_draws_and_is_recorded(method):
    first, second = (fit(method, simulate(0), seed=seed).to_dict() for seed in (0, 7))
    assert (first.pop("seed"), second.pop("seed")) == (0, 7)
    assert first != pytest.approx(second, nan_ok=True)


@pytest.mark.parametrize("method", METHODS)
def test_exposure_effects_that_are_all_zero_give_no_false_answer(method):
    table = frame([0, 0, 0, 0, 0, 0.0], 0.1, np.arange(6.0), 0.1).assign(n_outcome=1e4)
    try:
        result = fit(method, table)
    except mr.InputError as error:
        assert method in str(error)
    else:
        assert result.status != "ok"
        assert np.isnan(result.beta)


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("weighted_median", {"n_boot": 1}),
        ("weighted_median", {"weighting": "none"}),
        ("weighted_mode", {"phi": 0}),
        ("weighted_mode", {"seed": None}),
        ("mrmix", {"grid": [0, 1, np.nan]}),
        ("cml", {"n": np.nan}),
        ("cml", {"n_perturb": 1}),
        ("cml", {"n_perturb": 10**9}),
        ("cml", {"search_margin": -1}),
        ("presso", {"n_sim": 10}),
        ("contamination_mixture", {"psi": -1}),
        ("lasso", {"penalty": "high"}),
        ("cause", {"q_prior": (1, 0)}),
    ],
)
def test_bad_options_are_named(method, option):
    with pytest.raises(mr.InputError, match=next(iter(option))):
        fit(method, simulate(0), **option)
