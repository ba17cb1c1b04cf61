"""Every method's problem for one pair: its own instruments, with what it takes from the whole genome."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mrjax.columns import TRAITS
from mrjax.errors import InputError, warn
from mrjax.gwas.checks.selection import lacks_small_z
from mrjax.gwas.harmonise.pair import Pair
from mrjax.gwas.harmonise.scales import Scales
from mrjax.gwas.reference.ldsc import Ldsc, regress
from mrjax.methods.batch import Prepared, prepare
from mrjax.methods.instruments import LOOSEN
from mrjax.methods.result import Result, Unfitted
from mrjax.runtime.launcher import launch_ahead
from mrjax.status import HARMLESS, Status
from mrjax.workflows.pair.instruments.selection import InstrumentSet
from mrjax.workflows.pair.plan import Plan, PlannedFit

Learn = Callable[[], Mapping[str, Any]]

# A fault of the background says more than these, so it takes their place.
_YIELDING = HARMLESS | {Status.NO_FOREGROUND.word}
_GENOME_WIDE_DESIGN = 0.01


def rehearse(plan: Plan) -> None:
    """Begin to compile what does not depend on the files. A bad option is left for the real fit to refuse."""
    if (plan.hit_threshold or 0) > _GENOME_WIDE_DESIGN:
        return  # Beside so many candidates, compiling would raise the peak of memory.
    for fit in plan.fits.values():
        with suppress(InputError):
            if (rehearsal := fit.method.spec.rehearsal) and (problem := rehearsal(fit.options)):
                launch_ahead(problem.kernel, *problem.args, **problem.static)


def regress_for(plan: Plan, pair: Pair, m: float) -> Ldsc | None:
    """LD score regression, which gives the background, and the samples' overlap if it can."""
    try:
        return regress(pair, m)
    except InputError as error:
        if plan.needs("background") and lacks_small_z(pair.exposure.z[pair.shared]):
            raise InputError(
                f"{error} Methods such as ivw and egger (--methods) can take the exposure's top hits, "
                "with the outcome's complete file. A list of instruments needs as_given=True (--as-given)."
            ) from None
        if plan.needs("background"):
            raise
        for name in plan.needs("overlap"):
            warn(f"{name} assumes that the samples do not overlap. {error}")
        return None


def prepare_fit(
    fit: PlannedFit, instruments: InstrumentSet, pair: Pair | None, regression: Ldsc | None, learn: Learn
) -> Prepared:
    """A planned fit on its instruments, with what its method needs from the whole genome.

    Only a fit that models the selection by clumping waits for ``learn``.
    """
    found: dict[str, Any] = {}
    try:
        found |= instruments.ld_options(fit)
        if fit.needs("background") and regression:
            learned = learn() if fit.selection == "clumped" else {}
            facts = {"threshold": instruments.threshold, "selection": fit.selection, **learned}
            found["background"] = replace(regression.background, **facts)
        if fit.needs("overlap") and regression:
            found["overlap"] = regression.background.overlap
        if fit.needs("n") and len(instruments.table):
            found["n"] = float(
                np.min([instruments.table[f"n_{trait}"].dropna().median() for trait in TRAITS])
            )
            if np.isnan(found["n"]):
                name = fit.method.spec.name
                raise InputError(
                    f"{name} needs both sample sizes, or the smaller one (--set {name}.n=100000)."
                )
        if fit.needs("nuisance") and pair:
            from mrjax.methods.cause.nuisance import cause_nuisance

            pair.require_genome_wide()
            found["nuisance"] = cause_nuisance(pair.effects(pair.shared))
    except InputError as error:
        return Unfitted.because(error, fit.method.spec.name, instruments.table)
    prepared = prepare(fit.method, instruments.table, found | fit.options)
    if isinstance(prepared, Unfitted) and not instruments.ld:  # A list has no threshold to loosen.
        return replace(prepared, reason=prepared.reason.removesuffix(f" {LOOSEN}"))
    return prepared


def as_reported(
    name: str, fit: PlannedFit, result: Result, regression: Ldsc | None, scales: Scales
) -> Result:
    """A result under its row's name, with the status that its background and its size call for."""
    status = result.status
    if fit.selection and regression and regression.status != "ok" and status in _YIELDING:
        status = regression.status
    # In SDs per SD, of liability for a binary trait, this is Steiger's test on the method's own instruments.
    too_large = abs(result.beta) * scales.comparable > 1 and scales.standardised and not result.is_direct
    if status in HARMLESS and result.pvalue < 0.05 and too_large:
        status = Status.WRONG_DIRECTION.word
    return replace(result, method=name, label=fit.label, status=status)
