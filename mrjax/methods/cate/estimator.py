"""CATE: tests of many outcomes, adjusted for hidden confounders."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, overload

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError
from mrjax.kernels.cate import effects as kernel
from mrjax.kernels.cate.factors import VARIANCE_FLOOR, Factors
from mrjax.kernels.numerics.robust import named_loss
from mrjax.methods.base import Estimator, Problem, solve_many
from mrjax.methods.cate.count import Count, bi_cross_validation, eigenvalue_difference
from mrjax.methods.cate.design import Design, Expression
from mrjax.methods.cate.result import CateResult, PerVariable, confounding_tests, gene_tests
from mrjax.methods.instruments import Floats
from mrjax.options import checked_seed, require_choice, whole_number
from mrjax.status import Status, word

Dataset = tuple[Any, Any] | tuple[Any, Any, Any]

# A batch holds the residuals of about this many values at a time.
_VALUES_AT_ONCE = 1 << 24


def _count(data: kernel.Rotated, n_factors: int | str | None, max_factors: int, seed: int) -> Count:
    if not isinstance(n_factors, str | None):
        room = min(len(data.residuals), int(np.count_nonzero(data.variance))) - 1
        if n_factors > room:
            raise InputError(
                f"At most {room} factors fit in {len(data.residuals)} residual degrees of freedom and "
                f"{np.count_nonzero(data.variance)} varying genes; got {n_factors}."
            )
        return Count(int(n_factors))
    with progress.task("Choosing the number of factors"):
        if n_factors == "ed":
            return eigenvalue_difference(data, max_factors)
        return bi_cross_validation(data, max_factors, seed)


def _unadjusted(effects: Floats, variance: Floats, rows: Any) -> kernel.Fit:
    """The fit without factors, which needs no compiling."""
    factors = Factors._make([rows[:, :0], effects[:0], variance, np.True_])
    return kernel.Fit._make([effects, effects[:, :0], factors, 0 * variance, np.asarray(Status.OK)])


def _gene_status(y: Expression, variance: Floats, noise: Floats) -> pd.Series:
    codes = np.where(noise <= VARIANCE_FLOOR * variance * (1 + 1e-9), 1, 0)
    flat = y.values[:, variance == 0]
    codes[variance == 0] = np.where((flat == flat[0]).all(axis=0), 2, 3)
    words = [
        status.word for status in (Status.OK, Status.VARIANCE_FLOORED, Status.CONSTANT, Status.DEGENERATE)
    ]
    return pd.Series(pd.Index(words)[codes], y.genes, name="status")


@Estimator
def cate(
    y: Any,
    primary: Any,
    nuisance: Any = None,
    n_factors: int | str | None = None,
    *,
    negative_controls: Any = None,
    factor_method: str = "ml",
    loss: str = "huber",
    calibrate: bool = True,
    max_factors: int = 20,
    seed: int = 0,
) -> Problem[CateResult]:
    """Estimate and test the effects of primary variables on many genes, adjusting for hidden confounders.

    Parameters
    ----------
    y
        Samples by genes, as an array or a DataFrame, without missing values.
    primary, nuisance
        The variables to test and the known ones to adjust for: arrays, Series or DataFrames. Rows are matched
        to ``y`` by name if both have names. Text and categorical columns are compared with their first
        level. An intercept is always included, and redundant nuisance columns do no harm.
    n_factors
        The number of hidden factors, or how to choose it: ``"bcv"`` (bi-cross-validation, the default) or
        ``"ed"`` (eigenvalue differences, which is quicker and finds only strong factors).
    negative_controls
        Genes known to be unaffected, as names or a mask. Without them, robust regression assumes that most
        genes are unaffected.
    factor_method
        ``"ml"`` (maximum likelihood) or ``"pc"`` (principal components, which assume equal noise).
    loss
        ``"huber"`` or ``"tukey"``, for the robust regression.
    calibrate
        Standardise the statistics by their median and median absolute deviation, which also assumes that
        most genes are unaffected.
    max_factors, seed
        The most factors that a rule may choose, and the seed of bi-cross-validation's splits.
    """
    require_choice("factor_method", factor_method, kernel.FACTOR_METHODS)
    require_choice("loss", loss, ("huber", "tukey"))
    if isinstance(n_factors, str):
        require_choice("n_factors, if not a whole number,", n_factors, ("bcv", "ed"))
    elif n_factors is not None:
        whole_number("n_factors", n_factors, 0)
    max_factors, seed = whole_number("max_factors", max_factors, 1), checked_seed(seed)
    expression = Expression.checked(y)
    controls = None if negative_controls is None else expression.controls(negative_controls)
    design = Design(expression, primary, nuisance)
    data = design.rotate(expression)
    variance, effects, effect_variance = map(np.asarray, data[1:])
    rows, tested = len(data.residuals), variance > 0
    if not tested.any():
        raise InputError("No gene varies beyond what the design explains.")
    count = _count(data, n_factors, max_factors, seed)
    informative = tested if controls is None else tested & controls
    if informative.sum() < count.factors:
        raise InputError(
            f"{count.factors} factors need as many negative controls that vary; got {informative.sum()}."
        )

    def labelled(values: Floats) -> PerVariable:
        frame = pd.DataFrame(np.where(tested, values, np.nan).T, expression.genes, design.names)
        return frame.iloc[:, 0] if len(design.names) == 1 else frame

    def finish(fit: kernel.Fit) -> CateResult:
        beta, confounding, scores, loadings, noise = map(np.asarray, (*fit[:2], *fit.factors[:3]))
        by_gene = np.where(tested, noise if controls is None else noise + fit.uncertainty, np.nan)
        se = np.sqrt(np.outer(effect_variance + np.sum(confounding**2, 1) / len(expression.samples), by_gene))
        tests = gene_tests(beta / se, tested, rows, rows - count.factors, calibrate)
        gene_status = _gene_status(expression, variance, noise)
        findings = {
            Status(int(fit.status)): fit.status != Status.OK,
            Status.DEGENERATE: np.isnan(tests["z"][:, tested]).any(),
            Status.VARIANCE_FLOORED: (gene_status == Status.VARIANCE_FLOORED.word).any(),
            Status.CAP_REACHED: count.capped,
        }
        names = [f"factor{index + 1}" for index in range(count.factors)]
        return CateResult(
            **{name: labelled(tests.pop(name)) for name in ("z", "pvalue", "fdr")},
            beta=labelled(beta),
            se=labelled(se),
            z_raw=labelled(beta / se),
            beta_unadjusted=labelled(effects),
            z_unadjusted=labelled(
                effects / np.sqrt(np.outer(effect_variance, np.where(tested, variance, 1)))
            ),
            gene_status=gene_status,
            variables=pd.DataFrame(
                tests | confounding_tests(confounding, effect_variance, rows), design.names
            ),
            n_factors=count.factors,
            factors=pd.DataFrame(design.in_samples(scores, confounding), expression.samples, names),
            loadings=pd.DataFrame(loadings.T, expression.genes, names),
            noise_variance=pd.Series(np.where(tested, noise, 0), expression.genes, name="noise_variance"),
            factor_evidence=count.evidence,
            loss=loss if controls is None else None,
            status=word(next((status for status, found in findings.items() if found), Status.OK)),
            _of_counts=expression.looks_like_counts(),
        )

    if count.factors == 0:
        return Problem(_unadjusted, (effects, variance, np.empty((rows, 0))), finish)
    args = data, informative.astype(float), named_loss(loss if controls is None else "l2")
    return Problem(kernel.fit, args, finish, {"n_factors": count.factors, "factor_method": factor_method})


@overload
def cate_many(datasets: Mapping[Hashable, Dataset], **options: Any) -> dict[Hashable, CateResult]: ...
@overload
def cate_many(datasets: Iterable[Dataset], **options: Any) -> list[CateResult]: ...
def cate_many(datasets: Any, **options: Any) -> Any:
    """``cate`` on many data sets, in batches of bounded memory. Those of one shape share a compiled program.

    Parameters
    ----------
    datasets
        Tuples ``(y, primary)`` or ``(y, primary, nuisance)``, or a mapping from names to them.
    **options
        ``n_factors`` and the other options of ``cate``, for all data sets.

    Returns
    -------
    A list of results, or a dictionary for a mapping. Nothing warns: look at each result's ``status``.
    """
    named = datasets.items() if isinstance(datasets, Mapping) else enumerate(datasets)
    results: list[CateResult] = []
    waiting: list[Problem[CateResult]] = []
    values = 0
    for name, dataset in named:
        if not isinstance(dataset, tuple | list) or len(dataset) not in (2, 3):
            raise InputError(f"Data set {name} must be a tuple (y, primary) or (y, primary, nuisance).")
        try:
            waiting.append(cate.problem(*dataset, **options))
        except InputError as error:
            raise InputError(f"Data set {name}: {error}") from error
        values += np.size(dataset[0])
        if values >= _VALUES_AT_ONCE:
            results += solve_many(waiting)
            waiting, values = [], 0
    results += solve_many(waiting)
    return dict(zip(datasets, results, strict=True)) if isinstance(datasets, Mapping) else results
