"""PC-GMM, the estimate from all the correlated variants of a region."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from mrjax.kernels.base import Effects, Scalar
from mrjax.kernels.region import pcgmm as kernel
from mrjax.kernels.region.ld import Ld, LowRank, padded_size
from mrjax.methods.base import Steps, estimator
from mrjax.methods.estimate import ChiSquareTest, Estimate
from mrjax.methods.instruments import Instruments
from mrjax.methods.ld import padded_ld, region_ld
from mrjax.methods.limits import MAX_CORRELATED, Limit
from mrjax.methods.region.variants import MAX_VARIANTS
from mrjax.methods.result import Result
from mrjax.options import number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PcgmmResult(Result):
    """The estimate from the leading ``components`` of the variants.

    ``overdispersion`` is the variance of the components' direct effects, and ``mean_f`` their mean F
    statistic. ``q`` tests whether they agree about the slope without direct effects.
    """

    components: int
    overdispersion: float
    mean_f: float
    q: float
    q_df: int
    q_pvalue: float


def _estimate(effects: Effects, ld: Ld | None, share: Scalar, *, robust: bool) -> Estimate:
    fit = kernel.fit(effects, ld, share, robust=robust)
    details: dict[str, Any] = {
        "components": fit.components,
        "overdispersion": fit.overdispersion,
        "mean_f": fit.f,
    }
    details |= {"q": fit.q, "q_df": fit.components - 1, "q_pvalue": ChiSquareTest(fit.q, fit.components - 1)}
    return Estimate(fit.beta, fit.se, status=fit.status, details=details)


@estimator(
    "PC-GMM",
    citation="Patel A, Gill D, Shungin D, Mantzoros CS, Knudsen LB, Bowden J, Burgess S. Robust use of "
    "phenotypic heterogeneity at drug target genes for mechanistic insights: application of "
    "cis-multivariable Mendelian randomization to GLP1R gene region. Genet Epidemiol 2024;48:151–163",
    max_instruments=MAX_VARIANTS,
    needs=("ld",),
)
def pcgmm(
    table: Instruments | None, *, ld: ArrayLike | None = None, share: float = 0.99, robust: bool = True
) -> Steps[PcgmmResult]:
    """The generalised method of moments on principal components of correlated variants.

    It needs no pruning or selection of variants. It does not check that the traits share their causal
    variants, and a neighbouring signal of the outcome can make it significant: ``mr.cis`` does both.

    Parameters
    ----------
    table
        The variants of a region, at most 20,000, with their effects on both traits.
    ld
        Signed correlations, as for ``ivw``; the matrix may be singular. Without it the variants are taken as
        independent, and the components are the strongest of them.
    share
        The components hold this share of the variance of the LD matrix, weighted by the exposure's effects.
    robust
        Allow for over-dispersion: direct effects of the components, which average to zero.

    Returns
    -------
    PcgmmResult
        The estimate, with the number of components and their over-dispersion.

    Raises
    ------
    InputError
        If the table or an option is invalid.

    References
    ----------
    Patel et al. (2024). Robust use of phenotypic heterogeneity at drug target genes for mechanistic insights.
    Genetic Epidemiology 48, 151-163.

    Examples
    --------
    >>> mr.pcgmm(table, ld=mr.ld_matrix(table, "ref/EUR")).components  # doctest: +SKIP
    """
    share, matrix, effort = number("share", share, 0, 1), None, dict[str, float]()
    if table and ld is not None:
        effort = {} if isinstance(ld, LowRank) else {"a full LD matrix": MAX_VARIANTS / MAX_CORRELATED}
        Limit.of("pcgmm", MAX_VARIANTS, effort).require(table.count)  # Before the matrix is read.
        table.size = padded_size(table.count)
        matrix = padded_ld(region_ld(ld, table), table.size)
    return Steps(_estimate, PcgmmResult, (matrix, share), {"robust": bool(robust)}, effort=effort)
