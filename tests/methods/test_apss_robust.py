"""The robust model, against a likelihood written plainly in SciPy and against known truth."""

import json
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import mrjax as mr
from mrjax.kernels.apss.robust import likelihood, parameters, solvers
from mrjax.kernels.apss.robust.parameters import INDEX, Parameters, RobustHypothesis
from mrjax.kernels.apss.robust.sample import prepare
from mrjax.kernels.apss.selection import chance_terms, shortfall_terms
from mrjax.methods.apss.estimator import restate
from mrjax.runtime.launcher import launch
from tests.apss_models import BACKGROUNDS, COV, LEARNED, OMEGA, C

SE, THRESHOLD = 1 / np.sqrt(300_000), 5e-5
BACKGROUND = mr.Background(OMEGA, C, COV, kappa=0, threshold=THRESHOLD, selection="clumped")
# Without the kinks at the ends of the learned ranges, which a quadrature follows less closely.
SMOOTHLY_LEARNED = replace(BACKGROUND, learned=(*LEARNED[:2], LEARNED[:2], [1, 100], *LEARNED[4:]))
pytestmark = pytest.mark.filterwarnings("ignore::mrjax.errors.FitWarning")


def two_lines(beta, slope=0.0, share=0.0, count=180, seed=0):
    """Selected variants with t-distributed effects, a ``share`` of them on a second line."""
    random = np.random.default_rng(seed)
    size = 40 * count
    ld_score, second = random.uniform(2, 40, size), random.random(size) < share
    se_x, se_y = SE * random.uniform(0.9, 1.1, (2, size))
    gamma = 2 * SE * random.standard_t(4, size)
    polygenic = np.sqrt(ld_score) * random.multivariate_normal([0, 0], OMEGA, size).T
    errors = random.multivariate_normal([0, 0], C, size).T * [se_x, se_y]
    x, y = polygenic + errors + [gamma, np.where(second, slope, beta) * gamma]
    y += 0.3 * SE * random.standard_t(3, size)
    table = pd.DataFrame(
        {"beta_exposure": x, "se_exposure": se_x, "beta_outcome": y, "se_outcome": se_y, "ld_score": ld_score}
    )
    z = np.abs(x / se_x)
    return table.assign(second=second)[(z > stats.norm.isf(THRESHOLD / 2)) & (z < 40)].head(count)


TABLE = two_lines(0.2, 1.5, 0.25)


@pytest.fixture(scope="module")
def fit():
    return mr.apss(TABLE, BACKGROUND)


def sample_of(table, background):
    data, ld_score, omega, c, rule, _, cov = mr.apss.spec.problem(table, background).args
    return launch(prepare, data, ld_score, omega, c, rule, cov)


def plain_likelihood(table, background, sample, classes):
    """Each variant's own normal densities over its own integral of the chance of being selected."""
    units, total, learned = np.array([sample.unit_x, sample.unit_y]), 0.0, background.learned
    odds, (wide, tail, *g) = classes[:, 0], classes[0, 4:]
    polygenic, z_low = np.array([g[:2], g[1:]]), stats.norm.isf(THRESHOLD / 2)

    def learned_sum(weights, terms, z, ld_score):
        log_z = np.log(np.clip(z, *learned.z_range) / learned.z_range[0])
        return np.dot(weights, terms(log_z, np.log(np.clip(ld_score, *learned.ld_range))))

    def chance(z, ld_score):
        return np.exp(learned_sum(learned.chance, chance_terms, z, ld_score)) if learned else 1.0

    for x, s, y, u, ld_score in table.iloc[:, :5].to_numpy():
        effects, errors, relative = [x, y] / units, [s, u] / units, ld_score / table["ld_score"].mean()
        shortfall = learned_sum(learned.shortfall, shortfall_terms, abs(x / s), ld_score) if learned else 0
        moved = effects + shortfall * np.sign(x) * relative / errors[0] * polygenic[0]
        density = selected = 0.0
        for row, (xx, xy, yy) in enumerate(classes[:, 1:4]):
            cov = background.c * np.outer(errors, errors) + relative * polygenic + [[xx, xy], [xy, yy]]
            weight, sd = np.exp(odds[row]) * (relative if row else 1), np.sqrt(cov[0, 0])
            mean, rest = cov[0, 1] / sd**2 * moved[0], cov[1, 1] - (cov[0, 1] / sd) ** 2
            given_x = stats.norm.pdf(moved[1], mean, np.sqrt([rest, rest + tail])) @ [1, np.exp(wide)]
            density += weight * stats.norm.pdf(effects[0], 0, sd) * given_x / (1 + np.exp(wide))
            z = np.geomspace(*((learned.z_threshold, learned.z_limit) if learned else (z_low, 200)), 1001)
            chances = chance(z, ld_score) * stats.norm.pdf(z, 0, sd / errors[0])
            selected += 2 * weight * integrate.simpson(chances, x=z)
        total += np.log(density * chance(abs(x / s), ld_score) / selected / units.prod())
    return total


@pytest.mark.parametrize("background", [BACKGROUND, SMOOTHLY_LEARNED])
def test_the_likelihood_equals_a_plain_one(background):
    def evaluate(sample, point):
        at = Parameters(*point)
        mixture = parameters.mixture_of(at, sample, parameters.unrestricted(True))
        normalised = mixture._replace(rest=-sample.weights.variants.sum() * jax.nn.softplus(at.wide))
        return likelihood.log_density(sample, normalised) + sample.constant, mixture.classes

    table = TABLE.head(40)
    sample = sample_of(table, background)
    value, classes = launch(evaluate, sample, parameters.PRIOR_MEAN + np.linspace(0.3, 0.8, len(INDEX)))
    assert value == pytest.approx(plain_likelihood(table, background, sample, classes), abs=1e-3)


def test_written_derivatives_equal_differences():
    sample, random = sample_of(TABLE.head(60), BACKGROUNDS["learned"]), np.random.default_rng(0)
    for two_pathways, r_f in [(True, 0.0), (True, -0.4), (False, 0.3)]:
        hypothesis = RobustHypothesis(*map(np.array, (two_pathways, False, False, False, r_f)))
        point = parameters.PRIOR_MEAN + random.uniform(0.1, 0.6, len(INDEX))
        _, gradient, hessian = launch(parameters.objective, point, sample, hypothesis)
        for index, step in enumerate(1e-5 * np.eye(len(point))):
            after, before = (
                launch(parameters.objective, point + s, sample, hypothesis) for s in (step, -step)
            )
            assert gradient[index] == pytest.approx((after.value - before.value) / 2e-5, abs=1e-5)
            np.testing.assert_allclose(hessian[index], (after.gradient - before.gradient) / 2e-5, atol=1e-5)


def test_sums_over_tiles_reach_the_last_instrument_wherever_it_stands():
    data, ld_score, *rest, _, cov = mr.apss.spec.problem(TABLE, BACKGROUND).args
    hypothesis = RobustHypothesis(*map(np.array, (True, False, False, False, 0.0)))
    point = parameters.PRIOR_MEAN + 0.3

    def expansion(shift):
        moved = jax.tree.map(lambda column: np.roll(column, shift), (data, ld_score))
        return launch(parameters.objective, point, launch(prepare, *moved, *rest, cov), hypothesis)

    for shift in (77, 1000, len(ld_score) - len(TABLE)):
        for found, expected in zip(expansion(shift), expansion(0), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def test_the_rehearsal_needs_the_same_program_as_a_real_table():
    def signature(problem):
        return problem.kernel, problem.static, jax.tree.map(lambda leaf: repr(jax.typeof(leaf)), problem.args)

    real = mr.apss.spec.problem(TABLE, BACKGROUNDS["learned"], interval=False)
    if rehearsed := mr.apss.spec.rehearsal({"interval": False}):
        assert signature(rehearsed) == signature(real)
    assert bool(rehearsed) == (jax.default_backend() == "cpu")
    assert mr.apss.spec.rehearsal({"robust": False}) is None


def test_a_second_pathway_is_found_and_does_not_bias_the_effect(fit):
    assert (fit.robust, fit.status) == (True, "ok")
    assert fit.ci[0] < 0.2 < fit.ci[1]
    assert fit.ci[0] > 0
    assert fit.second_slope == pytest.approx(1.5, abs=0.2)
    assert fit.second_share == pytest.approx(TABLE["second"].mean(), abs=0.08)
    strong = np.abs(TABLE["beta_exposure"]).to_numpy() > 7 * SE
    assert np.mean((fit.second_pathway > 0.5)[strong] == TABLE["second"][strong]) > 0.95
    assert (fit.foreground + fit.second_pathway).max() <= 1 + 1e-12
    published = mr.apss(TABLE, BACKGROUND, robust=False)
    assert published.ci[0] > 0.2
    assert not published.robust
    assert np.isnan([published.second_slope, published.second_share, published.breakdown_share]).all()


def test_the_maximum_the_test_and_the_interval_agree_with_scipy(fit):
    sample, point = sample_of(TABLE, BACKGROUND), fit.maximum.point
    hypothesis = RobustHypothesis(*map(np.array, (True, False, False, False, 0.0)))
    climb = jax.value_and_grad(parameters.penalised_likelihood)

    def highest(beta=None):
        bounds = np.column_stack([parameters.LOWER, parameters.UPPER])
        if beta is not None:
            bounds[INDEX.beta] = beta * sample.unit_x / sample.unit_y

        def loss(point):
            value, gradient = launch(climb, point, sample, hypothesis)
            return -value, -gradient

        start = np.clip(point + 0.1, *bounds.T)
        return -optimize.minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-14}).fun

    top = highest()
    assert fit.loglik == pytest.approx(top + sample.constant, abs=1e-5)
    assert fit.lrt == pytest.approx(2 * (top - highest(0.0)), abs=1e-4)
    for end in fit.ci:
        assert 2 * (top - highest(end)) == pytest.approx(stats.chi2.isf(0.05, 1), abs=2e-3)


def test_false_positives_and_coverage_with_a_confounded_minority():
    tables = [two_lines(0.0, slope, 0.25, seed=seed) for seed in range(20) for slope in (1.0, -0.6, 3.0)]
    fits = mr.fit_many(tables, background=BACKGROUND)
    assert (fits["pvalue"] < 0.05).sum() <= 6
    assert ((fits["pvalue"] < 0.05) == (fits["ci_low"] * fits["ci_high"] > 0)).all()
    assert (fits["breakdown_share"] > 0).equals(fits["pvalue"] < 0.05)
    assert set(fits["status"]) <= {"ok", "ambiguous_pathway"}


def test_the_breakdown_share_grows_with_the_evidence():
    fits = [mr.apss(two_lines(beta, seed=1), BACKGROUND) for beta in (0.1, 0.25, 0.8)]
    assert all(np.isnan(fit.second_slope) and not fit.second_pathway.any() for fit in fits)
    shares = [fit.breakdown_share for fit in fits]
    assert 0 < shares[0] < shares[1] < shares[2] < 1
    assert shares[2] > 0.9


def test_the_standard_error_of_a_clear_effect_is_its_spread_and_never_claims_more_than_the_test():
    fits = mr.fit_many([two_lines(0.8, seed=seed) for seed in range(60)], background=BACKGROUND)
    assert fits["se"].median() == pytest.approx(fits["beta"].std(), rel=0.35)
    assert (fits["beta"] - 1.96 * fits["se"] <= fits["ci_low"]).all()
    assert (fits["beta"] + 1.96 * fits["se"] >= fits["ci_high"]).all()


def test_two_equal_pathways_get_a_status_and_an_interval_that_spans_both():
    table = two_lines(0.0, 1.0, 0.0, count=90, seed=2)
    mirrored = table.assign(beta_outcome=table["beta_exposure"] - table["beta_outcome"])
    shifted = pd.concat([table, mirrored], ignore_index=True)
    shifted["beta_outcome"] -= 0.5 * shifted["beta_exposure"]
    fit = mr.apss(shifted, replace(BACKGROUND, omega=np.diag(np.diag(OMEGA)), c=np.diag(np.diag(C))))
    assert fit.status == "ambiguous_pathway"
    assert fit.ci[0] < -0.5 < 0.5 < fit.ci[1]
    assert fit.pvalue > 0.05


def test_allele_coding_row_order_and_units_change_nothing(fit):
    signs = np.random.default_rng(0).choice([-1, 1], len(TABLE))
    table = TABLE.assign(
        beta_exposure=signs * TABLE["beta_exposure"], beta_outcome=signs * TABLE["beta_outcome"]
    )
    table[["beta_outcome", "se_outcome"]] *= 10
    scale = np.array([1, 10, 100, 1, 1, 1])
    background = replace(
        BACKGROUND, omega=OMEGA * np.outer([1, 10], [1, 10]), cov=COV * np.outer(scale, scale)
    )
    other = mr.apss(table.iloc[::-1], background)
    np.testing.assert_allclose([other.beta, *other.ci], 10 * np.array([fit.beta, *fit.ci]), rtol=1e-6)
    assert other.lrt == pytest.approx(fit.lrt, rel=1e-6)


@pytest.mark.parametrize(("strength", "beta"), [(1, 5.0), (10, 0.3), (100, -0.001)])
def test_very_strong_instruments_and_steep_slopes_without_a_background(strength, beta):
    random = np.random.default_rng(0)
    x = strength * (6 + random.exponential(3, 100))
    effects = {"beta_exposure": random.normal(x), "beta_outcome": random.normal(beta * x)}
    table = pd.DataFrame(effects).assign(se_exposure=1.0, se_outcome=1.0, ld_score=1.0)
    fit, ivw = mr.apss(table, selection="clumped"), mr.ivw(table)
    assert fit.status == "ok"
    assert fit.beta == pytest.approx(beta, abs=4 * ivw.se)
    assert np.diff(fit.ci) > 0.8 * np.diff(ivw.ci)
    # At z-scores near 1,000 the prior expects far larger direct effects, and the interval is wider.
    if strength <= 10:
        assert np.diff(fit.ci) == pytest.approx(np.diff(ivw.ci), rel=0.5)


def test_the_default_follows_the_selection():
    def is_robust(**options):
        return mr.apss.spec.problem(TABLE, BACKGROUND, **options).static["robust"]

    assert is_robust()
    assert not is_robust(selection="threshold")
    assert is_robust(selection="threshold", robust=True)
    with pytest.raises(mr.InputError, match="robust must be"):
        is_robust(robust="yes")


def test_r_f_moves_the_effect_and_not_the_likelihood(fit):
    moved = restate(fit, 0.3).solve()
    assert moved.loglik == pytest.approx(fit.loglik, abs=1e-6)
    assert moved.beta == pytest.approx(fit.beta - 0.3 / np.sqrt(0.91) * np.sqrt(fit.tau2 / fit.sigma2))
    assert moved.ci[0] < moved.beta < moved.ci[1]
    lost = mr.sensitivity(fit, [0.0, 0.5]).r_f_lost
    assert restate(fit, lost).solve().pvalue == pytest.approx(0.05, abs=1e-4)


def test_influence_equals_differences_of_refits(fit):
    slopes = mr.influence(fit)
    row = int(slopes.to_frame()["per_se_outcome"].abs().argmax())
    step = 1e-3 * SE * (np.arange(len(TABLE)) == row)
    for trait in ("exposure", "outcome"):
        after, before = (
            mr.apss(TABLE.assign(**{f"beta_{trait}": TABLE[f"beta_{trait}"] + s}), BACKGROUND).beta
            for s in (step, -step)
        )
        assert slopes.to_frame()[f"d_{trait}"].iloc[row] == pytest.approx(
            (after - before) / (2e-3 * SE), rel=1e-2
        )
    change = 1e-10 * (1 - np.eye(2))
    after, before = (mr.apss(TABLE, replace(BACKGROUND, omega=OMEGA + s)).beta for s in (change, -change))
    assert slopes.assumptions["omega_12"] == pytest.approx((after - before) / 2e-10, rel=1e-2)


@pytest.mark.parametrize("solver", ["em", "lbfgs"])
def test_the_other_solvers_reach_the_same_maximum(fit, solver):
    hypothesis = RobustHypothesis(*map(np.array, (True, False, False, False, 0.0)))
    found = launch(solvers.SOLVERS[solver], sample_of(TABLE, BACKGROUND), hypothesis, fit.maximum.point + 0.3)
    assert found.converged
    np.testing.assert_allclose(found.point, fit.maximum.point, atol=1e-3)


def test_the_posterior_agrees_with_the_profile(fit):
    distributions = pytest.importorskip("numpyro.distributions")
    result = mr.posterior(fit, chains=1, draws=2000, warmup=200)
    np.testing.assert_allclose(np.quantile(result.draws["beta"], [0.025, 0.975]), fit.ci, atol=0.3 * fit.se)
    assert np.median(result.draws["second_slope"]) == pytest.approx(fit.second_slope, abs=0.03)
    with pytest.raises(mr.InputError, match="robust=False"):
        mr.posterior(fit, priors={"pi": distributions.Uniform(0, 1)})


def test_real_pairs(shared):
    folder = shared / "reference" / "known_pairs"
    effects, pairs = (pd.read_csv(folder / name, sep="\t") for name in ("effects.tsv.gz", "pairs.tsv"))

    def table(exposure, outcome):
        x, y = (effects[f"beta_{trait}"] / effects[f"se_{trait}"] for trait in (exposure, outcome))
        rows = pd.DataFrame({"beta_exposure": x, "beta_outcome": y})[x.abs() >= stats.norm.isf(2.5e-8)]
        return rows.dropna().assign(se_exposure=1.0, se_outcome=1.0, ld_score=1.0)

    tables = list(map(table, pairs["exposure"], pairs["outcome"]))
    fits = mr.fit_many(tables, selection="threshold", threshold=5e-8, robust=True)
    rejected = (fits["pvalue"] < 0.05).groupby(pairs["truth"]).sum()
    assert rejected["none"] <= 3
    assert rejected["effect"] >= 11


def test_bmi_on_diabetes_stays_significant(shared):
    folder = shared / "reference" / "apss"
    given = json.loads((folder / "expected.json").read_text())
    background = mr.Background(given["omega"], given["c"], threshold=given["threshold"], selection="clumped")
    fit = mr.apss(pd.read_csv(folder / "bmi_t2d.tsv", sep="\t"), background)
    assert fit.pvalue < 1e-6
    assert fit.second_slope < 0 < fit.beta
