"""Any method's estimate without each instrument in turn."""

from typing import Any

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError
from mrjax.methods.batch import Prepared, prepare, solve, solve_rows
from mrjax.methods.estimate import Estimate, WaldTest
from mrjax.methods.instruments import Instruments
from mrjax.methods.ld import aligned_ld
from mrjax.methods.registry import MethodLike, find_method
from mrjax.methods.result import COLUMNS
from mrjax.status import Status, word

# Table rows, or entries of LD matrices, held at once.
_BLOCK_ELEMENTS = 1 << 18
# Progress moves once for each block of so many fits. A short cut shows it from so many instruments.
_MOST_AT_ONCE, _MANY = 64, 2000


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
        If the table or an option is invalid, the method cannot do with one instrument fewer, or there are
        more instruments than it can be refitted for.

    Examples
    --------
    >>> mr.leave_one_out(table, "egger").nlargest(5, "pvalue")
    """
    found = find_method(method)
    found.spec.check_options(options)
    instruments = Instruments(table, "leave_one_out", minimum=3)
    frame = instruments.frame
    labels = (frame["snp"] if "snp" in instruments else frame.index).to_numpy()
    # A fault of the table or the options is reported once, in terms of the whole table.
    spec, whole = found.spec, found.spec.prepare(table, **options)
    ld = None if options.get("ld") is None else aligned_ld(options["ld"], instruments)
    numbered = Instruments(frame.reset_index(drop=True), spec.name, 0)
    steps = spec.steps and spec.steps(numbered, **options if ld is None else options | {"ld": ld})

    def without(row: int) -> Prepared:
        rest = np.delete(np.arange(len(frame)), row)
        own = options if ld is None else options | {"ld": ld[np.ix_(rest, rest)]}
        return prepare(found, frame.take(rest), own, as_row=True)

    description, parts, rows = f"Leaving one out of {spec.name}", [], np.arange(len(frame))
    if steps and steps.left_out and "beta_exposure" in instruments and options.get("exposures") is None:
        with progress.task_if(len(frame) > _MANY, description):
            estimate = steps.left_out()
        if estimate is not None:
            parts = _short_cut(spec.name, estimate, (steps.instruments or numbered).frame.index, rows, whole)
            rows = np.delete(rows, np.concatenate([part.index for part in parts]))
    if len(rows):
        spec.limit(steps).require_refits(len(rows), len(frame))
        at_once = max(1, _BLOCK_ELEMENTS // instruments.count ** (1 if ld is None else 2))
        with progress.task(description, len(rows)) as advance:
            parts.append(solve_rows(map(without, rows.tolist()), rows, min(at_once, _MOST_AT_ONCE), advance))
    fits = pd.concat(parts).sort_index(kind="stable") if len(parts) > 1 else parts[0]
    if "reason" in fits and fits["reason"].notna().all():
        raise InputError(f"With one instrument left out, {fits['reason'].iloc[0]}")
    if fits.shape[1] > len(COLUMNS):
        fits = fits.filter(["exposure", *COLUMNS, "reason"])
    fits.insert(0, "left_out", labels[fits.index])
    return fits.reset_index(drop=True)


def _short_cut(
    name: str, estimate: Estimate, used: pd.Index, rows: np.ndarray, whole: Prepared
) -> list[pd.DataFrame]:
    """The rows that a short cut settles, by their place in the table. The method fits the ``used`` ones."""
    beta, se, codes = (values[: len(used)] for values in (estimate.beta, estimate.se, estimate.status))
    settled = (codes != Status.NOT_CONVERGED) & (np.isfinite(se) | (codes == Status.SINGULAR))
    test = WaldTest(beta[settled], se[settled])
    distinct, which = np.unique(codes[settled], return_inverse=True)
    words = np.array([word(code) for code in distinct], object)[which]
    values = name, test.beta, test.se, *test.interval(), test.pvalue(), len(used) - 1, words
    parts = [pd.DataFrame(dict(zip(COLUMNS, values, strict=True)), used[settled], copy=False)]
    if len(used) < len(rows):  # Leaving out one of the others changes nothing.
        parts.append(pd.DataFrame(solve(whole).to_dict(), np.delete(rows, used)))
    return parts
