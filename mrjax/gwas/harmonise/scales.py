"""From a standardised causal effect to the files' own units and to the liability scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, Protocol

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.gwas.harmonise.pair import Pair
from mrjax.gwas.read.reader import Gwas

PerTrait = tuple[float | None, float | None]

_RARE = 0.01


class Measured(Protocol):
    """A study, with the variance of its trait that its standard errors imply."""

    @property
    def study(self) -> Gwas: ...

    @property
    def variance(self) -> float: ...


@dataclass(frozen=True)
class Scales:
    """Factors that turn β into other units. NaN where one is not known.

    Attributes
    ----------
    file_units, by_method
        The factor to the files' units: from the whole genome, and for each method that fits the files' own
        effects, from its instruments. ``to_file_units`` picks the right one.
    comparable
        Gives the least that β can be with each binary trait on its liability scale. It serves to judge
        whether an effect is too large to run in the direction tested.
    standardised
        Whether β is in outcome SDs per exposure SD. Without sample sizes it is in the files' units.
    """

    file_units: float
    liability: float
    exposure_scale: str
    outcome_scale: str
    exposure_n_kind: str | None
    outcome_n_kind: str | None
    comparable: float = 1.0
    standardised: bool = True
    by_method: Mapping[str, float] = field(default_factory=dict)

    def to_file_units(self, method: str) -> float:
        """The factor that turns a method's β into the files' units."""
        return self.by_method.get(method, self.file_units)

    def columns(self, results: pd.DataFrame) -> pd.DataFrame:
        """The estimates and intervals of ``results`` on every scale that is known."""
        factors = np.array([self.to_file_units(name) for name in results.get("method", [""] * len(results))])
        return pd.DataFrame(self._scaled(results, factors), index=results.index)

    def of_row(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """``columns`` for one result's ``to_dict()``."""
        return self._scaled(row, self.to_file_units(row["method"]))

    def _scaled(self, results: Any, factors: Any) -> dict[str, Any]:
        values = np.array([results[name] for name in ("beta", "ci_low", "ci_high")], dtype=float)
        scaled = {}
        if not np.isnan(factors).all():
            scaled["beta_file_units"] = values * factors
            if self.outcome_scale == "log_odds":
                with np.errstate(over="ignore"):
                    scaled["odds_ratio"] = np.exp(values * factors)
        if not math.isnan(self.liability):
            scaled["beta_liability"] = values * self.liability
        columns = {
            f"{name}{suffix}": column
            for name, own in scaled.items()
            for suffix, column in zip(("", "_low", "_high"), own, strict=True)
        }
        described = {name: value for name, value in vars(self).items() if name.endswith(("_scale", "_kind"))}
        return columns | described | {"beta_units": "sd" if self.standardised else "file"}


def find_scales(pair: Pair, prevalence: PerTrait, case_share: PerTrait) -> Scales:
    """The scales of a genome-wide pair. The options are None for a trait that is not binary."""
    x, y = pair.exposure, pair.outcome
    ratios = y.se / x.se * np.sqrt(y.n / x.n)
    ratios = ratios[np.isfinite(ratios)]
    return scales_of(x, y, prevalence, case_share, float(np.median(ratios)) if len(ratios) else math.nan)


def scales_of(
    x: Measured,
    y: Measured,
    prevalence: PerTrait,
    case_share: PerTrait,
    file_units: float = math.nan,
    *,
    standardised: bool = True,
) -> Scales:
    """The scales of an exposure ``x`` and an outcome ``y``."""
    exposure, outcome = x.study, y.study
    if not standardised and any(value is not None for value in prevalence):
        raise InputError(
            f"The liability scale needs the sample sizes of both {exposure.name} and {outcome.name}: give "
            "n= (--exposure-n, --outcome-n), or leave out the prevalence."
        )
    of_exposure, of_outcome = map(_liability_factor, (exposure, outcome), prevalence, case_share)
    return Scales(
        file_units,
        of_outcome / of_exposure if any(value is not None for value in prevalence) else math.nan,
        exposure.scale,
        outcome.scale,
        exposure.n_kind,
        outcome.n_kind,
        _plausible_factor(y, prevalence[1], case_share[1], _RARE)
        / _plausible_factor(x, prevalence[0], case_share[0], 0.5),
        standardised,
    )


def _plausible_factor(
    trait: Measured, prevalence: float | None, case_share: float | None, most: float
) -> float:
    """The liability factor. An unknown prevalence is the study's share of cases, but at ``most`` this."""
    study = trait.study
    share = case_share or study.case_share
    if prevalence is None and share is None:
        if study.scale not in ("log_odds", "linear_binary") and study.n_kind != "effective":
            return 1.0
        balance = trait.variance if study.scale == "linear_binary" else 1 / trait.variance
        # P(1 − P) follows from the standard errors. Without them, a balanced study is assumed.
        share = 0.5 - math.sqrt(0.25 - balance) if 0 < balance < 0.25 else 0.5
    if prevalence is None and share is not None:
        prevalence = min(share, 1 - share, most)
    return _liability_factor(study, prevalence, share)


def _liability_factor(gwas: Gwas, prevalence: float | None, case_share: float | None) -> float:
    """What turns a standardised effect on a 0/1 trait into SDs of liability, or 1 for other traits."""
    if prevalence is None:
        return 1.0
    # An effective sample size is that of an equally powerful study with as many cases as controls.
    share = 0.5 if gwas.n_kind == "effective" else gwas.case_share if case_share is None else case_share
    if share is None:
        raise InputError(
            f"The liability scale needs the share of cases in {gwas.name}: give case_share= "
            "(--exposure-case-share or --outcome-case-share), or 0.5 if its n is the effective one."
        )
    if not (0 < prevalence < 1 and 0 < share < 1):
        raise InputError(f"A prevalence and a case share lie between 0 and 1; got {prevalence} and {share}.")
    density = NormalDist().pdf(NormalDist().inv_cdf(prevalence))
    return prevalence * (1 - prevalence) / (density * math.sqrt(share * (1 - share)))
