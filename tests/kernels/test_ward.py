import jax
import numpy as np
import pytest
from scipy import special

from mrjax.kernels.clusters import ward
from tests import clusters_oracle as oracle

LENGTH, GROUPS, CAP = 1536, 4, 7
cluster = jax.jit(ward.cluster, static_argnums=(1, 2))


def sizes(rows):
    """The sizes of the clusters in each group of each row."""
    values, group = np.zeros((len(rows), LENGTH)), np.full((len(rows), LENGTH), GROUPS)
    for number, row in enumerate(rows):
        count = sum(map(len, row))
        values[number, :count] = np.concatenate(row)
        group[number, :count] = np.repeat(range(GROUPS), list(map(len, row)))
    edges = cluster(np.sort(ward.sort_keys(group, ward.on_grid(values))), GROUPS, CAP).edges
    return [[each[each > 0].tolist() for each in row] for row in np.diff(edges)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("x64")
def test_equals_scipy_across_blocks_of_the_queue(seed):
    rng = np.random.default_rng(seed)
    rows = [
        [rng.normal(size=1000), rng.choice(rng.normal(size=90), 400), np.array([]), rng.normal(size=3)],
        [np.ones(5), rng.standard_cauchy(700), rng.choice([1.0, 2.0], 9), 1e3 + rng.random(600)],
        [special.ndtri(rng.uniform(0.4, 0.6) + np.arange(1200) / 4000), *rng.normal(size=(2, 8)), np.ones(1)],
        [rng.normal(rng.choice([0, 50, 100], 300)), -rng.exponential(size=900), np.array([]), np.array([])],
    ]
    expected = [[[len(part) for part in oracle.ward(group, CAP)] for group in row] for row in rows]
    assert sizes(rows) == expected


@pytest.mark.usefixtures("x64")
def test_ties_follow_the_golden_ratio_rule():
    rng = np.random.default_rng(0)
    samples = [np.arange(300.0) * 0.1, np.arange(64.0), *np.sort(rng.normal(size=(2, 500)).round(2))]
    for values, found in zip(samples, sizes([[values, [], [], []] for values in samples]), strict=True):
        gaps = np.flatnonzero(np.diff(values, prepend=-np.inf, append=np.inf))
        while len(gaps) - 1 > len(found[0]):
            n = np.diff(gaps)
            cost = n[:-1] * n[1:] / (n[:-1] + n[1:]) * np.diff(np.add.reduceat(values, gaps[:-1]) / n) ** 2
            tied = gaps[1:-1][np.isclose(cost, cost.min(), rtol=1e-9, atol=0)]
            gaps = gaps[gaps != tied[np.argmin(tied * (1 + 5**0.5) / 2 % 1)]]
        assert found[0] == np.diff(gaps).tolist()
