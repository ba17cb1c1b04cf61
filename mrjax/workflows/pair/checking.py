"""Reading and checking the studies of a run or a screen, before anything is fitted to them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.harmonise.consistency import PanelSample, check_outcome, check_pair, check_selection_gwas
from mrjax.gwas.harmonise.pair import Pair, pair_up
from mrjax.gwas.harmonise.trait import ABSENT, EFFECTS_FOR, Trait, with_effects_for
from mrjax.gwas.reference.ldsc import check_heritability, regress
from mrjax.gwas.reference.panel import Panel
from mrjax.options import require_choice


def checked_effects_for(effects_for: object) -> tuple[str | None, str | None]:
    """The option ``effects_for``, which has an entry for the exposure and one for the outcome."""
    if not isinstance(effects_for, tuple | list) or len(effects_for) != 2:
        raise InputError(f"effects_for takes a pair, such as (None, 'other'); got {effects_for!r}.")
    for value in filter(None, effects_for):
        require_choice("effects_for", value, EFFECTS_FOR)
    return effects_for[0], effects_for[1]


def checked_trait(
    trait: Trait,
    sites: pd.DataFrame,
    m: float | None,
    panel: Panel,
    accept: tuple[str, ...],
    effects_for: str | None = None,
) -> Trait:
    """A trait with its alleles as the user says that they are, and with a heritability that is possible.

    ``m`` is the number of variants behind the sites' LD scores, or None if they have none.
    """
    if effects_for:
        frequency = np.full(len(sites), np.nan)
        if effects_for != "other":
            rows = np.flatnonzero(trait.alleles != ABSENT)
            frequency[rows] = panel.frequencies(trait.named(sites, rows))
        trait = with_effects_for(trait, effects_for, frequency)
    audit = Audit(accept, list(trait.findings))
    if m:
        check_heritability(audit, trait, sites, m)
    return replace(trait, findings=tuple(audit.findings))


def checked_pair(audit: Audit, pair: Pair, panel: PanelSample) -> Pair:
    """The pair that methods may use, or an ``InputError`` that says what is wrong with its studies."""
    if np.array_equal(pair.exposure.z, pair.outcome.z):
        raise InputError(
            f"The exposure, {pair.exposure.study.name}, and the outcome have the same statistics."
        )
    check_outcome(audit, pair)
    return check_pair(audit, pair, panel, ("exposure", "outcome"))


def check_third_sample(audit: Audit, pair: Pair, third: Trait, m: float | None) -> None:
    """Refuse a selection GWAS that is a copy of either study, and warn if it shares the exposure's people."""
    overlap = 0.0
    if m:
        # The intercepts do not depend on n, which a selection GWAS need not have.
        sized = replace(third, n=pair.exposure.n, typical_n=pair.exposure.typical_n)
        try:
            both = regress(pair_up(pair.sites, pair.exposure, sized), m)
            overlap = abs(both.background.overlap) - 3 * both.intercepts_se[0, 1]
        except InputError:
            pass  # Top hits have no intercept, and can still show that they are a copy.
    check_selection_gwas(audit, pair, third, overlap)
