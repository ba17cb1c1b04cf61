"""How a text table is written: its separator, its decimal mark, and which line is the header."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mrjax.errors import InputError
from mrjax.gwas.io.cells import MISSING, NUMBER

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_LINES, _SAMPLE_BYTES, _SAMPLE_CELLS = 200, 1 << 20, 2000
_LONGEST_HEAD = 32 << 20
_VALUE = re.compile(NUMBER.replace(r"\.", "[.,]"))
_PADDING = re.compile(r"^ |  |\t| $")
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
    sample: tuple[list[str], ...]  # The fields of the first few rows.


@dataclass(frozen=True)
class _Candidate:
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
    return list(map(str.strip, fields))


def sniff(path: Path, raw: list[bytes], known: Callable[[str], bool], most_columns: int) -> Dialect:
    """Find the header in the first whole lines of a file. ``known`` tells the column names to expect."""
    lines = [line.decode("utf-8", "replace").removeprefix("\ufeff").rstrip("\r\n") for line in raw]
    filled = [i for i, line in enumerate(lines) if line.strip(' \t,;"') and not line.startswith("##")]
    if not filled:
        raise InputError(f"{path} holds no table: it is empty, or has only comments.")
    for line in (lines[i] for i in filled if len(lines[i]) > most_columns):
        if (
            max(*map(line.count, _SEPARATORS[:-1]), len(line.split(maxsplit=most_columns)) - 1)
            >= most_columns
        ):
            raise InputError(f"{path} has a line with more than {most_columns:,} fields, which is the limit.")
    headers: list[_Candidate] = []
    for separator in _SEPARATORS:
        preferred = {header.separator for header in headers}
        headers += _headers(lines, filled, separator, preferred, known)
    if headers:
        best = max(headers, key=lambda header: header.rank)
    else:
        first = next((i for i in filled if not lines[i].startswith("#")), filled[-1])
        best = _Candidate((), first, split(lines[first], "\t"), "\t")
    if re.search(r"[\x00-\x08\x0e-\x1f]", lines[best.line]):
        raise InputError(f"{path} is a binary file, not a table: its header has control characters.")
    if not any(map(known, best.names[:200])):
        for line in (lines[i] for i in filled if i < best.line):
            if sum(map(known, (names := split(line, best.separator))[:200])) >= 3:
                raise InputError(
                    f"The header of {path} has {len(names)} names, but its rows have {len(best.names)} "
                    f"fields: {line[:200]!r}"
                )
    body = [lines[i] for i in filled if i > best.line]
    cells = " ".join(" ".join(split(line, best.separator)[:50]) for line in body).split()[:_SAMPLE_CELLS]
    return Dialect(
        names=(best.names[0].lstrip("# "), *best.names[1:]),
        separator=best.separator,
        padded=best.separator == " " and any(map(_PADDING.search, body)),
        decimal=_decimal_mark(cells),
        preamble="\n".join(lines[: best.line]),
        start=sum(map(len, raw[: best.line + 1])),
        sample=tuple(split(line, best.separator)[: len(best.names)] for line in body[:20]),
    )


def _decimal_mark(cells: list[str]) -> str | None:
    """A spreadsheet that writes decimal commas leaves 1.5e-400 as it was, so exponents count for less."""
    cells = [cell for cell in set(cells) if "." in cell or "," in cell]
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
    lines: list[str], filled: list[int], separator: str, preferred: set[str], known: Callable[[str], bool]
) -> Iterator[_Candidate]:
    """The lines that could be the header under one separator. ``preferred`` ones also fit the rows."""
    if separator != " " and not any(separator in lines[i] for i in filled):
        return
    rows = {i: split(lines[i], separator) for i in filled}
    plain = [row for i, row in rows.items() if not lines[i].startswith("#")] or list(rows.values())
    sample = plain[len(plain) // 2 :]
    widths = Counter(len(row) for row in reversed(sample) if len(row) > 1)
    if 2 * widths.total() < len(sample):
        return
    width = widths.most_common(1)[0][0]
    open_ended = not any(row[-1] for row in sample if len(row) == width)
    has_numbers = not all(map(_has_no_numbers, sample))
    in_body, most_known = False, 1
    for i, row in rows.items():
        # Below the first row of numbers, only a line with more known names can be the header.
        if in_body and sum(map(known, row[:12])) <= most_known:
            continue
        if separator == " " and row[:1] == ["#"]:
            row = row[1:]
        names = row[:width] if not any(row[width:]) else row
        used = sum(map(bool, names))
        if len(names) == width - 1:  # A separator ends each row, or R wrote row names without a heading.
            names = [*names, ""] if open_ended else ["", *names]
        if len(names) != width or (used < 2 and (width > 2 or names[0])):
            continue
        commented, no_numbers = lines[i].startswith("#"), _has_no_numbers(names)
        # A row of data may have words such as "cases" among its numbers.
        is_data = sum(map(bool, map(_VALUE.fullmatch, names[:200]))) > max(2, width / 10)
        count = 0 if is_data else sum(map(known, names[:200]))
        rank = (
            count,
            not any(mark in lines[i] for mark in preferred),
            no_numbers,
            not commented,
            i + 1 in rows or not has_numbers,  # A title is often followed by a blank line.
            -_SEPARATORS.index(separator),
            used >= width - 1 - open_ended,
            -i,
        )
        yield _Candidate(rank, i, names, separator)
        in_body = in_body or (not no_numbers and not commented and used > min(max(2, width / 2), width - 1))
        most_known = max(most_known, count)


def _has_no_numbers(fields: list[str]) -> bool:
    return not any(_VALUE.fullmatch(field) or (field and field in MISSING) for field in fields[:200])
