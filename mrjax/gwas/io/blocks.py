"""A text table of any size, compressed or not, as a stream of Arrow batches of text cells."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from mrjax.errors import InputError
from mrjax.gwas.io.cells import MISSING
from mrjax.gwas.io.compressed import BLOCK_BYTES, text_blocks
from mrjax.gwas.io.dialect import first_lines, sniff, split
from mrjax.gwas.io.workbook import has_combined_columns, is_workbook, sheet_text, with_columns_split
from mrjax.runtime.files import StrPath
from mrjax.runtime.threads import prefetch_map

_HEAD_BYTES = 1 << 16
BYTES_PER_COLUMN = 2000  # Each column costs something in each block, so a wide table gets large ones.
# Longer text is a program's output, and is streamed as it stands.
_JOURNAL_BYTES = 5 << 20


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
        is_short_text = not self._content and path.stat().st_size <= _JOURNAL_BYTES
        if is_short_text and has_combined_columns(self.dialect.names):
            text = b"".join(self._blocks(_HEAD_BYTES, lambda _: None))[self.dialect.start :]
            rows = [
                split(line, self.dialect.separator) for line in text.decode(errors="replace").splitlines()
            ]
            if content := with_columns_split(self.dialect.names, rows, known):
                dialect = sniff(path, first_lines(iter([content])), known, most_columns)
                self._content, self.dialect = content, replace(dialect, preamble=self.dialect.preamble)

    def _blocks(self, size: int, advance: Callable[[float], None]) -> Generator[bytes, None, None]:
        yield from [self._content] if self._content else text_blocks(self.path, size, advance)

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
