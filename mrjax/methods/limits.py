"""The most instruments that a method takes. Each is at most about a minute's work on two cores."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from mrjax.errors import InputError, TooManyInstruments

MAX_INSTRUMENTS, MAX_CORRELATED, MAX_EXPOSURES = 10_000_000, 10_000, 200
# A fit shows progress from this share of its limit, and refits may add up to so many times the limit.
_SLOW, _REFITS = 0.01, 100
_USUAL_EXPOSURES = 3

Effort = Mapping[str, float]
"""Options in words, each with how many times as long as the default it makes a fit take."""


class Limit(NamedTuple):
    """The most instruments for a method. ``condition`` names the options that have lowered it."""

    method: str
    instruments: int
    condition: str = ""

    @classmethod
    def of(cls, method: str, usual: int, effort: Effort) -> "Limit":
        costly = {words: factor for words, factor in effort.items() if factor > 1}
        condition = f" with {' and '.join(costly)}" * bool(costly)
        return cls(method, round(usual / math.prod(costly.values())), condition)

    def require(self, count: int) -> None:
        if count > self.instruments:
            raise TooManyInstruments(
                f"{self.method} takes at most {self.instruments:,} instruments{self.condition}; "
                f"the table has {count:,}. Try a stricter p-value threshold."
            )

    def require_refits(self, refits: int, count: int) -> None:
        """Refuse to fit a table so many times."""
        if refits * count > _REFITS * self.instruments:
            most = math.isqrt(_REFITS * self.instruments)
            raise TooManyInstruments(
                f"{self.method} can be refitted without each of at most {most:,} instruments"
                f"{self.condition}; the table has {count:,}. Try a stricter threshold, or a quicker method."
            )

    def is_slow(self, count: int) -> bool:
        return count > max(_SLOW * self.instruments, 1)


def draws_effort(option: str, draws: int, usual: int) -> dict[str, float]:
    return {f"{option} = {draws:,}": draws / usual}


def exposures_effort(count: int) -> dict[str, float]:
    if count > MAX_EXPOSURES:
        raise InputError(f"At most {MAX_EXPOSURES} exposures can be fitted together; got {count:,}.")
    return {f"{count} exposures": count / _USUAL_EXPOSURES}


# For a method of the usual limit, with a matrix that it must factorise.
LD_EFFORT = {"an LD matrix": MAX_INSTRUMENTS / MAX_CORRELATED}
