"""Hashes of values and of users' functions, so that stored or compiled work is never stale."""

import dataclasses
import functools
import hashlib
import json
import pickle
import site
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from mrjax.runtime.programs import source_digest

_PACKAGES = ("mrjax", "jax", "jaxlib", "numpy", "scipy", "pandas", "pyarrow")
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def versions() -> dict[str, str]:
    """The packages that results depend on."""
    return {name: metadata.version(name) for name in _PACKAGES}


def fingerprint(*parts: Any) -> str:
    """A name for these values under this version of the package.

    A user's function counts by its code and its defaults, and by the values, functions and modules of the
    user's own that it refers to. Installed libraries count by their versions. Files that it reads are
    not seen.
    """
    text = json.dumps([_environment(), _describe(parts, {})])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@functools.cache
def _environment() -> str:
    return json.dumps([versions(), source_digest()])


def _describe(value: Any, seen: dict[int, Any]) -> Any:
    """``value`` as JSON. ``seen`` holds the objects that it lies within, which it may refer to again."""
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in seen:
        return "recursion"
    return _parts(value, functools.partial(_describe, seen=seen | {id(value): value}))


def _parts(value: Any, describe: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    if isinstance(value, Mapping):
        return sorted(([describe(key), describe(item)] for key, item in value.items()), key=repr)
    if isinstance(value, set | frozenset):
        return sorted(map(describe, value), key=repr)
    if isinstance(value, pd.DataFrame | pd.Series):
        return describe([*map(list, value.axes), value.to_numpy()])
    if isinstance(value, ModuleType):
        return _library(value.__name__) or [value.__name__, _source(value)]
    if isinstance(value, CodeType):
        return [value.co_code.hex(), describe([value.co_consts, value.co_names, value.co_varnames])]
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if isinstance(value, MethodType):
        return describe([value.__func__, value.__self__])
    if isinstance(value, FunctionType):
        return _function(value, describe)
    if isinstance(value, type):
        members = {key: item for key, item in vars(value).items() if key == "__call__" or key[0] != "_"}
        return [value.__qualname__, _library(value.__module__) or describe([members, value.__bases__])]
    if hasattr(value, "__array__"):
        with suppress(TypeError):  # JAX's keys are not NumPy arrays.
            array = np.asarray(value)
            if array.dtype == object or array.ndim == 0:
                return describe(array.tolist())
            return [array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest()]
    if hasattr(value, "__wrapped__"):
        return describe(value.__wrapped__)
    if hasattr(value, "__dict__") and (
        dataclasses.is_dataclass(value) or not _library(type(value).__module__)
    ):
        return describe([type(value), vars(value)])
    with suppress(
        Exception
    ):  # An object that cannot be pickled, such as a lock or a file, holds no settings.
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    return type(value).__qualname__


def _function(function: FunctionType, describe: Any) -> Any:
    module = function.__globals__.get("__name__", "")
    used = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            used[name] = cell.cell_contents
    if library := _library(module):
        # A method's public function only adds checks to the function that it wraps.
        inner = vars(function)["__wrapped__"] if hasattr(function, "spec") else used
        return [library, function.__code__.co_qualname, function.__code__.co_firstlineno, describe(inner)]
    names = _names(function.__code__)
    used |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    # What the function takes from a module of the user's own, as that is now in memory.
    for name, value in list(used.items()):
        if isinstance(value, ModuleType) and not _library(value.__name__):
            used |= {f"{name}.{key}": item for key, item in vars(value).items() if key in names}
    return describe([function.__code__, function.__defaults__, function.__kwdefaults__, used])


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _library(module: str | None) -> str | None:
    """The name and version of the installed package that holds a module. None if it is the user's own."""
    name = (module or "__main__").partition(".")[0]
    package = sys.modules.get(name)
    path = getattr(package, "__file__", None) or ""
    if (
        name == "mrjax"
        or name in sys.stdlib_module_names
        or (name != "__main__" and path.startswith(_INSTALLED))
    ):
        return f"{module} {getattr(package, '__version__', '')}"
    return None


def _source(module: ModuleType) -> str | None:
    with suppress(OSError, TypeError, AttributeError):
        return hashlib.sha256(Path(module.__file__).read_bytes()).hexdigest()  # type: ignore[arg-type]
    return None
