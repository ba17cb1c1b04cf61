"""Independent index variants, by clumping against a reference panel."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrjax.columns import standard_name
from mrjax.errors import InputError, warn
from mrjax.gwas.harmonise.studies import Harmonised
from mrjax.gwas.ledger import Ledger, sift
from mrjax.gwas.read.effects import mlog10p_from_z
from mrjax.gwas.read.reader import Gwas, as_gwas
from mrjax.gwas.reference.fetch import cached_panel
from mrjax.gwas.reference.panel import Extract, Panel
from mrjax.kernels.base import bucket
from mrjax.kernels.reference import clump as kernel
from mrjax.runtime.files import StrPath
from mrjax.runtime.launcher import launch

Floats = NDArray[np.float64]

_ABSENT, _MONOMORPHIC = -1, -2
# Padding costs the kernel next to nothing, so one compiled size serves most jobs.
_LEAST_PADDED = 1 << 15


@dataclass(frozen=True, eq=False, repr=False)
class Clumps:
    """``index`` has the index variants' rows, strongest first, with each clump's size in ``n_clumped``."""

    index: pd.DataFrame
    ledger: Ledger

    def __repr__(self) -> str:
        return f"{len(self.index):,} index variants\n{self.ledger!r}"


def clump(
    variants: StrPath | Gwas | Harmonised | pd.DataFrame,
    panel: StrPath | None = None,
    *,
    threshold: float = 5e-8,
    r2: float = 0.001,
    window_kb: float = 1000,
) -> Clumps:
    """Keep the strongest variant of each group in LD, as PLINK 1.9's ``--clump`` does.

    Parameters
    ----------
    variants
        A GWAS, its path, a harmonised pair, or a table with ``snp`` and the exposure's p-values or z.
    panel
        A PLINK panel's prefix, whole or split by chromosome. By default, the one that ``mr.fetch`` stored.
    threshold, r2, window_kb
        Among variants with p ≤ ``threshold``, an index removes those less than ``window_kb`` away whose r²
        with it exceeds ``r2``.
    """
    check_settings(threshold, r2, window_kb)
    reference, ledger = required_panel(panel), Ledger()
    if not isinstance(variants, pd.DataFrame):
        below = threshold * (1 + 1e-9)  # The threshold itself passes.
        gwas = (
            variants
            if isinstance(variants, Gwas | Harmonised)
            else as_gwas(variants, keep_below=below if below < 1 else None)
        )
        variants, ledger = gwas.variants, gwas.ledger
    strength = _strength(variants)
    reasons = {"no statistic": np.isnan(strength), f"p above {threshold:g}": strength < -np.log10(threshold)}
    passes, dropped = sift(len(variants), reasons)
    linkage = Linkage(variants[passes], reference)
    rows, sizes, clumped = linkage.clump(strength[passes], passes[passes], r2, window_kb)
    index = linkage.variants.iloc[rows].assign(n_clumped=sizes).reset_index(drop=True)
    return Clumps(index, ledger.step("clumping", len(variants), dropped | clumped))


def required_panel(prefix: StrPath | None) -> Panel:
    """The panel given, or else the one in the user's cache."""
    if not (prefix := prefix or cached_panel()):
        raise InputError("An LD panel is needed: give panel= (--panel), or run mrjax fetch once.")
    return Panel.find(prefix)


def check_settings(threshold: float, r2: float, window_kb: float) -> None:
    numbers = all(isinstance(value, Real) for value in (threshold, r2, window_kb))
    if not (numbers and 0 < threshold <= 1 and 0 <= r2 <= 1 and 0 < window_kb <= 1e6):
        raise InputError(
            "Clumping needs a p-value threshold in (0, 1], an r2 in [0, 1] and a window of 0 to 1e6 kb; "
            f"got {threshold}, {r2} and {window_kb}."
        )


class Linkage:
    """The panel's genotypes for a table of variants, read once for any number of clumpings."""

    def __init__(self, variants: pd.DataFrame, panel: Panel | Extract) -> None:
        found, self.place, self.genotypes = panel.look_up(variants)
        if len(found) and (found < 0).all():
            raise InputError(
                f"None of the {len(found):,} variants to clump is in the panel, by ID or by position and "
                "alleles. Check that both use the same IDs or the same genome build."
            )
        het, hom, called = np.bitwise_count(self.genotypes).sum(axis=2).T
        varies = np.append((het + hom > 0) & (hom < called), True)
        # Each variant's row in ``place`` and ``genotypes``, or why it has none.
        self.variants, self.site = variants, np.where(varies[found], found, _MONOMORPHIC)

    def clump(
        self, strength: Floats, among: NDArray[np.bool_], r2: float, window_kb: float
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], dict[str, int]]:
        """The index variants' rows, strongest first; their clumps' sizes; and the others' count by reason."""
        rows = np.flatnonzero(among & (self.site >= 0))
        rows = rows[np.argsort(self.place[self.site[rows]], kind="stable")]
        site = self.site[rows]
        index, sizes = greedy_clump(self.genotypes[site], self.place[site], strength[rows], r2, window_kb)
        dropped = {
            "absent from the panel": int(np.sum(self.site[among] == _ABSENT)),
            "does not vary in the panel": int(np.sum(self.site[among] == _MONOMORPHIC)),
            "in LD with a stronger variant": len(rows) - len(index),
        }
        if 2 * len(rows) < among.sum():
            warn(
                f"Only {len(rows):,} of {among.sum():,} candidates are in the panel. The others are dropped."
            )
        return rows[index], sizes, dropped


def greedy_clump(
    genotypes: NDArray[np.uint64], place: NDArray[np.int64], strength: np.ndarray, r2: float, window_kb: float
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The index variants among some in genome order, strongest first, and the sizes of their clumps."""
    count, window = len(place), max(round(1000 * window_kb) - 1, 0)
    padding = max(bucket(count + kernel.STRIDE), _LEAST_PADDED) - count
    candidates = kernel.Candidates._make(
        [
            np.pad(genotypes, [(0, padding), (0, 0), (0, 0)]),
            np.pad(np.searchsorted(place, place - window, "left"), (0, padding)),
            np.pad(np.searchsorted(place, place + window, "right"), (0, padding)),
        ]
    )
    order = np.argsort(-strength, kind="stable")
    everything = np.append(order, count + np.arange(padding))
    owner = launch(kernel.clump, candidates, everything, count, float(r2))[:count]
    index = order[owner[order] == order]
    return index, np.bincount(owner, minlength=1)[index]


def _strength(variants: pd.DataFrame) -> Floats:
    """−log10 p for the exposure. Where p is rounded or has underflowed, |z| breaks the ties."""
    columns = {standard_name(name).lower().removesuffix("_exposure"): name for name in variants}

    def column(*names: str) -> Floats:
        given = [columns[name] for name in names if name in columns]
        values = pd.to_numeric(variants[given[0]], errors="coerce") if given else np.nan
        return np.broadcast_to(np.asarray(values, float), len(variants))

    with np.errstate(divide="ignore", invalid="ignore"):
        from_z = mlog10p_from_z(column("z") if "z" in columns else column("beta") / column("se"))
        from_p = column("mlog10p") if "mlog10p" in columns else -np.log10(column("pvalue", "pval", "p"))
    strength = np.where(
        np.isfinite(from_p) | np.isnan(from_z), from_p + 1e-12 * np.nan_to_num(from_z), from_z
    )
    if np.isnan(strength).all():
        raise InputError(
            "Clumping ranks variants by strength, so it needs mlog10p, pvalue, z, or beta and se."
        )
    return strength
