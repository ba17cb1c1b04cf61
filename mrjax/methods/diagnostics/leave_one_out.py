"""Any method's estimate without each instrument in turn."""

from typing import Any

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError
from mrjax.methods.batch import Prepared, prepare, solve_rows
from mrjax.methods.classic.regression import ivw
from mrjax.methods.estimate import WaldTest
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.ld import aligned_ld
from mrjax.methods.registry import MethodLike, find_method
from mrjax.methods.result import COLUMNS
from mrjax.status import Status

# Table rows, or entries of LD matrices, held at once.
_BLOCK_ELEMENTS = 1 << 18


def leave_one_out(table: pd.DataFrame, method: MethodLike = "ivw", **options: Any) -> pd.DataFrame:
    """Refit a method once for each instrument, without it.

    Parameters
    ----------
    table
        At least three instruments, and one more than the method needs.
    method
        A name such as ``"egger"``, an estimator such as ``mr.egger``, or your own (see ``mr.method``).
    **options
        The method's options.

    Returns
    -------
    pandas.DataFrame
        A row per instrument (and exposure, if there are several): ``left_out``, which is its ``snp`` or else
        its label in the table's index, then the columns that all results share.

    Raises
    ------
    InputError
        If the table or an option is invalid, or the method cannot do with one instrument fewer.

    Examples
    --------
    >>> mr.leave_one_out(table, "egger").nlargest(5, "pvalue")
    """
    found = find_method(method)
    found.spec.check_options(options)
    instruments = Instruments(table, "leave_one_out", minimum=3)
    frame = instruments.frame
    labels = (frame["snp"] if "snp" in instruments else frame.index).to_numpy()
    if found is ivw and "beta_exposure" in instruments and options.keys() <= {"random_effects"}:
        return pd.DataFrame({"left_out": labels} | _ivw(instruments, **options))

    # A fault of the table or the options is reported once, in terms of the whole table.
    found.spec.prepare(table, **options)
    ld = None if options.get("ld") is None else aligned_ld(options["ld"], instruments)

    def without(row: int) -> Prepared:
        rest = np.delete(np.arange(len(frame)), row)
        return prepare(
            found, frame.take(rest), options if ld is None else options | {"ld": ld[np.ix_(rest, rest)]}
        )

    at_once = max(1, _BLOCK_ELEMENTS // instruments.count ** (1 if ld is None else 2))
    with progress.task(f"Leaving one out of {found.spec.name}", instruments.count) as advance:
        fits = solve_rows(map(without, range(instruments.count)), labels, at_once, advance)
    if "reason" in fits and fits["reason"].notna().all():
        raise InputError(f"With one instrument left out, {fits['reason'].iloc[0]}")
    return fits.filter(["exposure", *COLUMNS, "reason"]).reset_index(names="left_out")


def _ivw(instruments: Instruments, random_effects: bool = True) -> dict[str, Any]:
    """All the IVW fits from three running sums."""
    x, _, y, se_y, _ = map(np.asarray, instruments.unpadded(exact_exposure=True))
    x, y = x / se_y, y / se_y
    information = _others(x * x)
    with np.errstate(divide="ignore", invalid="ignore"):
        beta = _others(x * y) / information
        # Sums of residuals about a slope that no single variant can move keep Q accurate.
        residual = y - x * np.median(np.nan_to_num(beta))
        q = _others(residual**2) - _others(x * residual) ** 2 / information
        inflation = np.maximum(1, q / (instruments.count - 2)) if random_effects else 1
        se = np.where(information > 0, np.sqrt(inflation / information), np.nan)
    status = np.where(information > 0, Status.OK.word, Status.SINGULAR.word)
    test = WaldTest(beta, se)
    values = "ivw", beta, se, *test.interval(), test.pvalue(), len(x) - 1, status
    return dict(zip(COLUMNS, values, strict=True))


def _others(terms: Floats) -> Floats:
    """The sum of all terms but each one. Subtracting a large term from the total would lose the rest."""
    return np.append(0, np.cumsum(terms[:-1])) + np.append(np.cumsum(terms[:0:-1])[::-1], 0)
