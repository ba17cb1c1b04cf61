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

from mrjax.kernels.base import default_device, platform
from mrjax.precision import float64
from mrjax.runtime.devices import current_device, is_chunk
from mrjax.runtime.forks import call_in_new_process, is_forked
from mrjax.runtime.programs import describe, open_cache

_Call = tuple[Callable[..., Any], tuple[tuple[str, Hashable], ...]]

# On a CPU these halve the time and memory that compiling takes, and use AVX-512 where there is any.
_CPU_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_parallel_codegen_split_count": 4,
}
# Sharing a loop between cores costs more than it saves if the arrays are small, or every core has a chunk.
_ONE_CORE, _SMALL = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}, 1 << 14
_making = threading.Lock()
_cache = open_cache(folder) if (folder := os.environ.get("MRJAX_COMPILED")) else None


def launch(kernel: Callable[..., Any], *args: Any, **static: Hashable) -> Any:
    """``kernel(*args, **static)``, compiled once for each set of shapes and ``static`` values."""
    return jax.tree.map(np.asarray, _run(kernel, args, static))


def launch_resident(kernel: Callable[..., Any], *args: Any, **static: Hashable) -> Any:
    """``launch``, but the output stays on the device, for another kernel to take."""
    return _run(kernel, args, static)


def launch_ahead(kernel: Callable[..., Any], *args: Any, **static: Hashable) -> None:
    """Start a ``launch`` in the background, so that a later one with these shapes finds its program made."""
    if default_device() is None and not is_forked():
        threading.Thread(target=launch, args=(kernel, *args), kwargs=static).start()


def empty_aligned(rows: int, columns: int) -> np.ndarray:
    """An array on a 64-byte boundary, which JAX on a CPU uses without copying it."""
    space = np.empty(rows * columns + 8)
    start = -space.ctypes.data % 64 // 8
    return space[start : start + rows * columns].reshape(rows, columns)


def _run(kernel: Callable[..., Any], args: tuple[Any, ...], static: dict[str, Hashable]) -> Any:
    call = kernel, tuple(static.items())
    if is_forked():
        import cloudpickle

        return call_in_new_process(_run_pickled, cloudpickle.dumps(call), args)
    with float64():
        # A user's function can change between two calls, as in a notebook, and a worker gets a new copy of it
        # with each job. So it is known by its fingerprint, and the package's own kernels by their identity.
        description = _description(call)
        name: Hashable = call if description else _same_function.get(own := _fingerprint(call), own)
        leaves, structure = jax.tree.flatten(args)
        types = (structure, *map(jax.typeof, leaves)) if _cache or not description else None
        one_core = is_chunk() or all(getattr(leaf, "size", 1) <= _SMALL for leaf in leaves)
        if (device := current_device()) is not None:
            args = jax.device_put(args, device)
        with _making:
            program = _program(name, types, default_device(), one_core)
        with program.building:
            if is_new := program.function is None:
                program.function = functools.partial(kernel, **static)
            if device not in program.jitted:
                program.jitted[device] = _build(program.function, description, args, one_core)
        output = program.jitted[device](*args)
        if is_new and not description:
            # What tracing itself changed, such as a log that the function keeps, is no reason to trace again.
            _same_function[_fingerprint(call)] = name
        return output


def _run_pickled(call: bytes, args: tuple[Any, ...]) -> Any:
    kernel, static = pickle.loads(call)
    return jax.tree.map(np.asarray, _run(kernel, args, dict(static)))


class _Program:
    """A function, which the first thread to need it on a device jits for that device."""

    def __init__(self, name: Hashable, types: Hashable, default_device: Hashable, one_core: bool) -> None:
        self.function: Any = None
        self.jitted: dict[Any, Any] = {}
        self.building = threading.Lock()


# Bounded, because every edit of a user's function makes a new one, and the code of each takes some of the
# 65,530 memory mappings that Linux allows a process.
_program = functools.lru_cache(256)(_Program)
_same_function: dict[str, Hashable] = {}


@functools.lru_cache(1024)
def _description(call: _Call) -> Any:
    """What the cache on disk knows a call by. None if it involves a user's function."""
    with suppress(TypeError):
        return describe(call)
    return None


def _fingerprint(call: _Call) -> str:
    from mrjax.runtime.fingerprints import fingerprint  # It loads pandas.

    return fingerprint(call)


def _build(function: Callable[..., Any], description: Any, args: tuple[Any, ...], one_core: bool) -> Any:
    jit = functools.partial(jax.jit, compiler_options=_compiler_options(one_core))
    if _cache:
        _cache.enable()
        # A trace is exported for the default backend, which the user's default device may not be on.
        if description and platform() == jax.default_backend():
            return _cache.load(description, function, args, jit)
        _cache.trim()
    # A user's function is traced in every process, and JAX's cache finds its code by the trace.
    return jit(function)


def _compiler_options(one_core: bool = False) -> dict[str, Any]:
    return _known_cpu_options(one_core) if platform() == "cpu" else {}


@functools.cache
def _known_cpu_options(one_core: bool) -> dict[str, Any]:
    """Those of the options that this version of XLA knows."""

    def known(name: str, value: Any) -> bool:
        try:
            jax.jit(lambda: (), compiler_options={name: value}).lower().compile()
        except jax.errors.JaxRuntimeError:
            return False
        return True

    wanted = _CPU_OPTIONS | (_ONE_CORE if one_core else {})
    return {name: value for name, value in wanted.items() if known(name, value)}
