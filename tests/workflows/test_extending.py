"""Users' methods and scenarios in studies, runs, reports and screens."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mrjax as mr

COMMON = ["beta", "se", "ci_low", "ci_high", "pvalue", "n_instruments", "status"]
FIXED = {"ivw": {"random_effects": False}}


def make_origin(shift=0.0, **facts):
    """Defined in here, so that workers cannot import it, as they cannot a notebook's function."""

    @mr.method(**facts)
    def origin(effects, *, seed: int = 0):
        precision = effects.weight / effects.se_y**2
        information = jnp.sum(precision * effects.x**2)
        beta = jnp.sum(precision * effects.x * effects.y) / information
        return mr.Estimate(beta + shift, information**-0.5, details={"information": information})

    return origin


def make_noise(scale=0.01):
    @mr.scenario
    def noise(key, *, beta: float = 0.0, df: float = 30.0, n: int = 40):
        x = jnp.linspace(0.05, 0.1, n)
        return mr.Effects(x, 1e-6, beta * x + scale * jax.random.t(key, df, (n,)), 0.01)

    return noise


def by_pandas(table):
    return mr.ivw(table, random_effects=False)


origin, noise = make_origin(), make_noise()


def of(found, method):
    rows = found.replicates if isinstance(found, mr.Study) else found.to_frame()
    return rows.loc[rows["method"] == method, COMMON].reset_index(drop=True)


def test_own_methods_equal_the_built_in_one_in_own_and_built_in_scenarios():
    methods = FIXED | {"origin": origin, "plain": by_pandas}
    found = mr.study([noise(beta=0), noise(beta=0.2), {"model": "weak"}], methods, replicates=20)
    for label in ("origin", "plain"):
        pd.testing.assert_frame_equal(of(found, label), of(found, "ivw"))
    assert found.summary["true_beta"].tolist()[:6] == [0] * 3 + [0.2] * 3
    scenario = found.summary["scenario"][3]
    assert found.replicate(scenario, "origin", 7).beta == pytest.approx(of(found, "origin")["beta"][27])


def test_error_rates_are_those_of_theory():
    found = mr.study({"model": noise, "df": [5, 1000]}, [origin], replicates=4000)
    assert list(found.scenarios) == ["df=5", "df=1000"]
    expected = 2 * stats.norm.sf(1.96 / np.sqrt([5 / 3, 1]))
    np.testing.assert_allclose(found.summary["type1_error"], expected, atol=0.016)


def test_weights_mask_variants_and_plain_scenarios_work():
    @mr.scenario
    def masked(key, *, beta: float = 0.5, keep: float = 0.5):
        x = jnp.linspace(0.05, 0.1, 40)
        used = jnp.arange(40) < int(40 * keep)
        return mr.Effects(x, 0.01, jnp.where(used, beta * x, jnp.nan), 0.01, 1.0 * used)

    @mr.scenario(batched=False)
    def ragged(random, *, beta=0.5):
        x = random.uniform(0.05, 0.1, random.integers(5, 30))
        return pd.DataFrame(
            {"beta.exposure": x, "se.exposure": 0.01, "beta.outcome": beta * x, "se.outcome": 0.01}
        )

    rows = mr.study([masked, ragged], [mr.ivw, by_pandas], replicates=6).replicates
    np.testing.assert_allclose(rows["beta"], 0.5)
    assert rows["n_instruments"][:12].eq(20).all() and rows["n_instruments"][12:].nunique() > 1
    again = mr.study([masked, ragged], [mr.ivw, by_pandas], replicates=6, chunk=4).replicates
    pd.testing.assert_frame_equal(again, rows, check_exact=True)


def test_details_are_those_of_single_fits():
    details = ["q_pvalue", "intercept", "information"]
    found = mr.study(noise, [mr.egger, origin, by_pandas], replicates=10, details=details)
    for _, row in found.replicates.query("replicate == 3").iterrows():
        single = found.replicate("noise", row["method"], 3).to_dict()
        np.testing.assert_allclose(
            row[details].to_numpy(float), [single.get(name, np.nan) for name in details]
        )
    assert found.summary["mean_intercept"][0] == pytest.approx(found.replicates["intercept"].mean())
    assert {"q", "information"} <= {*mr.study(noise, ["ivw", origin], replicates=2, details=True).replicates}
    with pytest.raises(mr.InputError, match=r"No.* detail 'tau'. They have: q, q_df"):
        mr.study(noise, "ivw", details=["tau"])


def test_a_resumed_study_notices_a_changed_method_or_scenario(tmp_path):
    def study(scenario, method):
        found = mr.study(scenario, [method], replicates=8, out=tmp_path)
        return found.replicates["beta"], len(list(tmp_path.glob(".resume/*.parquet")))

    first, files = study(noise, origin)
    assert study(make_noise(), make_origin())[1] == files
    np.testing.assert_allclose(study(noise, make_origin(shift=1.0))[0], first + 1)
    np.testing.assert_allclose(study(make_noise(0.02), origin)[0], 2 * first)


def test_workers_and_dask_take_them(dask_cluster):
    def study(executor):
        methods = [origin, lambda table: (table["beta_outcome"].sum(), 1.0)]
        return mr.study(noise, methods, replicates=8, executor=executor).replicates

    expected = study(None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pd.testing.assert_frame_equal(study(pool), expected)
    pd.testing.assert_frame_equal(study(dask_cluster.scheduler_address), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mr.scenario(lambda key: None), "must take beta"),
        (lambda: noise(tau=1), "'tau'. It takes: beta, df, n"),
        (lambda: mr.scenario(lambda key, beta=0: np.ones(3))(), "must return mr.Effects"),
        (lambda: mr.study(lambda key, beta=0: None), "Put @mr.scenario above"),
        (lambda: mr.study(noise, "apss"), "needs LD scores"),
    ],
)
def test_mistakes_in_a_scenario_are_named(make, message):
    with pytest.raises(mr.InputError, match=message):
        make()


def test_a_run_and_its_report(genome, tmp_path):
    mine = make_origin(label="<b>Mine</b>", citation="A paper of <my> own.")

    @mr.method(needs=["overlap", "background"], threshold=1e-4)
    def informed(effects, *, background, overlap: float = 0.0):
        return mr.Estimate(overlap, background.c[0, 0], details={"count": effects.weight.sum()})

    def apss(table):
        return 0.1, 0.01

    analysis = mr.analyse(*genome, methods=["ivw", mine, informed, apss], options=FIXED)
    pd.testing.assert_frame_equal(of(analysis, "origin"), of(analysis, "ivw"))
    background = analysis.ldsc.background
    assert (analysis["informed"].beta, analysis["informed"].se) == (background.overlap, background.c[0, 0])
    assert analysis["informed"].count > analysis["ivw"].n_instruments
    assert list(analysis) == ["informed", "ivw", "origin", "apss"] and analysis["apss"].beta == 0.1

    analysis.save(tmp_path)
    mr.write_report(analysis, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (
        "&lt;b&gt;Mine&lt;/b&gt;" in page and "<b>Mine" not in page and "A paper of &lt;my&gt; own." in page
    )
    assert "Hu X" not in page
    assert "information" in pd.read_csv(tmp_path / "results.tsv", sep="\t")


def test_a_screen_takes_them_and_notices_a_change(traits, tmp_path):
    def screen(method):
        return mr.screen(*traits, exposures="trait1", methods=["ivw", method], options=FIXED, out=tmp_path)

    first = screen(origin)
    pd.testing.assert_frame_equal(of(first, "origin"), of(first, "ivw"))
    np.testing.assert_allclose(
        of(screen(make_origin(shift=0.125)), "origin")["beta"], of(first, "ivw")["beta"] + 0.125
    )
