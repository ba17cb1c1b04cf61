"""The robust adjusted profile score (Zhao, Wang, Hemani, Bowden and Small 2020), with sample overlap.

With errors s and u, their correlation ρ and σ = ρ·s·u, the residual e = y − βx has variance
v = u² + τ² + β²s² − 2βσ and covariance −c = σ − βs² with x. So t = e/√v is independent of g = x + c·e/v,
the estimate of the instrument's true effect, and the estimating equations are

    Σ f·ψ(t)/√v = 0        Σ w·(t·ψ(t) − δ)/v = 0

where f is g or its posterior mean, and w is 1 in the general form and s² in the profile form.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from mrjax.errors import InputError
from mrjax.kernels.base import Effects, PerVariant, Scalar, require_float64, select, sums
from mrjax.kernels.numerics.robust import THRESHOLDS, Loss, named_loss
from mrjax.kernels.numerics.roots import crossing, largest_variance
from mrjax.kernels.raps.prior import Prior, fit_prior
from mrjax.options import require_choice
from mrjax.status import Status

# β is scanned at equal angles, and on either side of the ratios of a few of the strongest variants.
_GRID_POINTS, _STRONGEST = 128, 4
_SLOPES = np.tan(np.pi * np.linspace(-0.496, 0.496, _GRID_POINTS - 2 * _STRONGEST))
# Grid points are scanned in blocks of about this many terms, which bounds memory.
_BLOCK_TERMS = 1 << 15


class Fit(NamedTuple):
    """``prior`` is None without shrinkage. ``n_roots`` counts the solutions found."""

    beta: Scalar
    se: Scalar
    tau2: Scalar
    tau2_se: Scalar
    n_roots: Int[Array, ""]
    status: Int[Array, ""]
    prior: Prior | None


class Settings(NamedTuple):
    """The options that are data to the compiler, so changing them compiles nothing."""

    loss: Loss
    overlap: Scalar | float
    overdispersion: bool
    profile: bool


class Terms(NamedTuple):
    """Per variant: t, f, ∂f/∂g, v, c, and v times the variance of g."""

    residual: Array
    strength: Array
    strength_slope: Array
    variance: Array
    coupling: Array
    noise: Array


class Model(NamedTuple):
    """The equations for one table. β and τ² may be arrays; variants run along a new last axis."""

    data: Effects
    settings: Settings
    prior: Prior | None

    @property
    def covariance(self) -> PerVariant:
        return self.settings.overlap * self.data.se_x * self.data.se_y

    @property
    def dispersion_weight(self) -> PerVariant:
        return jnp.where(self.settings.profile, self.data.se_x**2, 1)

    def residual(self, beta: Array) -> tuple[Array, Array]:
        """e, and its variance without τ²."""
        (x, se_x, y, se_y, _), beta = self.data, beta[..., None]
        return y - beta * x, se_y**2 + (beta * se_x) ** 2 - 2 * beta * self.covariance

    def terms(self, beta: Array, tau2: Array) -> Terms:
        x, se_x, _, se_y, _ = self.data
        error, variance = self.residual(beta)
        variance += tau2[..., None]
        scale = jax.lax.rsqrt(variance)
        coupling = beta[..., None] * se_x**2 - self.covariance
        noise = se_x**2 * (se_y**2 + tau2[..., None]) - self.covariance**2
        strength, slope = x + coupling * error * scale**2, jnp.ones(())
        if self.prior is not None:
            shrunk, slope = self.prior.shrink(strength / se_x, noise * (scale / se_x) ** 2)
            strength = se_x * shrunk
        return Terms(error * scale, strength, slope, variance, coupling, noise)

    def pull(self, terms: Terms) -> Array:
        """Each variant's part in the equation for β."""
        return terms.strength * self.settings.loss.psi(terms.residual) * jax.lax.rsqrt(terms.variance)

    def score(self, beta: Array, tau2: Array) -> Array:
        """The equation for β."""
        return self.pull(self.terms(beta, tau2)) @ self.data.weight

    def excess_terms(self, error: Array, variance: Array) -> list[Array]:
        """Each variant's weighted part in the equation for τ², and in its expected slope."""
        loss, scale = self.settings.loss, jax.lax.rsqrt(variance)
        t = error * scale
        weight = self.data.weight * self.dispersion_weight * scale**2
        return [weight * (t * loss.psi(t) - loss.delta), weight * loss.delta * scale**2]

    def excess(self, error: Array, variance: Array) -> Array:
        """The equation for τ², scaled to be about the variance that is still missing."""
        return jnp.divide(*sums(self.excess_terms(error, variance)))

    def tau2(self, beta: Array, tolerance: float) -> Array:
        """The largest solution for τ² at each β, or 0."""
        error, variance = self.residual(beta)
        used = self.data.weight > 0
        upper = jnp.where(used & self.settings.overdispersion, error**2, 0).max(-1) / self.settings.loss.delta
        base = jnp.where(used, variance, jnp.inf).min(-1)
        return largest_variance(
            lambda tau2: self.excess(error, variance + tau2[..., None]), upper, base, tolerance
        )


def block_size(variants: int) -> int:
    """How many values of β to evaluate together: a power of two."""
    return min(_GRID_POINTS, 1 << max(_BLOCK_TERMS // variants, 1).bit_length() - 1)


def typical_ratio(data: Effects) -> Scalar:
    """The size of outcome effects relative to exposure effects: the unit in which β is searched for."""
    exposure = data.x**2 + data.se_x**2
    ratio = (data.y**2 + data.se_y**2) / jnp.where(exposure > 0, exposure, 1)
    weight = data.weight * (exposure > 0)
    return jnp.exp(jnp.divide(*sums([weight * jnp.log(ratio), weight])) / 2)


def _grid(data: Effects) -> Array:
    """Very strong variants make peaks of Tukey's likelihood that equal angles would step over."""
    ratio = typical_ratio(data)
    half_width = 2 * jnp.hypot(data.se_y, ratio * data.se_x) / jnp.abs(data.x)
    # In float64 top_k sorts everything.
    sharpness = jnp.where(data.weight > 0, ratio / half_width, 0).astype(jnp.float32)
    strongest = jnp.resize(jax.lax.top_k(sharpness, min(_STRONGEST, len(sharpness)))[1], (_STRONGEST,))
    sides = (data.y / data.x)[strongest] + jnp.array([[-1], [1]]) * half_width[strongest]
    return jnp.sort(
        jnp.append(ratio * _SLOPES, jnp.nan_to_num(sides).clip(ratio * _SLOPES[0], ratio * _SLOPES[-1]))
    )


class _Root(NamedTuple):
    misfit: Scalar
    beta: Scalar
    tau2: Scalar


def _search(model: Model) -> tuple[_Root, Int[Array, ""]]:
    """Scan the score for falls through 0, refine each, and keep the root of least misfit.

    Rises through 0 are minima of the likelihood.
    """
    weight, loss = model.data.weight, model.settings.loss
    grid = _grid(model.data)
    blocks = grid.reshape(-1, block_size(len(weight)))
    scores = jax.lax.map(lambda beta: model.score(beta, model.tau2(beta, 1e-4)), blocks).ravel()

    def profiled(beta: Scalar) -> tuple[Scalar, Scalar]:
        tau2 = model.tau2(beta, 1e-9)
        return sums(model.pull(model.terms(beta, tau2)) * weight), tau2

    def refine(state: tuple[Array, _Root, Array]) -> tuple[Array, _Root, Array]:
        pending, best, count = state
        index = jnp.argmax(pending)
        ends, values = (jax.lax.dynamic_slice_in_dim(array, index, 2) for array in (grid, scores))
        beta, tau2 = crossing(profiled, ends, values, 1e-10)
        terms = model.terms(beta, tau2)
        # τ² brings every root's residuals to one size, so roots then differ by the variance they need.
        widening = jnp.where(model.settings.overdispersion, loss.delta / 2 * jnp.log(terms.variance), 0)
        information = loss.weight(terms.residual) * terms.strength**2 / terms.variance
        by_variant = loss.rho(terms.residual) + widening, model.pull(terms), information
        misfit, score, spread = sums([weight * term for term in by_variant])
        # Tukey's score can also jump over 0, or vanish because every variant is rejected.
        root, solved = _Root(misfit, beta, tau2), score**2 < 1e-6 * spread
        best = select(solved & (root.misfit < best.misfit), root, best)
        return pending.at[index].set(False), best, count + solved

    nothing = _Root(*jnp.array([jnp.inf, jnp.nan, jnp.nan]))
    start = (scores[:-1] > 0) & (scores[1:] <= 0), nothing, jnp.array(0)
    return jax.lax.while_loop(lambda state: state[0].any(), refine, start)[1:]


@jax.custom_jvp
def _implicit(root: Array, model: Model) -> Array:
    """(β, τ²) unchanged, with the derivative that keeps them a solution as the model moves."""
    return root


@_implicit.defjvp
def _implicit_jvp(primals: tuple[Array, Model], tangents: tuple[Array, Model]) -> tuple[Array, Array]:
    root, model = _implicit(*primals), primals[1]
    free = root[1] > 0

    def equations(point: Array, model: Model) -> Array:
        error, variance = model.residual(point[0])
        excess = jnp.where(free, model.excess(error, variance + point[1]), point[1])
        return jnp.stack([model.score(*point), excess])

    _, moved = jax.jvp(partial(equations, root), (model,), (tangents[1],))
    return root, -jnp.linalg.solve(jax.jacfwd(equations)(root, model), moved)


def sandwich_terms(model: Model, beta: Scalar, tau2: Scalar) -> list[PerVariant]:
    """Each variant's weighted part in the five sums that make the authors' sandwich variances.

    They leave out terms of mean zero, so they are not what differentiating the equations would give.
    """
    (x, se_x, y, se_y, weight), (loss, _, _, profile) = model.data, model.settings
    t, f, f_slope, v, c, noise = model.terms(beta, tau2)
    sigma, w = model.covariance, model.dispersion_weight
    pull = f_slope * (se_x**2 * y - sigma * x) * loss.psi(t) / v**1.5
    information = (
        (x**2 - se_x**2) * (se_y**2 + tau2) + (y * se_x) ** 2 - 2 * sigma * x * y - noise + sigma**2
    ) / v**2
    general = loss.delta * f * x / v - pull, pull * c / jnp.where(noise > 0, noise, 1), f**2 / v
    profiled = loss.delta * information, loss.delta * c / v**2, information + noise / v**2
    terms = [
        *select(jnp.asarray(profile), profiled, general),
        (loss.delta + loss.c3) / 2 * w / v**2,
        (w / v) ** 2,
    ]
    return [weight * term for term in terms]


def variances(settings: Settings, totals: Sequence[Array], tau2: Array) -> tuple[Array, Array, Array]:
    """From those sums, the variances of β and τ², and whether the score's expected slope is right."""
    (a11, a12, b1, a22, b2), (loss, _, overdispersion, profile) = totals, settings
    estimated = overdispersion & (profile | (tau2 > 0))
    var_tau2 = jnp.where(estimated, loss.c2 * b2 / jnp.where(estimated, a22, 1) ** 2, 0)
    return (loss.c1 * b1 + a12**2 * var_tau2) / a11**2, var_tau2, a11 > 0


def are_weak(count: Array, squares: Array) -> Array:
    """Whether so many instruments, with this sum of squared z-scores, are weaker than noise would be."""
    return squares < count - jnp.sqrt(count)


@partial(jax.jit, static_argnames="shrinkage")
def solve(data: Effects, settings: Settings, *, shrinkage: bool) -> Fit:
    """``fit``, with its options already turned into numbers."""
    require_float64(data, settings)
    fixed = jax.lax.stop_gradient(Model(data, settings, None))
    z = fixed.data.x / fixed.data.se_x
    prior = fit_prior(z, fixed.data.weight) if shrinkage else None
    root, n_roots = _search(fixed._replace(prior=prior))
    model = Model(data, settings, prior)
    beta, tau2 = _implicit(jnp.stack([root.beta, root.tau2]), model)
    var_beta, var_tau2, regular = variances(settings, sums(sandwich_terms(model, beta, tau2)), tau2)

    weak = are_weak(*sums([data.weight, jnp.where(data.weight > 0, data.weight * z**2, 0)]))
    status = jnp.select(
        [n_roots == 0, ~regular, weak, n_roots > 1],
        [Status.NO_ROOT, Status.SINGULAR, Status.WEAK_INSTRUMENTS, Status.SEVERAL_ROOTS],
        Status.OK,
    )
    tau2_se = jnp.where(var_tau2 > 0, jnp.sqrt(jnp.where(var_tau2 > 0, var_tau2, 1)), 0)
    estimates = jnp.where(regular, jnp.stack([beta, jnp.sqrt(var_beta), tau2, tau2_se]), jnp.nan)
    return Fit(estimates[0], estimates[1], estimates[2], estimates[3], n_roots, status, prior)


def checked_loss(loss: str, k: float | None) -> Loss:
    """The loss that a user named."""
    require_choice("loss", loss, THRESHOLDS)
    if k is not None and (loss == "l2" or not 0 < k < np.inf):
        raise InputError(f"k is the threshold of the huber or tukey loss, above 0; got {k} with {loss}.")
    return named_loss(loss, k)


def settings(
    loss: str, k: float | None, overdispersion: bool, shrinkage: bool, form: str, overlap: Scalar | float
) -> Settings:
    """Check the named options and turn them into numbers."""
    require_choice("form", form, ("general", "profile"))
    if shrinkage and form == "profile":
        raise InputError('Shrinkage needs form="general".')
    return Settings(checked_loss(loss, k), overlap, bool(overdispersion), form == "profile")


def fit(
    data: Effects,
    overlap: Scalar | float = 0.0,
    *,
    loss: str = "huber",
    k: float | None = None,
    overdispersion: bool = True,
    shrinkage: bool = False,
    form: str = "general",
) -> Fit:
    """Fit MR-RAPS to float64 arrays, under ``jit``, ``vmap`` or ``grad``.

    The options are those of ``mrjax.raps``; under ``jit`` the keyword ones are static. Derivatives with
    respect to ``data`` and ``overlap`` are implicit, taken at the root, and hold a fitted prior fixed.
    No variant is selected or pruned here: give it weight 0.
    """
    return solve(data, settings(loss, k, overdispersion, shrinkage, form, overlap), shrinkage=bool(shrinkage))
