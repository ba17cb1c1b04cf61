"""One exposure and one outcome, from GWAS files to causal estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from mrjax import progress
from mrjax.errors import InputError, keeping_warnings, warn
from mrjax.gwas.checks.audit import Accept, Audit, accepted_checks
from mrjax.gwas.formats.notes import with_notes
from mrjax.gwas.harmonise.candidates import NOT_IN_OUTCOME, Candidates
from mrjax.gwas.harmonise.consistency import StudyChecks
from mrjax.gwas.harmonise.pair import labelled
from mrjax.gwas.harmonise.scales import PerTrait
from mrjax.gwas.harmonise.trait import Source
from mrjax.gwas.options import READING_OPTIONS
from mrjax.gwas.read.reader import Gwas, read_listed
from mrjax.gwas.read.snp_list import SnpList
from mrjax.gwas.reference.ld_scores import LdScores
from mrjax.methods import registry
from mrjax.methods.apss.estimator import ApssResult
from mrjax.methods.batch import review, solve
from mrjax.methods.result import Result, concerns
from mrjax.options import number, require_choice, require_pairs
from mrjax.runtime.files import StrPath
from mrjax.runtime.threads import gather, thread_pool
from mrjax.workflows.pair.analysis import Analysis
from mrjax.workflows.pair.checking import check_third_sample, checked_effects_for
from mrjax.workflows.pair.fitting import as_reported, prepare_fit
from mrjax.workflows.pair.inputs import PairBuilder
from mrjax.workflows.pair.multivariable import fit_jointly, match_other_exposures
from mrjax.workflows.pair.plan import WINDOW_KB, Plan, chosen_methods, find_references, wanted_proxy_r2
from mrjax.workflows.pair.proxies import (
    ProxyTable,
    lost_instruments,
    proxies_used,
    require_instruments,
    warn_of_losses,
)
from mrjax.workflows.pair.reading import SITE_COLUMNS, LoadedStudy, Reader, ReferenceSites, sites_of

Reading = Mapping[str, Any] | None


def analyse(
    exposure: Source,
    outcome: Source,
    ld_scores: StrPath | LdScores | None = None,
    panel: StrPath | None = None,
    *,
    as_given: bool = False,
    both_directions: bool = False,
    methods: registry.Methods | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    selection_gwas: Source | None = None,
    other_exposures: Sequence[Source] = (),
    window_kb: float = WINDOW_KB,
    proxies: bool | None = None,
    proxy_r2: float | None = None,
    palindromes: str = "infer",
    hapmap3: StrPath | None = None,
    names: tuple[str | None, str | None] = (None, None),
    n: PerTrait = (None, None),
    reading: tuple[Reading, Reading] = (None, None),
    prevalence: PerTrait = (None, None),
    case_share: PerTrait = (None, None),
    effects_for: tuple[str | None, str | None] = (None, None),
    accept: Accept = None,
    seed: int = 0,
) -> Analysis:
    """Read, check and harmonise two GWAS, choose instruments or take them as given, and fit each method.

    Parameters
    ----------
    exposure, outcome
        Summary statistics: paths, or what ``mr.read_gwas`` returns. MR-APSS and CAUSE need genome-wide ones.
    ld_scores, panel
        A folder of LD scores and the prefix of a PLINK panel. By default, those that ``mr.fetch`` stored.
        Only MR-APSS cannot do without LD scores. If none suit the panel's ancestry, they are computed from
        it, once, and kept in the user's cache.
    as_given
        Take the exposure's rows, at most 20,000, as the instruments. They are not filtered or clumped, and
        no references or sample sizes are needed. Without both sample sizes, β is in the files' units.
    both_directions
        Also estimate the outcome's effect on the exposure, as the result's ``reverse``. Each file is read
        once, and held whole.
    methods
        Names, ``"all"``, estimators, or your own (see ``mr.method``). By default MR-APSS, RAPS, IVW,
        Egger, debiased IVW, the median and the mode; with ``as_given``, IVW leads and MR-APSS is left out.
    options
        Each method's options by its name, such as ``{"raps": {"loss": "tukey"}}``. For every method,
        ``threshold`` and ``r2`` set how its instruments are clumped.
    selection_gwas
        A GWAS of the exposure in other people. It then chooses the instruments, which removes the winner's
        curse, for all methods but MR-APSS and CAUSE.
    other_exposures
        GWAS of further exposures. IVW, Egger, the median, the lasso and cML then give the direct effect,
        holding them fixed, as does ``raps_multivariable``, which is added. The others give the total effect.
    window_kb
        How far either side of an index variant clumping looks.
    proxies, proxy_r2
        With ``as_given``: whether an instrument that the outcome lacks is replaced by its best proxy, and
        the least r² of one (0.8). By default it is if a ``panel`` is given. True also takes the fetched one.
    palindromes
        What to do with A/T and C/G variants, as for ``mr.harmonise``. MR-APSS and CAUSE never use them.
    hapmap3
        A list of variants to keep, for every method, such as ``w_hm3.snplist``.
    names
        What to call the exposure and the outcome. By default, their files' names.
    n
        The exposure's and the outcome's sample size, for files that have none.
    reading
        The options of ``mr.read_gwas`` for each of the two files, such as ``(None, {"scale": "log_odds"})``.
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
    >>> mr.analyse("published_hits.xlsx", "t2d.regenie.gz", as_given=True).lost  # doctest: +SKIP
    """
    chosen = chosen_methods(methods, as_given)
    chosen = registry.find_methods([*chosen.values(), *["raps_multivariable"] * bool(other_exposures)])
    proxy_r2 = wanted_proxy_r2(as_given, proxies, proxy_r2, panel)
    whole = Plan.checked(
        chosen,
        options,
        window_kb,
        seed,
        palindromes=palindromes,
        as_given=as_given,
        proxy_r2=proxy_r2,
        only_listed=bool(hapmap3),
    )
    for name, fit in whole.fits.items():
        if fit.method.spec.exposures == "several" and not other_exposures:
            raise InputError(f"{name} needs other_exposures= (--other-exposure).")
    if both_directions and (as_given or selection_gwas is not None or other_exposures):
        raise InputError(
            "both_directions (--both-directions) chooses each trait's instruments from its own GWAS, so it "
            "cannot go with as_given, selection_gwas or other_exposures. Run each direction by itself."
        )
    if as_given and selection_gwas is not None:
        raise InputError(
            "Instruments as given are not chosen, so leave out selection_gwas (--selection-gwas)."
        )
    require_pairs(names=names, n=n, prevalence=prevalence, case_share=case_share)
    for name, pair in (("prevalence", prevalence), ("case_share", case_share)):
        for value in pair:
            if value is not None:
                number(f"{name}, as a fraction,", value, below=1)
    accepted, effects_for = accepted_checks(accept), checked_effects_for(effects_for)
    described = _reading_options(reading, names, n)
    reference, scores = find_references(whole, ld_scores, panel, hapmap3)
    reader = partial(Reader, accept=accepted, panel=reference)
    readers = [
        reader(source, own, effects_for=allele)
        for source, own, allele in zip((exposure, outcome), described, effects_for, strict=True)
    ]
    per_trait: dict[str, Any] = {"n": n, "reading": reading, "effects_for": effects_for}
    per_trait |= {"prevalence": prevalence, "case_share": case_share}
    files = {
        "exposure": _paths(exposure),
        "outcome": _paths(outcome),
        "selection_gwas": _paths(selection_gwas),
        "other_exposures": _paths(*other_exposures),
        "ld_scores": list(scores.files) if scores else [],
        "panel": reference.files() if reference else [],
    }
    if both_directions:
        readers = list(map(_in_memory, readers))
    of_third = None if selection_gwas is None else reader(selection_gwas, needs_n=False)
    analysis = _one_direction(
        whole, scores, readers, per_trait, files, of_third, list(map(reader, other_exposures))
    )
    review(list(analysis.results.values()), cautions=False)
    if not both_directions:
        return analysis

    per_trait = {name: pair[::-1] for name, pair in per_trait.items()}
    files = files | {"exposure": files["outcome"], "outcome": files["exposure"]}
    with keeping_warnings() as messages:
        reverse = _one_direction(whole, scores, readers[::-1], per_trait, files)
    # An outcome with no instruments of its own does not cost the first answer.
    said = [said for name, fit in reverse.results.items() for said in concerns(name, fit, cautions=False)]
    for message in [*messages, *said]:
        warn(f"In the reverse direction: {message}")
    return replace(analysis, reverse=reverse)


def _one_direction(
    whole: Plan,
    scores: LdScores | None,
    readers: Sequence[Reader],
    per_trait: dict[str, Any],
    files: dict[str, list[Path]],
    of_third: Reader | None = None,
    of_others: Sequence[Reader] = (),
) -> Analysis:
    """The first reader's effect on the second's. ``per_trait`` has the options that are pairs."""
    of_exposure, of_outcome = readers
    reference, audit, as_given = of_exposure.panel, Audit(of_exposure.accept), whole.as_given
    plan, jointly = whole.with_other_exposures() if of_others else (whole, None)
    genome, first, third, others = _read_exposures(whole, scores, of_exposure, of_third, of_others)
    sites, m = (genome.sites, genome.m) if genome else (None, None)

    def add_proxies(candidates: Candidates) -> Candidates:
        assert reference
        missing = first.excerpt.variants[candidates.reasons == NOT_IN_OUTCOME]
        table = ProxyTable.of(missing, reference, plan)
        return table.add_to(candidates, table.look_up(missing["snp"], of_outcome, second.excerpt))

    # The panel and the learning need only the exposure, so they go on while the outcome is read and fitted.
    with thread_pool() as start:
        building = start(partial(PairBuilder, first, plan, reference, sites, m, third))
        learned = start(lambda: building().learn())
        second = of_outcome.beside(first, genome)
        builder = building()
        inputs = builder.build(
            second,
            audit,
            per_trait["prevalence"],
            per_trait["case_share"],
            add_proxies if plan.proxy_r2 else None,
        )
        links = match_other_exposures(builder, others, audit)
        if third:
            check_third_sample(audit, third, (first, second), inputs.pair, m)
        if as_given:
            require_instruments(first.excerpt, second.excerpt, inputs.candidates)
        # Reading leaves hundreds of freed megabytes with the allocators, which compiling would not reuse.
        for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
            pool.release_unused()

        def fit(name: str) -> Result:
            prepared = prepare_fit(
                plan.fits[name], inputs.selected[name], inputs.pair, inputs.regression, learned
            )
            with progress.task(f"Fitting {name}"):
                return as_reported(name, plan.fits[name], solve(prepared), inputs.regression, inputs.scales)

        results = dict(zip(plan.fits, gather(*(partial(fit, name) for name in plan.fits)), strict=True))

    ledger, scales, candidates, joint = builder.ledger(inputs), inputs.scales, inputs.candidates, None
    if third:
        ledger += labelled((third.trait or third.excerpt).study.ledger, "selection")
    if jointly:
        joint, direct, factors, candidates, steps = fit_jointly(builder, inputs, others, links, jointly)
        results, ledger = {name: (results | direct)[name] for name in whole.fits}, ledger + steps
        scales = replace(scales, by_method={**scales.by_method, **factors})
    lost = lost_instruments(first.excerpt, second.excerpt, candidates) if as_given else None
    if lost is not None:
        warn_of_losses(lost, candidates)
    # MR-APSS's own background holds what was learned of the selection too.
    backgrounds = [fit.background for fit in results.values() if isinstance(fit, ApssResult)]
    studies, regression = [first, second, *others, *filter(None, [third])], inputs.regression
    findings = [
        finding for study in [first, second, *others] for finding in study.excerpt.findings
    ] + audit.findings
    return Analysis(
        results=results,
        traits=(first.name, second.name),
        layouts=tuple(study.excerpt.layout for study in studies),
        multivariable=joint,
        ldsc=regression,
        background=backgrounds[0] if backgrounds else regression.background if regression else None,
        scales=scales,
        ledger=ledger,
        checks=StudyChecks(tuple(dict.fromkeys(findings)), builder.frequencies(inputs)),
        options=whole.to_dict() | per_trait | {"accept": audit.accept},
        seed=whole.seed,
        inputs=files,
        proxies=proxies_used(candidates) if as_given else None,
        lost=lost,
    )


def _reading_options(
    reading: tuple[Reading, Reading], names: tuple[str | None, str | None], n: PerTrait
) -> list[dict[str, Any]]:
    """All that the user says of the exposure's file, and of the outcome's."""
    is_pair = isinstance(reading, tuple | list) and len(reading) == 2
    if not (is_pair and all(own is None or isinstance(own, Mapping) for own in reading)):
        raise InputError(f"reading takes a pair, such as (None, {{'scale': 'log_odds'}}); got {reading!r}.")
    described = []
    for own, name, size in zip(reading, names, n, strict=True):
        for option in own or ():
            require_choice("An option in reading", option, READING_OPTIONS)
        given = [*(own or {}).items(), ("name", name), ("n", size)]
        described.append({option: value for option, value in given if value is not None})
    return described


def _read_exposures(
    plan: Plan, scores: LdScores | None, exposure: Reader, third: Reader | None, others: Sequence[Reader]
) -> tuple[ReferenceSites | None, LoadedStudy, LoadedStudy | None, list[LoadedStudy]]:
    """The exposure, the selection GWAS and the other exposures, each at all the candidate instruments."""
    if plan.as_given:
        first = LoadedStudy(None, exposure.whole_list())
        return None, first, None, [other.beside(first, None) for other in others]
    if scores:
        sites = scores.variants
    else:
        exposure = _in_memory(exposure)
        assert isinstance(exposure.source, Gwas)
        sites = exposure.source.variants[SITE_COLUMNS]
    genome = ReferenceSites(sites, SnpList(sites), scores.m if scores else None, bool(plan.fits_on_genome))
    optional, threshold = genome._replace(required=False), plan.hit_threshold
    selection = third.along(optional, threshold) if third else None
    further = [other.along(optional, threshold) for other in others]
    hits = [study.excerpt.variants for study in (selection, *further) if study]
    first = exposure.along(genome, threshold, sites_of(*hits) if hits else None)
    further = [
        LoadedStudy(study.trait, other.at(first.excerpt.variants, study.trait))
        for other, study in zip(others, further, strict=True)
    ]
    return genome, first, selection, further


def _in_memory(reader: Reader) -> Reader:
    """A reader of the same study that will not open its file again."""
    return replace(
        reader, source=read_listed(reader.source, None, sampled=True, **reader.options).gwas, options={}
    )


def _paths(*sources: Source | None) -> list[Path]:
    given = [Path(source) for source in sources if isinstance(source, str | PathLike)]
    return [file for path in given for file in with_notes(path)]
