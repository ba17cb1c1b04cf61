"""Reading a table of instruments: variants already selected and harmonised."""

import re

import numpy as np
import pandas as pd

from mrjax.columns import standard_name, standard_names
from mrjax.errors import InputError
from mrjax.gwas.formats.layouts import SYNONYMS, key
from mrjax.gwas.io.cells import Floats, minus_log10, parse
from mrjax.gwas.io.text import Cells, read_cells, typed
from mrjax.gwas.read.effects import statistics
from mrjax.runtime.files import StrPath

_STATISTICS = ("beta", "odds_ratio", "hazard_ratio", "se", "z", "ci_low", "ci_high", "p", "mlog10p")
_FIELDS = {name: field for field in _STATISTICS for name in SYNONYMS[field]}
_TRAITS = {"exposure": "exposure", "exp": "exposure", "outcome": "outcome", "out": "outcome"}


def read_instruments(path: StrPath) -> pd.DataFrame:
    """Read a table of instruments, under our column names.

    The names of TwoSampleMR, MR-APSS and mr.raps are understood, in any case. A trait with no beta or se
    gets them from its odds ratio, 95% limits, z or p (``or_outcome``, ``ci_low_outcome``, ...). Where a
    p-value is too small for a float, a column ``mlog10p_exposure`` (or ``_outcome``, ``_selection``)
    holds its logarithm. Rows with no effect or error at all, such as footnotes, are left out.
    """
    cells = read_cells(path, lambda name: standard_name(name) != name or _statistic(name) is not None)
    names = standard_names(cells.names, path)
    cells = cells._replace(names=names)
    table = typed(cells)
    _require_one_pair(table, path)
    for trait in ("exposure", "outcome"):
        given = {}
        for index, name in enumerate(names):
            if (found := _statistic(name)) and found[1] == trait:
                given[found[0]] = _numbers(cells, index, path, logged=found[0] == "p")
        if "p" in given:
            given.setdefault("mlog10p", given.pop("p"))
        beta, se, _ = statistics(given, cells.rows)
        for name, values in ((f"beta_{trait}", beta), (f"se_{trait}", se)):
            if not np.isnan(values).all() and (name not in table or table[name].isna().any()):
                table[name] = values
    for index, name in enumerate(names):
        if name in ("pvalue_exposure", "pvalue_outcome", "pval_selection"):
            logged = _numbers(cells, index, path, logged=True)
            if (np.isfinite(logged) & (logged > 307)).any():
                table["mlog10p_" + name.split("_")[1]] = logged
    effects = table.filter(regex="^(beta|se)_")
    notes = effects.isna().all(axis="columns") & (effects.shape[1] > 1)
    return table[~notes].reset_index(drop=True)


def _statistic(name: str) -> tuple[str, str] | None:
    """The statistic and the trait that a column such as ``OR.outcome`` holds."""
    *words, last = re.split(r"[._ ]", name.lower())
    field = _FIELDS.get(key("".join(words)))
    return (field, _TRAITS[last]) if field and last in _TRAITS else None


def _numbers(cells: Cells, index: int, path: StrPath, *, logged: bool) -> Floats:
    text = cells.column(index)
    values, unreadable = parse(text, cells.decimal)
    if logged:
        return minus_log10(text, values, cells.decimal)
    if unreadable.any():
        row = int(unreadable.argmax())
        raise InputError(
            f"{cells.names[index]} is {text[row].as_py()!r} in row {row + 1} of {path}: not a number."
        )
    return values


def _require_one_pair(table: pd.DataFrame, path: StrPath) -> None:
    """TwoSampleMR stacks the tables of several pairs of traits, which must not be pooled."""
    for name in table:
        if key(name) in ("idexposure", "idoutcome") and table[name].nunique() > 1:
            raise InputError(
                f"{path} holds several pairs of traits: {name} has {table[name].nunique()} values. "
                "Save the rows of one pair."
            )
