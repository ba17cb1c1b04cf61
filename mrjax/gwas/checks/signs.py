"""Whether effects have the signs of their stated alleles, judged without a study's own frequencies."""

from typing import NamedTuple

import numpy as np

from mrjax.gwas.io.cells import Floats, Mask

_MIN_PAIRS, _MIN_CONTRARY = 20, 8
_BLOCKS, _SIGNIFICANT_T = 100, 3


class SignTest(NamedTuple):
    """Pairs of variants in strong LD: which have two clear z-scores, and which of those contradict the LD."""

    tested: Mask
    contrary: Mask

    @property
    def failed(self) -> bool:
        # Sound files stay below 2%, even from another population.
        return bool(self.contrary.sum() >= max(_MIN_CONTRARY, 0.07 * self.tested.sum()))


def against_ld(first: Floats, second: Floats, r: Floats) -> SignTest:
    """Compare the z-scores of pairs of variants with their strong correlations ``r``.

    Lost or exchanged signs leave the sizes of a pair alike. If even those differ, as when a meta-analysis
    has other people at each variant, the signs say nothing and no pair is tested.
    """
    sizes = np.minimum(np.abs([first, second]), 10)
    known = np.isfinite(sizes).all(axis=0)
    tested = (sizes > 1).all(axis=0)
    covariance = np.cov(sizes[:, known]) if tested.sum() >= _MIN_PAIRS else np.zeros((2, 2))
    tested &= covariance[0, 1] > 0.6 * np.sqrt(covariance[0, 0] * covariance[1, 1])
    return SignTest(tested, tested & (first * second * r < 0))


def by_minor_allele(products: Floats, frequency: Floats) -> int:
    """Whether a study's effects follow its stated alleles (1) or the minor alleles (−1); 0 if unclear.

    ``products`` are its z-scores times another study's, in genome order, and ``frequency`` is that of its
    stated effect allele. Two traits' correlation cannot depend on which allele a file happens to name.
    """
    statistics = []
    for group in (frequency < 0.42, frequency > 0.58):
        if np.count_nonzero(group) < 10 * _BLOCKS:
            return 0
        means = np.array([block.mean() for block in np.array_split(np.clip(products[group], -9, 9), _BLOCKS)])
        statistics.append(means.mean() / max(means.std(ddof=1), 1e-12) * np.sqrt(_BLOCKS))
    return int(np.sign(np.prod(statistics))) if np.abs(statistics).min() > _SIGNIFICANT_T else 0
