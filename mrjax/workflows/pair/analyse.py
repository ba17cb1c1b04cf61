"""One exposure and one outcome, from GWAS files to causal estimates."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from mrjax import progress
from mrjax.errors import InputError
from mrjax.gwas.checks.audit import Accept, Audit, accepted_checks
from mrjax.gwas.formats.notes import with_notes
from mrjax.gwas.harmonise.consistency import OTHER_EXPOSURE, check_pair, summarise
from mrjax.gwas.harmonise.pair import labelled, pair_up
from mrjax.gwas.harmonise.scales import PerTrait, find_scales
from mrjax.gwas.harmonise.trait import Source, Trait, load_trait
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.read.reader import Gwas, as_gwas
from mrjax.gwas.read.snp_list import SnpList
from mrjax.gwas.reference.clump import required_panel
from mrjax.gwas.reference.fetch import cached_ld_scores
from mrjax.gwas.reference.ld_scores import LdScores
from mrjax.gwas.reference.ldsc import required_ld_scores
from mrjax.methods import registry
from mrjax.methods.apss.estimator import ApssResult
from mrjax.methods.batch import review, solve
from mrjax.methods.result import Result
from mrjax.runtime.files import StrPath
from mrjax.runtime.threads import gather, thread_pool
from mrjax.workflows.pair.analysis import Analysis
from mrjax.workflows.pair.checking import check_third_sample, checked_effects_for, checked_pair, checked_trait
from mrjax.workflows.pair.fitting import as_reported, prepare_fit, regress_for
from mrjax.workflows.pair.multivariable import fit_jointly
from mrjax.workflows.pair.plan import Plan, require_references
from mrjax.workflows.pair.selection import Selector


def analyse(
    exposure: Source,
    outcome: Source,
    ld_scores: StrPath | LdScores | None = None,
    panel: StrPath | None = None,
    *,
    methods: registry.Methods = registry.DEFAULT_METHODS,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    selection_gwas: Source | None = None,
    other_exposures: Sequence[Source] = (),
    window_kb: float = 1000,
    hapmap3: StrPath | None = None,
    names: tuple[str | None, str | None] = (None, None),
    n: PerTrait = (None, None),
    prevalence: PerTrait = (None, None),
    case_share: PerTrait = (None, None),
    effects_for: tuple[str | None, str | None] = (None, None),
    accept: Accept = None,
    seed: int = 0,
) -> Analysis:
    """Read, check and harmonise two GWAS, estimate their background, clump, and fit each method.

    Parameters
    ----------
    exposure, outcome
        Genome-wide summary statistics: paths, or what ``mr.read_gwas`` returns.
    ld_scores, panel
        A folder of LD scores and the prefix of a PLINK panel. By default, those that ``mr.fetch`` stored.
        Only MR-APSS cannot do without LD scores.
    methods
        Names, ``"all"``, estimators, or your own (see ``mr.method``).
    options
        Each method's options by its name, such as ``{"raps": {"loss": "tukey"}}``. For every method,
        ``threshold`` and ``r2`` set how its instruments are clumped.
    selection_gwas
        A GWAS of the exposure in other people. It then chooses the instruments, which removes the winner's
        curse, for all methods but MR-APSS and CAUSE.
    other_exposures
        Genome-wide GWAS of further exposures. IVW and Egger then give the direct effect, holding them fixed,
        as does ``raps_multivariable``, which is added. The other methods still give the total effect.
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
    effects_for
        For a study whose effects are not for its stated effect allele: ``"other"``, ``"minor"``, or
        ``"frequency"`` if they are for whichever allele has the frequency that the file gives.
    accept
        Checks whose failure should not refuse a study: ``"alleles"``, ``"ancestry"``, ``"signs"``,
        ``"sample_size"``, ``"truncation"`` or ``"selection"``. A refusal names the one that it needs.
    seed
        For the simulation from which MR-APSS learns the selection, and for the methods that resample.

    Returns
    -------
    Analysis
        Every method's result, with the background, the checks and the account of the variants.

    Raises
    ------
    InputError
        If a file, an option or a reference cannot be used, a study fails a check, or no method can run.

    Examples
    --------
    >>> analysis = mr.analyse("bmi.tsv.gz", "t2d.regenie.gz", methods=["apss", "ivw"])
    >>> analysis["apss"].ci
    """
    chosen = registry.find_methods(
        [*registry.find_methods(methods).values(), *["raps_multivariable"] * bool(other_exposures)]
    )
    whole = Plan.checked(chosen, options, window_kb, seed)
    plan, jointly = whole.with_other_exposures() if other_exposures else (whole, None)
    for name in (name for name, fit in plan.fits.items() if fit.method.spec.exposures == "several"):
        raise InputError(f"{name} needs other_exposures= (--other-exposure).")
    audit, effects_for = Audit(accepted_checks(accept)), checked_effects_for(effects_for)
    require_references(ld_scores, panel)
    reference, scores = required_panel(panel), None
    if plan.needs("background") or other_exposures or ld_scores or hapmap3 or cached_ld_scores():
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
    listed, m = SnpList(sites), scores.m if scores else None

    def load(
        source: Source, n: float | None = None, name: str | None = None, allele: str | None = None
    ) -> Trait:
        trait = load_trait(source, listed, n, name=name, accept=audit.accept)
        return checked_trait(trait, sites, m, reference, audit.accept, allele)

    first = load(exposure, n[0], names[0], effects_for[0])
    third = None if selection_gwas is None else load_trait(selection_gwas, listed, needs_n=False)

    # The panel and the learning need only the exposure, so they go on while the outcome is read and fitted.
    with thread_pool() as start:
        selector = start(partial(Selector, sites, first, plan, reference, third))
        learned = start(lambda: selector().learn(scores.m) if scores else {})
        pair = pair_up(sites, first, load(outcome, n[1], names[1], effects_for[1]))
        sample = selector().panel_sample
        pair = checked_pair(audit, pair, sample)
        links = [
            check_pair(audit, pair_up(sites, first, load(other)), sample, OTHER_EXPOSURE)
            for other in other_exposures
        ]
        if third:
            check_third_sample(audit, pair, third, m)
        scales, regresses = (
            find_scales(pair, prevalence, case_share),
            plan.needs("background") or plan.needs("overlap"),
        )
        regression = regress_for(plan, pair, scores.m) if scores and regresses else None
        selected = selector().select(pair)
        # Reading leaves hundreds of freed megabytes with the allocators, which compiling would not reuse.
        for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
            pool.release_unused()

        def fit(name: str) -> Result:
            prepared = prepare_fit(plan.fits[name], selected[name], pair, regression, learned)
            with progress.task(f"Fitting {name}"):
                return as_reported(name, plan.fits[name], solve(prepared), regression, scales)

        results = dict(zip(selected, gather(*(partial(fit, name) for name in selected)), strict=True))

    ledger = pair.ledger + labelled(third.study.ledger, "selection") if third else pair.ledger
    for part in [regression, *dict.fromkeys(selected.values())]:
        ledger += part.ledger if part else Ledger()
    traits, joint = [first, pair.outcome, *(link.outcome for link in links)], None
    if jointly and scores:
        joint, direct, steps = fit_jointly(pair, links, third, scores.m, reference, jointly)
        results, ledger = {name: (results | direct)[name] for name in whole.fits}, ledger + steps
    # MR-APSS's own background holds what was learned of the selection too.
    backgrounds = [fit.background for fit in results.values() if isinstance(fit, ApssResult)]
    review(list(results.values()), cautions=False)
    return Analysis(
        results=results,
        traits=tuple(trait.study.name for trait in traits[:2]),
        layouts=tuple(trait.layout for trait in [*traits, third] if trait),
        multivariable=joint,
        ldsc=regression,
        background=backgrounds[0] if backgrounds else regression.background if regression else None,
        scales=scales,
        ledger=ledger,
        checks=summarise(audit, traits, pair, sample),
        options=whole.to_dict()
        | {"n": n, "prevalence": prevalence, "case_share": case_share}
        | {"effects_for": effects_for, "accept": audit.accept},
        seed=seed,
        inputs=inputs,
    )


def _paths(*sources: Source | None) -> list[Path]:
    given = [Path(source) for source in sources if source and not isinstance(source, Gwas)]
    return [file for path in given for file in with_notes(path)]
