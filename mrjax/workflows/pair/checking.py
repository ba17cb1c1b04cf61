"""Checking the studies of a run or a screen against each other, before anything is fitted to them."""

from dataclasses import replace

import numpy as np

from mrjax.errors import InputError
from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.harmonise.consistency import (
    PanelSample,
    check_outcome,
    check_pair,
    check_selection_gwas,
    shared_z,
)
from mrjax.gwas.harmonise.pair import Pair, pair_up
from mrjax.gwas.harmonise.trait import EFFECTS_FOR
from mrjax.gwas.reference.ldsc import regress
from mrjax.options import require_choice
from mrjax.workflows.pair.reading import LoadedStudy


def checked_effects_for(effects_for: object) -> tuple[str | None, str | None]:
    """The option ``effects_for``, which has an entry for the exposure and one for the outcome."""
    if not isinstance(effects_for, tuple | list) or len(effects_for) != 2:
        raise InputError(f"effects_for takes a pair, such as (None, 'other'); got {effects_for!r}.")
    for value in filter(None, effects_for):
        require_choice("effects_for", value, EFFECTS_FOR)
    return effects_for[0], effects_for[1]


def checked_pair(audit: Audit, pair: Pair, panel: PanelSample) -> Pair:
    """The pair that methods may use, or an ``InputError`` that says what is wrong with its studies."""
    if np.array_equal(pair.exposure.z, pair.outcome.z):
        raise InputError(
            f"The exposure, {pair.exposure.study.name}, and the outcome have the same statistics."
        )
    check_outcome(audit, pair)
    return check_pair(audit, pair, panel, ("exposure", "outcome"))


def check_third_sample(
    audit: Audit,
    third: LoadedStudy,
    studies: tuple[LoadedStudy, LoadedStudy],
    pair: Pair | None,
    m: float | None,
) -> None:
    """Refuse a selection GWAS that is a copy of either study, and warn if it shares the exposure's people."""
    overlap = 0.0
    if m and pair and third.trait:
        # The intercepts do not depend on n, which a selection GWAS need not have.
        sized = replace(third.trait, n=pair.exposure.n, typical_n=pair.exposure.typical_n)
        try:
            both = regress(pair_up(pair.sites, pair.exposure, sized), m)
            overlap = abs(both.background.overlap) - 3 * both.intercepts_se[0, 1]
        except InputError:
            pass  # Top hits have no intercept, and can still show that they are a copy.
    check_selection_gwas(audit, third.name, [_shared_z(third, study) for study in studies], overlap)


def _shared_z(first: LoadedStudy, second: LoadedStudy) -> tuple[np.ndarray, np.ndarray]:
    if first.trait and second.trait:
        return shared_z(first.trait, second.trait)
    own, other = (study.excerpt.variants[["snp", "z"]].drop_duplicates("snp") for study in (first, second))
    both = own.merge(other, on="snp")
    return both["z_x"].to_numpy(), both["z_y"].to_numpy()
