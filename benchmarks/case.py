"""What a row of the table is made of."""

import sys
from collections.abc import Callable
from typing import NamedTuple

# Given a size, makes the input and returns what is timed: a function of no arguments, or a command line.
Prepare = Callable[[int], Callable[[], object] | list]


class Peer(NamedTuple):
    """Another program on the same job: one that can be run here, or the CPU seconds of an R package.

    ``repeats`` is how many of the peer's calls make the job.
    """

    name: str
    run: Prepare | float
    repeats: int = 1


class Target(NamedTuple):
    """The ``most`` that first, warm, cpu or megabytes may be, or the least ratio to the peer.

    The measure ``floors`` is the batched time of one job, over the floor.
    """

    measure: str
    most: float | None = None
    times: float | None = None


class Work(NamedTuple):
    """The operations of a kernel. ``bytes`` counts only reads that no cache can hold."""

    exps: float = 0
    logs: float = 0
    flops: float = 0
    bytes: float = 0


class Case(NamedTuple):
    """``label`` describes the input, with ``{:,}`` for its size.

    ``other`` is a second size, ten times the usual or a tenth of it. ``batch`` is a count, and a function
    that prepares so many jobs of the usual size as one call. ``once`` leaves out the warm calls.
    """

    name: str
    label: str
    prepare: Prepare | None
    size: int = 0
    other: int | None = None
    batch: tuple[int, Callable[[int, int], Callable[[], object]]] | None = None
    peer: Peer | None = None
    targets: tuple[Target, ...] = ()
    work: Work | None = None
    once: bool = False
    needs_accelerator: bool = False

    @property
    def input(self) -> str:
        return self.label.format(self.size)

    @property
    def key(self) -> str:
        return f"{self.name}: {self.input}"

    @property
    def variants(self) -> list[str]:
        """The measurements of this row, each of which gets a fresh process."""
        live = self.peer and callable(self.peer.run)
        wanted = {"usual": self.prepare, "other": self.other, "batch": self.batch, "peer": live}
        return [name for name, present in wanted.items() if present]


def command(*arguments: object) -> list:
    return [sys.executable, "-m", "mrjax", *arguments]
