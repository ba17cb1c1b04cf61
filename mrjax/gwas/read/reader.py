"""Reading GWAS summary statistics in the layouts that people have."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mrjax import progress
from mrjax.errors import InputError
from mrjax.gwas.formats.builds import Census
from mrjax.gwas.formats.notes import Notes, read_notes
from mrjax.gwas.formats.parquet import ParquetTable, is_parquet
from mrjax.gwas.formats.recognise import Plan, is_known, recognise
from mrjax.gwas.formats.vcf import VcfTable, is_vcf
from mrjax.gwas.io.blocks import TextTable, existing
from mrjax.gwas.io.keys import as_text, site_keys
from mrjax.gwas.io.plink import other_alleles
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.options import Options, remedy
from mrjax.gwas.read import columns as finish
from mrjax.gwas.read.effects import completed_mlog10p
from mrjax.gwas.read.rows import FROM_RATIO, NEGATIVE_RATIO, Batch
from mrjax.gwas.read.snp_list import Listed, Selection, SnpList, cut, strongest
from mrjax.gwas.read.stream import Pass
from mrjax.gwas.study import COLUMNS, Gwas
from mrjax.runtime.files import StrPath

__all__ = ["Gwas", "as_gwas", "read_gwas", "read_listed"]

_MOST_COLUMNS = 5000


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
) -> Gwas:
    """Read a GWAS file: text, compressed text, GWAS-VCF or Parquet. A known layout needs no options.

    Parameters
    ----------
    keep
        A SNP list, with a column snp and perhaps chrom and pos. Only its variants are held in memory.
        They are found by ID, or by position if they have no rsID, and take the list's IDs and positions.
    keep_below
        Keep the variants whose p-value is below this: only those, or with ``keep``, those too.
    n, n_kind
        The sample size of every variant, and whether n is ``"total"`` or ``"effective"``.
    cases, controls
        The study's counts. Their sum serves as n if the file has none.
    scale
        The unit of beta: ``"sd"``, ``"log_odds"``, ``"linear_binary"`` or ``"raw"``.
    build
        The genome build of the positions, such as ``"GRCh37"``.
    effect_allele
        The column that holds the effect allele.
    columns
        The column of any field, as in ``{"beta": "b_meta", "p": None}``. None does without a field.
    bim
        A PLINK .bim file that gives the other allele, which PLINK 1's results lack.
    trait
        Which trait of a file with several, or which ancestry of a Pan-UK Biobank file (EUR by default).
    test
        The rows of PLINK's or REGENIE's TEST column to read.
    name
        What to call the trait. By default, the file's name.
    """
    options = Options(
        n, n_kind, cases, controls, scale, build, effect_allele, columns or {}, bim, trait, test, name
    )
    selection = None if keep is None else Selection(keep, keep_below)
    gwas, rows, stated = _read(path, selection, keep_below, options)
    gwas.variants["mlog10p"] = completed_mlog10p(
        *(gwas.variants[name].to_numpy() for name in ("mlog10p", "z"))
    )
    if selection:
        return selection.settle(gwas, rows.columns["listed"], rows.columns["by_id"], rows.passed, stated).gwas
    return gwas if keep_below is None else strongest(gwas, keep_below, rows.passed)


def as_gwas(source: StrPath | Gwas, **options: Any) -> Gwas:
    """Read a path with the options of ``read_gwas``, or apply them to a GWAS that was already read."""
    if not isinstance(source, Gwas):
        return read_gwas(source, **options)
    keep, below = options.pop("keep", None), options.pop("keep_below", None)
    given = Options(**{name: value for name, value in options.items() if value is not None})
    if given.effect_allele or given.columns or given.trait or given.test != Options.test:
        raise InputError("effect_allele, columns, trait and test apply when a file is read: pass its path.")
    gwas = _amended(source, given)
    if keep is not None:
        return cut(gwas, keep, below).gwas
    return gwas if below is None else strongest(gwas, below)


def read_listed(source: StrPath | Gwas, keep: pd.DataFrame | SnpList, **options: Any) -> Listed:
    """``as_gwas`` with ``keep``, and each variant's row in the list. Missing p-values stay missing."""
    if isinstance(source, Gwas):
        return cut(as_gwas(source, **options), keep, None)
    selection = Selection(keep, None)
    gwas, rows, stated = _read(source, selection, None, Options(**options))
    return selection.settle(gwas, rows.columns["listed"], rows.columns["by_id"], rows.passed, stated)


def _read(
    source: StrPath, selection: Selection | None, below: float | None, options: Options
) -> tuple[Gwas, Pass, bool]:
    """The rows that may be wanted, the pass that found them, and whether the user stated the build."""
    if isinstance(source, pd.DataFrame):
        raise InputError("Give a path or the result of read_gwas, not a DataFrame. Save it with to_parquet.")
    path = existing(source)
    table: ParquetTable | TextTable | VcfTable
    decimal: str | None = "."
    preamble, saved = "", {}
    if is_parquet(path):
        table = ParquetTable(path)
        names, saved = table.names, table.facts
    else:
        table = TextTable(path, is_known, _MOST_COLUMNS)
        names, preamble, decimal = table.dialect.names, table.dialect.preamble, table.dialect.decimal
        if is_vcf(names):
            table = VcfTable(table, options.trait)
            names, preamble, decimal = table.names, table.preamble, "."
    plan, notes = recognise(path, names, options), read_notes(path, preamble, names)
    wanted = sorted({*plan.fields.values(), *plan.rejects})
    with progress.task(f"Reading {path.name}", path.stat().st_size) as advance:
        batches = (
            Batch(path, plan, decimal, dict(zip(wanted, cells, strict=True)), int(notes.zero_based))
            for cells in table.batches(wanted, advance)
        )
        rows = Pass(batches, selection, below, options)
    _require_rows(path, rows, selection, options.build or notes.build or plan.layout.build)
    return (
        _amended(_assembled(path, plan, notes, rows, options, saved), options),
        rows,
        bool(options.build or saved),
    )


def _require_rows(path: Path, rows: Pass, selection: Selection | None, build: str | None) -> None:
    if not rows.read:
        raise InputError(f"{path} has a header but no variants.")
    if rows.columns and len(rows.columns["z"]):
        return
    dropped = +rows.dropped
    if selection and rows.passed > dropped.total():
        selection.refuse(trait_name(path), build)
    causes = "; ".join(f"{reason} ({count:,})" for reason, count in dropped.most_common())
    hint = f" To read another test, {remedy(path, 'test', 'NAME')}." if causes.startswith("TEST") else ""
    raise InputError(f"{path} has no usable variants: {causes}.{hint}")


def _assembled(
    path: Path, plan: Plan, notes: Notes, rows: Pass, options: Options, saved: Mapping[str, Any]
) -> Gwas:
    columns = rows.columns
    if rows.dropped[NEGATIVE_RATIO] > len(columns["z"]) / 10:
        name = plan.column("odds_ratio")
        raise InputError(
            f"{name} in {path} is often negative, like a log odds ratio. If it is one, "
            f"{remedy(path, 'columns', {'beta': name})}."
        )
    if not saved:
        finish.require_consistent(path, plan, columns, options)
    if not saved and "mlog10p" in columns:
        columns["mlog10p"], rows.changed["p was 0 or at a floor, and is taken from z"] = (
            finish.trusted_mlog10p(columns["mlog10p"], columns["z"])
        )
    size = finish.sample_size(path, columns, notes, options)
    columns["n"] = size.n
    if columns.keys() & {"eaf", "maf", "frequency"}:
        columns["eaf"], columns["maf"] = finish.frequencies(path, columns)
    columns["snp"] = pd.array(columns["snp"], dtype="str")
    columns["effect_allele"], columns["other_allele"] = finish.allele_categories(
        columns["effect_allele"], columns["other_allele"]
    )
    # The columns that the file lacks share one array, until pandas copies it for whoever writes to one.
    missing = pd.Series(np.nan, pd.RangeIndex(len(columns["z"]))) if set(COLUMNS) - columns.keys() else None
    variants = pd.DataFrame({name: columns.pop(name, missing) for name in COLUMNS}, copy=False)
    ledger = Ledger().step(f"read {options.name or trait_name(path)}", rows.read, rows.dropped, rows.changed)
    if saved:
        earlier = saved["ledger"]
        return Gwas(
            variants, path=path, **{**saved, "ledger": earlier + ledger if +rows.dropped else earlier}
        )
    seen = Census().add(site_keys(variants["chrom"].to_numpy(), variants["pos"].to_numpy())).build
    in_id = plan.fields["effect_allele"] == plan.fields.get("other_allele")
    return Gwas(
        variants,
        layout=plan.layout.name,
        ledger=ledger,
        path=path,
        name=trait_name(path),
        scale="log_odds" if rows.changed[FROM_RATIO] else plan.scale,
        n_kind=size.kind,
        case_share=size.case_share,
        build=seen or notes.build or plan.layout.build,
        effect_column=("the last part of " if in_id else "") + plan.column("effect_allele"),
    )


def _amended(gwas: Gwas, options: Options) -> Gwas:
    """Put what the user says in place of what the file says."""
    variants, kind, share = gwas.variants, gwas.n_kind, gwas.case_share
    n = options.n
    if options.cases and options.controls:
        share = options.cases / (options.cases + options.controls)
        balance = 4 * share * (1 - share) if options.n_kind == "effective" else 1
        n = n or (None if kind else balance * (options.cases + options.controls))
    if n:
        variants, kind = variants.assign(n=float(n)), "total"
    if options.bim:
        snp, effect, other = (as_text(variants[name]) for name in ("snp", "effect_allele", "other_allele"))
        other = pc.coalesce(other, other_alleles(options.bim, snp, effect))
        first, second = finish.allele_categories(effect, other)
        variants = variants.assign(effect_allele=first, other_allele=second)
    return replace(
        gwas,
        variants=variants,
        name=options.name or gwas.name,
        scale=options.scale or gwas.scale,
        n_kind=kind and (options.n_kind or kind),
        case_share=share,
        build=options.build or gwas.build,
    )


def trait_name(path: Path) -> str:
    return re.sub(r"(?i)(\.(b?gz|bz2|xz|tsv|csv|txt|tbl|vcf|parquet|sumstats|regenie))+$", "", path.name)
