"""``fit_many`` on stacked arrays gives the rows that it gives for the same tables as DataFrames."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.columns import EFFECTS
from mrjax.methods import base
from mrjax.precision import float64
from mrjax.simulate.instruments import selected_instruments

BACKGROUND = mr.Background([[1.5e-7, 3e-8], [3e-8, 1e-7]], [[1.1, 0.15], [0.15, 1.05]])
COUNT, LENGTH = 12, 40


@pytest.fixture(scope="module")
def clean():
    """Columns by name, each of the shape (tables, variants)."""
    tables = [
        selected_instruments(LENGTH, BACKGROUND, beta=0.3, share=0.7, seed=seed) for seed in range(COUNT)
    ]
    columns = {name: np.array([table[name] for table in tables]) for name in (*EFFECTS, "ld_score")}
    return columns | {"pval_selection": np.random.default_rng(0).random((COUNT, LENGTH))}


@pytest.fixture
def faulty(clean):
    """Padding full of rubbish anywhere in the rows, and most tables with a fault of their own."""
    columns = {name: values.copy() for name, values in clean.items()}
    x, se_x, y, se_y = (columns[name] for name in EFFECTS)
    weight = np.random.default_rng(1).random((COUNT, LENGTH)) < 0.8
    weight[:, :2], weight[1, 2:], weight[2] = True, False, False
    y[3, 0], se_y[4, 1], se_x[5, 0], x[6, 2:], y[7] = np.nan, 0, 0, 0, np.exp(y[7])
    columns["pval_selection"][8] = 0.9
    for values in columns.values():
        values[~weight] = np.nan
    return columns | {"weight": weight}


def frames(columns):
    tables = [pd.DataFrame({name: values[row] for name, values in columns.items()}) for row in range(COUNT)]
    return [table[table.pop("weight")] if "weight" in table else table for table in tables]


def stacked(columns, method, **options):
    effects = mr.Effects(*(columns[name] for name in EFFECTS), columns.get("weight"))
    further = {name: values for name, values in columns.items() if name not in (*EFFECTS, "weight")}
    return mr.fit_many(effects, method, columns=further, **options)


def assert_same_rows(columns, method, **options):
    found = stacked(columns, method, **options)
    pd.testing.assert_frame_equal(found, mr.fit_many(frames(columns), method, **options), rtol=1e-7)
    return found


@mr.method(columns=["ld_score"], min_instruments=3)
def by_score(effects, *, ld_score, power: float = 1.0):
    precision = effects.weight / effects.se_y**2 / ld_score**power
    information = precision @ effects.x**2
    details = {
        "strong": information > 1e3,
        "n_rising": jnp.sum(effects.weight * effects.y > 0),
        "w": precision,
    }
    return mr.Estimate(precision @ (effects.x * effects.y) / information, information**-0.5, details=details)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("egger", {}),
        ("divw", {"selection_threshold": 0.5}),
        ("weighted_median", {"n_boot": 200}),
        (by_score, {"power": np.arange(COUNT) % 3 / 2}),
    ],
)
def test_faulty_tables_get_the_same_statuses_and_reasons(faulty, method, options):
    found = assert_same_rows(faulty, method, **options)
    assert found["status"][[0, 2, 3, 4, 7]].tolist() == ["ok", "too_few_instruments", *["invalid_input"] * 3]
    assert "odds ratio" in found["reason"][7]


def test_apss_takes_each_tables_own_threshold_and_options(clean):
    backgrounds = [BACKGROUND, mr.Background()] * (COUNT // 2)
    found = assert_same_rows(clean, "apss", background=backgrounds, selection="scaled", r_f=[2, *[0.1] * 11])
    assert found["threshold"].nunique() == COUNT - 1
    assert "r_f" in found["reason"][0]


def test_no_table_is_built_and_arrays_broadcast_in_numpy_or_jax(monkeypatch):
    monkeypatch.setattr(base, "Instruments", None)
    x = np.linspace(0.02, 0.1, 30)
    y = np.random.default_rng(0).normal(0.3 * x, 0.01, (5000, 30))
    found = mr.fit_many(mr.Effects(x, 0.003, y, 0.01), "ivw", random_effects=False)
    assert found.index.tolist() == list(range(5000))
    np.testing.assert_allclose(found["beta"], y @ x / (x @ x), rtol=1e-12)
    np.testing.assert_allclose(found["se"], 0.01 / np.linalg.norm(x), rtol=1e-12)
    with float64():
        resident = jax.device_put(mr.Effects(x, 0.003, y, 0.01))
    pd.testing.assert_frame_equal(mr.fit_many(resident, "ivw", random_effects=False), found, check_exact=True)


def test_what_needs_a_table_gets_one(clean):
    def plain(table):
        return table["beta_outcome"].sum(), len(table)

    assert assert_same_rows(clean, plain)["se"].eq(LENGTH).all()
    per_allele = clean | {"n_exposure": np.full((COUNT, LENGTH), 10.0)}
    with pytest.raises(mr.InputError, match="needs standardised effects"):
        stacked(per_allele, "apss", background=BACKGROUND, selection="threshold")
    ld = 0.5 + 0.5 * np.eye(LENGTH)
    assert not np.allclose(assert_same_rows(clean, "ivw", ld=ld)["beta"], stacked(clean, "ivw")["beta"])


def test_bad_arrays_are_refused(clean):
    effects = mr.Effects(*(clean[name] for name in EFFECTS))
    for given, message in [
        (effects._replace(y=np.ones((COUNT, 3))), r"broadcast to the shape \(tables, variants\)"),
        (mr.Effects(*(clean[name][0] for name in EFFECTS)), "broadcast"),
        (effects._replace(y=[[1, 2], [3]]), "differ in length"),
        (effects._replace(se_y="0.1"), "real numbers"),
        (effects._replace(weight=2), "weight must be 1"),
    ]:
        with pytest.raises(mr.InputError, match=message):
            mr.fit_many(given, "ivw")
    with pytest.raises(mr.InputError, match="needs the column ld_score"):
        mr.fit_many(effects, "apss", selection="threshold")
    with pytest.raises(mr.InputError, match="no option 'columns'"):
        mr.fit_many(frames(clean), "ivw", columns={})
    assert mr.fit_many(mr.Effects(*[np.empty((0, 5))] * 4), "ivw").empty
