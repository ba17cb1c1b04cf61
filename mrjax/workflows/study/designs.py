"""What a method does in a scenario: its instruments, its options, and what it is told of the truth."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mrjax.background import Background
from mrjax.columns import EFFECTS
from mrjax.errors import InputError, TooFewInstruments
from mrjax.methods import registry
from mrjax.methods.base import Problem
from mrjax.methods.cause.nuisance import CauseNuisance
from mrjax.options import p_threshold, require_choice, whole_number
from mrjax.runtime.checkpoints import fingerprint
from mrjax.simulate.scenarios import GenomeWide, Scenario, Selected, Standardised

Methods = str | Iterable[str] | Mapping[str, str | Mapping[str, Any]]

# An estimator states its problem on this table. The kernel and the options are kept, and the data replaced.
_PILOT = pd.DataFrame(
    dict(zip(EFFECTS, (np.linspace(1, 2, 8), 0.1, np.linspace(1, 0, 8), 0.1), strict=True))
).assign(ld_score=1.0, pval_selection=0.0)
_ANY_NUISANCE = CauseNuisance(np.ones(1), np.ones(1), np.ones(1), rho=0)
# Those of a run, less the two whose bootstraps would take most of the time.
_USUAL_METHODS = ("apss", "raps", "ivw", "egger", "divw")
_NEED_OTHER_DATA = ("ld", "exposures")


@dataclass(frozen=True)
class Design:
    """One method in one scenario.

    ``threshold`` selects the instruments, and ``options`` go to the estimator. MR-APSS's ``background`` is
    None if it is estimated from each replicate, and ``without`` names the parts of it that are left out.
    ``minimum`` is the fewest instruments that the estimator takes, and ``width`` its work for each.
    """

    method: str
    threshold: float
    options: dict[str, Any]
    background: Background | None
    without: str | None
    minimum: int
    width: int

    @property
    def regresses(self) -> bool:
        return self.method == "apss" and self.background is None

    def record(self) -> dict[str, Any]:
        """The settings, for ``study.json``."""
        background = "estimated" if self.background is None else vars(self.background)
        own = {"background": background, "without": self.without} if self.method == "apss" else {}
        return {"method": self.method, "threshold": self.threshold} | own | self.options

    def ablated(self, background: Background) -> Background:
        if self.without is None:
            return background
        omega, c = self.without == "c", self.without == "omega"
        kept = np.repeat([omega, c], 3)
        return dataclasses.replace(
            background,
            omega=background.omega * omega,
            c=background.c if c else np.eye(2),
            cov=None if background.cov is None else background.cov * np.outer(kept, kept),
        )


def pilot(method: str, options: Mapping[str, Any], rows: int = len(_PILOT)) -> Problem[Any]:
    """The estimator's own statement of its kernel, with these options checked and the rest filled in."""
    nuisance = {"nuisance": _ANY_NUISANCE} if method == "cause" else {}
    return registry.estimator(method).problem(_PILOT.head(rows), **{**nuisance, **options})


def _needs(method: str, options: Mapping[str, Any]) -> tuple[int, int]:
    """A design's ``minimum`` and ``width``."""
    registry.check_options(method, options)
    for rows in range(len(_PILOT)):
        with contextlib.suppress(TooFewInstruments):
            return rows, pilot(method, options, rows).width
    return len(_PILOT), pilot(method, options).width


def variants(methods: Methods | None, scenarios: Iterable[Scenario]) -> dict[str, dict[str, Any]]:
    """Each variant's settings by its label, with the estimator's name under ``method``."""
    if methods is None:
        scored = all(isinstance(scenario, Standardised) for scenario in scenarios)
        methods = [name for name in _USUAL_METHODS if scored or name != "apss"]
    if not isinstance(methods, Mapping):
        names = list(methods) if isinstance(methods, Iterable) and not isinstance(methods, str) else [methods]
        return {name: {"method": name} for name in registry.method_names(",".join(map(str, names)))}
    found = {}
    for label, given in methods.items():
        own = dict(given) if isinstance(given, Mapping) else {"method": given}
        found[str(label)] = own | {"method": registry.full_name(own.get("method", label))}
    if not found:
        raise InputError("Name at least one method.")
    return found


def design(
    variant: Mapping[str, Any], scenario: Scenario, replicates: int, known: dict[str, tuple[int, int]]
) -> tuple[Design, int]:
    """A variant's checked design and its replicates. ``known`` spares a grid the same checks again."""
    options = dict(variant)
    method, genome = options.pop("method"), isinstance(scenario, GenomeWide)
    if not registry.METHODS[method].in_all:
        raise InputError(f"A study's tables have many variants and one exposure, so {method} cannot be used.")
    for name in options.keys() & _NEED_OTHER_DATA:
        raise InputError(f"A study's variants are unlinked and have one exposure, so {name} cannot be used.")
    replicates = min(replicates, whole_number("replicates", options.pop("replicates", replicates), 1))
    usual = registry.METHODS[method].design.threshold if genome else 1
    threshold = p_threshold("threshold", options.pop("threshold", usual))
    if isinstance(scenario, Selected):
        threshold = min(threshold, scenario.threshold)
    if "selection_threshold" in options and scenario.model != "weak":
        raise InputError("Only the model weak has a third sample for selection_threshold. Use threshold.")

    background, without = None, None
    if method == "apss":
        given, without = options.pop("background", None), options.pop("without", None)
        background = _background(given, scenario)
        if without is not None:
            require_choice("without", without, ("omega", "c", "both"))
        model = "threshold" if getattr(given, "kappa", None) is None else "clumped"
        options.setdefault("selection", getattr(given, "selection", None) or model)
        options["threshold"] = threshold
    elif method == "cml":
        options.setdefault("n", scenario.sample_size)
    elif method == "cause" and not (genome or "nuisance" in options):
        raise InputError("cause needs a genome-wide model, or its nuisance parameters as an option.")
    if method == "raps":
        threshold = min(threshold, p_threshold("selection_threshold", options.get("selection_threshold", 1)))
    if (asked := fingerprint(method, options)) not in known:
        known[asked] = _needs(method, options)
    return Design(method, threshold, options, background, without, *known[asked]), replicates


def _background(given: object, scenario: Scenario) -> Background | None:
    if not isinstance(scenario, Standardised):
        raise InputError(f"apss needs LD scores, which the model {scenario.model} does not have.")
    genome = isinstance(scenario, GenomeWide)
    if isinstance(given, Background):
        if given.learned:
            raise InputError("A study's variants are unlinked, so a learned selection does not apply.")
        return given if given.kappa is not None else unlinked(given)
    chosen = ("estimated" if genome else "true") if given is None else "true" if given is True else given
    require_choice("background", chosen, ("estimated", "true"))
    if chosen == "estimated" and not genome:
        raise InputError("Only a genome-wide model has the variants from which to estimate a background.")
    if chosen == "true" and scenario.omega is None:
        raise InputError(f"The model {scenario.model} has no true background.")
    return unlinked(Background(scenario.omega, scenario.c)) if chosen == "true" else None


def unlinked(background: Background) -> Background:
    """The background as ``mr.analyse`` completes it where clumping removes nothing."""
    return dataclasses.replace(background, kappa=0)
