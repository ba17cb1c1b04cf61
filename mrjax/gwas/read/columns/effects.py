"""Effect, standard error, z and p, each from whichever of the others a file gives."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy  # It loads scipy.special on first use, and files of z-scores never need that.

from mrjax.gwas.io.cells import Floats
from mrjax.normal import Z95


class Statistics(NamedTuple):
    """One association per row. A file of z-scores has no ``beta`` or ``se``."""

    beta: Floats
    se: Floats
    z: Floats


def mlog10p_from_z(z: Floats) -> Floats:
    """-log10 of the two-sided p-value, finite however large z is."""
    return np.abs(scipy.special.log_ndtr(-np.abs(z)) + np.log(2)) / np.log(10)


def completed_mlog10p(mlog10p: Floats, z: Floats) -> Floats:
    """-log10 p, from z where it is missing."""
    lacking = np.isnan(mlog10p)
    if lacking.any():
        mlog10p = mlog10p.copy()
        mlog10p[lacking] = mlog10p_from_z(z[lacking])
    return mlog10p


def z_from_mlog10p(mlog10p: Floats | float) -> Floats:
    """The size of z that has this two-sided p-value."""
    return np.abs(scipy.special.ndtri_exp(-mlog10p * np.log(10) - np.log(2)))


def statistics(given: Mapping[str, Floats], rows: int) -> Statistics:
    """Complete each row from beta, odds_ratio, hazard_ratio, se, z, ci_low, ci_high and mlog10p.

    A standard error beside a ratio is that of its logarithm. Limits are 95% limits.
    """
    unknown = np.full(rows, np.nan)
    beta, se, z = (given.get(name, unknown) for name in ("beta", "se", "z"))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for ratio in ("odds_ratio", "hazard_ratio"):
            if ratio in given:
                beta = filled(beta, _log_ratio(given[ratio], z * se))
        if "z" in given:
            beta = filled(beta, z * se)
            se = filled(se, np.abs(beta / z))
        if "ci_low" in given and "ci_high" in given:
            low, high = given["ci_low"], given["ci_high"]
            # The limits are those of the ratio if they lie evenly about beta only once logged.
            logged = np.abs(np.log(low * high) / 2 - beta) < np.abs((low + high) / 2 - beta)
            width = np.where(logged & (low > 0), np.log(high / low), high - low)
            se = filled(se, np.abs(width) / (2 * Z95))
        lacking = np.isnan(se) & ~np.isnan(beta)
        if "mlog10p" in given and lacking.any():
            size = z_from_mlog10p(given["mlog10p"][lacking])
            se = se.copy()
            se[lacking] = np.where(np.isfinite(size) & (size > 0), np.abs(beta[lacking]) / size, np.nan)
        return Statistics(beta, se, np.where(np.isnan(beta), z, beta / se))


def _log_ratio(ratio: Floats, implied: Floats) -> Floats:
    """A ratio such as 1.022 has two useful digits. z times se has more, and is used if it rounds to it."""
    places = np.where(ratio < 1, 1e4, 1e3)
    rounded = np.rint(np.exp(implied) * places) / places == ratio
    return np.where(rounded, implied, np.log(ratio))


def filled(values: Floats, fallback: Floats | float) -> Floats:
    """``values``, with ``fallback`` where they are missing."""
    return np.where(np.isnan(values), fallback, values)


def even_sample(values: Floats) -> Floats:
    """At most 10,000 evenly spaced values, from among those that are known."""
    known = values[~np.isnan(values)] if np.isnan(values).any() else values
    return known[:: len(known) // 10_000 + 1]


def typical(values: Floats) -> float:
    """The median of an even sample, or NaN if no value is known."""
    sample = even_sample(values)
    return float(np.median(sample)) if len(sample) else np.nan


def last_decimal(values: Floats) -> float:
    """The unit that a column was rounded to, such as 0.001, or 0 if it has more than ten decimals."""
    sample = even_sample(values)
    sample = sample[np.abs(sample) < 1e4]
    for decimals in range(11 * bool(len(sample))):
        if np.abs(sample - sample.round(decimals)).max() < 1e-13:
            return 10.0**-decimals
    return 0.0
