"""What a run or a screen will fit, checked before any file is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mrjax.errors import InputError
from mrjax.gwas.reference.clump import check_settings
from mrjax.gwas.reference.fetch import cached_ld_scores, cached_panel
from mrjax.methods.base import AnyMethod, InstrumentRule
from mrjax.methods.registry import options_by_method
from mrjax.options import checked_seed


class PlannedFit(NamedTuple):
    """One row of a pair's results. A ``companion`` is shown beside a method that was asked for."""

    method: AnyMethod
    label: str
    rule: InstrumentRule
    options: dict[str, Any]
    companion: bool = False

    def needs(self, option: str) -> bool:
        """Whether the workflow is to fill in this option."""
        return option in self.method.spec.needs and option not in self.options

    @property
    def selection(self) -> str | None:
        """The model of selection, for a method that models the background."""
        if "background" not in self.method.spec.needs:
            return None
        return self.options.get("selection", "clumped" if "selection" in self.method.spec.options else "none")


@dataclass(frozen=True)
class Plan:
    """The fits by the names of their rows. Methods that model the background come first, and so lead."""

    fits: dict[str, PlannedFit]
    window_kb: float
    seed: int

    @classmethod
    def checked(
        cls,
        methods: Mapping[str, AnyMethod],
        options: Mapping[str, Mapping[str, Any]] | None,
        window_kb: float,
        seed: int,
    ) -> "Plan":
        seed, fits = checked_seed(seed), {}
        settings = options_by_method(methods, options or {}, {"seed": seed})
        for name in sorted(methods, key=lambda name: not methods[name].spec.rule.models_background):
            spec = methods[name].spec
            rule, own = spec.split_rule(settings[name])
            check_settings(rule.threshold, rule.r2, window_kb)
            spec.check_options(own, also=("threshold", "r2"))
            fits[name] = PlannedFit(methods[name], spec.label, rule, own)
            if companion := spec.companion and spec.companion(own):
                if companion.name in methods:
                    raise InputError(
                        f"{name} has a row called {companion.name}, so give your method another name."
                    )
                fits[companion.name] = PlannedFit(
                    methods[name], companion.label, rule, companion.options, True
                )
        return cls(fits, window_kb, seed)

    def with_other_exposures(self) -> tuple["Plan", "Plan"]:
        """The fits that can only give a total effect, and those that then give a direct one."""
        alone = {name: fit for name, fit in self.fits.items() if fit.method.spec.exposures == "one"}
        joint = {
            name: fit._replace(label=f"Multivariable {fit.label}") if fit.method.spec.general else fit
            for name, fit in self.fits.items()
            if name not in alone
        }
        return replace(self, fits=alone), replace(self, fits=joint)

    def needs(self, option: str) -> list[str]:
        """The methods that can take this from the whole genome."""
        return [name for name, fit in self.fits.items() if option in fit.method.spec.needs]

    @property
    def rules(self) -> list[InstrumentRule]:
        """The distinct ways in which instruments are chosen."""
        return list(dict.fromkeys(fit.rule for fit in self.fits.values()))

    @property
    def learned_rule(self) -> InstrumentRule | None:
        """The clumping whose selection is to be learned from the panel, if any method models that."""
        return next((fit.rule for fit in self.fits.values() if fit.selection == "clumped"), None)

    def to_dict(self) -> dict[str, Any]:
        """The record of what was asked for, with what a report needs to describe each row."""
        asked = {name: fit for name, fit in self.fits.items() if not fit.companion}
        return {
            "methods": {name: fit.rule._asdict() | fit.options for name, fit in asked.items()},
            "rows": {
                name: {"label": fit.label, "citation": fit.method.spec.citation, "rule": fit.rule._asdict()}
                for name, fit in self.fits.items()
            },
            "window_kb": self.window_kb,
        }


def require_references(ld_scores: object, panel: object) -> None:
    """Tell a newcomer of both at once."""
    if not (ld_scores or panel or cached_ld_scores() or cached_panel()):
        raise InputError(
            "LD scores and an LD panel are needed: run mrjax fetch once, or give ld_scores= and panel= "
            "(--ld-scores and --panel)."
        )
