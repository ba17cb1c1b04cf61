"""Variants that can stand in for others, because a reference panel shows them to be in tight LD."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrjax.alleles import is_palindrome, tells_alleles_apart
from mrjax.frames import TEXT
from mrjax.gwas.harmonise.studies import PALINDROMES, Harmonised
from mrjax.gwas.io.cells import Floats
from mrjax.gwas.io.genotypes import allele_frequency
from mrjax.gwas.io.keys import site_keys, table_sites
from mrjax.gwas.reference.clump import Clumps, Linkage
from mrjax.gwas.reference.ld_matrix import as_variant_table
from mrjax.gwas.reference.panel import Panel, required_panel
from mrjax.gwas.study import Gwas
from mrjax.options import number, require_choice
from mrjax.runtime.files import StrPath

COLUMNS: tuple[str, ...] = (
    *("snp", "proxy", "r2", "distance", "effect_allele", "other_allele"),
    *("proxy_effect_allele", "proxy_other_allele", "proxy_eaf", "proxy_chrom", "proxy_pos"),
)
WINDOW_KB = 500
NOT_IN_PANEL = "the panel lacks it"
# The genotypes around so many variants are held at a time.
_AT_ONCE = 256


def proxies(
    variants: pd.DataFrame | Gwas | Harmonised | Clumps | Iterable[str],
    panel: StrPath | None = None,
    *,
    r2: float = 0.8,
    window_kb: float = WINDOW_KB,
    palindromes: str = "infer",
) -> pd.DataFrame:
    """Every variant of a panel that is in tight LD with each of some variants, with its alleles in phase.

    ``mr.analyse(..., as_given=True)`` uses this for the instruments that an outcome lacks.

    Parameters
    ----------
    variants
        At most 20,000 variants, as for ``mr.ld_matrix``: a table with ``snp`` and perhaps alleles, or IDs.
    panel
        The prefix of a panel of the studies' ancestry. By default, the one that ``mr.fetch`` stored.
    r2, window_kb
        The least squared correlation of dosages, and how far to look either side.
    palindromes
        For an A/T or C/G variant that is given with its alleles, ``"infer"`` needs its ``eaf`` and the
        panel's to show the strand, ``"keep"`` otherwise trusts that it is the panel's, and ``"drop"`` gives
        it no proxy.

    Returns
    -------
    pandas.DataFrame
        A row per variant (``snp``) and ``proxy``, the best first: by ``r2``, then by ``distance`` in base
        pairs. ``proxy_effect_allele`` is inherited with ``effect_allele`` (the panel's first, if none was
        given), and has the frequency ``proxy_eaf``. A variant that the panel lacks has no rows.

    Raises
    ------
    InputError
        If there is no panel, none of the variants is in it, or a setting is out of range.

    References
    ----------
    Hemani et al. (2018). The MR-Base platform supports systematic causal inference across the human
    phenome. eLife 7, e34408.

    Examples
    --------
    >>> mr.proxies(["rs1558902", "rs6567160"], "ref/EUR").groupby("snp").head(1)  # doctest: +SKIP
    """
    require_choice("palindromes", palindromes, PALINDROMES)
    r2, window_kb = checked_r2(r2), number("window_kb", window_kb, 0, 10_001)
    reference = required_panel(panel)
    linkage = Linkage(as_variant_table(variants, "proxies"), reference)
    return find_proxies(linkage, reference, r2, window_kb, palindromes)[0].reset_index(drop=True)


def checked_r2(r2: float) -> float:
    """The least r² of a proxy, which may be 1."""
    return 1.0 if r2 == 1 else number("The proxies' r2", r2, 0, 1)


def find_proxies(
    linkage: Linkage, panel: Panel, r2: float, window_kb: float, palindromes: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """The ``proxies`` of a linkage's variants, and for each why none could be sought, or an empty text."""
    variants, found = linkage.variants, linkage.site >= 0
    own = linkage.panel_sites.iloc[np.where(found, linkage.site, 0)].reset_index(drop=True)
    given = "effect_allele" in variants
    sign = linkage.sign if given else found.astype(np.int8)
    alleles = pd.DataFrame(
        {
            "effect_allele": own["a1"].where(sign > 0, own["a2"]),
            "other_allele": own["a2"].where(sign > 0, own["a1"]),
        }
    )
    unclear = np.zeros(len(variants), bool)
    if given:
        eaf = variants.reindex(columns=["eaf"])["eaf"].to_numpy(float)
        counted = linkage.counted_frequency[np.maximum(linkage.site, 0)]
        clear = tells_alleles_apart(eaf) & tells_alleles_apart(counted) & (palindromes == "infer")
        unclear = (
            np.fromiter(map(is_palindrome, zip(own["a1"], own["a2"], strict=True)), bool)
            & ~clear
            & (palindromes != "keep")
        )
        if "other_allele" in variants:
            alleles = variants[["effect_allele", "other_allele"]].astype(TEXT).reset_index(drop=True)
    obstacles = np.select(
        [~found, sign == 0, unclear],
        [NOT_IN_PANEL, "the panel has other alleles", "it is palindromic, on an unknown strand"],
        "",
    )
    (chrom, pos), window = table_sites(own), round(1000 * window_kb)
    rows = np.flatnonzero(obstacles == "")
    rows, parts = rows[np.argsort(site_keys(chrom, pos)[rows], kind="stable")], []
    for start in range(0, len(rows), _AT_ONCE):
        some = rows[start : start + _AT_ONCE]
        regions = pd.DataFrame(
            {"chrom": chrom[some], "start": np.maximum(pos[some] - window, 1), "end": pos[some] + window}
        )
        around = panel.extract_regions(regions)
        (near_chrom, near_pos), frequency = table_sites(around.sites), allele_frequency(around.genotypes)
        links = []
        for row, genotypes in zip(some, linkage.genotypes[linkage.site[some]], strict=True):
            near = np.flatnonzero((near_chrom == chrom[row]) & (np.abs(near_pos - pos[row]) <= window))
            r = sign[row] * _correlations(genotypes, around.genotypes[near])
            tight = r**2 >= r2 - 1e-12
            links.append(np.array([np.full(tight.sum(), row), near[tight], r[tight]]))
        of, near, r = np.hstack(links)
        of, near = of.astype(int), near.astype(int)
        sites = around.sites.iloc[near]
        itself = (sites[["snp", "pos", "a1"]].to_numpy() == own[["snp", "pos", "a1"]].to_numpy()[of]).all(
            axis=1
        )
        columns = {
            "snp": variants["snp"].to_numpy()[of],
            "proxy": sites["snp"].to_numpy(),
            "r2": np.minimum(r**2, 1).round(12),
            "distance": np.abs(near_pos[near] - pos[of]),
            **{name: alleles[name].to_numpy()[of] for name in alleles},
            "proxy_effect_allele": np.where(r > 0, sites["a1"], sites["a2"]),
            "proxy_other_allele": np.where(r > 0, sites["a2"], sites["a1"]),
            "proxy_eaf": np.where(r > 0, frequency[near], 1 - frequency[near]),
            "proxy_chrom": near_chrom[near],
            "proxy_pos": near_pos[near],
        }
        parts.append(pd.DataFrame(columns, index=of)[~itself])
    table = pd.concat(parts) if parts else pd.DataFrame(columns=list(COLUMNS))
    order = np.lexsort(
        [table["distance"].to_numpy(int), -table["r2"].to_numpy(float), table.index.to_numpy(int)]
    )
    return table.iloc[order], obstacles


def _correlations(variant: NDArray[np.uint64], others: NDArray[np.uint64]) -> Floats:
    """The correlations of packed dosages, among the people who are called at both. 0 without variation."""
    words = min(variant.shape[1], others.shape[2])
    # Each entry counts the people who have one of (heterozygous, homozygous, called) at each of the two.
    counts = (
        np.bitwise_count(variant[None, :, None, :words] & others[:, None, :, :words])
        .sum(axis=3)
        .astype(float)
    )
    dosage, square, called = np.array([[1, 2, 0], [1, 4, 0], [0, 0, 1]])
    n, x, y, xx, yy, xy = (
        first @ counts @ second
        for first, second in (
            (called, called),
            (dosage, called),
            (called, dosage),
            (square, called),
            (called, square),
            (dosage, dosage),
        )
    )
    spread = np.sqrt((n * xx - x**2) * (n * yy - y**2))
    return np.divide(n * xy - x * y, spread, out=np.zeros(len(others)), where=spread > 0)
