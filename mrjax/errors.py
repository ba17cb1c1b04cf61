"""The errors and the warning that mrjax raises on purpose."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_kept: ContextVar[list[str] | None] = ContextVar("kept", default=None)


class InputError(ValueError):
    """The input cannot be analysed. The message names the cause and what to do about it."""


class TooFewInstruments(InputError):
    """The table is sound but too short, which is routine in a screen or a simulation."""


class TooManyInstruments(InputError):
    """The table is sound, but past the size that the method can fit in a reasonable time."""


class FitWarning(UserWarning):
    """A result needs care: its status is not ``"ok"``, or an assumption could not be checked."""


def warn(message: str) -> None:
    """Raise a ``FitWarning``, unless warnings are being kept."""
    if (kept := _kept.get()) is None:
        warnings.warn(message, FitWarning, stacklevel=3)
    else:
        kept.append(message)


@contextmanager
def keeping_warnings() -> Iterator[list[str]]:
    """Collect this thread's messages, so that a worker can return them with the result that they concern."""
    token = _kept.set(kept := list[str]())
    try:
        yield kept
    finally:
        _kept.reset(token)
