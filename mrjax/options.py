"""Checks of the options that users give. Each names the option at fault."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real

from mrjax.errors import InputError

MAX_DRAWS = 1_000_000


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse an option whose value is not one of its named choices."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def whole_number(name: str, value: object, low: int, high: int = MAX_DRAWS) -> int:
    """An option that counts something."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}; got {value!r}.")
    return int(value)


def require_size(name: str, most: int, factors: Mapping[str, int], remedy: str) -> None:
    """Refuse a job whose size, the product of some counts, is past its limit."""
    if math.prod(factors.values()) > most:
        counts = " × ".join(f"{count:,}" for count in factors.values())
        raise InputError(f"{name} takes at most {most:,} {' × '.join(factors)}; got {counts}. {remedy}")


def checked_seed(value: object) -> int:
    """A seed that JAX can take."""
    return whole_number("seed", value, 0, 2**32 - 1)


def number(name: str, value: object, above: float = 0, below: float = math.inf) -> float:
    """An option that lies strictly between two limits."""
    if not isinstance(value, Real) or not above < float(value) < below:
        limits = f"above {above:g}" + (f" and below {below:g}" if below < math.inf else "")
        raise InputError(f"{name} must be a number {limits}; got {value!r}.")
    return float(value)


def p_threshold(name: str, value: object) -> float:
    """A p-value at which variants are selected."""
    if not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise InputError(f"{name} is a p-value above 0; got {value!r}.")
    return float(value)


def require_pairs(**options: object) -> None:
    """Refuse an option that does not have one value for the exposure and one for the outcome."""
    for name, value in options.items():
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise InputError(f"{name} takes a pair, for the exposure and the outcome; got {value!r}.")
