"""Cells of text as numbers, however R, a spreadsheet or a GWAS tool printed them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.int64]

MISSING = ("", ".", "NA", "na", "N/A", "n/a", "#NA", "#N/A", "NaN", "nan", "-nan", "NULL", "null", "<NA>")
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
NO_TEXT = pa.scalar(None, pa.string())
_NO_NUMBER = r"(?i)^(|[.?-]|n\.?/?a\.?|#n/?a|[+-]?nan|null|none|#(value|num|ref|div/0)!|#name\?)$"


class Parsed(NamedTuple):
    """Values, with NaN for what is missing or unreadable, and which cells were unreadable."""

    values: Floats
    unreadable: Mask


def mask(flags: pa.Array) -> Mask:
    """Arrow's booleans as NumPy's, with missing as false."""
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def has_byte(text: pa.Array, characters: bytes) -> bool:
    """Whether any cell may have one of these characters: a quick test that spares a slow pass."""
    data = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    return data.min(initial=255) <= max(characters) and any(
        (data == character).any() for character in characters
    )


def trimmed(cells: pa.Array) -> pa.Array:
    """Cells as text without padding. What is then a sign for "missing" is null."""
    text = cells.cast(pa.string())
    if not has_byte(text, b' \t"'):
        return text
    tight = pc.ascii_trim(text, ' \t"')
    return pc.if_else(pc.is_in(tight, pa.array(MISSING)), NO_TEXT, tight)


def parse(cells: pa.Array, decimal: str | None) -> Parsed:
    """Read cells as numbers. ``decimal`` is the file's decimal mark, both if it mixes them, or None."""
    if decimal in (".", None):
        try:
            return Parsed(_floats(cells), np.zeros(len(cells), dtype=bool))
        except pa.ArrowInvalid:
            pass
    text = plain_numbers(cells, decimal)
    readable = pc.match_substring_regex(text, rf"^({NUMBER}|[+-]?(?i:inf|infinity))$")
    unreadable = mask(pc.invert(readable)).copy()
    unreadable[unreadable] = ~mask(pc.match_substring_regex(text.filter(unreadable), _NO_NUMBER))
    return Parsed(_floats(pc.if_else(readable, text, NO_TEXT)), unreadable)


def plain_numbers(cells: pa.Array, decimal: str | None) -> pa.Array:
    """Numbers respelled with an ASCII minus, a decimal point and no marks between thousands."""
    text = cells.cast(pa.string())
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    text = pc.ascii_trim(text, ' \t"')
    if decimal in (".", ","):
        mark = "[, ']" if decimal == "." else "[. ']"
        grouped = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}({mark}\d{{3}})+(\{decimal}\d*)?$")
        if grouped.true_count:
            text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
    elif decimal:  # 1,234 and 1.234 could each be two numbers, so they are left unreadable.
        text = pc.replace_substring_regex(text, r"^([+-]?[1-9]\d{0,2}[.,]\d{3})$", r"\1?")
    return text if decimal in (".", None) else pc.replace_substring(text, ",", ".")


def minus_log10(cells: pa.Array, pvalues: Floats, decimal: str | None) -> Floats:
    """-log10 of p-values, taken from their digits where they are too small for a float."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logged = 0.0 - np.log10(pvalues)
        tiny = np.flatnonzero(logged > 300)
        if len(tiny) and pa.types.is_string(cells.type):
            text = plain_numbers(cells.take(tiny), decimal)
            parts = pc.extract_regex(text, r"^(?P<digits>[\d.]+)[eE](?P<power>-\d+)$")
            digits, power = map(_floats, parts.flatten())
            logged[tiny] = np.where(np.isnan(power), logged[tiny], -np.log10(digits) - power)
    return logged


def part(lists: pa.ListArray, index: int | Rows) -> pa.Array:
    """Item ``index`` of each list, or null where there is none."""
    offsets = lists.offsets.to_numpy()
    at = offsets[:-1] + index
    return lists.values.take(pa.array(at, mask=(at >= offsets[1:]) | (at < offsets[:-1])))


def _floats(cells: pa.Array) -> Floats:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
