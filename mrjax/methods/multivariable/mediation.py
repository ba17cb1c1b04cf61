"""How much of an exposure's effect passes through mediators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from mrjax import progress
from mrjax.errors import InputError, TooFewInstruments, warn
from mrjax.kernels.multivariable import mediation as kernel
from mrjax.methods.estimate import WaldTest, wald
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.limits import MAX_INSTRUMENTS, Limit
from mrjax.methods.multivariable.exposures import Exposures
from mrjax.methods.result import concerns
from mrjax.normal import Z95
from mrjax.options import checked_seed, p_threshold
from mrjax.runtime.launcher import launch
from mrjax.status import advice, word

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWS = 20_000
_MIN_PER_TRAIT = 3


class PathEffect(NamedTuple):
    """One estimate of a mediation analysis, with its 95% interval."""

    beta: float
    se: float
    ci: tuple[float, float]
    pvalue: float

    def to_dict(self) -> dict[str, float]:
        low, high = self.ci
        return {"beta": self.beta, "se": self.se, "ci_low": low, "ci_high": high, "pvalue": self.pvalue}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Mediation:
    """An exposure's effect on the outcome, split into what does and what does not pass through mediators.

    Attributes
    ----------
    total, direct, indirect, share
        Each has ``beta``, ``se``, ``ci`` and ``pvalue``. The total is the direct plus the indirect effect.
        The share mediated is indirect / total. Its interval is unbounded if the total may be 0.
    paths
        For each mediator: the exposure's effect on it, its effect on the outcome, and their product.
    conditional_f
        The strength of the instruments for the exposure and for each mediator, given the others.
    instruments
        The variants that were used. Those marked ``instruments_exposure`` give the total effect.
    """

    exposure: str
    mediators: tuple[str, ...]
    total: PathEffect
    direct: PathEffect
    indirect: PathEffect
    share: PathEffect
    paths: pd.DataFrame
    conditional_f: pd.Series
    n_instruments: int
    status: str
    instruments: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """A row for each ``effect``: total, direct, indirect and share."""
        common = {"n_instruments": self.n_instruments, "status": self.status}
        names = "total", "direct", "indirect", "share"
        return pd.DataFrame({"effect": name} | getattr(self, name).to_dict() | common for name in names)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The total, direct and indirect effects with their intervals."""
        from mrjax.methods.multivariable.figures import draw_effects

        rows = self.to_frame().head(3)
        return draw_effects(rows, rows["effect"].str.capitalize(), f"Effect of {self.exposure}", ax)

    def __repr__(self) -> str:
        rows = self.to_frame().drop(columns=["n_instruments", "status"])
        lines = [
            f"mediation: {self.exposure} through {', '.join(self.mediators)}; "
            f"{self.n_instruments} instruments",
            rows.to_string(index=False, float_format="{:.4g}".format, na_rep=""),
        ]
        if self.status != "ok":
            lines.append(f"status {self.status}: {advice(self.status)}")
        return "\n".join(lines)


def mediation(
    table: pd.DataFrame,
    exposure: str | None = None,
    mediators: str | Sequence[str] | None = None,
    *,
    threshold: float = 5e-8,
    correlation: ArrayLike | None = None,
    seed: int = 0,
) -> Mediation:
    """Split an exposure's effect into a direct one and an indirect one through mediators.

    The total effect comes from the exposure's instruments, and the direct effect from those and the
    mediators' together. Both are IVW estimates, corrected for weak instruments and the winner's curse.

    Parameters
    ----------
    table
        Independent instruments for the exposure and for the mediators, each with its effect on all of them:
        ``beta_exposure_NAME`` and ``se_exposure_NAME``, as from ``mr.harmonise`` and ``mr.clump``.
    exposure, mediators
        Their names. By default the exposure is the table's first, and all the others are mediators.
    threshold
        A variant is an instrument for each trait for which its p-value is below this. Give the threshold at
        which the table was selected, or 1 if it was selected in other people.
    correlation
        If samples overlap, the correlation of the errors of the exposure, the mediators and the outcome.
    seed
        For the draws behind the intervals of the indirect effect and the share.

    Returns
    -------
    Mediation
        The ``total``, ``direct`` and ``indirect`` effects and the ``share`` mediated. A conditional F below
        10 gives the status ``weak_instruments``.

    Raises
    ------
    InputError
        If the table or an option is invalid, or a trait has fewer than three instruments.

    References
    ----------
    Carter et al. (2021). Mendelian randomisation for mediation analysis: current methods and challenges for
    implementation. European Journal of Epidemiology 36, 465-478.

    Examples
    --------
    >>> both = mr.harmonise({"bmi": "bmi.tsv.gz", "sbp": "sbp.tsv.gz"}, "chd.tsv.gz")  # doctest: +SKIP
    >>> mr.mediation(mr.clump(both).index, "bmi", "sbp").share  # doctest: +SKIP
    """
    checked, random = Instruments(table, "mediation", 1), np.random.default_rng(checked_seed(seed))
    names = _names(checked, exposure, mediators)
    named = Exposures.of(checked, names, correlation)
    assert named
    limit = Limit.of("mediation", MAX_INSTRUMENTS, named.effort)
    limit.require(checked.count)
    least_z = -special.ndtri(p_threshold("threshold", threshold) / 2)
    passes = np.array(
        [
            np.abs(checked.column(f"beta_exposure_{name}"))
            > least_z * checked.positive(f"se_exposure_{name}")
            for name in names
        ]
    )
    for name, count in zip(names, passes.sum(axis=1), strict=True):
        if count < _MIN_PER_TRAIT:
            raise TooFewInstruments(
                f"mediation needs at least {_MIN_PER_TRAIT} instruments for each trait, but {name} has "
                f"{count} with a p-value below {threshold:g}. Add its instruments, or loosen threshold."
            )
    used = np.logical_or.reduce(passes)
    checked.subset(used, f"p-value for a trait is below {threshold:g}").require_at_least(len(names) + 2)

    with progress.task_if(limit.is_slow(checked.count), "Fitting the mediation"):
        fit = launch(kernel.fit, named.traits, float(least_z))
    total, direct, indirect, share, paths = _effects(fit, names[1:], random)
    result = Mediation(
        exposure=names[0],
        mediators=tuple(names[1:]),
        total=total,
        direct=direct,
        indirect=indirect,
        share=share,
        paths=paths,
        conditional_f=pd.Series(fit.conditional_f, names),
        n_instruments=int(used.sum()),
        status=word(fit.status),
        instruments=checked.frame.assign(instruments_exposure=passes[0])[used],
    )
    for concern in concerns("mediation", result):
        warn(concern)
    return result


def _names(table: Instruments, exposure: str | None, mediators: str | Sequence[str] | None) -> list[str]:
    """The exposure, then the mediators."""
    present, asked = table.exposures(None), [] if mediators is None else table.exposures(mediators)
    first = [name for name in present if name not in asked][:1] if exposure is None else [exposure]
    names = first + ([name for name in present if name not in first] if mediators is None else asked)
    if not first or not 2 <= len(set(names)) == len(names) or not set(names) <= set(present):
        raise InputError(
            "mediation needs an exposure and one or more other traits as mediators, each with the columns "
            f"beta_exposure_NAME and se_exposure_NAME. The table has: {', '.join(present) or 'none'}."
        )
    return names


def _effects(
    fit: kernel.Fit, mediators: list[str], random: np.random.Generator
) -> tuple[PathEffect, PathEffect, PathEffect, PathEffect, pd.DataFrame]:
    """The total, direct and indirect effects, the share, and the paths through each mediator.

    A product or ratio of estimates is far from normal, so its interval is read from draws of the estimates.
    """
    beta, se, df, count = np.asarray(fit.beta), np.sqrt(np.diag(fit.cov)), np.asarray(fit.df), len(mediators)
    simple = [PathEffect(**wald(*own)) for own in zip(beta, se, df, strict=True)]
    (*onto, total), (direct, *onwards) = simple[: count + 1], simple[count + 1 :]
    variances, axes = np.linalg.eigh(np.nan_to_num(fit.cov))
    errors = (axes * np.sqrt(np.maximum(variances, 0))) @ random.standard_normal((len(beta), _DRAWS))
    # Widened so that each estimate's own draws give its t interval.
    draws = beta[:, None] + (special.stdtrit(df, 0.975) / Z95)[:, None] * errors

    def derived(value: float, gradient: Floats, drawn: Floats, pvalue: float | None) -> PathEffect:
        error = float(np.sqrt(gradient @ fit.cov @ gradient))
        low, high = np.quantile(drawn, [0.025, 0.975], method="nearest").tolist()
        pvalue = float(WaldTest(value, error, df.min()).pvalue()) if pvalue is None else pvalue
        return PathEffect(float(value), error, (low, high), pvalue)

    first, second = slice(count), slice(count + 2, None)
    products, drawn, unit = beta[first] * beta[second], draws[first] * draws[second], np.eye(len(beta))
    gradients = unit[first] * beta[second, None] + unit[second] * beta[first, None]
    # A path is there only if both of its steps are, so its p-value is the larger of theirs.
    joint = [max(one.pvalue, other.pvalue) for one, other in zip(onto, onwards, strict=True)]
    through = list(map(derived, products, gradients, drawn, joint))
    gradient, drawn = gradients.sum(axis=0), drawn.sum(axis=0)
    indirect = through[0] if count == 1 else derived(products.sum(), gradient, drawn, None)

    with np.errstate(divide="ignore", invalid="ignore"):
        ratio, sign = np.divide(indirect.beta, total.beta), np.sign(total.beta)
        # As in Fieller's interval, a total of the other sign stands for a share beyond every bound.
        ratios = sign * drawn / np.maximum(sign * draws[count], 0)
        share = derived(ratio, (gradient - ratio * unit[count]) / total.beta, ratios, np.nan)
    if total.pvalue >= 0.05:
        share = share._replace(ci=(-np.inf, np.inf))

    kinds = "exposure_on_mediator", "mediator_on_outcome", "indirect"
    paths = pd.DataFrame(
        {"mediator": name, "effect": kind} | effect.to_dict()
        for name, *effects in zip(mediators, onto, onwards, through, strict=True)
        for kind, effect in zip(kinds, effects, strict=True)
    )
    return total, direct, indirect, share, paths
