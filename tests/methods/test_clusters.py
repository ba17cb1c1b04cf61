import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mrjax as mr
from mrjax.kernels.clusters import clubs as kernel
from mrjax.methods.clusters import replicates as clusters_replicates
from mrjax.simulate.margins import margins
from tests import clusters_oracle as oracle


def assert_same(fit, other, scale=1.0):
    columns = ["beta", "se", "ci_low", "ci_high", "bca_low", "bca_high"]
    np.testing.assert_allclose(fit.pairs[columns] * scale, other.pairs[columns], rtol=1e-9)
    np.testing.assert_allclose(fit.homogeneity, other.homogeneity)


def awkward(count, seed):
    """Repeated rows, repeated z-scores and a few strong SNPs that form tiny clubs, in rising order of z."""
    table = margins(count, invalid=0.3, seed=seed)
    table.iloc[:8, 1:5] = table.iloc[8:16, 1:5].to_numpy()
    table.iloc[16:20, 1:3] = table.iloc[20:24, 1:3].to_numpy()
    table.iloc[-3:, 1] *= 6
    table["z"] = table.beta_exposure / table.se_exposure
    return table.sort_values(["z", "beta_outcome"], ignore_index=True)


@pytest.mark.parametrize(("count", "seed"), [(66, 0), (120, 1)])
@pytest.mark.usefixtures("x64")
def test_equals_the_scipy_loop_on_the_same_resamples(count, seed):
    table, n_boot, rows = awkward(count, seed), 60, np.arange(count)
    z, x, y = table[["z", "beta_exposure", "beta_outcome"]].to_numpy().T
    fit = mr.late_clusters(table, n_boot=n_boot, n_null=0, seed=seed)

    clubs = oracle.select(z, y, rows)
    found = [fit.instruments[fit.instruments.club == club] for club in fit.clubs.club]
    assert [club.index.tolist() for club in found] == [sorted(club.members) for club in clubs]
    assert [club.index[club.kept].tolist() for club in found] == [sorted(club.kept) for club in clubs]
    assert len(fit.dropped) and fit.dropped.n_snps.sum() == count - sum(map(len, found))

    counts = np.asarray(kernel.resample(seed, np.arange(n_boot), count, count))
    samples = [np.repeat(rows, each) for each in counts]
    resampled = [oracle.select(z, y, sample) for sample in samples]
    left_out = [oracle.select(z, y, np.delete(rows, row)) for row in rows]
    estimate, bootstrap, jackknife = (
        np.array([oracle.estimates(z, x, y, clubs, each) for each in group]).T
        for group in ([clubs], resampled, left_out)
    )
    ours = pd.concat([fit.pairs, fit.plurality.to_frame()])
    np.testing.assert_allclose(ours.beta, estimate[:, 0], rtol=1e-10)
    np.testing.assert_allclose(ours.se, np.nanstd(bootstrap, axis=1, ddof=1), rtol=1e-9)
    intervals = list(map(oracle.bca, estimate[:, 0], bootstrap, jackknife))
    np.testing.assert_allclose(ours[["bca_low", "bca_high"]], intervals, rtol=1e-8)

    overlap = np.full((n_boot, len(clubs)), np.nan)
    for row, (sample, replicate) in enumerate(zip(samples, resampled, strict=True)):
        for column, match in enumerate(oracle.matches(z, clubs, replicate)):
            if (old := np.isin(sample, clubs[column].members)).any():
                new = np.isin(sample, [] if match is None else replicate[match].members)
                overlap[row, column] = (old & new).sum() / (old | new).sum()
    np.testing.assert_allclose(fit.clubs.stability, np.nanmean(overlap, axis=0))


@pytest.mark.usefixtures("x64")
def test_resamples_are_multinomial():
    counts = np.asarray(kernel.resample(0, np.arange(2000), 50, 64))
    assert (counts.sum(axis=1) == 50).all() and not counts[:, 50:].any()
    assert stats.chisquare(counts.sum(axis=0)[:50]).pvalue > 0.001
    assert counts[:, :50].var() == pytest.approx(0.98, abs=0.02)


def test_a_seed_fixes_the_answer_for_any_chunk_size_and_padding(monkeypatch):
    table = margins(150, invalid=0.2)
    fit = mr.late_clusters(table, n_boot=300, n_null=300)
    assert not np.allclose(fit.pairs.se, mr.late_clusters(table, n_boot=300, n_null=0, seed=1).pairs.se)
    monkeypatch.setattr(clusters_replicates, "_MAX_CHUNK_ROWS", 7)
    monkeypatch.setattr(clusters_replicates, "CLOSE_BUCKETS", (320,))
    assert_same(fit, mr.late_clusters(table, n_boot=300, n_null=300))


def test_rounded_input_follows_units_and_ignores_row_order():
    table = margins(180, seed=3).round(3)
    other = table.sample(frac=1, random_state=0)
    other[["beta_exposure", "se_exposure"]] *= 0.7
    other[["beta_outcome", "se_outcome"]] *= 2.1
    assert_same(mr.late_clusters(table), mr.late_clusters(other), scale=3)


def test_orienting_ignores_allele_coding():
    table = margins(150, seed=4)
    flip = np.random.default_rng(0).choice([-1, 1], 150)
    other = table.assign(beta_exposure=table.beta_exposure * flip, beta_outcome=table.beta_outcome * flip)
    fit = mr.late_clusters(table, orient=True)
    assert_same(fit, mr.late_clusters(other, orient=True))
    assert fit.clubs.z_min.min() > 0


@pytest.mark.parametrize(
    "z", [np.arange(1.0, 181), special.ndtri(np.arange(1, 181) / 181), np.full(180, 7.0)]
)
def test_regular_input_without_noise_gives_its_slope(z):
    table = pd.DataFrame({"beta_exposure": z, "se_exposure": 1.0, "beta_outcome": z / 2, "se_outcome": 1.0})
    fit = mr.late_clusters(table)
    assert fit.plurality.ci == pytest.approx((0.5, 0.5))
    np.testing.assert_allclose(fit.pairs[["beta", "ci_low", "ci_high"]], 0.5)


def test_recovers_margins_and_tells_them_from_one_effect():
    fit = mr.late_clusters(margins(190, (0.0, 0.8), seed=5))
    strength = fit.clubs.z_median.abs()
    assert fit.clubs.beta[strength < 7].median() == pytest.approx(0, abs=0.1)
    assert fit.clubs.beta[strength > 10].median() == pytest.approx(0.8, abs=0.1)
    assert fit.homogeneity.pvalue < 0.005
    pvalues = [
        mr.late_clusters(margins(190, seed=seed), n_boot=2, n_null=99).homogeneity.pvalue
        for seed in range(30)
    ]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_pvalues_agree_with_the_intervals_whatever_the_homogeneity_test():
    table = margins(190, (-0.1, 0.2), invalid=0.3, direct_mean=0.01, seed=8)
    fit = mr.late_clusters(table, n_boot=100, n_null=0)
    rows = pd.concat([fit.pairs, fit.clubs, fit.plurality.to_frame()])
    excludes_zero = (rows.ci_low > 0) | (rows.ci_high < 0)
    assert 0 < excludes_zero.mean() < 1
    assert (excludes_zero == (rows.pvalue < 0.05)).all()
    np.testing.assert_allclose(rows.ci_high - rows.ci_low, 2 * 1.959964 * rows.se + rows.bias.abs())
    assert mr.late_clusters(table, n_boot=100, n_null=50).plurality.ci == fit.plurality.ci


@pytest.mark.parametrize(
    ("effect", "options"), [(1.0, {}), (0.0, {"invalid": 0.4, "direct_mean": 0.008, "direct_sd": 0.002})]
)
def test_the_simulated_bias_is_the_real_one(effect, options):
    tables = [margins(190, (effect,), seed=seed, **options) for seed in range(30)]
    fits = pd.DataFrame(
        [mr.late_clusters(table, n_boot=100, n_null=0).plurality.to_dict() for table in tables]
    )
    error = fits.beta - effect
    assert abs(error.mean()) > 5 * error.sem()
    assert fits.bias.mean() == pytest.approx(error.mean(), rel=0.35)
    assert ((fits.ci_low <= effect) & (effect <= fits.ci_high)).mean() >= 0.85


def test_a_large_table_gets_a_grouped_jackknife(monkeypatch):
    table = margins(190, seed=6)
    full = mr.late_clusters(table, n_null=0)
    monkeypatch.setattr(clusters_replicates, "_FULL_JACKKNIFE", 100)
    monkeypatch.setattr(clusters_replicates, "_JACKKNIFE_GROUPS", 40)
    grouped = mr.late_clusters(table, n_null=0)
    assert grouped.plurality.se == full.plurality.se
    assert 0 < abs(grouped.plurality.bca_low - full.plurality.bca_low) < full.plurality.se


def test_q_and_the_comparison_are_those_of_the_regressions():
    table = margins(190, invalid=0.2, seed=7)
    fit = mr.late_clusters(table, n_boot=20, n_null=0)
    kept = [mr.ivw(group) for _, group in fit.plurality.instruments.groupby("club")]
    np.testing.assert_allclose(
        fit.clubs[["q", "q_pvalue"]], [[each.q, each.q_pvalue] for each in kept], atol=1e-9
    )
    unweighted = mr.ivw(table.assign(se_outcome=1.0))
    expected = [fit.plurality.beta, unweighted.beta, mr.ivw(table).beta, mr.egger(table).beta]
    assert fit.comparison.beta.tolist() == pytest.approx(expected)
    assert fit.cap_reached and "cap on clubs" in repr(fit)
    assert fit.clubs.cap_reached.tolist() == (fit.clubs.n_subgroups == 10).tolist()


@pytest.mark.parametrize("name", ["bmi_t2d", "bmi_sbp"])
def test_real_tables_give_the_clubs_of_scipy(comparators, name):
    table, _ = comparators(name)
    fit = mr.late_clusters(table)
    z = (table.beta_exposure / table.se_exposure).round(12).to_numpy()
    x, y = table.beta_exposure.to_numpy(), table.beta_outcome.to_numpy()
    clubs = oracle.select(z, y, np.arange(len(table)))
    assert [*fit.pairs.beta, fit.plurality.beta] == pytest.approx(oracle.estimates(z, x, y, clubs, clubs))
    assert np.isfinite(fit.pairs.to_numpy(float)).all()


def test_bad_input_names_its_cause():
    table = margins(100)
    for options, message in [
        ({"n_boot": 0}, "n_boot"),
        ({"max_clubs": 1}, "max_clubs"),
        ({"seed": -1}, "seed"),
    ]:
        with pytest.raises(mr.InputError, match=message):
            mr.late_clusters(table, **options)
    with pytest.raises(mr.InputError, match="up to 500,000"):
        mr.late_clusters(table.iloc[np.zeros(500_001, int), 1:5])
    with pytest.raises(mr.InputError, match="affect the exposure"):
        mr.late_clusters(table.assign(beta_exposure=0.0))
