"""What a run or a screen will fit, checked before any file is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mrjax.errors import InputError
from mrjax.gwas.harmonise.studies import PALINDROMES
from mrjax.gwas.reference.choose_scores import find_ld_scores
from mrjax.gwas.reference.clump import check_settings
from mrjax.gwas.reference.fetch import cached_ld_scores, cached_panel
from mrjax.gwas.reference.ld_scores import LdScores
from mrjax.gwas.reference.panel import Panel, required_panel
from mrjax.gwas.reference.proxies import checked_r2
from mrjax.methods import registry
from mrjax.methods.base import AnyMethod, InstrumentRule
from mrjax.methods.registry import options_by_method
from mrjax.options import checked_seed, require_choice
from mrjax.runtime.files import StrPath

WINDOW_KB = 1000
PROXY_R2 = 0.8
_NO_CLUMPING = "Instruments that are taken as given are not clumped, so leave out"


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
    def genome_wide(self) -> bool:
        """Whether the method models the whole genome, and so takes MR-APSS's filters and effects z/√n."""
        return is_genome_wide(self.method)

    @property
    def selection(self) -> str | None:
        """The model of selection, for a method that models the background."""
        if "background" not in self.method.spec.needs:
            return None
        return self.options.get("selection", "clumped" if "selection" in self.method.spec.options else "none")


@dataclass(frozen=True)
class Plan:
    """The fits by the names of their rows. Methods that model the background come first, and so lead.

    ``as_given`` takes the exposure's rows as the instruments, with proxies of at least ``proxy_r2``, if any.
    ``only_listed`` says that the user gave a list of variants to keep, which then binds every method.
    """

    fits: dict[str, PlannedFit]
    window_kb: float
    seed: int
    palindromes: str = "infer"
    as_given: bool = False
    proxy_r2: float | None = None
    only_listed: bool = False

    @classmethod
    def checked(
        cls,
        methods: Mapping[str, AnyMethod],
        options: Mapping[str, Mapping[str, Any]] | None,
        window_kb: float,
        seed: int,
        palindromes: str,
        as_given: bool,
        proxies: bool | None,
        proxy_r2: float | None,
        panel: StrPath | None,
        hapmap3: StrPath | None,
    ) -> "Plan":
        """The plan for these options of ``analyse`` and ``screen``. No file is opened."""
        proxy_r2 = _wanted_proxy_r2(as_given, proxies, proxy_r2, panel)
        require_choice("palindromes", palindromes, PALINDROMES)
        if as_given and window_kb != WINDOW_KB:
            raise InputError(f"{_NO_CLUMPING} window_kb (--window-kb).")
        seed, fits = checked_seed(seed), {}
        settings = options_by_method(methods, options or {}, {"seed": seed})
        for name in sorted(methods, key=lambda name: not methods[name].spec.rule.models_background):
            spec = methods[name].spec
            rule, own = spec.split_rule(settings[name])
            if as_given and len(own) < len(settings[name]):
                raise InputError(f"{_NO_CLUMPING} {name}'s threshold and r2.")
            if is_genome_wide(methods[name]):
                rule = rule._replace(third_sample=False)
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
        return cls(fits, float(window_kb), seed, palindromes, as_given, proxy_r2, bool(hapmap3))

    def with_other_exposures(self) -> tuple["Plan", "Plan"]:
        """The fits that can only give a total effect, and those that then give a direct one."""
        alone = {name: fit for name, fit in self.fits.items() if fit.method.spec.exposures == "one"}
        joint = {
            name: fit._replace(label=_multivariable(fit.label)) if fit.method.spec.general else fit
            for name, fit in self.fits.items()
            if name not in alone
        }
        return replace(self, fits=alone), replace(self, fits=joint)

    def needs(self, option: str) -> list[str]:
        """The methods that can take this from the whole genome."""
        return [name for name, fit in self.fits.items() if option in fit.method.spec.needs]

    @property
    def fits_on_genome(self) -> dict[str, PlannedFit]:
        """The fits whose instruments come from the variants that pass MR-APSS's filters."""
        return {name: fit for name, fit in self.fits.items() if fit.genome_wide}

    @property
    def fits_on_hits(self) -> dict[str, PlannedFit]:
        """The fits that take the files' own effects, at any variant."""
        return {name: fit for name, fit in self.fits.items() if not fit.genome_wide}

    @property
    def hit_threshold(self) -> float | None:
        """The loosest p-value at which the ``fits_on_hits`` choose instruments."""
        return max((fit.rule.threshold for fit in self.fits_on_hits.values()), default=None)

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
            "palindromes": self.palindromes,
            "as_given": self.as_given,
            "proxy_r2": self.proxy_r2,
        }


def is_genome_wide(method: AnyMethod) -> bool:
    """Whether a method needs a model of the whole genome."""
    return method.spec.rule.models_background or bool({"background", "nuisance"} & set(method.spec.needs))


def chosen_methods(methods: registry.Methods | None, as_given: bool) -> dict[str, AnyMethod]:
    """The methods asked for, or the default ones. For a list, ``all`` is all that can take one."""
    if methods is None:
        methods = registry.DEFAULTS_AS_GIVEN if as_given else registry.DEFAULT_METHODS
    found = registry.find_methods(methods)
    if not as_given:
        return found
    if found.keys() >= {name for name, method in registry.built_in_methods().items() if method.spec.general}:
        first = {name: found[name] for name in registry.DEFAULTS_AS_GIVEN}
        return first | {name: method for name, method in found.items() if not is_genome_wide(method)}
    for name in (name for name, method in found.items() if is_genome_wide(method)):
        raise InputError(
            f"{name} models the whole genome, so it cannot take a list of instruments. Give it the "
            "exposure's complete file, without as_given (--as-given)."
        )
    return found


def _wanted_proxy_r2(
    as_given: bool, proxies: bool | None, proxy_r2: float | None, panel: object
) -> float | None:
    """The least r² of a proxy, or None if there are to be no proxies."""
    if proxies is False and proxy_r2 is not None:
        raise InputError("proxy_r2 (--proxy-r2) has no use without proxies.")
    asked = proxies or proxy_r2 is not None
    if asked and not as_given:
        raise InputError(
            "Proxies are for as_given (--as-given). Otherwise instruments are chosen among the variants "
            "that both studies have."
        )
    if asked or (as_given and panel and proxies is None):
        return checked_r2(PROXY_R2 if proxy_r2 is None else proxy_r2)
    return None


def _multivariable(label: str) -> str:
    return f"Multivariable {label.lower() if label == label.capitalize() else label}"


def find_references(
    plan: Plan, ld_scores: StrPath | LdScores | None, panel: StrPath | None, hapmap3: StrPath | None
) -> tuple[Panel | None, LdScores | None]:
    """The panel and the LD scores that the plan needs, or can use. A list never takes them unasked."""
    if plan.as_given:
        if ld_scores or hapmap3:
            raise InputError(
                "Instruments that are taken as given are not filtered, so leave out ld_scores and hapmap3 "
                "(--ld-scores, --hapmap3)."
            )
        return required_panel(panel) if panel or plan.proxy_r2 else None, None
    required = bool(plan.needs("background"))
    if not (ld_scores or panel or cached_ld_scores() or cached_panel()):
        what, how = "An LD panel is", "panel= (--panel)"
        if required:
            what, how = "LD scores and an LD panel are", "ld_scores= and panel= (--ld-scores and --panel)"
        raise InputError(
            f"{what} needed: run mrjax fetch once, or give {how}. If the exposure is a list of "
            "instruments, as_given=True (--as-given) needs no references."
        )
    reference = required_panel(panel)
    return reference, find_ld_scores(ld_scores, hapmap3, reference, required=required or bool(hapmap3))
