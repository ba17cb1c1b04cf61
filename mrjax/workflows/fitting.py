"""Every method of a run on its own instruments, with what it takes from the whole genome."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from mrjax import progress
from mrjax.background import Background
from mrjax.errors import InputError
from mrjax.gwas.ldsc import Ldsc
from mrjax.gwas.pair import Pair
from mrjax.methods.batch import attempt
from mrjax.parallel import side_by_side
from mrjax.result import Result, Unfitted
from mrjax.status import HARMLESS, Status
from mrjax.workflows.selection import Selected

Options = Mapping[str, Any]
Learn = Callable[[Background], Background]

# A fault of the background says more than these, so it takes their place.
_YIELD_TO_BACKGROUND = HARMLESS | {Status.NO_FOREGROUND.word}


def fit_methods(
    selected: Mapping[str, Selected],
    settings: Mapping[str, Options],
    pair: Pair,
    regression: Ldsc | None,
    learn: Learn | None,
) -> tuple[dict[str, Result], Background | None]:
    """The results by label, fitted side by side, and the background as MR-APSS used it."""
    background = regression.background if regression else None
    jobs: dict[str, Callable[[], Result]] = {}
    for name, instruments in selected.items():
        table, options = instruments.table, dict(settings[name])
        if name == "apss" and regression:
            model = options.get("selection", "clumped")
            background = replace(regression.background, threshold=instruments.threshold, selection=model)
            fit = partial(_apss, table, background, regression.status)
            jobs[name] = partial(fit, options, learn if model == "clumped" else None)
            if model != "threshold":
                jobs["apss_threshold"] = partial(fit, options | {"selection": "threshold"}, None)
        elif name == "cause":
            jobs[name] = partial(_cause, table, options, pair)
        else:
            overlap = {"overlap": background.overlap} if name == "raps" and background else {}
            jobs[name] = partial(attempt, name, table, overlap | options)
    results = dict(zip(jobs, side_by_side(*(partial(_labelled, *job) for job in jobs.items())), strict=True))
    return results, getattr(results.get("apss"), "background", background)


def _labelled(label: str, fit: Callable[[], Result]) -> Result:
    with progress.task(f"Fitting {label}"):
        return replace(fit(), method=label)


def _apss(
    table: pd.DataFrame, background: Background, status: str, options: Options, learn: Learn | None
) -> Result:
    result = attempt("apss", table, {"background": learn(background) if learn else background, **options})
    return (
        replace(result, status=status) if status != "ok" and result.status in _YIELD_TO_BACKGROUND else result
    )


def _cause(table: pd.DataFrame, options: Options, pair: Pair) -> Result:
    from mrjax.methods.cause_nuisance import cause_nuisance

    if "nuisance" not in options:
        try:
            pair.require_genome_wide()
            options = {"nuisance": cause_nuisance(pair.effects(pair.shared)), **options}
        except InputError as error:
            return Unfitted.because(error, "cause", table)
    return attempt("cause", table, options)
