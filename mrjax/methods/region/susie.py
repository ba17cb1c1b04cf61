"""Fine-mapping one trait with SuSiE."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mrjax.errors import InputError, warn
from mrjax.kernels.region.ld import Ld, LowRank, between, padded_size
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.ld import padded_ld, region_ld
from mrjax.methods.region.signals import FineMap, Rows, check_against_ld, fine_map
from mrjax.methods.region.variants import (
    optional_column,
    region_table,
    suffix_of,
    tie_ranks,
    variant_names,
    z_scores,
)
from mrjax.methods.result import concerns
from mrjax.options import number, whole_number

SET_COLUMNS = ("set", "snp", "pip", "purity")
# Alleles are checked among this many variants, those most correlated with the signals.
_NEIGHBOURS = 64


@dataclass(frozen=True, eq=False, repr=False)
class SusieResult:
    """A trait's signals in one region.

    Attributes
    ----------
    pip
        Each variant's posterior inclusion probability, by its ID.
    credible_sets
        A row for each variant of each set: ``set`` (from 1, strongest first), ``snp``, ``pip``, and the
        set's ``purity``, which is its least absolute correlation.
    flipped
        The variants that were left out because their z-score contradicts their neighbours'.
    status
        ``"ok"`` or ``"not_converged"``.
    """

    pip: pd.Series
    credible_sets: pd.DataFrame
    flipped: list[Any]
    status: str

    @property
    def sets(self) -> list[list[Any]]:
        """The IDs in each credible set."""
        return [own.tolist() for _, own in self.credible_sets.groupby("set")["snp"]]

    def to_frame(self) -> pd.DataFrame:
        return self.credible_sets.copy()

    def __repr__(self) -> str:
        lines = [f"susie: {len(self.sets)} credible set(s) among {len(self.pip):,} variants"]
        for index, names in enumerate(self.sets, 1):
            listed = ", ".join(f"{name} ({self.pip[name]:.2f})" for name in names[:5])
            lines.append(f"  {index}: {listed}" + f" and {len(names) - 5} more" * (len(names) > 5))
        return "\n".join(lines)


def susie(
    table: Any,
    ld: ArrayLike,
    *,
    trait: str | None = None,
    n: float | None = None,
    panel_size: float | None = None,
    max_signals: int = 10,
    coverage: float = 0.95,
    min_purity: float = 0.5,
) -> SusieResult:
    """Find a trait's independent signals in a region, each as a set of variants that holds a causal one.

    Parameters
    ----------
    table
        At most 20,000 variants: a table with ``snp`` and either ``z`` or ``beta`` and ``se``, a result of
        ``read_gwas`` or ``harmonise``, or z-scores alone.
    ld
        Signed correlations, as for ``ivw``, such as those of ``mr.ld_matrix``.
    trait
        ``"exposure"`` or ``"outcome"``, for a table that has both.
    n
        The sample size. By default, the median of the table's, or else a very large one.
    panel_size
        The number of people behind ``ld``, if they are not the study's own. Give it for a reference panel:
        the error of its LD would otherwise pass for further signals beside a strong one.
    max_signals, coverage, min_purity
        The number of single effects; the probability that a set holds; and the least absolute correlation
        between the variants of a set that is kept.

    Returns
    -------
    SusieResult
        The credible sets and inclusion probabilities. A variant near a signal whose z-score contradicts its
        neighbours', as a flipped allele's does, is left out with a warning.

    Raises
    ------
    InputError
        If the table, the matrix or an option is invalid.

    References
    ----------
    Wang, Sarkar, Carbonetto and Stephens (2020). A simple new approach to variable selection in regression,
    with application to genetic fine mapping. Journal of the Royal Statistical Society B 82, 1273-1300.

    Zou, Carbonetto, Wang and Stephens (2022). Fine-mapping from summary data with the "Sum of Single Effects"
    model. PLoS Genetics 18, e1010299.

    Examples
    --------
    >>> pair = mr.harmonise("protein.tsv", "disease.tsv")  # doctest: +SKIP
    >>> mr.susie(pair, mr.ld_matrix(pair, "ref/EUR"), trait="exposure", panel_size=503).sets  # doctest: +SKIP
    """
    if not 0 <= number("min_purity", min_purity, -1e-300, np.inf) <= 1:
        raise InputError(f"min_purity is a correlation from 0 to 1; got {min_purity!r}.")
    options = whole_number("max_signals", max_signals, 1, 100), number("coverage", coverage, 0, 1), min_purity
    variants = region_table(table, "susie")
    suffix, names = suffix_of(variants, trait), variant_names(variants)
    sizes = [sample_size(variants, suffix) if n is None else number("n", n, 2)]
    rows, (found,) = checked_fine_maps(variants, [suffix], sizes, ld, panel_size, *options)
    kept = names.take(rows)
    result = SusieResult(
        pd.Series(found.pip, pd.Index(kept, name="snp"), name="pip"),
        pd.DataFrame(set_columns(found, kept)),
        list(names.take(np.setdiff1d(np.arange(len(names)), rows, assume_unique=True))),
        found.status,
    )
    for concern in concerns("susie", result):
        warn(concern)
    return result


def sample_size(variants: Instruments, suffix: str) -> float:
    """The median of a trait's n, or NaN."""
    known = (sizes := optional_column(variants, f"n{suffix}"))[sizes > 0]
    return float(np.median(known)) if len(known) else np.nan


def set_columns(found: FineMap, names: Any) -> dict[str, Any]:
    """The table of credible sets, with the most probable variants of each first."""
    ordered = [
        signal.rows[np.lexsort([signal.rows != signal.hit, -found.pip[signal.rows].round(9)])]
        for signal in found.signals
    ]
    rows, sizes = np.concatenate([np.zeros(0, np.intp), *ordered]), list(map(len, ordered))
    numbers, purity = 1 + np.arange(len(sizes)), np.array([signal.purity for signal in found.signals])
    values = numbers.repeat(sizes), names.take(rows), found.pip[rows], purity.repeat(sizes)
    return dict(zip(SET_COLUMNS, values, strict=True))


def checked_fine_maps(
    variants: Instruments, suffixes: list[str], sizes: list[float], ld: Ld, panel_size: Any, *options: Any
) -> tuple[Rows, list[FineMap]]:
    """The rows whose z-scores agree with a user's LD, and each trait's signals among them."""
    people = None if panel_size is None else number("panel_size", panel_size, 1)
    z, ranks = np.array([z_scores(variants, suffix) for suffix in suffixes]), tie_ranks(variants)
    matrix, rows = region_ld(ld, variants), np.arange(variants.count)

    def fit(ld: Ld) -> list[FineMap]:
        padded = padded_ld(ld, padded_size(len(rows)))
        pairs = zip(z[:, rows], sizes, strict=True)
        return [fine_map(own, padded, ranks[rows], n, people, *options) for own, n in pairs]

    found = fit(matrix)
    hits = [signal.hit for own in found if len(own.signals) > 1 for signal in own.signals]
    if hits and len(flipped := _flipped_near(hits, z, matrix, ranks)):
        listed = ", ".join(map(str, variant_names(variants).take(flipped[:10])))
        warn(f"Left out, as z contradicts the neighbours' and the alleles may be flipped: {listed}.")
        rows = np.setdiff1d(rows, flipped)
        found = fit(
            LowRank(matrix.factor[rows]) if isinstance(matrix, LowRank) else between(matrix, rows, rows)
        )
    return rows, found


def _flipped_near(hits: list[int], z: Floats, ld: Ld, ranks: Floats) -> Rows:
    """A flipped allele makes a signal of its own, so only the signals' neighbours need checking."""
    closeness = np.abs(between(ld, hits, np.arange(z.shape[1]))).round(9)
    # Each signal brings its own closest variants, so that a large block of LD cannot crowd out the others'.
    in_turn = np.lexsort([np.broadcast_to(ranks, closeness.shape), -closeness]).T.ravel()
    rows = pd.unique(in_turn[: _NEIGHBOURS * len(hits)])[:_NEIGHBOURS]
    values, vectors = np.linalg.eigh(between(ld, rows, rows))
    factor = np.pad(vectors * np.sqrt(values.clip(0)), [(0, 0), (0, _NEIGHBOURS - len(rows))])
    return rows[check_against_ld(z[:, rows], LowRank(factor)).contradicts]
