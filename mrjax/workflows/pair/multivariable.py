"""The direct effect of an exposure given other exposures, from their genome-wide files."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mrjax.errors import InputError
from mrjax.gwas.harmonise.pair import Pair, labelled, pair_up
from mrjax.gwas.harmonise.trait import Trait
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.reference.ldsc import regress
from mrjax.gwas.reference.panel import Panel
from mrjax.methods.base import wald
from mrjax.methods.batch import attempt
from mrjax.methods.result import Result, Unfitted
from mrjax.workflows.pair.plan import Plan
from mrjax.workflows.pair.selection import Selector

if TYPE_CHECKING:
    from mrjax.methods.multivariable.raps import MultivariableResult

MULTIVARIABLE = "raps_multivariable"


def fit_jointly(
    pair: Pair,
    links: Sequence[Pair],
    third: Trait | None,
    m: float,
    panel: Panel,
    plan: Plan,
) -> tuple["MultivariableResult | None", Result, Ledger]:
    """Multivariable RAPS, the row of the pair's own exposure in it, and the ledger of its instruments.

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
    selected = Selector(pair.sites, pair.exposure, plan, panel, ranker).select(common)[MULTIVARIABLE]
    table = selected.table.drop(columns="pval_selection")
    effects = [(table, "exposure"), *((link.effects(selected.rows), "outcome") for link in links)]
    for name, (source, role) in zip(names, effects, strict=True):
        table[f"beta_exposure_{name}"], table[f"se_exposure_{name}"] = (
            source[f"beta_{role}"],
            source[f"se_{role}"],
        )

    traits = [pair.exposure, *others, pair.outcome]
    correlation = np.eye(len(traits))
    for i, j in itertools.combinations(range(len(traits)), 2):
        overlap = regress(pair_up(pair.sites, traits[i], traits[j]), m).background.overlap
        correlation[i, j] = correlation[j, i] = overlap
    try:
        options = (
            {"correlation": correlation}
            | plan.settings[MULTIVARIABLE]
            | selected.ld_options(plan, MULTIVARIABLE)
        )
    except InputError as error:
        return None, Unfitted.because(error, MULTIVARIABLE, table), ledger + selected.ledger
    joint: Any = attempt(MULTIVARIABLE, table, options)
    if isinstance(joint, Unfitted):
        return None, joint, ledger + selected.ledger
    own = wald(joint.beta.iloc[0], joint.se.iloc[0])
    row = Result(
        method=MULTIVARIABLE, **own, n_instruments=joint.n_instruments, status=joint.status, instruments=table
    )
    return joint, row, ledger + selected.ledger
