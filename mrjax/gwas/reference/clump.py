"""Independent index variants, by clumping against a reference panel."""

import copy
import hashlib
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrjax.columns import standard_name
from mrjax.errors import InputError, warn
from mrjax.gwas.harmonise.studies import Harmonised
from mrjax.gwas.io.cells import Floats, Mask, Rows
from mrjax.gwas.io.genotypes import OnDisk, Packed, frequency_of, unpack
from mrjax.gwas.ledger import Ledger, sift
from mrjax.gwas.read.columns.effects import mlog10p_from_z
from mrjax.gwas.read.pvalues import read_strong_variants
from mrjax.gwas.read.reader import Gwas
from mrjax.gwas.reference.panel import Extract, Panel, allele_signs, required_panel
from mrjax.kernels.reference import clump as kernel
from mrjax.runtime.files import StrPath

_ABSENT, _MONOMORPHIC = -1, -2
_CANDIDATES_AT_ONCE, _RECENT_CLUMPINGS = 1 << 15, 4
# Index variants this far apart are one locus if their r² is this high and chance would give it once in 1e6.
_MERGE_KB, _MERGE_R2, _MERGE_CHI2 = 10_000, 0.05, 24


@dataclass(frozen=True, eq=False, repr=False)
class Clumps:
    """``index`` has the index variants' rows, strongest first, with each clump's size in ``n_clumped``."""

    index: pd.DataFrame
    ledger: Ledger

    def __repr__(self) -> str:
        return f"{len(self.index):,} index variants\n{self.ledger!r}"


def clump(
    variants: StrPath | Gwas | Harmonised | pd.DataFrame,
    panel: StrPath | None = None,
    *,
    threshold: float = 5e-8,
    r2: float = 0.001,
    window_kb: float = 1000,
) -> Clumps:
    """Keep the strongest variant of each group in LD, as PLINK 1.9's ``--clump`` does.

    Parameters
    ----------
    variants
        A GWAS, its path, a harmonised pair, or a table with ``snp`` and the exposure's p-values or z.
        A file, too, needs only IDs and p-values.
    panel
        A PLINK panel's prefix, whole or split by chromosome. By default, the one that ``mr.fetch`` stored.
    threshold, r2, window_kb
        Among variants with p ≤ ``threshold``, an index removes those less than ``window_kb`` away whose r²
        with it exceeds ``r2``.

    Returns
    -------
    Clumps
        ``index`` has the index variants' rows, strongest first, and ``ledger`` counts the other variants
        by reason. Unlike ``mr.analyse``, this does not merge index variants beyond the window.

    Raises
    ------
    InputError
        If there is no panel, none of the candidates is in it, the variants have no statistic to rank them
        by, or a setting is out of range.

    References
    ----------
    Chang et al. (2015). Second-generation PLINK. GigaScience 4, 7.

    Examples
    --------
    >>> clumps = mr.clump("bmi.tsv.gz", "ref/EUR", r2=0.01)  # doctest: +SKIP
    >>> instruments = mr.harmonise(clumps.index, "t2d.tsv.gz").variants  # doctest: +SKIP
    """
    check_settings(threshold, r2, window_kb)
    reference, ledger = required_panel(panel), Ledger()
    if isinstance(variants, Gwas | Harmonised):
        variants, ledger = variants.variants, variants.ledger
    elif not isinstance(variants, pd.DataFrame):
        below = threshold * (1 + 1e-9)  # The threshold itself passes.
        variants, ledger = read_strong_variants(variants, below if below < 1 else None)
    elif "snp" not in variants and (ids := [name for name in variants if standard_name(name) == "snp"]):
        variants = variants.assign(snp=variants[ids[0]])
    strength = _strength(variants)
    reasons = {"no statistic": np.isnan(strength), f"p above {threshold:g}": strength < -np.log10(threshold)}
    passes, dropped = sift(len(variants), reasons)
    linkage = Linkage(variants[passes], reference)
    rows, sizes, _, clumped = linkage.clump(strength[passes], passes[passes], r2, window_kb)
    index = linkage.variants.iloc[rows].assign(n_clumped=sizes).reset_index(drop=True)
    return Clumps(index, ledger.step("clumping", len(variants), dropped | clumped))


def check_settings(threshold: float, r2: float, window_kb: float) -> None:
    """Refuse clumping settings that are out of range."""
    numbers = all(isinstance(value, Real) for value in (threshold, r2, window_kb))
    if not (numbers and 0 < threshold <= 1 and 0 <= r2 <= 1 and 0 < window_kb <= 1e6):
        raise InputError(
            "Clumping needs a p-value threshold in (0, 1], an r2 in [0, 1] and a window of 0 to 1e6 kb; "
            f"got {threshold}, {r2} and {window_kb}."
        )


class Loci(NamedTuple):
    """Index variants, strongest first, with the size of each one's clump.

    ``clumped`` marks the candidates that are in those clumps, and ``dropped`` counts the candidates that
    are not index variants, by reason.
    """

    index: Rows  # type: ignore[assignment]
    sizes: Rows
    clumped: Mask
    dropped: dict[str, int]


class Linkage:
    """The panel's genotypes for a table of variants, read once for any number of clumpings."""

    def __init__(self, variants: pd.DataFrame, panel: Panel | Extract) -> None:
        found, self.place, self.genotypes, self._tallies, self.panel_sites = panel.look_up(variants)
        if len(found) and (found < 0).all():
            raise InputError(
                f"None of the {len(found):,} variants is in the panel, by ID or by position and "
                "alleles. Check that both use the same IDs or the same genome build."
            )
        het, hom, called = self._tallies.T
        varies = np.append((het + hom > 0) & (hom < called), True)
        # Each variant's row in ``place`` and ``genotypes``, or why it has none.
        self.variants, self.site = variants, np.where(varies[found], found, _MONOMORPHIC)
        self.people = int(called.max(initial=1))
        self._recent: dict[bytes, Loci] = {}

    def of(self, rows: Rows) -> "Linkage":
        """The same for some of the variants, which lets the others be freed."""
        some = copy.copy(self)
        some.variants, some.site, some._recent = self.variants.iloc[rows], self.site[rows], {}
        vars(some).pop("sign", None)
        return some

    @cached_property
    def counted_frequency(self) -> Floats:
        """At each of the panel's sites, the frequency of the allele that it counts."""
        return frequency_of(self._tallies)

    @cached_property
    def sign(self) -> NDArray[np.int8]:
        """1 where the panel counts a variant's effect allele, −1 where it counts the other, and else 0."""
        return allele_signs(self.variants, self.panel_sites, self.site, self.counted_frequency)

    def frequencies(self, rows: Rows) -> Floats:
        """The frequencies of some variants' effect alleles, which must have a ``sign``."""
        return 0.5 + self.sign[rows] * (self.counted_frequency[self.site[rows]] - 0.5)

    def standardised(self, rows: Rows, *, signed: bool = True, max_people: int | None = None) -> Floats:
        """Some variants' centred dosages, a row of length 1 each, so that ``x @ x.T`` is their LD.

        They count the effect allele if ``signed``, and otherwise the panel's first allele.
        """
        words = max_people and -(-max_people // 64)
        dosage = unpack(np.ascontiguousarray(self.genotypes[self.site[rows]][:, :, :words])).astype(float)
        called = ~np.isnan(dosage)
        dosage[~called] = 0
        dosage -= called * (dosage.sum(axis=1) / np.maximum(called.sum(axis=1), 1))[:, None]
        lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", dosage, dosage)), 1e-12)
        dosage *= ((self.sign[rows] if signed else 1) / lengths)[:, None]
        return dosage

    def clump(
        self,
        strength: Floats,
        among: Mask,
        r2: float,
        window_kb: float,
        *,
        capped: Mask | None = None,
        merge: bool = False,
    ) -> Loci:
        """Clump the variants that ``among`` marks. ``capped`` and ``merge`` are as for ``find_loci``."""
        capped = np.zeros_like(among) if capped is None else capped
        rows = np.flatnonzero((among | capped) & (self.site >= 0))
        rows = rows[np.argsort(self.place[self.site[rows]], kind="stable")]
        site, usable = self.site[rows], np.count_nonzero(among[rows])
        # The outcomes of a screen often have the same variants, and then leave the same candidates.
        given = np.array([r2, window_kb, merge], float), rows, strength[rows], capped[rows]
        key = hashlib.sha256(b"".join(values.tobytes() for values in given)).digest()
        if (loci := self._recent.pop(key, None)) is None:
            loci = find_loci(
                self.genotypes,
                self.place[site],
                strength[rows],
                r2,
                window_kb,
                capped[rows],
                merge=merge,
                site=site,
            )
        self._recent = dict([*self._recent.items(), (key, loci)][-_RECENT_CLUMPINGS:])
        dropped = {
            "absent from the panel": int(np.sum(self.site[among] == _ABSENT)),
            "does not vary in the panel": int(np.sum(self.site[among] == _MONOMORPHIC)),
        }
        if 2 * usable < among.sum():
            warn(f"Only {usable:,} of {among.sum():,} candidates are in the panel. The others are dropped.")
        clumped = among.copy()
        clumped[rows] = loci.clumped
        return Loci(rows[loci.index], loci.sizes.copy(), clumped, dropped | loci.dropped)


def find_loci(
    genotypes: Packed | OnDisk,
    place: NDArray[np.int64],
    strength: np.ndarray,
    r2: float,
    window_kb: float,
    capped: Mask | None = None,
    *,
    merge: bool = True,
    site: Rows | None = None,
) -> Loci:
    """Clump candidates, given in genome order, so that each locus counts once.

    Each ``capped`` variant is removed together with every candidate that it would clump. With ``merge``, an
    index variant also absorbs the weaker ones up to 10 Mb away that are in strong LD with it, beyond what
    chance gives in a panel of this size. Without either, this is PLINK's clumping. ``site`` is each
    candidate's row in ``genotypes``, if they are not in the same order.
    """
    capped = np.zeros(len(place), bool) if capped is None else capped
    site = np.arange(len(place)) if site is None else site

    def owners(rows: Rows, r2: float, window_kb: float, min_chi2: float = 0) -> Rows:
        window, found = max(round(1000 * window_kb) - 1, 0), []
        for part in _independent_parts(rows, place[rows], window):
            linked = partial(kernel.Genotypes(genotypes[site[part]]).linked, r2=r2, min_chi2=min_chi2)
            ranked = np.lexsort([-strength[part], ~capped[part]])
            found.append(part[kernel.clump(place[part], window, ranked, int(capped[part].sum()), linked)])
        return np.concatenate(found)

    near = owner = owners(np.arange(len(place)), r2, window_kb)
    if merge and window_kb < _MERGE_KB:
        rows = np.flatnonzero(near == np.arange(len(near)))
        owner = owners(rows, max(r2, _MERGE_R2), _MERGE_KB, _MERGE_CHI2)[np.searchsorted(rows, near)]
    clumped = ~capped[owner]
    index = np.flatnonzero((owner == np.arange(len(owner))) & clumped)
    index = index[np.argsort(-strength[index], kind="stable")]
    merged = np.count_nonzero((near == np.arange(len(near))) & clumped) - len(index)
    dropped = {
        "in LD with a variant over the χ² cap": int(np.count_nonzero(~clumped & ~capped)),
        "in LD with a stronger variant": int(clumped.sum() - len(index) - merged),
        "in strong LD with a stronger index variant beyond the window": int(merged),
    }
    return Loci(index, np.bincount(owner, minlength=1)[index], clumped, dropped)


def _independent_parts(rows: Rows, place: NDArray[np.int64], window: int) -> list[Rows]:
    """Many candidates in parts that no window spans, so that only one part's genotypes are held at a time."""
    gaps = np.flatnonzero(np.diff(place) > window) + 1
    return np.split(rows, gaps[np.diff(gaps // _CANDIDATES_AT_ONCE, prepend=0) > 0])


def greedy_clump(
    genotypes: Packed, place: NDArray[np.int64], strength: np.ndarray, r2: float, window_kb: float
) -> tuple[Rows, Rows]:
    """PLINK's index variants among some in genome order, strongest first, and the sizes of their clumps."""
    return find_loci(genotypes, place, strength, r2, window_kb, merge=False)[:2]


def _strength(variants: pd.DataFrame) -> Floats:
    """−log10 p for the exposure. Where p is rounded or has underflowed, |z| breaks the ties."""
    columns = {standard_name(name).lower().removesuffix("_exposure"): name for name in variants}

    def column(*names: str) -> Floats:
        given = [columns[name] for name in names if name in columns]
        values = pd.to_numeric(variants[given[0]], errors="coerce") if given else np.nan
        return np.broadcast_to(np.asarray(values, float), len(variants))

    with np.errstate(divide="ignore", invalid="ignore"):
        z = np.abs(column("z") if "z" in columns else column("beta") / column("se"))
        from_p = column("mlog10p") if "mlog10p" in columns else -np.log10(column("pvalue", "pval", "p"))
        strength = from_p + 2e-13 * np.nan_to_num(z**2)
    if (lacking := ~np.isfinite(from_p) & ~np.isnan(z)).any():
        strength[lacking] = mlog10p_from_z(z[lacking])
    if np.isnan(strength).all():
        raise InputError(
            "Clumping ranks variants by strength, so it needs mlog10p, pvalue, z, or beta and se."
        )
    return strength
