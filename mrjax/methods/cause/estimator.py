"""CAUSE: a causal effect told apart from a shared factor."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.kernels.base import CLOSE_BUCKETS, Effects, bucket
from mrjax.kernels.cause import posterior as kernel
from mrjax.methods.base import InstrumentRule, Steps, estimator
from mrjax.methods.cause.nuisance import CauseNuisance
from mrjax.methods.estimate import Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.result import Result
from mrjax.normal import Z95, z_of_p
from mrjax.options import number
from mrjax.status import Status

_THRESHOLD = 1e-3
_COMPARISONS = (("null", "sharing"), ("null", "causal"), ("sharing", "causal"))
# Two models coincide if their log predictive densities differ by less than this, summed over the variants.
_COINCIDE = 1e-3


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CauseResult(Result):
    """``beta`` and ``ci`` are the causal model's posterior median and credible interval of γ.

    ``se`` is that interval's width over 3.92. ``pvalue`` is one-sided and tests whether the causal model
    predicts better than the sharing model, by ``delta_elpd`` and its ``z``; it is not a test of γ / se.
    ``eta`` and ``q`` are the causal model's medians. ``posterior`` has every parameter of both models,
    and ``elpd`` all three comparisons, in which negative values favour ``model_2``. Two models that predict
    alike have no ``z``. If they are the sharing and the causal one, the status is ``degenerate``.
    """

    interval_name: ClassVar[str] = "95% credible interval"
    test_name: ClassVar[str] = "CAUSE's test of its causal model against its sharing model"

    eta: float
    q: float
    delta_elpd: float
    z: float
    sigma_g: float
    rho: float
    log_evidence_sharing: float
    log_evidence_causal: float
    posterior: pd.DataFrame = field(repr=False)
    elpd: pd.DataFrame = field(repr=False)

    @property
    def remarks(self) -> list[str]:
        return [
            "The interval is a credible interval. The p-value is one-sided, and compares the causal model "
            "with the sharing model."
        ]


def _prior_width(instruments: Instruments) -> float:
    """The standard deviation that puts the largest ratio of the associated variants at its 95% limit."""
    x, y = instruments.column("beta_exposure"), instruments.column("beta_outcome")
    associated = np.abs(x) > z_of_p(_THRESHOLD) * instruments.positive("se_exposure")
    if not np.any(y[associated]):
        raise InputError(
            f"cause found no variant with exposure p < {_THRESHOLD:g} and an outcome effect other than 0, "
            "from which to set its prior. Give sigma_g."
        )
    return float(np.max(np.abs(y[associated] / x[associated]))) / Z95


def _estimate(effects: Effects, mixture: Any, prior: kernel.CausePrior) -> Estimate:
    fit, used = kernel.fit(effects, mixture, prior), effects.weight > 0
    elpd = {"null": fit.null_elpd, "sharing": fit.sharing.elpd, "causal": fit.causal.elpd}
    gaps = jnp.stack([jnp.where(used, elpd[first] - elpd[second], 0) for first, second in _COMPARISONS])
    delta, se = gaps.sum(axis=1), jnp.sqrt(used.sum()) * jnp.std(gaps, axis=1, ddof=1, where=used)
    # Where two models coincide, z would be one rounding error over another.
    coincide = jnp.abs(gaps).sum(axis=1) < _COINCIDE
    z, (beta, low, high) = jnp.where(coincide, jnp.nan, delta / se), fit.causal.gamma
    details = {
        "eta": fit.causal.eta[0],
        "q": fit.causal.q[0],
        "delta_elpd": delta[-1],
        "z": z[-1],
        "log_evidence_sharing": fit.sharing.log_evidence,
        "log_evidence_causal": fit.causal.log_evidence,
    }
    status = jnp.where((fit.status == Status.OK) & coincide[-1], Status.DEGENERATE, fit.status)
    se_beta, pvalue = (high - low) / (2 * Z95), jax.scipy.special.ndtr(z[-1])
    return Estimate(beta, se_beta, (low, high), pvalue, status, details, aux=(fit, delta, se, z))


def _finish(estimate: Estimate) -> dict[str, Any]:
    fit, delta, se, z = estimate.aux
    rows = [
        (model, name, *getattr(getattr(fit, model), name))
        for model, names in (("sharing", ("eta", "q")), ("causal", ("gamma", "eta", "q")))
        for name in names
    ]
    return {
        "posterior": pd.DataFrame(rows, columns=["model", "parameter", "median", "ci_low", "ci_high"]),
        "elpd": pd.DataFrame(_COMPARISONS, columns=["model_1", "model_2"]).assign(
            delta_elpd=delta, se=se, z=z
        ),
    }


@estimator(
    "CAUSE",
    citation="Morrison J, Knoblauch N, Marcus JH, Stephens M, He X. Mendelian randomization accounting for "
    "correlated and uncorrelated pleiotropic effects using genome-wide summary statistics. Nat Genet "
    "2020;52:740–747. doi:10.1038/s41588-020-0631-4",
    min_instruments=kernel.MINIMUM,
    max_instruments=100_000,
    rule=InstrumentRule(_THRESHOLD, r2=0.1, third_sample=False),
    needs=("nuisance",),
)
def cause(
    table: Instruments | None,
    nuisance: CauseNuisance | pd.DataFrame | None = None,
    *,
    sigma_g: float | None = None,
    q_prior: tuple[float, float] = (1, 10),
) -> Steps[CauseResult]:
    """CAUSE, which allows for correlated and uncorrelated pleiotropy and for sample overlap.

    Parameters
    ----------
    table
        Independent variants, usually those with exposure p < 1e-3. Every row is used.
    nuisance
        The result of ``cause_nuisance``, or its ``to_frame()``, in the units of ``table``. It is required.
    sigma_g
        The prior standard deviation of γ and η. By default the largest absolute ratio estimate among
        variants with exposure p < 1e-3, over 1.96.
    q_prior
        The Beta prior of q, the share of variants that act through a shared factor.

    Returns
    -------
    CauseResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.cause(table, mr.cause_nuisance(genome)).elpd
    """
    if np.shape(q_prior) != (2,):
        raise InputError(f"q_prior is the two parameters of a Beta distribution; got {q_prior!r}.")
    shapes = [number("q_prior", value) for value in q_prior]
    sigma_g = sigma_g if sigma_g is None else number("sigma_g", sigma_g)
    steps = Steps(_estimate, CauseResult, finish=_finish, needs_table=True, width=4096)
    if table is None:
        return steps
    parameters = CauseNuisance.from_frame(nuisance) if isinstance(nuisance, pd.DataFrame) else nuisance
    if not isinstance(parameters, CauseNuisance):
        raise InputError(
            "cause needs nuisance parameters (nuisance=, or --nuisance). "
            "mr.cause_nuisance fits them to genome-wide data."
        )
    table.size = bucket(table.count, CLOSE_BUCKETS)
    prior = kernel.CausePrior._make([sigma_g or _prior_width(table), *shapes])
    settings = {"sigma_g": prior.sigma, "rho": float(parameters.rho)}
    return replace(steps, arrays=(parameters.mixture(), prior), settings=settings)
