"""Finding methods: a built-in one by its name, and a user's own as it is given.

The built-in methods are the estimators that the package exports, so there is no second list to keep.
Importing this module loads neither JAX nor pandas.
"""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module, resources
from typing import TYPE_CHECKING, Any, TypeAlias

from mrjax.errors import InputError

if TYPE_CHECKING:
    from mrjax.methods.base import AnyMethod

MethodLike: TypeAlias = str | Callable[..., Any]
Methods: TypeAlias = MethodLike | Iterable[MethodLike]

DEFAULT_METHODS = ("apss", "raps", "ivw", "egger", "divw", "weighted_median", "weighted_mode")
DEFAULTS_AS_GIVEN = ("ivw", "egger", "weighted_median", "weighted_mode", "raps", "divw")
_SHORT = {
    "median": "weighted_median",
    "mode": "weighted_mode",
    "conmix": "contamination_mixture",
    "wald": "wald_ratio",
}


@functools.cache
def _exports() -> dict[str, str]:
    """The module of each function that the package exports from ``methods``."""
    stub = resources.files("mrjax").joinpath("__init__.pyi").read_text(encoding="utf-8")
    return {name: f"mrjax{path}" for path, name in re.findall(r"from (\.methods\S+) import ([a-z]\w*)", stub)}


def _built_in(name: str) -> "AnyMethod | None":
    found = getattr(import_module(_exports()[name]), name) if name in _exports() else None
    return found if hasattr(found, "spec") else None


def built_in_methods() -> "dict[str, AnyMethod]":
    """All of them by name, the default ones first."""
    return {name: found for name in (*DEFAULT_METHODS, *sorted(_exports())) if (found := _built_in(name))}


def standard_name(name: str) -> str:
    """A built-in method's name, from any case or its short form."""
    key = name.strip().lower().replace("-", "_")
    return _SHORT.get(key, key)


def find_method(given: MethodLike) -> "AnyMethod":
    """The method with this name, or a function as a method. A function is never looked up by its name."""
    if callable(given):
        from mrjax.methods.custom import as_method

        return as_method(given)
    if isinstance(given, str) and (found := _built_in(standard_name(given))):
        return found
    raise InputError(
        f"There is no method {given!r}. Choose from {', '.join(built_in_methods())}, or give a function."
    )


def find_methods(methods: Methods) -> "dict[str, AnyMethod]":
    """The methods in a list or a comma-separated string, by name. ``all`` is every general built-in one."""
    items = methods if isinstance(methods, Iterable) and not isinstance(methods, str) else [methods]
    found: dict[str, AnyMethod] = {}
    for item in items:
        for given in item.split(",") if isinstance(item, str) else [item]:
            everything = isinstance(given, str) and standard_name(given) == "all"
            general = (
                (method for method in built_in_methods().values() if method.spec.general)
                if everything
                else ()
            )
            for method in general or [find_method(given)]:
                if found.setdefault(method.spec.name, method) is not method:
                    raise InputError(
                        f"Two different methods are called {method.spec.name}. Rename yours, for example "
                        'with mr.method(function, name="mine").'
                    )
    if not found:
        raise InputError(f"Name at least one method: {', '.join(built_in_methods())}.")
    return found


def options_by_method(
    methods: "Mapping[str, AnyMethod]", options: Mapping[str, Mapping[str, Any]], common: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each method's own options, over those of the ``common`` ones that it names and that are not None."""
    own = {name_among(name, methods): dict(given) for name, given in options.items()}
    return {
        name: {
            key: value for key, value in common.items() if value is not None and key in method.spec.options
        }
        | own.get(name, {})
        for name, method in methods.items()
    }


def name_among(given: MethodLike, names: Iterable[str]) -> str:
    """Which of the chosen ``names`` a set of options is meant for."""
    name, known = given if isinstance(given, str) else find_method(given).spec.name, list(names)
    if name not in known and (name := standard_name(name)) not in known:
        raise InputError(f"There are options for {name}, which is not among the methods: {', '.join(known)}.")
    return name
