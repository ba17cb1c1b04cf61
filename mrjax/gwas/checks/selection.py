"""Variants chosen by their own results: an outcome cut to its hits, or a selection GWAS that is a copy."""

import numpy as np

from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.io.cells import Floats, Mask
from mrjax.normal import p_of_z

# An exposure's variants beyond this |z| may be instruments.
HIT_Z = 3.0


def lacks_small_z(z: Floats) -> bool:
    """Whether a study has next to none of the weak associations that most of any genome shows."""
    size = np.abs(z)
    return bool((len(z) >= 200 and np.mean(size < 0.5) < 0.01) or (len(z) >= 5 and size.min() > 1.6))


def check_truncation(audit: Audit, name: str, z: Floats, is_hit: Mask, hits: float, file_rows: float) -> None:
    """Refuse an outcome that was cut to its significant variants.

    Parameters
    ----------
    z, is_hit
        For each of the outcome's variants: its z-score, and whether it is one of the exposure's hits.
    hits, file_rows
        How many hits the exposure has, and how many rows the outcome's file.
    """
    size = np.abs(z)
    if not lacks_small_z(size):
        return audit.record("truncation", name, f"{np.mean(size < 0.5):.0%} of its variants have |z| < 0.5.")
    # An outcome that was looked up at the instruments alone has no small z either, if the effect is strong.
    if is_hit.mean() > 0.9:
        found = is_hit.sum() / hits
        edge, beyond = np.histogram(size - size.min(), [0, 0.5, 1])[0]
        piled_up = edge >= max(5, 0.1 * len(size), 0.6 * beyond)
        other_hits = file_rows > 3 * len(size) and found < 0.5
        if found > 0.95 or not (piled_up or other_hits):
            detail = "It has no small z, but only the exposure's hits, with no sign of a cut-off."
            return audit.record("truncation", name, detail, "noted")
    return audit.fail(
        "truncation",
        name,
        f"There is almost no variant with p above {p_of_z(np.quantile(size, 0.005)):.2g} in {name}, as "
        "if the outcome was cut to its top hits. Keeping only the instruments that are associated with "
        "the outcome biases every method away from zero.",
        "Use the outcome's complete file.",
    )


def is_copy(z: Floats, other: Floats) -> bool:
    """Whether two studies' z-scores have the same sizes, apart from rounding and genomic control."""
    size, other_size = np.abs(z), np.abs(other)
    if not (size @ other_size) > 0:
        return False
    if len(size) < 8:
        return np.allclose(size, other_size, rtol=1e-3)
    # Two samples of different people leave a residual of about 1.
    residual = size - other_size * (size @ other_size) / (other_size @ other_size)
    return bool(np.mean(residual**2) < 0.04)
