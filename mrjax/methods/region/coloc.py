"""Colocalisation: whether two traits' signals in a region have the same causal variant."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mrjax.columns import TRAITS
from mrjax.errors import InputError, warn
from mrjax.kernels.region.susie import log_bayes_factor
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.region.signals import FineMap
from mrjax.methods.region.susie import checked_fine_maps, sample_size
from mrjax.methods.region.variants import (
    best_variant,
    optional_column,
    region_table,
    tie_ranks,
    variant_names,
    z_scores,
)
from mrjax.methods.result import concerns
from mrjax.options import number, require_pairs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HYPOTHESES = ("h0", "h1", "h2", "h3", "h4")
P12 = {"abf": 1e-5, "susie": 5e-6}
# The prior SD of a causal variant's effect: in SDs of a quantitative trait, and in log odds.
_PRIOR_SD, _PRIOR_LOG_ODDS = 0.15, 0.2


class Priors(NamedTuple):
    """The probability that a variant is causal for the exposure alone, the outcome alone, and both."""

    p1: float = 1e-4
    p2: float = 1e-4
    p12: float | None = None

    @classmethod
    def checked(cls, p1: float, p2: float, p12: float | None) -> "Priors":
        both = None if p12 is None else number("p12", p12, 0, 1)
        return cls(number("p1", p1, 0, 1), number("p2", p2, 0, 1), both)

    def posterior(self, evidence: Floats, method: str) -> Floats:
        """The five hypotheses' probabilities, from their log Bayes factors."""
        both = self.p12 or P12[method]
        weights = evidence + np.log([1, self.p1, self.p2, self.p1 * self.p2, both])
        weights = np.exp(weights - weights.max())
        return weights / weights.sum()


class Comparison(NamedTuple):
    """One signal of each trait, by the rows of their hits, with the five hypotheses' log Bayes factors."""

    method: str
    hit_exposure: int
    hit_outcome: int
    evidence: Floats


@dataclass(frozen=True, eq=False, repr=False)
class ColocResult:
    """The posterior probabilities of five hypotheses, for each pair of signals.

    ``h0``: neither trait has a causal variant. ``h1``, ``h2``: only the exposure, or only the outcome, has
    one. ``h3``: they have different ones. ``h4``: they share one.

    Attributes
    ----------
    comparisons
        First the one that assumes one causal variant for each trait, then those of SuSiE's signals.
    names
        The variants' IDs.
    """

    comparisons: list[Comparison]
    names: Any
    priors: Priors

    @property
    def h4(self) -> float:
        """The probability of a shared variant: the largest among SuSiE's signals, if both traits have any."""
        return float(self.priors.posterior(self.best.evidence, self.best.method)[4])

    @property
    def best(self) -> Comparison:
        """The comparison behind ``h4``."""
        candidates = self.comparisons[1:] or self.comparisons
        return max(candidates, key=lambda pair: self.priors.posterior(pair.evidence, pair.method)[4])

    def columns(self) -> dict[str, Any]:
        methods, first, second, _ = zip(*self.comparisons, strict=True)
        posteriors = np.array([self.priors.posterior(own.evidence, own.method) for own in self.comparisons])
        hits = {"hit_exposure": self.names.take(first), "hit_outcome": self.names.take(second)}
        return {"method": list(methods)} | hits | dict(zip(HYPOTHESES, posteriors.T, strict=True))

    def to_frame(self) -> pd.DataFrame:
        """A row for each comparison: ``method`` (abf or susie), the two hits, and ``h0`` to ``h4``."""
        return pd.DataFrame(self.columns())

    def sensitivity(self, comparison: Comparison | None = None) -> pd.DataFrame:
        """The probabilities of a comparison, by default the ``best``, over the plausible range of ``p12``."""
        pair, (p1, p2, p12) = comparison or self.best, self.priors
        used = p12 or P12[pair.method]
        grid = np.geomspace(min(p1 * p2, used), max(min(p1, p2), used), 81)
        rows = [self.priors._replace(p12=value).posterior(pair.evidence, pair.method) for value in grid]
        return pd.DataFrame(rows, pd.Index(grid, name="p12"), list(HYPOTHESES))

    def plot(self, ax: "Axes | None" = None, comparison: Comparison | None = None) -> "Axes":
        """How the probabilities depend on the prior ``p12``."""
        from mrjax.methods.region.figures import draw_prior_sensitivity

        pair = comparison or self.best
        return draw_prior_sensitivity(self.sensitivity(pair), self.priors.p12 or P12[pair.method], ax)

    def __repr__(self) -> str:
        return self.to_frame().to_string(index=False, float_format="{:.3g}".format)


def coloc(
    table: Any,
    ld: ArrayLike | None = None,
    *,
    binary: tuple[bool, bool] = (False, False),
    sd: tuple[float | None, float | None] = (None, None),
    panel_size: float | None = None,
    p1: float = 1e-4,
    p2: float = 1e-4,
    p12: float | None = None,
) -> ColocResult:
    """Weigh whether two traits share a causal variant in a region, or have different ones.

    Parameters
    ----------
    table
        All the variants of the region, at most 20,000, and not only the significant ones: the result of
        ``mr.harmonise``, or a table with both traits' ``beta`` and ``se``, or their ``z`` and ``n``.
    ld
        Signed correlations, as for ``ivw``. With them, each pair of SuSiE's signals is compared too, which
        allows for several causal variants.
    binary
        Whether the exposure's and the outcome's effects are log odds ratios.
    sd
        The standard deviations of quantitative traits, in the units of their effects. By default they are
        estimated from the standard errors, ``n`` and ``eaf``.
    panel_size
        As for ``susie``.
    p1, p2, p12
        The prior probability that a variant is causal for the exposure alone, for the outcome alone, and for
        both. ``p12`` is by default 1e-5 with one causal variant, and 5e-6 for SuSiE's signals.

    Returns
    -------
    ColocResult
        The probabilities of the five hypotheses.

    Raises
    ------
    InputError
        If the table, the matrix or an option is invalid, or a trait's units cannot be found.

    References
    ----------
    Giambartolomei et al. (2014). Bayesian test for colocalisation between pairs of genetic association
    studies using summary statistics. PLoS Genetics 10, e1004383.

    Wallace (2021). A more accurate method for colocalisation analysis allowing for multiple causal variants.
    PLoS Genetics 17, e1009440.

    Examples
    --------
    >>> mr.coloc(mr.harmonise("protein.tsv", "disease.tsv"), binary=(False, True)).h4  # doctest: +SKIP
    """
    priors, variants = Priors.checked(p1, p2, p12), region_table(table, "coloc")
    require_pairs(binary=binary, sd=sd)
    if ld is None and panel_size is not None:
        raise InputError("panel_size describes ld. Give both, or neither.")
    if variants.count == 1:
        raise InputError("With one variant, shared and distinct signals look alike. Give the whole region.")
    suffixes, ranks = [f"_{trait}" for trait in TRAITS], tie_ranks(variants)
    first, second = (_evidence(variants, *own) for own in zip(TRAITS, binary, sd, strict=True))
    comparisons = [compare("abf", first, second, ranks)]
    if ld is not None:
        sizes = [sample_size(variants, suffix) for suffix in suffixes]
        rows, found = checked_fine_maps(variants, suffixes, sizes, ld, panel_size)
        comparisons += compare_signals(found[0], found[1], rows)
        for concern in (concern for own in found for concern in concerns("susie", own)):
            warn(concern)
    return ColocResult(comparisons, variant_names(variants), priors)


def single_variant_evidence(z: Floats, se: Floats, sd: float | None) -> Floats:
    """Each variant's log Bayes factor, for a trait with this ``sd``, or None for log odds."""
    return np.asarray(log_bayes_factor(z**2, ((_PRIOR_LOG_ODDS if sd is None else _PRIOR_SD * sd) / se) ** 2))


def implied_sd(se: Floats, n: Floats, frequency: Floats) -> float:
    """A trait's standard deviation, as its standard errors imply, or NaN."""
    variances = 2 * frequency * (1 - frequency) * n * se**2
    known = variances[variances > 0]
    return float(np.sqrt(np.median(known))) if len(known) else np.nan


def hypotheses(first: Floats, second: Floats) -> Floats:
    """The log Bayes factors of h0 to h4, from the two traits' for each variant."""
    one, other = np.exp(first - first.max()), np.exp(second - second.max())
    # S1·S2 − S12 would cancel where one variant leads in both traits, so its own term is left out instead.
    rest = other.sum() - other
    rest[other.argmax()] = np.delete(other, other.argmax()).sum()
    both = first + second
    tops = np.array([0, first.max(), second.max(), first.max() + second.max(), both.max()])
    with np.errstate(divide="ignore"):
        return tops + np.log([1, one.sum(), other.sum(), one @ rest, np.exp(both - both.max()).sum()])


def compare(method: str, first: Floats, second: Floats, ranks: Floats) -> Comparison:
    return Comparison(
        method, best_variant(first, ranks), best_variant(second, ranks), hypotheses(first, second)
    )


def compare_signals(exposure: FineMap, outcome: FineMap, rows: np.ndarray) -> list[Comparison]:
    """Every pair of signals, which were found among these ``rows`` of the region."""
    return [
        Comparison("susie", rows[x.hit], rows[y.hit], hypotheses(x.log_bayes_factors, y.log_bayes_factors))
        for x in exposure.signals
        for y in outcome.signals
    ]


def _evidence(variants: Instruments, trait: str, is_binary: bool, sd: float | None) -> Floats:
    if is_binary and sd is not None:
        raise InputError(f"The {trait} is binary, so it takes no sd.")
    z, n = z_scores(variants, f"_{trait}"), optional_column(variants, f"n_{trait}")
    frequency = optional_column(variants, f"eaf_{trait}")
    for name in ("eaf_exposure", "eaf_outcome", "eaf"):
        frequency = np.where(np.isnan(frequency), optional_column(variants, name), frequency)
    if np.isnan(optional_column(variants, f"se_{trait}")).all():
        if is_binary or sd is not None:
            raise InputError(f"binary and sd describe beta and se, which the {trait} lacks.")
        return single_variant_evidence(z, errors_in_sds(variants.positive(f"n_{trait}"), frequency), 1)
    se = variants.positive(f"se_{trait}")
    if not is_binary and np.isnan(sd := implied_sd(se, n, frequency) if sd is None else number("sd", sd)):
        raise InputError(
            f"The prior needs the units of the {trait}. Give sd= (1 for effects in SDs), binary=, or the "
            f"columns n_{trait} and eaf_{trait}."
        )
    return single_variant_evidence(z, se, sd)


def errors_in_sds(n: Floats, frequency: Floats) -> Floats:
    """The standard errors of a trait of variance 1. A variant of unknown frequency is taken as common."""
    variance = 2 * frequency * (1 - frequency)
    return 1 / np.sqrt(n * np.where(variance > 0, variance, 0.35))
