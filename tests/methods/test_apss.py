import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mrjax as mr
from mrjax.plotting import scatter
from mrjax.runtime import batch
from mrjax.simulate.instruments import selected_instruments
from tests.apss_oracle import THRESHOLD, hard_table, likelihood, maximum

BACKGROUND = mr.Background([[1.5e-7, 3e-8], [3e-8, 1e-7]], [[1.1, 0.15], [0.15, 1.05]])
SHORT = (4, 8, 20, 60)
FITS = ["threshold", "scaled", "clumped", "none", "threshold_omega_zero", "threshold_c_identity"]


def fit(table, background=BACKGROUND, **options):
    return mr.apss(
        table, background, **{"threshold": THRESHOLD, "selection": "threshold", "robust": False} | options
    )


def numbers(result):
    return [result.beta, result.se, *result.ci, result.pvalue, result.pi]


@pytest.fixture(scope="module")
def table():
    return selected_instruments(60, BACKGROUND, beta=0.3, share=0.5, sigma2=1e-5, tau2=1e-6)


@pytest.fixture(scope="module")
def bmi_t2d(shared):
    folder = shared / "reference/apss"
    return pd.read_csv(folder / "bmi_t2d.tsv", sep="\t"), json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("solver", ["newton", "em", "lbfgs"])
def test_reference_fits(bmi_t2d, solver):
    table, expected = bmi_t2d
    for name in FITS:
        omega = None if "omega_zero" in name else expected["omega"]
        background = mr.Background(omega, None if "c_identity" in name else expected["c"])
        options = {"threshold": expected["threshold"], "selection": name.split("_")[0], "solver": solver}
        result, top = mr.apss(table, background, robust=False, **options), expected["fits"][name]["maximum"]
        assert result.status == ("all_foreground" if name == "none" else "ok")
        assert [result.beta, *result.ci] == pytest.approx([top["beta"], *top["ci95_profile"]], abs=1e-6)
        assert result.loglik == pytest.approx(top["loglik"], abs=1e-5)
        for key in ("pi", "sigma2", "tau2", "se", "lrt", "pvalue"):
            assert getattr(result, key) == pytest.approx(top[key], rel=1e-4, abs=0)
        if package := expected["fits"][name].get("r_package"):
            assert result.loglik >= package["loglik"]
            assert result.beta == pytest.approx(package["beta"], abs=1e-3)
            assert result.total_strength == pytest.approx(package["total_strength"], rel=1e-3)


def test_reference_table_of_r_f(bmi_t2d):
    table, expected = bmi_t2d
    grid, background = expected["sensitivity_scaled"], mr.Background(expected["omega"], expected["c"])
    options = {"background": background, "threshold": expected["threshold"], "selection": "scaled"}
    fits = mr.fit_many([table] * len(grid["r_f"]), r_f=grid["r_f"], **options)
    assert fits["beta"].tolist() == pytest.approx(grid["beta_tutorial"], abs=2e-5)
    assert fits["pvalue"][[4, 7]].tolist() == pytest.approx(
        list(grid["pvalue_at_maximum"].values()), rel=1e-5
    )


def test_no_boundary_case_ends_below_scipy():
    tables, backgrounds = map(list, zip(*(hard_table(seed, SHORT) for seed in range(200)), strict=True))
    fits = mr.fit_many(tables, background=backgrounds, threshold=THRESHOLD, selection="threshold")
    assert set(fits["status"]) == {"ok", "no_foreground", "no_pleiotropy", "all_foreground"}
    assert ((fits["pvalue"] < 0.05) == (fits["ci_low"] * fits["ci_high"] > 0)).all()
    assert ((fits["status"] == "no_foreground") == np.isinf(fits["ci_high"])).all()
    for row, result in fits.groupby("status").head(3).iterrows():
        assert result.loglik > maximum(tables[row], backgrounds[row], starts=4) - 1e-6
        assert result.loglik - result.lrt / 2 > maximum(tables[row], backgrounds[row], 0, starts=3) - 1e-6


def test_a_batch_leaves_its_slow_fits_for_later_and_changes_none(monkeypatch):
    """As on an accelerator. The fourth table has a faint foreground."""
    tables = [
        selected_instruments(60, BACKGROUND, beta=0.3, share=share, sigma2=1e-5, tau2=1e-6, seed=seed)
        for seed, share in enumerate([0.6, 0.6, 0.6, 0.1, 0.6])
    ]
    alone = pd.DataFrame([fit(table).to_dict() for table in tables])
    rows, run = [], batch.map_batch
    monkeypatch.setattr(batch, "room", lambda cpu, width: 1 << 20)
    monkeypatch.setattr(batch, "map_batch", lambda *args: rows.append(args[1].tolist()) or run(*args))
    together = mr.fit_many(tables, background=BACKGROUND, threshold=THRESHOLD, selection="threshold")
    assert rows == [[0, 1, 2, 3, 4], [0]]
    pd.testing.assert_frame_equal(together, alone, rtol=1e-6)


@pytest.mark.parametrize(("kappa", "r_f"), [(0, 0.0), (0, -0.4), (1, 0.3), (1.7, 0.0)])
def test_likelihood_and_interval_are_those_of_the_plain_formula(table, kappa, r_f):
    background = mr.Background(BACKGROUND.omega, BACKGROUND.c, kappa=kappa if kappa > 1 else None)
    result = fit(table, background, selection="clumped" if kappa else "threshold", r_f=r_f)
    model = {"kappa": kappa, "r_f": r_f}
    at_estimate = likelihood(table, background, **model)(
        result.beta, result.pi, result.sigma2**0.5, result.tau2**0.5
    )
    assert result.loglik == pytest.approx(at_estimate, abs=1e-8)
    for end in result.ci:
        drop = result.loglik - maximum(table, background, end, starts=3, **model)
        assert 2 * drop == pytest.approx(stats.chi2.isf(0.05, 1), abs=1e-5)


@pytest.mark.parametrize(("seed", "beta", "r_f"), [(461, 0.2, -0.77), (182, 1.5, -0.2)])
def test_a_second_maximum_without_direct_effects_is_found(seed, beta, r_f):
    table = selected_instruments(60, BACKGROUND, beta=beta, share=0.7, sigma2=1e-5, tau2=2e-7, seed=seed)
    result = fit(table, r_f=r_f)
    drops = [result.loglik - maximum(table, BACKGROUND, held, r_f=r_f) for held in (0, result.ci[0])]
    assert drops == pytest.approx([result.lrt / 2, stats.chi2.isf(0.05, 1) / 2], abs=1e-4)


def test_results_ignore_row_order_allele_coding_and_units(table):
    turned = table.sample(frac=1, random_state=1)
    turned.iloc[::2, turned.columns.str.startswith("beta")] *= -1
    assert numbers(fit(turned)) == pytest.approx(numbers(fit(table)), rel=1e-6)
    assert fit(turned).foreground == pytest.approx(fit(table).foreground[turned.index], abs=1e-6)

    larger = table.assign(beta_outcome=1e3 * table["beta_outcome"], se_outcome=1e3 * table["se_outcome"])
    scaled = fit(larger, mr.Background(BACKGROUND.omega * np.outer([1, 1e3], [1, 1e3]), BACKGROUND.c))
    assert np.divide(numbers(scaled), [1e3] * 4 + [1] * 2) == pytest.approx(numbers(fit(table)), rel=1e-6)


def test_intervals_cover_a_known_effect_and_posteriors_are_calibrated():
    tables = [selected_instruments(1200, BACKGROUND, beta=0.2, seed=seed) for seed in range(200)]
    fits = mr.fit_many(tables, background=BACKGROUND, threshold=THRESHOLD, selection="threshold")
    assert 0.91 < np.mean((fits["ci_low"] < 0.2) & (fits["ci_high"] > 0.2)) < 0.99
    assert fits["n_valid"].mean() == pytest.approx(240, rel=0.05)
    posterior = np.concatenate([fit(table).foreground for table in tables[:20]])
    truth = pd.concat(tables[:20])["is_foreground"].to_numpy()
    assert truth[posterior > 0.5].mean() == pytest.approx(posterior[posterior > 0.5].mean(), abs=0.03)


def test_se_comes_from_the_curvature_at_an_estimate_of_zero(table):
    background = mr.Background(np.diag([1.5e-7, 1e-7]))
    mirrored = pd.concat([table[:30], table[:30].assign(beta_outcome=-table["beta_outcome"])]).drop(
        columns="snp"
    )
    result = fit(mirrored, background)
    drop = result.loglik - maximum(mirrored, background, 0.02 * result.se, starts=3)
    assert result.beta == pytest.approx(0, abs=1e-6)
    assert 2 * drop == pytest.approx(0.02**2, rel=1e-2)


def test_a_table_without_foreground_has_a_status_and_no_estimate():
    z = np.linspace(4.06, 4.3, 20)
    quiet = pd.DataFrame({"b.exp": z / 500, "se.exp": 1 / 500, "b.out": 0.0, "se.out": 1 / 500, "L2": 30})
    with pytest.warns(mr.FitWarning, match="no_foreground"):
        result = fit(quiet, mr.Background(np.diag([1.5e-7, 1e-7])))
    assert np.isnan(result.beta)
    assert (result.ci, result.pvalue) == ((-np.inf, np.inf), pytest.approx(1, abs=1e-4))


def test_the_threshold_defaults_to_the_largest_p_value_even_where_that_underflows(table):
    weakest = (table["beta_exposure"] / table["se_exposure"]).abs().min()
    assert fit(table, threshold=None).threshold == pytest.approx(2 * stats.norm.sf(weakest))
    strong = table.assign(beta_exposure=12 * table["beta_exposure"], beta_outcome=12 * table["beta_outcome"])
    assert np.isfinite(numbers(fit(strong, threshold=None))).all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t[:3], {}, "at least 4 instruments"),
        (lambda t: t.drop(columns="ld_score"), {}, "column named ld_score"),
        (lambda t: t.assign(se_outcome=0.0), {}, "se_outcome must be above 0, but is 0.0 for rs1"),
        (lambda t: t.assign(beta_outcome=np.nan), {}, "beta_outcome must be a finite number"),
        (lambda t: t.assign(n_outcome=9e5), {}, "needs standardised effects"),
        (lambda t: t, {"selection": None}, "how the instruments were selected"),
        (lambda t: t, {"selection": "best"}, "selection must be one of"),
        (lambda t: t, {"threshold": 0}, "threshold"),
        (lambda t: t, {"r_f": 1}, "r_f"),
        (lambda t: t, {"r_f": "high"}, "r_f"),
    ],
)
def test_bad_input_is_named(table, change, options, message):
    with pytest.raises(mr.InputError, match=message):
        fit(change(table), **options)


def test_leaving_out_the_whole_background_warns(table):
    with pytest.warns(mr.FitWarning, match="there is no background"):
        fit(table, None)


def test_a_result_prints_tabulates_and_plots(table, monkeypatch):
    result = fit(table)
    assert f"beta = {result.beta:.6g}" in repr(result)
    assert result.to_frame().loc[0, ["ci_low", "selection"]].tolist() == [result.ci[0], "threshold"]
    # The colours lose green as the probability of being foreground rises.
    green = {}
    monkeypatch.setattr(
        scatter, "draw_dots", lambda ax, x, y, colour: green.update(dict.fromkeys(x, colour[1]))
    )
    result.plot()
    shown = np.array([green[x] for x in table["beta_exposure"].abs()])[np.argsort(result.foreground)]
    assert (np.diff(shown) <= 0).all() and shown[0] > shown[-1]
