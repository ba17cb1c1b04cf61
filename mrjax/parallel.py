"""Threads for work that leaves Python: reading files, compiling and running kernels."""

import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def cores() -> int:
    """The cores this process may use, which a cluster's scheduler may set below the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(*jobs: Callable[[], Any]) -> list[Any]:
    """Each job's result, in order. Jobs report progress as their caller does."""
    pool = ThreadPoolExecutor(cores())
    try:
        futures = [pool.submit(contextvars.copy_context().run, job) for job in jobs]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
