"""Numbers as a reader sees them, in figures and in the report."""

import math

MISSING = "–"
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def number(value: float, digits: int | None = 3) -> str:
    """A number to so many significant ``digits``, or without trailing zeros if that is None."""
    if math.isnan(value):
        return MISSING
    text = f"{value:g}" if digits is None or value == 0 else f"{value:#.{digits}g}"
    leading, _, power = text.partition("e")
    leading = leading.removesuffix(".").replace("-", "−").replace("inf", "∞")
    return f"{leading}\u00a0×\u00a010{str(int(power)).translate(_RAISED)}" if power else leading


def pvalue(value: float) -> str:
    """A p-value. One that underflowed is not shown as 0."""
    return "< 10⁻³⁰⁰" if value < 1e-300 else number(value, 2)


def p_equals(value: float) -> str:
    """A p-value inside a sentence."""
    if math.isnan(value):
        return "no p-value"
    return f"p = {pvalue(value)}".replace("= <", "<").replace(" ", "\u00a0")


def estimate(value: float, low: float, high: float, interval: str = "") -> str:
    """An estimate, then its ``interval`` in brackets, with enough digits to tell the ends apart."""
    if math.isnan(value):
        return MISSING
    if math.isnan(low) or math.isnan(high):
        return f"{number(value)} (no interval)"
    relative = abs(value) / (high - low) if high > low else 0
    digits = min(2 + math.ceil(math.log10(relative)), 8) if 10 < relative < math.inf else 3
    ends = f"{interval} {number(low, digits)} to {number(high, digits)}"
    return f"{number(value, digits)} ({ends.lstrip()})"


def odds_ratio(value: float, low: float, high: float, interval: str = "") -> str:
    """``estimate`` to two decimals, as journals print odds ratios, or to more if the interval is narrow."""
    if not 0.05 <= low < high < 100:
        return estimate(value, low, high, interval)
    decimals = min(max(2, math.ceil(-math.log10((high - low) / 4))), 8)
    ends = f"{interval} {low:.{decimals}f} to {high:.{decimals}f}"
    return f"{value:.{decimals}f} ({ends.lstrip()})"


def percent(share: float) -> str:
    """A share, to two significant digits."""
    return f"{share:.0%}" if share >= 0.1 else f"{number(100 * share, 2)}%"
