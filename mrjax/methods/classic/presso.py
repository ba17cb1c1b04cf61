"""MR-PRESSO."""

from dataclasses import dataclass

import jax.numpy as jnp

from mrjax.errors import InputError
from mrjax.kernels.base import Effects, Scalar
from mrjax.kernels.classic import presso as kernel
from mrjax.kernels.classic.canonical import canonical
from mrjax.kernels.numerics.draws import Seed
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate, WaldTest
from mrjax.methods.instruments import Instruments
from mrjax.methods.limits import draws_effort
from mrjax.methods.result import Result
from mrjax.options import checked_seed, number, whole_number
from mrjax.status import Status


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PressoResult(Result):
    """IVW without the outliers; the ``raw_`` values are IVW on every instrument.

    ``global_pvalue`` tests ``rss`` for pleiotropy. ``distortion`` is the percentage by which the outliers
    move the estimate. ``instruments`` gains ``valid`` and the Bonferroni-adjusted ``outlier_pvalue``.
    """

    raw_beta: float
    raw_se: float
    raw_pvalue: float
    rss: float
    global_pvalue: float
    n_outliers: int
    distortion: float
    distortion_pvalue: float
    n_sim: int
    seed: int


def _estimate(effects: Effects, alpha: Scalar, seed: Seed, *, n_sim: int) -> Estimate:
    ordered, unsort = canonical(effects)
    fit, count = kernel.fit(ordered, alpha, seed, n_sim=n_sim), effects.weight.sum()
    beta, se, distortion = (
        jnp.where(fit.status == Status.OK, value, jnp.nan)
        for value in (fit.corrected.beta[0], fit.corrected.se[0], fit.distortion)
    )
    details = {
        "raw_beta": fit.raw.beta[0],
        "raw_se": fit.raw.se[0],
        "raw_pvalue": WaldTest(fit.raw.beta[0], fit.raw.se[0], count - 1),
        "rss": fit.rss,
        "global_pvalue": fit.global_pvalue,
        "n_outliers": fit.outlier.sum(),
        "distortion": distortion,
        "distortion_pvalue": fit.distortion_pvalue,
        "valid": unsort(~fit.outlier),
        "outlier_pvalue": unsort(fit.outlier_pvalue),
    }
    return Estimate(beta, se, status=fit.status, details=details, df=count - fit.outlier.sum() - 1)


@estimator(
    "MR-PRESSO",
    citation="Verbanck M, Chen CY, Neale B, Do R. Detection of widespread horizontal pleiotropy in causal "
    "relationships inferred from Mendelian randomization between complex traits and diseases. Nat Genet "
    "2018;50:693–698. doi:10.1038/s41588-018-0099-7",
    min_instruments=kernel.MINIMUM,
    max_instruments=1_000_000,
)
def presso(
    table: Instruments | None, *, alpha: float = 0.05, n_sim: int = 1000, seed: int = 0
) -> Steps[PressoResult]:
    """MR-PRESSO: test for pleiotropy, remove the outliers, and test whether that changed the estimate.

    Parameters
    ----------
    table
        Independent instruments.
    alpha
        The level of the global test and, after Bonferroni's adjustment, of the outlier test.
    n_sim, seed
        The simulations behind the global and distortion tests.

    Returns
    -------
    PressoResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    Examples
    --------
    >>> mr.presso(table).global_pvalue
    """
    alpha, n_sim, seed = number("alpha", alpha, below=1), whole_number("n_sim", n_sim, 2), checked_seed(seed)
    if (n_sim + 1) * alpha <= 1:
        raise InputError(f"With n_sim = {n_sim} the global test cannot reach alpha = {alpha:g}. Raise n_sim.")
    settings, effort = {"n_sim": n_sim, "seed": seed}, draws_effort("n_sim", n_sim, 1000)
    return Steps(
        _estimate,
        PressoResult,
        (alpha, seed),
        {"n_sim": n_sim},
        settings=settings,
        effort=effort,
        width=n_sim,
    )
