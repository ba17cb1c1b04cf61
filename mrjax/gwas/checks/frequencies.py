"""Two sources' allele frequencies, which show a wrong effect allele or another ancestry."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.io.cells import Mask

Floats = NDArray[np.floating]

COLUMN_REMEDY = (
    "If the effects are for the allele in another column, name it with read_gwas(effect_allele=) or "
    "`mrjax format --effect-allele`."
)

# Finns differ from other Europeans by about 0.007, South Asians by 0.03 and East Asians by 0.11.
_NOTABLE_FST, _MAX_FST = 0.003, 0.02
_MIN_LOCI = 20
_MEDIAN_CHI2 = 0.455
# In one population, frequencies this far on opposite sides of one half are those of different alleles.
_CLEAR_OF_HALF = 0.15


class Frequencies(NamedTuple):
    """One source's frequencies of given alleles, and of the minor alleles. Either may be missing.

    ``people`` is the size of a panel, whose sampling error is not taken for ancestry.
    """

    name: str
    eaf: Floats
    maf: Floats
    people: float = np.inf


class Agreement(NamedTuple):
    """How two sources compare.

    Of the ``compared`` variants whose frequencies tell the alleles apart, ``opposite`` have a common allele
    in one source that is the rare one in the other. ``chromosomes`` are those on which most do.
    """

    names: tuple[str, str]
    fst: float
    distant: bool
    compared: int
    opposite: int
    chromosomes: list[int]
    exchanged: bool


def opposite_sides(first: Floats, second: Floats) -> Mask:
    """Where an allele is clearly the common one in one source and the rare one in the other."""
    return _clear(first) & _clear(second) & ((first > 0.5) != (second > 0.5))


def _clear(frequency: Floats) -> Mask:
    return np.abs(frequency - 0.5) > _CLEAR_OF_HALF


def compare(first: Frequencies, second: Frequencies, chrom: np.ndarray, pos: np.ndarray) -> Agreement:
    """Compare two sources at the same variants. Those within a megabase count as one piece of evidence."""
    locus = np.where(pos > 0, (chrom.astype(np.int64) << 32) + pos // 1_000_000, -np.arange(len(pos)))

    def loci(rows: Mask) -> int:
        return len(np.unique(locus[rows]))

    # Minor allele frequencies measure ancestry whether or not the alleles are right.
    p, q = first.maf, second.maf
    common = (p + q > 0.1) & _varies(p) & _varies(q)
    fst = at_least = np.nan
    if (count := loci(common)) >= _MIN_LOCI:
        ratios = (p - q)[common] ** 2 / (p + q - 2 * p * q)[common]  # Hudson's, for each variant.
        noise = 1 / (4 * first.people) + 1 / (4 * second.people)
        at_least, fst = np.quantile(ratios, [0.5 - 1.2 / np.sqrt(count), 0.5]) / _MEDIAN_CHI2 - noise
    distant = bool(at_least > _MAX_FST)

    clear = _clear(first.eaf) & _clear(second.eaf) & _varies(first.eaf) & _varies(second.eaf)
    opposite = clear & opposite_sides(first.eaf, second.eaf)
    compared, differing = int(clear.sum()), int(opposite.sum())
    chromosomes = [
        int(number)
        for number in np.unique(chrom[opposite])
        if 2 * np.sum(own := opposite & (chrom == number)) > np.sum(clear & (chrom == number))
        and loci(own) >= (20 if fst > _MAX_FST else 5)
    ]
    tolerated = 0.3 if fst > _MAX_FST else 0.03
    exchanged = (
        bool(chromosomes)
        or (differing >= 3 and 2 * differing > compared)
        or (differing > tolerated * compared and loci(opposite) >= 5)
    )
    return Agreement((first.name, second.name), fst, distant, compared, differing, chromosomes, exchanged)


def _varies(frequency: Floats) -> bool:
    """False for a column that holds a placeholder, such as 0.5 on every row."""
    known = np.round(np.abs(frequency[np.isfinite(frequency)] - 0.5), 4)
    return len(known) < 10 or bool(np.ptp(known) > 0)


def never_above_half(eaf: Floats) -> bool:
    """Whether a study's own frequencies could all be those of minor alleles."""
    return bool(np.isfinite(eaf).any() and not (eaf > 0.5 + 1e-6).any())


def check_ancestry(audit: Audit, agreement: Agreement) -> None:
    """Refuse two sources from distant populations."""
    subject = " and ".join(agreement.names)
    if agreement.distant:
        audit.fail(
            "ancestry",
            subject,
            f"The allele frequencies of {subject} differ as those of two ancestries do (Fst about "
            f"{agreement.fst:.2f}), so their LD differs too.",
            "Use studies, LD scores and a panel of one ancestry.",
        )
    elif np.isnan(agreement.fst):
        audit.record("ancestry", subject, "Too few loci have a frequency in both.", "not tested")
    else:
        result = "noted" if agreement.fst > _NOTABLE_FST else "passed"
        audit.record("ancestry", subject, f"Fst is about {max(agreement.fst, 0):.3f}.", result)


def describe(agreement: Agreement) -> str:
    """A sentence on how often the two sources disagree about which allele is the common one."""
    share = agreement.opposite / agreement.compared
    where = ""
    if agreement.chromosomes and share < 0.9 and len(agreement.chromosomes) < 20:
        where = f", mostly on chromosome {', '.join(map(str, agreement.chromosomes))}"
    return (
        f"The frequencies of {' and '.join(agreement.names)} are those of opposite alleles at {share:.1%} of "
        f"{agreement.compared:,} variants compared{where}."
    )


def record_alleles(audit: Audit, agreement: Agreement) -> None:
    """Record a comparison that did not refuse a study."""
    subject = " and ".join(agreement.names)
    if agreement.compared:
        audit.record("alleles", subject, describe(agreement), "noted" if agreement.exchanged else "passed")
    else:
        audit.record("alleles", subject, "No frequencies in both tell the alleles apart.", "not tested")


def check_two_tables(
    audit: Audit, names: tuple[str, str], first: Floats, second: Floats, chrom: np.ndarray, pos: np.ndarray
) -> bool:
    """Check two studies' frequencies of the same alleles, with no panel. Returns whether they agree."""
    sources = (Frequencies(name, eaf, minor(eaf)) for name, eaf in zip(names, (first, second), strict=True))
    agreement = compare(next(sources), next(sources), chrom, pos)
    check_ancestry(audit, agreement)
    if agreement.exchanged:
        problem = f"{describe(agreement)} The effect allele or the frequency of one of the two is wrong."
        audit.fail("alleles", names[1], problem, COLUMN_REMEDY)
    return not (agreement.distant or agreement.exchanged)


def minor(frequency: Floats) -> Floats:
    """The frequency of the rarer allele."""
    return np.minimum(frequency, 1 - frequency)
