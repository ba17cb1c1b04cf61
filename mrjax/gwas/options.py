"""What a user can say about a GWAS file, and how messages tell them to say it."""

import math
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any

from mrjax.errors import InputError
from mrjax.options import require_choice
from mrjax.runtime.files import StrPath

SCALES = ("sd", "log_odds", "linear_binary", "raw", "unknown")
N_KINDS = ("total", "effective")
BUILDS = ("GRCh36", "GRCh37", "GRCh38")
PLAUSIBLE_N = (10, 1e8)


@dataclass(frozen=True)
class ReadOptions:
    """The options of ``read_gwas`` that describe the file, and some that only workflows set.

    Without ``replaces_n``, ``n`` is only for a file that has none. A ``sampled`` file also yields an even
    sample of its rows, for the checks, and need have none of the listed variants. A file that is taken as
    a list of instruments has ``max_rows``. ``wanted`` marks the rows of a batch that lie in some regions.
    With ``every_trait``, a stacked file's traits are all kept, with the columns that name them.
    """

    n: float | None = None
    n_kind: str | None = None
    cases: float | None = None
    controls: float | None = None
    scale: str | None = None
    build: str | None = None
    effect_allele: str | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)
    bim: StrPath | None = None
    trait: str | None = None
    test: str = "ADD"
    name: str | None = None
    all_positive: bool = False
    sheet: str | None = None
    replaces_n: bool = True
    sampled: bool = False
    max_rows: int | None = None
    wanted: Callable[[Any], Any] | None = None
    every_trait: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("scale", SCALES), ("n_kind", N_KINDS), ("build", BUILDS)):
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), choices)
        if (self.cases is None) != (self.controls is None):
            raise InputError("Give both cases and controls, or neither.")
        for name, least in (("n", PLAUSIBLE_N[0]), ("cases", 1), ("controls", 1)):
            value = getattr(self, name)
            if value is not None and not (math.isfinite(value) and least <= value <= PLAUSIBLE_N[1]):
                raise InputError(f"{name} = {value:g} is not a plausible number of people.")


READING_OPTIONS = tuple(takewhile("replaces_n".__ne__, (item.name for item in fields(ReadOptions))))
"""The options that describe a file, which come before those of the workflows."""


@dataclass(frozen=True)
class OneTrait(PathLike[str]):
    """One trait of a file that stacks several. It can stand wherever the file's path can."""

    path: Path
    trait: str

    def __fspath__(self) -> str:
        return str(self.path)


def one_trait(path: Path, trait: str | None) -> Path | OneTrait:
    """A file, narrowed to one of its traits if one is named."""
    return OneTrait(path, trait) if trait else path


def remedy(path: Path | None, option: str, value: object) -> str:
    """How to set a reading option, in Python and on the command line."""
    if isinstance(value, Mapping):
        flags = " ".join("--column " + shlex.quote(f"{name}={text or ''}") for name, text in value.items())
    else:
        flags = f"--{option.replace('_', '-')}" + ("" if value is True else f" {shlex.quote(str(value))}")
    file = shlex.quote(str(path or "FILE"))
    return (
        f"pass {option}={value!r} to read_gwas, or clean the file once with "
        f"`mrjax format {file} {flags} --out clean.parquet`"
    )


class TraitNotChosen(InputError):
    """A file holds several traits and none was asked for, or it lacks the one that was."""

    def __init__(self, path: Path, traits: Iterable[str], asked: str | None, column: str = "") -> None:
        names = sorted(traits)
        listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        fault = f"holds several traits: {listed}" if column else f"holds the traits {listed}"
        message = f"{path} {f'has no trait {asked}, only {listed}' if asked else fault}. "
        message += f"To choose one, {remedy(path, 'trait', names[0] if names else 'NAME')}. "
        message += "Commands also take --trait, or --exposure-trait and --outcome-trait."
        if column:
            message += f" If {column} is an annotation, pass columns={{'trait': None}} (--column trait=)."
        super().__init__(message)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)
