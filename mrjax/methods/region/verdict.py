"""What colocalisation and the exposure's signals say of an estimate from one region."""

from typing import NamedTuple

import numpy as np
from scipy import special

from mrjax.kernels.base import Effects
from mrjax.kernels.region.ld import Ld, between
from mrjax.methods.instruments import Floats
from mrjax.methods.region.coloc import Comparison, Priors
from mrjax.methods.result import Result
from mrjax.normal import z_of_p
from mrjax.status import HARMLESS, Status

SHARED_H4, DISTINCT_H3 = 0.9, 0.5
SIGNIFICANT, DISAGREEING = 0.05, 0.01
# Two hits this correlated cannot be told apart, so one is not held fixed for the other.
_SEPARABLE_R = 0.9


class Slopes(NamedTuple):
    """Each exposure signal's own slope, with the other signals of both traits held fixed.

    ``pvalue`` tests whether the slopes are equal, and is NaN for one signal.
    """

    beta: Floats
    se: Floats
    pvalue: float


class Verdict(NamedTuple):
    """The finding for the region, which is ``ok`` if a signal colocalises and no other contradicts it.

    ``decisive`` is the comparison behind it, and ``beta`` and ``se`` are the slope of that signal.
    """

    finding: Status
    decisive: Comparison
    beta: float = np.nan
    se: float = np.nan

    def status_of(self, result: Result) -> str:
        """An estimate's status. Only one that is significant needs the traits to colocalise."""
        is_significant = result.pvalue < SIGNIFICANT
        if np.isnan(result.beta) or (self.finding == Status.OUTCOME_TOO_WEAK and not is_significant):
            return result.status
        if self.finding != Status.OK:
            return self.finding.word
        # A signal of the outcome's own, in LD with the shared one, can pull an estimate away from its slope.
        is_pulled = abs(result.beta - self.beta) > z_of_p(DISAGREEING) * np.hypot(result.se, self.se)
        is_pulled |= is_significant and result.beta * self.beta < 0
        return Status.SIGNALS_DISAGREE.word if is_pulled and result.status in HARMLESS else result.status


def signal_slopes(effects: Effects, ld: Ld, hits: list[int], direct: list[int]) -> Slopes:
    """The slopes at the exposure's ``hits``, with a free direct effect at each of the ``direct`` variants."""
    rows, count = list(hits), len(hits)
    if not hits:
        return Slopes(np.zeros(0), np.zeros(0), np.nan)
    for row in direct:
        rows += [row] * bool(np.abs(between(ld, [row], rows)).max() < _SEPARABLE_R)
    x, se_x, y, se_y = (np.asarray(column)[rows] for column in effects[:4])
    inverse = np.linalg.inv(between(ld, rows, rows) + 1e-6 * np.eye(len(rows)))[:count]
    exposure, outcome, covariance = inverse @ (x / se_y), inverse @ (y / se_y), inverse[:, :count]
    ratio, slopes = (se_x / se_y)[:count] ** 2, outcome / exposure
    se = np.sqrt(covariance.diagonal() * (1 + slopes**2 * ratio)) / np.abs(exposure)
    weighted = np.linalg.solve(covariance, exposure)
    common = weighted @ outcome / (weighted @ exposure)
    residual = outcome - common * exposure
    q = residual @ np.linalg.solve(covariance, residual) / (1 + common**2 * ratio.mean())
    return Slopes(slopes, se, float(special.chdtrc(count - 1, q)) if count > 1 else np.nan)


def judge(comparisons: list[Comparison], priors: Priors, hits: list[int], slopes: Slopes) -> Verdict:
    """The verdict from these comparisons. ``slopes`` belong to the exposure's ``hits``."""
    posteriors = np.array([priors.posterior(pair.evidence, pair.method) for pair in comparisons])
    best = int(posteriors[:, 4].argmax())
    pair, (*_, h3, h4) = comparisons[best], posteriors[best]
    if h4 < SHARED_H4:
        return Verdict(Status.NOT_COLOCALISED if h3 > DISTINCT_H3 else Status.OUTCOME_TOO_WEAK, pair)
    finding = Status.SIGNALS_DISAGREE if slopes.pvalue < DISAGREEING else Status.OK
    if pair.method != "susie":
        return Verdict(finding, pair)
    signal = hits.index(pair.hit_exposure)
    return Verdict(finding, pair, float(slopes.beta[signal]), float(slopes.se[signal]))
