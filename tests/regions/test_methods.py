import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import mrjax as mr
from mrjax.kernels.base import Effects
from mrjax.kernels.region import kriging
from mrjax.kernels.region import susie as susie_kernel
from mrjax.kernels.region.components import with_leading
from mrjax.kernels.region.ld import LowRank
from mrjax.methods.region.coloc import hypotheses
from mrjax.methods.region.verdict import signal_slopes
from mrjax.simulate.reference import ar1_dosages

HYPOTHESES = ["h0", "h1", "h2", "h3", "h4"]


def dosages(seed, count=60, people=200):
    values = ar1_dosages(np.array([0.93]), np.array([0.3]), people, np.random.default_rng(seed))[:count]
    values = values - values.mean(axis=1, keepdims=True)
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def simulated(seed=0, causal=(15, 45), sizes=(14, -9)):
    """A region in which the exposure has an effect of 0.2, and its LD."""
    factor, random = dosages(seed), np.random.default_rng(seed)
    ld = factor @ factor.T
    mean, noise = ld[:, list(causal)] @ sizes, random.standard_normal((2, 200)) @ factor.T
    table = pd.DataFrame({"snp": [f"rs{row + 100}" for row in range(len(ld))], "eaf_exposure": 0.3})
    table = table.assign(beta_exposure=0.01 * (mean + noise[0]), se_exposure=0.01, n_exposure=24_000)
    table = table.assign(beta_outcome=0.002 * mean + 0.003 * noise[1], se_outcome=0.003, n_outcome=260_000)
    return table, pd.DataFrame(ld, table["snp"].to_numpy(), table["snp"].to_numpy())


def test_the_numbers_of_r(reference):
    name, _, table, panel, expected = reference
    ld = mr.ld_matrix(table, panel)
    for trait in ("exposure", "outcome"):
        found, wanted = mr.susie(table, ld, trait=trait), expected[f"susie_{trait}"]
        assert sorted(map(sorted, found.sets)) == sorted(map(sorted, wanted["sets"]))
        assert found.pip[list(wanted["top_pip"])].to_dict() == pytest.approx(wanted["top_pip"], abs=1e-3)
    pairs = mr.coloc(table, ld, binary=(False, name == "distinct")).to_frame()
    assert pairs.loc[0, HYPOTHESES].tolist() == pytest.approx([*expected["coloc_abf"].values()][1:], abs=1e-6)
    by_hits = pairs[1:].set_index(["hit_exposure", "hit_outcome"])[HYPOTHESES]
    assert len(by_hits) == len(expected["coloc_susie"])
    for first, second, *values in (row.values() for row in expected["coloc_susie"]):
        assert by_hits.loc[first, second].tolist() == pytest.approx(values, abs=1e-3)
    if name != "large":  # Its program would take longer to compile than the others together.
        assert abs(mr.pcgmm(table, ld=ld).beta - expected["pcgmm"]["beta"]) < expected["pcgmm"]["se"]


def test_the_hypotheses_are_sums_over_pairs_of_variants():
    first, second = np.random.default_rng(0).normal(0, 3, (2, 7))
    first[2] = second[2] = 900  # Here S1·S2 − S12 would cancel.
    distinct = [first[i] + second[j] for i, j in itertools.permutations(range(7), 2)]
    expected = [0, *map(special.logsumexp, (first, second, distinct, first + second))]
    found = hypotheses(first, second)
    assert found[[0, 1, 2, 4]] == pytest.approx(np.array(expected)[[0, 1, 2, 4]])
    assert found[3] < found[4] - 700
    first[2] = second[2] = 60
    distinct = [first[i] + second[j] for i, j in itertools.permutations(range(7), 2)]
    assert hypotheses(first, second)[3] == pytest.approx(special.logsumexp(distinct))


def test_one_effect_has_the_prior_variance_of_greatest_likelihood():
    table, ld = simulated(causal=[30], sizes=[4.5])
    z = (table["beta_exposure"] / 0.01).to_numpy()

    def evidence(variance):
        return stats.norm.logpdf(z, scale=np.sqrt(1 + variance)) - stats.norm.logpdf(z)

    best = optimize.minimize_scalar(lambda v: -special.logsumexp(evidence(v)), bounds=(1, 200)).x
    found = mr.susie(z, ld.to_numpy(), max_signals=1)
    np.testing.assert_allclose(found.pip, special.softmax(evidence(best)), atol=1e-5)


def test_pcgmm_against_the_criterion_with_full_matrices():
    table, ld = simulated()
    table["beta_outcome"] += 0.02 * ld.to_numpy()[30]
    x, y, ld = table["beta_exposure"].to_numpy(), table["beta_outcome"].to_numpy(), ld.to_numpy()
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(ld * np.abs(np.outer(x, x))))
    vectors = vectors[:, : 1 + np.searchsorted(np.cumsum(values**2), 0.99 * np.sum(values**2))]
    gram = vectors.T @ ld @ vectors

    def criterion(beta, overdispersion):
        residual = np.linalg.solve(gram, vectors.T @ (y - beta * x))
        variance = np.linalg.inv(gram) * (0.003**2 + (0.01 * beta) ** 2) + overdispersion * np.eye(len(gram))
        return residual @ np.linalg.solve(variance, residual)

    for robust in (False, True):
        fit = mr.pcgmm(table, ld=ld, robust=robust)
        best = optimize.minimize_scalar(criterion, bounds=(-1, 1), args=(fit.overdispersion,))
        assert (fit.components, fit.beta) == (len(gram), pytest.approx(best.x, abs=1e-5))
        assert best.fun == pytest.approx(len(gram) - 1 if robust else fit.q)
    assert fit.overdispersion > 0


def test_pcgmm_covers_the_truth():
    fits = [mr.pcgmm(table, ld=ld) for table, ld in map(simulated, range(200))]
    assert 0.92 <= np.mean([fit.ci[0] < 0.2 < fit.ci[1] for fit in fits]) < 1


@pytest.mark.parametrize("decay", [0.8, 0.97, 0.999])
def test_leading_components_by_each_route(decay, x64):
    random = np.random.default_rng(0)
    vectors, values = np.linalg.qr(random.normal(size=(300, 300)))[0], decay ** np.arange(300)
    kept = vectors[:, : 1 + np.searchsorted(np.cumsum(values**2), 0.99 * np.sum(values**2))]
    found = projection(vectors * values @ vectors.T, random.normal(size=300))
    np.testing.assert_allclose(found, kept @ kept.T, atol=1e-5)


@jax.jit
def projection(matrix, start):
    return with_leading(matrix, start, 0.99, lambda vectors: vectors @ vectors.T)


def test_nothing_changes_with_allele_coding_or_row_order():
    table, ld = simulated()
    random = np.random.default_rng(1)
    signs, order = random.choice([-1, 1], len(table)), random.permutation(len(table))
    other = table.assign(**{name: table[name] * signs for name in ("beta_exposure", "beta_outcome")})
    other, other_ld = other.iloc[order], ld * np.outer(signs, signs)
    assert mr.pcgmm(other, ld=other_ld).to_dict() == pytest.approx(mr.pcgmm(table, ld=ld).to_dict())
    pd.testing.assert_frame_equal(mr.coloc(other, other_ld).to_frame(), mr.coloc(table, ld).to_frame())
    first, second = (mr.susie(*own, trait="exposure") for own in ((table, ld), (other, other_ld)))
    assert list(map(set, first.sets)) == list(map(set, second.sets))
    assert "rs115" in first.sets[0] and "rs145" in first.sets[1]


def test_a_flipped_allele_is_found_and_makes_no_signal():
    table, ld = simulated(causal=[30], sizes=[20])
    table.loc[32, "beta_exposure"] *= -1
    with pytest.warns(mr.FitWarning, match="flipped: rs132"):
        found = mr.susie(table, ld, trait="exposure")
    assert found.flipped == ["rs132"] and found.sets == [["rs130"]]


def test_the_error_of_a_panel_makes_no_signals():
    counts = {None: [], 200: []}
    for seed, panel_size in itertools.product(range(10), counts):
        table, other = simulated(seed, causal=[30], sizes=[60])[0], dosages(seed + 100)
        counts[panel_size].append(
            len(mr.susie(table, other @ other.T, trait="exposure", panel_size=panel_size).sets)
        )
    assert counts[200] == [1] * 10 and np.mean(counts[None]) > 2


def test_kernels_batch(x64):
    factors = np.array([dosages(seed) for seed in range(3)])
    z, weight = 12 * np.einsum("bij,bj->bi", factors, factors[:, 20]), np.ones(60)

    def both(z, factor):
        fit = susie_kernel.fit(z, weight, LowRank(factor), 0.0, effects=2)
        wrong = kriging.check(z.at[21].multiply(-1)[None], weight, LowRank(factor)).contradicts
        return fit.log_bayes_factors[0].argmax(), wrong

    hits, wrong = jax.jit(jax.vmap(both))(z, factors)
    assert hits.tolist() == [20] * 3 and np.nonzero(wrong)[1].tolist() == [21] * 3


def test_slopes_hold_the_other_signals_fixed():
    factor = dosages(0)
    ld, ones = factor @ factor.T, np.ones(60)
    effects = Effects(ld[:, [10, 20]] @ [9, 7], ones, ld[:, [10, 20, 30]] @ [4.5, 3.5, 8], ones, ones)
    agreeing, pulled = (signal_slopes(effects, ld, [10, 20], direct) for direct in ([30], []))
    assert (
        agreeing.beta == pytest.approx([0.5, 0.5], abs=1e-4) and agreeing.pvalue > 0.99 > 0.2 > pulled.pvalue
    )


def test_coloc_takes_any_units():
    table, _ = simulated()
    expected = mr.coloc(table).to_frame()
    scaled = table.assign(beta_outcome=40 * table["beta_outcome"], se_outcome=40 * table["se_outcome"])
    pd.testing.assert_frame_equal(mr.coloc(scaled).to_frame(), expected)
    curve = mr.coloc(table).sensitivity()
    assert curve["h4"].is_monotonic_increasing and np.allclose(curve.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table, ld: mr.susie(table, ld), "two traits"),
        (lambda table, ld: mr.susie(table, ld.to_numpy()[1:, 1:], trait="outcome"), "60 by 60"),
        (lambda table, ld: mr.susie(table, np.triu(ld), trait="outcome"), "symmetric"),
        (lambda table, ld: mr.susie(table, ld, trait="outcome", coverage=95), "coverage"),
        (lambda table, ld: mr.susie(np.ones(20_001), ld), "at most 20,000"),
        (lambda table, ld: mr.susie([1, np.nan], np.eye(2)), "finite"),
        (lambda table, ld: mr.coloc(table.drop(columns="n_outcome")), "units of the outcome"),
        (lambda table, ld: mr.coloc(table[:1]), "one variant"),
        (lambda table, ld: mr.coloc(table, p12=2), "p12"),
        (lambda table, ld: mr.pcgmm(table, ld=ld, share=99), "share"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mr.InputError, match=message):
        call(*simulated())
