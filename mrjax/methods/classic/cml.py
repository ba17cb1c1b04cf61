"""Constrained maximum likelihood (cML-MA-BIC and cML-MA-BIC-DP)."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.kernels.classic import cml as kernel
from mrjax.methods.base import Estimator, Problem, wald
from mrjax.methods.canonical import Canonical
from mrjax.methods.result import Result
from mrjax.normal import p_of_z
from mrjax.options import checked_seed, number, whole_number
from mrjax.status import word

_MOST_PERTURBATIONS = 10_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CmlResult(Result):
    """The model average, with the single model that BIC picks on the unperturbed data.

    That model gives ``bic_beta``, ``bic_se``, ``n_invalid`` and the column ``valid`` of ``instruments``.
    ``path`` has a row per averaged model. Small ``gof1_pvalue`` or ``gof2_pvalue`` say that the
    unperturbed standard error is not to be trusted.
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


def _sample_size(instruments: Canonical) -> float:
    sizes = [
        np.median(instruments.positive(name)) for name in ("n_exposure", "n_outcome") if name in instruments
    ]
    if not sizes:
        raise InputError(
            "cml needs the smaller GWAS's sample size. Give n, or add the columns n_exposure and n_outcome."
        )
    return min(sizes)


@Estimator
def cml(
    table: pd.DataFrame,
    *,
    n: float | None = None,
    n_perturb: int = 200,
    seed: int = 0,
    search_margin: float = 10.0,
) -> Problem[CmlResult]:
    """Constrained maximum likelihood, averaged over the number of invalid instruments.

    Consistent if valid instruments form the largest group, even when pleiotropy is correlated.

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
    """
    n_perturb, seed = whole_number("n_perturb", n_perturb, 0, _MOST_PERTURBATIONS), checked_seed(seed)
    if n_perturb == 1:
        raise InputError("n_perturb must be 0, or at least 2 to give a standard error.")
    if not (isinstance(search_margin, Real) and search_margin >= 0):
        raise InputError(f"search_margin must be a number from 0 up; got {search_margin!r}.")
    instruments = Canonical(table, "cml", kernel.MINIMUM)
    sample_size = number("n", _sample_size(instruments) if n is None else n, above=1)

    def finish(fit: kernel.Fit) -> CmlResult:
        best, (fitted,) = fit.observed.bic.argmin(), np.nonzero(np.isfinite(fit.path.bic))
        gof1, gof2 = p_of_z(fit.fit_z)
        path = {
            "n_invalid": fitted,
            "beta": fit.path.beta[fitted],
            "se": np.sqrt(fit.path.variance[fitted]),
            "bic": fit.path.bic[fitted],
            "weight": fit.weights[fitted],
        }
        return CmlResult(
            method="cml",
            **wald(fit.beta, fit.se),
            n_instruments=instruments.count,
            status=word(fit.status),
            instruments=instruments.annotated(valid=~fit.invalid),
            bic_beta=float(fit.observed.beta[best]),
            bic_se=float(np.sqrt(fit.observed.variance[best])),
            n_invalid=int(best),
            gof1_pvalue=float(gof1),
            gof2_pvalue=float(gof2),
            n=sample_size,
            n_perturb=n_perturb,
            seed=seed,
            path=pd.DataFrame(path),
        )

    args = (instruments.arrays, sample_size, float(search_margin), seed)
    return Problem(kernel.fit, args, finish, {"n_perturb": n_perturb}, width=16 * (1 + n_perturb))
