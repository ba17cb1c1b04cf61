"""The traits of a screen, and the pairs of them to test."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from mrjax.errors import InputError
from mrjax.gwas.checks.audit import accepted_checks
from mrjax.gwas.harmonise.trait import EFFECTS_FOR
from mrjax.gwas.io.text import read_cells, typed
from mrjax.gwas.options import ReadOptions
from mrjax.gwas.read.file import trait_name
from mrjax.gwas.read.regions import Region
from mrjax.runtime.files import StrPath

Manifest: TypeAlias = StrPath | pd.DataFrame | Mapping[str, StrPath] | Sequence[StrPath]
Names = str | Iterable[str] | None

MAX_TRAITS, MAX_PAIRS = 20_000, 250_000
# In place of a region: every gene or protein of a stacked file, with all of its rows.
EVERY_GENE = "all"
_LARGEST_FILE = 1 << 25
_READING_TEXTS = ("scale", "n_kind", "build", "effect_allele", "sheet")
_TEXTS = ("trait", "path", "role", "negative_control", "effects_for", "accept", "region", *_READING_TEXTS)
_NUMBERS = ("n", "prevalence", "case_share", "cases", "controls")
_OTHER_NAMES = {"name": "trait", "file": "path", "filename": "path", "sample_size": "n"}
_FLAGS = dict.fromkeys(["true", "yes", "y", "x", "1", "1.0"], True) | dict.fromkeys(
    ["", "false", "no", "n", "0", "0.0"], False
)
_ROLES = {"": "both", "both": "both", "exposure": "exposure", "outcome": "outcome"}


@dataclass(frozen=True)
class Entry:
    """One row of a manifest. ``reading`` has its options for ``read_gwas``, by name."""

    trait: str
    path: Path
    role: str
    negative_control: bool
    n: float | None
    prevalence: float | None
    case_share: float | None
    effects_for: str | None = None
    accept: tuple[str, ...] = ()
    reading: tuple[tuple[str, Any], ...] = ()
    region: str = ""

    @property
    def options(self) -> dict[str, Any]:
        """All that the row says of how to read its file."""
        return {"name": self.trait, "n": self.n, **dict(self.reading)}


def read_manifest(source: Manifest) -> list[Entry]:
    """From a file, whose paths start at its own folder, a table, or the GWAS files' paths."""
    folder, origin = Path(), "The manifest"
    if isinstance(source, Mapping):
        table = pd.DataFrame({"trait": list(source), "path": list(source.values())})
    elif isinstance(source, pd.DataFrame):
        table = source
    elif isinstance(source, str | PathLike):
        table, folder, origin = _read(Path(source)), Path(source).parent, str(source)
    elif isinstance(source, Iterable):
        table = pd.DataFrame({"path": list(source)})
    else:
        raise InputError("A manifest is a file, a DataFrame, a list of paths or a dict from names to paths.")
    columns = _columns(table.columns, origin)
    if len(table) > MAX_TRAITS:
        raise InputError(f"{origin} has {len(table):,} rows. A screen takes at most {MAX_TRAITS:,} traits.")

    rows = table.dropna(how="all")[list(columns.values())].set_axis(list(columns), axis="columns")
    entries = [
        _entry({name: value for name, value in row.items() if not pd.isna(value)}, folder, origin)
        for row in rows.to_dict("records")
    ]
    for name, count in Counter(entry.trait for entry in entries).items():
        if count > 1:
            raise InputError(f"{origin} has {count} traits named {name!r}. Give each its own name in trait.")
    return entries


def pairs_of(
    entries: list[Entry], exposures: Names, outcomes: Names, *, as_given: bool = False
) -> list[tuple[Entry, Entry]]:
    """Every exposure with every other outcome. Names given here take the place of the manifest's roles."""
    first, second = (
        chosen_entries(entries, exposures, "exposure"),
        chosen_entries(entries, outcomes, "outcome"),
    )
    if as_given:
        first, second = _lists_apart(first, second, exposures is not None, outcomes is not None)
    if (count := len(first) * len(second) - len(set(first) & set(second))) > MAX_PAIRS:
        raise InputError(f"That is {count:,} pairs. A screen takes at most {MAX_PAIRS:,}: split it.")
    if not count:
        raise InputError("A screen needs an exposure, and an outcome other than it.")
    return [(exposure, outcome) for exposure in first for outcome in second if exposure is not outcome]


def _lists_apart(
    first: list[Entry], second: list[Entry], exposures_named: bool, outcomes_named: bool
) -> tuple[list[Entry], list[Entry]]:
    """A list of instruments cannot be an outcome, so a trait without a role takes the one that is left."""
    lists = first if exposures_named else [entry for entry in first if entry.role == "exposure"]
    outcomes = second if outcomes_named else [entry for entry in second if entry.role == "outcome"]
    if not (lists or outcomes):
        raise InputError(
            "With as_given (--as-given), say which traits are the lists of instruments: with exposures= "
            "(--exposures), or in the manifest's column role."
        )
    named = set(outcomes)
    lists = lists or [entry for entry in first if entry not in named]
    named = set(lists)
    return lists, second if outcomes_named else [entry for entry in second if entry not in named]


def chosen_entries(entries: list[Entry], names: Names, role: str) -> list[Entry]:
    if names is None:
        return [entry for entry in entries if entry.role in (role, "both")]
    by_name, chosen = {entry.trait: entry for entry in entries}, []
    for text in [names] if isinstance(names, str) else map(str, names):
        for name in [text] if text in by_name else map(str.strip, text.split(",")):
            alike = [name] if name in by_name else [key for key in by_name if key.lower() == name.lower()]
            if len(alike) != 1:
                listed = ", ".join(list(by_name)[:30]) + ", …" * (len(by_name) > 30)
                raise InputError(f"The {role} {name!r} is not in the manifest, which has {listed}.")
            chosen.append(by_name[alike[0]])
    return list(dict.fromkeys(chosen))


def _read(path: Path) -> pd.DataFrame:
    if path.is_dir() or (path.is_file() and path.stat().st_size > _LARGEST_FILE):
        raise InputError(
            f"{path} is {'a folder' if path.is_dir() else 'too large for a manifest'}. "
            "Give a table with the columns trait and path, or the GWAS files themselves."
        )
    cells = read_cells(path, lambda name: _meaning(name) in (*_TEXTS, *_NUMBERS), totals=True)
    table = typed(cells)
    for index, name in enumerate(cells.names):
        # A trait's code, such as 250.10, is not a number.
        if _meaning(name) in _TEXTS:
            table[name] = cells.column(index).to_pylist()
    return table


def _meaning(column: object) -> str:
    name = re.sub(r"[\s.-]+", "_", str(column).strip().lower())
    return _OTHER_NAMES.get(name, name)


def _columns(names: Iterable[Any], origin: str) -> dict[str, Any]:
    """The table's own name for each column that matters."""
    columns: dict[str, Any] = {}
    for name in names:
        if (meaning := _meaning(name)) in columns:
            raise InputError(f"{origin} has {columns[meaning]} and {name}, which both mean {meaning}.")
        if meaning in (*_TEXTS, *_NUMBERS):
            columns[meaning] = name
    if "path" not in columns:
        raise InputError(
            f"{origin} needs a header with the columns trait and path; it has {', '.join(map(str, names))}."
        )
    return columns


def _entry(row: dict[str, Any], folder: Path, origin: str) -> Entry:
    if not isinstance(row.get("path"), str | PathLike):
        raise InputError(f"{origin} has no file's path for {row.get('trait', 'one of its rows')}.")
    path = (folder / Path(row["path"]).expanduser()).absolute()
    trait = " ".join(str(row.get("trait", "")).split()) or trait_name(path)

    def word(column: str, meanings: Mapping[str, Any], allowed: str) -> Any:
        if (text := str(row.get(column, "")).strip().lower()) not in meanings:
            raise InputError(f"{origin}: {column} of {trait} must be {allowed}; got {row[column]!r}.")
        return meanings[text]

    def number(column: str, below: float) -> float | None:
        if column not in row:
            return None
        if not 0 < (value := pd.to_numeric(row[column], errors="coerce")) < below:
            allowed = "a share between 0 and 1" if below == 1 else "a number of people"
            raise InputError(f"{origin}: {column} of {trait} must be {allowed}; got {row[column]!r}.")
        return float(value)

    reading: dict[str, Any] = {
        name: str(row[name]).strip() for name in _READING_TEXTS if str(row.get(name, "")).strip()
    }
    reading |= {name: number(name, math.inf) for name in ("cases", "controls") if name in row}
    try:
        accept = accepted_checks(row.get("accept"))
        ReadOptions(**reading)
        region = str(row.get("region", "")).strip().lower()
        region = region if region in ("", EVERY_GENE) else str(Region.parse(region))
    except InputError as error:
        raise InputError(f"{origin}, in the row of {trait}: {error}") from None
    return Entry(
        trait,
        path,
        word("role", _ROLES, "exposure, outcome, both or empty"),
        word("negative_control", _FLAGS, "yes, no or empty"),
        number("n", math.inf),
        number("prevalence", 1),
        number("case_share", 1),
        word(
            "effects_for",
            {"": None} | {name: name for name in EFFECTS_FOR},
            f"{', '.join(EFFECTS_FOR)} or empty",
        ),
        accept,
        tuple(reading.items()),
        region,
    )
