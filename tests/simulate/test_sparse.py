"""Sparse genomes on a panel's LD, and the chain from them to each method's input."""

import numpy as np
import pytest
from scipy import sparse

import mrjax as mr
from mrjax.gwas.io.genotypes import unpack
from mrjax.gwas.reference.ldsc import background_of
from mrjax.kernels.reference.ldsc_model import NUMPY, in_blocks, solve
from mrjax.simulate.population import KEEP, RUN, Population
from mrjax.simulate.reference import ar1_dosages, ar1_parameters
from mrjax.simulate.sparse import SparseGenome, draw_z_scores
from mrjax.workflows.genomes import draw_pairs
from simulations import sparse_calibration


@pytest.fixture(scope="module")
def small():
    """A population of one chromosome that stands twice, and that chromosome's LD matrix by its definition."""
    random = np.random.default_rng(0)
    dosage = ar1_dosages(*ar1_parameters(4, random), 60, random)[: 6 * RUN]
    run = np.arange(len(dosage)) // RUN
    ld = np.corrcoef(dosage) * KEEP ** np.abs(run - run[:, None])
    return Population.of_dosages([(dosage, 1000 * np.arange(len(dosage)))], 2 * len(dosage)), ld


@pytest.fixture(scope="module")
def population(genome):
    return Population.of_panel(genome.panel, 80_000)


def test_signals_ld_scores_noise_and_the_panel_have_the_stated_ld(small):
    people, ld = small
    np.testing.assert_allclose(people.ld_score, np.sum(ld**2, axis=1), rtol=1e-4)
    effects = sparse.random_array((3, people.n_variants), density=0.02, dtype=np.float32, rng=0).tocsr()
    z = people.z_scores(effects, np.random.default_rng(1).spawn(1000))
    np.testing.assert_allclose(z[:3].reshape(6, -1), effects.toarray().reshape(6, -1) @ ld, atol=1e-4)
    noise = z[3:].reshape(-1, len(ld))
    assert np.abs(noise.T @ noise / len(noise) - ld).max() < 5.5 * np.sqrt(2 / len(noise))
    panel = np.corrcoef(unpack(people.genotypes)[:, :503])
    assert np.std(panel - ld) < 1.2 / np.sqrt(503)


def test_a_genome_does_not_depend_on_the_others_drawn_with_it(population):
    genome = SparseGenome(beta=0.1, factor_share=0.2, factor_n_causal=300)
    (alone,) = draw_z_scores(population, [genome], [1])
    _, together = draw_z_scores(population, [SparseGenome(n_causal=(50, 60)), genome], [1])
    np.testing.assert_allclose(alone, together, atol=1e-4)


def test_the_regression_is_that_of_all_variants_and_finds_the_truth(population):
    genome = SparseGenome(beta=0.5, n=(20_000, 20_000), n_causal=(40_000, 40_000))
    (pair,), m = draw_pairs(population, [genome], [0]), population.n_variants
    z, ld_score = pair.z.astype(float), np.tile(population.ld_score, population.copies)
    variants, edges = in_blocks(np, z, np.full(z.shape, 20_000.0), ld_score, (z**2 < 80).all(axis=0))
    exact, found = background_of(solve(NUMPY, variants, edges, m), m), pair.regression
    errors = np.sqrt(np.diag(exact.cov))

    def numbers(omega, c):
        return np.concatenate([np.asarray(matrix)[np.triu_indices(2)] for matrix in (omega, c)])

    assert (np.abs(numbers(found.omega, found.c) - numbers(exact.omega, exact.c)) < 0.05 * errors).all()
    truth = numbers(np.array([[0.2, 0.1], [0.1, 0.25]]) / m, 1.04**2 * np.array([[1, 0.15], [0.15, 1]]))
    assert (np.abs(numbers(found.omega, found.c) - truth) < 3.5 * errors).all()


def test_a_study_of_a_shared_factor_misleads_ivw_and_not_the_default(genome):
    numbers = {
        "n_causal_exposure": 1500,
        "n_causal_outcome": 1500,
        "factor_n_causal": 400,
        "n_variants": 80_000,
    }
    sizes = {"n_exposure": 30_000, "n_outcome": 100_000}
    scenario = {"model": "sparse", "panel": genome.panel, "factor_share": 0.25, **numbers, **sizes}
    summary = mr.study(scenario, ["apss", "ivw", "raps"], replicates=8).summary.set_index("method")
    assert not summary["unfitted"].any()
    assert summary.loc["apss", "type1_error"] <= 0.25 < 0.7 < summary.loc["ivw", "type1_error"]


def test_a_scenario_needs_a_panel_and_stable_effects(genome, tmp_path):
    with pytest.raises(mr.InputError, match="no PLINK panel"):
        mr.study({"model": "sparse", "panel": tmp_path / "absent"}, "ivw")
    with pytest.raises(mr.InputError, match="beta times reverse"):
        mr.study({"model": "sparse", "panel": genome.panel, "beta": 2, "reverse": 0.5}, "ivw")


def test_the_calibration_script(genome):
    table = sparse_calibration.main(str(genome.panel), 2, "ivw", "none-100k,0.08-100k", n_variants=80_000)
    assert np.diff(table["beta"]).item() == pytest.approx(0.08, abs=0.02)
