"""The direct effect of an exposure given other exposures, from their files."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mrjax.errors import InputError, warn
from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.harmonise.candidates import Candidates
from mrjax.gwas.harmonise.consistency import OTHER_EXPOSURE, check_pair
from mrjax.gwas.harmonise.effects import (
    StudyEffects,
    has_effects,
    have_sample_sizes,
    instrument_table,
    require_units,
)
from mrjax.gwas.harmonise.pair import labelled, pair_up
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.reference.ldsc import regress
from mrjax.methods.batch import solve
from mrjax.methods.multivariable.raps import MultivariableResult
from mrjax.methods.result import Result
from mrjax.workflows.pair.fitting import prepare_fit
from mrjax.workflows.pair.inputs import PairBuilder, PairInputs
from mrjax.workflows.pair.plan import Plan
from mrjax.workflows.pair.reading import LoadedStudy


class JointFits(NamedTuple):
    """Multivariable RAPS, each fit's direct effect of the first exposure, and the instruments' account.

    ``file_units`` has each fit's factor from β to the files' units.
    """

    raps: MultivariableResult | None
    results: dict[str, Result]
    file_units: dict[str, float]
    candidates: Candidates
    ledger: Ledger


def match_other_exposures(
    builder: PairBuilder, others: Sequence[LoadedStudy], audit: Audit
) -> list[Candidates]:
    """Check each further exposure against the first, and harmonise it at the candidates."""
    names = [study.name for study in (builder.exposure, *others)]
    if others and len({*names, "outcome"}) <= len(names):
        raise InputError(f'Exposures need distinct file names other than "outcome"; got {", ".join(names)}.')
    links, genome = [], builder.genome
    for other in others:
        if genome and other.trait:
            link = pair_up(genome.sites, genome.exposure, other.trait)
            check_pair(audit, link, genome.panel_sample, OTHER_EXPOSURE)
        links.append(builder.match(other, audit, checked=bool(genome and other.trait), roles=OTHER_EXPOSURE))
    return links


def fit_jointly(
    builder: PairBuilder,
    inputs: PairInputs,
    others: Sequence[LoadedStudy],
    links: Sequence[Candidates],
    plan: Plan,
) -> JointFits:
    """Fit the ``plan`` with all exposures. Instruments are ranked by their strongest exposure."""
    studies, candidates = [builder.exposure, *others], inputs.candidates
    names, standardised = [study.name for study in studies], inputs.scales.standardised
    for other, link in zip(others, links, strict=True):
        if not has_effects(other.excerpt):
            require_units(other.excerpt, builder.exposure.excerpt, inputs.outcome.excerpt)
        if standardised and not have_sample_sizes(other.excerpt):
            other.excerpt.study.require("n", "Standardising the effects")
        candidates = candidates.without(
            ~link.usable, f"absent from {other.name}, or with other alleles there"
        )

    def tabulate(rows: np.ndarray) -> tuple[pd.DataFrame, float]:
        variants = candidates.variants.iloc[rows]
        each = {f"exposure_{names[0]}": StudyEffects.of(variants, "exposure", builder.exposure.excerpt)} | {
            f"exposure_{other.name}": StudyEffects.of(link.variants.iloc[rows], "outcome", other.excerpt)
            for other, link in zip(others, links, strict=True)
        }
        return instrument_table(
            variants, builder.exposure.excerpt, inputs.outcome.excerpt, each, standardised=standardised
        )

    strongest = np.fmax.reduce([np.abs(link.variants["z_outcome"].to_numpy()) for link in links])
    selected = builder.hits.select(candidates, tabulate, strongest, plan)
    ledger = sum(
        (labelled((other.trait or other.excerpt).study.ledger, "other exposure") for other in others),
        Ledger(),
    )
    ledger = sum((own.ledger for own in dict.fromkeys(selected.values())), ledger)
    shared = {"exposures": names, "correlation": _error_correlation(builder, [*studies, inputs.outcome])}

    joint, results = None, {}
    for name, fit in plan.fits.items():
        own = fit._replace(options=shared | fit.options)
        found: Any = solve(prepare_fit(own, selected[name], None, None, dict))
        if isinstance(found, MultivariableResult):
            joint, found = found, found.first_exposure()
        results[name] = dataclasses.replace(found, label=fit.label)
    return JointFits(
        joint, results, {name: own.file_units for name, own in selected.items()}, candidates, ledger
    )


def _error_correlation(builder: PairBuilder, studies: Sequence[LoadedStudy]) -> np.ndarray:
    """The correlations of the studies' errors: LD score intercepts, or 0 where those cannot be had."""
    correlation, traits = np.eye(len(studies)), [study.trait for study in studies if study.trait]
    if not (builder.genome and builder.m and len(traits) == len(studies)):
        warn(
            "The multivariable fits assume that no two studies share people. Genome-wide files and LD scores "
            "would let them allow for that."
        )
        return correlation
    for i, j in itertools.combinations(range(len(traits)), 2):
        overlap = regress(pair_up(builder.genome.sites, traits[i], traits[j]), builder.m).background.overlap
        correlation[i, j] = correlation[j, i] = overlap
    return correlation
