import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

from mrjax.kernels.numerics import newton


def valley(point):
    return -jnp.sum(100 * (point[1:] - point[:-1] ** 2) ** 2 + (1 - point[:-1]) ** 2)


@jax.jit
def climb(start, box):
    return newton.maximise(
        lambda p: newton.Taylor(valley(p), jax.grad(valley)(p), jax.hessian(valley)(p)), start, box
    )


def test_agrees_with_scipy_in_random_boxes(x64):
    random = np.random.default_rng(0)
    for _ in range(25):
        lower = random.uniform(0, 1.2, 3)
        upper = lower + random.choice([0, 0.3, 3], 3)
        found = climb(random.uniform(0, 2, 3), newton.Box(lower, upper))
        bounds, options = list(zip(lower, upper, strict=True)), {"ftol": 1e-15, "gtol": 1e-10}
        best = optimize.minimize(
            optimize.rosen, lower, jac=optimize.rosen_der, bounds=bounds, options=options
        )
        assert found.converged
        np.testing.assert_allclose(found.taylor.value, -best.fun, atol=1e-8)


def test_a_saddle_is_not_called_a_maximum(x64):
    def saddle(point):
        return newton.Taylor(
            point[0] ** 2 - point[1] ** 2, 2 * point * jnp.array([1, -1]), jnp.diag(jnp.array([2.0, -2]))
        )

    assert not newton.maximise(saddle, jnp.zeros(2), newton.Box(-jnp.ones(2), jnp.ones(2))).converged
