"""Progress reports. The library is silent; the command line installs a listener that draws bars."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """A step of ``total`` units. The context yields a function to call with the units just done."""
    listener = _listener.get()
    return listener(description, total) if listener else nullcontext(lambda _: None)


def tell(message: str) -> None:
    """A step that takes no time. It is a line in a log, and unseen among bars."""
    with task(message):
        pass


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the tasks of this block to ``listener``."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
