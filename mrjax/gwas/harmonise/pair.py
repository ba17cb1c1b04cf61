"""Two traits at the sites that they share, on the exposure's effect allele."""

import itertools
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrjax.alleles import align
from mrjax.columns import TRAITS
from mrjax.errors import InputError
from mrjax.gwas.harmonise.trait import ABSENT, BASES, Trait
from mrjax.gwas.ledger import Ledger
from mrjax.normal import p_of_z

OUTSIZED = "χ² of max(80, n/1000) or more"
_MIN_GENOME_WIDE = 1000


@dataclass(frozen=True, eq=False)
class Pair:
    """``sign`` is −1 where the outcome's effect must be turned, 1 where not, and 0 at unshared sites."""

    sites: pd.DataFrame
    exposure: Trait
    outcome: Trait
    sign: NDArray[np.int8]
    ledger: Ledger

    @cached_property
    def shared(self) -> NDArray[np.bool_]:
        return self.sign != 0

    @cached_property
    def outsized(self) -> NDArray[np.bool_]:
        """Shared sites with a χ² beyond what a normal background allows, in either trait."""
        return self.shared & (self.exposure.outsized | self.outcome.outsized)

    def require_genome_wide(self) -> None:
        """Refuse a pair that is too short, or that was cut to its significant variants."""
        count, needed = np.count_nonzero(self.shared), "genome-wide statistics are needed, not top hits"
        if count < _MIN_GENOME_WIDE:
            raise InputError(f"Only {count:,} variants remain, fewer than {_MIN_GENOME_WIDE:,}: {needed}.")
        for trait in (self.exposure, self.outcome):
            if np.count_nonzero(self.shared & (np.abs(trait.z) < 0.5)) < 0.01 * count:
                raise InputError(f"{trait.study.name} has almost no variant with p above 0.6: {needed}.")

    def effects(self, rows: np.ndarray) -> pd.DataFrame:
        """Standardised effects, z/√n with errors 1/√n, at some shared sites."""
        columns: dict[str, np.ndarray] = {}
        for role, trait, sign in zip(
            TRAITS, (self.exposure, self.outcome), (1, self.sign[rows]), strict=True
        ):
            se = 1 / np.sqrt(trait.n[rows], dtype=float)
            columns |= {f"beta_{role}": sign * trait.z[rows] * se, f"se_{role}": se}
        return pd.DataFrame(columns, copy=False)

    def table(self, rows: np.ndarray) -> pd.DataFrame:
        """An instrument table of some shared sites."""
        eaf = self.outcome.eaf[rows]
        details = {
            "pvalue_exposure": p_of_z(self.exposure.z[rows]),
            "pvalue_outcome": p_of_z(self.outcome.z[rows]),
            "n_exposure": self.exposure.n[rows].astype(float),
            "n_outcome": self.outcome.n[rows].astype(float),
            "eaf_exposure": self.exposure.eaf[rows],
            "eaf_outcome": np.where(self.sign[rows] < 0, 1 - eaf, eaf),
        }
        named = self.exposure.named(self.sites, rows)
        return pd.concat([named, self.effects(rows), pd.DataFrame(details)], axis="columns")


def pair_up(sites: pd.DataFrame, exposure: Trait, outcome: Trait) -> Pair:
    """Harmonise two traits. Only unambiguous bases pass quality control, so a lookup table aligns them."""
    signs, other_strand = _alignments()
    cases = exposure.alleles.astype(np.uint16) * (ABSENT + 1) + outcome.alleles
    counts = np.bincount(cases, minlength=signs.size).reshape(signs.shape)
    if not counts[signs != 0].any():
        raise InputError(
            f"{exposure.study.name} and {outcome.study.name} have no shared variants with matching alleles."
        )

    mismatched = {"alleles do not match": counts[:ABSENT, :ABSENT][signs[:ABSENT, :ABSENT] == 0].sum()}
    changed = {"alleles swapped": counts[signs < 0].sum(), "strand flipped": counts[other_strand].sum()}
    alone = {"absent from the outcome": counts[:ABSENT, ABSENT].sum()}
    first = exposure.study.ledger.step("harmonise", counts[:ABSENT].sum(), alone | mismatched)
    alone = {"absent from the exposure": counts[ABSENT, :ABSENT].sum()}
    second = outcome.study.ledger.step("harmonise", counts[:, :ABSENT].sum(), alone | mismatched, changed)
    return Pair(
        sites,
        exposure,
        outcome,
        signs.ravel()[cases],
        labelled(first, TRAITS[0]) + labelled(second, TRAITS[1]),
    )


def labelled(ledger: Ledger, role: str) -> Ledger:
    """One file's steps, named so that they can stand among another file's."""
    return Ledger(tuple(replace(step, name=f"{role}: {step.name}") for step in ledger.steps))


@cache
def _alignments() -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    """By the two traits' allele codes: the outcome's sign, and whether it is on the other strand."""
    signs, other_strand = np.zeros((ABSENT + 1,) * 2, np.int8), np.zeros((ABSENT + 1,) * 2, bool)
    alleles = list(enumerate(itertools.product(BASES, BASES)))
    for (row, exposure), (column, outcome) in itertools.product(alleles, alleles):
        alignment = align(exposure, outcome)
        signs[row, column] = alignment.matches * (-1 if alignment.swapped else 1)
        other_strand[row, column] = alignment.other_strand
    return signs, other_strand
