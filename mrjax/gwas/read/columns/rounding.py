"""Restoring what a file lost when its numbers were printed with a fixed number of decimals."""

from pathlib import Path
from typing import Any

import numpy as np

from mrjax.errors import InputError
from mrjax.gwas.io.cells import Floats
from mrjax.gwas.options import remedy
from mrjax.gwas.read.columns.effects import even_sample, filled, last_decimal, typical, z_from_mlog10p

PRINTED_SE = "printed_se"
_ENOUGH_ROWS = 20


def restore_z(columns: dict[str, Any], *, keep_printed: bool = False) -> int:
    """Take z from the file's p or z where beta and se are too coarse to give it. Returns the rows changed.

    Nothing changes unless rounding explains the difference, for nine variants in ten. If it does, and
    ``keep_printed`` is set, the file's own errors stay in a further column, ``PRINTED_SE``.
    """
    stated_z = columns.pop("stated_z", None)
    if "beta" not in columns or len(columns["z"]) < _ENOUGH_ROWS:
        return 0
    beta, se, z = (columns[name] for name in ("beta", "se", "z"))
    with np.errstate(over="ignore"):
        unit = last_decimal(beta) or last_decimal(np.exp(even_sample(beta)))
    if not unit > 0.02 * typical(se):
        return 0
    if stated_z is not None:
        exact = np.abs(stated_z)
    elif "mlog10p" in columns:
        exact = z_from_mlog10p(np.where(_precise(columns["mlog10p"]), columns["mlog10p"], np.nan))
    else:
        return 0
    slack, se_unit = 0.02 + 0.005 * exact, min(unit, last_decimal(se))
    with np.errstate(divide="ignore", invalid="ignore"):
        least = (np.abs(beta) - unit / 2) / (se + se_unit / 2)
        most = (np.abs(beta) + unit / 2) / np.fmax(se - se_unit / 2, 0)
    explained = (exact > least - slack) & (exact < most + slack)
    known = np.count_nonzero(np.isfinite(exact))
    if explained.sum() < 0.9 * known or np.count_nonzero(np.abs(np.abs(z) - exact) > slack) <= 0.1 * known:
        return 0
    # A beta rounded to 0 has lost its sign, and stays 0.
    rows = explained & (beta != 0) & (exact > 0)
    if keep_printed:
        columns[PRINTED_SE] = se.copy()
    z[rows] = np.copysign(exact, beta)[rows]
    se[rows] = beta[rows] / z[rows]
    return int(np.count_nonzero(rows))


def restore_errors(path: Path, columns: dict[str, Any]) -> dict[str, int]:
    """Give a standard error to the variants that have none and whose p-value was rounded to 0.

    These are the strongest variants. Errors are proportional to 1 / sqrt(2 f (1 - f) n), and the other
    variants give the factor. Returns the rows changed, by reason.
    """
    lost = np.isnan(columns["z"])
    if not lost.any():
        return {}
    beta, se, mlog10p = (columns[name] for name in ("beta", "se", "mlog10p"))
    maf, n = columns.get("maf", np.nan), filled(columns["n"], np.nan_to_num(typical(columns["n"]), nan=1))
    precise = _precise(mlog10p)
    with np.errstate(divide="ignore", invalid="ignore"):
        shape = np.where(maf > 0, 1 / np.sqrt(maf * (1 - maf) * n), np.nan)
        factors = np.log(se / shape)[precise & (np.abs(columns["z"]) > 1)]
    factors = factors[np.isfinite(factors)]
    factor = typical(factors)
    changed = {}
    if len(factors) >= 10 and typical(np.abs(factors - factor)) < 0.1:
        rows = (lost | (~precise & (mlog10p > 2))) & np.isfinite(shape)
        se[rows] = np.exp(factor) * shape[rows]
        changed["p was rounded to 0 or nearly, so se is from the frequency and n"] = int(rows.sum())
        mlog10p[rows], lost = np.nan, lost & ~rows
    strongest = mlog10p.max(initial=0, where=np.isfinite(mlog10p))
    if lost.any():
        if not changed and strongest < 30:
            raise InputError(
                f"{path} has no standard errors, and p is rounded to 0 for its {lost.sum():,} strongest "
                "variants, so their strength is unknown. Use a release with se, z, confidence limits or "
                "exact p-values. Allele frequencies would also do: if a column has them, "
                f"{remedy(path, 'columns', {'eaf': 'NAME'})}."
            )
        se[lost], mlog10p[lost] = np.abs(beta[lost]) / z_from_mlog10p(strongest), np.nan
        changed["p was 0, so se is from the smallest p of the file"] = int(lost.sum())
    columns["z"] = np.where(np.isnan(mlog10p) & ~np.isnan(beta), beta / se, columns["z"])
    return changed


def _precise(mlog10p: Floats) -> Any:
    """Which p-values have enough digits to give z. With a fixed number of decimals, the smallest do not."""
    usable = np.isfinite(mlog10p) & (mlog10p >= 0)
    unit = last_decimal(10 ** -even_sample(mlog10p[usable]))
    # A p-value below the unit shows that the file prints significant digits, not decimals.
    if not unit or mlog10p.max(initial=0, where=usable) > 0.01 - np.log10(unit):
        return usable
    return usable & (mlog10p < -np.log10(10 * unit))
