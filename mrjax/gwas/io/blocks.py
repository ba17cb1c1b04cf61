"""A text table of any size, compressed or not, as a stream of Arrow batches of text cells."""

import bz2
import lzma
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from isal import igzip, igzip_lib
from pyarrow import csv

from mrjax.errors import InputError
from mrjax.gwas.io.cells import MISSING
from mrjax.gwas.io.dialect import first_lines, sniff, split
from mrjax.gwas.io.workbook import is_workbook, sheet_text
from mrjax.runtime.files import StrPath
from mrjax.runtime.threads import prefetch_map

BLOCK_BYTES, _HEAD_BYTES = 2 << 20, 1 << 16
BYTES_PER_COLUMN = 2000  # Each column costs something in each block, so a wide table gets large ones.
LONGEST_LINE = 16 << 20
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": igzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda raw: pa.input_stream(raw, compression="zstd"),
}
_BROKEN: tuple[Any, ...] = (EOFError, OSError, igzip_lib.IsalError, lzma.LZMAError)
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def existing(path: StrPath) -> Path:
    """The path of a file that is there to be read."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"{file} is not a regular file." if file.exists() else f"There is no file {file}.")
    return file


class TextTable:
    """A table in a text file or a workbook. ``known`` tells the column names that help to find its header.

    ``sheet`` and ``trait`` are as for ``sheet_text``, and so is ``chose_trait``.
    """

    def __init__(
        self,
        path: Path,
        known: Callable[[str], bool],
        most_columns: int,
        sheet: str | None = None,
        trait: str | None = None,
    ) -> None:
        self.path, self._content, self.chose_trait = path, b"", False
        if is_workbook(path):
            self._content, self.chose_trait = sheet_text(path, known, sheet, trait)
        elif sheet:
            raise InputError(f"{path} is not a workbook, so it has no sheet {sheet}.")
        with closing(self._blocks(_HEAD_BYTES, lambda _: None)) as blocks:
            self.dialect = sniff(path, first_lines(blocks), known, most_columns)

    def _blocks(self, size: int, advance: Callable[[float], None]) -> Generator[bytes, None, None]:
        yield from [self._content] if self._content else _blocks(self.path, size, advance)

    def batches(
        self, columns: Sequence[int], advance: Callable[[float], None] = lambda _: None
    ) -> Iterator[list[pa.Array]]:
        """The cells of some columns, a few megabytes at a time. ``advance`` is told the bytes read."""
        size = min(max(BLOCK_BYTES, BYTES_PER_COLUMN * len(self.dialect.names)), 256 << 20)
        with closing(self._blocks(size, advance)) as blocks:
            for table in prefetch_map(partial(self._table, columns), _without(self.dialect.start, blocks)):
                if table.num_rows:
                    yield [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _table(self, columns: Sequence[int], block: bytes) -> pa.Table:
        if self.dialect.padded:
            block = _squeezed(block)
        with suppress(pa.ArrowInvalid):
            return self._parse(block, columns)
        try:
            return self._parse(self._mended(block), columns)
        except pa.ArrowInvalid as error:
            raise InputError(f"{self.path} cannot be read as UTF-8 text: {error}") from None

    def _parse(self, block: bytes, columns: Sequence[int]) -> pa.Table:
        names = [str(i) for i in range(len(self.dialect.names))]
        wanted, quoted = [names[i] for i in columns], b'"' in block
        # Arrow's threads must own their bytes: one that frees Python's while Python exits will abort.
        buffer = pa.allocate_buffer(len(block) + 1)
        view = np.frombuffer(buffer, dtype=np.uint8)
        view[:-1], view[-1] = np.frombuffer(block, dtype=np.uint8), ord("\n")
        table = csv.read_csv(
            pa.BufferReader(buffer),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 2),
            csv.ParseOptions(delimiter=self.dialect.separator, quote_char=quoted and '"'),
            csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                null_values=MISSING,
                strings_can_be_null=True,
                check_utf8=not block.isascii(),
            ),
        )
        if quoted and np.count_nonzero(view == ord('"')) % 2:
            lines = [line for line in block.splitlines() if line]
            if table.num_rows < len(lines):
                line = next(line for line in lines if line.count(b'"') % 2)
                raise InputError(f"{self.path} has a quotation mark that is never closed: {_shown(line)}")
        return table

    def _mended(self, block: bytes) -> bytes:
        """Leave out comments and blank lines, and square up the rows whose meaning is plain."""
        separator, width = self.dialect.separator, len(self.dialect.names)
        mark = separator.encode()
        lines = block.splitlines()
        cut_short = not block.endswith((b"\n", b"\r"))
        for i, line in enumerate(lines):
            if line.count(mark) == width - 1 and b'"' not in line:
                continue
            text = line.decode("utf-8-sig", "replace")
            fields = split(text, separator)
            used = sum(map(bool, fields))
            at_break = cut_short and i == len(lines) - 1
            if not used or (text.startswith(("#", "```")) and len(fields) != width):
                lines[i] = b""
            elif (len(fields) >= width and not any(fields[width:])) or (used == 1 and not at_break):
                cells = (fields + [""] * width)[:width]
                lines[i] = separator.join('"' + cell.replace('"', '""') + '"' for cell in cells).encode()
            elif [name for name in fields if name] == [name for name in self.dialect.names if name]:
                lines[i] = b""
            else:
                fault = "is truncated: its last line" if at_break else "has a line that"
                raise InputError(
                    f"{self.path} {fault} has {len(fields)} fields, where the table has {width}: "
                    f"{_shown(line)}"
                )
        return b"\n".join(lines)


def text_blocks(path: Path) -> Iterator[bytes]:
    """A file that is not one table, decompressed, in blocks of whole lines."""
    return _blocks(path, BLOCK_BYTES, lambda _: None)


def _blocks(path: Path, size: int, advance: Callable[[float], None]) -> Generator[bytes, None, None]:
    """The decompressed bytes of a file, cut at line ends."""
    with path.open("rb") as raw:
        start = raw.read(len(_BGZIP_END))
        if start[:4] == _BGZIP_END[:4] and start[12:14] == b"BC":
            raw.seek(-len(start), 2)
            if raw.read() != _BGZIP_END:
                raise InputError(f"{path} is truncated: bgzip's end marker is missing. Copy it again.")
        raw.seek(0)
        opener = next((value for magic, value in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        with opener(raw) if opener else raw as stream:
            rest, done = b"", 0
            try:
                while data := stream.read(size):
                    if b"\0" in data:
                        raise InputError(
                            f"{path} is a binary file, a corrupt one, or text that is not UTF-8. "
                            "If a spreadsheet wrote it, save it as CSV UTF-8."
                        )
                    advance(raw.tell() - done)
                    done = raw.tell()
                    if len(data) < size:
                        rest += data
                    elif end := data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1:
                        yield rest + memoryview(data)[:end]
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
                yield rest


def _without(count: int, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Some blocks, less their first ``count`` bytes."""
    for block in blocks:
        yield block[count:]
        count = max(count - len(block), 0)


def _squeezed(block: bytes) -> bytes:
    """Aligned columns with one space between fields and none at the ends of lines."""
    text = np.frombuffer(block.replace(b"\t", b" "), dtype=np.uint8)
    keep = text != ord(" ")
    keep[:-1] |= text[1:] > ord(" ")
    text = text[keep]
    keep = text != ord(" ")
    keep[1:] |= text[:-1] > ord(" ")
    return (text if keep.all() else text[keep]).tobytes()


def _shown(line: bytes) -> str:
    return repr(line[:120].decode("utf-8", "replace"))
