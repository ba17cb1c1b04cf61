"""One GWAS after quality control, laid along a list of reference sites so that any two pair up at once."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrjax.errors import InputError
from mrjax.gwas.ledger import Ledger, sift
from mrjax.gwas.read.reader import Gwas, read_listed
from mrjax.gwas.read.snp_list import SnpList
from mrjax.runtime.files import StrPath

Source = StrPath | Gwas

BASES = "ACGT"
ABSENT = 16
_MHC = 6, 26_000_000, 34_000_000
_LEAST_MAF, _LEAST_INFO, _N_DEVIATIONS = 0.05, 0.9, 5


@dataclass(frozen=True, eq=False)
class Trait:
    """Arrays with an entry per reference site. ``study`` is the GWAS without its rows.

    ``alleles`` is 4 × the effect allele + the other allele, as places in ``BASES``, or ``ABSENT``.
    """

    study: Gwas
    layout: str
    typical_n: float
    alleles: NDArray[np.uint8]
    z: NDArray[np.float64]
    n: NDArray[np.float32]
    se: NDArray[np.float32]
    eaf: NDArray[np.float32]

    @cached_property
    def outsized(self) -> NDArray[np.bool_]:
        """Sites with a χ² beyond what a normal background allows."""
        return self.z**2 >= chi2_limit(self.typical_n)

    def named(self, sites: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
        """Some of the sites, with this trait's alleles."""
        effect, other = np.array(list(BASES))[np.array(np.divmod(self.alleles[rows], 4))]
        return sites.iloc[rows].reset_index(drop=True).assign(effect_allele=effect, other_allele=other)


def chi2_limit(n: float) -> float:
    """The χ² from which an effect is too large for a normal background, at a typical sample size."""
    return max(80.0, float(n) / 1000)


def load_trait(
    source: Source,
    sites: pd.DataFrame | SnpList,
    n: float | None = None,
    *,
    needs_n: bool = True,
    name: str | None = None,
) -> Trait:
    """Read a GWAS at the ``sites`` (snp, chrom, pos), with MR-APSS's published quality control."""
    gwas, rows = read_listed(source, sites, n=n, name=name)
    gwas.require("other_allele", "Harmonisation")
    if needs_n:
        gwas.require("n", "Standardising the effects")
    variants = gwas.variants
    effect, other = (
        variants[name].astype("category").cat.set_categories(list(BASES)).cat.codes.to_numpy()
        for name in ("effect_allele", "other_allele")
    )
    keep, dropped = sift(len(rows), _faults(variants, rows, effect, other))
    ledger = Ledger().step("quality control", len(rows), dropped)
    if not keep.any():
        raise InputError(f"No variant of {gwas.name} passes quality control.\n{ledger!r}")

    def along_sites(values: object, dtype: type, fill: float) -> np.ndarray:
        laid: np.ndarray = np.full(len(sites), fill, dtype)
        laid[rows[keep]] = np.asarray(values)[keep]
        return laid

    return Trait(
        study=replace(gwas, variants=variants.head(0).copy(), ledger=gwas.ledger + ledger),
        layout=gwas.describe(),
        typical_n=float(np.median(variants["n"].to_numpy(np.float32)[keep])),
        alleles=along_sites(4 * effect + other, np.uint8, ABSENT),
        z=along_sites(variants["z"], np.float64, 0),
        n=along_sites(variants["n"], np.float32, 1),
        se=along_sites(variants["se"], np.float32, np.nan),
        eaf=along_sites(variants["eaf"], np.float32, np.nan),
    )


def _faults(
    variants: pd.DataFrame, rows: np.ndarray, effect: np.ndarray, other: np.ndarray
) -> dict[str, np.ndarray]:
    eaf, maf, info, n, chrom, pos = (
        variants[name].to_numpy() for name in ("eaf", "maf", "info", "n", "chrom", "pos")
    )
    faults = {
        "not a single-base variant": (effect < 0) | (other < 0) | (effect == other),
        "A/T or C/G alleles": effect + other == 3,
        f"minor allele frequency of {_LEAST_MAF} or less": np.fmin(maf, np.minimum(eaf, 1 - eaf))
        <= _LEAST_MAF + 1e-9,
        f"INFO of {_LEAST_INFO} or less": info <= _LEAST_INFO,
        "in the MHC": (chrom == _MHC[0]) & (pos >= _MHC[1]) & (pos <= _MHC[2]),
        "no sample size": np.isnan(n) & ~np.isnan(n).all(),
    }
    # A rare third allele at a site is gone by now, and does not cost the common one its place.
    sound = ~np.logical_or.reduce(list(faults.values()))
    faults["duplicated ID"] = np.bincount(rows, sound)[rows] > 1
    if sound.any():
        usual = n[sound]
        limit = _N_DEVIATIONS * usual.std() + 1e-9 * usual.mean()
        faults[f"sample size beyond {_N_DEVIATIONS} standard deviations"] = np.abs(n - usual.mean()) > limit
    return faults
