"""Where the jobs of a screen or a study run: in threads, on an executor, or on a Dask cluster."""

import functools
import multiprocessing
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeVar

from mrjax.errors import InputError
from mrjax.runtime.forks import call_in_new_process, is_forked
from mrjax.runtime.programs import source_digest
from mrjax.runtime.threads import cores, on_default_device

T = TypeVar("T")

# More threads would take more memory and wait for the interpreter. Processes go further.
_MAX_THREADS = 8
_source = functools.cache(source_digest)


class DaskClient(Protocol):
    def get_executor(self, *, pure: bool) -> Executor: ...


Workers = Executor | DaskClient | str | None


@contextmanager
def connected(executor: Workers, min_threads: int = 1) -> Iterator[Executor]:
    """The user's executor, which stays open; one for a Dask client or scheduler address; or threads."""
    if executor is None:
        with ThreadPoolExecutor(max(min(cores(), _MAX_THREADS), min_threads)) as threads:
            yield threads
    elif isinstance(executor, str):
        try:
            from distributed import Client
        except ImportError:
            raise InputError('A scheduler address needs Dask: pip install ".[cluster]" in a clone.') from None
        try:
            client = Client(executor, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"There is no Dask scheduler at {executor!r}: {error}") from None
        with client, connected(client) as pool:
            yield pool
    elif isinstance(executor, Executor):
        yield executor
    elif hasattr(executor, "get_executor"):
        yield executor.get_executor(pure=False)
    else:
        raise InputError(
            "executor must be a concurrent.futures executor, a Dask client or a scheduler's address; "
            f"got {executor!r}."
        )


def completed(pool: Executor, jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The results of picklable jobs, as they finish. If one fails, those not yet started are dropped."""
    pending = set()
    try:
        for job in jobs:
            pending.add(pool.submit(_run, _Portable(job), _source()))
        for future in as_completed(pending):
            pending.remove(future)
            yield future.result()
    except _worker_failures():
        raise ChildProcessError(
            "A worker died, perhaps for lack of memory. Run again with the same out folder to resume."
        ) from None
    finally:
        for future in pending:
            future.cancel()


def _worker_failures() -> tuple[type[Exception], ...]:
    """What executors raise when workers die. Dask first tries the job on other workers."""
    dask = sys.modules.get("distributed")
    return (BrokenExecutor, dask.KilledWorker) if dask else (BrokenExecutor,)


def fresh_processes(count: int) -> ProcessPoolExecutor:
    """Worker processes in which JAX can run."""
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


class _Portable(Generic[T]):
    """A job that any executor can send to another process, even if it holds functions from a notebook."""

    def __init__(self, job: Callable[[], T]) -> None:
        self.job, self._in_this_process = job, on_default_device(job)

    def __call__(self) -> T:
        return self._in_this_process()

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _unpickled, (cloudpickle.dumps(self.job),)


def _unpickled(pickled: bytes) -> "_Portable[Any]":
    # Loading waits for the call, so that a module that the worker lacks fails the job and not the worker.
    return _Portable(functools.partial(_load_and_call, pickled))


def _load_and_call(pickled: bytes) -> Any:
    try:
        job = pickle.loads(pickled)
    except ImportError as error:
        raise InputError(
            f"A worker cannot load your function: {error}. Install its module there, or define the function "
            "in the main script or the notebook."
        ) from None
    return job()


def _run(job: Callable[[], T], source: str) -> T:
    if source != _source():
        raise InputError(
            "A worker runs another version of mrjax. Install the same one there, and restart it."
        )
    return call_in_new_process(job) if is_forked() else job()
