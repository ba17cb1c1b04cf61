"""Progress reports. The command line installs a listener that draws bars.

Without one, a task that takes a while shows a line in a terminal or a notebook, and nothing elsewhere.
"""

import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)

_QUIET_SECONDS, _REDRAW_SECONDS = 3.0, 1.0
# Tasks may be nested or in several threads. The first has the line to itself.
_line = threading.Lock()


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """A step of ``total`` units. The context yields a function to call with the units just done."""
    listener = _listener.get() or (_show_if_slow if _is_watched() else None)
    return listener(description, total) if listener else nullcontext(lambda _: None)


def task_if(is_large: bool, description: str) -> AbstractContextManager[Advance]:
    """A ``task`` that is over in a moment, and not worth a line in a log, unless it ``is_large``."""
    return task(description) if is_large else nullcontext(lambda _: None)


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


def _is_watched() -> bool:
    """Whether a person is likely to be watching. A pool's workers leave progress to their parent."""
    pools = sys.modules.get("multiprocessing")
    if pools and pools.parent_process():
        return False
    return type(sys.stderr).__module__.startswith("ipykernel") or getattr(sys.stderr, "isatty", bool)()


@contextmanager
def _show_if_slow(description: str, total: float | None) -> Iterator[Advance]:
    if not _line.acquire(blocking=False):
        yield lambda _: None
        return
    done, start, finished = 0.0, time.monotonic(), threading.Event()

    def advance(more: float) -> None:
        nonlocal done
        done += more

    def draw() -> None:
        text = ""
        for pause in itertools.chain([_QUIET_SECONDS], itertools.repeat(_REDRAW_SECONDS)):
            if finished.wait(pause):
                break
            share = f"{done / total:.0%}, " if total else ""
            text = f"{description}: {share}{time.monotonic() - start:.0f} s"
            print(f"\r{text}", end="", file=sys.stderr, flush=True)
        if text:
            print(f"\r{' ' * len(text)}\r", end="", file=sys.stderr, flush=True)

    drawing = threading.Thread(target=draw, daemon=True)
    try:
        drawing.start()
        yield advance
    finally:
        finished.set()
        _line.release()
        drawing.join()
