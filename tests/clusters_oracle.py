"""The clustering procedure as a plain SciPy loop, written from the paper."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.cluster import hierarchy


class Club(NamedTuple):
    members: np.ndarray
    kept: np.ndarray


def ward(values, cap):
    """Index arrays of the clusters with the best Calinski-Harabasz index, in rising order."""
    n, most = len(values), min(cap, len(np.unique(values)) - 1)
    best, best_index = np.zeros(n, int), -np.inf
    if most >= 2:
        tree = hierarchy.linkage(values[:, None], "ward")
        for k in range(2, most + 1):
            labels = hierarchy.fcluster(tree, k, "maxclust") - 1
            fitted = (np.bincount(labels, values) / np.bincount(labels))[labels]
            index = (
                np.sum((fitted - values.mean()) ** 2) / (k - 1) / (np.sum((values - fitted) ** 2) / (n - k))
            )
            if index > best_index:
                best, best_index = labels, index
    return sorted(
        (np.flatnonzero(best == label) for label in np.unique(best)), key=lambda rows: values[rows[0]]
    )


def least(items, *keys):
    """The first item that minimises each key in turn, with ties up to rounding."""
    for key in keys:
        scores = [key(item) for item in items]
        items = [item for item, score in zip(items, scores, strict=True) if score <= min(scores) + 1e-12]
    return items[0]


def select(z, y, rows, max_clubs=20, max_subgroups=10):
    """The clubs of at least three among ``rows``, which may repeat."""
    clubs = []
    for side in (rows[z[rows] < 0], rows[z[rows] >= 0]):
        for members in (side[cluster] for cluster in ward(z[side], max_clubs)):
            if len(members) >= 3:
                median = np.median(y[members])
                kept = least(
                    [members[cluster] for cluster in ward(y[members], max_subgroups)],
                    lambda group: -len(group),
                    lambda group, median=median: abs(y[group].mean() - median),
                    lambda group: abs(y[group].mean()),
                )
                clubs.append(Club(members, kept))
    return clubs


def matches(z, reference, clubs):
    """For each club of the reference, the number of the club that matches it, or None."""
    ranges = [(number, z[club.members].min(), z[club.members].max()) for number, club in enumerate(clubs)]
    found = []
    for median in (np.median(z[club.members]) for club in reference):
        same_sign = [item for item in ranges if (item[1] < 0) == (median < 0)]
        keys = (
            lambda item, median=median: max(item[1] - median, median - item[2], 0),
            lambda item: abs(item[1]),
        )
        found.append(least(same_sign, *keys)[0] if same_sign else None)
    return found


def estimates(z, x, y, reference, clubs):
    """The slope of every pair of the reference's clubs, and last the plurality slope."""
    sums = np.array(
        [[x[club.kept] @ y[club.kept], x[club.kept] @ x[club.kept]] for club in clubs] + [[np.nan] * 2]
    )
    match = np.array([-1 if number is None else number for number in matches(z, reference, clubs)])
    first, second = (match[side] for side in np.triu_indices(len(reference), 1))
    pooled = np.vstack(
        [sums[first] + sums[second] * (first != second)[:, None], sums[:-1].sum(0) if clubs else sums[-1]]
    )
    return pooled[:, 0] / pooled[:, 1]


def bca(estimate, bootstrap, jackknife):
    bootstrap, jackknife = bootstrap[~np.isnan(bootstrap)], jackknife[~np.isnan(jackknife)]
    tied = np.isclose(bootstrap, estimate, rtol=1e-11, atol=0)
    below = np.sum((bootstrap < estimate) & ~tied) + tied.sum() / 2
    bias = stats.norm.ppf(np.clip(below, 0.5, len(bootstrap) - 0.5) / len(bootstrap))
    deviation = jackknife.mean() - jackknife
    varies = np.ptp(jackknife) > 1e-11 * abs(estimate)
    acceleration = np.sum(deviation**3) / (6 * np.sum(deviation**2) ** 1.5) if varies else 0
    z = bias + stats.norm.ppf([0.025, 0.975])
    return np.quantile(bootstrap, stats.norm.cdf(bias + z / (1 - acceleration * z)))
