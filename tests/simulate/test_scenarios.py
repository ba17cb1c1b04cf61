import jax
import numpy as np
import pytest
from scipy import stats

import mrjax as mr
from mrjax.runtime.launcher import launch
from mrjax.simulate.instruments import selected_instruments
from mrjax.simulate.margins import margins
from mrjax.simulate.scenarios import Pleiotropic, Polygenic, Selected, SharedFactor, Weak
from mrjax.simulate.weak_instruments import weak_instruments

COUNT = 20_000
BACKGROUND = mr.Background(1.5e-7 * np.array([[1, 0.5], [0.5, 1]]), [[1.2, 0.1], [0.1, 1]])


def drawn(scenario):
    return launch(lambda seed: scenario.draw(jax.random.key(seed)), 0)


@pytest.mark.parametrize(
    ("scenario", "table"),
    [
        (
            Weak(n_variants=COUNT, beta=0.4, outliers=0.1, overlap=0.3),
            lambda: weak_instruments(COUNT, outliers=0.1, overlap=0.3),
        ),
        (
            Pleiotropic(n_variants=COUNT, beta=0.3, direct_mean=0.01),
            lambda: margins(COUNT, invalid=0.3, direct_mean=0.01),
        ),
        (
            Selected(n_variants=COUNT, beta=0.2, r_g=0.5, c1=1.2, c12=0.1),
            lambda: selected_instruments(COUNT, BACKGROUND, beta=0.2),
        ),
    ],
)
def test_the_device_draws_what_numpy_draws(scenario, table):
    ours, theirs = drawn(scenario), table().drop(columns="snp")
    assert set(ours) == set(theirs)
    for columns in (ours, theirs):
        columns["ratio"] = columns["beta_outcome"] / columns["beta_exposure"]
    for name, values in ours.items():
        assert stats.ks_2samp(1.0 * values, 1.0 * theirs[name], method="asymp").pvalue > 1e-3, name


@pytest.mark.parametrize(
    ("scenario", "genetic"),
    [
        (
            Polygenic(
                beta=0.5, r_g=0.4, share=0.1, ratio=5, direct_ratio=2, c1=1.2, c12=0.3, n_variants=400_000
            ),
            (0.5 + 0.25, 0.2 + 0.5 * 0.25, 0.5 + 0.1 + 0.25 * 0.25),
        ),
        (
            SharedFactor(beta=0.2, q=0.5, eta=0.6, share_exposure=0.2, c1=1.2, c12=0.3, n_variants=400_000),
            (0.25, 0.25 * 0.5, 0.25 + 0.25 * (0.2**2 + 0.8**2) / 2),
        ),
    ],
)
def test_a_genome_has_the_heritabilities_and_intercepts_asked_for(scenario, genetic):
    genome = drawn(scenario)
    x, y = (genome[name] * 20_000**0.5 for name in ("beta_exposure", "beta_outcome"))
    assert genome["ld_score"].mean() == pytest.approx(3, abs=0.01)
    for product, slope, intercept in zip((x * x, x * y, y * y), genetic, (1.2, 0.3, 1), strict=True):
        assert abs(np.mean(product - 0.05 * genome["ld_score"] * slope) - intercept) < 4 * stats.sem(product)
        line = stats.linregress(0.05 * genome["ld_score"], product)
        assert abs(line.slope - slope) < 4 * line.stderr
