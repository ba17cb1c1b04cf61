"""MR-APSS, as published and with heavy tails and a second pathway."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mrjax.background import Background, LearnedSelection
from mrjax.columns import EFFECTS, TRAITS
from mrjax.errors import InputError
from mrjax.kernels import apss as kernel
from mrjax.kernels.apss.solvers import SOLVERS
from mrjax.kernels.base import Effects, bucket, by_device
from mrjax.kernels.numerics.newton import Maximum
from mrjax.methods.apss.selection import (
    level_of,
    selection_model,
    selection_name,
    threshold_factor,
    was_learned_for,
)
from mrjax.methods.base import Companion, InstrumentRule, Problem, Steps, estimator
from mrjax.methods.estimate import Estimate
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.result import Result
from mrjax.options import number, require_choice

BACKGROUND = ("omega_11", "omega_12", "omega_22", "c_11", "c_12", "c_22")
# On a CPU the robust fit skips its padding, so few lengths are needed, and few compilations.
_ROBUST_SIZES = (3072, 12288)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ApssResult(Result):
    """An MR-APSS fit. The test is a likelihood ratio, and the interval a profile interval.

    Attributes
    ----------
    robust
        Whether the model had heavy tails and room for a second pathway. If so, the foreground below is the
        main pathway's alone.
    second_slope, second_share
        The slope of the second pathway and its share of the instruments on either pathway. NaN unless the
        data support one. A slope above 1 SD per SD suggests the reverse effect, of about its inverse.
    second_pathway
        Each instrument's posterior probability of being on it, in the order of ``instruments``.
    breakdown_share
        The least share of those instruments that, acting through a confounder, would explain the effect away
        at the 5% level. It is 0 if the effect is not significant, and NaN without ``robust`` or ``interval``.
    pi, sigma2, tau2
        The foreground's share, and its variances of exposure effects and of direct effects. The variances are
        per variant if ``robust`` or ``learned``, and otherwise per unit of LD score.
    learned
        Whether the selection was the one learned from a panel.
    widening
        The factor on the standard error from the uncertainty of Ω and C.
    foreground
        Each instrument's posterior probability of being foreground, in the order of ``instruments``.
    n_valid
        π times the number of instruments.
    total_strength, average_strength
        The sum and the mean over instruments of the expected squared foreground effect on the exposure.
    maximum
        The maximum in the solver's coordinates, where ``influence`` and ``posterior`` begin.
    """

    robust: bool
    second_slope: float
    second_share: float
    breakdown_share: float
    selection: str
    learned: bool
    threshold: float
    r_f: float
    pi: float
    sigma2: float
    tau2: float
    n_valid: float
    total_strength: float
    average_strength: float
    widening: float
    lrt: float
    loglik: float
    foreground: Floats
    second_pathway: Floats
    background: Background
    maximum: Maximum

    @property
    def caution(self) -> str | None:
        if not self.background.omega.any() and np.array_equal(self.background.c, np.eye(2)):
            return "there is no background, so genetic correlation and sample structure pass for an effect."
        return None


def _estimate(effects: Effects, *arrays: Any, robust: bool, **static: Any) -> Estimate:
    fit, count = (
        (kernel.fit_robust if robust else kernel.fit)(effects, *arrays, **static),
        effects.weight.sum(),
    )
    details = {
        "second_slope": fit.second_slope,
        "second_share": fit.second_share,
        "breakdown_share": fit.breakdown_share,
        "pi": fit.share,
        "sigma2": fit.sigma2,
        "tau2": fit.tau2,
        "n_valid": fit.share * count,
        "total_strength": fit.total_strength,
        "average_strength": fit.total_strength / count,
        "widening": fit.widening,
        "lrt": fit.lrt,
        "loglik": fit.loglik,
    }
    aux = fit.foreground, fit.second_pathway, fit.maximum
    return Estimate(fit.beta, fit.se, (fit.ci[0], fit.ci[1]), fit.pvalue, fit.status, details, aux=aux)


def _with_background(arrays: tuple[Any, ...], omega: Any, c: Any, cov: Any) -> tuple[Any, ...]:
    return omega, c, *arrays[2:4], None if arrays[4] is None else cov


def _with_scaled_background(arrays: tuple[Any, ...], omega: Any, c: Any, cov: Any) -> tuple[Any, ...]:
    rule = arrays[2]._replace(z_threshold=arrays[2].z_threshold * c[0, 0] ** 0.5)
    return _with_background((*arrays[:2], rule, *arrays[3:]), omega, c, cov)


def _as_published(options: Mapping[str, Any]) -> Companion | None:
    """Workflows show the paper's model beside any other."""
    if options.get("selection") == "threshold" and not options.get("robust"):
        return None
    published = {**options, "selection": "threshold", "robust": False}
    return Companion("apss_threshold", "MR-APSS, as published", published)


def _rehearsal(options: Mapping[str, Any]) -> Problem[ApssResult] | None:
    """The default model takes longer to compile than two files take to read."""
    default = options.get("selection", "clumped") == "clumped" and options.get("robust") in (None, True)
    if not (default and by_device(cpu=True, accelerator=False)) or "background" in options:
        return None
    z = np.arange(5.0, 10.0)
    table = pd.DataFrame(dict(zip(EFFECTS, (z, 1.0, z / 2, 1.0), strict=True))).assign(ld_score=1.0)
    learned = LearnedSelection.checked([4, 40, [4, 10], [1, 2], np.zeros(4), np.zeros(3)])
    return apss.spec.problem(table, Background(learned=learned), **options)


@estimator(
    "MR-APSS",
    citation="Hu X, Zhao J, Lin Z, et al. Mendelian randomization for causal inference accounting for "
    "pleiotropy and sample structure using genome-wide summary statistics. Proc Natl Acad Sci USA "
    "2022;119:e2106858119. doi:10.1073/pnas.2106858119",
    min_instruments=kernel.MINIMUM_INSTRUMENTS,
    max_instruments=1_000_000,
    rule=InstrumentRule(5e-5, models_background=True, third_sample=False),
    needs=("background",),
    companion=_as_published,
    rehearsal=_rehearsal,
)
def apss(
    table: Instruments | None,
    background: Background | None = None,
    *,
    robust: bool | None = None,
    threshold: float | None = None,
    selection: str | None = None,
    r_f: float = 0.0,
    solver: str = "newton",
    interval: bool = True,
) -> Steps[ApssResult]:
    """MR-APSS: a causal effect that allows for pleiotropy, sample structure and selection.

    Parameters
    ----------
    table
        Instruments with an ``ld_score`` column and standardised effects (z/√n, with errors 1/√n).
    background
        Ω and C, from ``mr.ldsc``. Leaving out either gives the paper's ablation.
    robust
        Whether to allow heavy tails, and a second pathway for a minority of the instruments, such as a
        heritable confounder or reverse causation makes. That extension is this package's, not the paper's.
        By default it is used with the selection ``"clumped"`` and with no other.
    threshold
        The p-value at which instruments were selected. By default the background's, or else the largest
        exposure p-value in the table.
    selection
        ``"clumped"`` for index SNPs, ``"threshold"`` for unlinked SNPs (the published model), ``"scaled"``
        for the R package's version 2.0.0, or ``"none"``. Needed unless the background says which.
    r_f
        The assumed correlation of exposure effects and direct effects in the foreground.
    solver
        ``"newton"``, ``"em"`` or ``"lbfgs"``.
    interval
        Set to false to save time when only the test is needed.

    Returns
    -------
    ApssResult
        The estimate, its likelihood-ratio test and profile interval, and the fitted mixture.

    Raises
    ------
    InputError
        If the table or an option is invalid, or there are too few instruments.

    References
    ----------
    Hu X, Zhao J, Lin Z, et al. (2022). Mendelian randomization for causal inference accounting for pleiotropy
    and sample structure using genome-wide summary statistics. PNAS 119, e2106858119.

    Examples
    --------
    >>> mr.apss(table, mr.Background.read("results/background.json")).ci
    """
    model = Background() if background is None else background
    if not isinstance(model, Background):
        raise InputError(
            "background must be an mr.Background: mr.Background.read(path), or the .background of "
            "mr.analyse or mr.ldsc."
        )
    if robust not in (None, True, False):
        raise InputError(f"robust must be True, False or None; got {robust!r}.")
    chosen = selection_name(model, selection)
    robust = chosen == "clumped" if robust is None else bool(robust)
    if table and robust:
        table.size = by_device(cpu=bucket(table.count, _ROBUST_SIZES), accelerator=table.size)
    effects = table.effects() if table else None
    if table:
        table.column("ld_score")
        if model.omega.any():
            _require_standardised(table)
    level, rule = selection_model(effects, model, chosen, threshold)
    require_choice("solver", solver, SOLVERS)
    r_f, cov = number("r_f", r_f, -1, 1), model.cov if chosen == "clumped" else None
    if robust:
        # Zeros, so that one compiled program serves backgrounds with and without a covariance.
        cov = np.zeros((6, 6)) if model.cov is None else model.cov

    def finish(estimate: Estimate) -> dict[str, Any]:
        (foreground, second, maximum), rows = estimate.aux, slice(table and table.count)
        return {"foreground": foreground[rows], "second_pathway": second[rows], "maximum": maximum}

    def by_strength(weakest: Any, strongest: Any) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        if isinstance(rule, kernel.Learned):
            return (model.omega, model.c, rule, r_f, cov), {}, was_learned_for(rule, weakest, strongest)
        own = kernel.Selection._make((weakest * threshold_factor(chosen, model), *rule[1:]))
        return (model.omega, model.c, own, r_f, cov), {"threshold": level_of(weakest)}, True

    return Steps(
        _estimate,
        ApssResult,
        (model.omega, model.c, rule, r_f, cov),
        {"robust": robust, "solver": solver, "interval": bool(interval)},
        columns=("ld_score",),
        settings={
            "robust": robust,
            "selection": chosen,
            "learned": isinstance(rule, kernel.Learned),
            "threshold": level,
            "r_f": r_f,
            "background": model,
        },
        finish=finish,
        effects=effects,
        by_strength=by_strength if isinstance(rule, kernel.Learned) or math.isnan(level) else None,
        with_background=_with_scaled_background if chosen == "scaled" else _with_background,
        width=28 if robust else 20,
        passes=14 if robust else 1,
        first_try={} if robust else {"thorough": False},
    )


def restate(fit: ApssResult, r_f: float) -> Problem[ApssResult]:
    """The problem that gave ``fit``, at this ``r_f``."""
    # A threshold of 0 is a default one, taken from instruments so strong that their p-values underflow.
    threshold = fit.threshold or None
    return apss.spec.problem(
        fit.instruments,
        fit.background,
        robust=fit.robust,
        threshold=threshold,
        selection=fit.selection,
        r_f=r_f,
    )


def model_arrays(fit: ApssResult) -> tuple[Any, ...]:
    """The kernel's arguments behind ``fit``, with no more padding than usual."""
    data, ld_score, *rest = restate(fit, fit.r_f).args
    rows = slice(bucket(fit.n_instruments))
    return Effects._make(column[rows] for column in data), ld_score[rows], *rest


def _require_standardised(instruments: Instruments) -> None:
    """Ω is in standardised units. Where the table has sample sizes, they reveal per-allele effects."""
    for trait in TRAITS:
        if f"n_{trait}" in instruments:
            n = pd.to_numeric(instruments.frame[f"n_{trait}"], errors="coerce").to_numpy(float)
            variances = (instruments.column(f"se_{trait}") ** 2 * n)[n > 0]
            if len(variances) and not 0.5 < np.median(variances) < 1.5:
                raise InputError(
                    f"apss needs standardised effects, but se_{trait} is not 1/√n_{trait}. "
                    "Set beta to z/√n and se to 1/√n."
                )
