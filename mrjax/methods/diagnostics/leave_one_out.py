"""Any method's estimate without each instrument in turn."""

from typing import Any

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.columns import standard_name
from mrjax.errors import InputError
from mrjax.methods import registry
from mrjax.methods.base import Estimator, Problem, wald_columns
from mrjax.methods.batch import solve_rows, state
from mrjax.methods.classic.regression import ivw
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.result import COLUMNS, Unfitted
from mrjax.status import Status

# Table rows, or entries of LD matrices, held at once.
_BLOCK_ELEMENTS = 1 << 18


def leave_one_out(
    table: pd.DataFrame, method: str | Estimator[..., Any] = "ivw", **options: Any
) -> pd.DataFrame:
    """Refit a method once for each instrument, without it.

    Parameters
    ----------
    table
        At least three instruments, and one more than the method needs.
    method
        A name such as ``"egger"``, or an estimator such as ``mr.egger``.
    **options
        The method's options.

    Returns
    -------
    A row per instrument (and exposure, if there are several): ``left_out``, which is its ``snp`` or else its
    label in the table's index, then the columns that all results share.
    """
    estimator = method if isinstance(method, Estimator) else registry.estimator(method)
    name = estimator.problem.__name__
    if name in registry.METHODS:
        registry.check_options(name, options)
    instruments = Instruments(table, "leave_one_out", minimum=3)
    frame = instruments.frame
    labels = (frame["snp"] if "snp" in instruments else frame.index).to_numpy()
    if estimator is ivw and "beta_exposure" in instruments and options.keys() <= {"random_effects"}:
        return pd.DataFrame({"left_out": labels} | _ivw(instruments, **options))

    # A fault of the table or the options is reported once, in terms of the whole table.
    estimator.problem(table, **options)
    correlated = options.get("ld") is not None
    numbered = table.reset_index(drop=True)
    places = Instruments(numbered, name, minimum=1).frame.index.to_numpy()
    keep = np.isin(np.arange(len(table)), places)

    def without(row: int) -> Problem[Any] | Unfitted:
        if correlated:  # The row must keep its place, for the matrix to match.
            columns = [column for column in numbered if standard_name(column) != "mr_keep"]
            rest = numbered[columns].assign(mr_keep=keep & (numbered.index != places[row]))
        else:
            rest = frame.take(np.delete(np.arange(len(frame)), row))
        return state(estimator, rest, options)

    at_once = max(1, _BLOCK_ELEMENTS // instruments.count ** (1 + correlated))
    with progress.task(f"Leaving one out of {name}", instruments.count) as advance:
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
    values = "ivw", beta, se, *wald_columns(beta, se), len(x) - 1, status
    return dict(zip(COLUMNS, values, strict=True))


def _others(terms: Floats) -> Floats:
    """The sum of all terms but each one. Subtracting a large term from the total would lose the rest."""
    return np.append(0, np.cumsum(terms[:-1])) + np.append(np.cumsum(terms[:0:-1])[::-1], 0)
