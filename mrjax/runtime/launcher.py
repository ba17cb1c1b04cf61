"""How the library calls its kernels: in float64, compiled for this machine, with NumPy coming back."""

import functools
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from mrjax.runtime.programs import open_store

# On a CPU these halve the time and memory that compiling takes, and use AVX-512 where there is any.
_CPU_OPTIONS = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_prefer_vector_width": 512}
_making = threading.Lock()
_store = open_store(folder) if (folder := os.environ.get("MRJAX_COMPILED")) else None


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
    with jax.enable_x64(True):
        with _making:
            program = _program(kernel, tuple(static.items()), batched)
        return program(*args)


class _Program:
    """A kernel with its static options, for arguments of any shapes."""

    def __init__(
        self, kernel: Callable[..., Any], static: tuple[tuple[str, Hashable], ...], batched: bool
    ) -> None:
        self._call = kernel, static, batched
        bound = functools.partial(kernel, **dict(static))
        self._function = jax.vmap(bound) if batched else bound
        self._compiled: dict[Hashable, Any] = {}
        self._compiling = threading.Lock()

    @functools.cached_property
    def _jitted(self) -> Any:
        return jax.jit(self._function, compiler_options=_compiler_options())

    def __call__(self, *args: Any) -> Any:
        if _store is None:
            return self._jitted(*args)
        leaves, structure = jax.tree.flatten(args)
        types = structure, *map(jax.typeof, leaves)
        with self._compiling:
            if types not in self._compiled:
                call = *self._call, repr(types)
                self._compiled[types] = _store.program(call, lambda: self._jitted.lower(*args).compile())
        return self._compiled[types](*args)


_program = functools.cache(_Program)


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
