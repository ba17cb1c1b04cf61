"""Calling a user's JAX function with options, of which as many as possible are data to the compiler."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import numpy as np

from mrjax.errors import InputError
from mrjax.precision import float64


class SplitOptions(NamedTuple):
    """Changing a ``static`` option compiles the function again, and changing a ``traced`` one does not."""

    traced: dict[str, Any]
    static: tuple[tuple[str, Hashable], ...]


def with_defaults(
    name: str, parameters: Mapping[str, inspect.Parameter], /, *args: Any, **given: Any
) -> dict[str, Any]:
    """All of a function's options by name. A whole number for a float option becomes a float."""
    try:
        bound = inspect.Signature(list(parameters.values())).bind(*args, **given)
    except TypeError as error:
        raise InputError(f"{name}: {error}. It takes: {', '.join(parameters) or 'no options'}.") from None
    bound.apply_defaults()
    options: dict[str, Any] = {}
    for key, value in bound.arguments.items():
        parameter = parameters[key]
        is_float = parameter.annotation in (float, "float") or isinstance(parameter.default, float)
        if parameter.kind is parameter.VAR_KEYWORD:
            options |= value
        elif isinstance(value, Real) and (is_float or not isinstance(value, Integral)):
            options[key] = float(value) + 0  # Adding 0 turns -0.0 into 0.0.
        else:
            options[key] = tuple(value) if isinstance(value, list) else value
    return options


def split_options(options: Mapping[str, Any], *, trace_floats: bool) -> SplitOptions:
    """Arrays are traced, and floats if wanted. Whole numbers, text and flags may set shapes and branches."""

    def is_traced(value: Any) -> bool:
        if isinstance(value, float):
            return trace_floats
        return any(isinstance(leaf, np.ndarray | jax.Array) for leaf in jax.tree.leaves(value)) or isinstance(
            value, dict
        )

    traced = {name: value for name, value in options.items() if is_traced(value)}
    return SplitOptions(traced, tuple(item for item in options.items() if item[0] not in traced))


def trial_trace(
    name: str, call: Callable[[SplitOptions], Callable[..., Any]], options: Mapping[str, Any], *args: Any
) -> tuple[bool, Any]:
    """Whether the function can take its floats as traced values, and the shapes of its output.

    ``call`` gives a function of ``args`` and the traced options. One that branches on a float, or makes a
    shape of it, needs that float's value while it is traced.
    """

    def shapes(trace_floats: bool) -> tuple[bool, Any]:
        split = split_options(options, trace_floats=trace_floats)
        with float64():
            return trace_floats, jax.eval_shape(call(split), *args, split.traced)

    try:
        return shapes(True)
    except (TypeError, IndexError):
        pass
    try:
        return shapes(False)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"JAX cannot trace {name}: {str(error).splitlines()[0].rstrip('.')}. Use jax.numpy, with "
            "jnp.where in place of branches and masks, or pass batched=False to write it in plain Python."
        ) from error
