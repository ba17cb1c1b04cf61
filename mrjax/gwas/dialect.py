"""How a text table is written: its separator, its decimal mark, and which line is the header."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mrjax.errors import InputError
from mrjax.gwas.cells import MISSING, NUMBER

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_LINES, _SAMPLE_BYTES, _SAMPLE_CELLS = 200, 1 << 20, 2000
_LONGEST_HEAD = 32 << 20
_VALUE = re.compile(NUMBER.replace(r"\.", "[.,]"))
# A mark followed by exactly three digits may separate thousands, so it is no evidence.
_FRACTION = r"[+-]?(0{0}\d+|\d{{4,}}{0}\d+|\d*{0}(\d{{1,2}}|\d{{4,}})|\d{0}\d+(?=[eE]))([eE][+-]?\d+)?"


@dataclass(frozen=True)
class Dialect:
    """What the first lines of a table say about the rest."""

    names: tuple[str, ...]
    separator: str
    padded: bool  # Runs of spaces or tabs separate the fields.
    decimal: str | None
    preamble: str  # The comments and titles above the header.
    start: int  # The offset of the first byte below the header.


@dataclass(frozen=True)
class _Header:
    rank: tuple[float, ...]
    line: int
    names: list[str]
    separator: str


def split(line: str, separator: str) -> list[str]:
    """The fields of one line. A space stands for any run of spaces and tabs."""
    if separator == " ":
        line = line.replace("\t", " ").strip()
    if '"' in line:
        try:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            fields = [line]
    else:
        fields = line.split(None if separator == " " else separator)
    return [field.strip() for field in fields]


def sniff(path: Path, raw: list[bytes], known: Callable[[str], bool]) -> Dialect:
    """Find the header in the first whole lines of a file. ``known`` tells the column names to expect."""
    lines = [line.decode("utf-8-sig", "replace").rstrip("\r\n") for line in raw]
    filled = [i for i, line in enumerate(lines) if line.strip(' \t,;"') and not line.startswith("##")]
    if not filled:
        raise InputError(f"{path} holds no table: it is empty, or has only comments.")
    headers = [header for sep in _SEPARATORS for header in _headers(lines, filled, sep, known)]
    if headers:
        best = max(headers, key=lambda header: header.rank)
    else:
        first = next((i for i in filled if not lines[i].startswith("#")), filled[-1])
        best = _Header((), first, split(lines[first], "\t"), "\t")
    if not any(map(known, best.names)):
        for line in (lines[i] for i in filled if i < best.line):
            if sum(map(known, names := split(line, best.separator))) >= 3:
                raise InputError(
                    f"The header of {path} has {len(names)} names, but its rows have {len(best.names)} "
                    f"fields: {line[:200]!r}"
                )
    body = [lines[i] for i in filled if i > best.line]
    cells = " ".join(" ".join(split(line, best.separator)[:50]) for line in body).split()[:_SAMPLE_CELLS]
    return Dialect(
        names=(best.names[0].lstrip("# "), *best.names[1:]),
        separator=best.separator,
        padded=best.separator == " " and any(re.search(r"^ |  |\t| $", line) for line in body),
        decimal=_decimal_mark(cells),
        preamble="\n".join(lines[: best.line]),
        start=sum(map(len, raw[: best.line + 1])),
    )


def _decimal_mark(cells: list[str]) -> str | None:
    """A spreadsheet that writes decimal commas leaves 1.5e-400 as it was, so exponents count for less."""
    for sample in ([cell for cell in cells if "e" not in cell.lower()], cells):
        marks = [
            mark for mark in ".," if any(map(re.compile(_FRACTION.format(rf"\{mark}")).fullmatch, sample))
        ]
        if marks:
            return "".join(marks)
    return None


def first_lines(blocks: Iterable[bytes]) -> list[bytes]:
    """Enough lines of a file, with their ends, to pass its comments and see what its rows are like."""
    lines: list[bytes] = []
    count = size = total = 0
    for block in blocks:
        for line in block.splitlines(keepends=True):
            lines.append(line)
            total += len(line) + 100
            if line.strip() and not line.startswith(b"#"):
                count, size = count + 1, size + len(line)
            if count >= _SAMPLE_LINES or (size > _SAMPLE_BYTES and count >= 6) or total > _LONGEST_HEAD:
                return lines
    return lines


def _headers(
    lines: list[str], filled: list[int], separator: str, known: Callable[[str], bool]
) -> Iterator[_Header]:
    """The lines that could be the header under one separator, each with its rank."""
    rows = {i: split(lines[i], separator) for i in filled}
    plain = [row for i, row in rows.items() if not lines[i].startswith("#")] or list(rows.values())
    sample = plain[len(plain) // 2 :]
    widths = Counter(len(row) for row in reversed(sample) if len(row) > 1)
    if 2 * widths.total() < len(sample):
        return
    width = widths.most_common(1)[0][0]
    open_ended = not any(row[-1] for row in sample if len(row) == width)
    for i, row in rows.items():
        if separator == " " and row[:1] == ["#"]:
            row = row[1:]
        names = row[:width] if not any(row[width:]) else row
        used = sum(map(bool, names))
        if len(names) == width - 1:  # A separator ends each row, or R wrote row names without a heading.
            names = [*names, ""] if open_ended else ["", *names]
        if len(names) != width or (used < 2 and (width > 2 or names[0])):
            continue
        commented = lines[i].startswith("#")
        wordy = not any(_VALUE.fullmatch(name) or (name and name in MISSING) for name in names[:200])
        rank = (
            sum(map(known, names[:200])),
            wordy,
            not commented,
            i + 1 in rows or i == filled[-1],  # A title is often followed by a blank line.
            -_SEPARATORS.index(separator),
            used >= width - 1 - open_ended,
            -i,
        )
        yield _Header(rank, i, names, separator)
        if not wordy and not commented and used > max(2, width / 2):
            return
