"""A study's scenarios from objects, dictionaries or a table, each with a name."""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from mrjax.errors import InputError
from mrjax.gwas.io.text import read_table
from mrjax.runtime.files import StrPath
from mrjax.simulate.base import Scenario
from mrjax.simulate.scenarios import MODELS as UNLINKED_MODELS
from mrjax.workflows.study.genomes import Sparse

MODELS = UNLINKED_MODELS | {Sparse.model: Sparse}
MAX_SCENARIOS = 10_000
# Any other unknown column is refused, since it may be a misspelt number.
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")

Given = Scenario | Mapping[str, Any] | Callable[..., Scenario]
Scenarios: TypeAlias = Given | Iterable[Given] | pd.DataFrame | StrPath


def named_scenarios(given: Scenarios) -> dict[str, Scenario]:
    """The scenarios by name. One without a name is called by the numbers that set it apart."""
    if isinstance(given, str | PathLike) and Path(given).suffix:
        given = read_table(given)
    if isinstance(given, pd.DataFrame):
        _require_distinct(given.columns)
        given = given.dropna(how="all").to_dict("records")
    items = [given] if isinstance(given, Mapping | str) or not isinstance(given, Iterable) else given
    expanded = (scenario for number, item in enumerate(items, 1) for scenario in _expand(number, item))
    scenarios = list(itertools.islice(expanded, MAX_SCENARIOS + 1))
    if not 0 < len(scenarios) <= MAX_SCENARIOS:
        raise InputError(f"A study takes from 1 to {MAX_SCENARIOS:,} scenarios.")
    apart = varying(scenarios)
    names = [
        _describe(scenario, apart) if scenario.name is None else str(scenario.name) for scenario in scenarios
    ]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} scenarios are called {name!r}. Remove the repeats, or name them apart.")
    return dict(zip(names, scenarios, strict=True))


def settings(scenario: Scenario) -> dict[str, Any]:
    return {"model": scenario.model} | scenario.numbers()


def varying(scenarios: Iterable[Scenario]) -> list[str]:
    """The settings that differ between the scenarios that have them."""
    table = pd.DataFrame(map(settings, scenarios))
    return table.columns[table.nunique() > 1].tolist()


def _describe(scenario: Scenario, names: Iterable[str]) -> str:
    own = settings(scenario)
    shown = {
        name: f"{own[name]:.12g}" if isinstance(own[name], float) else own[name]
        for name in names
        if name in own
    }
    return (
        ", ".join(text if name == "model" else f"{name}={text}" for name, text in shown.items())
        or scenario.model
    )


def _plain(name: object) -> str:
    key = str(name).strip().lower().replace("-", "_").replace(" ", "_")
    return "name" if key == "scenario" else key


def _require_distinct(names: Iterable[object]) -> None:
    for name, count in Counter(map(_plain, names)).items():
        if count > 1:
            raise InputError(f"The scenarios give {name} {count} times. Keep one.")


def _expand(number: int, item: object) -> Iterator[Scenario]:
    """A scenario for each combination of a dictionary's lists."""
    if isinstance(item, Scenario) and hasattr(item, "model"):
        yield item
        return
    if callable(item):
        item = {"model": item}
    if not isinstance(item, Mapping):
        raise InputError(
            "A scenario is a dictionary, a table's row, a model of mrjax.simulate.scenarios, or one made "
            f"with mr.scenario; got {item!r}."
        )
    _require_distinct(item)
    values = (
        dict(item) if callable(item.get("model")) else {_plain(name): value for name, value in item.items()}
    )
    grid = {name: value for name, value in values.items() if pd.api.types.is_list_like(value)}
    axes = [list(itertools.islice(axis, MAX_SCENARIOS + 1)) for axis in grid.values()]
    if not 0 < math.prod(map(len, axes)) <= MAX_SCENARIOS:
        raise InputError(f"The lists of scenario {number} must make from 1 to {MAX_SCENARIOS:,} scenarios.")
    for point in itertools.product(*axes):
        try:
            yield _build(values | dict(zip(grid, point, strict=True)), grid)
        except InputError as error:
            raise InputError(f"Scenario {number}: {error}") from None


def _build(given: dict[str, Any], grid: Iterable[str]) -> Scenario:
    make, values = _own_model(given) if callable(given.get("model")) else _built_in_model(given)
    name = values.pop("name", None)
    if name is not None and grid:
        name = f"{name}: {_describe(make(**values), grid)}"
    return make(name=name, **values)


def _own_model(given: dict[str, Any]) -> tuple[Callable[..., Scenario], dict[str, Any]]:
    values = dict(given)
    make = values.pop("model")
    if not (hasattr(make, "makes_scenarios") or make in MODELS.values()):
        raise InputError(f"Put @mr.scenario above {getattr(make, '__name__', make)} to use it as a model.")
    return make, values


def _built_in_model(given: dict[str, Any]) -> tuple[Callable[..., Scenario], dict[str, Any]]:
    values = {
        name: value for name, value in given.items() if name not in _REMARKS and pd.isna(value) is not True
    }
    if (model := _plain(values.pop("model", "polygenic"))) not in MODELS:
        raise InputError(f"There is no model {model!r}. Choose from {', '.join(MODELS)}.")
    known = MODELS[model].parameters()
    for parameter in (name for name in values if name != "name"):
        if parameter not in known:
            raise InputError(f"The model {model} has no {parameter!r}. It takes: {', '.join(known)}.")
        # One bad cell turns a file's whole column into text, and the error should name that cell.
        if isinstance(values[parameter], str) and parameter != "panel":
            with contextlib.suppress(ValueError):
                values[parameter] = float(values[parameter])
    return MODELS[model], values
