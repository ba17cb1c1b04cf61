"""Clocks that all benchmarks share."""

import os
import statistics
import subprocess
import time
from typing import NamedTuple


class Process(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def first_and_warm(call, repeats=9):
    """Seconds for the first call, and the median of the next ``repeats``."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times[0], statistics.median(times[1:])


def process(*command, **environment):
    """Wall time, CPU time and peak memory of a whole process."""
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen([str(part) for part in command], env=os.environ | environment, **quiet)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return Process(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
