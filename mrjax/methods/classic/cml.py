"""Constrained maximum likelihood (cML-MA-BIC and cML-MA-BIC-DP)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mrjax.columns import TRAITS
from mrjax.errors import InputError
from mrjax.kernels.base import Effects, Scalar
from mrjax.kernels.classic import cml as kernel
from mrjax.kernels.classic.canonical import canonical
from mrjax.kernels.multivariable import cml as joint_kernel
from mrjax.kernels.multivariable.traits import Traits
from mrjax.kernels.numerics.draws import Seed
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import Estimate, WaldTest
from mrjax.methods.instruments import Instruments
from mrjax.methods.limits import draws_effort
from mrjax.methods.multivariable.exposures import Exposures, joint_estimate
from mrjax.methods.multivariable.result import ExposuresResult
from mrjax.options import checked_seed, number, whole_number

_MAX_PERTURBATIONS = 10_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CmlResult(ExposuresResult):
    """The model average, with the single model that BIC picks on the unperturbed data.

    That model gives ``bic_beta``, ``bic_se``, ``n_invalid`` and the column ``valid`` of ``instruments``.
    ``path`` has a row per averaged model. Small ``gof1_pvalue`` or ``gof2_pvalue`` say that the
    unperturbed standard error is not to be trusted. With several exposures no models are averaged, and those
    two tests are of the first exposure.
    """

    bic_beta: float
    bic_se: float
    n_invalid: int
    gof1_pvalue: float
    gof2_pvalue: float
    n: float
    n_perturb: int
    seed: int
    path: pd.DataFrame = field(repr=False)


def _sample_size(table: Instruments | None, exposures: list[str]) -> float:
    columns = [*(f"n_{trait}" for trait in TRAITS), *(f"n_exposure_{name}" for name in exposures)]
    # Harmonising leaves an empty column for a study that has no n.
    known = [name for name in columns if table and name in table and table.frame[name].notna().any()]
    sizes = [np.median(table.positive(name)) for name in known if table]
    if not sizes:
        raise InputError(
            "cml needs the smaller GWAS's sample size. Give n, or add the columns n_exposure and n_outcome."
        )
    return min(sizes)


def _estimate(effects: Effects, n: Scalar, search_margin: Scalar, seed: Seed, *, n_perturb: int) -> Estimate:
    ordered, unsort = canonical(effects)
    fit = kernel.fit(ordered, n, search_margin, seed, n_perturb=n_perturb)
    best = fit.observed.bic.argmin()
    details = {
        "bic_beta": fit.observed.beta[best],
        "bic_se": jnp.sqrt(fit.observed.variance[best]),
        "n_invalid": best,
        "gof1_pvalue": WaldTest(fit.fit_z[0], 1.0),
        "gof2_pvalue": WaldTest(fit.fit_z[1], 1.0),
        "valid": unsort(~fit.invalid),
    }
    return Estimate(fit.beta, fit.se, status=fit.status, details=details, aux=(fit.path, fit.weights))


def _finish(estimate: Estimate) -> dict[str, Any]:
    path, weights = estimate.aux
    fitted = np.flatnonzero(np.isfinite(path.bic))
    columns = {"beta": path.beta[fitted], "se": np.sqrt(path.variance[fitted]), "bic": path.bic[fitted]}
    return {"path": pd.DataFrame({"n_invalid": fitted} | columns | {"weight": weights[fitted]})}


def _estimate_jointly(
    traits: Traits, n: Scalar, search_margin: Scalar, seed: Seed, *, n_perturb: int
) -> Estimate:
    ordered, unsort = traits.canonical()
    fit = joint_kernel.fit(ordered, n, search_margin, seed, n_perturb=n_perturb)
    details = {
        "n_invalid": jnp.sum((ordered.weight > 0) & ~fit.valid),
        "gof1_pvalue": WaldTest(fit.fit_z[0], 1.0),
        "gof2_pvalue": WaldTest(fit.fit_z[1], 1.0),
        "valid": unsort(fit.valid),
    }
    slopes = {"beta": fit.beta, "se": fit.se, "bic_beta": fit.bic_beta, "bic_se": fit.bic_se}
    return joint_estimate(traits, slopes, fit.status, details, aux=fit.bic)


def _finish_jointly(estimate: Estimate) -> dict[str, Any]:
    found = estimate.details
    model = {"n_invalid": found["n_invalid"], "beta": found["bic_beta"], "se": found["bic_se"]}
    return {"path": pd.DataFrame(model | {"bic": estimate.aux[1], "weight": [1.0]})}


@estimator(
    "cML",
    citation="Xue H, Shen X, Pan W. Constrained maximum likelihood-based Mendelian randomization robust to "
    "both correlated and uncorrelated pleiotropic effects. Am J Hum Genet 2021;108:1251–1269. "
    "doi:10.1016/j.ajhg.2021.05.014",
    min_instruments=kernel.MINIMUM,
    max_instruments=100_000,
    exposures="any",
    needs=("n", "correlation"),
)
def cml(
    table: Instruments | None,
    *,
    n: float | None = None,
    n_perturb: int = 200,
    seed: int = 0,
    search_margin: float = 10.0,
    exposures: Sequence[str] | None = None,
    correlation: ArrayLike | None = None,
) -> Steps[CmlResult]:
    """Constrained maximum likelihood, averaged over the number of invalid instruments.

    Consistent if valid instruments form the largest group, even when pleiotropy is correlated.
    With several exposures this is MVMR-cML, in which BIC picks one model for each perturbed copy.

    Parameters
    ----------
    table
        Independent instruments.
    n
        The smaller GWAS's sample size, for BIC. By default the smaller of the medians of the columns
        ``n_exposure`` and ``n_outcome``.
    n_perturb, seed
        The perturbed copies of the data, which let the standard error reflect the choice of invalid
        instruments. With 0 the data are fitted as they are.
    search_margin
        Each model is fitted from an effect of 0, as published, and from the best effect of a global
        search, which is kept if its BIC is lower by more than this. 0 always keeps the better fit.
    exposures, correlation
        As for ``ivw``. The likelihood of several exposures allows for this correlation.

    Returns
    -------
    CmlResult
        The estimate, with this method's details.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    References
    ----------
    Lin, Xue and Pan (2023). Robust multivariable Mendelian randomization based on constrained maximum
    likelihood. American Journal of Human Genetics 110, 592-605.

    Examples
    --------
    >>> mr.cml(table, n=100_000).n_invalid
    """
    n_perturb, seed = whole_number("n_perturb", n_perturb, 0, _MAX_PERTURBATIONS), checked_seed(seed)
    if n_perturb == 1:
        raise InputError("n_perturb must be 0, or at least 2 to give a standard error.")
    if not (isinstance(search_margin, Real) and search_margin >= 0):
        raise InputError(f"search_margin must be a number from 0 up; got {search_margin!r}.")
    named = Exposures.of(table, exposures, correlation)
    n = number("n", _sample_size(table, named.names if named else []) if n is None else n, above=1)
    options = (n, float(search_margin), seed), {"n_perturb": n_perturb}
    common: dict[str, Any] = {
        "settings": {"n": n, "n_perturb": n_perturb, "seed": seed},
        "effort": draws_effort("n_perturb", n_perturb, 200),
        "width": 16 * (1 + n_perturb),
    }
    # Only the likelihood for several exposures has a place for the correlation.
    if named and (len(named.names) > 1 or correlation is not None):
        return named.steps(_estimate_jointly, CmlResult, *options, finish=_finish_jointly, **common)
    return Steps(_estimate, CmlResult, *options, finish=_finish, instruments=named and named.table, **common)
