"""Reading GWAS summary statistics in the layouts that people have."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.gwas.formats.parquet import is_parquet
from mrjax.gwas.options import ReadOptions
from mrjax.gwas.read.columns.effects import completed_mlog10p
from mrjax.gwas.read.file import read_file, with_options
from mrjax.gwas.read.snp_list import Listed, ListMatcher, SnpList, cut, sample_mask, strongest
from mrjax.gwas.read.stream import Scan, too_long_a_list
from mrjax.gwas.study import Gwas
from mrjax.runtime.files import StrPath
from mrjax.runtime.memory import release_memory

__all__ = ["Gwas", "as_gwas", "read_gwas", "read_listed"]


def read_gwas(
    path: StrPath,
    *,
    keep: pd.DataFrame | None = None,
    keep_below: float | None = None,
    n: float | None = None,
    n_kind: str | None = None,
    cases: float | None = None,
    controls: float | None = None,
    scale: str | None = None,
    build: str | None = None,
    effect_allele: str | None = None,
    columns: Mapping[str, str | None] | None = None,
    bim: StrPath | None = None,
    trait: str | None = None,
    test: str = "ADD",
    name: str | None = None,
    all_positive: bool = False,
    sheet: str | None = None,
) -> Gwas:
    """Read a GWAS file: text, compressed text, GWAS-VCF, Parquet or a workbook.

    A known layout needs no options.

    Parameters
    ----------
    path
        The file. The manual's page on input files lists the layouts.
    keep
        A SNP list, with a column snp and perhaps chrom and pos. Only its variants are held in memory.
        They are found by ID, or by position if they have no rsID, and take the list's IDs and positions.
    keep_below
        Keep the variants whose p-value is below this: only those, or with ``keep``, those too.
    n, n_kind
        The sample size of every variant, and whether n is ``"total"`` or ``"effective"``. It replaces
        the file's own n, with a warning if the two disagree.
    cases, controls
        The study's counts. Their sum serves as n if the file has none.
    scale
        The unit of beta: ``"sd"``, ``"log_odds"``, ``"linear_binary"`` or ``"raw"``.
    build
        The genome build of the positions, such as ``"GRCh37"``. If the file has two, the one to take.
    effect_allele
        The column that holds the effect allele.
    columns
        The column of any field, as in ``{"beta": "b_meta", "p": None}``. None does without a field.
    bim
        A PLINK .bim file that gives the other allele, which PLINK 1's results lack.
    trait
        Which trait, protein or gene of a file with several, or which ancestry of a Pan-UK Biobank file
        (EUR by default).
    test
        The rows of PLINK's or REGENIE's TEST column to read.
    name
        What to call the trait. By default, ``trait`` or the file's name. In a file of several traits, it
        also chooses one if ``trait`` does not.
    all_positive
        Accept effects that all have one sign, because each variant's alleles were ordered to give it.
    sheet
        Which sheet of a workbook, if several hold such a table.

    Returns
    -------
    Gwas
        The variants, how the file was understood, and a ledger of the rows that were dropped or changed.

    Raises
    ------
    InputError
        If the file is damaged or ambiguous, or its columns are not what their names say. The message names
        the option that settles it.

    References
    ----------
    Hayhurst et al. (2022). A community driven GWAS summary statistics standard. bioRxiv 2022.07.15.500230.

    Lyon et al. (2021). The variant call format provides efficient and robust storage of GWAS summary
    statistics. Genome Biology 22, 32.

    Examples
    --------
    >>> gwas = mr.read_gwas("t2d.regenie", cases=12_000, controls=88_000)
    >>> hits = mr.read_gwas("proteins.tsv.gz", trait="PCSK9", keep_below=5e-8)
    """
    options = ReadOptions(
        n,
        n_kind,
        cases,
        controls,
        scale,
        build,
        effect_allele,
        columns or {},
        bim,
        trait,
        test,
        name,
        all_positive,
        sheet,
    )
    gwas, rows, selection = read_file(path, keep, keep_below, options)
    gwas.variants["mlog10p"] = completed_mlog10p(
        *(gwas.variants[name].to_numpy() for name in ("mlog10p", "z"))
    )
    if selection:
        return _listed(gwas, rows, selection, options).gwas
    return gwas if keep_below is None else strongest(gwas, keep_below, rows.skipped)


def as_gwas(source: StrPath | Gwas, **options: Any) -> Gwas:
    """Read a path with the options of ``read_gwas``, or apply them to a GWAS that was already read."""
    if not isinstance(source, Gwas):
        return read_gwas(source, **options)
    keep, below = options.pop("keep", None), options.pop("keep_below", None)
    given = ReadOptions(**{name: value for name, value in options.items() if value is not None})
    if given.effect_allele or given.columns or given.trait or given.sheet or given.test != ReadOptions.test:
        raise InputError(
            "effect_allele, columns, trait, sheet and test apply when a file is read: pass its path."
        )
    gwas = with_options(source, given)
    if keep is not None:
        return cut(gwas, keep, below).gwas
    return gwas if below is None else strongest(gwas, below)


def read_listed(
    source: StrPath | Gwas, keep: pd.DataFrame | SnpList | None, below: float | None = None, **options: Any
) -> Listed:
    """``as_gwas`` with ``keep``, and each variant's row in the list. Missing p-values stay missing.

    ``options`` are those of ``ReadOptions``. ``n`` only fills in for the file's own, and is refused if it
    contradicts that. Without ``keep``, no variant is listed, and those below ``below`` or all are kept.
    """
    options["replaces_n"] = False
    if isinstance(source, Gwas):
        gwas, skipped, sampled = as_gwas(source, **options), 0, sample_mask(len(source.variants))
        if len(gwas.variants) > (limit := options.get("max_rows") or np.inf):
            raise too_long_a_list(int(limit))
        if keep is not None:
            return cut(gwas, keep, below, options.get("sampled", False))
    else:
        given = ReadOptions(**options)
        gwas, rows, selection = read_file(source, keep, below, given)
        if selection:
            return _listed(gwas, rows, selection, given)
        skipped, sampled = rows.skipped, rows.columns.get("sampled", slice(0))
    sample = gwas.variants.iloc[sampled]
    if below is not None:
        gwas = strongest(gwas, below, skipped, or_z=True)
    return Listed(gwas, np.full(len(gwas.variants), -1), sample)


def _listed(gwas: Gwas, rows: Scan, selection: ListMatcher, options: ReadOptions) -> Listed:
    stated = bool(options.build) or (gwas.path is not None and is_parquet(gwas.path))
    listed, by_id, sampled = (rows.columns.get(name) for name in ("listed", "by_id", "sampled"))
    assert listed is not None and by_id is not None
    release_memory(min(rows.skipped, len(listed)))
    return selection.settle(gwas, listed, by_id, rows.skipped, stated, sampled)
