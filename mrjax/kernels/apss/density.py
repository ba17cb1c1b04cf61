"""The published MR-APSS likelihood in the paper's own parameters, for other models to build on."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mrjax.kernels.apss.likelihood import Mixture, gain, prepare
from mrjax.kernels.apss.selection import Selection
from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64


def log_likelihood(
    data: Effects,
    ld_score: PerVariant,
    omega: Float[Array, "2 2"],
    c: Float[Array, "2 2"],
    selection: Selection,
    *,
    beta: Scalar,
    pi: Scalar,
    sigma2: Scalar,
    tau2: Scalar,
    r_f: Scalar | float = 0.0,
) -> Scalar:
    """The log-likelihood of selected instruments, which JAX can differentiate in every argument.

    The first five arguments are those of ``fit``, and the parameters are named as in an ``ApssResult``. At
    the fitted values it is the result's ``loglik``.
    """
    require_float64(data)
    # The product turns NumPy arrays into JAX's, even where ``vmap`` has wrapped them.
    data, ld_score = jax.tree.map(lambda column: jnp.multiply(column, 1.0), (data, ld_score))
    sample, coupling = prepare(data, ld_score, omega, c, selection), r_f * jnp.sqrt(sigma2 * tau2)
    xx = sigma2 / sample.unit_x**2
    xy = (beta * sigma2 + coupling) / (sample.unit_x * sample.unit_y)
    yy = (beta**2 * sigma2 + 2 * beta * coupling + tau2) / sample.unit_y**2
    return gain(sample, Mixture(pi, xx, xy, yy)) + sample.baseline
