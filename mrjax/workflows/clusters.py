"""Instruments for `late_clusters` from two GWAS files, chosen as its authors chose theirs."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mrjax.columns import TRAITS
from mrjax.errors import TooFewInstruments
from mrjax.gwas.checks.audit import Accept
from mrjax.gwas.harmonise.studies import harmonise
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.read.reader import Gwas, as_gwas
from mrjax.gwas.reference.clump import check_settings, clump, required_panel
from mrjax.runtime.files import StrPath
from mrjax.runtime.threads import gather


def cluster_instruments(
    exposure: StrPath | Gwas,
    outcome: StrPath | Gwas,
    panel: StrPath | None = None,
    *,
    clumping: bool = True,
    threshold: float = 5e-8,
    r2: float = 0.2,
    window_kb: float = 200,
    accept: Accept = None,
) -> tuple[pd.DataFrame, Ledger]:
    """The exposure's significant variants, harmonised with the outcome and clumped, and their ledger.

    Effects stay in the files' units. Those of a file with z-scores alone become z/√n.

    Parameters
    ----------
    exposure, outcome
        Paths, or what ``mr.read_gwas`` returns.
    panel, threshold, r2, window_kb
        As for ``mr.clump``.
    clumping
        If false, keep every significant variant. No panel is needed then.
    accept
        As for ``mr.harmonise``.

    Returns
    -------
    table : DataFrame
        The instruments, for ``mr.late_clusters``.
    ledger : Ledger
        What became of every variant.

    Raises
    ------
    InputError
        If a file cannot be read, clumping has no panel, or no variant is significant.

    Examples
    --------
    >>> table, ledger = cluster_instruments("bmi.tsv.gz", "t2d.regenie.gz", clumping=False)  # doctest: +SKIP
    """
    check_settings(threshold, r2, window_kb)
    if clumping:
        required_panel(panel)
    hits, second = gather(lambda: _significant(_read(exposure), threshold), lambda: _read(outcome))
    harmonised = harmonise(hits, second, accept=accept)
    complete = harmonised.variants[[f"{kind}_{trait}" for trait in TRAITS for kind in ("beta", "se")]].notna()
    ledger = hits.ledger + second.ledger + harmonised.ledger
    table, ledger = ledger.filter("effects", harmonised.variants, {"no effect size": ~complete.all(axis=1)})
    if not clumping:
        return table, ledger
    clumps = clump(table, panel, threshold=threshold, r2=r2, window_kb=window_kb)
    return clumps.index, ledger + clumps.ledger


def _read(source: StrPath | Gwas) -> Gwas:
    gwas = as_gwas(source)
    variants = gwas.variants
    if variants["beta"].notna().any():
        return gwas
    gwas.require("n", "Turning z-scores into effects")
    se = 1 / np.sqrt(variants["n"].astype(float))
    return replace(gwas, variants=variants.assign(beta=variants["z"] * se, se=se))


def _significant(gwas: Gwas, threshold: float) -> Gwas:
    weak = ~(gwas.variants["mlog10p"].to_numpy() >= -np.log10(threshold))
    if weak.all():
        raise TooFewInstruments(f"No variant of {gwas.name} has p ≤ {threshold:g}. Try a looser threshold.")
    variants, ledger = gwas.ledger.filter("significance", gwas.variants, {f"p above {threshold:g}": weak})
    return replace(gwas, variants=variants, ledger=ledger)
