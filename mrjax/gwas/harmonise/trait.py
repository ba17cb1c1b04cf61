"""One GWAS after quality control, laid along a list of reference sites so that any two pair up at once."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrjax.alleles import tells_alleles_apart
from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.gwas.checks import precision
from mrjax.gwas.checks.audit import Audit, Finding, thinning
from mrjax.gwas.ledger import Ledger, sift
from mrjax.gwas.read.columns.effects import typical
from mrjax.gwas.read.reader import Gwas, read_listed
from mrjax.gwas.read.snp_list import NOT_LISTED, Listed, SnpList
from mrjax.runtime.files import StrPath

Source = StrPath | Gwas

BASES = "ACGT"
ABSENT = 16
_MHC = 6, 26_000_000, 34_000_000
EFFECTS_FOR = ("other", "minor", "frequency")
UNCLEAR = "frequencies do not tell the alleles apart"
_MIN_MAF, _MIN_INFO, _N_DEVIATIONS = 0.05, 0.9, 5


@dataclass(frozen=True, eq=False)
class Trait:
    """Arrays with an entry per reference site. ``study`` is the GWAS without its rows.

    ``alleles`` is 4 × the effect allele + the other allele, as places in ``BASES``, or ``ABSENT``.
    ``variance`` is the trait's, as its standard errors imply, and ``findings`` are those of its own checks.
    ``file_rows`` is how many variants the study had before it was cut to the sites. ``full_precision`` is
    the ``full`` of its ``Precision``.
    """

    study: Gwas
    layout: str
    typical_n: float
    alleles: NDArray[np.uint8]
    z: NDArray[np.float64]
    n: NDArray[np.float32]
    se: NDArray[np.float32]
    eaf: NDArray[np.float32]
    maf: NDArray[np.float32]
    variance: float = math.nan
    file_rows: int = 0
    findings: tuple[Finding, ...] = ()
    full_precision: float | None = None

    @cached_property
    def outsized(self) -> NDArray[np.bool_]:
        """Sites with a χ² beyond what a normal background allows."""
        return self.z**2 >= chi2_limit(self.typical_n)

    def named(self, sites: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
        """Some of the sites, with this trait's alleles."""
        bases = pd.array(list(BASES), dtype=TEXT)
        effect, other = map(bases.take, np.divmod(self.alleles[rows].astype(int), 4))
        return sites.iloc[rows].reset_index(drop=True).assign(effect_allele=effect, other_allele=other)


class NoCommonVariants(InputError):
    """No variant of a study passes the quality control of the methods that model the background."""


class Precision(NamedTuple):
    """What a sample of a study shows of its sample size.

    ``full`` is se² · f(1 − f) at the stated n, if the errors show that n varies although one is stated.
    ``remarks`` then say so. ``variance`` is the trait's, as its standard errors imply.
    """

    full: float | None
    variance: float
    remarks: tuple[str, ...]


def chi2_limit(n: float) -> float:
    """The χ² from which an effect is too large for a normal background, at a typical sample size."""
    return max(80.0, float(n) / 1000)


def load_trait(
    source: Source,
    sites: pd.DataFrame | SnpList,
    n: float | None = None,
    *,
    name: str | None = None,
    accept: tuple[str, ...] = (),
) -> Trait:
    """Read a GWAS at the ``sites`` (snp, chrom, pos), as ``trait_at_sites`` lays it out."""
    return trait_at_sites(read_listed(source, sites, n=n, name=name), len(sites), accept=accept)


def trait_at_sites(
    listed: Listed, site_count: int, *, needs_n: bool = True, accept: tuple[str, ...] = ()
) -> Trait:
    """A GWAS along the first ``site_count`` rows of its list, with MR-APSS's published quality control.

    If it ``needs_n``, its n is checked against its standard errors, unless the user will ``accept`` it.
    """
    gwas, rows = listed.gwas, np.where(listed.rows < site_count, listed.rows, -1)
    gwas.require("other_allele", "Harmonisation")
    if needs_n:
        gwas.require("n", "Standardising the effects")
    variants = gwas.variants
    effect, other = (
        variants[name].astype("category").cat.set_categories(list(BASES)).cat.codes.to_numpy()
        for name in ("effect_allele", "other_allele")
    )
    keep, dropped = sift(len(rows), _faults(variants, rows, effect, other))
    if not keep.any():
        ledger = Ledger().step("quality control", len(rows), dropped)
        raise NoCommonVariants(f"No variant of {gwas.name} passes quality control.\n{ledger!r}")

    audit, kept = Audit(accept), np.flatnonzero(keep)
    found = check_precision(audit, gwas, variants.iloc[kept[thinning(len(kept))]], needs_n=needs_n)
    all_sizes, changed = sample_sizes(variants, found.full, np.float32), {}
    if found.full:
        changed = {"n from the standard error, as one n was stated for all": len(kept)}
    gwas, typical_n = replace(gwas, remarks=gwas.remarks + found.remarks), float(np.median(all_sizes[keep]))
    places = rows[keep]

    def along_sites(values: object, dtype: type, fill: float) -> np.ndarray:
        laid: np.ndarray = np.full(site_count, fill, dtype)
        laid[places] = np.asarray(values)[keep]
        return laid

    ledger = gwas.ledger.step("quality control", len(rows), dropped, changed)
    return Trait(
        study=replace(gwas, variants=variants.head(0).copy(), ledger=ledger),
        layout=gwas.describe(),
        typical_n=typical_n,
        alleles=along_sites(4 * effect + other, np.uint8, ABSENT),
        z=along_sites(variants["z"], np.float64, 0),
        n=along_sites(all_sizes, np.float32, 1),
        se=along_sites(variants["se"], np.float32, np.nan),
        eaf=along_sites(variants["eaf"], np.float32, np.nan),
        maf=along_sites(minor_frequency(variants), np.float32, np.nan),
        variance=found.variance,
        file_rows=gwas.ledger.steps[-1].read,
        findings=tuple(audit.findings),
        full_precision=found.full,
    )


def check_precision(audit: Audit, gwas: Gwas, sample: pd.DataFrame, *, needs_n: bool = True) -> Precision:
    """Check z against p in a ``sample`` of a study's variants and, if it ``needs_n``, n against se."""
    z, mlog10p, beta, se, sizes = (
        sample[column].to_numpy(float) for column in ("z", "mlog10p", "beta", "se", "n")
    )
    maf, full, remarks = minor_frequency(sample), None, tuple[str, ...]()
    precision.record_p_values(audit, gwas.name, z, mlog10p)
    may_correct = needs_n and "sample_size" not in audit.accept
    if may_correct and (full := precision.full_precision(audit, gwas.name, beta, se, sizes, maf)):
        sizes = precision.scaled_sizes(full, se, sizes, maf)
        remarks = (f"n is from the standard errors (median {np.nanmedian(sizes):,.0f})",)
        audit.record("sample_size", gwas.name, f"One n is stated, but it varies: {remarks[0]}.", "corrected")
    variance = precision.trait_variance(se, sizes, maf)
    if needs_n:
        precision.check_sample_size(audit, gwas, variance, typical(sizes), z)
    return Precision(full, variance, remarks)


def sample_sizes(variants: pd.DataFrame, full_precision: float | None, dtype: type = float) -> np.ndarray:
    """Each variant's n: the file's, or its part of that if ``check_precision`` found a ``full_precision``."""
    sizes = variants["n"].to_numpy(dtype)
    if not full_precision:
        return sizes
    return precision.scaled_sizes(full_precision, variants["se"].to_numpy(), sizes, minor_frequency(variants))


class Exchange(NamedTuple):
    """The variants to ``keep``, those whose two alleles change places, and the effect allele's frequency."""

    keep: NDArray[np.bool_]
    exchanged: NDArray[np.bool_]
    eaf: np.ndarray
    ledger: Ledger
    finding: Finding


def allele_exchange(
    study: Gwas,
    effects_for: str,
    present: NDArray[np.bool_],
    eaf: np.ndarray,
    maf: np.ndarray,
    reference: np.ndarray,
) -> Exchange:
    """How to set right a study whose effects and frequencies are not those of its stated effect allele.

    They are for the ``"other"`` allele, the ``"minor"`` one, or whichever has the study's ``"frequency"``.
    The last two go by the ``reference`` frequency of the stated allele, and lose the variants near one half.
    """
    eaf = maf if effects_for == "minor" else eaf
    if effects_for == "other":
        keep = exchanged = present
    elif effects_for == "minor":
        keep, exchanged = tells_alleles_apart(reference), reference > 0.5
    else:
        keep = tells_alleles_apart(reference) & tells_alleles_apart(eaf)
        exchanged = (reference > 0.5) != (eaf > 0.5)
    if present.any() and not keep.any():
        raise InputError(
            f"effects_for={effects_for!r} needs allele frequencies, but {study.name} or the panel "
            "has none that tell its alleles apart."
        )
    count = int(np.sum(keep & exchanged))
    ledger = study.ledger.step(
        f"effects_for={effects_for}",
        present.sum(),
        {UNCLEAR: int(np.sum(present & ~keep))},
        {"alleles exchanged": count},
    )
    detail = f"The alleles of {count:,} variants were exchanged (effects_for={effects_for})."
    return Exchange(keep, exchanged, eaf, ledger, Finding("alleles", study.name, "corrected", detail))


def with_effects_for(trait: Trait, effects_for: str, reference: np.ndarray) -> Trait:
    """A trait after its ``allele_exchange``."""
    keep, exchanged, eaf, ledger, finding = allele_exchange(
        trait.study, effects_for, trait.alleles != ABSENT, trait.eaf, trait.maf, reference
    )
    effect, other = np.divmod(trait.alleles, 4)
    return replace(
        trait,
        study=replace(trait.study, ledger=ledger),
        alleles=np.where(keep, np.where(exchanged, 4 * other + effect, trait.alleles), np.uint8(ABSENT)),
        z=np.where(keep, trait.z, 0),
        eaf=np.where(keep, eaf, np.float32(np.nan)),
        findings=(*trait.findings, finding),
    )


def minor_frequency(variants: pd.DataFrame) -> np.ndarray:
    eaf, maf = (variants[name].to_numpy(np.float32) for name in ("eaf", "maf"))
    return np.where(np.isnan(eaf), maf, np.minimum(eaf, 1 - eaf))


def _faults(
    variants: pd.DataFrame, rows: np.ndarray, effect: np.ndarray, other: np.ndarray
) -> dict[str, np.ndarray]:
    eaf, maf, info, n, chrom, pos = (
        variants[name].to_numpy() for name in ("eaf", "maf", "info", "n", "chrom", "pos")
    )
    faults = {
        NOT_LISTED: rows < 0,
        "not a single-base variant": (effect < 0) | (other < 0) | (effect == other),
        "A/T or C/G alleles": effect + other == 3,
        f"minor allele frequency of {_MIN_MAF} or less": np.fmin(maf, np.minimum(eaf, 1 - eaf))
        <= _MIN_MAF + 1e-9,
        f"INFO of {_MIN_INFO} or less": info <= _MIN_INFO,
        "in the MHC": (chrom == _MHC[0]) & (pos >= _MHC[1]) & (pos <= _MHC[2]),
        "no sample size": np.isnan(n) & ~np.isnan(n).all(),
    }
    # A rare third allele at a site is gone by now, and does not cost the common one its place.
    sound = ~np.logical_or.reduce(list(faults.values()))
    faults["duplicated ID"] = np.bincount(rows + 1, sound)[rows + 1] > 1
    if sound.any():
        usual = n[sound]
        limit = _N_DEVIATIONS * usual.std() + 1e-9 * usual.mean()
        faults[f"sample size beyond {_N_DEVIATIONS} standard deviations"] = np.abs(n - usual.mean()) > limit
    return faults
