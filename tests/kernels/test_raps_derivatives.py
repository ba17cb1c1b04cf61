"""Implicit derivatives of the fit, against finite differences of whole refits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mrjax.kernels import raps
from mrjax.kernels.base import Effects
from mrjax.runtime.launcher import launch


def effects(tau):
    random = np.random.default_rng(0)
    truth, se_y = random.normal(0, 0.05, 64), random.uniform(0.01, 0.02, 64)
    y = random.normal(0.4 * truth, np.hypot(0.8 * se_y, tau))
    return Effects(random.normal(truth, 0.01), np.full(64, 0.01), y, se_y, 1.0 * (np.arange(64) < 60))


def numbers(move, data, settings):
    pattern = 0.01 * np.cos(np.arange(64) ** 2)
    data = data._replace(x=data.x + move[0] * pattern, y=data.y + move[1] * pattern)
    fit = raps.solve(data, settings._replace(overlap=settings.overlap + move[2]), shrinkage=False)
    return jnp.array([fit.beta, fit.se, fit.tau2])


def with_jacobian(*args):
    return jax.jacfwd(lambda *args: (numbers(*args),) * 2, has_aux=True)(*args)


@pytest.mark.parametrize("loss", ["l2", "huber", "tukey"])
@pytest.mark.parametrize("form", ["general", "profile"])
@pytest.mark.parametrize("tau", [0.0, 0.03])
def test_forward_mode_under_vmap(loss, form, tau):
    moves = np.vstack([np.zeros(3), 1e-4 * np.eye(3), -1e-4 * np.eye(3)])
    model = effects(tau), raps.settings(loss, None, True, False, form, 0.2)
    repeated = jax.tree.map(lambda leaf: np.stack([leaf] * len(moves)), model)
    slopes, values = launch(jax.vmap(with_jacobian), moves, *repeated)
    assert (values[0, 2] > 0) == (tau > 0)
    np.testing.assert_allclose(slopes[0], (values[1:4] - values[4:]).T / 2e-4, rtol=1e-3, atol=1e-9)
