"""Reading a table of instruments: variants already selected and harmonised."""

import re

import numpy as np
import pandas as pd

from mrjax.columns import TRAITS, label_key, standard_name
from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.gwas.formats.layouts import SYNONYMS, key
from mrjax.gwas.io.cells import Floats, minus_log10, parse
from mrjax.gwas.io.text import Cells, read_cells, typed
from mrjax.gwas.read.columns.effects import statistics
from mrjax.runtime.files import StrPath
from mrjax.tables import label_columns, marked_to_keep, usable_rows, with_standard_names

_STATISTICS = ("beta", "odds_ratio", "hazard_ratio", "se", "z", "ci_low", "ci_high", "p", "mlog10p")
_FIELDS = {name: field for field in _STATISTICS for name in SYNONYMS[field]}
_ROLES = {"exposure": "exposure", "exp": "exposure", "outcome": "outcome", "out": "outcome"}
_UNITS = {"log_odds": r"(log|ln)[ _(-]*(odds|or\b)", "sd": r"sd\b"}


def read_instruments(
    path: StrPath, *, exposure: str | None = None, outcome: str | None = None, sheet: str | None = None
) -> pd.DataFrame:
    """Read a table of instruments, with a row per variant and its effects on both traits.

    The column names of TwoSampleMR, MR-APSS and mr.raps are understood, in any case. A trait with no beta
    or se gets them from its odds ratio, 95% limits, z or p (``or_outcome``, ``ci_low_outcome``, ...). If the
    table gives each trait's alleles, the outcome is turned to the exposure's effect allele. A variant that
    is repeated exactly counts once, and rows with no effect at all, such as footnotes, are left out.

    Parameters
    ----------
    path
        A text table, plain or compressed, or a workbook.
    exposure, outcome
        The name or ID of the trait to read, if the table stacks several pairs of traits.
    sheet
        Which sheet of a workbook, if several hold such a table.

    Returns
    -------
    pandas.DataFrame
        The table under our column names: beta_exposure, se_exposure, beta_outcome, se_outcome and so on.
        Where a p-value is too small for a float, ``mlog10p_exposure`` (or ``_outcome``, ``_selection``)
        holds its logarithm. Rows whose ``mr_keep`` is false stay, and estimators leave them out.

    Raises
    ------
    InputError
        If the file is not such a table, holds several pairs of traits and none is chosen, gives one
        variant different effects, or has odds ratios in a column of betas.

    References
    ----------
    Hemani et al. (2018). The MR-Base platform supports systematic causal inference across the human
    phenome. eLife 7, e34408.

    Examples
    --------
    >>> table = mr.read_instruments("harmonised.csv", exposure="LDL")
    >>> mr.ivw(table)
    """
    return _checked(_chosen(_read(path, sheet), path, exposure, outcome), path)


def read_pairs(
    path: StrPath, exposure: str | None = None, outcome: str | None = None, sheet: str | None = None
) -> list[tuple[dict[str, str], pd.DataFrame]]:
    """Each pair of traits that a table stacks: its names by role, and its instruments."""
    table = _chosen(_read(path, sheet), path, exposure, outcome)
    labels = {role: label_columns(table, role) for role in TRAITS}
    columns = [name for names in labels.values() for name in names]
    if all(table[name].nunique() <= 1 for name in columns):
        return [({}, _checked(table, path))]
    # A trait goes by its name if that tells it from the others, and otherwise by its ID.
    shown = {
        role: max(names, key=lambda name: (table[name].nunique(), "id" not in name.lower()))
        for role, names in labels.items()
        if names
    }
    pairs = []
    for _, rows in table.groupby(columns, sort=False, dropna=False):
        names = {role: str(rows[name].iloc[0]) for role, name in shown.items()}
        pairs.append((names, _checked(rows, f"{path} ({' on '.join(names.values())})")))
    return pairs


def stated_scale(table: pd.DataFrame, role: str) -> str:
    """The scale of a trait's effects, from TwoSampleMR's column of units or from a column of odds ratios."""
    for name in table:
        if key(name) == f"units{role}":
            units = table[name].dropna().astype(TEXT).str.strip().str.lower()
            for scale, pattern in _UNITS.items():
                if len(units) and units.str.match(pattern).all():
                    return scale
    odds_ratios = (name for name in table if _statistic(name) == ("odds_ratio", role))
    return "log_odds" if any(table[name].notna().any() for name in odds_ratios) else "unknown"


def _chosen(table: pd.DataFrame, path: StrPath, *traits: str | None) -> pd.DataFrame:
    """The rows of the exposure and the outcome that were asked for."""
    for role, trait in zip(TRAITS, traits, strict=True):
        if trait is not None:
            labels = table[list(label_columns(table, role))].astype(TEXT)
            table = table[(labels.map(label_key) == label_key(trait)).any(axis="columns")]
            if table.empty:
                known = ", ".join(labels.stack().dropna().unique()[:20]) or f"no column that names the {role}"
                raise InputError(f"{path} has no {role} {trait}. It has {known}.")
    return table


def _checked(table: pd.DataFrame, source: object) -> pd.DataFrame:
    usable, rejected = usable_rows(table, source), table[~marked_to_keep(table)]
    return (pd.concat([usable, rejected]).sort_index() if len(rejected) else usable).reset_index(drop=True)


def _read(path: StrPath, sheet: str | None) -> pd.DataFrame:
    cells = read_cells(
        path, lambda name: standard_name(name) != name or _statistic(name) is not None, sheet=sheet
    )
    table = with_standard_names(typed(cells), path)
    names = [standard_name(name) for name in cells.names]
    cells = cells._replace(names=names)
    for role in TRAITS:
        for name in label_columns(table, role):  # A trait's code, such as 250.10, is not a number.
            labels = pd.Series(cells.column(names.index(name)), dtype=TEXT)
            labels = labels.ffill()  # Journals' tables name a trait only in its first row.
            table[name] = labels.groupby(labels.map(label_key)).transform("first")
    for trait in TRAITS:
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
    return table[~notes]


def _statistic(name: str) -> tuple[str, str] | None:
    """The statistic and the trait that a column such as ``OR.outcome`` holds."""
    *words, last = re.split(r"[._ ]", name.lower())
    field = _FIELDS.get(key("".join(words)))
    return (field, _ROLES[last]) if field and last in _ROLES else None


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
