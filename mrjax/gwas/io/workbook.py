"""The table in a workbook as plain text, without what journals put around and into it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mrjax.columns import label_key
from mrjax.errors import InputError
from mrjax.gwas.io.cells import NUMBER
from mrjax.gwas.options import TraitNotChosen

Known = Callable[[str], bool]
Grid = list[list[str]]

MAX_BYTES = 100 << 20
_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_REMEDY = "Unzip it, or save it as CSV."
_HEAD_ROWS, _HEADER_ROWS = 40, 3
# An ID, an allele, an effect and its error.
_TABLE_NAMES = 4
_NUMBER = re.compile(NUMBER)
_FOOTNOTE_MARK = re.compile(rf"(rs\d+)\s?(?:[a-z]|[*†‡§¶#^ᵃ-ᵛᶜᶠ,]+)|([−-]?{NUMBER})\s?[*†‡§¶#^ᵃ-ᵛᶜᶠ]+")
_POWER = re.compile(r"(<?[\d.]+) ?[×x] ?10\^?\(?[−–⁻-] ?([\d⁰¹²³⁴-⁹]+)\)?\W*")
_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")
_VALUE = r"([−-]?[\d.]+(?:[eE][+-]?\d+)?)"
# Headings of two or three columns in one: the heading, the new names, and the cells.
_COMBINED = [
    (r"(?i)(.+?) ?[(\[](s\.?e\.?m?\.?)[)\]]", (r"\1", "se"), rf"{_VALUE} ?[(\[]{_VALUE}[)\]]"),
    (
        r"(?i)(.+?) ?[(\[]95 ?% ?CI[)\]]",
        (r"\1", "ci_low", "ci_high"),
        rf"{_VALUE} ?[(\[]{_VALUE} ?(?:[–,;-]|to) ?{_VALUE}[)\]]",
    ),
    (r"(?i)95 ?% ?CI", ("ci_low", "ci_high"), rf"[(\[]?{_VALUE} ?(?:[–,;-]|to) ?{_VALUE}[)\]]?"),
    (
        r"(?i)(alleles? ?\(?)?(EA|effect( allele)?) ?/ ?(N?[EO]A|other|non-?effect)( alleles?)?\)?",
        ("effect_allele", "other_allele"),
        r"(\w+) ?/ ?(\w+)",
    ),
]
_KIND_OF_LOCI = re.compile(r"(?i)loci|locus|novel|known|previous|signal|chr|\bnew\b|variants|snps|continued")


class SheetText(NamedTuple):
    """A table as tab-separated text. ``chose_trait`` says that the trait named its sheet or its columns."""

    content: bytes
    chose_trait: bool


class _Sheet(NamedTuple):
    """A sheet's cells, and the rows from ``top`` to before ``bottom`` that hold its header."""

    cells: Grid
    top: int
    bottom: int
    known_names: int


def is_workbook(path: Path) -> bool:
    """Whether a file starts as those of Excel and LibreOffice do."""
    with path.open("rb") as file:
        return file.read(4) in _MAGIC


def sheet_text(path: Path, known: Known, sheet: str | None = None, trait: str | None = None) -> SheetText:
    """The table in a workbook's ``sheet``, or in the only sheet that has one with ``known`` column names.

    A ``trait`` may name the sheet, or one of several groups of columns under a header of two rows.
    """
    sheets = _read_sheets(path, known, sheet, trait)
    best = max((found.known_names for found in sheets.values()), default=0)
    names = [name for name, found in sheets.items() if found.known_names >= min(best, _TABLE_NAMES)]
    if not names:
        raise InputError(
            f"{path} holds no table: {f'its sheet {sheet} is' if sheet else 'its sheets are'} empty."
        )
    if len(names) > 1:
        raise InputError(
            f"{path} has a table in several sheets: {', '.join(names)}. Choose one with sheet={names[0]!r} "
            "(--sheet, --exposure-sheet or --outcome-sheet; in a manifest, the column sheet), or save it "
            "as a file of its own."
        )
    cells, top, bottom, _ = sheets[names[0]]
    header, groups = _column_names(cells[top:bottom], known, trait)
    chose_group = bool(trait) and label_key(trait) in map(label_key, groups)
    if len(groups) > 1 and not chose_group and known("trait"):
        raise TraitNotChosen(path, groups, trait)
    header, body = _without_notes(header, cells[bottom:])
    header, body = _split_combined(header, body, known)
    return SheetText(_joined([header, *body]), chose_group or label_key(trait) == label_key(names[0]))


def has_combined_columns(header: Sequence[str]) -> bool:
    """Whether a heading stands for several columns, as do beta (SE) and EA/OA."""
    return any(re.fullmatch(heading, name) for name in header for heading, _, _ in _COMBINED)


def with_columns_split(header: Sequence[str], rows: Grid, known: Known) -> bytes:
    """A journal's table that was saved as text, as ``sheet_text`` would give it. Empty if nothing splits."""
    names = [_plain_name(name, header, known) for name in header]
    if any(len(row) != len(names) and sum(map(bool, row)) > 1 for row in rows):
        return b""
    body = [[*map(_text, row), *[""] * len(names)][: len(names)] for row in rows if any(row[: len(names)])]
    names, body = _without_notes(names, body)
    parts, body = _split_combined(names, body, known)
    return _joined([parts, *body]) if parts != names else b""


def _joined(rows: Grid) -> bytes:
    return "".join("\t".join(row) + "\n" for row in rows).encode()


def _read_sheets(path: Path, known: Known, sheet: str | None, trait: str | None) -> dict[str, _Sheet]:
    """The sheet that was asked for, or else all visible ones that have rows."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is a zip archive, or a workbook of over {MAX_BYTES >> 20} MB. {_REMEDY}")
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            listed = [item for item in book.sheets_metadata if item.typ == SheetTypeEnum.WorkSheet]
            names = [item.name for item in listed if label_key(item.name) == label_key(sheet or trait or "")]
            if sheet and not names:
                raise InputError(
                    f"{path} has no sheet {sheet}. It has: {', '.join(item.name for item in listed)}."
                )
            names = names or [item.name for item in listed if item.visible == SheetVisibleEnum.Visible]
            grids = {name: _cells(_load(book, name)) for name in names}
    except CalamineError as error:
        raise InputError(
            f"{path} is a zip archive, or a workbook that is damaged or locked ({error}). {_REMEDY}"
        ) from None
    return {name: _with_header(cells, known) for name, cells in grids.items() if len(cells) > 1}


def _load(book: Any, name: str) -> Any:
    from python_calamine import MergedCellsNotSupported

    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # LibreOffice's format, whose merged cells then read as blank ones.
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _cells(sheet: Any) -> Grid:
    """The rows that are not blank, as text. A merged cell's text stands in each of its rows."""
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)] if sheet.height else []
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if top < len(rows) and left == right < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    used = [index for index, column in enumerate(zip(*rows, strict=True)) if any(column)]
    return [[row[index] for index in used] for row in rows if any(row)]


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else repr(cell)
    text = " ".join(str(cell).replace('"', "").split())
    if marked := _FOOTNOTE_MARK.fullmatch(text):
        return marked[1] or marked[2]
    if power := _POWER.fullmatch(text):
        return f"{power[1]}e-{power[2].translate(_DIGITS)}"
    return "NA" if text in ("–", "—") else text


def _with_header(cells: Grid, known: Known) -> _Sheet:
    """The header is the run of rows with the most known names, or else the first row that is no title."""
    width = len(cells[0])
    first = next((i for i, row in enumerate(cells) if 2 * sum(map(bool, row)) > min(width, 4)), 0)
    best = _Sheet(cells, first, first + 1, sum(map(known, cells[first][:200])))
    for bottom in range(1, min(len(cells), _HEAD_ROWS)):
        for top in range(bottom - 1, max(bottom - _HEADER_ROWS, 0) - 1, -1):
            row = cells[top][:200]
            if any(map(_NUMBER.fullmatch, row)) or (width > 1 and not any(row[1:])):
                break
            names = _column_names([row[:200] for row in cells[top:bottom]], known, None, count_groups=True)[0]
            if (count := sum(map(known, names))) > best.known_names:
                best = _Sheet(cells, top, bottom, count)
    # A row of groups adds no known name if those below it are known, but it may tell repeated ones apart.
    names, above = [name for name in cells[best.top] if name], cells[best.top - 1]
    if best.top and len(set(names)) < len(names) and any(above[1:]):
        return best._replace(top=best.top - 1)
    return best


def _column_names(
    rows: Grid, known: Known, trait: str | None, *, count_groups: bool = False
) -> tuple[list[str], list[str]]:
    """One name for each column of a header, and the groups that repeat each other's known names.

    Those groups' columns are named with the group, except for that of ``trait``, or if we ``count_groups``.
    """
    names, rivals = [_plain_name(name, rows[-1], known) for name in rows[-1]], list[str]()
    for upper in rows[-2::-1]:
        groups, group = [], ""
        for above, name in zip(upper, names, strict=True):
            group = above or (group if name else "")
            # A heading with nothing below it, or merged downwards, is one column's own.
            groups.append(group if name and name != _plain_name(above, upper, known) else "")
            group = groups[-1]
        names = [name or _plain_name(above, upper, known) for above, name in zip(upper, names, strict=True)]
        joined = [
            next(filter(known, (f"{group} {name}", f"{name} {group}")), name) if group else name
            for group, name in zip(groups, names, strict=True)
        ]
        repeats = Counter(joined)
        clashing = dict.fromkeys(
            group for group, name in zip(groups, joined, strict=True) if group and repeats[name] > 1
        )
        rivals += [
            group
            for group in clashing
            if any(own == group and known(name) for own, name in zip(groups, joined, strict=True))
        ]
        apart = (
            set() if count_groups else {group for group in clashing if label_key(group) != label_key(trait)}
        )
        names = [
            f"{group} {name}" if group in apart else name for group, name in zip(groups, joined, strict=True)
        ]
    return names, rivals


def _plain_name(name: str, others: Sequence[str], known: Known) -> str:
    """A heading without its unit or footnote mark, if it is known only then and no other column has it."""
    name = name.replace("β", "beta")
    bare = re.sub(r"\s*\((?!(?i:s\.?e|95)).*\)$|[ᵃ-ᵛᶜᶠ]+$", "", name)
    unique = sum(other.startswith(bare) for other in others) <= 1
    return bare if bare != name and not known(name) and known(bare) and unique else name


def _without_notes(header: list[str], rows: Grid) -> tuple[list[str], Grid]:
    """Leave out footnotes and the headings of sections. Headings that may be traits become a column."""
    if sum(map(bool, header)) < _TABLE_NAMES:
        return header, rows
    numeric = [i for i, row in enumerate(rows) if any(map(_NUMBER.fullmatch, row))]
    if not numeric:
        return header, rows
    body, sections, section = [], [], ""
    for i, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        is_variant = any(re.fullmatch(r"rs\d+", cell) for cell in filled)
        if is_variant or len(filled) > (1 if i <= numeric[-1] else 2):
            body.append(row)
            sections.append(section)
        else:
            section = filled[0]
    named = set(sections) - {""}
    has_traits = any(label_key(name) in ("trait", "phenotype", "exposure", "outcome") for name in header)
    if len(named) > 1 and not has_traits and not all(map(_KIND_OF_LOCI.search, named)):
        return [*header, "trait"], [[*row, section] for row, section in zip(body, sections, strict=True)]
    return header, body


def _split_combined(header: list[str], rows: Grid, known: Known) -> tuple[list[str], Grid]:
    """Give each part of a column such as OR (95% CI), beta (SE) or EA/OA a column of its own."""
    for index in reversed(range(len(header))):
        for heading, parts, cell in _COMBINED:
            if not (named := re.fullmatch(heading, header[index])):
                continue
            names, found = list(map(named.expand, parts)), [re.fullmatch(cell, row[index]) for row in rows]
            if all(map(known, names)) and any(found):
                header = [*header[:index], *names, *header[index + 1 :]]
                for row, match in zip(rows, found, strict=True):
                    row[index : index + 1] = (
                        match.groups() if match else [row[index]] + [""] * (len(names) - 1)
                    )
                break
    return header, rows
