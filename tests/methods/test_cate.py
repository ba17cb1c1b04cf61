import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mrjax as mr
from mrjax.kernels.cate.count import bcv_errors
from mrjax.methods.cate import count as cate_count
from mrjax.methods.cate.design import DesignMatrix, ExpressionMatrix
from mrjax.report.figure import save
from mrjax.runtime.launcher import launch
from mrjax.simulate.expression import expression

DESIGNS = {"gender": (["gender"], ["z1", "z2", "z3", "z4"]), "sim": (["x1"], ["intercept", "age", "x2"])}
STUDY = expression(40)


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "reference/cate/expected.json").read_text())


def load(shared, name):
    """ExpressionMatrix, samples, and the mask of negative controls."""
    files = f"{name}_y.tsv.gz", f"{name}_samples.tsv", f"{name}_genes.tsv"
    y, samples, genes = (pd.read_csv(shared / "reference/cate" / file, sep="\t") for file in files)
    return y, samples, genes["negative_control"]


def by_variable(values):
    return pd.DataFrame(values).to_numpy().T


def test_matches_every_corrected_fit(shared, expected):
    tolerance = expected["tolerance"]["corrected"]
    cases = [case for case in expected["fits"] if "corrected" in case]
    assert len(cases) == 13
    for case in cases:
        (y, samples, controls), wanted = load(shared, case["data"]), case["corrected"]
        fit = mr.cate(
            *(y, samples[case["primary"]], samples[case["nuisance"]], case["r"]),
            negative_controls=controls if case["adj_method"] == "nc" else None,
            factor_method=case["fa_method"],
            loss=case.get("loss", "huber"),
            calibrate=False,
        )
        assert fit.status == "ok"
        assert np.abs(by_variable(fit.z) - wanted["z"]).max() < tolerance["z_absolute"]
        assert np.abs(by_variable(fit.beta) - wanted["effect"]).max() < tolerance["effect_absolute"]
        tests, reach = fit.variables, tolerance["confounding_chi_sq_relative"]
        np.testing.assert_allclose(tests["confounding_chi2"], wanted["confounding_chi_sq"], rtol=reach)
        np.testing.assert_allclose(tests["confounding_pvalue"], wanted["confounding_p"], rtol=reach)


def test_calibration_without_factors_matches_the_r_package(shared, expected):
    for case in (case for case in expected["fits"] if case["adj_method"] == "naive"):
        y, samples, _ = load(shared, case["data"])
        fit = mr.cate(y, samples[case["primary"]], samples[case["nuisance"]], 0, calibrate="mad")
        np.testing.assert_allclose(by_variable(fit.z_raw), case["reference"]["z"], atol=1e-8)
        np.testing.assert_allclose(by_variable(fit.z), case["reference"]["z_calibrated"], atol=1e-8)


def test_factor_analysis_matches_the_r_package(shared, expected):
    tolerance = expected["tolerance"]["ml_converged"]
    for case in (case for case in expected["factor_analysis"] if case["method"] in ("pc", "ml_converged")):
        (y, samples, _), (primary, nuisance) = load(shared, case["data"]), DESIGNS[case["data"]]
        fit = mr.cate(y, samples[primary], samples[nuisance], case["r"], factor_method=case["method"][:2])
        np.testing.assert_allclose(
            fit.noise_variance, case["noise_var"], rtol=tolerance["noise_var_relative"]
        )
        communality = (fit.loadings**2).sum(axis=1)
        np.testing.assert_allclose(communality, case["communality"], rtol=tolerance["communality_relative"])


@pytest.mark.parametrize("name", DESIGNS)
def test_the_number_of_factors_matches_the_r_package(shared, expected, name):
    (y, samples, _), wanted = load(shared, name), expected["number_of_factors"][name]
    matrix = ExpressionMatrix.from_input(y)
    data = DesignMatrix(matrix, *(samples[names] for names in DESIGNS[name])).rotate(matrix)
    for case in wanted["ed"]:
        assert cate_count.eigenvalue_difference(data, case["rmax"]).factors == case["r"]

    fixed, shape = wanted["bcv_fixed_splits"], cate_count.held_in_shape(*data.residuals.shape)
    assert list(shape) == fixed["held_in"]
    rows, genes = (np.array([split[key] for split in fixed["permutations"]]) for key in ("rows", "columns"))
    splits = np.ones(genes.shape[1]), rows, genes[:, -shape[1] :]
    errors = launch(bcv_errors, data.residuals, *splits, held_in_rows=shape[0], max_factors=fixed["rmax"])
    held_out = np.prod(np.subtract(data.residuals.shape, shape))
    np.testing.assert_allclose(errors / held_out, fixed["mse"], rtol=1e-9)
    chosen = cate_count.bi_cross_validation(data, fixed["rmax"], seed=0).factors
    assert chosen == 3 if name == "sim" else 11 <= chosen <= 24


@pytest.mark.parametrize(
    ("rule", "samples", "genes", "factors"),
    [(None, 40, 1000, 5), (None, 40, 1000, 0), (None, 300, 120, 2), ("ed", 40, 1000, 5), ("ed", 40, 1000, 0)],
)
def test_both_rules_find_the_true_number_of_factors(rule, samples, genes, factors):
    fit = mr.cate(*expression(samples, genes, factors)[:2], n_factors=rule, max_factors=8)
    assert (fit.n_factors, fit.status) == (factors, "ok")


def test_a_choice_at_the_cap_gets_a_status():
    with pytest.warns(mr.FitWarning, match="cap_reached"):
        assert mr.cate(STUDY.y, STUDY.group, n_factors="ed", max_factors=5).n_factors == 5


def test_without_factors_the_tests_are_t_tests():
    fit = mr.cate(STUDY.y, STUDY.group, n_factors=0, calibrate=False)
    wanted = stats.ttest_ind(STUDY.y[1::2], STUDY.y[::2])
    np.testing.assert_allclose([fit.z, fit.z_unadjusted], [wanted.statistic] * 2)
    np.testing.assert_allclose(fit.pvalue, wanted.pvalue)
    np.testing.assert_allclose(fit.fdr, stats.false_discovery_control(wanted.pvalue))


@pytest.mark.parametrize("samples", [40, 100])
@pytest.mark.parametrize(
    "options", [{}, {"calibrate": False}, {"negative_controls": range(100), "calibrate": False}]
)
def test_null_genes_are_rejected_at_the_nominal_rate_and_errors_are_near_the_oracles(samples, options):
    studies = [expression(samples, seed=seed) for seed in range(25)]
    fits = mr.cate_many((study[:2] for study in studies), n_factors=5, **options)
    assert 0.04 <= np.mean([fit.pvalue[100:950] < 0.05 for fit in fits]) <= 0.06
    ours = oracles = 0
    for study, fit in zip(studies, fits, strict=True):
        design = np.column_stack([study.group, np.ones(samples), study.confounders])
        oracles += np.sum((np.linalg.lstsq(design, study.y)[0][0] - study.effects) ** 2)
        ours += np.sum((fit.beta - study.effects) ** 2)
    assert np.sqrt(ours / oracles) < 1.05


@pytest.mark.parametrize(("affected", "raised"), [(0.4, 1), (0.6, 0), (0.4, 0.8)])
def test_calibration_finds_many_affected_genes_and_keeps_its_level(affected, raised):
    studies = [expression(40, affected=affected, raised=raised, signal=6, seed=seed) for seed in range(8)]
    fits, null = mr.cate_many([study[:2] for study in studies], n_factors=5), studies[0].effects == 0
    assert np.mean([fit.fdr[~null] < 0.05 for fit in fits]) > 0.9
    assert 0.035 < np.mean([fit.pvalue[null] < 0.05 for fit in fits]) < 0.065
    shares = [fit.variables["null_share"].item() for fit in fits]
    assert np.mean(shares) == pytest.approx(1 - affected, abs=0.03)


@pytest.mark.parametrize("n_factors", [0, 5])
def test_with_few_affected_genes_calibration_is_by_the_mad_even_if_factors_are_missed(n_factors):
    datasets = [expression(40, n_factors=6, signal=6, seed=seed)[:2] for seed in range(8)]
    ours, by_mad = (mr.cate_many(datasets, n_factors=n_factors, calibrate=how) for how in (True, "mad"))
    np.testing.assert_array_equal([fit.pvalue for fit in ours], [fit.pvalue for fit in by_mad])


def test_a_null_far_from_zero_gets_a_warning():
    with pytest.warns(mr.FitWarning, match="most genes are affected"):
        mr.cate(STUDY.y + 3 * STUDY.group[:, None], STUDY.group, n_factors=0)


def test_the_confounding_test_holds_its_level_and_has_power():
    def rejected(confounding, count):
        studies = (expression(40, confounding=confounding, seed=seed)[:2] for seed in range(count))
        fits = mr.cate_many(studies, n_factors=5)
        return np.mean([fit.variables["confounding_pvalue_f"].item() < 0.05 for fit in fits])

    assert 0.02 <= rejected(0, 200) <= 0.08
    assert rejected(3, 5) == 1


def test_the_coding_of_the_primary_variable_changes_nothing():
    fit = mr.cate(STUDY.y, STUDY.group, n_factors=5)
    labels = np.where(STUDY.group, "treated", "control")
    for coding, unit in ((STUDY.group + 1, 1), (2 * STUDY.group - 1, 2), (STUDY.group > 0, 1), (labels, 1)):
        other = mr.cate(STUDY.y, coding, n_factors=5)
        np.testing.assert_allclose([other.beta * unit, other.z], [fit.beta, fit.z], atol=1e-6)
        np.testing.assert_allclose(other.variables, fit.variables, atol=1e-6)
    assert other.beta.name == "primary=treated"


def test_the_units_of_each_gene_change_no_test():
    units = 10 ** np.random.default_rng(0).uniform(-6, 6, 1000)
    one, other = (mr.cate(y, STUDY.group, max_factors=8) for y in (STUDY.y, STUDY.y * units))
    np.testing.assert_allclose(other.z, one.z, atol=1e-5)


def test_the_factors_span_the_confounders_and_reproduce_the_effects():
    fit = mr.cate(STUDY.y, STUDY.group, n_factors=5)
    design = np.column_stack([np.ones(40), fit.factors])
    unexplained = np.linalg.lstsq(design, STUDY.confounders)[1] / (40 * STUDY.confounders.var(axis=0))
    assert unexplained.max() < 0.02
    refitted = np.linalg.lstsq(np.column_stack([STUDY.group, design]), STUDY.y)[0][0]
    np.testing.assert_allclose(refitted, fit.beta, atol=0.01)


def test_tables_are_matched_by_name_and_keep_their_labels(tmp_path):
    y = pd.DataFrame(STUDY.y, [f"s{row}" for row in range(40)], [f"g{gene}" for gene in range(1000)])
    dose = pd.Categorical(np.resize(["none", "low", "$\\high$"], 40), ["unused", "none", "low", "$\\high$"])
    sheet = pd.DataFrame({"dose": dose, "site": np.repeat(["a", "b"], 20), "one": 1.0}, y.index)
    controls = pd.Series(np.arange(1000) < 99, y.columns)[::-1]
    shuffled = sheet.sample(frac=1, random_state=0)
    fit = mr.cate(y, shuffled["dose"], shuffled[["site", "one", "site"]], 5, negative_controls=controls)
    plain = mr.cate(
        STUDY.y, np.eye(4)[dose.codes][:, 2:], np.arange(40) >= 20, 5, negative_controls=np.arange(1000) < 99
    )
    np.testing.assert_allclose(fit.z, plain.z, atol=1e-5)
    assert fit.z.columns.tolist() == ["dose=low", "dose=$\\high$"]
    assert fit.to_frame().set_index(["gene", "variable"]).loc[("g7", "dose=low"), "z"] == fit.z.iloc[7, 0]
    assert "dose=low" in repr(fit)
    save(fit.plot()[0, 0], tmp_path / "statistics.png")


def test_raw_counts_get_a_warning():
    with pytest.warns(mr.FitWarning, match="raw counts"):
        mr.cate(np.round(50 * np.exp(STUDY.y / 3)), STUDY.group, n_factors=5)
    assert mr.cate(STUDY.y, STUDY.group, n_factors=5).caution is None


def test_genes_without_noise_get_a_status_and_change_nothing():
    y = STUDY.y.copy()
    y[:, 0], y[:, 1], y[:, 2] = 0, 7.3, 0.1 + STUDY.group
    with pytest.warns(mr.FitWarning, match="3 genes"):
        fit = mr.cate(y, STUDY.group, n_factors=5)
    assert fit.gene_status[:4].tolist() == ["constant", "constant", "degenerate", "ok"]
    assert fit.to_frame().loc[:2, "beta":"z_unadjusted"].isna().all(axis=None)
    np.testing.assert_allclose(fit.fdr[3:], mr.cate(y[:, 3:], STUDY.group, n_factors=5).fdr, atol=1e-6)
    assert mr.cate(y, STUDY.group, max_factors=8).n_factors == 5


def test_degenerate_data_get_a_status():
    twins = np.column_stack([STUDY.y[:, :990], np.repeat(STUDY.y[:, :1], 10, axis=1)])
    repeated = mr.cate(twins, STUDY.group, n_factors=5, negative_controls=range(990, 1000))
    assert repeated.status == "singular"
    assert repeated.pvalue.isna().all()
    same = mr.cate(np.repeat(STUDY.y[:, :1], 9, axis=1), STUDY.group, n_factors=0)
    assert same.status == "degenerate"
    assert same.pvalue.isna().all()
    noiseless = STUDY.confounders @ np.random.default_rng(0).normal(size=(5, 1000))
    assert mr.cate(noiseless, STUDY.group, n_factors=5, calibrate=False).status == "variance_floored"


def test_a_batch_equals_single_calls_and_keeps_names():
    datasets = {f"set{seed}": expression(16, 40, 2, seed=seed)[:2] for seed in range(5)} | {"big": STUDY[:2]}
    for n_factors in (0, 2):
        with warnings.catch_warnings(action="error"):
            fits = mr.cate_many(datasets, n_factors=n_factors, factor_method="pc")
        for name, dataset in datasets.items():
            single = mr.cate(*dataset, n_factors=n_factors, factor_method="pc")
            np.testing.assert_allclose(fits[name].z, single.z, atol=1e-6)
    with pytest.raises(mr.InputError, match="Data set bad: primary has 3 rows"):
        mr.cate_many({"bad": (STUDY.y, [0, 1, 0])})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": STUDY.y.T}, "transpose"),
        ({"y": STUDY.y[:, 0]}, "matrix of numbers"),
        ({"y": np.where(np.eye(40, 1000, 700), np.nan, STUDY.y)}, "Gene 700 is nan in sample 0"),
        ({"y": pd.DataFrame(STUDY.y[:, :9]).assign(name="s")}, "column name"),
        ({"y": np.ones((40, 9))}, "No gene varies"),
        (
            {"y": pd.DataFrame(STUDY.y, range(1, 41)), "primary": pd.Series(STUDY.group, range(2, 42))},
            "sample 1 ",
        ),
        ({"primary": "group"}, "a value for each sample"),
        ({"primary": np.ones(40)}, "cannot be estimated"),
        ({"primary": ["a"] * 40}, "cannot be estimated"),
        ({"primary": [np.nan, *STUDY.group[1:]]}, "missing or infinite for sample 0"),
        ({"nuisance": 1 - STUDY.group}, "cannot be estimated"),
        ({"nuisance": [f"s{row}" for row in range(40)]}, "a level for each sample"),
        ({"nuisance": ["unknown", *map(str, np.arange(39) % 7)]}, "mostly numbers"),
        ({"n_factors": 38}, "At most 37 factors"),
        ({"n_factors": -1}, "whole number"),
        ({"n_factors": 2.5}, "whole number"),
        ({"negative_controls": [1, 2]}, "as many negative controls"),
        ({"negative_controls": ["ACTB"]}, "not among the genes"),
        ({"negative_controls": [True, False]}, "2 values for 1000 genes"),
        ({"calibrate": "no"}, "calibrate must be"),
        ({"factor_method": "esa"}, "factor_method must be"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(mr.InputError, match=message):
        mr.cate(**{"y": STUDY.y, "primary": STUDY.group, "n_factors": 5} | change)


def test_cross_validation_on_many_samples_matches_exact_decompositions():
    rng, (size, genes), held = np.random.default_rng(0), (150, 400), 120
    y = (rng.normal(size=(size, 4)) * [0.6, 0.4, 0.3, 0.2]) @ rng.normal(size=(4, genes))
    y += rng.normal(size=y.shape) * rng.lognormal(0, 0.4, genes)
    split = np.ones(genes), np.arange(size)[None], np.arange(held)[None]
    found = launch(bcv_errors, y, *split, held_in_rows=held, max_factors=8)[0]

    (beside, target), (inner, below) = (np.hsplit(part, [held]) for part in np.vsplit(y, [size - held]))
    expected = [np.sum(target**2)]
    for count in range(1, 9):
        sd = inner.std(axis=0, ddof=1)
        for _ in range(4):
            left, values, right = np.linalg.svd(inner / sd)
            signal, used = left[:, :count] * values[:count] @ right[:count], sd
            sd = np.sqrt(np.mean((inner - signal * sd) ** 2, axis=0))
        expected.append(np.sum((target - beside / used @ np.linalg.pinv(signal, 1e-10) @ below) ** 2))
    np.testing.assert_allclose(found, expected, rtol=2e-3)
    assert found.argmin() == np.argmin(expected) == 4
