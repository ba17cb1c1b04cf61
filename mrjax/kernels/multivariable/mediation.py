"""Total and direct effects from one set of estimating equations, so that their covariance is known.

Each equation is IVW's, with two changes. A variant instruments a trait through g(x̂), which rises from 0 at
the threshold of selection to x̂ a little beyond it. And as E[g(x̂)·(ŷ − y)] = cov(x̂, ŷ)·E[g′(x̂)] for normal
errors (Stein's lemma), that much is taken off each product. No variant that could have failed the selection
then counts, and the equations hold on average despite weak instruments, overlap and the winner's curse.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mrjax.kernels.base import Scalar, require_float64
from mrjax.kernels.multivariable.strength import conditional_f, unless_weak
from mrjax.kernels.multivariable.traits import Traits
from mrjax.status import Status

# g reaches x̂ this many standard errors beyond the threshold.
_RAMP = 2.0


class Fit(NamedTuple):
    """The exposure's total effect on each mediator and on the outcome, then each one's direct effect.

    ``df`` is each estimate's effective number of variants, for Student's t.
    """

    beta: Float[Array, "effects"]
    cov: Float[Array, "effects effects"]
    df: Float[Array, "effects"]
    conditional_f: Float[Array, "exposures"]
    status: Int[Array, ""]


def _solve(moments: Float[Array, "exposures traits"]) -> Array:
    return jnp.append(moments[0, 1:] / moments[0, 0], jnp.linalg.solve(moments[:, :-1], moments[:, -1]))


@jax.jit
def fit(data: Traits, least_z: Scalar) -> Fit:
    """The effects, with their jackknife covariance. The first trait is the exposure, and mediators follow."""
    require_float64(data)
    x, se_x, precision = data.effect[:-1], data.se[:-1], data.weight / data.se[-1] ** 2
    z = jnp.abs(x) / se_x
    ramp = jnp.clip((z - least_z) / _RAMP, 0, 1)
    g, g_slope = ramp * x, ramp + jnp.where((ramp > 0) & (ramp < 1), z / _RAMP, 0)
    noise = (g_slope * se_x)[:, None] * data.correlation[:-1, :, None] * data.se
    terms = precision * (g[:, None] * data.effect - noise)
    moments = terms.sum(axis=-1)
    beta = _solve(moments)

    used = data.weight * (ramp > 0).any(axis=0)
    shifts = used[:, None] * (jax.vmap(_solve, -1)(moments[..., None] - terms) - beta)
    cov = shifts.T @ shifts * (used.sum() - 1) / used.sum()
    # Satterthwaite's degrees of freedom, from each variant's share of an estimate's variance.
    shares = precision * jnp.vstack([jnp.tile(g[0], (len(x), 1)), jnp.linalg.solve(moments[:, :-1], g)]) ** 2
    df = jnp.minimum(shares.sum(axis=1) ** 2 / jnp.sum(shares**2, axis=1), used.sum() - len(x))

    strength = conditional_f(data._replace(weight=used))
    regular = jnp.isfinite(cov).all() & (strength > 1e-6).all()
    void = jnp.where(regular, 0, jnp.nan)
    status = unless_weak(jnp.where(regular, Status.OK, Status.SINGULAR), strength)
    return Fit(beta + void, cov + void, df, strength, status)
