from dataclasses import replace

import numpy as np
import pytest
from bed_reader import open_bed, to_bed
from scipy import integrate, optimize, stats

import mrjax as mr
from mrjax.gwas.reference.clump import Linkage
from mrjax.gwas.reference.ld_scores import read_ld_scores
from mrjax.gwas.reference.panel import Panel
from mrjax.simulate.genome import Genome
from mrjax.simulate.regions import LENGTH, LdRegion
from mrjax.workflows.calibration import loci_of_copies, simulate_chain
from mrjax.workflows.pair.instruments.learning import Clumping, learn_selection, panel_regions

CLUMPING = Clumping(z_threshold=4.0556, z_limit=300**0.5)


@pytest.fixture(scope="module")
def regions():
    random = np.random.default_rng(0)
    return [LdRegion.ar1(random) for _ in range(8)]


@pytest.fixture(scope="module")
def analysis(genome):
    return mr.analyse(*genome, methods="apss")


def plain_loglik(table, background, beta, sigma2, tau2, odds):
    """The learned model from its definition, with adaptive quadrature."""
    learned, omega, c, total = background.learned, background.omega, background.c, 0
    foreground = np.array([[sigma2, beta * sigma2], [beta * sigma2, beta**2 * sigma2 + tau2]])
    for row in table.itertuples():
        se, x, ld = np.array([row.se_exposure, row.se_outcome]), row.beta_exposure, row.ld_score
        log_ld = np.log(np.clip(ld, *learned.ld_range))

        def log_z(z):
            return np.log(np.clip(z, *learned.z_range) / learned.z_range[0])

        def chance(z, log_ld=log_ld):
            return np.exp(learned.chance @ np.kron([log_z(z), (1 + log_z(z)) ** -4], [1, log_ld]))

        pull = learned.shortfall @ [1, log_ld, log_z(abs(x) / se[0])] * np.sign(x) * ld / se[0]
        density = mass = 0
        for weight, extra in ((1, 0), (odds * ld, foreground)):
            (xx, xy), (_, yy) = ld * omega + c * np.outer(se, se) + extra
            mean = xy / xx * x - pull * (omega[0, 1] - xy / xx * omega[0, 0])
            given_x = stats.norm.pdf(row.beta_outcome, mean, np.sqrt(yy - xy**2 / xx))
            density += weight * stats.norm.pdf(x, 0, xx**0.5) * given_x * chance(abs(x) / se[0])
            spread = xx / se[0] ** 2
            area = integrate.quad(
                lambda z, v=spread: chance(z) * np.exp(-z * z / 2 / v),
                learned.z_threshold,
                learned.z_limit,
                points=learned.z_range[1:],
            )
            mass += 2 * weight * area[0] / np.sqrt(2 * np.pi * spread)
        total += np.log(density / mass)
    return total


def test_the_fit_maximises_the_model_as_defined(analysis):
    table, background = analysis.instruments[::4], analysis.background
    fit = mr.apss(table, background, robust=False)

    def height(log_odds, beta=fit.beta, sigma2=fit.sigma2):
        return plain_loglik(table, background, beta, sigma2, fit.tau2, np.exp(log_odds))

    best = optimize.minimize_scalar(lambda value: -height(value), bounds=(-9, 3), options={"xatol": 1e-2})
    assert fit.learned
    assert -best.fun == pytest.approx(fit.loglik, abs=2e-3)
    for step in (-0.1, 0.1):
        assert (
            height(best.x, beta=fit.beta + step * fit.se)
            < -best.fun
            > height(best.x, sigma2=fit.sigma2 * (1 + step))
        )


def test_the_backgrounds_uncertainty_adds_its_delta_method_variance(analysis):
    table, background = analysis.instruments, analysis.background
    # The jackknife is exaggerated, and of one direction, so that two refits give J·W·Jᵀ.
    direction = np.array([2e-8, -3e-8, 1e-8, 0.1, -0.2, 0.1])

    def moved(step, cov):
        omega, c = step * direction.reshape(2, 3)[:, [[0, 1], [1, 2]]]
        return mr.apss(
            table,
            replace(background, omega=background.omega + omega, c=background.c + c, cov=cov),
            robust=False,
        )

    known, wide = moved(0, np.zeros((6, 6))), moved(0, np.outer(direction, direction))
    slope = (moved(1e-2, np.zeros((6, 6))).beta - moved(-1e-2, np.zeros((6, 6))).beta) / 2e-2
    se = np.diff(known.ci)[0] / 3.92
    assert (known.widening, wide.beta) == (1, known.beta)
    assert wide.widening**2 - 1 == pytest.approx((slope / se) ** 2, rel=0.1)
    assert wide.lrt == pytest.approx(known.lrt / wide.widening**2)
    assert np.diff(wide.ci) == pytest.approx(wide.widening * np.diff(known.ci), rel=0.02)


def test_what_is_learned_depends_on_the_seed_and_not_on_the_outcome(genome, analysis):
    outcome = mr.read_gwas(genome.outcome)
    fewer = replace(outcome, variants=outcome.variants[::2])
    again, reseeded = (
        mr.analyse(genome.exposure, fewer, *genome[2:], methods="apss", seed=seed) for seed in (0, 1)
    )
    np.testing.assert_equal(again.background.learned, analysis.background.learned)
    assert reseeded.background.learned.shortfall.tolist() != again.background.learned.shortfall.tolist()


def test_a_learned_background_refuses_other_instruments(analysis):
    with pytest.raises(mr.InputError, match="was learned for"):
        mr.apss(analysis.instruments.eval("beta_exposure = beta_exposure / 2"), analysis.background)


def test_em_fits_a_learned_selection(analysis):
    em, newton = (
        mr.apss(analysis.instruments, analysis.background, robust=False, solver=name)
        for name in ("em", "newton")
    )
    assert (em.status, em.beta, em.lrt) == (
        newton.status,
        pytest.approx(newton.beta, abs=1e-6),
        pytest.approx(newton.lrt),
    )


def test_unlinked_variants_fall_back_to_the_plain_threshold(regions, analysis):
    apart = LdRegion(
        np.eye(LENGTH, dtype=np.float32),
        regions[0].genotypes,
        2_000_000 * np.arange(LENGTH),
        regions[0].ld_score,
    )
    assert learn_selection([apart], 0.1, 1.0, CLUMPING, seed=0) is None
    plain = replace(analysis.background, learned=None, kappa=0, cov=None)
    assert mr.apss(analysis.instruments, plain, robust=False).loglik == analysis["apss_threshold"].loglik


def test_any_threshold_is_learned(regions):
    assert (
        learn_selection(regions[:1], 0.1, 1.0, replace(CLUMPING, z_threshold=0.0), seed=0).z_range[0] == 0.5
    )


def test_a_panel_between_the_sampled_regions_warns_and_takes_the_first_power(genome, tmp_path):
    # The runs start every 1,251 variants and are 800 long, so this panel lies in a gap.
    with open_bed(f"{genome.panel}1.bed") as bed:
        gap = {
            name: values[810:1240] for name, values in bed.properties.items() if len(values) == bed.sid_count
        }
        to_bed(tmp_path / "gap.bed", bed.read(np.s_[:, 810:1240]), gap)
    with pytest.warns(mr.FitWarning) as caught:
        result = mr.analyse(
            *genome[:3], tmp_path / "gap", methods="apss", options={"apss": {"threshold": 0.5, "r2": 0.01}}
        )
    said = " ".join(str(warning.message) for warning in caught)
    assert "covers too little" in said and "candidates are in the panel" in said
    assert (result.background.learned, result.background.kappa) == (None, None)


def test_a_background_without_heritability_can_be_learned(regions):
    learned = learn_selection(regions[:2], 0.0, 1.0, CLUMPING, seed=0)
    assert learned.shortfall.tolist() == [0, 0, 0]
    assert learned.z_range[0] < 3 < learned.z_threshold


def test_the_simulated_chain_counts_a_locus_once_as_a_run_does(regions):
    # Four copies of one variant: the second within the window of the first, and the third beyond it.
    position = np.array([0, 1000, 3_000_000, 30_000_000])
    region = LdRegion(np.ones((4, 4)), regions[0].genotypes[[0] * 4], position, np.ones(4))
    strength = np.array([[9.0, 8, 7, 6], [30, 8, 0, 6], [0, 0, 7, 0]])
    chosen, clumped = loci_of_copies(region, strength, strength > 20, Clumping(4, 20))
    assert chosen.astype(int).tolist() == [[1, 0, 0, 1], [0, 0, 0, 1], [0, 0, 1, 0]]
    assert clumped.astype(int).tolist() == [[1, 1, 1, 1], [0, 0, 0, 1], [0, 0, 1, 0]]


def test_the_published_model_fails_after_clumping_and_the_learned_one_does_not(regions):
    null = Genome(0, 500_000, (700_000, 700_000), (0.2, 0.2), 0.5, (1.15, 0.15, 1.15), 0.002, 60)
    fits = simulate_chain(null, regions, replicates=100, models=["threshold", "learned"], pool_genomes=8)
    rejected = (fits["pvalue"] < 0.05).groupby(fits["model"]).mean()
    assert rejected["learned"] < 0.12 < 0.25 < rejected["threshold"]


def test_bmi_on_diabetes_with_a_selection_learned_from_real_ld(shared):
    folder = shared / "reference"
    scores = read_ld_scores(folder / "ldsc/real/eur_w_ld_chr").variants.query("chrom == 22")
    linkage = Linkage(scores, Panel.find(folder / "ldsc/real/22"))
    runs = np.array_split(np.flatnonzero(linkage.site >= 0), 8)
    table, published = (
        mr.read_instruments(folder / "apss/bmi_t2d.tsv"),
        mr.Background.read(folder / "apss/expected.json"),
    )
    n = np.median(table["se_exposure"] ** -2)
    clumping = Clumping(4.0556, (n / 1000) ** 0.5)
    learned = learn_selection(
        panel_regions(linkage, runs), n * published.omega[0, 0], published.c[0, 0], clumping, 0
    )
    fit = mr.apss(table, replace(published, learned=learned), robust=False)
    # The published models give 0.210 to 0.217, with standard errors of 0.03.
    assert (fit.status, fit.beta) == ("ok", pytest.approx(0.214, abs=0.03))
