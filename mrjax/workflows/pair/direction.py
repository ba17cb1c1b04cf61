"""One direction of an analysis: reading its studies, choosing instruments and fitting, on every core."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mrjax import progress
from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.harmonise.candidates import NOT_IN_OUTCOME, Candidates
from mrjax.gwas.harmonise.consistency import StudyChecks
from mrjax.gwas.harmonise.pair import Pair, labelled
from mrjax.gwas.read.reader import Gwas, read_listed
from mrjax.gwas.read.snp_list import SnpList
from mrjax.gwas.reference.ld_scores import LdScores
from mrjax.methods.apss.estimator import ApssResult
from mrjax.methods.batch import solve
from mrjax.methods.result import Result
from mrjax.runtime.memory import release_memory
from mrjax.runtime.threads import gather, thread_pool
from mrjax.workflows.pair.analysis import Analysis
from mrjax.workflows.pair.checking import check_third_sample
from mrjax.workflows.pair.fitting import Learn, as_reported, prepare_fit
from mrjax.workflows.pair.inputs import PairBuilder
from mrjax.workflows.pair.instruments.proxies import (
    ProxyTable,
    lost_instruments,
    proxies_used,
    require_instruments,
    warn_of_losses,
)
from mrjax.workflows.pair.instruments.selection import InstrumentSet
from mrjax.workflows.pair.multivariable import fit_jointly, match_other_exposures
from mrjax.workflows.pair.plan import Plan
from mrjax.workflows.pair.reading import SITE_COLUMNS, LoadedStudy, Reader, ReferenceSites, sites_of

_MANY_CANDIDATES = 200_000


class Studies(NamedTuple):
    """How to read an exposure, an outcome, any selection GWAS and any further exposures.

    ``per_trait`` has the options that are pairs, and ``files`` the inputs by role.
    """

    exposure: Reader
    outcome: Reader
    third: Reader | None
    others: Sequence[Reader]
    per_trait: dict[str, Any]
    files: dict[str, list[Path]]

    def reversed(self) -> "Studies":
        """With the exposure and the outcome exchanged."""
        return self._replace(
            exposure=self.outcome,
            outcome=self.exposure,
            per_trait={name: pair[::-1] for name, pair in self.per_trait.items()},
            files=self.files | {"exposure": self.files["outcome"], "outcome": self.files["exposure"]},
        )


class _ReadyToFit(NamedTuple):
    """An analysis that has only its multivariable results, and what the other fits need."""

    analysis: Analysis
    selected: dict[str, InstrumentSet]
    pair: Pair | None
    learned: Learn


def one_direction(plan: Plan, scores: LdScores | None, studies: Studies) -> Analysis:
    """The exposure's effect on the outcome."""
    with thread_pool() as start:
        analysis, selected, pair, learned = _prepare(plan, scores, studies, start)
        release_memory(max(step.read for step in analysis.ledger.steps))

        def fit(name: str) -> Result:
            prepared = prepare_fit(plan.fits[name], selected[name], pair, analysis.ldsc, learned)
            with progress.task(f"Fitting {name}"):
                return as_reported(name, plan.fits[name], solve(prepared), analysis.ldsc, analysis.scales)

        found = dict(zip(selected, gather(*(partial(fit, name) for name in selected)), strict=True))
    results = {name: (found | analysis.results)[name] for name in plan.fits}
    # MR-APSS's own background holds what was learned of the selection too.
    backgrounds = (fit.background for fit in results.values() if isinstance(fit, ApssResult))
    return replace(analysis, results=results, background=next(backgrounds, analysis.background))


def _prepare(
    whole: Plan, scores: LdScores | None, studies: Studies, start: Callable[..., Callable[[], Any]]
) -> _ReadyToFit:
    """All that needs the studies' rows, which may be millions, and are freed before the fits compile."""
    reference, audit, per_trait = studies.exposure.panel, Audit(studies.exposure.accept), studies.per_trait
    plan, jointly = whole.with_other_exposures() if studies.others else (whole, None)
    genome, first, third, others = _read_exposures(whole, scores, studies)
    sites, m = (genome.sites, genome.m) if genome else (None, None)

    def add_proxies(candidates: Candidates) -> Candidates:
        assert reference
        missing = first.excerpt.variants[candidates.reasons == NOT_IN_OUTCOME]
        table = ProxyTable.of(missing, reference, plan)
        return table.add_to(candidates, table.look_up(missing["snp"], studies.outcome, second.excerpt))

    # The panel and the learning need only the exposure, so they go on while the outcome is read and fitted.
    building = start(partial(PairBuilder, first, plan, reference, sites, m, third))
    learned = start(lambda: building().learn())
    second = studies.outcome.beside(first, genome)
    del genome
    builder = building()
    if len(first.excerpt.variants) > _MANY_CANDIDATES:
        learned()  # Side by side, learning and harmonising so many would add up their memory.
    release_memory(second.excerpt.file_rows)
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
    if plan.as_given:
        require_instruments(first.excerpt, second.excerpt, inputs.candidates)

    ledger, scales, candidates = builder.ledger(inputs), inputs.scales, inputs.candidates
    joint, direct = None, dict[str, Result]()
    if third:
        ledger += labelled((third.trait or third.excerpt).study.ledger, "selection")
    if jointly:
        joint, direct, factors, candidates, steps = fit_jointly(builder, inputs, others, links, jointly)
        ledger, scales = ledger + steps, replace(scales, by_method={**scales.by_method, **factors})
    lost = lost_instruments(first.excerpt, second.excerpt, candidates) if plan.as_given else None
    if lost is not None:
        warn_of_losses(lost, candidates)
    findings = [finding for study in [first, second, *others] for finding in study.excerpt.findings]
    analysis = Analysis(
        results=direct,
        traits=(first.name, second.name),
        layouts=tuple(study.excerpt.layout for study in [first, second, *others, *filter(None, [third])]),
        multivariable=joint,
        ldsc=inputs.regression,
        background=inputs.regression.background if inputs.regression else None,
        scales=scales,
        ledger=ledger,
        checks=StudyChecks(tuple(dict.fromkeys(findings + audit.findings)), builder.frequencies(inputs)),
        options=whole.to_dict() | per_trait | {"accept": audit.accept},
        seed=whole.seed,
        inputs=studies.files,
        proxies=proxies_used(candidates) if plan.as_given else None,
        lost=lost,
    )
    return _ReadyToFit(analysis, inputs.selected, inputs.pair, learned)


def _read_exposures(
    plan: Plan, scores: LdScores | None, studies: Studies
) -> tuple[ReferenceSites | None, LoadedStudy, LoadedStudy | None, list[LoadedStudy]]:
    """The exposure, the selection GWAS and the other exposures, each at all the candidate instruments."""
    exposure, _, third, others, *_ = studies
    if plan.as_given:
        first = LoadedStudy(None, exposure.whole_list())
        return None, first, None, [other.beside(first, None) for other in others]
    if scores:
        sites = scores.variants
    else:
        exposure = in_memory(exposure)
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


def in_memory(reader: Reader) -> Reader:
    """A reader of the same study that will not open its file again."""
    return replace(
        reader, source=read_listed(reader.source, None, sampled=True, **reader.options).gwas, options={}
    )
