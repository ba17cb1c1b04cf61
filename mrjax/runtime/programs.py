"""Programs kept on disk, so that a later process neither traces nor compiles them.

JAX's persistent cache keeps compiled code, but it looks a program up by its traced form, and tracing takes
most of a short command's time. So the traced form is kept too, with ``jax.export``, under a hash of all that
tracing depends on: the call, this package's source, the libraries and JAX's settings.
"""

import dataclasses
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
from typing import Any, NamedTuple

from mrjax.runtime.files import atomic

MAX_BYTES = 500_000_000
# JAX's executables, our exports, and the programs of version 0.2.0. Nothing else is ever removed.
_CACHE_FILE = re.compile(r"jit_.*-[0-9a-f]{64}-cache|[0-9a-f]{64}(\.export)?")


def source_digest() -> str:
    """A hash of this package's source, as it is on disk now."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def describe(value: Any) -> Any:
    """A description of ``value`` that means the same in every process with this source.

    Raises
    ------
    TypeError
        If it holds a closure, or a function or class from outside mrjax, which can change under one name.
    """
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if type(value) is functools.partial:
        return ["partial", describe((value.func, value.args, value.keywords))]
    if type(value) is dict:
        return ["dict", describe(tuple(value.items()))]
    if type(value) in (tuple, list):
        return [type(value).__name__, *map(describe, value)]
    if isinstance(value, tuple):
        return [_import_name(type(value)), *map(describe, value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return [_import_name(type(value)), *map(describe, fields)]
    return _import_name(value)


def _import_name(value: Any) -> str:
    with suppress(AttributeError, ImportError, ValueError):
        name = f"{value.__module__}:{value.__qualname__}"
        if name.startswith("mrjax.") and pkgutil.resolve_name(name) is value:
            return name
    raise TypeError(f"{type(value).__name__} has no lasting name.")


class _Export(NamedTuple):
    """A traced program.

    ``output`` is the tree that it returns, with a number at each leaf. ``executables`` has the checksum of
    each file that JAX compiled from it, one for each kind of processor.
    """

    serialized: bytearray
    output: Any
    executables: dict[str, int]


class ProgramCache:
    """A folder of our exports and of JAX's executables, which together take at most ``MAX_BYTES``."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._source = folder, source_digest()

    def enable(self) -> None:
        """Point JAX's persistent cache at the folder, unless the user has chosen another for it."""
        import jax

        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            jax.config.update("jax_compilation_cache_max_size", -1)  # ``trim`` keeps this folder's limit.
            jax.config.update("jax_compilation_cache_dir", str(self._folder))

    def load(self, call: Any, function: Callable[..., Any], args: Any, jit: Any) -> Callable[..., Any]:
        """``jit(function)`` for arguments like ``args``. ``call`` is what ``describe`` says of it."""
        import jax.export

        try:
            types = describe(jax.tree.map(lambda leaf: repr(jax.typeof(leaf)), args))
        except TypeError:
            return jit(function)
        key = hashlib.sha256(json.dumps([call, types, self._source, _environment()]).encode()).hexdigest()
        stored = self._read(key)
        try:
            export = stored or _export(function, args, jit)
            exported, output = jax.export.deserialize(export.serialized), jax.tree.structure(export.output)
        except (ValueError, NotImplementedError):
            # JAX cannot export every operation. An error in the function itself is raised again by its call.
            return jit(function)
        if b"lapack_" in exported.mlir_module_serialized:
            # Before 0.10, JAX loads LAPACK only when it lowers a call to it, and a stored call would crash.
            jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((1, 1), "float32"))

        def program(*args: Any) -> Any:
            return jax.tree.unflatten(output, exported.call(*jax.tree.leaves(args)))

        # JAX names its files after the function. It would never replace a damaged one.
        program.__name__ = key
        for name, _ in self._executables(key).items() - export.executables.items():
            with suppress(OSError):
                (self._folder / name).unlink()
        jitted = jit(program)
        jitted.lower(*args).compile()
        if (compiled := export._replace(executables=self._executables(key))) != stored:
            self._write(key, compiled)
        return jitted

    def trim(self) -> None:
        """Remove the least recently used files until the rest fit in ``MAX_BYTES``."""
        with suppress(OSError):  # Another process is doing the same.
            files = {path: path.stat() for path in self._folder.iterdir() if _CACHE_FILE.fullmatch(path.name)}
            total = 0
            for path in sorted(files, key=lambda path: -files[path].st_mtime_ns):
                total += files[path].st_size
                if total > MAX_BYTES:
                    path.unlink()

    def _read(self, key: str) -> _Export | None:
        path = self._folder / f"{key}.export"
        try:
            export = pickle.loads(zlib.decompress(path.read_bytes()))
            os.utime(path)
        except (OSError, zlib.error):
            return None
        return export

    def _write(self, key: str, export: _Export) -> None:
        # After an upgrade under a running process, there is no telling which source was traced.
        if source_digest() == self._source:
            with suppress(OSError), atomic(self._folder / f"{key}.export") as scratch:
                scratch.write_bytes(zlib.compress(pickle.dumps(export), 1))
        self.trim()

    def _executables(self, key: str) -> dict[str, int]:
        """The checksums of the files that JAX compiled from an export, which are marked as just used."""
        checksums = {}
        for name in os.listdir(self._folder) if self._folder.is_dir() else ():  # noqa: PTH208
            if name.startswith(f"jit_{key}-") and name.endswith("-cache"):
                with suppress(OSError):
                    checksums[name] = zlib.crc32((self._folder / name).read_bytes())
                    os.utime(self._folder / name)
        return checksums


@functools.cache
def open_cache(name: str) -> ProgramCache | None:
    """The cache in a folder, made if need be. Programs are code, so None if others may write there."""
    folder = Path(name).expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        details = folder.stat()
    except OSError:
        return None
    shared = os.name == "posix" and (details.st_uid != os.getuid() or details.st_mode & 0o022)
    return None if shared or not os.access(folder, os.W_OK) else ProgramCache(folder)


def _export(function: Callable[..., Any], args: Any, jit: Any) -> _Export:
    """Trace ``function`` from and to flat lists, which spares registering every named tuple with JAX."""
    import jax.export

    leaves, structure = jax.tree.flatten(args)
    outputs = []

    def flat(*leaves: Any) -> list[Any]:
        arrays, output = jax.tree.flatten(function(*jax.tree.unflatten(structure, leaves)))
        outputs.append(jax.tree.unflatten(output, range(len(arrays))))
        return arrays

    return _Export(jax.export.export(jit(flat))(*leaves).serialize(), outputs[0], {})


def _environment() -> list[Any]:
    import jax

    return [_versions(), jax.default_backend(), repr(sorted(jax.config.values.items()))]


@functools.cache
def _versions() -> list[str]:
    return [metadata.version(name) for name in ("jax", "jaxlib", "numpy", "optax", "scipy")]
