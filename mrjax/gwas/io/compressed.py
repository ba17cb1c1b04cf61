"""A text file, compressed or not, as blocks of whole lines.

This module imports little, so that a command can start to decompress its input before it loads the rest.
"""

import bz2
import lzma
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Any

from isal import igzip, igzip_lib

from mrjax.errors import InputError
from mrjax.runtime.threads import cores

BLOCK_BYTES, LONGEST_LINE = 2 << 20, 16 << 20
_MAX_BYTES_AHEAD = 96 << 20


def _zstd(raw: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.input_stream(raw, compression="zstd")


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": igzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _zstd,
}
_BROKEN: tuple[Any, ...] = (EOFError, OSError, igzip_lib.IsalError, lzma.LZMAError)
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def text_blocks(
    path: Path, size: int = BLOCK_BYTES, advance: Callable[[float], None] = lambda _: None
) -> Generator[bytes, None, None]:
    """The decompressed bytes of a file, cut at line ends. ``advance`` is told the bytes read."""
    ahead, done = _begun.pop((path, size), None), 0
    with closing(ahead.blocks() if ahead else _blocks(path, size)) as blocks:
        for block, position in blocks:
            advance(position - done)
            done = position
            yield block


@contextmanager
def reading_ahead(*paths: Path | None) -> Iterator[None]:
    """Decompress the start of gzipped files on a spare core, until ``text_blocks`` is asked for them."""
    with ExitStack() as stack:
        for path in dict.fromkeys(paths) if cores() > 1 else ():
            if path and path.suffix in (".gz", ".bgz") and path.is_file():
                _begun[path, BLOCK_BYTES] = stack.enter_context(closing(_HeadStart(path)))
                stack.callback(_begun.pop, (path, BLOCK_BYTES), None)
        yield


class _HeadStart:
    """A file's first blocks, which a thread collects. A fault is raised when the reader comes to it."""

    def __init__(self, path: Path) -> None:
        self._rest, self._ready = _blocks(path, BLOCK_BYTES), deque[tuple[bytes, int]]()
        self._fault: Exception | None = None
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._collect)
        self._thread.start()

    def _collect(self) -> None:
        try:
            for item in self._rest:
                self._ready.append(item)
                if self._stop.is_set() or len(self._ready) * BLOCK_BYTES >= _MAX_BYTES_AHEAD:
                    return
        except Exception as error:
            self._fault = error

    def blocks(self) -> Generator[tuple[bytes, int], None, None]:
        self._stop.set()
        self._thread.join()
        while self._ready:
            yield self._ready.popleft()
        if self._fault:
            raise self._fault
        yield from self._rest

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._rest.close()


_begun: dict[tuple[Path, int], _HeadStart] = {}


def _blocks(path: Path, size: int) -> Generator[tuple[bytes, int], None, None]:
    """Each block, and how much of the file has been read."""
    with path.open("rb") as raw:
        start = raw.read(len(_BGZIP_END))
        if start[:4] == _BGZIP_END[:4] and start[12:14] == b"BC":
            raw.seek(-len(start), 2)
            if raw.read() != _BGZIP_END:
                raise InputError(f"{path} is truncated: bgzip's end marker is missing. Copy it again.")
        raw.seek(0)
        opener = next((value for magic, value in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        with opener(raw) if opener else raw as stream:
            rest = b""
            try:
                while data := stream.read(size):
                    if b"\0" in data:
                        raise InputError(
                            f"{path} is a binary file, a corrupt one, or text that is not UTF-8. "
                            "If a spreadsheet wrote it, save it as CSV UTF-8."
                        )
                    if len(data) < size:
                        rest += data
                    elif end := data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1:
                        yield rest + memoryview(data)[:end], raw.tell()
                        rest = data[end:]
                    else:
                        rest += data
                        if len(rest) >= LONGEST_LINE:
                            raise InputError(
                                f"{path} is no table: a line is over {LONGEST_LINE >> 20} MB long."
                            )
            except _BROKEN as error:
                raise InputError(f"{path} is truncated or corrupt ({error}). Copy it again.") from None
            if rest:
                yield rest, raw.tell()
