"""Between z-scores and two-sided p-values."""

from typing import Any

from scipy import special

Z95 = float(special.ndtri(0.975))


def p_of_z(z: Any) -> Any:
    """The two-sided p-value of a number or an array."""
    return 2 * special.ndtr(-abs(z))


def z_of_p(p: float) -> float:
    """The size of z that has this two-sided p-value."""
    return float(-special.ndtri(p / 2))
