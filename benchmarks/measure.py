"""Take one measurement in a fresh process, with no compiled programs to find."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Warm calls go on for this many seconds, within these counts.
_SECONDS, _MAX_CALLS, _MAX_RUNS = 0.5, 500, 5
# A command's time varies more, so its runs go on for longer.
_COMMAND_SECONDS = 15.0
# A first call this long has no warming up to speak of.
_LONG = 8.0
_PER_MEGABYTE = 1 << (20 if sys.platform == "darwin" else 10)


def measure(key: str, variant: str, folder: Path, peers: list[Path]) -> dict:
    """``first``, ``warm`` and ``cpu`` seconds and ``megabytes``, or the ``error`` in their way."""
    caches = "JAX_COMPILATION_CACHE_DIR", "MRJAX_COMPILED"
    environment = {name: value for name, value in os.environ.items() if name not in caches}
    extra = [str(path.resolve()) for path in peers] if variant == "peer" else []
    environment["PATH"] = os.pathsep.join([os.environ["PATH"], *extra])
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), *extra, *filter(None, [os.getenv("PYTHONPATH")])])
    with tempfile.TemporaryDirectory() as cache:
        environment |= {"XDG_CACHE_HOME": cache, "MRJAX_BENCHMARK_INPUTS": str(folder.resolve())}
        try:
            return json.loads(_clocked([sys.executable, "-m", __name__, key, variant], environment)[0])
        except RuntimeError as error:
            return {"error": str(error)}


def _clocked(command: list, environment: dict[str, str] | None = None) -> tuple[str, list[float]]:
    """A command's last line of output, and what the clock says. It runs in an empty folder."""
    with tempfile.TemporaryDirectory() as scratch:
        clocked = [sys.executable, "-S", ROOT / "benchmarks/clock.py", *map(str, command)]
        done = subprocess.run(clocked, cwd=scratch, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError((done.stderr.strip() or f"Exit code {done.returncode}").splitlines()[-1])
    *output, clock = filter(None, done.stdout.splitlines())
    return "".join(output[-1:]), json.loads(clock)


def _timed(call: Callable[[], object]) -> list[float]:
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return [wall, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]


def _repeat(job: Callable[[], object] | list, once: bool, peer: bool) -> dict:
    def run() -> list[float]:
        return _timed(job) if callable(job) else _clocked(job)[1]

    first, later = run(), []
    if peer and first[0] > _LONG:
        later = [first]
    seconds = _SECONDS if callable(job) or later else _COMMAND_SECONDS
    while not once and sum(row[0] for row in later) < seconds:
        later.append(run())
        if len(later) == (_MAX_CALLS if callable(job) else _MAX_RUNS):
            break
    found = {"first": first[0], "megabytes": max(row[2] for row in (first, *later)) / _PER_MEGABYTE}
    if later:
        found["warm"], found["cpu"], _ = map(statistics.median, zip(*later, strict=True))
    return found


def _measure_here(key: str, variant: str) -> dict:
    from benchmarks.cases import CASES

    case = next(case for case in CASES if case.key == key)
    if variant == "batch":
        job = case.batch[1](case.size, case.batch[0])
    elif variant == "peer":
        job = case.peer.run(case.size)
    else:
        job = case.prepare(case.size if variant == "usual" else case.other)
    return _repeat(job, case.once and variant != "peer", variant == "peer")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(_measure_here(*sys.argv[1:])))
