"""CAUSE: a causal effect told apart from a shared factor."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from mrjax.errors import InputError
from mrjax.kernels.base import CLOSE_BUCKETS, bucket
from mrjax.kernels.cause import posterior as kernel
from mrjax.methods.base import Estimator, Problem
from mrjax.methods.cause.nuisance import CauseNuisance
from mrjax.methods.instruments import Instruments
from mrjax.methods.result import Result
from mrjax.normal import Z95, z_of_p
from mrjax.options import number
from mrjax.status import word

_THRESHOLD = 1e-3


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CauseResult(Result):
    """``beta`` and ``ci`` are the causal model's posterior median and credible interval of γ.

    ``se`` is that interval's width over 3.92. ``pvalue`` is one-sided and tests whether the causal model
    predicts better than the sharing model, by ``delta_elpd`` and its ``z``; it is not a test of γ / se.
    ``eta`` and ``q`` are the causal model's medians. ``posterior`` has every parameter of both models,
    and ``elpd`` all three comparisons, in which negative values favour ``model_2``.
    """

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


def _compare(elpd: dict[str, np.ndarray]) -> pd.DataFrame:
    rows = []
    for first, second in (("null", "sharing"), ("null", "causal"), ("sharing", "causal")):
        gap = elpd[first] - elpd[second]
        rows.append((first, second, gap.sum(), np.sqrt(len(gap)) * gap.std(ddof=1)))
    table = pd.DataFrame(rows, columns=["model_1", "model_2", "delta_elpd", "se"])
    return table.assign(z=table["delta_elpd"] / table["se"])


@Estimator
def cause(
    table: pd.DataFrame,
    nuisance: CauseNuisance | pd.DataFrame | None = None,
    *,
    sigma_g: float | None = None,
    q_prior: tuple[float, float] = (1, 10),
) -> Problem[CauseResult]:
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
    """
    parameters = CauseNuisance.from_frame(nuisance) if isinstance(nuisance, pd.DataFrame) else nuisance
    if not isinstance(parameters, CauseNuisance):
        raise InputError(
            "cause needs nuisance parameters (nuisance=, or --nuisance). "
            "mr.cause_nuisance fits them to genome-wide data."
        )
    if np.shape(q_prior) != (2,):
        raise InputError(f"q_prior is the two parameters of a Beta distribution; got {q_prior!r}.")
    instruments = Instruments(table, "cause", kernel.MINIMUM)
    instruments.size = bucket(instruments.count, CLOSE_BUCKETS)
    width = _prior_width(instruments) if sigma_g is None else number("sigma_g", sigma_g)
    prior = kernel.Prior._make([width, *(number("q_prior", value) for value in q_prior)])

    def finish(fit: kernel.Fit) -> CauseResult:
        models = {"null": fit.null_elpd, "sharing": fit.sharing.elpd, "causal": fit.causal.elpd}
        elpd = _compare({name: np.asarray(values[: instruments.count]) for name, values in models.items()})
        rows = [
            (model, name, *getattr(getattr(fit, model), name))
            for model, names in (("sharing", ("eta", "q")), ("causal", ("gamma", "eta", "q")))
            for name in names
        ]
        beta, low, high = map(float, fit.causal.gamma)
        delta_elpd, z = float(elpd["delta_elpd"].iloc[-1]), float(elpd["z"].iloc[-1])
        return CauseResult(
            method="cause",
            beta=beta,
            se=(high - low) / (2 * Z95),
            ci=(low, high),
            pvalue=float(special.ndtr(z)),
            n_instruments=instruments.count,
            status=word(fit.status),
            instruments=instruments.frame,
            eta=float(fit.causal.eta[0]),
            q=float(fit.causal.q[0]),
            delta_elpd=delta_elpd,
            z=z,
            sigma_g=width,
            rho=float(parameters.rho),
            log_evidence_sharing=float(fit.sharing.log_evidence),
            log_evidence_causal=float(fit.causal.log_evidence),
            posterior=pd.DataFrame(rows, columns=["model", "parameter", "median", "ci_low", "ci_high"]),
            elpd=elpd,
        )

    return Problem(kernel.fit, (instruments.effects(), parameters.mixture(), prior), finish, width=4096)
