"""From a fit to the density that is sampled, with its default priors. Needs NumPyro."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import distributions

from mrjax.errors import InputError
from mrjax.kernels import raps as raps_kernel
from mrjax.kernels.apss.robust.parameters import INDEX
from mrjax.kernels.apss.robust.sample import prepare as prepare_robust
from mrjax.kernels.numerics.robust import named_loss
from mrjax.kernels.posterior import ApssTarget, CateTarget, Priors, RapsTarget, RobustTarget
from mrjax.methods.apss.estimator import ApssResult, model_arrays
from mrjax.methods.cate.result import CateResult
from mrjax.methods.instruments import Floats
from mrjax.methods.raps.estimator import RapsResult
from mrjax.runtime.launcher import launch
from mrjax.status import advice

# The range of each parameter. Only a bounded one may have a prior on a part of its range.
_RANGES = {
    "beta": (-math.inf, math.inf),
    "confounding": (-math.inf, math.inf),
    "sigma": (0, math.inf),
    "tau": (0, math.inf),
    "pi": (0, 1),
    "r_f": (-1, 1),
}
# Default priors are this many times as wide as the natural unit of a slope, or of a spread.
_SLOPE_WIDTH, _SPREAD_WIDTH = 10.0, 2.5


def _with_defaults(given: Mapping[str, Any], defaults: Priors, optional: tuple[str, ...] = ()) -> Priors:
    for name, prior in given.items():
        if name not in (names := [*defaults, *optional]):
            raise InputError(f"This fit takes priors for {', '.join(names)}; got {name!r}.")
        if not isinstance(prior, distributions.Distribution) or prior.is_discrete or prior.shape():
            raise InputError(f"The prior for {name} must be a continuous NumPyro distribution of one number.")
        low, high = _RANGES[name]
        start = float(getattr(prior.support, "lower_bound", -math.inf))
        end = float(getattr(prior.support, "upper_bound", math.inf))
        if high < math.inf and not low <= start < end <= high:
            raise InputError(
                f"The prior for {name} must lie within {low} to {high}; got {start:g} to {end:g}."
            )
        if high == math.inf and (start, end) != (low, high):
            raise InputError(f"The prior for {name} must cover {low} to {high}; got {start:g} to {end:g}.")
    # Distributions that were built outside enable_x64 hold float32.
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), defaults | dict(given))


def _background_covariance(fit: ApssResult, sampled: bool) -> Floats | None:
    if sampled and fit.background.cov is None:
        raise InputError("A prior on the background needs its covariance, cov. mr.ldsc estimates it.")
    return fit.background.cov if sampled else None


def robust_target(fit: ApssResult, priors: Mapping[str, Any], background: bool | None) -> RobustTarget:
    if own := sorted({"pi", "sigma", "tau"} & priors.keys()):
        raise InputError(
            f"The robust model has its own priors in place of {own[0]}, and takes those for beta and r_f. "
            f"To set {own[0]}, fit with robust=False."
        )
    data, ld_score, omega, c, rule, r_f, _ = model_arrays(fit)
    cov = fit.background.cov if background is None else _background_covariance(fit, background)
    defaults = {
        "beta": distributions.Normal(0.0, _SLOPE_WIDTH * float(launch(raps_kernel.typical_ratio, data)))
    }
    two_pathways, (point, taylor, *_) = math.isfinite(fit.second_slope), fit.maximum
    sampled = slice(None if two_pathways else INDEX.second_slope)
    # No direction starts wider than 1, as a flat one would.
    curvatures, axes = np.linalg.eigh(-taylor.hessian[sampled, sampled])
    step = np.zeros((len(point), len(axes)))
    step[sampled] = axes / np.sqrt(np.maximum(curvatures, 1))
    sample = launch(prepare_robust, data, ld_score, omega, c, rule, cov)
    return RobustTarget._make([_with_defaults(priors, defaults, ("r_f",)), sample, r_f, point, step])


def apss_target(fit: ApssResult, priors: Mapping[str, Any], background: bool | None) -> ApssTarget:
    data, ld_score, omega, c, rule, r_f, used_cov = model_arrays(fit)
    cov = used_cov if background is None else _background_covariance(fit, background)

    # Half of the instruments have a background at least this wide, in the units of σ and τ.
    ld = np.maximum(ld_score, 1)
    variances = np.diag(omega)[:, None] * ld + np.diag(c)[:, None] * np.square([data.se_x, data.se_y])
    units = np.sqrt(np.median((variances if fit.learned else variances / ld)[:, data.weight > 0], axis=1))
    ratio = float(launch(raps_kernel.typical_ratio, data))
    defaults = {
        "beta": distributions.Normal(0.0, _SLOPE_WIDTH * ratio),
        "pi": distributions.Uniform(0.0, 1.0),
        "sigma": distributions.HalfCauchy(_SPREAD_WIDTH * units[0]),
        "tau": distributions.HalfCauchy(_SPREAD_WIDTH * units[1]),
    }
    sigma, rest = np.maximum(np.sqrt([fit.sigma2, fit.tau2 * (1 - r_f**2)]), units / 4)
    identified = fit.status != "no_foreground"
    return ApssTarget._make(
        [
            _with_defaults(priors, defaults, ("r_f",)),
            data,
            ld_score,
            np.concatenate([omega[np.triu_indices(2)], c[np.triu_indices(2)]]),
            None if cov is None else _square_root(cov),
            rule,
            0.5 * (fit.selection == "scaled"),
            r_f,
            np.array([fit.beta + r_f * math.sqrt(fit.tau2 / fit.sigma2) if identified else 0, sigma, rest]),
            2 * fit.se if identified else ratio,
        ]
    )


def _square_root(cov: Floats) -> Floats:
    """By way of the correlations, because the variances of Ω and C lie twelve powers of ten apart."""
    sd = np.sqrt(np.maximum(np.diag(cov), 1e-100))
    values, vectors = np.linalg.eigh(cov / np.outer(sd, sd))
    return sd[:, None] * vectors * np.sqrt(np.maximum(values, 0))


def _raps_scales(model: raps_kernel.Model, beta: Any, tau2: Any) -> Any:
    """The loss's expected curvature in β, and the unit of β."""
    _, strength, _, variance, _, noise = model.terms(beta, tau2)
    information = ((strength**2 - noise / variance) / variance) @ model.data.weight
    return model.settings.loss.delta * information, raps_kernel.typical_ratio(model.data)


def raps_target(fit: RapsResult, priors: Mapping[str, Any]) -> RapsTarget:
    model = fit.model
    if model.prior is not None:
        raise InputError("RAPS's shrinkage weights come from no likelihood. Fit with shrinkage=False.")
    if not math.isfinite(fit.beta):
        raise InputError(f"The posterior needs a fit with an estimate. {advice(fit.status)}")
    curvature, ratio = map(float, launch(_raps_scales, model, fit.beta, fit.tau2))
    if curvature <= 0:
        raise InputError("The instruments are no stronger than noise, so they give no posterior.")
    unit = float(np.median(model.data.se_y[model.data.weight > 0]))
    defaults = {"beta": distributions.Normal(0.0, _SLOPE_WIDTH * ratio)}
    if model.settings.overdispersion:
        defaults["tau"] = distributions.HalfCauchy(_SPREAD_WIDTH * unit)
    centre, power = np.array([fit.beta, max(math.sqrt(fit.tau2), unit / 4)]), 1 / (curvature * fit.se**2)
    return RapsTarget._make([_with_defaults(priors, defaults), model, fit.tau2, power, centre, 2 * fit.se])


def cate_target(fit: CateResult, priors: Mapping[str, Any]) -> CateTarget:
    if fit.loss is None or fit.status == "not_converged":
        raise InputError(
            "The posterior is of CATE's robust regression: a converged fit without negative controls."
        )
    tested = fit.noise_variance.to_numpy() > 0
    noise = np.sqrt(fit.noise_variance.to_numpy()[tested])
    adjusted, unadjusted = (
        pd.DataFrame(effects).to_numpy()[tested].T / noise for effects in (fit.beta, fit.beta_unadjusted)
    )
    if fit.n_factors == 0 or not np.isfinite(adjusted).all():
        raise InputError("The fit adjusts for no factors, so it has no regression to sample.")
    basis, triangle = np.linalg.qr(fit.loadings.to_numpy()[tested] / noise[:, None])
    step = np.linalg.inv(triangle).T
    confounding = (unadjusted - adjusted) @ basis @ step
    # The test for confounding divides its squared length by the variance of an effect at unit noise.
    error = np.sqrt(np.sum(confounding**2, axis=1) / fit.variables["confounding_chi2"].to_numpy())[:, None]
    residual: Any = adjusted / error

    loss = named_loss(fit.loss)
    slope = (loss.psi(residual + 1e-4) - loss.psi(residual - 1e-4)) / 2e-4
    power = slope.mean(axis=1) / np.mean(loss.psi(residual) ** 2, axis=1)
    if not np.all((power > 0) & (power < np.inf)):
        raise InputError("Too few genes fit the regression on the factors to give a posterior.")
    # Factors have unit variance, and a primary variable's is about 1 / (samples·error²).
    defaults = {"confounding": distributions.Normal(0.0, _SLOPE_WIDTH * math.sqrt(len(fit.factors)) * error)}
    return CateTarget._make(
        [
            _with_defaults(priors, defaults),
            residual,
            basis.T,
            loss,
            power,
            confounding,
            error[..., None] * step,
        ]
    )
