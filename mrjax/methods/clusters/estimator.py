"""Local effects from clustered instruments (Bia, Menta, Huber and D'Ambrosio 2026)."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mrjax import progress
from mrjax.errors import InputError, TooFewInstruments
from mrjax.kernels.base import Effects
from mrjax.kernels.clusters.clubs import MIN_CLUB, Resampling
from mrjax.kernels.clusters.ward import MAX_POINTS
from mrjax.methods.classic.regression import egger, ivw
from mrjax.methods.clusters.homogeneity import homogeneity
from mrjax.methods.clusters.intervals import N_SIMULATIONS, inference, simulate_bias
from mrjax.methods.clusters.noise import fit_noise
from mrjax.methods.clusters.replicates import Clustering, Replicates
from mrjax.methods.clusters.result import Clusters, Plurality
from mrjax.methods.estimate import wald
from mrjax.methods.instruments import Floats, Instruments, oriented
from mrjax.methods.result import COLUMNS, Result
from mrjax.options import checked_seed, require_size, whole_number
from mrjax.status import Status

_MAX_REPLICATES = 100_000
_LARGEST_CAP = 100
MAX_RESAMPLED = 2_000_000_000
# Replicate estimates held at once while intervals are formed: few enough to stay in cache.
_BLOCK_ELEMENTS = 1 << 16


def late_clusters(
    table: pd.DataFrame,
    *,
    n_boot: int = 1000,
    n_null: int = 1000,
    max_clubs: int = 20,
    max_subgroups: int = 10,
    orient: bool = False,
    seed: int = 0,
) -> Clusters:
    """Estimate local causal effects from clubs of instruments of similar strength.

    The instruments are clustered into clubs by their exposure z-scores, and each club into subgroups by its
    outcome effects. The largest subgroup of each club is kept, and each pair of clubs gives one estimate.

    Parameters
    ----------
    table
        Up to 500,000 instruments. Resampling treats them as independent.
    n_boot
        Bootstrap replicates. Each repeats the clustering and selection, as each jackknife replicate does.
    n_null
        Replicates for the homogeneity test; 0 skips it.
    max_clubs, max_subgroups
        The most clubs per sign, and subgroups per club. These caps usually decide the numbers.
    orient
        Turn every SNP to a positive exposure effect first, so that allele coding does not matter.
    seed
        Seeds the replicates.

    Returns
    -------
    Clusters
        The estimates of each pair and each club, the plurality estimate, and a test of one common effect.

    Raises
    ------
    InputError
        If the table or an option is invalid, or no club has three SNPs.

    References
    ----------
    Bia, Menta, Huber and D'Ambrosio (2026). The intervals ``ci_low`` to ``ci_high`` and the homogeneity test
    are not the paper's; its intervals are ``bca_low`` to ``bca_high``.

    Examples
    --------
    >>> from mrjax.simulate.margins import margins
    >>> fit = mr.late_clusters(margins(150, effects=(0.0, 0.6)))
    >>> fit.homogeneity.pvalue < 0.05
    True
    """
    n_boot = whole_number("n_boot", n_boot, 2, _MAX_REPLICATES)
    n_null = whole_number("n_null", n_null, 0, _MAX_REPLICATES)
    max_clubs = whole_number("max_clubs", max_clubs, 2, _LARGEST_CAP)
    max_subgroups = whole_number("max_subgroups", max_subgroups, 2, _LARGEST_CAP)
    instruments = Instruments(table, "late_clusters", minimum=MIN_CLUB)
    if instruments.count > MAX_POINTS:
        raise InputError(
            f"late_clusters takes up to {MAX_POINTS:,} instruments; the table has {instruments.count:,}."
        )
    work = {"instruments": instruments.count, "replicates": n_boot + n_null}
    require_size("late_clusters", MAX_RESAMPLED, work, "Lower n_boot or n_null.")
    order, z, data = _by_strength(instruments, orient)
    x, y = np.asarray(data.x), np.asarray(data.y)
    with progress.task("Clustering"):
        clustering = Clustering(z, x, y, max_clubs, max_subgroups, checked_seed(seed))
    if not clustering.total(x * x).any():
        raise TooFewInstruments(
            f"No club of these {instruments.count} instruments has {MIN_CLUB} SNPs that affect the exposure. "
            "Allow fewer clubs (max_clubs), or try a looser p-value threshold."
        )

    used, xy, xx = clustering.used, clustering.total(x * y), clustering.total(x * x)
    # A club whose exposure effects are all 0 has no slope.
    sloped = xx > 0
    slopes = xy / np.where(sloped, xx, np.nan)
    noise = fit_noise(z, data, clustering.kept)
    one_effect = noise.slope * noise.true_x, noise.scale, noise.errors
    with progress.task("Resampling", n_boot + clustering.n_jackknife + N_SIMULATIONS + n_null) as advance:
        bootstrap = clustering.replicate(Resampling.BOOTSTRAP, n_boot, advance)
        jackknife = clustering.replicate(Resampling.JACKKNIFE, clustering.n_jackknife, advance)
        excess, squares = simulate_bias(clustering, slopes, noise, advance)
        simulated = clustering.replicate(Resampling.NULL, n_null, advance, one_effect)

    rows = np.argsort(order)
    frame = instruments.frame.assign(
        club=clustering.number[clustering.slot][rows], kept=clustering.kept[rows]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        pairs, details = _local_effects(clustering, (xy, xx), (excess, squares), bootstrap, jackknife)
        details |= _subgroup_heterogeneity(clustering, data)
        details["stability"] = (
            np.nansum(bootstrap.overlap, 0)[used] / np.isfinite(bootstrap.overlap).sum(0)[used]
        )
        test = homogeneity(slopes[sloped], (simulated.xy / simulated.xx)[:, used][:, sloped], noise.errors)
    details["cap_reached"] = clustering.subgroups[used] == max_subgroups

    beta, bias = np.array([[xy.sum() / xx.sum()], [excess.sum() / squares.sum()]])
    columns = inference(beta, bias, bootstrap.plurality[None], jackknife.plurality[None])
    pooled: dict[str, Any] = {name: value.item() for name, value in columns.items()}
    plurality = Plurality(
        method="plurality",
        ci=(pooled.pop("ci_low"), pooled.pop("ci_high")),
        **pooled,
        n_instruments=int(clustering.kept.sum()),
        status=(Status.OK if pooled["se"] > 0 else Status.DEGENERATE).word,
        instruments=frame[frame["kept"]],
    )
    return Clusters(
        pairs=pairs,
        clubs=pd.DataFrame(_describe_clubs(clustering, z, used) | details),
        dropped=pd.DataFrame(_describe_clubs(clustering, z, ~used & (clustering.sizes > 0))),
        instruments=frame,
        plurality=plurality,
        comparison=_comparison(plurality, frame, x, y),
        homogeneity=test,
        cap_reached=bool((clustering.sizes > 0).reshape(2, -1).all(axis=1).any()),
    )


def _by_strength(instruments: Instruments, orient: bool) -> tuple[np.ndarray, Floats, Effects]:
    """The order of the rows by exposure z-score, with the sorted z-scores and effects."""
    x, se_x, y, se_y, weight = map(np.asarray, instruments.unpadded())
    if orient:
        x, y = oriented(x, y)
    # Equal ratios of rounded numbers, such as 0.03 / 0.006 and 0.035 / 0.007, can differ in their last bit.
    levels, level = np.unique(x / se_x, return_inverse=True)
    distinct = np.append(True, np.diff(levels) > 1e-13 * abs(levels[1:]))
    z = levels[distinct][np.cumsum(distinct) - 1][level]
    order = np.lexsort((se_y, y, x, z))
    return order, z[order], Effects._make(column[order] for column in (x, se_x, y, se_y, weight))


def _describe_clubs(clustering: Clustering, z: Floats, which: np.ndarray) -> dict[str, np.ndarray]:
    """The number, size and range of z of some clubs."""
    start, end = clustering.edges[:-1][which], clustering.edges[1:][which]
    return {
        "club": clustering.number[which],
        "n_snps": end - start,
        "z_min": z[start],
        "z_median": (z[(start + end - 1) // 2] + z[(start + end) // 2]) / 2,
        "z_max": z[end - 1],
    }


def _local_effects(
    clustering: Clustering,
    slope_sums: tuple[Floats, Floats],
    bias_sums: tuple[Floats, Floats],
    bootstrap: Replicates,
    jackknife: Replicates,
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """The pair table, and the same columns for each club alone.

    A pair's estimate and its bias are each a ratio of the two clubs' sums, which come as (top, bottom).
    A club paired with itself counts once, as doubling both sums changes no slope. That also covers the
    replicates in which both clubs of a pair match the same one.
    """
    used = clustering.used
    first, second = np.triu_indices(used.sum())
    sums = [slope_sums, bias_sums, *((each.xy.T[used], each.xx.T[used]) for each in (bootstrap, jackknife))]
    step = max(1, _BLOCK_ELEMENTS // max(len(bootstrap.xy), len(jackknife.xy)))
    blocks = []
    for start in range(0, len(first), step):
        g, h = first[start : start + step], second[start : start + step]
        blocks.append(inference(*((top[g] + top[h]) / (bottom[g] + bottom[h]) for top, bottom in sums)))
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    number, kept, alone = clustering.number[used], clustering.total(1).astype(int), first == second
    pairs = {"club_1": number[first], "club_2": number[second], "n_kept": kept[first] + kept[second]}
    pairs |= columns
    clubs = {"n_subgroups": clustering.subgroups[used], "n_kept": kept}
    return (
        pd.DataFrame({name: values[~alone] for name, values in pairs.items()}),
        clubs | {name: values[alone] for name, values in columns.items()},
    )


def _subgroup_heterogeneity(clustering: Clustering, data: Effects) -> dict[str, np.ndarray]:
    """Cochran's Q of each kept subgroup about its own IVW slope."""
    x, y = np.asarray(data.x / data.se_y), np.asarray(data.y / data.se_y)
    slopes = np.zeros(len(clustering.used))
    slopes[clustering.used] = clustering.total(x * y) / clustering.total(x * x)
    q, df = clustering.total((y - slopes[clustering.slot] * x) ** 2), clustering.total(1) - 1
    return {"q": q, "q_pvalue": np.where(df > 0, special.chdtrc(df, q), np.nan)}


def _comparison(plurality: Result, frame: pd.DataFrame, x: Floats, y: Floats) -> pd.DataFrame:
    """The paper's pooled Wald ratio is the unweighted slope; its standard error here is the sandwich one."""
    slope = x @ y / (x @ x)
    se = np.linalg.norm(x * (y - slope * x)) / (x @ x) * np.sqrt(len(x) / (len(x) - 1))
    pooled = Result(
        method="pooled_wald", **wald(slope, se), n_instruments=len(x), status="ok", instruments=frame
    )
    # The table shows each fit's status, so these need not warn.
    fits = [plurality, pooled, ivw.spec.fit(frame), egger.spec.fit(frame)]
    return pd.DataFrame([[fit.to_dict()[name] for name in COLUMNS] for fit in fits], columns=list(COLUMNS))
