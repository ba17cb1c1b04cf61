"""Independent index variants, by clumping against a reference panel."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from mrjax import progress
from mrjax.columns import standard_name
from mrjax.errors import InputError
from mrjax.files import StrPath
from mrjax.gwas.fetch import cached_panel
from mrjax.gwas.ledger import Ledger, sift
from mrjax.gwas.panel import Panel
from mrjax.gwas.read import Gwas, as_gwas
from mrjax.kernels import clump as kernel
from mrjax.kernels.base import bucket

Floats = NDArray[np.float64]

_ABSENT, _MONOMORPHIC = -1, -2


@dataclass(frozen=True, eq=False, repr=False)
class Clumps:
    """``index`` has the index variants' rows, strongest first, with the size of each clump in ``n_clumped``."""

    index: pd.DataFrame
    ledger: Ledger

    def __repr__(self) -> str:
        return f"{len(self.index):,} index variants\n{self.ledger!r}"


def clump(
    variants: StrPath | Gwas | pd.DataFrame,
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
        A GWAS or its path, or a table with ``snp`` and the exposure's p-values or z-scores.
    panel
        The prefix of a PLINK panel, whole or split by chromosome. By default, the one that ``mr.fetch`` stored.
    threshold, r2, window_kb
        Among variants with p ≤ ``threshold``, an index removes those within ``window_kb`` of it whose r²
        with it exceeds ``r2``.
    """
    check_settings(threshold, r2, window_kb)
    reference, ledger = required_panel(panel), Ledger()
    if not isinstance(variants, pd.DataFrame):
        gwas = as_gwas(variants)
        variants, ledger = gwas.variants, gwas.ledger
    strength = _strength(variants)
    clumps = Linkage(variants, strength >= -np.log10(threshold), reference).clump(
        strength, threshold, r2, window_kb
    )
    return Clumps(clumps.index, ledger + clumps.ledger)


def required_panel(prefix: StrPath | None) -> Panel:
    """The panel given, or else the one in the user's cache."""
    if not (prefix := prefix or cached_panel()):
        raise InputError("An LD panel is needed: give panel= (--panel), or run mrjax fetch once.")
    return Panel.find(prefix)


def check_settings(threshold: float, r2: float, window_kb: float) -> None:
    numbers = all(isinstance(value, Real) for value in (threshold, r2, window_kb))
    if not (numbers and 0 < threshold <= 1 and 0 <= r2 <= 1 and 0 < window_kb <= 1e6):
        raise InputError(
            "Clumping needs a p-value threshold in (0, 1], an r2 in [0, 1] and a window of up to 1,000,000 kb; "
            f"got {threshold}, {r2} and {window_kb}."
        )


def z_strength(z: Floats) -> Floats:
    """−log10 of the two-sided p-value, which never underflows."""
    return -(special.log_ndtr(-np.abs(z)) + np.log(2)) / np.log(10)


class Linkage:
    """The panel's genotypes for the ``wanted`` rows of a table, read once for any number of clumpings."""

    def __init__(self, variants: pd.DataFrame, wanted: NDArray[np.bool_], panel: Panel) -> None:
        self.variants, rows = variants, np.flatnonzero(wanted)
        found, self.place, self.genotypes = panel.look_up(variants.iloc[rows])
        if len(rows) and (found < 0).all():
            raise InputError(
                f"None of the {len(rows):,} variants to clump is in the panel, by ID or by position and alleles. "
                "Check that both use the same IDs or the same genome build."
            )
        het, hom, called = np.bitwise_count(self.genotypes).sum(axis=2).T
        varies = (het + hom > 0) & (hom < called)
        # Each variant's row in ``place`` and ``genotypes``, or why it has none.
        self.site = np.full(len(variants), _ABSENT)
        self.site[rows] = np.where((found < 0) | np.append(varies, True)[found], found, _MONOMORPHIC)

    def clump(
        self,
        strength: Floats,
        threshold: float,
        r2: float,
        window_kb: float,
        *,
        step: str = "clumping",
        excluded: Mapping[str, NDArray[np.bool_]] | None = None,
    ) -> Clumps:
        """Clump the wanted variants, but for those ``excluded`` for some reason, by their −log10 p."""
        pool, dropped = sift(len(strength), excluded or {})
        passing = np.flatnonzero(pool & (strength >= -np.log10(threshold)))
        sites = self.site[passing]
        rows = passing[sites >= 0]
        rows = rows[np.argsort(self.place[self.site[rows]], kind="stable")]
        place, padding = self.place[self.site[rows]], bucket(len(rows) + kernel.STRIDE) - len(rows)
        window = round(1000 * window_kb)
        candidates = kernel.Candidates(
            np.pad(self.genotypes[self.site[rows]], [(0, padding), (0, 0), (0, 0)]),
            np.pad(np.searchsorted(place, place - window, "left"), (0, padding)),
            np.pad(np.searchsorted(place, place + window, "right"), (0, padding)),
        )
        order = np.argsort(-strength[rows], kind="stable")
        everything = np.append(order, len(rows) + np.arange(padding))
        with progress.task("Clumping"), jax.enable_x64(True):
            owner = np.asarray(kernel.clump(candidates, everything, len(rows), float(r2)))[: len(rows)]
        index = order[owner[order] == order]
        dropped |= {
            f"p above {threshold:g}": pool.sum() - len(passing),
            "absent from the panel": np.sum(sites == _ABSENT),
            "does not vary in the panel": np.sum(sites == _MONOMORPHIC),
            "in LD with a stronger variant": len(rows) - len(index),
        }
        table = self.variants.iloc[rows[index]].assign(n_clumped=np.bincount(owner, minlength=1)[index])
        return Clumps(table.reset_index(drop=True), Ledger().step(step, len(pool), dropped))


def _strength(variants: pd.DataFrame) -> Floats:
    """−log10 p for the exposure. Where p is rounded or has underflowed, |z| breaks the ties."""
    columns = {standard_name(name).lower().removesuffix("_exposure"): name for name in variants}

    def column(*names: str) -> Floats:
        given = [columns[name] for name in names if name in columns]
        values = pd.to_numeric(variants[given[0]], errors="coerce") if given else np.nan
        return np.broadcast_to(np.asarray(values, float), len(variants))

    with np.errstate(divide="ignore", invalid="ignore"):
        from_z = z_strength(column("z") if "z" in columns else column("beta") / column("se"))
        from_p = column("mlog10p") if "mlog10p" in columns else -np.log10(column("pvalue", "pval", "p"))
    strength = np.where(
        np.isfinite(from_p) | np.isnan(from_z), from_p + 1e-12 * np.nan_to_num(from_z), from_z
    )
    if np.isnan(strength).all():
        raise InputError(
            "Clumping ranks variants by strength, so it needs mlog10p, pvalue, z, or beta and se."
        )
    return strength
