"""The errors and the warning that mrjax raises on purpose."""


class InputError(ValueError):
    """The input cannot be analysed. The message names the cause and what to do about it."""


class TooFewInstruments(InputError):
    """The table is sound but too short, which is routine in a screen or a simulation."""


class FitWarning(UserWarning):
    """A result needs care: its status is not ``"ok"``, or an assumption could not be checked."""
