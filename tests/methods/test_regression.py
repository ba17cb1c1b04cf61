import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.methods.batch import solve_many

TABLES = ["ldl_chd", "bmi_sbp", "bmi_t2d"]
FIELDS = {
    "p": "pvalue",
    "Q": "q",
    "Q_df": "q_df",
    "Q_p": "q_pvalue",
    "intercept_p": "intercept_pvalue",
}


def check(fit, entry, skip=()):
    for key, value in entry["results"].items():
        if key not in skip:
            name = FIELDS.get(key, key)
            found = fit.exposures[name].tolist() if isinstance(value, list) else getattr(fit, name)
            is_p = name.endswith("pvalue")
            tolerance = entry["tolerance"]
            rel, floor = (tolerance["p_rtol"], tolerance.get("p_atol", 0)) if is_p else (tolerance["rtol"], 0)
            assert found == pytest.approx(value, rel=rel, abs=floor), key


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, se_y = rng.normal(0, 0.05, 40), rng.uniform(0.005, 0.02, 40)
    return pd.DataFrame(
        {
            "snp": [f"rs{index}" for index in range(40)],
            "beta_exposure": x,
            "se_exposure": 0.004,
            "beta_outcome": 0.3 * x + 0.01 * np.sign(x) + rng.normal(0, 1.5 * se_y),
            "se_outcome": se_y,
        }
    )


@pytest.fixture
def ld():
    signs = np.random.default_rng(1).choice([-1, 1], 40)
    return 0.6 ** abs(np.subtract.outer(range(40), range(40))) * np.outer(signs, signs)


@pytest.mark.parametrize("name", [*TABLES, "calcium_glucose"])
def test_ivw_and_egger_match_r(comparators, name):
    table, entries = comparators(name)
    check(mr.ivw(table), entries["ivw"])
    check(mr.ivw(table, random_effects=False), entries["ivw_fixed"])
    check(mr.egger(table), entries["egger"])
    # Ours is R's unfloored standard error, except where that falls below the fixed-effect one.
    errors = [entries[key]["results"]["se"] for key in ("ivw_mre_unfloored", "ivw_fixed")]
    assert mr.ivw(table).se == pytest.approx(max(errors), rel=1e-9)


@pytest.mark.parametrize("name", TABLES)
def test_wald_ratio_and_normal_egger_match_r(comparators, name):
    table, entries = comparators(name)
    check(mr.egger(table, distribution="normal"), entries["egger_normal"], skip=("I2_GX", "mean_F"))
    for method in (mr.wald_ratio, mr.ivw):
        check(method(table[:1]), entries["wald_ratio"], skip=("se_second_order",))
    second_order = entries["wald_ratio"]["results"]["se_second_order"]
    assert mr.wald_ratio(table[:1], second_order=True).se == pytest.approx(second_order, rel=1e-9)


def test_correlated_variants_match_r(comparators):
    table, entries = comparators("calcium_glucose")
    ld = table.filter(like="ld_")
    check(mr.ivw(table, ld=ld), entries["ivw_correlated_random"])
    check(mr.ivw(table, ld=ld, random_effects=False), entries["ivw_correlated_fixed"])
    check(mr.egger(table, ld=ld, distribution="normal"), entries["egger_correlated"])


def test_several_exposures_match_r(comparators):
    table, entries = comparators("ldl_chd")
    names = {"exposure": "ldl", "hdl": "hdl", "tg": "tg"}
    table = table.rename(
        columns={
            f"{kind}_{old}": f"{kind}_exposure_{new}" for old, new in names.items() for kind in ("beta", "se")
        }
    )
    check(mr.ivw(table), entries["mv_ivw"])
    check(mr.egger(table, distribution="normal"), entries["mv_egger"])
    assert mr.ivw(table, exposures=["tg", "ldl", "hdl"]).beta == pytest.approx(
        entries["mv_ivw"]["results"]["beta"][2]
    )


def test_ld_and_several_exposures_together_match_the_textbook_formula(table, ld):
    second = np.random.default_rng(2).normal(0, 0.05, 40)
    table = table.rename(columns={"beta_exposure": "beta_exposure_a", "se_exposure": "se_exposure_a"})
    fit = mr.egger(table.assign(beta_exposure_b=second), ld=ld)

    sign = np.sign(table.beta_exposure_a.to_numpy())
    design = np.column_stack([np.ones(40), sign * table.beta_exposure_a, sign * second])
    y, scale = sign * table.beta_outcome.to_numpy(), sign * table.se_outcome.to_numpy()
    precision = np.linalg.inv(ld * np.outer(scale, scale))
    covariance = np.linalg.inv(design.T @ precision @ design)
    beta = covariance @ design.T @ precision @ y
    q = (y - design @ beta) @ precision @ (y - design @ beta)
    assert [fit.intercept, *fit.exposures.beta, fit.q] == pytest.approx([*beta, q], rel=1e-9)
    assert [fit.intercept_se, *fit.exposures.se] == pytest.approx(np.sqrt(covariance.diagonal() * q / 37))
    drawn = fit.plot().collections[-2].get_offsets()[:, 1]
    assert drawn.tolist() == pytest.approx(y - beta[2] * sign * second)


@pytest.mark.parametrize("method", [mr.ivw, mr.egger])
@pytest.mark.parametrize("correlated", [False, True])
def test_follows_units_and_ignores_order_padding_and_allele_coding(table, ld, method, correlated):
    rng = np.random.default_rng(3)
    fit = method(table, ld=ld if correlated else None)
    order, flip = rng.permutation(40), rng.choice([-1, 1], 40)
    changed = table.assign(
        beta_exposure=table.beta_exposure * flip * 1e-6,
        se_exposure=table.se_exposure * 1e-6,
        beta_outcome=table.beta_outcome * flip * 1e3,
        se_outcome=table.se_outcome * 1e3,
    ).iloc[order]
    labelled = pd.DataFrame(ld * np.outer(flip, flip), index=table.snp, columns=table.snp)
    other = method(changed, ld=labelled if correlated else None)
    assert [other.beta / 1e9, other.se / 1e9, other.q] == pytest.approx([fit.beta, fit.se, fit.q], rel=1e-10)

    # Rows of no precision change the padded size and nothing else.
    longer = pd.concat([table, table.assign(se_outcome=1e12, snp="copy of " + table.snp)])
    assert method(longer).beta == pytest.approx(method(table).beta, rel=1e-10)


def test_rejected_rows_leave_the_ld_matrix_too(table, ld):
    keep = np.arange(40) % 3 > 0
    fit = mr.ivw(table.assign(mr_keep=keep).set_axis([0] * 40), ld=ld)
    assert fit.beta == pytest.approx(mr.ivw(table[keep], ld=ld[np.ix_(keep, keep)]).beta)


def test_a_batch_equals_single_fits(table):
    tables = [table[:count] for count in range(3, 12)]
    batch = solve_many([mr.egger.spec.problem(part) for part in tables])
    assert [fit.se for fit in batch] == pytest.approx([mr.egger(part).se for part in tables], rel=1e-10)


def test_unidentified_fits_are_singular(table):
    fits = [
        mr.egger(table.assign(beta_exposure=0.1 * np.sign(table.beta_exposure))),
        mr.ivw(table.assign(beta_exposure=0.0)),
        mr.wald_ratio(table[:1].assign(beta_exposure=0.0), second_order=True),
        mr.ivw(table, ld=np.ones((40, 40))),
    ]
    assert all(fit.status == "singular" and np.isnan([fit.beta, fit.se]).all() for fit in fits)


def test_bad_input_names_its_cause(table, ld):
    for call, message in [
        (lambda: mr.egger(table[:2]), "at least 3"),
        (lambda: mr.wald_ratio(table), "one instrument"),
        (lambda: mr.ivw(table, ld=ld[1:, 1:]), "40 by 40"),
        (lambda: mr.ivw(table, ld=np.triu(ld)), "symmetric"),
        (lambda: mr.ivw(table, ld=ld * np.nan), "complete"),
        (lambda: mr.ivw(table, ld=pd.DataFrame(ld, table.snp, table.snp).iloc[1:, 1:]), "rs0"),
        (lambda: mr.ivw(table, exposures=["hdl"]), "beta_exposure_hdl"),
    ]:
        with pytest.raises(mr.InputError, match=message):
            call()
