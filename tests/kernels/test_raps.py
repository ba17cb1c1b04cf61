import json

import jax
import numpy as np
import pytest
from scipy import optimize

from mrjax.columns import EFFECTS
from mrjax.kernels import raps
from mrjax.kernels.base import Effects
from mrjax.kernels.numerics.robust import named_loss
from mrjax.kernels.raps.prior import Prior
from mrjax.simulate.weak_instruments import weak_instruments
from mrjax.status import Status


def effects(size=64, **scenario):
    return Effects(*weak_instruments(size, **scenario)[list(EFFECTS)].to_numpy().T, np.ones(size))


def all_roots(data, loss):
    """The general form's solutions by brute force, with SciPy's root finder."""
    x, s, y, u, _ = data

    def tau2(beta):
        def excess(tau2):
            v = u**2 + (beta * s) ** 2 + np.asarray(tau2)[..., None]
            t = (y - beta * x) / np.sqrt(v)
            return np.sum((t * loss.psi(t) - loss.delta) / v, axis=-1)

        grid = np.append(0, np.max((y - beta * x) ** 2) / loss.delta * 2.0 ** np.arange(-30, 1))
        positive = np.flatnonzero(excess(grid) > 0)
        return optimize.brentq(excess, *grid[positive[-1] :][:2], xtol=1e-18) if len(positive) else 0

    def score(beta):
        o = u**2 + tau2(beta)
        v = o + (beta * s) ** 2
        return np.sum((x * o + beta * y * s**2) * loss.psi((y - beta * x) / np.sqrt(v)) / v**1.5)

    grid = 2 * np.tan(np.linspace(-1.55, 1.55, 120))
    values = np.array([score(beta) for beta in grid])
    falls = np.flatnonzero((values[:-1] > 0) & (values[1:] < 0))
    found = [optimize.brentq(score, grid[index], grid[index + 1]) for index in falls]
    return [beta for beta in found if abs(score(beta)) < 1e-6]  # Tukey's score has jumps too


def messy(size, seed):
    """Outliers, and errors that differ many times over."""
    data = effects(size, mean_f=10, outliers=0.1, tau=0.004 * (seed % 3), seed=seed)
    unit = np.random.default_rng(seed).lognormal(0, 0.8, size)
    return Effects(*(unit * column for column in data[:4]), data.weight)


@pytest.mark.parametrize("loss", ["l2", "huber", "tukey"])
def test_the_solution_matches_brute_force(loss, x64):
    for seed in range(8):
        fit, roots = raps.fit(messy(64, seed), loss=loss), all_roots(messy(64, seed), named_loss(loss))
        assert fit.beta == pytest.approx(min(roots, key=lambda beta: abs(beta - 0.4)), abs=1e-7)


@pytest.mark.parametrize(("loss", "seed"), [("huber", 41), ("huber", 48), ("tukey", 48), ("tukey", 55)])
def test_spurious_roots_are_counted_but_not_chosen(loss, seed, x64):
    data = messy(8, seed)
    padded = Effects(*(np.resize(column, 64) for column in data[:4]), (np.arange(64) < 8).astype(float))
    fit, roots = raps.fit(padded, loss=loss), all_roots(data, named_loss(loss))
    assert (fit.n_roots, fit.status) == (len(roots), Status.SEVERAL_ROOTS)
    assert fit.beta == pytest.approx(min(roots, key=lambda beta: abs(beta - 0.4)), abs=1e-7)


def test_weights_count_variants_under_vmap(x64):
    data = effects(mean_f=20)
    draws = np.random.default_rng(0).integers(64, size=(3, 64))
    counts = np.array([np.bincount(rows, minlength=64) for rows in draws], float)
    weighted = jax.jit(jax.vmap(lambda weight: raps.fit(data._replace(weight=weight))))(counts)
    for lane, rows in enumerate(draws):
        repeated = raps.fit(Effects(*(column[rows] for column in data)))
        np.testing.assert_allclose([part[lane] for part in weighted[:4]], repeated[:4], rtol=1e-8)


def test_implicit_derivatives_match_finite_differences(x64):
    def estimates(data, overlap):
        fit = raps.fit(data, overlap)
        return jax.numpy.stack([fit.beta, fit.se, fit.tau2])

    jacobian = jax.jit(jax.jacrev(estimates, (0, 1)))
    for data, dispersed in (
        (effects(tau=0.01), True),
        (effects(tau=0)._replace(se_y=np.full(64, 0.02)), False),
    ):
        assert (raps.fit(data, 0.2).tau2 > 0) == dispersed
        direction = np.random.default_rng(1).normal(size=(5, 64)) * np.array(data)
        ahead, behind = (
            estimates(Effects(*(np.array(data) + step * direction)), 0.2 + step) for step in (1e-6, -1e-6)
        )
        by_data, by_overlap = jacobian(data, 0.2)
        slope = np.einsum("cej,cj->e", np.array(by_data), direction) + by_overlap
        np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5)


def test_float32_is_refused():
    with pytest.raises(TypeError, match="float64"):
        raps.fit(effects())


def test_posterior_means_match_the_r_package(shared, x64):
    expected = json.loads((shared / "reference/raps/expected.json").read_text())
    for case in expected["cases"].values():
        prior, wanted = case["prior"], case["prior"]["posterior_mean"]
        fixed = Prior(prior["weight"][0], np.square(prior["sd"]), 0.0)
        found = fixed.shrink(np.array(wanted["z"]), wanted["noise_sd"] ** 2)
        reach = expected["tolerance"]["posterior_mean_absolute"]
        np.testing.assert_allclose(found, [wanted["value"], wanted["derivative"]], atol=reach, rtol=0)
