"""What a run or a screen will fit, checked before any file is read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mrjax.errors import InputError
from mrjax.gwas.reference.clump import check_settings
from mrjax.gwas.reference.fetch import cached_ld_scores, cached_panel
from mrjax.methods import registry
from mrjax.methods.registry import Design
from mrjax.options import checked_seed

_PUBLISHED = "apss_threshold"


@dataclass(frozen=True)
class Plan:
    """Each method's design and options, MR-APSS first."""

    designs: dict[str, Design]
    settings: dict[str, dict[str, Any]]
    window_kb: float
    seed: int

    @classmethod
    def checked(
        cls, methods: list[str], options: Mapping[str, Mapping[str, Any]] | None, window_kb: float, seed: int
    ) -> "Plan":
        names, seed = sorted(methods, key=lambda name: name != "apss"), checked_seed(seed)
        settings = registry.options_by_method(names, options or {}, {"seed": seed})
        designs = {}
        for name, given in settings.items():
            changes = {key: given.pop(key) for key in ("threshold", "r2") if key in given}
            designs[name] = registry.METHODS[name].design._replace(**changes)
            check_settings(designs[name].threshold, designs[name].r2, window_kb)
            registry.check_options(name, given, also=("threshold", "r2"))
        return cls(designs, settings, window_kb, seed)

    def only(self, names: Collection[str]) -> "Plan":
        return replace(self, designs={name: design for name, design in self.designs.items() if name in names})

    @property
    def model(self) -> str | None:
        """MR-APSS's selection model, if it is among the methods."""
        return self.settings["apss"].get("selection", "clumped") if "apss" in self.designs else None

    @property
    def labels(self) -> list[str]:
        """The rows of a pair's results. The published MR-APSS stands beside any other model."""
        names = list(self.designs)
        return names if self.model in (None, "threshold") else [names[0], _PUBLISHED, *names[1:]]

    def to_dict(self) -> dict[str, Any]:
        methods = {name: design._asdict() | self.settings[name] for name, design in self.designs.items()}
        return {"methods": methods, "window_kb": self.window_kb}


def method_of(label: str) -> str:
    """The method behind one of a plan's ``labels``."""
    return "apss" if label == _PUBLISHED else label


def require_references(ld_scores: object, panel: object) -> None:
    """Tell a newcomer of both at once."""
    if not (ld_scores or panel or cached_ld_scores() or cached_panel()):
        raise InputError(
            "LD scores and an LD panel are needed: run mrjax fetch once, or give ld_scores= and panel= "
            "(--ld-scores and --panel)."
        )
