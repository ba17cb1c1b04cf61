"""A user's own method, alone and in batches. Its place in the workflows is tested with those."""

import functools
import inspect
import pydoc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.methods.registry import built_in_methods
from tests.methods.tables import simulate

TABLE = simulate(0, invalid=0)
COMMON = ["beta", "se", "ci_low", "ci_high", "pvalue", "n_instruments", "status"]


@mr.method(label="Through the origin", min_instruments=3)
def origin(effects: mr.Effects, *, inflation: float = 1.0) -> mr.Estimate:
    """Fixed-effect IVW."""
    precision = effects.weight / effects.se_y**2
    information = jnp.sum(precision * effects.x**2)
    beta = jnp.sum(precision * effects.x * effects.y) / information
    details = {"information": information, "residual": effects.y - beta * effects.x}
    return mr.Estimate(beta=beta, se=inflation * information**-0.5, details=details)


def plain(table, power=2):
    weight = table["se_outcome"] ** -power
    information = (weight * table["beta_exposure"] ** 2).sum()
    return (weight * table["beta_exposure"] * table["beta_outcome"]).sum() / information, information**-0.5


def test_it_gives_a_result_with_its_details():
    fit, expected = origin(TABLE), mr.ivw(TABLE, random_effects=False)
    pd.testing.assert_frame_equal(fit.to_frame()[COMMON], expected.to_frame()[COMMON])
    assert (fit.method, fit.label) == ("origin", "Through the origin")
    assert fit.information == fit.to_dict()["information"] == pytest.approx(expected.se**-2)
    residual = TABLE["beta_outcome"] - fit.beta * TABLE["beta_exposure"]
    np.testing.assert_allclose(fit.instruments["residual"], residual)
    assert origin(TABLE, inflation=2).se == pytest.approx(2 * fit.se)


@pytest.mark.parametrize(
    "method", [origin, *built_in_methods().values()], ids=lambda method: method.spec.name
)
def test_methods_are_real_functions_of_a_table(method):
    signature = inspect.signature(method)
    assert inspect.isfunction(method) and isinstance(method, mr.Method)
    assert next(iter(signature.parameters.values())).annotation is pd.DataFrame
    assert hasattr(signature.return_annotation, "to_frame")
    assert f"{method.spec.name}(table: " in pydoc.plain(pydoc.render_doc(method))


@pytest.mark.parametrize("method", [origin, plain])
def test_batches_and_leave_one_out(method):
    tables = [simulate(seed, count) for seed, count in enumerate([30, 64, 100, 45] * 5)]
    found, expected = mr.fit_many(tables, method), mr.fit_many(tables, "ivw", random_effects=False)
    pd.testing.assert_frame_equal(found[COMMON], expected[COMMON])
    found, expected = mr.leave_one_out(TABLE, method), mr.leave_one_out(TABLE, random_effects=False)
    pd.testing.assert_frame_equal(found[COMMON], expected[COMMON])


def test_a_function_named_like_a_built_in_one_is_not_replaced():
    def ivw(table):
        return 7.0, 1.0

    @functools.wraps(mr.ivw)
    def wrapped(table):
        return mr.ivw(table[:5])

    assert mr.fit_many([TABLE], ivw)["beta"].item() == 7
    assert mr.leave_one_out(TABLE, ivw)["beta"].eq(7).all()
    assert mr.fit_many([TABLE], wrapped)["n_instruments"].item() == 5
    with pytest.raises(mr.InputError, match="Two different methods are called ivw"):
        mr.study({"model": "weak"}, [ivw, "ivw"])


@pytest.mark.parametrize(
    "returned",
    [
        mr.Estimate(0.5, 0.1),
        {"beta": 0.5, "se": 0.1, "note": "text"},
        pd.Series({"beta": 0.5, "se": 0.1}),
        pd.DataFrame({"beta": [0.5], "se": 0.1, "status": "ok"}),
    ],
)
def test_what_a_plain_function_may_return(returned):
    fit = mr.method(lambda table: returned, batched=False)(TABLE)
    assert (fit.beta, *fit.ci, fit.pvalue) == pytest.approx((0.5, 0.3040036, 0.6959964, 5.733031e-7))
    assert (fit.method, fit.n_instruments, fit.status) == ("lambda", 50, "ok")


def test_its_own_interval_test_and_status():
    @mr.method
    def own(effects):
        status = jnp.where(effects.weight.sum() < 10, mr.Status.WEAK_INSTRUMENTS, mr.Status.OK)
        return mr.Estimate(1.0, ci=(0.0, 3.0), pvalue=0.2, status=status)

    fits = mr.fit_many([TABLE, TABLE[:5]], own)
    assert fits[["ci_low", "ci_high", "pvalue"]].eq([0, 3, 0.2]).all(axis=None)
    assert fits["status"].tolist() == ["ok", "weak_instruments"]
    assert mr.method(lambda effects: mr.Estimate(effects.y[-1] / 0.0, 1.0))(TABLE).status == "singular"
    assert mr.fit_many([TABLE, TABLE[:2]], origin)["status"].tolist() == ["ok", "too_few_instruments"]


def test_floats_compile_once_unless_the_function_branches_on_them():
    traces = []

    @mr.method
    def scaled(effects, *, by: float = 1.0):
        traces.append(by)
        return mr.Estimate(by * effects.weight.sum(), 1.0)

    @mr.method
    def branching(effects, *, share: float = 0.5):
        return mr.Estimate(effects.x[: int(share * 10)].sum() if share < 1 else 0.0, 1.0)

    scaled(TABLE)
    before = len(traces)
    assert [scaled(TABLE[:20], by=by).beta for by in (2, 0.5)] == [40, 10]
    assert len(traces) == before
    assert branching(TABLE, share=0.3).beta == pytest.approx(TABLE["beta_exposure"][:3].sum())
    assert branching(TABLE, share=1).beta == 0


def test_a_changed_value_that_it_refers_to_is_noticed():
    settings = {"beta": 1.0}
    constant = mr.method(lambda effects: mr.Estimate(settings["beta"], 1.0))
    assert constant(TABLE).beta == 1
    settings["beta"] = 2.0
    assert constant(TABLE).beta == 2


def test_further_columns_the_background_and_ld():
    @mr.method(columns=["ld_score"], needs=["background", "ld"])
    def informed(effects, *, ld_score, background, ld=None):
        return mr.Estimate(ld_score @ effects.weight * background.c[0, 1], ld[0, 1] + ld[-1, -1])

    ld = np.eye(50) + 0.25 * (np.eye(50, k=1) + np.eye(50, k=-1))
    fit = informed(TABLE.assign(ld_score=2), background=mr.Background(c=[[1, 0.1], [0.1, 1]]), ld=ld)
    assert (fit.beta, fit.se) == pytest.approx((10, 1.25))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda effects: mr.Estimate(np.median(effects.x), 1.0), {}, "cannot trace lambda.*batched=False"),
        (lambda effects: mr.Estimate(effects.x[effects.weight > 0].sum(), 1.0), {}, "cannot trace"),
        (lambda effects: "high", {}, "must return mr.Estimate"),
        (lambda effects: mr.Estimate(effects.x, 1.0), {}, "beta is one number"),
        (lambda effects: mr.Estimate(0.0, 1.0, status="fine"), {}, "status must be one of"),
        (lambda effects: mr.Estimate(0.0, 1.0, details={"beta": 1.0}), {}, "cannot be called 'beta'"),
        (lambda effects, k=1: mr.Estimate(0.0, 1.0), {"q": 2}, "'q'. It takes: k"),
    ],
)
def test_mistakes_are_named(function, options, message):
    with pytest.raises(mr.InputError, match=message):
        mr.method(function)(TABLE, **options)


def test_a_bad_definition_is_refused():
    with pytest.raises(mr.InputError, match="must take overlap"):
        mr.method(plain, needs="overlap")
    with pytest.raises(mr.InputError, match="only letters"):
        mr.method(plain, name="../mine")
