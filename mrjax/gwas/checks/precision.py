"""A study's sample size against its standard errors, and its z-scores against its p-values.

With allele frequency f, se² · 2f(1 − f) · n is about the variance of the trait in the units of beta: 1 for a
trait in SDs, 1 / (P(1 − P)) for log odds with a share P of cases, and P(1 − P) for a 0/1 trait.
"""

import math

import numpy as np

from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.io.cells import Floats
from mrjax.gwas.read.columns.effects import z_from_mlog10p
from mrjax.gwas.study import Gwas

N_REMEDY = (
    "Give the right n: with `mrjax format --n` or read_gwas(n=) if the file has its own, and otherwise with "
    "--exposure-n, --outcome-n, n= or a manifest's column n."
)

# Genomic control, covariates and mixed models each move the variance by less than this factor.
_TOLERANCE = 3
# Mean χ² − 1 is about n · h² over this number of independent segments of the human genome.
_SEGMENTS = 50_000
_SUSPECT_H2 = 0.45  # Common variants explain this much of very few traits.
# Near one half, an error in the frequency barely changes 2f(1 − f).
_COMMON = 0.35
_MIN_VARIANTS = 100


def trait_variance(se: Floats, n: Floats, maf: Floats) -> float:
    """The variance of the trait that the standard errors imply, or NaN if they imply none."""
    scaled = se.astype(float) ** 2 * n
    if len(known := (scaled * 2 * maf * (1 - maf))[np.isfinite(scaled * maf)]):
        return float(np.median(known))
    # Without frequencies, the most precise variants are taken to have one near a half.
    known = scaled[np.isfinite(scaled)]
    return float(np.quantile(known, 0.1) / 2) if len(known) >= _MIN_VARIANTS else math.nan


def full_precision(audit: Audit, name: str, beta: Floats, se: Floats, n: Floats, maf: Floats) -> float | None:
    """se² · f(1 − f) at the full n, if a study states one n for all but its errors show that n varies.

    The stated n is taken as that of the most precise variants. Returns None if n can stand as it is.
    """
    variances = se**2 * maf * (1 - maf)
    # An error that was worked out from a small beta has few digits.
    usable = np.isfinite(variances * n) & (np.abs(beta) > se) & (maf > 0.15)
    rows = usable & (maf >= _COMMON)
    if rows.sum() < _MIN_VARIANTS or np.ptp(n[rows]) > 0.01 * n[rows].max() or _rounded(beta[rows], se[rows]):
        return None
    least, low = np.quantile(variances[rows], [0.02, 0.1])
    shrinkage = np.mean(np.sqrt(np.minimum(low / variances[rows], 1)))  # Of the effects, under the stated n.
    # Wrong frequencies also spread the variances, but they make some variants look better than the best.
    if shrinkage > 0.93 or np.mean(variances[usable] < 0.7 * least) > 0.03:
        return None
    if low < 1.15 * least:  # Many variants share the greatest precision, so that is the full n's.
        return float(least)
    if shrinkage < 0.85:
        problem = (
            f"{name} states n = {n[rows].max():,.0f} for every variant, but its standard errors show that n "
            "varies widely, and not which variants have that n."
        )
        audit.fail("sample_size", name, problem, "Use a release that gives each variant's n.")
    return None


def scaled_sizes(full: float, se: np.ndarray, n: np.ndarray, maf: np.ndarray) -> np.ndarray:
    """Each variant's part of the stated ``n``, by its precision against ``full_precision``."""
    with np.errstate(divide="ignore"):
        return n * np.fmin(full / (se**2 * maf * (1 - maf)), 1)


def _rounded(beta: Floats, se: Floats) -> bool:
    """Whether there are so few digits that a spread of standard errors may come from rounding alone."""
    step = 0.1 * np.median(se)
    effects, errors = np.unique(beta[np.isfinite(beta)]), np.unique(se)
    return len(errors) < 2 or any(
        len(values) > 1 and np.median(np.diff(values)) > step for values in (effects, errors)
    )


def check_sample_size(audit: Audit, study: Gwas, variance: float, n: float, z: Floats) -> None:
    """Refuse a typical ``n`` that the trait's implied ``variance`` contradicts."""
    name = study.name
    if math.isnan(variance):
        detail = "There is no n, or too little of se and frequency, to compare."
        return audit.record("sample_size", name, detail, "not tested")
    implied = f"With n = {n:,.0f}, the standard errors of {name} imply a trait variance of {variance:.3g}"
    expected, low, high = _expected_variance(study)
    if not low <= variance <= high:
        problem = (
            f"{implied}, but its scale ({study.scale}) needs about {expected:.3g}, as n = "
            f"{n * expected / variance:,.0f} would give. Either n or the scale is wrong."
        )
        return audit.fail("sample_size", name, problem, N_REMEDY)
    # In unknown units any variance is possible, so a small one needs a second sign that n is too small.
    if study.scale == "unknown" and variance < 0.5 and len(z) >= 5000 and np.mean(np.abs(z) < 0.5) > 0.1:
        h2 = (np.mean(np.minimum(z**2, 80)) - 1.05) * _SEGMENTS / n
        if h2 > _SUSPECT_H2:
            problem = (
                f"{implied}, and its z-scores a genome-wide heritability of roughly {h2:.1f}. Both suggest "
                f"that n is too small: if beta is in SDs, it is about {n / variance:,.0f}."
            )
            return audit.fail("sample_size", name, problem, N_REMEDY)
    if study.scale == "unknown" and not 0.5 < variance < 2:
        detail = f"{implied}. That suits a binary trait or raw units; in SDs, n would be {n / variance:,.0f}."
        return audit.record("sample_size", name, detail, "noted")
    return audit.record("sample_size", name, f"{implied} (scale {study.scale}).")


def _expected_variance(study: Gwas) -> tuple[float, float, float]:
    """The usual variance for a study's scale, and the least and the most that are plausible."""
    balance = study.case_share and study.case_share * (1 - study.case_share)
    if study.scale == "sd":
        return 1, 1 / _TOLERANCE, _TOLERANCE
    if study.scale == "log_odds" and study.n_kind == "effective":
        return 4, 4 / _TOLERANCE, 4 * _TOLERANCE
    if study.scale == "log_odds" and balance:
        return 1 / balance, 4 / _TOLERANCE, _TOLERANCE / balance  # A plain n may be the effective one.
    if study.scale == "log_odds":
        return 4, 0.7, math.inf
    if study.scale == "linear_binary" and balance and study.n_kind != "effective":
        return balance, balance / _TOLERANCE, balance * _TOLERANCE
    return (0.25, 0, 0.25 * _TOLERANCE) if study.scale == "linear_binary" else (math.nan, 0, math.inf)


def record_p_values(audit: Audit, name: str, z: Floats, mlog10p: Floats) -> None:
    """Record how z compares with the file's p-values. The reader has refused any that are far apart."""
    rows = np.flatnonzero((np.abs(z) > 1) & (mlog10p > 0) & np.isfinite(mlog10p))[:2000]
    if not len(rows):
        return audit.record("p_values", name, "The file has no p-values to compare with z.", "not tested")
    ratio = np.median(np.abs(z[rows]) / z_from_mlog10p(mlog10p[rows].astype(float)))
    detail = f"z is {ratio:.2f} times what the p-values imply."
    if abs(ratio - 1) < 0.02:
        return audit.record("p_values", name, detail)
    return audit.record("p_values", name, f"{detail} Genomic control of only one can do that.", "noted")
