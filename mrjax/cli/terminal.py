"""What commands show: results on standard output, progress and warnings on standard error."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mrjax import progress

if TYPE_CHECKING:
    import pandas as pd

_QUIET_SECONDS = 30


def note(message: object) -> None:
    """Tell the user something that is not a result."""
    sys.stderr.write(f"{message}\n")  # In one piece, as several threads may be reporting.


def print_table(table: "pd.DataFrame") -> None:
    """Print results for a person to read."""
    print(table.to_string(index=False, float_format="{:.6g}".format, na_rep="NA"))


@contextmanager
def reporting() -> Iterator[None]:
    """Show warnings as plain lines, and tasks as bars on a terminal or as lines in a log."""
    with warnings.catch_warnings(), progress.listening(_bars() if sys.stderr.isatty() else _log_line):
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        yield


@contextmanager
def _log_line(description: str, total: float | None) -> Iterator[progress.Advance]:
    note(description)
    done, last = 0.0, time.monotonic()

    def advance(more: float) -> None:
        nonlocal done, last
        done += more
        if total and time.monotonic() - last >= _QUIET_SECONDS:
            last = time.monotonic()
            note(f"{description}: {done / total:.0%}")

    yield advance


def _bars() -> progress.Listener:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)

    @contextmanager
    def bar(description: str, total: float | None) -> Iterator[progress.Advance]:
        task = bars.add_task(description, total=total)
        bars.start()
        try:
            yield lambda done: bars.advance(task, done)
        finally:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()

    return bar
