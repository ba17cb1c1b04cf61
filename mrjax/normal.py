"""Between z-scores and two-sided p-values, and from those to false discovery rates."""

from typing import Any

import numpy as np
import scipy  # It loads scipy.special on first use.

Z95 = 1.959963984540054


def p_of_z(z: Any) -> Any:
    """The two-sided p-value of a number or an array."""
    return 2 * scipy.special.ndtr(-abs(z))


def z_of_p(p: float) -> float:
    """The size of z that has this two-sided p-value."""
    return float(-scipy.special.ndtri(p / 2))


def benjamini_hochberg(pvalue: np.ndarray) -> np.ndarray:
    """Written out because importing ``scipy.stats`` takes longer than a typical fit."""
    order, adjusted = np.argsort(pvalue)[::-1], np.empty_like(pvalue)
    adjusted[order] = np.minimum.accumulate(pvalue[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted
