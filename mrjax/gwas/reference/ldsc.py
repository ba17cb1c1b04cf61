"""Heritabilities, genetic correlation and MR-APSS's background, by LD score regression."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrjax import progress
from mrjax.background import Background
from mrjax.errors import InputError, warn
from mrjax.gwas.checks.audit import Accept, Audit, accepted_checks, thinning
from mrjax.gwas.checks.precision import N_REMEDY
from mrjax.gwas.harmonise.consistency import check_pair
from mrjax.gwas.harmonise.pair import OUTSIZED, Pair, pair_up
from mrjax.gwas.harmonise.trait import ABSENT, Source, Trait, load_trait
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.read.snp_list import SnpList
from mrjax.gwas.reference.choose_scores import required_ld_scores
from mrjax.gwas.reference.ld_scores import LdScores
from mrjax.kernels.reference.ldsc_model import (
    BLOCKS,
    NUMPY,
    SYMMETRIC,
    Line,
    Variants,
    background_arrays,
    in_blocks,
    solve,
)
from mrjax.runtime.files import StrPath
from mrjax.status import Status, advice

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class Ldsc:
    """LD score regression of two traits, on the observed scale.

    Attributes
    ----------
    covariance, intercepts
        2 × 2, as estimated, with jackknife errors in ``*_se``. The diagonal of ``covariance`` is ``h2``.
    background
        Ω and C for ``mr.apss``: those estimates, made valid covariances if ``status`` says they were not.
    """

    traits: tuple[str, ...]
    covariance: Floats
    covariance_se: Floats
    intercepts: Floats
    intercepts_se: Floats
    r_g: float
    r_g_se: float
    n_variants: int
    status: str
    background: Background
    ledger: Ledger

    @property
    def h2(self) -> Floats:
        return np.diag(self.covariance)

    def to_dict(self) -> dict[str, Any]:
        """The estimates, as ``background.json`` records them."""
        return {name: value for name, value in vars(self).items() if name not in ("background", "ledger")}

    def to_frame(self) -> pd.DataFrame:
        """A row per estimate, with its standard error."""
        rows = []
        for index, trait in enumerate(self.traits):
            at = index, index
            rows.append(("h2", trait, self.covariance[at], self.covariance_se[at]))
            rows.append(("intercept", trait, self.intercepts[at], self.intercepts_se[at]))
        if len(self.traits) == 2:
            rows.append(("genetic_covariance", "both", self.covariance[0, 1], self.covariance_se[0, 1]))
            rows.append(("intercept", "both", self.intercepts[0, 1], self.intercepts_se[0, 1]))
            rows.append(("r_g", "both", self.r_g, self.r_g_se))
        table = pd.DataFrame(rows, columns=["quantity", "trait", "estimate", "se"])
        return table.assign(n_variants=self.n_variants, status=self.status)

    def __repr__(self) -> str:
        return self.to_frame().to_string(index=False)


def ldsc(
    exposure: Source,
    outcome: Source | None = None,
    ld_scores: StrPath | LdScores | None = None,
    *,
    hapmap3: StrPath | None = None,
    n: tuple[float | None, float | None] = (None, None),
    accept: Accept = None,
) -> Ldsc:
    """LD score regression of one trait or two, after the same quality control and checks as ``mr.analyse``.

    Parameters
    ----------
    exposure, outcome
        Genome-wide summary statistics: paths, or what ``mr.read_gwas`` returns.
    ld_scores
        A folder of LD scores. By default, those that ``mr.fetch`` stored.
    hapmap3
        A list of variants to keep, such as ``w_hm3.snplist``.
    n
        The two sample sizes, for files that have none.
    accept
        Checks whose failure should not refuse a study, as for ``mr.analyse``.

    Returns
    -------
    Ldsc
        Heritabilities on the observed scale, intercepts and the genetic correlation, with jackknife errors.
        ``to_frame()`` tabulates them, and ``background`` is what ``mr.apss`` takes.

    Raises
    ------
    InputError
        If there are no LD scores, fewer than 1,000 variants remain, a file holds only top hits, or a study
        fails a check: its n against its errors, or its frequencies against the other study's.

    References
    ----------
    Bulik-Sullivan et al. (2015). LD Score regression distinguishes confounding from polygenicity in
    genome-wide association studies. Nature Genetics 47, 291-295.

    Bulik-Sullivan et al. (2015). An atlas of genetic correlations across human diseases and traits.
    Nature Genetics 47, 1236-1241.

    Examples
    --------
    >>> fit = mr.ldsc("bmi.tsv.gz", "t2d.tsv.gz", "eur_w_ld_chr")  # doctest: +SKIP
    >>> fit.r_g, fit.r_g_se  # doctest: +SKIP
    """
    audit, scores = Audit(accepted_checks(accept)), required_ld_scores(ld_scores, hapmap3)
    listed = SnpList(scores.variants)
    first = load_trait(exposure, listed, n[0], accept=audit.accept)
    second = first if outcome is None else load_trait(outcome, listed, n[1], accept=audit.accept)
    pair = pair_up(scores.variants, first, second)
    if outcome is not None:
        pair = check_pair(audit, pair)
    for trait in dict.fromkeys([first, second]):
        check_heritability(audit, trait, scores.variants, scores.m)
    result = regress(pair, scores.m, compiled=False)
    if result.status != "ok":
        warn(f"ldsc: {result.status}. {advice(result.status)}")
    return replace(result, ledger=(first.study.ledger if outcome is None else pair.ledger) + result.ledger)


def check_heritability(audit: Audit, trait: Trait, sites: pd.DataFrame, m: float) -> None:
    """Refuse an n so small that the trait's heritability would be impossible."""
    every = thinning(len(sites))
    present = trait.alleles[every] != ABSENT
    z, ld_score = trait.z[every][present], sites["ld_score"].to_numpy()[every][present]
    # A study of a rare disease with as many cases as controls can pass 1 on the observed scale.
    study = trait.study
    limit = 3 if study.scale == "log_odds" or study.n_kind == "effective" or study.case_share else 1
    # The mean χ² bounds the heritability, so few traits need the regression.
    if not len(z) or (np.mean(z**2) - 1) * m < 0.8 * limit * trait.typical_n * ld_score.mean():
        return
    try:
        fit = regress(pair_up(sites, trait, trait), m, compiled=False)
    except InputError:
        return  # Top hits have no heritability to check.
    if fit.h2[0] - 3 * fit.covariance_se[0, 0] > limit:
        problem = (
            f"With n = {trait.typical_n:,.0f}, the heritability of {study.name} is {fit.h2[0]:.2f} "
            f"(SE {fit.covariance_se[0, 0]:.2f}), which is impossible: n is too small."
        )
        audit.fail("sample_size", study.name, problem, N_REMEDY)


def regress(pair: Pair, m: float, *, compiled: bool = True) -> Ldsc:
    """Regress a pair whose sites carry their LD scores, in genome order.

    The ``compiled`` kernel is faster from the second or third regression on, if JAX is loaded anyway.
    """
    pair.require_genome_wide()
    first, second, used = pair.exposure, pair.outcome, pair.shared & ~pair.outsized
    fitted = [first] if first is second else [first, second]
    z, n = np.stack([trait.z for trait in fitted]), np.stack([trait.n for trait in fitted])
    z[1:] *= pair.sign
    variants, edges = in_blocks(np, z, n, pair.sites["ld_score"].to_numpy(), used)
    with progress.task("LD score regression"), np.errstate(all="ignore"):
        lines = _compiled(variants, edges, float(m)) if compiled else solve(NUMPY, variants, edges, m)
    deleted = np.vstack([lines.deleted_slope, lines.deleted_intercept])
    if not np.isfinite(deleted).all():
        raise InputError("LD score regression has no solution: the LD scores or the statistics do not vary.")

    errors = _jackknife_se(deleted)
    with np.errstate(invalid="ignore", divide="ignore"):
        r_g, deleted_r_g = (
            g[1] / (np.sqrt(g[0]) * np.sqrt(g[2])) for g in (lines.slope, lines.deleted_slope)
        )
    covariance, intercepts = lines.slope[SYMMETRIC], lines.intercept[SYMMETRIC]
    background = background_of(lines, m)
    status = Status.OK
    if (lines.slope < 2 * errors[:3])[[0, 2]].any():
        status = Status.NO_HERITABILITY
    elif len(fitted) == 2 and not (
        np.array_equal(background.omega, covariance / m) and np.array_equal(background.c, intercepts)
    ):
        status = Status.BACKGROUND_ADJUSTED
    return Ldsc(
        traits=tuple(trait.study.name for trait in fitted),
        covariance=covariance,
        covariance_se=errors[:3][SYMMETRIC],
        intercepts=intercepts,
        intercepts_se=errors[3:][SYMMETRIC],
        r_g=float(r_g),
        r_g_se=float(_jackknife_se(deleted_r_g)),
        n_variants=int(used.sum()),
        status=status.word,
        background=background,
        ledger=Ledger().step("LD score regression", pair.shared.sum(), {OUTSIZED: pair.outsized.sum()}),
    )


def _compiled(variants: Variants, edges: NDArray[np.intp], m: float) -> Line:
    from mrjax.kernels.reference.ldsc import fit_blocks
    from mrjax.runtime.launcher import launch

    return launch(fit_blocks, variants, edges, m)


def background_of(lines: Line, m: float) -> Background:
    """Ω and C, made valid covariances, with their jackknife covariance."""
    return Background(*background_arrays(np, lines, m))


def _jackknife_se(deleted: Floats) -> Floats:
    return np.sqrt((BLOCKS - 1) * deleted.var(axis=-1))
