"""Steiger's test of the causal direction (Hemani, Tilling and Davey Smith 2017)."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mrjax.columns import TRAITS
from mrjax.errors import InputError, warn
from mrjax.methods.diagnostics.checks import Check
from mrjax.methods.instruments import Floats, Instruments
from mrjax.normal import p_of_z
from mrjax.options import number, require_choice

SampleSizes = tuple[float | None, float | None]

_LOGISTIC_VARIANCE = np.pi**2 / 3


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Steiger(Check):
    """The variance that all instruments explain in each trait, and the two-sided test that they differ.

    ``instruments`` adds ``r2_exposure``, ``r2_outcome``, ``steiger_pass`` and ``steiger_pvalue``.
    """

    r2_exposure: float
    r2_outcome: float
    correct_direction: bool
    z: float
    pvalue: float
    n_instruments: int
    n_pass: int
    instruments: pd.DataFrame


def steiger(table: pd.DataFrame, *, n: SampleSizes = (None, None), log_odds: Collection[str] = ()) -> Steiger:
    """Test whether the instruments explain more variance of the exposure than of the outcome.

    Parameters
    ----------
    table
        Independent instruments, with ``n_exposure`` and ``n_outcome``.
    n
        The exposure's and the outcome's sample size, in the place of those columns.
    log_odds
        Which of ``"exposure"`` and ``"outcome"`` are binary traits with effects in log odds. Their variance
        is that of a logistic liability, and they need an ``eaf`` column and no sample size.

    Returns
    -------
    Steiger
        The variance explained in each trait, and the test that they differ, overall and by instrument.

    Raises
    ------
    InputError
        If the table is invalid, or lacks the sample sizes or frequencies that are needed.

    References
    ----------
    Hemani G, Tilling K, Davey Smith G. PLoS Genet 2017;13:e1007081.

    Examples
    --------
    >>> mr.steiger(table, n=(300_000, 150_000)).correct_direction
    """
    variants, sizes = _per_variant(table, n, log_odds)
    totals = [variants[f"r2_{trait}"].sum() for trait in TRAITS]
    if max(totals) >= 1:
        warn(
            f"steiger: the instruments explain {max(totals):.0%} of a trait's variance, so there is no test. "
            "Check the sample sizes, and that the instruments are independent."
        )
    z = float(_z(totals, [size.mean() for size in sizes])) if max(totals) < 1 else np.nan
    return Steiger(
        r2_exposure=float(totals[0]),
        r2_outcome=float(totals[1]),
        correct_direction=bool(totals[0] > totals[1]),
        z=z,
        pvalue=float(p_of_z(z)),
        n_instruments=len(variants),
        n_pass=int(variants["steiger_pass"].sum()),
        instruments=variants,
    )


def steiger_filter(
    table: pd.DataFrame, *, n: SampleSizes = (None, None), log_odds: Collection[str] = ()
) -> pd.DataFrame:
    """The instruments that explain more of the exposure than of the outcome.

    Parameters
    ----------
    table, n, log_odds
        As for ``steiger``.

    Returns
    -------
    pandas.DataFrame
        Those rows of the table, with each one's variance explained and test.

    Raises
    ------
    InputError
        If the table is invalid, or lacks the sample sizes or frequencies that are needed.

    References
    ----------
    Hemani G, Tilling K, Davey Smith G. PLoS Genet 2017;13:e1007081.

    Examples
    --------
    >>> mr.ivw(mr.steiger_filter(table, n=(300_000, 150_000)))
    """
    variants, _ = _per_variant(table, n, log_odds)
    return variants[variants["steiger_pass"]]


def _per_variant(
    table: pd.DataFrame, n: SampleSizes, log_odds: Collection[str]
) -> tuple[pd.DataFrame, list[Floats]]:
    """The table with each variant's test, and each trait's sample sizes."""
    instruments = Instruments(table, "steiger", minimum=1)
    binary = [log_odds] if isinstance(log_odds, str) else log_odds
    for trait in binary:
        require_choice("log_odds", trait, TRAITS)
    if not isinstance(n, tuple | list) or len(n) != 2:
        raise InputError(f"n is a pair: the exposure's sample size and the outcome's; got {n!r}.")
    found = [
        variance_explained(instruments, trait, size, trait in binary)
        for trait, size in zip(TRAITS, n, strict=True)
    ]
    r2, sizes = map(list, zip(*found, strict=True))
    pvalue = p_of_z(_z(r2, sizes))
    columns = {
        "r2_exposure": r2[0],
        "r2_outcome": r2[1],
        "steiger_pass": r2[0] > r2[1],
        "steiger_pvalue": pvalue,
    }
    return instruments.frame.assign(**columns), sizes


def variance_explained(
    instruments: Instruments, trait: str, n: float | None = None, log_odds: bool = False
) -> tuple[Floats, Floats]:
    """The share of one trait's variance that each variant explains, and its sample size."""
    se = instruments.positive(f"se_{trait}")
    if log_odds:
        # The size at which a study of the liability itself would have this standard error.
        frequency = instruments.column(f"eaf_{trait}")
        instruments.require((frequency > 0) & (frequency < 1), f"eaf_{trait}", "between 0 and 1")
        size = 2 + _LOGISTIC_VARIANCE / (2 * frequency * (1 - frequency) * se**2)
        instruments.require(size > 3, f"se_{trait}", "that of a log odds ratio")
    elif n is None:
        size = instruments.column(f"n_{trait}")
        instruments.require(size > 3, f"n_{trait}", "above 3")
    else:
        size = np.full(instruments.count, number(f"The {trait}'s n", n, above=3))
    f = (instruments.column(f"beta_{trait}") / se) ** 2
    return f / (f + size - 2), size


def _z(r2: list[Floats], sizes: list[Floats]) -> Floats:
    """Fisher's test that two independent correlations are equal."""
    exposure, outcome = np.arctanh(np.sqrt(r2))
    return (exposure - outcome) / np.sqrt(sum(1 / (size - 3) for size in sizes))
