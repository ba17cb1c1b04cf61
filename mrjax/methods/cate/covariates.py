"""A sample sheet's variables as columns of numbers, whichever way their cells were typed."""

import difflib
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.methods.instruments import Floats

_MISSING = ("", ".", "?", "NA", "N/A", "n/a", "#N/A", "nan", "NaN")
_NUMBER = r"[+\-−]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?"
_IF_MEANT = "Correct that, or declare the variable categorical (a pandas Categorical, or --categorical)."
# A level with this many samples is no typing error.
_COMMON = 3
# Labels this short may differ by case on purpose, as genotypes and plates do.
_CODE_LENGTH = 2


def comparable(label: object) -> str:
    """A label without what typing varies: case, stray spaces, and the separator between words."""
    folded = unicodedata.normalize("NFKC", _trimmed(label)).casefold()
    return re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])", " ", folded)


def respell(names: pd.Index, known: pd.Index) -> pd.Index:
    """``names``, with each that ``known`` lacks replaced by the only spare known name that it resembles."""
    lacking, spare = ~names.isin(known) & names.notna(), known[~known.isin(names)]
    if not lacking.any():
        return names
    keys, spare_keys = (pd.Index([comparable(name) for name in each]) for each in (names[lacking], spare))
    unique = ~spare_keys.duplicated(keep=False) & ~spare_keys.isin(keys[keys.duplicated()])
    spelling = dict(zip(spare_keys[unique], spare[unique], strict=True))
    respelled = names.to_numpy(object, copy=True)
    respelled[lacking] = [spelling.get(key, name) for key, name in zip(keys, names[lacking], strict=True)]
    return pd.Index(respelled)


def is_positional(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def align_samples(given: Any, role: str, samples: pd.Index, n_genes: int) -> pd.DataFrame:
    """Covariates with a row for each of the ``samples``: by name where both have names, else by position."""
    labelled = isinstance(given, pd.DataFrame | pd.Series | pd.Categorical | dict)
    if not labelled and np.ndim(given) not in (1, 2):
        raise InputError(f"{role} must hold a value for each sample; got {given!r}.")
    frame = pd.DataFrame(given if labelled or isinstance(given, list) else np.asarray(given))
    if is_positional(frame.columns):
        frame.columns = [role] if frame.shape[1] == 1 else [f"{role}{index + 1}" for index in frame.columns]
    if frame.index.equals(samples):
        return frame
    positional = is_positional(frame.index) or is_positional(samples)
    if not positional:
        frame = frame.set_axis(respell(frame.index, samples))
    known = samples.isin(frame.index)
    if frame.index.is_unique and known.all() and (len(frame) == len(known) or not positional):
        return frame.loc[samples]
    if positional and len(frame) == len(known):
        return frame.set_axis(samples)
    hint = " y must have a row for each sample: transpose it." if len(frame) == n_genes else ""
    if positional:
        raise InputError(f"{role} has {len(frame)} rows, but y has {len(known)}.{hint}")
    if not known.all():
        raise InputError(f"{role} has no row for sample {samples[~known][0]} of y.{hint}")
    raise InputError(f"{role} has several rows for sample {frame.index[frame.index.duplicated()][0]}.")


def encode(frame: pd.DataFrame, notes: list[str], *, primary: bool) -> Iterator[tuple[str, Floats]]:
    """Numeric columns as they are, and others as an indicator for each level but the first.

    Spellings of a level that differ only in case or spacing are one level, and a sentence in ``notes`` says
    so. A cell that is probably mistyped in any other way raises ``InputError``.
    """
    for name, column in frame.infer_objects().items():
        declared = isinstance(column.dtype, pd.CategoricalDtype)
        if column.dtype.kind not in "fiub":
            blanks = ("",) if declared else _MISSING
            _require_present(column, column.isna() | column.astype(object).map(_trimmed).isin(blanks))
        if not declared and column.dtype.kind == "O":
            column = _numbers_or_labels(column)
        if column.dtype.kind in "fiub":
            values = column.to_numpy(float, na_value=np.nan)
            _require_present(column, ~np.isfinite(values))
            yield str(name), values
            continue
        labels, levels = _levels(column, notes)
        if not declared:
            _refuse_stray_levels(labels, levels[0] if primary else None)
        for level in levels[1:] or levels:
            yield f"{name}={level}", (labels == level).to_numpy(float)


def _trimmed(label: object) -> str:
    """Without spaces at the ends, doubled spaces, and invisible characters."""
    text = unicodedata.normalize("NFC", str(label))
    return " ".join(re.sub("[\u200b\ufeff]", "", text).split())


def _require_present(column: pd.Series, missing: Any) -> None:
    if np.any(missing):
        raise InputError(
            f"{column.name} is missing or infinite for sample {column.index[missing][0]}. "
            "Leave the sample out."
        )


def _numbers_or_labels(column: pd.Series) -> pd.Series:
    """A column of text as numbers, if that is what it holds. Numbers that label groups stay text."""
    text = column.map(_trimmed)
    words = text[~text.str.fullmatch(_NUMBER)]
    if 0 < len(words) < len(text) / 2:
        raise InputError(
            f"{column.name} is mostly numbers, but is {words.iloc[0]!r} for sample {words.index[0]}. "
            f"{_IF_MEANT}"
        )
    if len(words):
        return column
    numbers = pd.to_numeric(text.str.replace("−", "-"), errors="coerce")
    if numbers.notna().all() and not all(isinstance(cell, str) for cell in column):
        return numbers
    if (text.value_counts() == 1).sum() >= _COMMON:
        raise InputError(
            f"{column.name} holds numbers as text, such as {column.iloc[0]!r}, which could be amounts or "
            f"labels. {_IF_MEANT}"
        )
    return column


def _levels(column: pd.Series, notes: list[str]) -> tuple[pd.Series, list[str]]:
    """Each sample's level under its commonest spelling, and the levels in order."""
    labels = column.astype(object).map(_trimmed)
    counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    usual = {label: label for label in counts.index}
    for key, spellings in counts.groupby(counts.index.map(comparable)):
        several_samples_each = spellings.min() > 1
        # Case is all that tells the levels of AA, Aa and aa apart.
        if len(spellings) == 1 or (len(spellings) == len(counts) and several_samples_each):
            continue
        listed = " and ".join(map(repr, spellings.index))
        if len(key) <= _CODE_LENGTH and spellings.iloc[1] > max(1, spellings.sum() / 4):
            raise InputError(
                f"{column.name} has both {listed}, each for several samples. If they are one level, spell "
                "them alike. If not, give them names that differ by more than case."
            )
        usual |= dict.fromkeys(spellings.index, spellings.index[0])
        notes.append(f"In {column.name}, {listed} were taken as one level.")

    order = column.astype("category").cat.remove_unused_categories().cat.categories.tolist()
    if all(isinstance(level, str) for level in order) and order == sorted(order):
        # This order is only alphabetical, so a stray spelling must not bring its level to the front.
        return labels.map(usual), sorted(set(usual.values()))
    chosen = [label for label in map(_trimmed, order) if usual.get(label) == label]
    return labels.map(usual), list(dict.fromkeys(chosen))


def _refuse_stray_levels(labels: pd.Series, baseline: str | None) -> None:
    """Refuse a level of one sample that is spelled almost as a common one, or that would be the baseline."""
    counts = labels.value_counts()
    common = {comparable(level): level for level in counts.index[counts >= _COMMON]}
    for level in counts.index[counts == 1] if common else ():
        key, sample = comparable(level), labels.index[labels == level][0]
        # Names in a series, such as batch1 and batch2 or siteA and siteB, are alike on purpose.
        unrelated = [
            other
            for other in common
            if other[:-1] != key[:-1] and re.findall(r"\d+", other) == re.findall(r"\d+", key)
        ]
        if close := difflib.get_close_matches(key, unrelated, n=1, cutoff=0.8):
            cause = f"looks like a misspelling of {common[close[0]]!r}"
        elif level == baseline:
            cause = "would be the baseline of every comparison"
        else:
            continue
        raise InputError(f"{labels.name} is {level!r} for sample {sample} alone, which {cause}. {_IF_MEANT}")
