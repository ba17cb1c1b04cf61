"""Posterior densities over the estimators' own kernels, and one chain of NUTS. Needs NumPyro.

Each target is a density on plain vectors, centred on the fit and of about unit spread.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, biject_to
from numpyro.infer.hmc import hmc

from mrjax.kernels import raps
from mrjax.kernels.apss import Learned, Selection
from mrjax.kernels.apss.likelihood import Mixture, gain, prepare
from mrjax.kernels.apss.robust import parameters as robust
from mrjax.kernels.apss.robust import sample as robust_sample
from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64
from mrjax.kernels.numerics.newton import Vector
from mrjax.kernels.numerics.robust import Loss

Values = dict[str, Array]
Priors = dict[str, Distribution]


def _within(prior: Distribution, coordinate: Scalar) -> tuple[Scalar, Scalar]:
    """A value in the prior's support, and the log of the map's slope."""
    transform = biject_to(prior.support)
    value = transform(coordinate)
    return value, transform.log_abs_det_jacobian(coordinate, value)


class ApssTarget(NamedTuple):
    """MR-APSS. ``r_f`` is sampled if it has a prior, and the background if it has a ``spread``.

    The coordinates are the foreground's slope and spreads as at r_f = 0. The data fix those whatever r_f is,
    whereas β and r_f lie along a narrow, bent ridge.
    """

    priors: Priors
    data: Effects
    ld_score: PerVariant
    background: Float[Array, "6"]
    """(Ω₁₁, Ω₁₂, Ω₂₂, c₁, c₁₂, c₂)."""
    spread: Float[Array, "6 6"] | None
    """A square root of their covariance."""
    selection: Selection | Learned
    threshold_power: Scalar
    """The threshold grows as this power of c₁."""
    r_f: Scalar
    centre: Float[Array, "3"]
    """The slope, σ and the spread about the slope."""
    step: Scalar

    @property
    def size(self) -> int:
        return 4 + ("r_f" in self.priors) + 6 * (self.spread is not None)

    def evaluate(self, point: Vector) -> tuple[Scalar, Values]:
        """The log-likelihood plus the log Jacobian, and the parameters."""
        slope = self.centre[0] + self.step * point[0]
        sigma, rest = self.centre[1:] * jnp.exp(point[1:3])
        share, jacobian = _within(self.priors["pi"], point[3])
        r_f, background, selection = self.r_f, self.background, self.selection
        extra: Values = {}
        if "r_f" in self.priors:
            r_f, more = _within(self.priors["r_f"], point[4])
            extra["r_f"], jacobian = r_f, jacobian + more
        if self.spread is not None:
            background = extra["background"] = background + self.spread @ point[-6:]
            jacobian -= point[-6:] @ point[-6:] / 2
            growth = (background[3] / self.background[3]) ** self.threshold_power
            selection = selection._replace(z_threshold=growth * selection.z_threshold)
        tau = rest / jnp.sqrt(1 - r_f**2)

        omega, c = background.reshape(2, 3)[:, jnp.array([[0, 1], [1, 2]])]
        sample = prepare(self.data, self.ld_score, omega, c, selection)
        x, y = sigma / sample.unit_x, slope * sigma / sample.unit_y
        mixture = Mixture(share, x * x, x * y, y * y + (rest / sample.unit_y) ** 2)
        values = {"beta": slope - r_f * tau / sigma, "pi": share, "sigma": sigma, "tau": tau} | extra
        return gain(sample, mixture) + sample.baseline + jacobian + jnp.log(sigma * tau), values


class RobustTarget(NamedTuple):
    """MR-APSS's robust model, with as many pathways as the fit found and with the fit's own weak priors.

    The coordinates are the fit's, whitened by its Hessian. They are mirrored at their bounds.
    """

    priors: Priors
    sample: robust_sample.RobustSample
    r_f: Scalar
    centre: Vector
    step: Float[Array, "parameters sampled"]

    @property
    def size(self) -> int:
        return self.step.shape[1] + ("r_f" in self.priors)

    def evaluate(self, point: Vector) -> tuple[Scalar, Values]:
        sample, (count, sampled), r_f, jacobian = self.sample, self.step.shape, self.r_f, jnp.zeros(())
        values: Values = {}
        if "r_f" in self.priors:
            r_f, jacobian = _within(self.priors["r_f"], point[-1])
            values["r_f"] = r_f
        span = robust.UPPER - robust.LOWER
        inside = robust.UPPER - jnp.abs(
            (self.centre + self.step @ point[:sampled] - robust.LOWER) % (2 * span) - span
        )
        at, ratio = robust.Parameters(*inside), sample.unit_y / sample.unit_x
        (sigma2, tau2), second = robust.spreads(at), (count == sampled) * jax.nn.sigmoid(at.second_share)
        if count == sampled:
            values |= {"second_slope": ratio * jnp.sinh(at.second_slope), "second_share": second}
        main = {
            "beta": ratio * robust.effect(inside, r_f),
            "pi": jax.nn.sigmoid(at.foreground) * (1 - second),
            "sigma": jnp.sqrt(sigma2) * sample.unit_x,
            "tau": jnp.sqrt(tau2 / (1 - r_f**2)) * sample.unit_y,
        }
        density = robust.penalised_likelihood(inside, sample, robust.unrestricted(count == sampled))
        return density + sample.constant + jacobian, main | values


class RapsTarget(NamedTuple):
    """The robust profile likelihood, to a ``power`` that gives β the spread of its sandwich variance.

    τ is sampled if it has a prior. The term δ/2·log v makes the slope in τ² RAPS's equation for it. Dividing
    v by its value at the fitted τ² keeps that term from biasing β, whose slope there is RAPS's score.
    """

    priors: Priors
    model: raps.Model
    fitted_tau2: Scalar
    power: Scalar
    centre: Float[Array, "2"]
    step: Scalar

    @property
    def size(self) -> int:
        return len(self.priors)

    def evaluate(self, point: Vector) -> tuple[Scalar, Values]:
        values = {"beta": self.centre[0] + self.step * point[0]}
        tau2 = jacobian = jnp.zeros(())
        if "tau" in self.priors:
            values["tau"] = self.centre[1] * jnp.exp(point[1])
            tau2, jacobian = values["tau"] ** 2, point[1]
        loss, (error, variance) = self.model.settings.loss, self.model.residual(values["beta"])
        misfit = loss.rho(error * jax.lax.rsqrt(variance + tau2))
        misfit += loss.delta / 2 * jnp.log((variance + tau2) / (variance + self.fitted_tau2))
        return jacobian - self.power * (misfit @ self.model.data.weight), values


class CateTarget(NamedTuple):
    """CATE's regression of effects on loadings, with the loss to a ``power`` as for RAPS."""

    priors: Priors
    residual: Float[Array, "primary genes"]
    """At the fit, in standard errors."""
    basis: Float[Array, "factors genes"]
    """Orthonormal rows that span the loadings over the noise's standard deviations."""
    loss: Loss
    power: Float[Array, "primary"]
    centre: Float[Array, "primary factors"]
    step: Float[Array, "primary factors factors"]
    """The change in the confounding that goes with each row of ``basis``."""

    @property
    def size(self) -> int:
        return self.centre.size

    def evaluate(self, point: Vector) -> tuple[Scalar, Values]:
        move = point.reshape(self.centre.shape)
        misfit = self.loss.rho(self.residual - move @ self.basis).sum(axis=1)
        return -self.power @ misfit, {"confounding": self.centre + jnp.einsum("pi,pij->pj", move, self.step)}


Target = ApssTarget | RobustTarget | RapsTarget | CateTarget


def log_posterior(target: Target, point: Vector) -> Scalar:
    """The density of the coordinates, up to a constant."""
    density, values = target.evaluate(point)
    return density + sum(prior.log_prob(values[name]).sum() for name, prior in target.priors.items())


def chain(
    target: Target, seed: Array, acceptance: Scalar, *, warmup: int, draws: int
) -> tuple[Values, Values]:
    """One chain's draws and the sampler's statistics, under ArviZ's names. ``seed`` is two 32-bit words."""
    require_float64(target, acceptance)
    start_key, key = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"))
    begin, advance = hmc(lambda point: -log_posterior(target, point), algo="NUTS")
    start = jax.random.uniform(start_key, (target.size,), minval=-1)
    first = begin(start, warmup, dense_mass=True, target_accept_prob=acceptance, rng_key=key)

    def step(state: NamedTuple, _: None) -> tuple[NamedTuple, tuple[Values, Values]]:
        new = advance(state)
        statistics = {
            "diverging": new.diverging,
            "energy": new.energy,
            "lp": -new.potential_energy,
            "n_steps": new.num_steps,
            "acceptance_rate": new.accept_prob,
        }
        return new, (target.evaluate(new.z)[1], statistics)

    return jax.tree.map(lambda column: column[warmup:], jax.lax.scan(step, first, length=warmup + draws)[1])
