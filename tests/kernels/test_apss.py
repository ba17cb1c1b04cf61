from functools import partial
from itertools import product

import jax
import numpy as np
import pytest

import mrjax as mr
from mrjax.kernels import apss
from mrjax.kernels.apss import coordinates, likelihood, solvers
from mrjax.kernels.base import Effects
from mrjax.methods.instruments import Instruments
from tests.apss_models import BACKGROUNDS, LEARNED, TABLE
from tests.apss_oracle import hard_table

SELECTION = apss.Selection(4.0556, False)


def arguments(seed, lengths=(20, 60)):
    table, background = hard_table(seed, lengths)
    instruments = Instruments(table, "apss", 4)
    return instruments.effects(), instruments.pad(table["ld_score"], 1), background.omega, background.c


def test_written_derivatives_equal_automatic_ones(x64):
    @jax.jit
    def both(arrays, selection, hypothesis, point):
        sample = likelihood.prepare(*arrays, selection)
        gain = lambda point: likelihood.gain(sample, coordinates.mixture_at(point, hypothesis))  # noqa: E731
        automatic = gain(point), jax.jacfwd(gain)(point), jax.jacfwd(jax.jacfwd(gain))(point)
        return coordinates.objective(point, sample, hypothesis), automatic

    selections = [SELECTION, apss.Selection(4.0, True), apss.Selection(0.0, False)]
    for seed, (selection, r_f, free) in enumerate(product(selections, [0.0, -0.4], [True, False])):
        hypothesis = coordinates.Hypothesis(free, False, 0.5, r_f)
        written, automatic = both(arguments(seed), selection, hypothesis, np.array([-1.2, 1.1, 0.5, 0.9]))
        moving = np.ix_(*[[0, 1, 2, 3] if free else [0, 1, 3]] * 2)
        np.testing.assert_allclose(written.value, automatic[0], rtol=1e-9)
        np.testing.assert_allclose(written.gradient, automatic[1], rtol=1e-9)
        np.testing.assert_allclose(written.hessian[moving], automatic[2][moving], rtol=1e-9)


def test_written_slopes_in_the_background_equal_automatic_ones(x64):
    mixture = likelihood.Mixture(0.3, 2.0, 0.5, 1.5)

    @jax.jit
    def both(data, ld_score, omega, c, selection):
        def sample(omega, c):
            return likelihood.prepare(data, ld_score, omega, c, selection)

        automatic = jax.grad(lambda *model: likelihood.gain(sample(*model), mixture), (0, 1))(omega, c)
        return likelihood.background_slopes(sample(omega, c), mixture)[0], automatic

    written, automatic = both(*mr.apss.spec.problem(TABLE, BACKGROUNDS["learned"]).args[:5])
    np.testing.assert_allclose(written, np.array(automatic)[:, *np.triu_indices(2)].ravel(), rtol=1e-9)


def test_em_never_lowers_the_likelihood(x64):
    @jax.jit
    def trace(arrays, selection, hypothesis):
        sample = likelihood.prepare(*arrays, selection)

        def step(point, _):
            height = likelihood.gain(sample, coordinates.mixture_at(point, hypothesis))
            return solvers.em_step(sample, hypothesis, point), height

        start = coordinates.point_near(likelihood.Mixture(0.5, 3.0, -1.0, 2.0), hypothesis)
        return jax.lax.scan(step, start, length=200)[1]

    for seed in range(30):
        hypothesis = coordinates.Hypothesis(seed % 3 == 0, False, 0.3, [0.0, 0.0, 0.5, -0.5][seed % 4])
        heights = np.asarray(trace(arguments(seed), SELECTION._replace(clumped=seed > 14), hypothesis))
        assert np.diff(heights).min() > -1e-10
        assert heights[-1] > heights[0]

    learned = apss.Learned(*map(np.array, LEARNED))
    for seed in range(10):
        hypothesis = coordinates.Hypothesis(seed % 3 == 0, False, 0.3, [0.0, 0.5][seed % 2])
        heights = np.asarray(trace(arguments(seed), learned, hypothesis))
        assert np.diff(heights).min() > -1e-10
        assert heights[-1] > heights[0]


def test_vmap_and_any_padding_give_the_single_fits(x64):
    def longer(arrays):
        effects, ld_score, omega, c = arrays
        junk = partial(np.pad, pad_width=(0, 9), constant_values=7.0)
        return Effects(*map(junk, effects[:4]), np.pad(effects.weight, (0, 9))), junk(ld_score), omega, c

    tables = [arguments(seed) for seed in range(8)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *map(longer, tables))
    batch = jax.vmap(partial(apss.fit, selection=SELECTION))(*stacked)
    for lane, arrays in enumerate(tables):
        single = apss.fit(*arrays, SELECTION, 0.0, solver="newton", interval=True)
        assert batch.status[lane] == single.status
        np.testing.assert_allclose(
            [batch.loglik[lane], batch.lrt[lane]], [single.loglik, single.lrt], atol=1e-8
        )
        np.testing.assert_allclose(batch.ci[lane], single.ci, rtol=1e-6)


def test_float32_is_refused():
    with pytest.raises(TypeError, match="float64"):
        apss.fit(*arguments(0), SELECTION)
