"""Threads for work that leaves Python: reading files, compiling and running kernels."""

import contextvars
import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")

# Beyond this, a stream waits for what is serial in it, such as decompression.
_MAX_PREFETCH = 4

_counting, _blas_users, _blas_limit = threading.Lock(), 0, ExitStack()


def cores() -> int:
    """The cores this process may use, which a cluster's scheduler may set below the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_default_device(job: Callable[[], Output]) -> Callable[[], Output]:
    """A job that keeps this thread's ``jax.default_device``, which other threads do not inherit."""
    jax: Any = sys.modules.get("jax")
    # JAX may not be loaded, or another thread may be loading it. No device has been chosen then.
    device = getattr(getattr(jax, "config", None), "jax_default_device", None)
    if device is None:
        return job

    def run() -> Output:
        with jax.default_device(device):
            return job()

    return run


@contextmanager
def thread_pool(threads: int = 1) -> Iterator[Callable[[Callable[[], Any]], Callable[[], Any]]]:
    """Yield a function that starts a job, and returns a function that waits for its result.

    Jobs start in order, and have their caller's default device and listener for progress.
    """
    pool = ThreadPoolExecutor(threads)
    try:
        yield lambda job: pool.submit(contextvars.copy_context().run, on_default_device(job)).result
    finally:
        pool.shutdown(cancel_futures=True)


def gather(*jobs: Callable[[], Any]) -> list[Any]:
    """Each job's result, in order."""
    with thread_pool(cores()) as start:
        return [wait() for wait in [start(job) for job in jobs]]


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """For small matrices on busy cores, where BLAS's threads spin in wait and take many times as long."""
    from threadpoolctl import threadpool_limits

    # The limit is the whole process's, so the first thread in sets it and the last one out lifts it.
    global _blas_users
    with _counting:
        if not _blas_users:
            _blas_limit.enter_context(threadpool_limits(1, "blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _counting:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()


def prefetch_map(function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    """``map``, with the next few items under way in threads. ``Executor.map`` would take them all at once."""
    threads = min(cores(), _MAX_PREFETCH)
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2 or threads == 1:  # A new thread would only ask for memory of its own.
        yield from map(function, itertools.chain(first, items))
        return
    pending: deque[Future[Output]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in itertools.chain(first, items):
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
