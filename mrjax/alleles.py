"""Whether two files' alleles describe the same variant, and which way round."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Pair = tuple[str | None, str | None]  # The effect allele and the other allele; None if unknown.

COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
NUMBERED_BASES = {"1": "A", "2": "C", "3": "G", "4": "T"}


class Alignment(NamedTuple):
    """How the outcome's alleles map onto the exposure's, and the exposure's alleles as fully as known."""

    matches: bool = False
    swapped: bool = False
    other_strand: bool = False
    palindrome: bool = False
    one_allele: bool = False  # A file lacks its second allele, so only frequencies can confirm the match.
    indel: bool = False
    effect_allele: str | None = None
    other_allele: str | None = None


def spellings(alleles: Iterable[object]) -> list[str | None]:
    """A study's alleles in upper case, with numbered bases as letters. None stands for a missing allele.

    A study that uses only 1 and 2 may mean its minor and major alleles, so these stay as they are.
    """
    names = [str(allele).strip().upper().removesuffix(".0") for allele in alleles]
    special: dict[str, str | None] = dict.fromkeys(["", "0", "NAN", "NONE", "<NA>"])
    special["TRUE"] = "T"  # R reads a column of T as logical.
    if {"3", "4"} & set(names):
        special |= NUMBERED_BASES
    return [special.get(name, name) for name in names]


def is_palindrome(pair: Pair) -> bool:
    """Whether the pair is A/T or C/G, which reads the same on both strands."""
    return pair[0] in COMPLEMENT and COMPLEMENT[pair[0]] == pair[1]


def tells_alleles_apart(frequency: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Whether each frequency is known, and far enough from one half to show a palindrome's strand."""
    return (frequency <= 0.42) | (frequency >= 0.58)


def is_another_indel(
    eaf_exposure: NDArray[np.float64],
    eaf_outcome: NDArray[np.float64],
    swapped: NDArray[np.bool_],
    same_rsid: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Whether indels with matching alleles may still be two variants: AT/A deletes a T, and A/AT inserts one.

    Frequencies tell. Without them, swapped alleles are trusted only under a shared rsID.
    """
    apart = np.abs(eaf_exposure - np.where(swapped, 1 - eaf_outcome, eaf_outcome))
    return np.where(swapped, np.where(np.isnan(apart), ~same_rsid, apart > 0.2), apart > 0.5)


def align(exposure: Pair, outcome: Pair) -> Alignment:
    """Match two pairs of upper-case alleles. Only single bases are ever complemented."""
    if exposure[0] is None or outcome[0] is None:
        return Alignment()
    exposure, outcome = _spelled_out(exposure, outcome), _spelled_out(outcome, exposure)
    known = [allele for allele in exposure + outcome if allele is not None]
    bases = all(allele in COMPLEMENT for allele in known)
    palindrome = is_palindrome(exposure) or is_palindrome(outcome)
    base = Alignment(palindrome=palindrome, one_allele=len(known) < 4, indel=not bases)
    if base.one_allele and palindrome:
        return base
    views = [outcome]
    if bases and not palindrome and len(known) > 2:
        views.append((COMPLEMENT[outcome[0] or ""], COMPLEMENT.get(outcome[1] or "")))
    for other_strand, view in enumerate(views):
        for swapped, (effect, other) in enumerate((view, view[::-1])):
            agree = [a == b for a, b in ((exposure[0], effect), (exposure[1], other)) if a and b]
            if agree and all(agree):
                return base._replace(
                    matches=True,
                    swapped=bool(swapped),
                    other_strand=bool(other_strand),
                    effect_allele=exposure[0],
                    other_allele=exposure[1] or other,
                )
    return base


def _spelled_out(pair: Pair, partner: Pair) -> Pair:
    """I and D as the longer and the shorter of the partner's sequences."""
    first, second = partner
    if first is None or second is None or len(first) == len(second) or not {*pair} <= {"I", "D", None}:
        return pair
    sequences: dict[str | None, str] = {"I": max(first, second, key=len), "D": min(first, second, key=len)}
    return sequences.get(pair[0]), sequences.get(pair[1])
