"""Options that several commands share, and what they do."""

import json
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from mrjax.cli.terminal import note
from mrjax.errors import InputError
from mrjax.methods.registry import DEFAULT_METHODS, DEFAULTS_AS_GIVEN, find_methods

if TYPE_CHECKING:
    import pandas as pd

    from mrjax.methods.result import Result

DEFAULT = ",".join(DEFAULT_METHODS)
_FETCHED = "what mrjax fetch stored"

Methods = Annotated[
    str,
    Option(
        help="Comma-separated, or all. `mrjax methods` lists them.",
        show_default=", ".join(DEFAULT_METHODS),
    ),
]
MethodsOrDefault = Annotated[
    str | None,
    Option(
        help="Comma-separated, or all. `mrjax methods` lists them.",
        show_default=f"{', '.join(DEFAULT_METHODS)}; with --as-given, {', '.join(DEFAULTS_AS_GIVEN)}",
    ),
]
AsGiven = Annotated[
    bool,
    Option("--as-given", help="Take the exposure's rows as the instruments. Needs no panel, LD scores or n."),
]
Proxies = Annotated[
    bool | None,
    Option(
        help="With --as-given: replace an instrument that the outcome lacks by its best proxy.",
        show_default="if --panel is given",
    ),
]
ProxyR2 = Annotated[float | None, Option(help="The least r² of a proxy.", show_default="0.8")]
Palindromes = Annotated[
    str,
    Option(
        metavar="infer|drop|keep",
        help="A/T and C/G variants: infer their strand from frequencies, drop them, or trust it.",
    ),
]
Sheet = Annotated[str | None, Option(help="Which sheet of a workbook, if several hold a table.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="METHOD.OPTION=VALUE", help="A method's option, such as raps.loss=tukey. Repeatable."
    ),
]
Seed = Annotated[int, Option(min=0, metavar="<int>", help="For the methods that draw random numbers.")]
LdScores = Annotated[Path | None, Option(help="A folder of LD scores.", show_default=_FETCHED)]
Panel = Annotated[
    Path | None, Option(help="A PLINK panel's prefix, whole or split by chromosome.", show_default=_FETCHED)
]
Hapmap3 = Annotated[Path | None, Option(help="A list of variants to keep, such as w_hm3.snplist.")]
SampleSize = Annotated[float | None, Option(help="The sample size, for a file that has none.")]
Accept = Annotated[
    list[str] | None,
    Option(metavar="CHECK", help="Go ahead although a study fails this check, such as ancestry. Repeatable."),
]
WindowKb = Annotated[float, Option(help="How far either side of an index variant clumping looks.")]
Report = Annotated[bool, Option(help="Write report.html.")]
Sensitivity = Annotated[
    bool, Option("--sensitivity", help="Refit MR-APSS over r_f, the assumed correlation of pleiotropy.")
]
Workers = Annotated[
    int | None,
    Option(
        min=1,
        metavar="<int>",
        help="Run on this many local processes.",
        show_default="threads of this process",
    ),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://127.0.0.1:8786.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def parse_settings(settings: list[str] | None) -> dict[str, dict[str, Any]]:
    """``--set`` options by method. A value is a number, true, false or a JSON list, and otherwise text."""
    options: dict[str, dict[str, Any]] = {}
    for setting in settings or []:
        name, equals, text = setting.partition("=")
        method, dot, option = name.partition(".")
        if not (equals and dot):
            raise InputError(f"--set takes METHOD.OPTION=VALUE, such as raps.loss=tukey; got {setting!r}.")
        try:
            value = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        except ValueError:
            value = text
        options.setdefault(method, {})[option.replace("-", "_")] = value
    return options


def parse_columns(entries: list[str] | None) -> dict[str, str]:
    """``--column`` options by field."""
    if unclear := [entry for entry in entries or () if "=" not in entry]:
        raise InputError(f"--column takes FIELD=NAME, as in beta=b_meta; got {unclear[0]}.")
    return dict(entry.split("=", 1) for entry in entries or ())


def executor(workers: int | None, scheduler: str | None) -> AbstractContextManager[Any]:
    """The library's ``executor`` for ``--workers`` and ``--scheduler``."""
    from mrjax.runtime.executors import fresh_processes

    if workers and scheduler:
        raise InputError("Give --workers or --scheduler, not both.")
    if not workers:
        return nullcontext(scheduler)
    # The workers share any GPU, and each would reserve most of it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return fresh_processes(workers)


def check_sensitivity(wanted: bool, methods: str) -> None:
    if wanted and "apss" not in find_methods(methods):
        raise InputError("--sensitivity refits apss, which is not among the methods.")


def vary_r_f(fit: "Result") -> "pd.DataFrame | None":
    """What ``--sensitivity`` finds, summarised on standard error. None if MR-APSS could not run."""
    import mrjax as mr
    from mrjax.methods.apss.estimator import ApssResult

    if not isinstance(fit, ApssResult):
        return None
    found = mr.sensitivity(fit)
    note(found)
    return found.to_frame()
