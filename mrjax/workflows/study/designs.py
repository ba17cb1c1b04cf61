"""What a method does in a scenario: its instruments, its options, and what it is told of the truth."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from mrjax.background import Background
from mrjax.errors import InputError
from mrjax.methods import registry
from mrjax.methods.base import AnyMethod, InstrumentRule, Steps
from mrjax.methods.batch import Prepared, prepare
from mrjax.methods.registry import MethodLike
from mrjax.methods.result import Unfitted
from mrjax.options import number, p_threshold, require_choice, whole_number
from mrjax.simulate.base import Replicate, Scenario
from mrjax.workflows.study.kernels import ablated

Methods: TypeAlias = registry.Methods | Mapping[str, MethodLike | Mapping[str, Any]]

# Those of a run, less the two whose bootstraps would take most of the time.
_USUAL_METHODS = ("apss", "raps", "ivw", "egger", "divw")
_NEED_OTHER_DATA = ("ld", "exposures")
# Stands for an estimated background, until ``Steps.with_background`` puts that in its place.
_EMPTY_BACKGROUND = Background(cov=np.zeros((6, 6)), kappa=0)


@dataclass(frozen=True)
class StudyDesign:
    """One method in one scenario.

    Attributes
    ----------
    rule, options
        How the instruments are selected, and the options that are the same in every replicate.
    estimated
        The options that are estimated from each replicate.
    without
        The part of a background that is left out.
    """

    method: AnyMethod
    rule: InstrumentRule
    options: dict[str, Any]
    estimated: tuple[str, ...]
    without: str | None

    def options_with(self, estimates: Mapping[str, Any]) -> dict[str, Any]:
        """All the method's options in a replicate."""
        options = self.options | dict(estimates)
        if "background" in self.method.spec.needs:
            background = _ablated(options["background"], self.without)
            threshold = background.threshold if "background" in estimates else None
            options["background"] = dataclasses.replace(
                background, threshold=threshold or self.rule.threshold
            )
        return options

    def steps(self) -> Steps[Any] | None:
        """The method's steps for replicates on the device, or None if it is a plain function."""
        steps = self.method.spec.steps
        estimates = {"background": _EMPTY_BACKGROUND} if "background" in self.estimated else {}
        return steps and steps(None, **self.options_with(estimates))

    def prepare(self, replicate: Replicate) -> Prepared:
        """One replicate's table, as the public function takes it."""
        table, spec = replicate.instruments(self.rule), self.method.spec
        try:
            estimates = {need: replicate.estimate(need, self.rule) for need in self.estimated}
        except InputError as error:
            return Unfitted.because(error, spec.name, table, spec.label)
        return prepare(self.method, table, self.options_with(estimates))

    def record(self) -> dict[str, Any]:
        """The settings, for ``study.json``."""
        settings = {"method": self.method.spec.name, "threshold": self.rule.threshold} | self.options
        if "background" in self.method.spec.needs:
            given = self.options.get("background")
            settings |= {"background": vars(given) if given else "estimated", "without": self.without}
        return settings


def variants(methods: Methods | None, scenarios: Iterable[Scenario]) -> dict[str, dict[str, Any]]:
    """Each variant's settings by its label, with the estimator under ``method``."""
    if methods is None:
        scored = all(scenario.genome_wide or scenario.true_background() for scenario in scenarios)
        usual = registry.find_methods(_USUAL_METHODS).values()
        methods = [method for method in usual if scored or "background" not in method.spec.needs]
    if not isinstance(methods, Mapping):
        return {name: {"method": method} for name, method in registry.find_methods(methods).items()}
    found = {}
    for label, given in methods.items():
        own: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {"method": given}
        found[str(label)] = own | {"method": registry.find_method(own.get("method") or label)}
    if not found:
        raise InputError("Name at least one method.")
    return found


def checked_design(
    variant: Mapping[str, Any], scenario: Scenario, replicates: int
) -> tuple[StudyDesign, int]:
    """A variant's design in a scenario, and its number of replicates."""
    options = dict(variant)
    method, linked = options.pop("method"), getattr(scenario, "linked", False)
    spec = method.spec
    if not spec.general:
        raise InputError(
            f"A study's tables have many variants and one exposure, so {spec.name} cannot be used."
        )
    for name in options.keys() & _NEED_OTHER_DATA:
        raise InputError(f"A study draws its own variants, with one exposure, so {name} cannot be used.")
    replicates = min(replicates, whole_number("replicates", options.pop("replicates", replicates), 1))
    asked, (rule, options) = options, spec.split_rule(options)
    if "r2" in asked.keys() - options.keys() and not linked:
        raise InputError(f"The variants of {scenario.model} are unlinked, so r2 does not apply.")
    selects = scenario.genome_wide or "threshold" in asked.keys() - options.keys()
    threshold = min(p_threshold("threshold", rule.threshold) if selects else 1.0, scenario.selected_at)
    rule = rule._replace(threshold=threshold, r2=number("r2", rule.r2, below=1))

    without = _settle_background(options, scenario, method) if "background" in spec.needs else None
    if "n" in spec.needs and scenario.sample_size:
        options.setdefault("n", scenario.sample_size)
    estimated = tuple(need for need in spec.needs if need in scenario.estimates and need not in options)
    if "nuisance" in spec.needs and "nuisance" not in (*estimated, *options):
        raise InputError(f"{spec.name} needs a genome-wide model, or its nuisance parameters as an option.")
    spec.check_options(options)
    design = StudyDesign(method, rule, options, estimated, without)

    if (steps := design.steps()) and scenario.columns is not None:
        wanted = {*steps.columns, *["pval_selection"] * (steps.selection_threshold < 1)}
        for column in wanted - set(scenario.columns):
            hint = " Only a model with a third sample has it: use threshold." * (column == "pval_selection")
            raise InputError(
                f"{spec.name} needs the column {column}, which {scenario.model} does not draw.{hint}"
            )
    if not selects:
        spec.limit(steps).require(getattr(scenario, "n_variants", 0))
    return design, replicates


def _settle_background(options: dict[str, Any], scenario: Scenario, method: AnyMethod) -> str | None:
    """Leave a ``Background`` among the options, or none if it is to be estimated. Returns ``without``."""
    given, without = options.pop("background", None), options.pop("without", None)
    linked = getattr(scenario, "linked", False)
    if without is not None:
        require_choice("without", without, ("omega", "c", "both"))
    if isinstance(given, Background):
        if given.learned and not linked:
            raise InputError("This model's variants are unlinked, so a learned selection does not apply.")
        options["background"] = given if given.kappa is not None or linked else unlinked(given)
    else:
        if scenario.columns is not None and "ld_score" not in scenario.columns:
            raise InputError(
                f"{method.spec.name} needs LD scores, which the model {scenario.model} does not have."
            )
        chosen = {None: "estimated" if scenario.genome_wide else "true", True: "true"}.get(given, given)
        require_choice("background", chosen, ("estimated", "true"))
        if chosen == "estimated" and not scenario.genome_wide:
            raise InputError("Only a genome-wide model has the variants from which to estimate a background.")
        if chosen == "true":
            if (true := scenario.true_background()) is None:
                raise InputError(f"The model {scenario.model} has no true background. Give an mr.Background.")
            options["background"] = unlinked(true)
    if "selection" in method.spec.options:
        clumped = linked or getattr(given, "kappa", None) is not None
        options.setdefault(
            "selection", getattr(given, "selection", None) or ("clumped" if clumped else "threshold")
        )
    return without


def unlinked(background: Background) -> Background:
    """The background as ``mr.analyse`` completes it where clumping removes nothing."""
    return dataclasses.replace(background, kappa=0)


def _ablated(background: Background, without: str | None) -> Background:
    if without is None:
        return background
    omega, c, cov = ablated(background.omega, background.c, background.cov, without)
    return dataclasses.replace(background, omega=omega, c=c, cov=cov)
