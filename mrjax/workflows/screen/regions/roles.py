"""Which traits of a screen are analysed in regions, and what such a screen can be asked."""

from collections.abc import Mapping
from typing import Any

from mrjax.errors import InputError
from mrjax.gwas.harmonise.studies import PALINDROMES
from mrjax.gwas.reference.panel import Panel
from mrjax.methods import registry
from mrjax.options import require_choice
from mrjax.workflows.region.fitting import METHODS, CisSettings
from mrjax.workflows.screen.manifest import Entry, Names, chosen_entries
from mrjax.workflows.screen.regions.jobs import RegionJobs

_OPTIONS = ("threshold", "r2", "p1", "p2", "p12")


def roles(
    listed: list[Entry], exposures: Names, outcomes: Names
) -> tuple[list[Entry], list[Entry], list[Entry]]:
    """The exposures with a region, those without, and the outcomes; or nothing, if no trait has a region.

    A trait that has no stated role is an exposure if it has a region, and otherwise an outcome.
    """
    if not any(entry.region for entry in listed):
        return [], [], []
    first, second = chosen_entries(listed, exposures, "exposure"), chosen_entries(listed, outcomes, "outcome")
    in_regions = [entry for entry in first if entry.region]
    others = [
        entry for entry in first if not entry.region and (exposures is not None or entry.role != "both")
    ]
    second = [entry for entry in second if outcomes is not None or entry.role != "both" or not entry.region]
    if in_regions and not second:
        raise InputError("A screen needs an outcome: a row without a region, or whose role is outcome.")
    for entry in (entry for entry in [*in_regions, *second] if in_regions and entry.effects_for):
        raise InputError(f"effects_for, which {entry.trait} has, is not supported in a screen of regions.")
    return in_regions, others, second


def region_jobs(
    panel: Panel, methods: registry.Methods | None, options: Mapping[str, Any], palindromes: str
) -> RegionJobs:
    """What the workers share, from a screen's ``methods`` and its options for ``cis``."""
    require_choice("palindromes", palindromes, PALINDROMES)
    for name in (name for name in options if name not in _OPTIONS):
        raise InputError(f"cis has no option {name!r}. It takes: {', '.join(_OPTIONS)}.")
    chosen = METHODS if methods in (None, "all") else registry.find_methods(methods)
    for name in (name for name, method in chosen.items() if METHODS.get(name) is not method):
        raise InputError(f"A region is fitted by {', '.join(METHODS)}, and not by {name}.")
    return RegionJobs(panel, CisSettings.checked(**options)._replace(methods=tuple(chosen)), palindromes)
