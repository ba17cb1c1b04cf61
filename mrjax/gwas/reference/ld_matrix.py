"""Signed correlations between variants, from a reference panel."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from mrjax.columns import standard_name
from mrjax.errors import InputError, warn
from mrjax.frames import TEXT
from mrjax.gwas.harmonise.studies import Harmonised
from mrjax.gwas.io.cells import Floats, Rows
from mrjax.gwas.reference.clump import Clumps, Linkage, required_panel
from mrjax.gwas.study import Gwas
from mrjax.options import number
from mrjax.runtime.files import StrPath

MAX_VARIANTS = 20_000
# Between instruments, the panel's correlations fade on this scale, in base pairs, since far ones are noise.
_TAPER = 5e6
_NEIGHBOURS = 10
# Instruments count as correlated from this r², if the panel's people × r² also reaches this χ² (p = 1e-5).
INDEPENDENT_R2, _CORRELATED_CHI2 = 0.01, 20


def ld_matrix(
    variants: pd.DataFrame | Gwas | Harmonised | Clumps | Iterable[str],
    panel: StrPath | None = None,
    *,
    shrinkage: float = 0.0,
) -> pd.DataFrame:
    """The correlations (r, not r²) between variants' effect alleles in a reference panel.

    These are correlations of the founders' dosages, with missing calls set to the mean. An A/T or C/G variant
    is taken to be on the panel's strand, unless both its frequency and the panel's clearly say otherwise.

    Parameters
    ----------
    variants
        At most 20,000 variants: a table with ``snp`` and ``effect_allele``, and perhaps ``other_allele``,
        ``chrom``, ``pos`` and ``eaf``; a result of ``read_gwas``, ``harmonise`` or ``clump``; or just IDs.
    panel
        A PLINK panel's prefix, whole or split by chromosome. By default, the one that ``mr.fetch`` stored.
    shrinkage
        Return (1 − shrinkage) · R + shrinkage · I. R is singular if there are more variants than people.

    Returns
    -------
    pandas.DataFrame
        A square table in the order given, labelled by ``snp``, which ``ld=`` of ``mr.ivw`` and ``mr.egger``
        takes. If no effect alleles were given, labels such as ``rs123_A_G`` name the counted allele first.
        Variants that the panel lacks, has with other alleles or has no variation at are left out, with a
        warning.

    Raises
    ------
    InputError
        If there is no panel, none of the variants is in it, one is listed twice, or there are too many.

    References
    ----------
    Burgess, Dudbridge and Thompson (2016). Combining information on multiple instrumental variables in
    Mendelian randomization. Statistics in Medicine 35, 1880-1906.

    Examples
    --------
    >>> table = mr.clump(mr.harmonise("pcsk9.tsv", "chd.tsv"), "ref/EUR", r2=0.3).index  # doctest: +SKIP
    >>> mr.ivw(table, ld=mr.ld_matrix(table, "ref/EUR"))  # doctest: +SKIP
    """
    if shrinkage:
        number("shrinkage", shrinkage, 0, 1)
    table = as_variant_table(variants, "ld_matrix")
    linkage, labels = Linkage(table, required_panel(panel)), table["snp"].astype(TEXT)
    signed = "effect_allele" in table
    usable = (linkage.site >= 0) & (linkage.sign != 0 if signed else True)
    if not usable.any():
        raise InputError("None of the variants varies in the panel and has the panel's alleles.")
    if len(lost := labels[~usable].tolist()):
        warn(
            f"{len(lost):,} of {len(table):,} variants are left out, as the panel lacks them, has other "
            f"alleles or has no variation there: {', '.join(lost[:10])}{', …' * (len(lost) > 10)}"
        )
    rows = np.flatnonzero(usable)
    dosages, labels = linkage.standardised(rows, signed=signed), labels[usable].to_numpy()
    if not signed:
        sites = linkage.panel_sites.iloc[linkage.site[rows]]
        labels = [f"{snp}_{a1}_{a2}" for snp, a1, a2 in zip(labels, sites["a1"], sites["a2"], strict=True)]
    return pd.DataFrame(_shrunk(dosages @ dosages.T, shrinkage), labels, labels, copy=False)


def instrument_ld(linkage: Linkage, rows: Rows) -> tuple[Floats, float]:
    """A positive definite LD matrix for instruments anywhere in the genome, and its largest real r².

    Correlations fade with distance, and shrink by the number of neighbours per person in the panel, which is
    how much noise they hold. The r² is 0 if no pair is correlated beyond chance.
    """
    dosages, place = linkage.standardised(rows), linkage.place[linkage.site[rows]]
    taper = np.exp(-0.5 * ((place[:, None] - place) / _TAPER) ** 2)
    matrix = dosages @ dosages.T * taper
    largest = float(np.abs(np.triu(matrix, 1)).max()) ** 2
    neighbours = taper.sum(axis=1) - 1
    kept = np.sqrt(linkage.people / (linkage.people + neighbours))
    matrix *= np.outer(kept, kept)
    is_real = largest > max(INDEPENDENT_R2, _CORRELATED_CHI2 / linkage.people)
    return _shrunk(matrix, 0), largest * is_real


def strongest_link(linkage: Linkage) -> tuple[float, int, int]:
    """The largest r² between two neighbouring variants, or 0 if chance could give it, and their rows."""
    rows = np.flatnonzero(linkage.site >= 0)
    rows = rows[np.argsort(linkage.place[linkage.site[rows]], kind="stable")]
    dosages, place = (
        linkage.standardised(rows, signed=False, max_people=1024),
        linkage.place[linkage.site[rows]],
    )
    best = 0.0, 0, 0
    for step in range(1, min(len(rows), _NEIGHBOURS)):
        r2 = np.einsum("ij,ij->i", dosages[:-step], dosages[step:]) ** 2 * (
            place[step:] - place[:-step] < _TAPER
        )
        at = int(r2.argmax())
        best = max(best, (float(r2[at]), int(rows[at]), int(rows[at + step])))
    return best if best[0] > _CORRELATED_CHI2 / min(linkage.people, 1024) else (0.0, 0, 0)


def _shrunk(matrix: Floats, shrinkage: float) -> Floats:
    matrix *= 1 - shrinkage
    np.fill_diagonal(matrix, 1)
    return np.clip(matrix, -1, 1, out=matrix)


def as_variant_table(
    variants: pd.DataFrame | Gwas | Harmonised | Clumps | Iterable[str], taker: str
) -> pd.DataFrame:
    """The IDs, positions, alleles and frequencies of some variants. Errors name their ``taker``."""
    if isinstance(variants, Gwas | Harmonised | Clumps):
        table = variants.index if isinstance(variants, Clumps) else variants.variants
    elif isinstance(variants, pd.DataFrame):
        table = variants
    elif isinstance(variants, Iterable) and not isinstance(variants, str):
        table = pd.DataFrame({"snp": list(variants)})
    else:
        raise InputError(f"{taker} takes a table of variants or a list of IDs. Read a file with read_gwas.")
    columns: dict[str, pd.Series] = {}
    for name in ("snp", "chrom", "pos", "effect_allele", "other_allele", "eaf"):
        for given in table:
            if standard_name(given).lower().removesuffix("_exposure") == name:
                columns.setdefault(name, table[given])
    if "snp" not in columns or not 0 < len(table) <= MAX_VARIANTS:
        raise InputError(
            f"{taker} needs 1 to {MAX_VARIANTS:,} variants with a column snp; got {len(table):,} rows with "
            f"the columns {', '.join(map(str, table))}."
        )
    if len(repeated := columns["snp"][columns["snp"].duplicated()]):
        raise InputError(f"{repeated.iloc[0]} is listed twice. {taker} needs each variant once.")
    return pd.DataFrame(columns).reset_index(drop=True)
