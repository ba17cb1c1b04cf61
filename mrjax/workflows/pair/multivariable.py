"""The direct effect of an exposure given other exposures, from their genome-wide files."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mrjax.errors import InputError
from mrjax.gwas.harmonise.pair import Pair, labelled, pair_up
from mrjax.gwas.harmonise.trait import Trait
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.reference.ldsc import regress
from mrjax.gwas.reference.panel import Panel
from mrjax.methods.batch import solve
from mrjax.methods.multivariable.raps import MultivariableResult
from mrjax.methods.result import Result
from mrjax.workflows.pair.fitting import prepare_fit
from mrjax.workflows.pair.plan import Plan
from mrjax.workflows.pair.selection import Selector


def fit_jointly(
    pair: Pair,
    links: Sequence[Pair],
    third: Trait | None,
    m: float,
    panel: Panel,
    plan: Plan,
) -> tuple[MultivariableResult | None, dict[str, Result], Ledger]:
    """Multivariable RAPS, each fit's direct effect of the pair's exposure, and the instruments' ledger.

    Instruments are ranked by their strongest exposure. The errors' correlations are LD score intercepts.
    ``links`` pair the exposure with each of the others.
    """
    others = [link.outcome for link in links]
    names = [trait.study.name for trait in (pair.exposure, *others)]
    if len({*names, "outcome"}) <= len(names):
        raise InputError(f'Exposures need distinct file names other than "outcome"; got {", ".join(names)}.')
    everywhere = np.logical_and.reduce([pair.shared, *(link.shared for link in links)])
    ledger = sum((labelled(other.study.ledger, "other exposure") for other in others), Ledger())
    dropped = {"absent from another exposure, or with other alleles there": np.sum(pair.shared & ~everywhere)}
    ledger = ledger.step("match the other exposures", pair.shared.sum(), dropped)

    strongest = np.max([np.abs(trait.z) for trait in (third or pair.exposure, *others)], axis=0)
    common = dataclasses.replace(pair, sign=pair.sign * everywhere)
    ranker = dataclasses.replace(third or pair.exposure, z=strongest)
    selected = Selector(pair.sites, pair.exposure, plan, panel, ranker).select(common)
    ledger = sum((own.ledger for own in dict.fromkeys(selected.values())), ledger)

    traits = [pair.exposure, *others, pair.outcome]
    correlation = np.eye(len(traits))
    for i, j in itertools.combinations(range(len(traits)), 2):
        overlap = regress(pair_up(pair.sites, traits[i], traits[j]), m).background.overlap
        correlation[i, j] = correlation[j, i] = overlap

    joint, results = None, {}
    for name, fit in plan.fits.items():
        table = selected[name].table.drop(columns="pval_selection")
        sources = [(table, "exposure"), *((link.effects(selected[name].rows), "outcome") for link in links)]
        for trait, (source, role) in zip(names, sources, strict=True):
            for kind in ("beta", "se"):
                table[f"{kind}_exposure_{trait}"] = source[f"{kind}_{role}"]
        own = fit._replace(options={"exposures": names, "correlation": correlation} | fit.options)
        found: Any = solve(
            prepare_fit(own, dataclasses.replace(selected[name], table=table), pair, None, dict)
        )
        if isinstance(found, MultivariableResult):
            joint, found = found, found.first_exposure()
        results[name] = dataclasses.replace(found, label=fit.label)
    return joint, results, ledger
