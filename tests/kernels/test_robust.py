import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from mrjax.kernels.numerics.robust import named_loss


@pytest.mark.parametrize(
    ("name", "k"),
    [("l2", None), ("huber", None), ("tukey", None), ("huber", 0.3), ("tukey", 1.5), ("tukey", 40)],
)
def test_moments_match_adaptive_quadrature(name, k):
    loss = named_loss(name, k)

    def mean(function):
        pieces = (0, min(loss.k, 20)), (min(loss.k, 20), 20)
        parts = [
            integrate.quad(lambda z: function(np.float64(z)) * stats.norm.pdf(z), *ends) for ends in pieces
        ]
        return 2 * sum(part[0] for part in parts)

    def slope(z):
        a = (z / loss.k) ** 2 if name == "tukey" else 0
        return (z < loss.k) * (1 - a) * (1 - 5 * a)

    delta, mean_rho = mean(lambda z: z * loss.psi(z)), mean(loss.rho)
    assert loss[2:] == pytest.approx(
        [
            delta,
            mean(lambda z: loss.psi(z) ** 2),
            mean(lambda z: (z * loss.psi(z) - delta) ** 2),
            mean(lambda z: z**2 * slope(z)),
            mean_rho,
            mean(lambda z: (loss.rho(z) - mean_rho) ** 2),
        ],
        abs=1e-9,
    )


@pytest.mark.parametrize("name", ["l2", "huber", "tukey"])
def test_psi_is_the_slope_of_rho_and_the_weight_their_ratio(name, x64):
    loss, t = named_loss(name), jnp.arange(-16, 17) / 2
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(loss.rho)))(t), loss.psi(t), atol=1e-12)
    np.testing.assert_allclose(loss.weight(t) * t, loss.psi(t), atol=1e-12)
    assert loss.weight(t)[16] == 1
