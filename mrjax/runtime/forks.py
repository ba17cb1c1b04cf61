"""JAX hangs in a fork of a process that has used it, so a forked process hands such work to a new one.

Forking is how ``multiprocessing`` starts its workers on Linux before Python 3.14.
"""

import functools
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mrjax.errors import InputError

_first_user: int | None = None
_turn = threading.Lock()


def is_forked() -> bool:
    """Whether this process may have inherited a running JAX. Call it before using JAX."""
    global _first_user
    if type(multiprocessing.current_process()).__name__ == "ForkProcess":
        return True
    _first_user = _first_user or os.getpid()
    return _first_user != os.getpid()


def refuse_fork(name: str) -> None:
    """For work that cannot be handed over: raise an ``InputError`` where it would hang."""
    if is_forked() and _first_user:
        raise InputError(
            f"{name} cannot run in a fork of a process that has used JAX, which would hang. Start the "
            'workers with multiprocessing.get_context("spawn").'
        )


def call_in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """``function(*args)`` in this process's helper, which starts on first use and ends with this process."""
    import cloudpickle

    request = cloudpickle.dumps((function, args))
    with _turn:
        connection, _ = _helper(os.getpid())
        try:
            connection.send_bytes(request)
            result, error = connection.recv()
        except BaseException as stop:
            # Otherwise the next call would get this one's answer.
            connection.close()
            _helper.cache_clear()
            if isinstance(stop, EOFError | ConnectionError):
                raise ChildProcessError("The process that runs JAX for a forked worker died.") from None
            raise
    if error:
        raise error
    return result


@functools.cache
def _helper(owner: int) -> tuple[Any, subprocess.Popen[bytes]]:
    # A spawned process would run the user's script again, and a pool's worker is not allowed to start one.
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        number = theirs.fileno()
        script = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m._serve({number})"
        return ours, subprocess.Popen([sys.executable, "-c", script], pass_fds=[number])


def _serve(descriptor: int) -> None:
    from multiprocessing.connection import Connection

    import cloudpickle

    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            request = connection.recv_bytes()
            try:
                function, args = pickle.loads(request)
                answer = cloudpickle.dumps((function(*args), None))
            except Exception as error:
                answer = cloudpickle.dumps((None, error))
            connection.send_bytes(answer)


def _reset_lock() -> None:
    global _turn
    _turn = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock)
