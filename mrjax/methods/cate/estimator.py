"""CATE: tests of many outcomes, adjusted for hidden confounders."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sized
from functools import partial
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.kernels.cate import effects as kernel
from mrjax.kernels.cate.factors import VARIANCE_FLOOR, FactorModel
from mrjax.kernels.numerics.robust import named_loss
from mrjax.methods.cate.calibration import shared_variance
from mrjax.methods.cate.count import FactorCount, bi_cross_validation, eigenvalue_difference
from mrjax.methods.cate.design import DesignMatrix, ExpressionMatrix
from mrjax.methods.cate.result import CateResult, PerVariable
from mrjax.methods.cate.testing import confounding_tests, gene_tests
from mrjax.methods.instruments import Floats
from mrjax.methods.result import concerns
from mrjax.options import checked_seed, require_choice, require_size, whole_number
from mrjax.runtime.batch import Call, run_calls
from mrjax.status import Status, word

Dataset = tuple[Any, Any] | tuple[Any, Any, Any]
# The kernel's call, and the function that makes a result of its output. A fit without factors has no call.
Prepared = tuple[Call | None, Callable[[kernel.CateFit | None], CateResult]]

# A batch holds the residuals of about this many values at a time.
_VALUES_AT_ONCE = 1 << 24
MAX_VALUES, MAX_FACTORS, MAX_TRIED = 2_000_000_000, 1000, 200
# The most samples or genes, whichever are fewer, for which every eigenvalue is found.
MAX_DECOMPOSED = 10_000
_RAW_COUNTS = "The values look like raw counts. Normalise them and take logarithms first."


def _count_factors(
    data: kernel.GeneRegressions, n_factors: int | str | None, max_factors: int, seed: int
) -> FactorCount:
    if not isinstance(n_factors, str | None):
        room = min(len(data.residuals), int(np.count_nonzero(data.variance))) - 1
        if n_factors > room:
            raise InputError(
                f"At most {room} factors fit in {len(data.residuals)} residual degrees of freedom and "
                f"{np.count_nonzero(data.variance)} varying genes; got {n_factors}."
            )
        return FactorCount(int(n_factors))
    with progress.task("Choosing the number of factors"):
        if n_factors == "ed":
            return eigenvalue_difference(data, max_factors)
        return bi_cross_validation(data, max_factors, seed)


def _unadjusted(effects: Floats, variance: Floats, rows: int) -> kernel.CateFit:
    """The fit without factors, which needs no kernel."""
    factors = FactorModel._make([np.empty((rows, 0)), effects[:0], variance, np.True_])
    return kernel.CateFit._make([effects, effects[:, :0], factors, 0 * variance, np.asarray(Status.OK)])


def _gene_status(y: ExpressionMatrix, variance: Floats, noise: Floats) -> pd.Series:
    codes = np.where(noise <= VARIANCE_FLOOR * variance * (1 + 1e-9), 1, 0)
    flat = y.values[:, variance == 0]
    codes[variance == 0] = np.where((flat == flat[0]).all(axis=0), 2, 3)
    words = [
        status.word for status in (Status.OK, Status.VARIANCE_FLOORED, Status.CONSTANT, Status.DEGENERATE)
    ]
    return pd.Series(pd.Index(words)[codes], y.genes, name="status")


def cate(
    y: Any,
    primary: Any,
    nuisance: Any = None,
    n_factors: int | str | None = None,
    *,
    negative_controls: Any = None,
    factor_method: str = "ml",
    loss: str = "huber",
    calibrate: bool | Literal["mad"] = True,
    max_factors: int = 20,
    seed: int = 0,
) -> CateResult:
    """Estimate and test the effects of primary variables on many genes, adjusting for hidden confounders.

    Parameters
    ----------
    y
        Samples by genes, as an array or a DataFrame, without missing values.
    primary, nuisance
        The variables to test and the known ones to adjust for: arrays, Series or DataFrames. Rows are matched
        to ``y`` by name if both have names. Text and categorical columns are compared with their first
        level, ignoring case and stray spaces. An intercept is always included, and redundant nuisance
        columns do no harm.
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
        Centre and scale the statistics so that those of unaffected genes look null, which protects against a
        model that fits badly. The median and the median absolute deviation are used, unless many genes are
        affected: a mixture then finds the null. ``"mad"`` always uses the former, as the R package does.
    max_factors, seed
        The most factors that a rule may choose, and the seed of bi-cross-validation's splits.

    Returns
    -------
    CateResult
        Each gene's effect, p-value and false discovery rate, and the factor model.

    Raises
    ------
    InputError
        If values are missing, the samples cannot be matched, a covariate has an ambiguous cell, the other
        variables determine a primary one, or the data cannot hold ``n_factors`` factors.

    References
    ----------
    Wang, Zhao, Hastie and Owen (2017). Confounder adjustment in multiple hypothesis testing. Annals of
    Statistics 45, 1863-1894.

    Examples
    --------
    >>> from mrjax.simulate.expression import expression
    >>> study = expression(n_samples=40, n_genes=1000, n_factors=5)
    >>> fit = mr.cate(study.y, study.group, n_factors=5)
    >>> hits = fit.to_frame().query("fdr < 0.05")
    """
    call, summarise = _prepare(
        y, primary, nuisance, n_factors, negative_controls, factor_method, loss, calibrate, max_factors, seed
    )
    with progress.task("Fitting the factors"):
        result = summarise(call.run() if call else None)
    for concern in concerns("cate", result):
        warn(concern)
    return result


def _prepare(
    y: Any,
    primary: Any,
    nuisance: Any,
    n_factors: int | str | None,
    negative_controls: Any,
    factor_method: str,
    loss: str,
    calibrate: bool | Literal["mad"],
    max_factors: int,
    seed: int,
) -> Prepared:
    """Check the input, regress each gene on the design, and choose the number of factors."""
    require_choice("factor_method", factor_method, kernel.FACTOR_METHODS)
    require_choice("loss", loss, ("huber", "tukey"))
    if calibrate not in (True, False, "mad"):
        raise InputError(f'calibrate must be True, False or "mad"; got {calibrate!r}.')
    if isinstance(n_factors, str):
        require_choice("n_factors, if not a whole number,", n_factors, ("bcv", "ed"))
    elif n_factors is not None:
        whole_number("n_factors", n_factors, 0, MAX_FACTORS)
    max_factors, seed = whole_number("max_factors", max_factors, 1), checked_seed(seed)
    expression = ExpressionMatrix.from_input(y)
    samples, genes = expression.values.shape
    require_size("cate", MAX_VALUES, {"samples": samples, "genes": genes}, "Leave out some genes.")
    fewer = {"samples or genes": min(samples, genes)}
    if n_factors == "ed" or factor_method == "pc":
        name = 'n_factors="ed"' if n_factors == "ed" else 'factor_method="pc"'
        require_size(name, MAX_DECOMPOSED, fewer, "Use the default.")
    if n_factors in (None, "bcv"):
        tried = {"factors": min(max_factors, samples, genes)}
        require_size("Bi-cross-validation", MAX_TRIED, tried, "Lower max_factors.")
    controls = None if negative_controls is None else expression.controls(negative_controls)
    design = DesignMatrix(expression, primary, nuisance)
    with progress.task_if(samples * genes > _VALUES_AT_ONCE, "Regressing the genes on the design"):
        data = design.rotate(expression)
    variance, effects, effect_variance = map(np.asarray, data[1:])
    rows, tested = len(data.residuals), variance > 0
    if not tested.any():
        raise InputError("No gene varies beyond what the design explains.")
    count = _count_factors(data, n_factors, max_factors, seed)
    informative = tested if controls is None else tested & controls
    if informative.sum() < count.factors:
        raise InputError(
            f"{count.factors} factors need as many negative controls that vary; got {informative.sum()}."
        )

    def labelled(values: Floats) -> PerVariable:
        frame = pd.DataFrame(np.where(tested, values, np.nan).T, expression.genes, design.names)
        return frame.iloc[:, 0] if len(design.names) == 1 else frame

    def summarise(output: kernel.CateFit | None) -> CateResult:
        fit = output or _unadjusted(effects, variance, rows)
        beta, confounding, scores, loadings, noise = map(np.asarray, (*fit[:2], *fit.factors[:3]))
        by_gene = np.where(tested, noise if controls is None else noise + fit.uncertainty, np.nan)
        se = np.sqrt(np.outer(effect_variance + np.sum(confounding**2, 1) / len(expression.samples), by_gene))
        shared = partial(
            shared_variance, residuals=np.asarray(data.residuals), variance=variance, factors=fit.factors
        )
        tests = [gene_tests(row, tested, rows, rows - count.factors, calibrate, shared) for row in beta / se]
        z, pvalue, fdr = np.stack([each[:3] for each in tests], axis=1)
        gene_status = _gene_status(expression, variance, noise)
        findings = {
            Status(int(fit.status)): fit.status != Status.OK,
            Status.DEGENERATE: np.isnan(z[:, tested]).any(),
            Status.VARIANCE_FLOORED: (gene_status == Status.VARIANCE_FLOORED.word).any(),
            Status.CAP_REACHED: count.capped,
        }
        names = [f"factor{index + 1}" for index in range(count.factors)]
        return CateResult(
            z=labelled(z),
            pvalue=labelled(pvalue),
            fdr=labelled(fdr),
            beta=labelled(beta),
            se=labelled(se),
            z_raw=labelled(beta / se),
            beta_unadjusted=labelled(effects),
            z_unadjusted=labelled(
                effects / np.sqrt(np.outer(effect_variance, np.where(tested, variance, 1)))
            ),
            gene_status=gene_status,
            variables=pd.DataFrame(
                {name: [each.summary[name] for each in tests] for name in tests[0].summary}
                | confounding_tests(confounding, effect_variance, rows),
                design.names,
            ),
            n_factors=count.factors,
            factors=pd.DataFrame(design.factors_by_sample(scores, confounding), expression.samples, names),
            loadings=pd.DataFrame(loadings.T, expression.genes, names),
            noise_variance=pd.Series(np.where(tested, noise, 0), expression.genes, name="noise_variance"),
            factor_evidence=count.evidence,
            loss=loss if controls is None else None,
            status=word(next((status for status, found in findings.items() if found), Status.OK)),
            _cautions=(*design.notes, *[_RAW_COUNTS] * expression.looks_like_counts()),
        )

    if count.factors == 0:
        return None, summarise
    args = data, informative.astype(float), named_loss(loss if controls is None else "l2")
    return Call(kernel.fit, args, {"n_factors": count.factors, "factor_method": factor_method}), summarise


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
    list or dict of CateResult
        A dictionary for a mapping. Nothing warns, so look at each result's ``status`` and ``caution``.

    Raises
    ------
    InputError
        As for ``cate``. The message names the data set.

    Examples
    --------
    >>> from mrjax.simulate.expression import expression
    >>> studies = [expression(n_samples=40, seed=seed) for seed in range(3)]
    >>> fits = mr.cate_many([(study.y, study.group) for study in studies], n_factors=5)
    """
    signature = inspect.signature(cate)
    named = datasets.items() if isinstance(datasets, Mapping) else enumerate(datasets)
    results: list[CateResult] = []
    waiting: list[Prepared] = []
    values = 0
    with progress.task("Fitting CATE", len(datasets) if isinstance(datasets, Sized) else None) as advance:
        for name, dataset in named:
            if not isinstance(dataset, tuple | list) or len(dataset) not in (2, 3):
                raise InputError(f"Data set {name} must be a tuple (y, primary) or (y, primary, nuisance).")
            arguments = signature.bind(*dataset, **options)
            arguments.apply_defaults()
            try:
                waiting.append(_prepare(**arguments.arguments))
            except InputError as error:
                raise InputError(f"Data set {name}: {error}") from error
            values += np.size(dataset[0])
            if values >= _VALUES_AT_ONCE:
                results += _fit_together(waiting)
                waiting, values = [], 0
            advance(1)
        results += _fit_together(waiting)
    return dict(zip(datasets, results, strict=True)) if isinstance(datasets, Mapping) else results


def _fit_together(prepared: list[Prepared]) -> list[CateResult]:
    outputs = iter(run_calls([call for call, _ in prepared if call]))
    return [summarise(next(outputs) if call else None) for call, summarise in prepared]
