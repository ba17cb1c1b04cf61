"""The checks of a pair of studies, against each other and against the panel, before anything is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mrjax.columns import TRAITS
from mrjax.errors import warn
from mrjax.gwas.checks import frequencies, selection, signs
from mrjax.gwas.checks.audit import Audit, Finding, thinning
from mrjax.gwas.checks.frequencies import Agreement, Frequencies
from mrjax.gwas.harmonise.pair import Pair
from mrjax.gwas.harmonise.trait import ABSENT, Trait
from mrjax.gwas.io.cells import Floats, Mask, Rows

_RUNS, _RUN_LENGTH = 400, 8
PLOTTED = 1200
CLASH = "the two frequencies are those of opposite alleles"

# The role under which each of a pair can be given ``effects_for``, or None if it cannot.
Roles = tuple[str | None, str | None]
OTHER_EXPOSURE: Roles = ("exposure", None)


class PanelSample(NamedTuple):
    """What the panel says of some sites, for the exposure's effect alleles.

    ``frequency`` goes with ``rows``. The two sites in each column of ``linked`` correlate strongly, at ``r``.
    """

    rows: Rows
    frequency: Floats
    people: float
    linked: Rows
    r: Floats


@dataclass(frozen=True, eq=False, repr=False)
class StudyChecks:
    """What the checks of an analysis's studies found.

    Attributes
    ----------
    findings
        An entry per check and study, which ``to_frame()`` tabulates.
    frequencies
        For a sample of variants, the frequency of the exposure's effect allele in the ``exposure``, the
        ``outcome`` and the ``panel``.
    """

    findings: tuple[Finding, ...]
    frequencies: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """A row per finding, with the columns check, study, result and detail."""
        return pd.DataFrame(self.findings, columns=Finding._fields)

    def __repr__(self) -> str:
        return "\n".join("{}, {}: {}. {}".format(*finding) for finding in self.findings)


def sample_rows(exposure: Trait) -> Rows:
    """The sites at which studies are compared with the panel: short runs, spread over the genome."""
    rows = np.flatnonzero(exposure.alleles != ABSENT)
    starts = np.linspace(0, max(len(rows) - _RUN_LENGTH, 0), _RUNS).astype(int)
    return rows[np.unique(np.minimum(starts[:, None] + np.arange(_RUN_LENGTH), len(rows) - 1))]


def check_pair(
    audit: Audit, pair: Pair, panel: PanelSample | None = None, roles: Roles = (None, None)
) -> Pair:
    """Check a pair's ancestry, alleles and signs. Returns it without the sites whose frequencies clash."""
    rows = _some(pair.shared)
    between = _compare(pair, rows, *_frequencies(pair, rows))
    to_panel = []
    if panel:
        own = Frequencies("the panel", panel.frequency, frequencies.minor(panel.frequency), panel.people)
        to_panel = [_compare(pair, panel.rows, study, own) for study in _frequencies(pair, panel.rows)]
    for agreement in (between, *to_panel):
        frequencies.check_ancestry(audit, agreement)
    tests = _sign_tests(pair, panel) if panel else []
    _check_alleles(audit, pair, between, to_panel, panel, tests, roles)
    if tests:
        _check_signs(audit, pair, tests, roles)
    # The sample shows whether there are any, which spares most pairs a pass over the genome.
    if between.opposite and not between.exchanged and not between.distant and "alleles" not in audit.accept:
        return _without_clashes(pair)
    return pair


def check_outcome(audit: Audit, pair: Pair) -> None:
    """Refuse an outcome that was cut by its p-values."""
    exposure, outcome = pair.exposure, pair.outcome
    present = outcome.alleles != ABSENT
    rows = _some(present)
    z, sampled = outcome.z[rows], len(rows) / np.count_nonzero(present)
    # Only an outcome that is short of small z-scores needs this pass over the genome.
    hits = np.count_nonzero(np.abs(exposure.z) > selection.HIT_Z) if selection.lacks_small_z(z) else 0
    is_hit = np.abs(exposure.z[rows]) > selection.HIT_Z
    selection.check_truncation(
        audit, outcome.study.name, z, is_hit, hits * sampled, outcome.file_rows * sampled
    )


def shared_z(first: Trait, second: Trait) -> tuple[Floats, Floats]:
    """Two traits' z-scores at an even sample of the sites that both have."""
    rows = _some((first.alleles != ABSENT) & (second.alleles != ABSENT))
    return first.z[rows], second.z[rows]


def check_selection_gwas(
    audit: Audit, name: str, scores: Sequence[tuple[Floats, Floats]], overlap: float = 0
) -> None:
    """Refuse a copy of either study, given its z-scores beside the exposure's and beside the outcome's.

    ``overlap`` is the correlation of its errors with the exposure's.
    """
    remedy = "Give a GWAS of other people, or no selection_gwas (--selection-gwas)."
    for role, both in zip(TRAITS, scores, strict=True):
        if selection.is_copy(*both):
            problem = (
                f"The selection GWAS {name} has the same z-scores as the {role}, so it cannot remove the "
                "winner's curse."
            )
            return audit.fail("selection", name, problem, remedy)
    if overlap > 0.25:
        detail = (
            f"The selection GWAS {name} shares many people with the exposure (their errors correlate at "
            f"{overlap:.2f} or more), so it removes only part of the winner's curse."
        )
        warn(detail)
        return audit.record("selection", name, detail, "noted")
    return audit.record("selection", name, "Its z-scores are neither the exposure's nor the outcome's.")


def plotted_frequencies(pair: Pair, panel: PanelSample) -> pd.DataFrame:
    """The ``frequencies`` of ``StudyChecks``."""
    every = thinning(len(panel.rows), PLOTTED)
    exposure, outcome = _frequencies(pair, panel.rows[every])
    return pd.DataFrame({"exposure": exposure.eaf, "outcome": outcome.eaf, "panel": panel.frequency[every]})


def _some(marked: Mask, most: int = 20_000) -> Rows:
    """An even sample of the marked sites."""
    count = int(np.count_nonzero(marked))
    step = count // most + 1
    rows = step * np.flatnonzero(marked[::step])
    return rows if 2 * step * len(rows) >= count else np.flatnonzero(marked)[::step]


def _frequencies(pair: Pair, rows: Rows) -> tuple[Frequencies, Frequencies]:
    """Both studies' frequencies of the exposure's effect allele."""
    x, y, sign = pair.exposure, pair.outcome, pair.sign[rows]
    turned = np.where(sign == 0, np.nan, 0.5 + sign * (y.eaf[rows] - 0.5))
    return Frequencies(x.study.name, x.eaf[rows], x.maf[rows]), Frequencies(y.study.name, turned, y.maf[rows])


def _compare(pair: Pair, rows: Rows, first: Frequencies, second: Frequencies) -> Agreement:
    chrom, pos = (pair.sites[name].to_numpy()[rows] for name in ("chrom", "pos"))
    return frequencies.compare(first, second, chrom, pos)


def _sign_tests(pair: Pair, panel: PanelSample) -> list[signs.SignTest]:
    sign = pair.sign[panel.linked]
    scores = pair.exposure.z[panel.linked], np.where(sign == 0, np.nan, sign * pair.outcome.z[panel.linked])
    return [signs.against_ld(z[0], z[1], panel.r) for z in scores]


def _check_alleles(
    audit: Audit,
    pair: Pair,
    between: Agreement,
    to_panel: list[Agreement],
    panel: PanelSample | None,
    tests: list[signs.SignTest],
    roles: Roles,
) -> None:
    traits = pair.exposure, pair.outcome
    folded = [frequencies.never_above_half(trait.eaf[thinning(len(trait.eaf))]) for trait in traits]
    suspects = {side: agreement for side, agreement in enumerate(to_panel) if agreement.exchanged}
    if len(suspects) == 2 and between.compared and not between.exchanged:
        suspects = {}  # Two studies that differ from the panel in the same way still pair up rightly.
    elif between.exchanged and not suspects:
        suspects = {0 if folded[0] and not folded[1] else 1: between}

    for side, trait in enumerate(traits):
        name, suspect = trait.study.name, suspects.get(side)
        # Frequencies cannot vouch for a study that has none, or only those of minor alleles.
        follows = 0
        if (not between.compared or (suspect and folded[side])) and 1 - side not in suspects:
            follows = _follows_stated_allele(pair, side)
        confirmed = follows > 0 or (follows == 0 and panel and _ld_confirms(pair, side, panel, tests[side]))
        if suspect and folded[side] and confirmed:
            detail = "Its frequencies are the minor allele's, but its z-scores follow the stated alleles."
            audit.record("alleles", name, detail, "noted")
        elif follows < 0:
            problem = (
                f"The effects of {name} seem to be for the minor allele: its correlation with "
                f"{traits[1 - side].study.name} changes sign where its stated effect allele is the major one."
            )
            audit.fail("alleles", name, problem, allele_remedy(roles[side], "minor"))
        elif suspect:
            everywhere = suspect.opposite > 0.9 * suspect.compared
            likely = "minor" if folded[side] else "other" if everywhere else "frequency"
            whose = "one of the two" if suspect is between and not folded[side] else name
            problem = (
                f"{frequencies.describe(suspect)} The effect allele or the frequency of {whose} is wrong."
            )
            audit.fail("alleles", name, problem, allele_remedy(roles[side], likely))
    for agreement in (between, *to_panel):
        frequencies.record_alleles(audit, agreement)


def allele_remedy(role: str | None, effects_for: str) -> str:
    if not role:
        return frequencies.COLUMN_REMEDY
    allele = (
        "the allele that has its frequency" if effects_for == "frequency" else f"the {effects_for} allele"
    )
    value = (None, effects_for) if role == "outcome" else (effects_for, None)
    return (
        f"If the {role}'s effects are for {allele}, pass effects_for={value} (--{role}"
        f"-effects-for {effects_for}; in a manifest, the column effects_for)."
    )


def _follows_stated_allele(pair: Pair, side: int) -> int:
    """``signs.by_minor_allele`` for one of the pair, by the other's frequencies."""
    if not np.isfinite((pair.outcome, pair.exposure)[side].eaf[_some(pair.shared, 1000)]).any():
        return 0
    rows = _some(pair.shared, 200_000)
    sign, other = pair.sign[rows], (pair.outcome, pair.exposure)[side]
    products = sign * pair.exposure.z[rows] * pair.outcome.z[rows]
    return signs.by_minor_allele(products, 0.5 + sign * (other.eaf[rows] - 0.5))


def _ld_confirms(pair: Pair, side: int, panel: PanelSample, test: signs.SignTest) -> bool:
    """Whether signs follow the LD where one of two linked variants names its major allele, one its minor."""
    frequency = panel.frequency[np.searchsorted(panel.rows, panel.linked)] - 0.5
    if side:
        frequency = frequency * pair.sign[panel.linked]
    telling = test.tested & (frequency[0] * frequency[1] < -0.01)
    return bool(telling.sum() >= 10 and test.contrary[telling].mean() < 0.1)


def _check_signs(audit: Audit, pair: Pair, tests: list[signs.SignTest], roles: Roles) -> None:
    both = tests[0].tested & tests[1].tested
    # If both studies contradict the panel at the same pairs, it is the panel's alleles that are wrong.
    alike = tests[0].failed and tests[1].failed and both.any()
    alike = alike and np.mean(tests[0].contrary[both] != tests[1].contrary[both]) < 0.03
    for side, (trait, test) in enumerate(zip((pair.exposure, pair.outcome), tests, strict=True)):
        name = trait.study.name
        if not test.tested.any():
            audit.record("signs", name, "Too few of its z-scores follow the panel's LD.", "not tested")
            continue
        detail = (
            f"The signs of {name} contradict the panel's LD at {test.contrary.sum():,} of "
            f"{test.tested.sum():,} pairs of tightly linked variants."
        )
        if test.failed and not alike:
            problem = f"{detail} They were lost, or are not for the stated effect allele."
            audit.fail("signs", name, problem, allele_remedy(roles[side], "minor"))
        else:
            audit.record("signs", name, detail, "noted" if test.failed else "passed")


def _without_clashes(pair: Pair) -> Pair:
    clash = frequencies.opposite_sides(pair.exposure.eaf, 0.5 + pair.sign * (pair.outcome.eaf - 0.5))
    ledger, dropped = pair.ledger, {CLASH: int(clash.sum())}
    for role in TRAITS:
        ledger = ledger.step(f"{role}: compare frequencies", pair.shared.sum(), dropped)
    return replace(pair, sign=pair.sign * ~clash, ledger=ledger)
