"""Compiled programs on disk, so that a later process neither traces nor compiles them.

JAX's own cache finds a program by its traced form, and tracing takes most of a short command's time. Here a
program is named by all that tracing could depend on: the call, this package's source, the libraries, their
settings and the device.
"""

import functools
import hashlib
import json
import os
import pickle
import pkgutil
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from mrjax.runtime.files import atomic

_BUILT_INTO_XLA = {"TopK"}


def source_digest() -> str:
    """A hash of this package's source, as it is on disk now."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class Store:
    """A folder of programs."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._source = folder, source_digest()

    def program(self, call: Any, build: Callable[[], Any]) -> Any:
        """The stored program for ``call``, or else the ``jax.stages.Compiled`` that ``build`` gives."""
        try:
            from jax.experimental.serialize_executable import deserialize_and_load, serialize

            text = json.dumps([call, self._source, _environment()], default=_importable_name)
        except (TypeError, ImportError, AttributeError, RuntimeError):
            # The call has no lasting name, or this JAX or this device cannot say what it compiles for.
            text = None
        if text is None or _jax_caches():
            return build()
        path = self._folder / hashlib.sha256(text.encode()).hexdigest()
        # Whatever is wrong with a file or with the disk, it must only cost the time to compile.
        with suppress(Exception):
            uses_lapack, stored = pickle.loads(zlib.decompress(path.read_bytes()))
            if uses_lapack:
                _link_lapack()
            return deserialize_and_load(*stored)
        program = build()
        with suppress(Exception):
            # Tracing is what links the libraries that a program calls, and without them it would crash.
            calls = set(re.findall(r'custom_call_target="([^"]*)"', program.as_text())) - _BUILT_INTO_XLA
            linkable = all(name.startswith("lapack_") for name in calls)
            # After an upgrade under a running process, there is no telling which source was traced.
            if linkable and source_digest() == self._source:
                with atomic(path) as scratch:
                    scratch.write_bytes(zlib.compress(pickle.dumps((bool(calls), serialize(program))), 1))
        return program


@functools.cache
def open_store(name: str) -> Store | None:
    """The store in a folder, made if need be. Programs are code, so None if others may write there."""
    folder = Path(name).expanduser()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        details = folder.stat()
    except OSError:
        return None
    shared = os.name == "posix" and (details.st_uid != os.getuid() or details.st_mode & 0o022)
    return None if shared else Store(folder)


@functools.cache
def _link_lapack() -> None:
    import jax

    jax.jit(jax.numpy.linalg.cholesky).lower(jax.ShapeDtypeStruct((2, 2), "float32"))


def _importable_name(value: Any) -> str:
    """The name of one of our functions. Any other object may differ from run to run under one name."""
    with suppress(AttributeError, ValueError):
        name = f"{value.__module__}:{value.__qualname__}"
        if name.startswith("mrjax.") and pkgutil.resolve_name(name) is value:
            return name
    raise TypeError


def _jax_caches() -> bool:
    """A program that JAX's own cache loaded loses its machine code when it is saved again."""
    import jax

    return bool(jax.config.values["jax_compilation_cache_dir"])


def _environment() -> list[Any]:
    import jax
    from jaxlib.xla_client import get_topology_for_devices

    devices = jax.devices()
    return [
        _versions(),
        os.environ.get("XLA_FLAGS"),
        repr(sorted(jax.config.values.items())),
        devices[0].client.platform_version,
        # This covers the instruction set: a home folder may serve machines with different processors.
        get_topology_for_devices(devices).fingerprint(),
    ]


@functools.cache
def _versions() -> list[str]:
    return [metadata.version(name) for name in ("jax", "jaxlib", "numpy", "optax", "scipy")]
