"""An expression table and its sample sheet, read and matched by sample name."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mrjax.errors import FitWarning, InputError
from mrjax.frames import TEXT
from mrjax.gwas.io.text import Cells, read_cells, typed
from mrjax.methods.cate.covariates import respell
from mrjax.runtime.files import StrPath


def read_controls(path: StrPath, genes: pd.Index) -> np.ndarray:
    """Which genes a file names, one on each line. Published lists also name genes that a study lacks."""
    lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    names = pd.Index([name for line in lines if (name := line.strip(' \t,;"'))])
    unknown = names[~names.isin(genes)]
    if len(unknown) == len(names):
        raise InputError(f"No line of {path} is the name of a gene, such as {_listed(genes[:3])}.")
    if len(unknown):
        warnings.warn(f"Not among the genes, so not controls: {_listed(unknown)}.", FitWarning, stacklevel=2)
    return genes.isin(names)


def _labels(cells: Cells, column: int) -> pd.Index:
    """A column as it was written, so that the names 1.10 and 1.1 stay apart."""
    return pd.Index(cells.column(column), dtype=TEXT)


def _listed(names: pd.Index) -> str:
    return ", ".join(map(str, names[:4])) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _match_samples(table: Cells, sheet: Cells, variables: Sequence[str]) -> tuple[pd.Index, bool]:
    """The sheet's sample names, and whether they head the table's columns or fill its first one."""
    axes = {True: pd.Index(table.names), False: _labels(table, 0)}
    candidates = [_labels(sheet, index) for index, name in enumerate(sheet.names) if name not in variables]
    options = [(names, across) for names in candidates for across in axes]

    def shared(names: pd.Index, across: bool) -> int:
        return names.dropna().unique().isin(axes[across]).sum()

    # Names are compared loosely on the axis where some already match, or on both if none do.
    exact = [shared(*option) >= 2 for option in options]
    options = [
        (respell(names, axes[across]) if found or not any(exact) else names, across)
        for (names, across), found in zip(options, exact, strict=True)
    ]
    matches = [shared(*option) for option in options]
    if max(matches, default=0) < 2:
        raise InputError(
            "No column of the sample sheet holds the sample names of the expression table, whose columns are "
            f"{_listed(axes[True])}, and whose rows are {_listed(axes[False])}."
        )
    (names, across), *rivals = (
        option for option, count in zip(options, matches, strict=True) if count == max(matches)
    )
    if any(way != across or not other.equals(names) for other, way in rivals):
        raise InputError(
            "The sample names match the expression table in more than one way. Give the samples names that "
            "no gene and no other column of the sample sheet has."
        )
    for source, labels in (("sample sheet", names), ("expression table", axes[across])):
        if len(
            twice := labels[labels.duplicated() & labels.isin(names.dropna()) & labels.isin(axes[across])]
        ):
            raise InputError(f"The {source} has sample {twice[0]} more than once.")
    return names, across


def _numbers(frame: pd.DataFrame, path: StrPath) -> np.ndarray:
    """The values of a table in which some columns may have been read as text."""
    text = frame.select_dtypes(exclude="number")
    for name, column in text.items():
        if len(words := column[pd.to_numeric(column, errors="coerce").isna() & column.notna()]):
            raise InputError(
                f"{path} has {words.iloc[0]!r} in column {name}, row {words.index[0]}; it needs a number."
            )
    return frame.to_numpy(float)


def read_study(
    expression: StrPath, samples: StrPath, variables: Sequence[str], categorical: Sequence[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Expression as samples by genes, and the sheet's ``variables``, for the samples that both files have.

    Genes may be the table's rows or its columns; the rows' names are in its first column. What only
    one file has, such as a column of gene descriptions, is left out with a warning.

    Parameters
    ----------
    expression, samples
        The expression table and the sample sheet.
    variables
        The sheet's columns to return, in any case.
    categorical
        Those whose values are labels, even if they are numbers.

    Raises
    ------
    InputError
        If a column is absent, the samples cannot be matched, or an expression value is not a number.
    """
    wanted = {name.casefold() for name in variables}
    sheet = read_cells(samples, lambda name: name.casefold() in wanted)

    def column(name: str) -> str:
        found = (
            [name]
            if name in sheet.names
            else [own for own in sheet.names if own.casefold() == name.casefold()]
        )
        if len(found) != 1:
            raise InputError(f"{samples} has no column named {name}. It has: {', '.join(sheet.names)}.")
        return found[0]

    variables, categorical = list(map(column, variables)), list(map(column, categorical))
    table = read_cells(expression)
    names, across = _match_samples(table, sheet, variables)
    frame, key = typed(table), 0
    if across and table.names[0] in names:
        text = frame.select_dtypes(exclude="number").columns.difference(names.dropna(), sort=False)
        if len(text) != 1:
            raise InputError(
                f"The first column of {expression} is sample {table.names[0]}; it must name the genes."
            )
        key = table.names.index(text[0])
    frame = frame.set_axis(_labels(table, key)).drop(columns=table.names[key])
    present = frame.columns if across else frame.index
    for left, source in ((present[~present.isin(names)], samples), (names[~names.isin(present)], expression)):
        if len(left):
            warnings.warn(
                f"Left out, as {source} has no such sample: {_listed(left)}.", FitWarning, stacklevel=2
            )

    kept = names.isin(present) & names.notna()
    frame = frame[names[kept]] if across else frame.loc[names[kept]]
    y = pd.DataFrame(_numbers(frame, expression), frame.index, frame.columns, copy=False)
    covariates = typed(sheet).astype(dict.fromkeys(categorical, "category")).set_axis(names)
    return y.T if across else y, covariates.loc[kept, variables]
