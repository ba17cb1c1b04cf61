"""Between z-scores and two-sided p-values."""

from typing import Any

import scipy  # It loads scipy.special on first use.

Z95 = 1.959963984540054


def p_of_z(z: Any) -> Any:
    """The two-sided p-value of a number or an array."""
    return 2 * scipy.special.ndtr(-abs(z))


def z_of_p(p: float) -> float:
    """The size of z that has this two-sided p-value."""
    return float(-scipy.special.ndtri(p / 2))
