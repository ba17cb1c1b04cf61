"""Where the robust model's climbs begin."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mrjax.kernels.apss.robust.likelihood import MAIN, WIDE_ODDS, XX, XY, YY, densities, summed_log
from mrjax.kernels.apss.robust.parameters import PRIOR_MEAN, Parameters, unexplained_variance
from mrjax.kernels.apss.robust.sample import RobustSample, sum_over_tiles
from mrjax.kernels.base import Scalar, materialise, sums
from mrjax.kernels.numerics.newton import Vector

# Second slopes are tried this many typical errors of a ratio away from the main one, at these shares.
_DISTANCES = np.array([0.6, 1.1, 1.9, 3.2, 5.5, 10.0])
_SHARES = np.array([0.03, 0.1, 0.3])
_REWEIGHTINGS = 20
_USUAL = Parameters(*PRIOR_MEAN)


def first_start(sample: RobustSample) -> Vector:
    """The priors' means, with the slope of least absolute deviations, weighted to the strong instruments."""
    x, y, weight = sample.x, sample.y, sample.weights.variants
    weight *= jnp.minimum(jnp.abs(x), 20) * jax.lax.rsqrt(sample.yy)

    def reweighted(_: int, slope: Array) -> Array:
        leverage = weight * x * jax.lax.rsqrt((y - slope * x) ** 2 + sample.yy)
        return jnp.divide(*sums([leverage * y, leverage * x + 1e-30]))

    slope = jax.lax.fori_loop(0, _REWEIGHTINGS, reweighted, jnp.zeros(()))
    changes = {"beta": slope, "foreground": 0.5, "outcome_background": unexplained_variance(sample)}
    return _USUAL._replace(**changes).vector()


def with_second_pathway(
    sample: RobustSample, point: Vector, classes: Array, slope: Scalar
) -> Float[Array, "2 parameters"]:
    """A fit of one pathway, turned to this ``slope``, with the best second on each side: the better first.

    The fit's tails have taken up whatever a second pathway would explain, so they are first cut back.
    """
    fitted, weight, size = Parameters(*point), sample.weights.variants, classes[MAIN, XX]
    at = fitted._replace(wide=jnp.minimum(fitted.wide, _USUAL.wide), direct=jnp.minimum(fitted.direct, -1.0))
    classes = classes.at[:, WIDE_ODDS].set(at.wide)
    direct = (classes[MAIN, YY] - fitted.beta**2 * size) * jnp.exp(at.direct - fitted.direct)

    def line(slope: Scalar) -> Array:
        return (
            classes[MAIN].at[:, XY].add((slope - fitted.beta) * size).at[:, YY].set(slope**2 * size + direct)
        )

    noise, signal = sums([weight * (sample.yy + sample.omega[2]), weight * jnp.minimum(sample.x**2, 400)])
    slopes = slope + jnp.sqrt(noise / signal) * np.concatenate([_DISTANCES, -_DISTANCES])

    def gains(second_slope: Array) -> Array:
        both = jnp.vstack([classes[:1], line(slope), line(second_slope)])

        def at_each_share(sample: RobustSample) -> Array:
            parts = densities(sample, both)
            background, *lines = parts.narrow + parts.wide
            first, second = lines[0] + lines[1], lines[2] + lines[3]
            mixed = background + first + _SHARES[:, None] * (second - first)
            return summed_log(sample.weights.variants, materialise(mixed), parts.log_scale)

        return sum_over_tiles(at_each_share, sample)

    heights = jax.lax.map(gains, slopes).reshape(2, -1)
    distance, share = jnp.divmod(heights.argmax(axis=1), len(_SHARES))
    chosen = (
        slopes.reshape(2, -1)[np.arange(2), distance],
        jnp.asarray(np.log(_SHARES / (1 - _SHARES)))[share],
    )

    def start(second_slope: Array, log_odds: Array) -> Vector:
        second = {"second_slope": jnp.arcsinh(second_slope), "second_share": log_odds}
        return at._replace(**second, second_large=0.0, second_direct=0.0).vector()

    starts = jax.vmap(start)(*chosen)
    return jnp.where(heights[0].max() >= heights[1].max(), starts, starts[::-1])


def exchanged(point: Vector) -> Vector:
    """The two pathways in each other's place. The bound on the second's share then applies."""
    at = Parameters(*point)
    return at._replace(
        beta=jnp.sinh(at.second_slope),
        large=at.large + at.second_large,
        direct=at.direct + at.second_direct,
        second_slope=jnp.arcsinh(at.beta),
        second_share=-at.second_share,
        second_large=-at.second_large,
        second_direct=-at.second_direct,
    ).vector()
