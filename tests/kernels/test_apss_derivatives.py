"""Implicit derivatives of the fit, against closed forms and finite differences of whole refits."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mrjax as mr
from mrjax.kernels import apss
from mrjax.runtime.launcher import _compiler_options, launch
from mrjax.status import word
from tests.apss_models import BACKGROUNDS, TABLE
from tests.apss_oracle import THRESHOLD, hard_table


def numbers(fit):
    return jnp.array([fit.beta, fit.se, *fit.ci, fit.pvalue, fit.lrt, fit.loglik, fit.widening])


def moved(move, data, ld_score, omega, c, selection, r_f, cov):
    """The arguments after a move in r_f, the six numbers of the background, and each trait's effects."""
    change = move[1:7].reshape(2, 3)[:, np.array([[0, 1], [1, 2]])]
    pattern = np.cos(np.arange(len(ld_score)) ** 2)
    x, y = data.x + move[7] * pattern * data.se_x, data.y + move[8] * pattern * data.se_y
    omega = omega + 1e-7 * change[0]
    return data._replace(x=x, y=y), ld_score, omega, c + change[1], selection, r_f + move[0], cov


def jacobian(*args, mode):
    def outputs(move):
        fit = apss.fit(*moved(move, *args))
        return numbers(fit), fit

    return mode(outputs, has_aux=True)(jnp.zeros(9))


# Optimising these two programs would take longer than all their runs.
quickly = partial(jax.jit, compiler_options=_compiler_options() | {"xla_backend_optimization_level": 0})
forward = quickly(partial(jacobian, mode=jax.jacfwd))
reverse_batch = quickly(jax.vmap(partial(jacobian, mode=jax.jacrev)))


def differences(args, step=3e-4):
    def refit(move):
        return np.asarray(numbers(launch(apss.fit, *moved(move, *args), solver="newton", interval=True)))

    return np.column_stack([(refit(move) - refit(-move)) / (2 * step) for move in step * np.eye(9)])


def arguments(table, background, r_f):
    args = mr.apss.spec.problem(table, background, robust=False, r_f=r_f).args
    return (*args[:5], np.float64(r_f), *args[6:])


def assert_close(slopes, expected):
    """To a thousandth of each output's largest slope."""
    scale = np.abs(expected).max(axis=1, keepdims=True) + 1e-300
    np.testing.assert_allclose(slopes / scale, expected / scale, atol=1e-3)


def reverse(problems):
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *problems)
    return jax.tree.map(np.asarray, reverse_batch(*stacked))


def test_reverse_mode_under_vmap_with_the_published_selection(x64):
    values = [0.0, 0.3, -0.5, 0.9]
    problems = [arguments(TABLE, BACKGROUNDS["published"], r_f) for r_f in values]
    slopes, fits = reverse(problems)
    closed = -np.sqrt(fits.tau2 / fits.sigma2) / (1 - np.square(values))
    np.testing.assert_allclose(slopes[:, 0, 0], closed, rtol=1e-9)
    for lane, args in enumerate(problems):
        assert_close(slopes[lane], differences(args))


@pytest.mark.parametrize("r_f", [0.0, -0.4])
def test_forward_mode_with_a_learned_selection(x64, r_f):
    args = arguments(TABLE, BACKGROUNDS["learned"], r_f)
    slopes, fit = jax.tree.map(np.asarray, forward(*args))
    assert slopes[0, 0] == pytest.approx(-np.sqrt(fit.tau2 / fit.sigma2) / (1 - r_f**2), rel=1e-9)
    assert fit.widening > 1
    assert_close(slopes, differences(args))


def test_fits_on_a_boundary_have_the_right_derivatives(x64):
    seen = set()
    for first in range(0, 24, 4):
        problems = []
        for seed in range(first, first + 4):
            table, known = hard_table(seed, (8, 20, 60))
            background = mr.Background(known.omega, known.c, threshold=THRESHOLD, selection="threshold")
            problems.append(arguments(table, background, 0.3 * (seed % 2)))
        slopes, fits = reverse(problems)
        for lane in np.flatnonzero(np.isfinite(fits.beta)):
            assert np.isfinite(slopes[lane]).all(), first + lane
            if (status := word(fits.status[lane])) not in seen:
                seen.add(status)
                with np.errstate(invalid="ignore"):
                    assert_close(slopes[lane, :1], differences(problems[lane])[:1])
    assert seen == {"ok", "no_pleiotropy", "all_foreground", "no_foreground"}
