"""The vectorised special functions and the compact expansion, against SciPy and JAX's own derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import erfcx

from mrjax.kernels.numerics import expansion, special
from mrjax.runtime.launcher import launch


def test_the_hazard_equals_scipys_everywhere():
    x = np.concatenate([np.linspace(0, 30, 3001), np.geomspace(1e-100, 1e100, 1001)])
    np.testing.assert_allclose(launch(special.hazard, x), 1 / (np.sqrt(np.pi) * erfcx(x)), rtol=5e-14)


def test_the_logarithm_equals_numpys_everywhere():
    near_one = 1 + np.geomspace(1e-16, 0.5, 500) * [[1], [-1]]
    x = np.concatenate([np.geomspace(1e-307, 1e308, 5000), *near_one, [0, 1, -1, np.inf, -np.inf, np.nan]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(launch(special.log, x), np.log(x), rtol=1e-15)


def test_an_expansion_along_pairs_equals_the_hessian(x64):
    def compact(at):
        a, b, c = at
        return expansion.softplus(a * b) * expansion.reciprocal(c) + expansion.log(a) * expansion.sqrt(b + c)

    def plain(at):
        a, b, c = at
        return jax.nn.softplus(a * b) / c + jnp.log(a) * jnp.sqrt(b + c)

    point = jnp.array([0.7, -0.4, 1.9])
    value, gradient, curvatures = jax.jit(lambda point: expansion.along_pairs(compact, point))(point)
    wanted = jax.jit(lambda point: (plain(point), jax.grad(plain)(point), jax.hessian(plain)(point)))(point)
    for found, expected in zip((value, gradient, expansion.hessian_from(curvatures, 3)), wanted, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)
