"""Every method's problem for one pair: its own instruments, with what it takes from the whole genome."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from mrjax.errors import InputError, warn
from mrjax.gwas.harmonise.pair import Pair
from mrjax.gwas.harmonise.scales import Scales
from mrjax.gwas.reference.ldsc import Ldsc, regress
from mrjax.methods import registry
from mrjax.methods.batch import Stated, state
from mrjax.methods.result import COLUMNS, Result, Unfitted
from mrjax.status import HARMLESS, Status
from mrjax.workflows.pair.plan import Plan, method_of
from mrjax.workflows.pair.selection import Selected

Learn = Callable[[], Mapping[str, Any]]

# A fault of the background says more than these, so it takes their place.
_YIELDING = HARMLESS | {Status.NO_FOREGROUND.word}


def regress_for(plan: Plan, pair: Pair, m: float) -> Ldsc | None:
    """LD score regression, which MR-APSS needs and from which RAPS takes the samples' overlap if it can."""
    try:
        return regress(pair, m)
    except InputError as error:
        if plan.model:
            raise
        if "raps" in plan.designs:
            warn(f"raps assumes that the samples do not overlap. {error}")
        return None


def state_method(
    plan: Plan, label: str, instruments: Selected, pair: Pair, regression: Ldsc | None, learn: Learn
) -> Stated:
    """The problem behind one of the plan's labels. Only MR-APSS's own row waits for ``learn``."""
    name, table = method_of(label), instruments.table
    try:
        options = plan.settings[name] | instruments.ld_options(plan, name)
    except InputError as error:
        return Unfitted.because(error, name, table)
    if name == "apss" and regression:
        background = replace(regression.background, threshold=instruments.threshold, selection=plan.model)
        if label == name:
            options = {"background": replace(background, **learn()), **options}
        else:
            options = {"background": background, **options, "selection": "threshold"}
    elif name == "raps" and regression:
        options = {"overlap": regression.background.overlap, **options}
    elif name == "cause" and "nuisance" not in options:
        from mrjax.methods.cause.nuisance import cause_nuisance

        try:
            pair.require_genome_wide()
            options = {"nuisance": cause_nuisance(pair.effects(pair.shared)), **options}
        except InputError as error:
            return Unfitted.because(error, name, table)
    return state(registry.estimator(name), table, options)


def as_reported(label: str, result: Result, regression: Ldsc | None, scales: Scales) -> Result:
    """A result under its label, with the status that its background and its size call for."""
    status = result.status
    if method_of(label) == "apss" and regression and regression.status != "ok" and status in _YIELDING:
        status = regression.status
    # In SDs per SD, of liability for a binary trait, this is Steiger's test on the method's own instruments.
    if status in HARMLESS and result.pvalue < 0.05 and abs(result.beta) * scales.comparable > 1:
        status = Status.WRONG_DIRECTION.word
    return replace(result, method=label, status=status)


def results_table(results: Mapping[str, Result], scales: Scales) -> pd.DataFrame:
    """A row per method: the common columns, the estimate on other scales, then each method's details."""
    table = pd.DataFrame([result.to_dict() for result in results.values()])
    parts = [table[list(COLUMNS)], scales.columns(table), table.drop(columns=list(COLUMNS))]
    return pd.concat(parts, axis="columns")
