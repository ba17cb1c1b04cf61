"""One exposure and one outcome, from GWAS files to causal estimates."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from mrjax.errors import FitWarning, InputError
from mrjax.files import StrPath
from mrjax.gwas.clump import check_settings, required_panel
from mrjax.gwas.fetch import cached_ld_scores
from mrjax.gwas.ld_scores import LdScores
from mrjax.gwas.ldsc import Ldsc, regress, required_ld_scores
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.pair import Pair, labelled, pair_up
from mrjax.gwas.read import Gwas, as_gwas
from mrjax.gwas.scales import PerTrait, find_scales
from mrjax.gwas.trait import Source, load_trait
from mrjax.methods import catalogue
from mrjax.methods.batch import review
from mrjax.methods.catalogue import Design
from mrjax.workflows.analysis import Analysis
from mrjax.workflows.fitting import fit_methods
from mrjax.workflows.multivariable import MULTIVARIABLE, fit_jointly
from mrjax.workflows.selection import Selector


def analyse(
    exposure: Source,
    outcome: Source,
    ld_scores: StrPath | LdScores | None = None,
    panel: StrPath | None = None,
    *,
    methods: str | Iterable[str] = catalogue.DEFAULT_METHODS,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    selection_gwas: Source | None = None,
    other_exposures: Sequence[Source] = (),
    window_kb: float = 1000,
    hapmap3: StrPath | None = None,
    n: PerTrait = (None, None),
    prevalence: PerTrait = (None, None),
    case_share: PerTrait = (None, None),
    seed: int = 0,
) -> Analysis:
    """Read, clean and harmonise two GWAS, estimate their background, clump, and fit each method.

    Parameters
    ----------
    exposure, outcome
        Genome-wide summary statistics: paths, or what ``mr.read_gwas`` returns.
    ld_scores, panel
        A folder of LD scores and the prefix of a PLINK panel. By default, those that ``mr.fetch`` stored.
        Only MR-APSS cannot do without LD scores.
    methods
        Names, or ``"all"``.
    options
        Each method's options by its name, such as ``{"raps": {"loss": "tukey"}}``. For every method,
        ``threshold`` and ``r2`` set how its instruments are clumped.
    selection_gwas
        A GWAS of the exposure in other people. It then chooses the instruments, which removes the winner's
        curse, for all methods but MR-APSS and CAUSE.
    other_exposures
        Genome-wide GWAS of further exposures. They add ``raps_multivariable``, the direct effect given them.
    window_kb
        How far either side of an index variant clumping looks.
    hapmap3
        A list of variants to keep, such as ``w_hm3.snplist``.
    n
        The exposure's and the outcome's sample size, for files that have none.
    prevalence, case_share
        For each binary trait, the share of cases in the population and, unless the file says, in the study.
        They add β on the liability scale.
    seed
        For the simulation from which MR-APSS learns the selection, and for the methods that resample.
    """
    names = catalogue.method_names(methods)
    if MULTIVARIABLE in names and not other_exposures:
        raise InputError(f"{MULTIVARIABLE} needs other_exposures= (--other-exposure).")
    designs, settings = _plan(names + [MULTIVARIABLE] * bool(other_exposures), options or {}, window_kb, seed)
    joint_design = designs.pop(MULTIVARIABLE, None)
    reference, scores = required_panel(panel), None
    if "apss" in designs or other_exposures or ld_scores or hapmap3 or cached_ld_scores():
        scores = required_ld_scores(ld_scores, hapmap3)
    inputs = {
        "exposure": _paths(exposure),
        "outcome": _paths(outcome),
        "selection_gwas": _paths(selection_gwas),
        "other_exposures": _paths(*other_exposures),
        "ld_scores": list(scores.files) if scores else [],
        "panel": reference.files(),
    }
    if scores:
        sites = scores.variants
    else:
        exposure = as_gwas(exposure)
        sites = exposure.variants[["snp", "chrom", "pos"]].dropna()
    traits = [load_trait(source, sites, size) for source, size in zip((exposure, outcome), n, strict=True)]
    third = None if selection_gwas is None else load_trait(selection_gwas, sites, needs_n=False)
    pair = pair_up(sites, *traits)
    scales = find_scales(pair, prevalence, case_share)

    regression = _regress(pair, scores, designs)
    selector = Selector(pair, designs.values(), reference, window_kb, third)
    selected = {design: selector.select(design) for design in selector.rankers}
    # Reading leaves hundreds of freed megabytes with the allocators, which compiling would not reuse.
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()
    chosen = {name: selected[design] for name, design in designs.items()}
    learn = (
        partial(selector.learned, designs["apss"], m=scores.m, seed=seed)
        if scores and "apss" in designs
        else None
    )
    results, background = fit_methods(chosen, settings, pair, regression, learn)

    ledger = pair.ledger + labelled(third.study.ledger, "selection") if third else pair.ledger
    for part in [regression, *selected.values()]:
        ledger += part.ledger if part else Ledger()
    joint = None
    if joint_design and scores:
        others = [load_trait(source, sites) for source in other_exposures]
        joint, results[MULTIVARIABLE], steps = fit_jointly(
            pair, others, third, scores.m, reference, joint_design, window_kb, settings[MULTIVARIABLE]
        )
        ledger += steps
        designs[MULTIVARIABLE] = joint_design
        traits += others
    review(list(results.values()), cautions=False)
    return Analysis(
        results=results,
        traits=tuple(trait.study.name for trait in traits[:2]),
        layouts=tuple(trait.layout for trait in [*traits, third] if trait),
        multivariable=joint,
        ldsc=regression,
        background=background,
        scales=scales,
        ledger=ledger,
        options={
            "methods": {name: design._asdict() | settings[name] for name, design in designs.items()},
            "window_kb": window_kb,
            "n": n,
            "prevalence": prevalence,
            "case_share": case_share,
        },
        seed=seed,
        inputs=inputs,
    )


def _paths(*sources: Source | None) -> list[Path]:
    return [Path(source) for source in sources if source and not isinstance(source, Gwas)]


def _plan(
    methods: list[str], options: Mapping[str, Mapping[str, Any]], window_kb: float, seed: int
) -> tuple[dict[str, Design], dict[str, dict[str, Any]]]:
    """Each method's design and options, MR-APSS first, checked before any file is read."""
    names = sorted(methods, key=lambda name: name != "apss")
    settings = catalogue.options_by_method(names, options, {"seed": seed})
    designs = {}
    for name, given in settings.items():
        changes = {key: given.pop(key) for key in ("threshold", "r2") if key in given}
        designs[name] = catalogue.METHODS[name].design._replace(**changes)
        check_settings(designs[name].threshold, designs[name].r2, window_kb)
        catalogue.check_options(name, given)
    return designs, settings


def _regress(pair: Pair, scores: LdScores | None, designs: Mapping[str, Design]) -> Ldsc | None:
    """LD score regression, which MR-APSS needs and from which RAPS takes the samples' overlap if it can."""
    if scores is None or not designs.keys() & {"apss", "raps"}:
        return None
    try:
        return regress(pair, scores.m)
    except InputError as error:
        if "apss" in designs:
            raise InputError(
                f"{error} The other methods, such as --methods ivw,egger, can use top hits."
            ) from None
        warnings.warn(f"raps assumes that the samples do not overlap. {error}", FitWarning, stacklevel=2)
        return None
