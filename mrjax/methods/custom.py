"""Methods of a user's own: a JAX function of ``Effects``, or a plain Python function of a table."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Concatenate, NamedTuple, ParamSpec, overload

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from mrjax.background import Background
from mrjax.columns import EFFECTS
from mrjax.errors import InputError
from mrjax.kernels.base import Effects
from mrjax.methods.base import (
    NEEDS,
    AnyMethod,
    InstrumentRule,
    Method,
    MethodSpec,
    Steps,
    public_function,
    result_fields,
)
from mrjax.methods.estimate import Estimate, completed
from mrjax.methods.instruments import Instruments
from mrjax.methods.ld import aligned_ld
from mrjax.methods.limits import MAX_INSTRUMENTS
from mrjax.methods.result import COLUMNS, Result
from mrjax.options import number, p_threshold, require_choice, whole_number
from mrjax.precision import float64
from mrjax.runtime.tracing import SplitOptions, split_options, trial_trace, with_defaults
from mrjax.status import Status

P = ParamSpec("P")

_RESULT_FIELDS = tuple(item.name for item in dataclasses.fields(Result))
# The tables of results use these names themselves.
_RESERVED = {
    *(*COLUMNS, *_RESULT_FIELDS, *EFFECTS, "snp", "details", "reason", "warning", "key", "left_out"),
    *("exposure", "outcome", "scenario", "replicate", "true_beta"),
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CustomResult(Result):
    """The result of a user's method. Its ``details`` can also be read as attributes."""

    details: dict[str, Any] = field(repr=False)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["details"][name]
        except KeyError:
            raise AttributeError(f"This result has no {name!r}.") from None

    def to_dict(self) -> dict[str, Any]:
        scalars = {
            name: value for name, value in self.details.items() if isinstance(value, int | float | str)
        }
        return super().to_dict() | scalars


class BackgroundArrays(NamedTuple):
    """What a JAX function gets for a ``background``: the 2 × 2 matrices Ω and C."""

    omega: Any
    c: Any


@overload
def method(function: Callable[Concatenate[Any, P], Any], /, **facts: Any) -> Method[P, Any]: ...
@overload
def method(**facts: Any) -> Callable[[Callable[Concatenate[Any, P], Any]], Method[P, Any]]: ...


def method(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    label: str | None = None,
    citation: str | None = None,
    min_instruments: int = 1,
    max_instruments: int = MAX_INSTRUMENTS,
    threshold: float = 5e-8,
    r2: float = 0.001,
    needs: Iterable[str] = (),
    columns: Iterable[str] = (),
    batched: bool | None = None,
) -> Any:
    """Make a function into a method, which works wherever the built-in estimators do.

    Use it as ``@mr.method`` or as ``@mr.method(label=...)``. The function takes an ``mr.Effects`` and its own
    options, and returns an ``mr.Estimate``. It is traced by JAX in float64, and vmapped for batches and
    studies. Its arrays are padded, so it must give no influence to the variants whose ``weight`` is 0.

    Parameters
    ----------
    function
        The estimator.
    name, label, citation
        Its name in tables and options (by default the function's), its name for readers, and the reference
        that a report cites.
    min_instruments, max_instruments
        A shorter table gets the status ``too_few_instruments`` and a longer one ``too_many_instruments``, and
        the function is not called.
    threshold, r2
        How ``analyse``, ``screen`` and genome-wide studies clump its instruments.
    needs
        Options of the function that those workflows fill in: ``"background"`` (with ``omega`` and ``c``),
        ``"overlap"``, ``"n"``, or ``"ld"`` (a padded matrix, or None if the instruments are independent).
    columns
        Further columns of the table, such as ``"ld_score"``. The function gets each as a keyword argument,
        padded with 1.
    batched
        False for a plain Python function of a DataFrame, which is called once for each table. It may also
        return a ``Result``, ``(beta, se)``, or a dictionary with ``beta``. By default a function is plain if
        its first parameter is annotated as a DataFrame.

    Returns
    -------
    Method
        A function from a table and the options to a ``Result``.

    Raises
    ------
    InputError
        If an argument is invalid. The method raises it if JAX cannot trace the function.

    Examples
    --------
    >>> @mr.method(min_instruments=2)
    ... def origin(effects: mr.Effects) -> mr.Estimate:
    ...     precision = effects.weight / effects.se_y**2
    ...     information = jnp.sum(precision * effects.x**2)
    ...     return mr.Estimate(jnp.sum(precision * effects.x * effects.y) / information, information**-0.5)
    >>> origin(table).beta
    """
    needs, columns = (tuple([given] if isinstance(given, str) else given) for given in (needs, columns))
    for need in needs:
        require_choice("needs", need, [key for key in NEEDS if key != "correlation"])
    background = "background" in needs
    rule = InstrumentRule(
        p_threshold("threshold", threshold), number("r2", r2, below=1), background, not background
    )
    minimum = whole_number("min_instruments", min_instruments, 1)
    maximum = whole_number("max_instruments", max_instruments, minimum, 10**9)

    def define(function: Callable[..., Any]) -> AnyMethod:
        first, *rest = _parameters(function)
        options = {item.name: item for item in rest if item.name not in columns}
        own = _checked_name(name, function)
        if missing := {*needs, *columns} - {item.name for item in rest}:
            raise InputError(f"{own} must take {', '.join(sorted(missing))} as a keyword argument.")
        facts: dict[str, Any] = {
            "citation": citation,
            "min_instruments": minimum,
            "max_instruments": maximum,
            "rule": rule,
            "needs": needs,
        }
        shown = str(label or own)
        if batched or (batched is None and "DataFrame" not in str(first.annotation)):
            spec = MethodSpec(own, shown, options, _TracedSteps(function, own, options, columns), **facts)
        else:
            fit_table = functools.partial(_fit_table, function, own, shown, options, columns)
            spec = MethodSpec(own, shown, options, None, fit_table, **facts)
        return public_function(spec, function, Result)

    return define if function is None else define(function)


def as_method(function: Callable[..., Any]) -> AnyMethod:
    """A method as it is. Any other function is taken as plain, unless it is annotated to take ``Effects``."""
    # functools.wraps copies a method's spec to a user's wrapper, which is another function all the same.
    inner = getattr(getattr(function, "__wrapped__", None), "spec", None)
    if isinstance(function, Method) and function.spec is not inner:
        return function
    return method(function, batched="Effects" in str(_parameters(function)[0].annotation))


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(function).parameters.values()) if callable(function) else []
    if not parameters:
        raise InputError(f"A method is a function whose first argument is the instruments; got {function!r}.")
    return [item for item in parameters if item is parameters[0] or item.kind is not item.VAR_POSITIONAL]


def _checked_name(name: str | None, function: Any) -> str:
    """A name that is safe in a file's name and in ``METHOD.OPTION``."""
    if name is None:
        inner = getattr(function, "func", function)
        return re.sub(r"\W", "", getattr(inner, "__name__", type(inner).__name__))
    if not re.fullmatch(r"[\w-]+", str(name)):
        raise InputError(
            f"A method's name has only letters, digits, _ and -; got {name!r}. Use label= for text."
        )
    return name


class _TracedSteps:
    """The ``steps`` of a JAX function."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        options: Mapping[str, inspect.Parameter],
        columns: tuple[str, ...],
    ) -> None:
        self.function, self.name, self.options, self.columns = function, name, options, columns
        self._traces_floats: dict[Hashable, bool] = {}

    def __call__(self, table: Instruments | None, /, *args: Any, **given: Any) -> Steps[CustomResult]:
        options = with_defaults(self.name, self.options, *args, **given)
        size = table.size if table else 64
        if isinstance(background := options.get("background"), Background):
            options["background"] = BackgroundArrays(background.omega, background.c)
        if table and options.get("ld") is not None:
            matrix = np.eye(size)
            matrix[: table.count, : table.count] = aligned_ld(options["ld"], table)
            options["ld"] = matrix

        def call(split: SplitOptions) -> Callable[..., Estimate]:
            return functools.partial(
                _estimate, function=self.function, columns=self.columns, options=split.static
            )

        split = split_options(options, trace_floats=True)
        if split.static not in self._traces_floats:
            column = jax.ShapeDtypeStruct((size,), np.float64)
            inputs = Effects._make([column] * 5), *[column] * len(self.columns)
            self._traces_floats[split.static], _ = trial_trace(self.name, call, options, *inputs)
        split = split_options(options, trace_floats=self._traces_floats[split.static])
        static: dict[str, Hashable] = {
            "function": self.function,
            "columns": self.columns,
            "options": split.static,
        }
        return Steps(
            _estimate, _result, (split.traced,), static, self.columns, with_background=_with_background
        )


def _with_background(arrays: tuple[Any, ...], omega: Any, c: Any, cov: Any) -> tuple[Any, ...]:
    return (arrays[0] | {"background": BackgroundArrays(omega, c)},)


def _estimate(
    effects: Effects, *arrays: Any, function: Callable[..., Any], columns: tuple[str, ...], options: Any
) -> Estimate:
    *by_variant, traced = arrays
    found = function(effects, **dict(zip(columns, by_variant, strict=True)), **traced, **dict(options))
    return _checked(found, jnp)


def _fit_table(
    function: Callable[..., Any],
    name: str,
    label: str,
    parameters: Mapping[str, inspect.Parameter],
    columns: tuple[str, ...],
    table: Instruments,
    /,
    *args: Any,
    **options: Any,
) -> Any:
    with_defaults(name, parameters, *args, **options)
    if EFFECTS[0] in table:
        table.unpadded(exact_exposure=True)
    with float64():
        found = function(table.frame.copy(), *args, **{key: table.column(key) for key in columns}, **options)
    if isinstance(found, Result):
        return dataclasses.replace(found, method=name, label=label)
    table.size = table.count
    return _result(**result_fields(name, label, table, completed(_checked(found, np))))


def _checked(found: Any, xp: Any) -> Estimate:
    """What a function returned as an ``Estimate``, whose status is not ok if it has no estimate."""
    if isinstance(found, pd.DataFrame) and len(found) == 1:
        found = found.iloc[0]
    if isinstance(found, Mapping | pd.Series) and "beta" in found:
        details = {key: value for key, value in dict(found).items() if key != "method"}
        if {"ci_low", "ci_high"} <= details.keys():
            details["ci"] = details.pop("ci_low"), details.pop("ci_high")
        fields = {key: details.pop(key) for key in Estimate._fields if key in details}
        found = Estimate(**fields | {"details": details | dict(fields.get("details") or {})})
    elif type(found) is tuple and len(found) == 2:
        found = Estimate(*found)
    elif isinstance(found, Real) or getattr(found, "shape", None) == ():
        found = Estimate(found)
    if not isinstance(found, Estimate):
        raise InputError(f"A method must return mr.Estimate(beta, se); got {type(found).__name__}.")

    status = found.status
    if isinstance(status, str):
        require_choice("status", status, [member.word for member in Status])
        status = Status[status.upper()]
    if found.ci is not None and (not hasattr(found.ci, "__len__") or len(found.ci) != 2):
        raise InputError("An estimate's ci is its two ends, (low, high).")
    ci = None if found.ci is None else (found.ci[0], found.ci[1])
    for key, value in {"beta": found.beta, "se": found.se, "pvalue": found.pvalue, "status": status}.items():
        if np.ndim(value):
            raise InputError(f"An estimate's {key} is one number, but has the shape {np.shape(value)}.")
    details = dict(found.details or {})
    for key, value in details.items():
        if key in _RESERVED or not isinstance(key, str):
            raise InputError(f"A detail cannot be called {key!r}, which results use. Rename it.")
        if xp is jnp and not isinstance(value, Real | np.ndarray | jax.Array):
            raise InputError(f"The details of a JAX method are numbers or arrays, but {key} is {value!r}.")
    status = xp.where((status == Status.OK) & ~xp.isfinite(found.beta), Status.SINGULAR, status)
    return found._replace(ci=ci, status=status, details=details, aux=None)


def _result(**fields: Any) -> CustomResult:
    common = {name: fields.pop(name) for name in _RESULT_FIELDS}
    return CustomResult(**common, details=fields)
