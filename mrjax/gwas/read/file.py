"""One GWAS file: opening it in its format, scanning its rows, and making them a ``Gwas``."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mrjax import progress
from mrjax.errors import InputError
from mrjax.frames import COPY_ON_WRITE, TEXT
from mrjax.gwas.formats.catalog import CatalogTable, is_catalog
from mrjax.gwas.formats.notes import Notes, read_notes
from mrjax.gwas.formats.parquet import ParquetTable, is_parquet
from mrjax.gwas.formats.recognise import Header, is_known, recognise
from mrjax.gwas.formats.vcf import VcfTable, is_vcf
from mrjax.gwas.io.blocks import TextTable, existing
from mrjax.gwas.io.keys import as_text
from mrjax.gwas.io.plink import other_alleles
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.options import OneTrait, ReadOptions, TraitNotChosen, remedy
from mrjax.gwas.read.columns import checks
from mrjax.gwas.read.columns.rounding import PRINTED_SE
from mrjax.gwas.read.columns.sample_size import sample_size, with_given_n
from mrjax.gwas.read.rows import FROM_RATIO, NEGATIVE_RATIO, Batch
from mrjax.gwas.read.snp_list import ListMatcher, SnpList
from mrjax.gwas.read.stream import OUTSIDE, NothingWanted, Scan
from mrjax.gwas.read.traits import LABELS, TraitFilter
from mrjax.gwas.read.whole_file import check_statistics, with_build
from mrjax.gwas.study import COLUMNS, Gwas
from mrjax.runtime.files import StrPath

_MAX_COLUMNS = 5000
# The step between sampled rows grows by one with these many bytes, for a sample of 10,000 to 40,000.
_BYTES_PER_SAMPLE_STEP = 1_000_000


def read_file(
    source: StrPath, keep: pd.DataFrame | SnpList | None, below: float | None, options: ReadOptions
) -> tuple[Gwas, Scan, ListMatcher | None]:
    """The rows that may be wanted, the scan that found them, and what matched them to ``keep``."""
    if isinstance(source, pd.DataFrame):
        raise InputError("Give a path or the result of read_gwas, not a DataFrame. Save it with to_parquet.")
    if isinstance(source, OneTrait):
        options = replace(options, trait=source.trait)
    selection = None if keep is None else ListMatcher(keep, below)
    try:
        return *_scan(existing(source), selection, below, options), selection
    except TraitNotChosen:
        if options.trait or not options.name:
            raise
    return read_file(source, keep, below, replace(options, trait=options.name))


def _scan(
    path: Path, selection: ListMatcher | None, below: float | None, options: ReadOptions
) -> tuple[Gwas, Scan]:
    table: ParquetTable | TextTable | VcfTable | CatalogTable
    decimal: str | None = "."
    sample: Sequence[Sequence[str]] = ()
    preamble, saved, narrowed = "", {}, False
    if is_parquet(path) and not options.sheet:
        table = ParquetTable(path)
        names, saved = table.names, table.facts
        narrowed = bool(selection and below is None and table.narrow_to(*selection.wanted()))
    else:
        table = TextTable(path, is_known, _MAX_COLUMNS, options.sheet, options.trait or options.name)
        if table.chose_trait:
            options = replace(options, trait=None, name=options.name or options.trait)
        names, preamble = table.dialect.names, table.dialect.preamble
        if is_vcf(names):
            table = VcfTable(table, options.trait)
            names, preamble = table.names, table.preamble
        elif is_catalog(names):
            table = CatalogTable(table)
            names = table.names
        else:
            decimal, sample = table.dialect.decimal, table.dialect.sample
    header, notes = recognise(path, names, sample, options), read_notes(path, preamble, names)
    traits = TraitFilter(header, options.trait) if header.fields.keys() & LABELS else None
    traits = None if options.every_trait else traits
    if traits or (isinstance(table, VcfTable) and table.stacked):
        options = replace(options, name=options.name or options.trait)
    elif options.trait not in (None, "", saved.get("name")) and not (header.layout.trait or is_vcf(names)):
        raise InputError(
            f"{path} has no column that names traits, so {options.trait} cannot be chosen. If it has one, "
            f"{remedy(path, 'columns', {'trait': 'NAME'})}."
        )
    wanted = header.needed()
    with progress.task(f"Reading {path.name}", path.stat().st_size) as advance:
        batches = (
            Batch(path, header, decimal, dict(zip(wanted, cells, strict=True)), int(notes.zero_based))
            for cells in table.batches(wanted, advance)
        )
        step = options.sampled * (1 if narrowed else 1 + path.stat().st_size // _BYTES_PER_SAMPLE_STEP)
        rows = Scan(batches, selection, below, options, traits, step)
    if isinstance(table, ParquetTable):
        rows.read, rows.skipped = rows.read + table.unread, rows.skipped + table.unread
    if traits and rows.read:
        traits.finish(path)
    _require_rows(path, rows, selection, options.build or notes.build or header.layout.build)
    return with_options(_to_gwas(path, header, notes, rows, options, saved), options), rows


def _require_rows(path: Path, rows: Scan, selection: ListMatcher | None, build: str | None) -> None:
    if not rows.read:
        raise InputError(f"{path} has a header but no variants.")
    if rows.columns and len(rows.columns["z"]):
        return
    dropped = +rows.dropped
    if dropped[OUTSIDE]:
        raise NothingWanted(f"{path} has no usable variant in the region.")
    if selection and rows.skipped > dropped.total():
        selection.refuse(trait_name(path), build)
    causes = "; ".join(f"{reason} ({count:,})" for reason, count in dropped.most_common())
    hint = f" To read another test, {remedy(path, 'test', 'NAME')}." if causes.startswith("TEST") else ""
    raise InputError(f"{path} has no usable variants: {causes}.{hint}")


def _to_gwas(
    path: Path, header: Header, notes: Notes, rows: Scan, options: ReadOptions, saved: Mapping[str, Any]
) -> Gwas:
    columns = rows.columns
    if rows.dropped[NEGATIVE_RATIO] > len(columns["z"]) / 10:
        name = header.column("odds_ratio")
        raise InputError(
            f"{name} in {path} is often negative, like a log odds ratio. If it is one, "
            f"{remedy(path, 'columns', {'beta': name})}."
        )
    size = sample_size(path, header, columns, notes, options)
    columns["n"] = size.n
    if columns.keys() & {"eaf", "maf", "frequency"}:
        columns["eaf"], columns["maf"] = checks.frequencies(path, columns)
    if not saved:
        check_statistics(path, header, rows, options)
    columns["snp"] = pd.array(columns["snp"], dtype=TEXT)
    columns["effect_allele"], columns["other_allele"] = checks.allele_categories(
        columns["effect_allele"], columns["other_allele"]
    )
    if lacking := set(COLUMNS) - columns.keys():
        # They share one array, where pandas will copy it for whoever writes to one.
        missing = pd.Series(np.nan, pd.RangeIndex(len(columns["z"])))
        columns |= {name: missing.copy(deep=not COPY_ON_WRITE) for name in lacking}
    variants = pd.DataFrame({name: columns.pop(name) for name in COLUMNS}, copy=False)
    if PRINTED_SE in columns:
        variants[PRINTED_SE] = columns.pop(PRINTED_SE)
    for name in (name for name in LABELS if name in columns):
        variants[name] = columns.pop(name).dictionary_encode().to_pandas()
    ledger = Ledger().step(f"read {options.name or trait_name(path)}", rows.read, rows.dropped, rows.changed)
    if saved:
        earlier = saved["ledger"]
        return Gwas(
            variants, path=path, **{**saved, "ledger": earlier + ledger if +rows.dropped else earlier}
        )
    in_id = header.fields["effect_allele"] == header.fields.get("other_allele")
    variants, build = with_build(variants, header, notes, options)
    return Gwas(
        variants,
        layout=header.layout.name,
        ledger=ledger,
        path=path,
        name=trait_name(path),
        scale="log_odds" if rows.changed[FROM_RATIO] else notes.scale or header.scale,
        n_kind=size.kind,
        case_share=size.case_share,
        build=build,
        effect_column=("the last part of " if in_id else "") + header.column("effect_allele"),
        remarks=size.remarks,
        unusable=tuple(rows.unusable),
    )


def with_options(gwas: Gwas, options: ReadOptions) -> Gwas:
    """Put what the user says in place of what the file says."""
    gwas = with_given_n(gwas, options)
    variants = gwas.variants
    if options.bim:
        snp, effect, other = (as_text(variants[name]) for name in ("snp", "effect_allele", "other_allele"))
        other = pc.coalesce(other, other_alleles(options.bim, snp, effect))
        first, second = checks.allele_categories(effect, other)
        variants = variants.assign(effect_allele=first, other_allele=second)
    return replace(
        gwas,
        variants=variants,
        name=options.name or gwas.name,
        scale=options.scale or gwas.scale,
        all_positive=options.all_positive or gwas.all_positive,
        build=options.build or gwas.build,
    )


def trait_name(path: Path) -> str:
    return re.sub(
        r"(?i)(\.(b?gz|bz2|xz|tsv|csv|txt|tbl|vcf|parquet|xls[xmb]?|ods|sumstats|regenie))+$", "", path.name
    )
