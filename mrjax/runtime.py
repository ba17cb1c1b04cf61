"""How the library calls its kernels: in float64, compiled for this machine, with NumPy coming back."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

# On a CPU these halve the time and memory that compiling takes, and use AVX-512 where there is any.
_CPU_OPTIONS = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_prefer_vector_width": 512}
_making = threading.Lock()


def launch(kernel: Callable[..., Any], *args: Any, **static: Hashable) -> Any:
    """``kernel(*args, **static)``, compiled once for each set of shapes and ``static`` values."""
    return _run(kernel, args, static, batched=False)


def launch_batch(kernel: Callable[..., Any], *args: Any, **static: Hashable) -> Any:
    """``launch``, mapped over the first axis of every argument."""
    return _run(kernel, args, static, batched=True)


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
        return jax.tree.map(np.asarray, program(*args))


@functools.cache
def _program(kernel: Callable[..., Any], static: tuple[tuple[str, Hashable], ...], batched: bool) -> Any:
    bound = functools.partial(kernel, **dict(static))
    return jax.jit(jax.vmap(bound) if batched else bound, compiler_options=_compiler_options())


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
