"""One exposure and one outcome, from GWAS files to causal estimates."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from mrjax import progress
from mrjax.errors import InputError
from mrjax.gwas.formats.notes import with_notes
from mrjax.gwas.harmonise.pair import labelled
from mrjax.gwas.harmonise.scales import PerTrait, find_scales
from mrjax.gwas.harmonise.trait import Source, load_trait
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.read.reader import Gwas, as_gwas
from mrjax.gwas.read.snp_list import SnpList
from mrjax.gwas.reference.clump import required_panel
from mrjax.gwas.reference.fetch import cached_ld_scores
from mrjax.gwas.reference.ld_scores import LdScores
from mrjax.gwas.reference.ldsc import required_ld_scores
from mrjax.methods import registry
from mrjax.methods.batch import review
from mrjax.methods.result import Result, Unfitted
from mrjax.runtime.files import StrPath
from mrjax.runtime.threads import gather, thread_pool
from mrjax.workflows.pair.analysis import Analysis
from mrjax.workflows.pair.fitting import as_reported, distinct_pair, regress_for, state_method
from mrjax.workflows.pair.multivariable import MULTIVARIABLE, fit_jointly
from mrjax.workflows.pair.plan import Plan, require_references
from mrjax.workflows.pair.selection import Selector


def analyse(
    exposure: Source,
    outcome: Source,
    ld_scores: StrPath | LdScores | None = None,
    panel: StrPath | None = None,
    *,
    methods: str | Iterable[str] = registry.DEFAULT_METHODS,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    selection_gwas: Source | None = None,
    other_exposures: Sequence[Source] = (),
    window_kb: float = 1000,
    hapmap3: StrPath | None = None,
    names: tuple[str | None, str | None] = (None, None),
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
    names
        What to call the exposure and the outcome. By default, their files' names.
    n
        The exposure's and the outcome's sample size, for files that have none.
    prevalence, case_share
        For each binary trait, the share of cases in the population and, unless the file says, in the study.
        They add β on the liability scale.
    seed
        For the simulation from which MR-APSS learns the selection, and for the methods that resample.
    """
    chosen = registry.method_names(methods)
    if MULTIVARIABLE in chosen and not other_exposures:
        raise InputError(f"{MULTIVARIABLE} needs other_exposures= (--other-exposure).")
    whole = Plan.checked(chosen + [MULTIVARIABLE] * bool(other_exposures), options, window_kb, seed)
    plan = whole.only(set(chosen) - {MULTIVARIABLE})
    require_references(ld_scores, panel)
    reference, scores = required_panel(panel), None
    if plan.model or other_exposures or ld_scores or hapmap3 or cached_ld_scores():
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
        exposure = as_gwas(exposure, name=names[0])
        sites = exposure.variants[["snp", "chrom", "pos"]].dropna()
    listed = SnpList(sites)
    first = load_trait(exposure, listed, n[0], name=names[0])
    third = None if selection_gwas is None else load_trait(selection_gwas, listed, needs_n=False)

    # The panel and the learning need only the exposure, so they go on while the outcome is read and fitted.
    with thread_pool() as start:
        selector = start(partial(Selector, sites, first, plan, reference, third))
        learned = start(lambda: selector().learn(scores.m) if scores else {})
        pair = distinct_pair(sites, first, load_trait(outcome, listed, n[1], name=names[1]))
        scales, regresses = find_scales(pair, prevalence, case_share), plan.model or "raps" in plan.designs
        regression = regress_for(plan, pair, scores.m) if scores and regresses else None
        selected = selector().select(pair)
        # Reading leaves hundreds of freed megabytes with the allocators, which compiling would not reuse.
        for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
            pool.release_unused()

        def fit(label: str) -> Result:
            stated = state_method(plan, label, selected[label], pair, regression, learned)
            with progress.task(f"Fitting {label}"):
                result = stated if isinstance(stated, Unfitted) else stated.solve()
            return as_reported(label, result, regression)

        results = dict(zip(selected, gather(*(partial(fit, label) for label in selected)), strict=True))

    ledger = pair.ledger + labelled(third.study.ledger, "selection") if third else pair.ledger
    for part in [regression, *dict.fromkeys(selected.values())]:
        ledger += part.ledger if part else Ledger()
    traits, joint = [first, pair.outcome], None
    if other_exposures and scores:
        others = [load_trait(source, listed) for source in other_exposures]
        joint, results[MULTIVARIABLE], steps = fit_jointly(
            pair, others, third, scores.m, reference, whole.only([MULTIVARIABLE])
        )
        ledger += steps
        traits += others
    review(list(results.values()), cautions=False)
    return Analysis(
        results=results,
        traits=tuple(trait.study.name for trait in traits[:2]),
        layouts=tuple(trait.layout for trait in [*traits, third] if trait),
        multivariable=joint,
        ldsc=regression,
        background=getattr(results.get("apss"), "background", regression.background if regression else None),
        scales=scales,
        ledger=ledger,
        options=whole.to_dict() | {"n": n, "prevalence": prevalence, "case_share": case_share},
        seed=seed,
        inputs=inputs,
    )


def _paths(*sources: Source | None) -> list[Path]:
    given = [Path(source) for source in sources if source and not isinstance(source, Gwas)]
    return [file for path in given for file in with_notes(path)]
