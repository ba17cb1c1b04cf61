"""Reading a file for clumping, which needs only each variant's ID and p-value."""

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.gwas.formats.layouts import SYNONYMS
from mrjax.gwas.formats.parquet import is_parquet
from mrjax.gwas.formats.recognise import MissingColumn, find_column, is_known
from mrjax.gwas.io.blocks import existing
from mrjax.gwas.io.cells import minus_log10, parse
from mrjax.gwas.io.keys import tidy_ids
from mrjax.gwas.io.text import Cells, stream_cells
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.options import OneTrait, TraitNotChosen
from mrjax.gwas.read.file import trait_name
from mrjax.gwas.read.reader import read_gwas
from mrjax.gwas.read.snp_list import least_mlog10p
from mrjax.runtime.files import StrPath


def read_strong_variants(path: StrPath, below: float | None) -> tuple[pd.DataFrame, Ledger]:
    """The variants with p below a threshold: as ``read_gwas`` gives them, or else as snp and mlog10p."""
    try:
        gwas = read_gwas(path, keep_below=below)
    except MissingColumn as error:
        return _read_pvalues(path, below, error)
    return gwas.variants, gwas.ledger


def _read_pvalues(source: StrPath, below: float | None, error: InputError) -> tuple[pd.DataFrame, Ledger]:
    path, asked = existing(source), source.trait if isinstance(source, OneTrait) else None
    least = -np.inf if below is None else least_mlog10p(below)

    def strong(cells: Cells) -> tuple[pd.DataFrame, int, set[str]]:
        snp, p, logged = (find_column(cells.names, *SYNONYMS[field]) for field in ("snp", "p", "mlog10p"))
        if snp is None or (stated := p if logged is None else logged) is None:
            raise error
        values, unreadable = parse(cells.column(stated), cells.decimal)
        if (unreadable | (((values < 0) | (values > 1)) & (logged is None))).any():
            raise InputError(f"{cells.names[stated]} in {path} has cells that are not p-values.")
        mlog10p = minus_log10(cells.column(stated), values, cells.decimal) if logged is None else abs(values)
        table = pd.DataFrame({"snp": pd.Series(tidy_ids(cells.column(snp)), dtype=TEXT), "mlog10p": mlog10p})
        keep, traits = mlog10p > least, set()
        column = find_column(cells.names, *SYNONYMS["trait"])
        if column is None and (column := find_column(cells.names, "id")) is not None:
            # ieugwasr calls the trait "id", but elsewhere that is a second name for each variant.
            column = column if 2 * len(cells.column(column).unique()) <= cells.rows else None
        if column is not None and column != snp:
            labels = pd.Series(cells.column(column), dtype=TEXT).ffill()
            keep, traits = keep & ((labels == asked).to_numpy() | (not asked)), set(labels.dropna())
        return table[keep], cells.rows, traits

    if is_parquet(path):
        raise error
    tables, counts, labels = zip(*stream_cells(path, strong, is_known), strict=True)
    traits = set().union(*labels)
    if asked not in traits if asked else len(traits) > 1:
        raise TraitNotChosen(path, traits, asked)
    table = pd.concat(tables, ignore_index=True)
    dropped = {"a larger or missing p, or another trait": sum(counts) - len(table)}
    return table, Ledger().step(f"read {trait_name(path)}", sum(counts), dropped)
