"""Scenarios of a user's own, for ``mr.study``."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from mrjax.columns import EFFECTS
from mrjax.errors import InputError
from mrjax.kernels.base import Effects
from mrjax.runtime.tracing import SplitOptions, split_options, trial_trace, with_defaults
from mrjax.simulate.base import (
    MAX_VARIANTS,
    DeviceScenario,
    DrawnTable,
    HostScenario,
    Replicate,
    Sampler,
    Scenario,
)
from mrjax.simulate.stream import Columns
from mrjax.tables import with_standard_names


def scenario(
    function: Callable[..., Any] | None = None, /, *, genome_wide: bool = False, batched: bool = True
) -> Any:
    """Make a function that draws one replicate into a model for ``mr.study``.

    Use it as ``@mr.scenario`` or as ``@mr.scenario(genome_wide=True)``. The function takes a JAX key and its
    own options, of which ``beta`` is the true causal effect. It returns an ``mr.Effects``, or a dictionary of
    a table's columns, which may add ``ld_score``, ``pval_selection`` or others. A constant standard error may
    be one number, and a ``weight`` of 0 leaves a variant out.

    Parameters
    ----------
    function
        The generator. It is traced by JAX in float64, and vmapped over the replicates.
    genome_wide
        Whether it draws a whole genome of unlinked variants. Each method then selects instruments at its own
        threshold, and a background is estimated from each replicate. Otherwise every row is an instrument.
    batched
        False for a plain Python function. It gets a ``numpy.random.Generator`` in place of the key, and may
        return a DataFrame of any length.

    Returns
    -------
    function
        It takes the options, and perhaps a ``name`` for the results, and returns a scenario.

    Raises
    ------
    InputError
        If the function has no option ``beta``. Making a scenario raises it if an option is unknown, or if
        JAX cannot trace the function.

    Examples
    --------
    >>> @mr.scenario
    ... def heavy_tails(key, *, beta: float = 0.0, df: float = 3.0) -> mr.Effects:
    ...     one, two = jax.random.split(key)
    ...     x = 0.05 + 0.005 * jax.random.normal(one, (100,))
    ...     return mr.Effects(x, 0.005, beta * 0.05 + 0.01 * jax.random.t(two, df, (100,)), 0.01)
    >>> mr.study([heavy_tails(beta=0), heavy_tails(beta=0.2)], ["ivw", "raps"])
    """
    if function is None:
        return functools.partial(scenario, genome_wide=genome_wide, batched=batched)
    if genome_wide and not batched:
        raise InputError("A genome-wide scenario must be a JAX function, so batched cannot be False.")
    model = getattr(function, "__name__", "scenario")
    parameters = dict(list(inspect.signature(function).parameters.items())[1:])
    if "beta" not in parameters or "name" in parameters:
        raise InputError(
            f"After its key, {model} must take beta, the true causal effect, and nothing called name."
        )

    def make(*args: Any, name: str | None = None, **given: Any) -> Scenario:
        options = with_defaults(model, parameters, *args, **given)
        if not isinstance(options["beta"], Real) or not np.isfinite(float(options["beta"])):
            raise InputError(
                f"beta must be a number; got {options['beta']!r}. For a grid, give the study a dictionary "
                "with a model and lists."
            )
        for key, value in options.items():
            if not isinstance(value, Real | str | tuple | None):
                raise InputError(f"A scenario's options are numbers, text or tuples, but {key} is {value!r}.")
        common: dict[str, Any] = {
            "function": function,
            "model": model,
            "options": options,
            "beta": float(options["beta"]),
            "name": name,
        }
        return _traced(genome_wide, common) if batched else PlainScenario(**common, n_variants=0)

    made: Any = functools.update_wrapper(make, function)
    made.__signature__ = inspect.Signature(list(parameters.values()), return_annotation=Scenario)
    made.makes_scenarios = True
    return made


@dataclass(frozen=True, kw_only=True, eq=False)
class _Custom(Scenario):
    function: Callable[..., Any]
    model: str  # type: ignore[misc]
    options: dict[str, Any]

    def __post_init__(self) -> None:
        """The user's function has its own limits."""

    def numbers(self) -> dict[str, Any]:
        return self.options


@dataclass(frozen=True, kw_only=True, eq=False)
class TracedScenario(_Custom, DeviceScenario):
    """A user's JAX function with its options."""

    traces_floats: bool
    genome_wide: bool  # type: ignore[misc]
    columns: tuple[str, ...]  # type: ignore[misc]

    def sampler(self) -> Sampler:
        split = split_options(self.options, trace_floats=self.traces_floats)
        return Sampler(_draw, split.traced, {"function": self.function, "options": split.static})


@dataclass(frozen=True, kw_only=True, eq=False)
class PlainScenario(_Custom, HostScenario):
    """A user's plain Python function with its options."""

    def replicates(self, entropy: np.ndarray, numbers: range) -> Iterator[Replicate]:
        for number in numbers:
            drawn = self.function(np.random.default_rng([*entropy, number]), **self.options)
            table = drawn if isinstance(drawn, pd.DataFrame) else pd.DataFrame(_columns(drawn))
            yield DrawnTable(with_standard_names(table))


def _traced(genome_wide: bool, common: dict[str, Any]) -> TracedScenario:
    def call(split: SplitOptions) -> Callable[..., Columns]:
        return lambda numbers: _draw(
            jax.random.key(0), numbers, function=common["function"], options=split.static
        )

    traces_floats, shapes = trial_trace(common["model"], call, common["options"])
    length = shapes[EFFECTS[0]].shape[0]
    if not 1 <= length <= MAX_VARIANTS:
        raise InputError(
            f"A scenario draws from 1 to {MAX_VARIANTS:,} variants; {common['model']} has {length:,}."
        )
    facts = {"n_variants": length, "traces_floats": traces_floats, "genome_wide": genome_wide}
    return TracedScenario(**common, **facts, columns=tuple(shapes))


def _draw(key: jax.Array, numbers: dict[str, Any], *, function: Callable[..., Any], options: Any) -> Columns:
    drawn = _columns(function(key, **numbers, **dict(options)))
    columns = {name: jnp.asarray(value, float) for name, value in drawn.items()}
    shapes = {column.shape for column in columns.values()} - {()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
        found = ", ".join(f"{name} {column.shape}" for name, column in columns.items())
        raise InputError(f"A scenario's columns must be numbers, or flat arrays of one length; got {found}.")
    return columns | {EFFECTS[0]: jnp.broadcast_to(columns[EFFECTS[0]], shape)}


def _columns(drawn: Any) -> Columns:
    if isinstance(drawn, Effects):
        return {
            name: part for name, part in zip((*EFFECTS, "weight"), drawn, strict=True) if part is not None
        }
    if not isinstance(drawn, Mapping) or not set(EFFECTS) <= drawn.keys():
        raise InputError(f"A scenario must return mr.Effects, or a dictionary with {', '.join(EFFECTS)}.")
    return dict(drawn)
