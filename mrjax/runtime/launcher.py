"""How the library calls its kernels: in float64, compiled for this machine, with NumPy coming back."""

import functools
import os
import pickle
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from mrjax.errors import InputError
from mrjax.runtime.forks import call_in_new_process, is_forked
from mrjax.runtime.programs import describe, open_cache

# On a CPU these halve the time and memory that compiling takes, and use AVX-512 where there is any.
_CPU_OPTIONS = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_prefer_vector_width": 512}
_making = threading.Lock()
_cache = open_cache(folder) if (folder := os.environ.get("MRJAX_COMPILED")) else None


def launch(kernel: Callable[..., Any], *args: Any, **static: Hashable) -> Any:
    """``kernel(*args, **static)``, compiled once for each set of shapes and ``static`` values."""
    return jax.tree.map(np.asarray, _run(kernel, args, static, batched=False))


def launch_resident(kernel: Callable[..., Any], *args: Any, **static: Hashable) -> Any:
    """``launch``, but the output stays on the device, for another kernel to take."""
    return _run(kernel, args, static, batched=False)


def launch_batch(kernel: Callable[..., Any], *args: Any, **static: Hashable) -> Any:
    """``launch``, mapped over the first axis of every argument."""
    return jax.tree.map(np.asarray, _run(kernel, args, static, batched=True))


def empty_aligned(rows: int, columns: int) -> np.ndarray:
    """An array on a 64-byte boundary, which JAX on a CPU uses without copying it."""
    space = np.empty(rows * columns + 8)
    start = -space.ctypes.data % 64 // 8
    return space[start : start + rows * columns].reshape(rows, columns)


def _run(
    kernel: Callable[..., Any], args: tuple[Any, ...], static: dict[str, Hashable], batched: bool
) -> Any:
    call = kernel, tuple(static.items()), batched
    if is_forked():
        import cloudpickle

        return call_in_new_process(_run_pickled, cloudpickle.dumps(call), args)
    with jax.enable_x64(True):
        with _making:
            program = _program(*call)
        return program(*args)


def _run_pickled(call: bytes, args: tuple[Any, ...]) -> Any:
    kernel, static, batched = _unpickle(call)
    return jax.tree.map(np.asarray, _run(kernel, args, dict(static), batched))


class _Program:
    """A kernel with its static options, for arguments of any shapes."""

    def __init__(
        self, kernel: Callable[..., Any], static: tuple[tuple[str, Hashable], ...], batched: bool
    ) -> None:
        self._call = kernel, static, batched
        self._jitted: dict[Hashable, Any] = {}
        self._compiling = threading.Lock()
        self._description = None
        with suppress(TypeError):
            self._description = describe(self._call)

    def __call__(self, *args: Any) -> Any:
        key: Hashable = None
        if self._description is None:
            key = self._state()
        elif _cache:
            leaves, structure = jax.tree.flatten(args)
            key = structure, *map(jax.typeof, leaves)
        with self._compiling:
            if key not in self._jitted:
                self._jitted[key] = self._build(args)
        return self._jitted[key](*args)

    def _build(self, args: tuple[Any, ...]) -> Any:
        kernel, static, batched = self._call
        bound = functools.partial(kernel, **dict(static))
        function = jax.vmap(bound) if batched else bound
        jit = functools.partial(jax.jit, compiler_options=_compiler_options())
        if _cache:
            _cache.enable()
            if self._description:
                return _cache.load(self._description, function, args, jit)
            _cache.trim()
        # A user's function is traced in every process, and JAX's cache finds its code by the trace.
        return jit(function)

    def _state(self) -> str | None:
        """What a user's function depends on, which can change between two calls, as in a notebook."""
        from mrjax.runtime.checkpoints import fingerprint

        with suppress(InputError):
            return fingerprint(self._call)
        return None


# Bounded, because every new closure is a new key.
_program = functools.lru_cache(1024)(_Program)
_unpickle = functools.lru_cache(1024)(pickle.loads)


@functools.cache
def _compiler_options() -> dict[str, Any]:
    """Those of the options that this version of XLA knows."""

    def known(name: str, value: Any) -> bool:
        try:
            jax.jit(lambda: (), compiler_options={name: value}).lower().compile()
        except jax.errors.JaxRuntimeError:
            return False
        return True

    wanted = _CPU_OPTIONS if jax.default_backend() == "cpu" else {}
    return {name: value for name, value in wanted.items() if known(name, value)}
