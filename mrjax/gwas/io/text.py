"""Any small or medium table that a user brings: instruments, sample sheets, expression, LD scores."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.gwas.io.blocks import TextTable, existing
from mrjax.gwas.io.cells import Floats, Mask, mask, parse, trimmed
from mrjax.runtime.files import StrPath
from mrjax.runtime.threads import prefetch_map

T = TypeVar("T")

_MAX_COLUMNS = 500_000
_TOTALS = ("total", "totals", "total:", "grand total")
_TRUE, _FALSE = ("TRUE", "True", "true"), ("FALSE", "False", "false")


class Cells(NamedTuple):
    """A table as text: its column names, and its cells, one column after another."""

    names: list[str]
    text: pa.Array
    rows: int
    decimal: str | None

    def column(self, index: int) -> pa.Array:
        return self.text.slice(index * self.rows, self.rows)


def read_table(path: StrPath, sheet: str | None = None) -> pd.DataFrame:
    """Read a table with a header line, from text or from a ``sheet`` of a workbook.

    Tabs, commas, semicolons or spaces may separate the fields, and the file may be compressed. Titles,
    comments, blank rows, repeated headers and a last row of totals are left out. A column whose cells
    are all numbers is numeric, unless they look like labels (``007``). A column with no heading is named
    ``Unnamed: 0`` by its place, as in pandas.
    """
    return typed(read_cells(path, sheet=sheet))


def read_cells(
    path: StrPath,
    known: Callable[[str], bool] = lambda _: False,
    *,
    totals: bool = False,
    sheet: str | None = None,
) -> Cells:
    """Read a whole table as text. ``known`` tells the column names that help to find its header.

    ``totals`` keeps a last row that is labelled as one. ``sheet`` chooses among a workbook's.
    """
    source = TextTable(existing(path), known, _MAX_COLUMNS, sheet)
    return _tidied(source, list(source.batches(range(len(source.dialect.names)))), totals)


def stream_cells(
    path: StrPath, convert: Callable[[Cells], T], known: Callable[[str], bool] = lambda _: False
) -> list[T]:
    """What ``convert`` makes of each few megabytes of a table, which is never held whole as text."""
    source = TextTable(existing(path), known, _MAX_COLUMNS)
    batches = source.batches(range(len(source.dialect.names)))
    parts = list(prefetch_map(lambda batch: convert(_tidied(source, [batch])), batches))
    return parts or [convert(_tidied(source, []))]


def _tidied(source: TextTable, batches: list[list[pa.Array]], totals: bool = False) -> Cells:
    """Batches as one table, without the rows and columns that hold no data."""
    header = source.dialect.names
    pieces = [piece for column in zip(*batches, strict=True) for piece in column]
    text = trimmed(pa.chunked_array(pieces, pa.string()).combine_chunks())
    filled = mask(text.is_valid()).reshape(len(header), -1)
    rows = np.logical_or.reduce(mask(pc.not_equal(text, "-")).reshape(filled.shape))
    repeated = rows.copy()
    for index in range(max(len(header) - 8, 0), len(header)):
        if header[index]:
            cells = text.slice(index * len(rows), len(rows))
            repeated &= mask(
                pc.equal(pc.utf8_ltrim(cells, "#\ufeff") if index == 0 else cells, header[index])
            )
    if any(name[:1].isalpha() for name in header[-8:]):
        rows &= ~repeated
    last = np.flatnonzero(rows & (not totals))[-1:]
    if len(last) and str(text[filled[:, last[0]].argmax() * len(rows) + last[0]]).lower() in _TOTALS:
        rows[last] = False
    if not rows.any():
        raise InputError(f"{source.path} has a header but no rows.")
    columns = filled[:, rows].any(axis=1) | np.array([bool(name) for name in header])
    first_with_name: dict[str, int] = {}
    for index, name in enumerate(header):
        if name and (first := first_with_name.setdefault(name, index)) != index:
            if not text.slice(index * len(rows), len(rows)).equals(text.slice(first * len(rows), len(rows))):
                raise InputError(
                    f"{source.path} has {header.count(name)} columns named {name}, with different values. "
                    "Is its header line missing?"
                )
            columns[index] = False
    if not (rows.all() and columns.all()):
        text = text.filter(np.outer(columns, rows).ravel())
    kept = [name for name, used in zip(header, columns, strict=True) if used]
    names = [name or f"Unnamed: {index}" for index, name in enumerate(kept)]
    return Cells(names, text, int(rows.sum()), source.dialect.decimal)


def typed(cells: Cells) -> pd.DataFrame:
    """Give each column its type. All numbers are converted in one pass, so a wide table is no slower."""
    values, numeric = _numbers(cells)
    whole = numeric & (values == np.rint(values)).all(axis=1) & np.isfinite(values).all(axis=1)
    if whole.any():
        digits = _of_columns(cells, whole)
        length = pc.binary_length(digits)
        odd = pc.or_(pc.and_(pc.starts_with(digits, "0"), pc.greater(length, 1)), pc.greater(length, 15))
        labels = mask(odd).copy()
        labels[labels] = mask(pc.ascii_is_decimal(digits.filter(labels)))
        numeric[whole] = ~labels.reshape(-1, cells.rows).any(axis=1)
        whole &= numeric & (np.abs(values) < 2**53).all(axis=1)
    names = np.array(cells.names, dtype=object)
    real = numeric & ~whole
    frames = [
        pd.DataFrame(values[real].T, columns=names[real], copy=False),
        pd.DataFrame(values[whole].astype(np.int64).T, columns=names[whole], copy=False),
        pd.DataFrame({names[i]: _text_or_flags(cells.column(i)) for i in np.flatnonzero(~numeric).tolist()}),
    ]
    return pd.concat([frame for frame in frames if frame.shape[1]], axis="columns")[cells.names]


def _numbers(cells: Cells) -> tuple[Floats, Mask]:
    """The values as columns by rows, and which columns are numeric. The first row rules most text out."""
    width = len(cells.names)
    numeric = ~parse(cells.text.take(np.arange(width) * cells.rows), cells.decimal).unreadable
    parsed = parse(_of_columns(cells, numeric), cells.decimal)
    values = np.zeros((width, cells.rows))
    values[numeric] = parsed.values.reshape(-1, cells.rows)
    numeric[numeric] = ~parsed.unreadable.reshape(-1, cells.rows).any(axis=1)
    return values, numeric


def _of_columns(cells: Cells, chosen: Mask) -> pa.Array:
    """The cells of some columns, copied a run of neighbouring columns at a time."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2) * cells.rows
    return pa.concat_arrays([cells.text[:0], *(cells.text[start:end] for start, end in edges)])


def _text_or_flags(text: pa.Array) -> pd.Series:
    if text[0].as_py() in _TRUE + _FALSE and pc.is_in(text, pa.array(_TRUE + _FALSE)).false_count == 0:
        return pd.Series(mask(pc.is_in(text, pa.array(_TRUE))))
    return pd.Series(text, dtype=TEXT)
