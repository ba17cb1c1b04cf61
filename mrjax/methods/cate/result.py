"""CATE's tests, and the result that holds them."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from mrjax.methods.instruments import Floats
from mrjax.status import advice

PerVariable: TypeAlias = pd.Series | pd.DataFrame

_STATISTICS = ("beta", "se", "z", "pvalue", "fdr", "z_raw", "beta_unadjusted", "z_unadjusted")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CateResult:
    """Effects and tests by gene: Series for one primary variable, else DataFrames with a column for each.

    Attributes
    ----------
    beta, se, z_raw
        The adjusted effect, its large-sample standard error, and their ratio.
    z, pvalue, fdr
        The statistic (``z_raw``, calibrated if that was asked for), its two-sided p-value, and that p-value
        adjusted for the false discovery rate by Benjamini and Hochberg's method.
    beta_unadjusted, z_unadjusted
        Least squares without any factor, and its t statistic.
    gene_status
        ``"ok"``, ``"constant"`` or ``"degenerate"`` (the design explains the gene exactly), which are not
        tested, or ``"variance_floored"``.
    variables
        For each primary variable: the ``median`` and ``scale`` of ``z_raw``, which should be near 0 and 1,
        and the test that it is not confounded: ``confounding_chi2``, ``confounding_pvalue`` from χ², and
        ``confounding_pvalue_f``, which allows for few samples.
    factors, loadings, noise_variance
        The factor model, by sample and by gene. Factors and loadings are defined only up to a rotation.
    factor_evidence
        The prediction errors or eigenvalues from which ``n_factors`` was chosen, or None if it was given.
    loss
        That of the robust regression, or None if negative controls were used.
    """

    beta: PerVariable
    se: PerVariable
    z: PerVariable
    pvalue: PerVariable
    fdr: PerVariable
    z_raw: PerVariable
    beta_unadjusted: PerVariable
    z_unadjusted: PerVariable
    gene_status: pd.Series
    variables: pd.DataFrame
    n_factors: int
    factors: pd.DataFrame
    loadings: pd.DataFrame
    noise_variance: pd.Series
    factor_evidence: pd.Series | None
    loss: str | None
    status: str
    _of_counts: bool

    @property
    def caution(self) -> str | None:
        if self._of_counts:
            return "the values look like raw counts. Normalise them and take logarithms first."
        untested = self.gene_status.index[self.noise_variance.to_numpy() == 0]
        if untested.empty:
            return None
        return (
            f"{len(untested)} genes, such as {untested[0]}, have no residual variation and were not tested."
        )

    def to_frame(self) -> pd.DataFrame:
        """A row for each primary variable and gene."""
        genes, names = self.gene_status.index, self.variables.index
        rows = np.tile(np.arange(len(genes)), len(names))
        labels = {"gene": genes.to_flat_index()[rows], "variable": names.repeat(len(genes))}
        values = {name: getattr(self, name).to_numpy().ravel("F") for name in _STATISTICS}
        return pd.DataFrame(labels | values | {"status": self.gene_status.to_numpy()[rows]})

    def plot(self, axes: Any = None) -> Any:
        """The statistics before and after adjustment: a row of two axes for each primary variable."""
        from mrjax.methods.cate.figures import statistics

        return statistics(pd.DataFrame(self.z_unadjusted), pd.DataFrame(self.z_raw), self.n_factors, axes)

    def __repr__(self) -> str:
        summary = self.variables[["median", "scale"]].assign(
            confounding_p=self.variables["confounding_pvalue_f"], **{"fdr<0.05": self.fdr.lt(0.05).sum()}
        )
        lines = [
            f"cate: {len(self.factors)} samples, {len(self.gene_status)} genes, {self.n_factors} factors",
            summary.reset_index().to_string(index=False, float_format="{:.3g}".format),
            *(
                f"{count} genes are {status}"
                for status, count in self.gene_status.value_counts().items()
                if status != "ok"
            ),
        ]
        if self.status != "ok":
            lines.append(f"status {self.status}: {advice(self.status)}")
        return "\n".join(lines)


def _null_scale(z: Floats, df: int) -> float:
    """The scale at which t fits the middle of calibrated statistics.

    Affected genes inflate the median absolute deviation: 5% of them would bring the level of a 5% test
    below 4%. So the scale is refitted to the statistics inside the null's central 95%.
    """
    size, scale = np.abs(z), special.ndtri(0.75) / special.stdtrit(df, 0.75)
    if np.isnan(size).any():
        return np.nan
    for _ in range(3):
        central = size[size <= scale * special.stdtrit(df, 0.975)]
        scale = np.median(central) / special.stdtrit(df, 0.5 + 0.95 / 4) or scale
    return scale


def _benjamini_hochberg(pvalue: Floats) -> Floats:
    """Written out because importing ``scipy.stats`` takes longer than a typical fit."""
    order, adjusted = np.argsort(pvalue)[::-1], np.empty_like(pvalue)
    adjusted[order] = np.minimum.accumulate(pvalue[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted


def gene_tests(z_raw: Floats, tested: np.ndarray, rows: int, df: int, calibrate: bool) -> dict[str, Floats]:
    """``z``, ``pvalue`` and ``fdr`` by variable and gene, and ``median`` and ``scale`` by variable.

    The noise variances have ``df`` degrees of freedom, though they were divided by ``rows``.
    """
    median = np.median(z_raw[:, tested], axis=1, keepdims=True)
    scale = 1.4826 * np.median(np.abs(z_raw[:, tested] - median), axis=1, keepdims=True)
    if calibrate:
        z = (z_raw - median) / np.where(scale > 1e-10, scale, np.nan)
        t = z / np.array([[_null_scale(row, df)] for row in z[:, tested]])
    else:
        z, t = z_raw, z_raw * np.sqrt(df / rows)
    pvalue, fdr = 2 * special.stdtr(df, -np.abs(t)), np.full_like(z, np.nan)
    fdr[:, tested] = [_benjamini_hochberg(row) for row in pvalue[:, tested]]
    return {"z": z, "pvalue": pvalue, "fdr": fdr, "median": median[:, 0], "scale": scale[:, 0]}


def confounding_tests(confounding: Floats, effect_variance: Floats, rows: int) -> dict[str, Floats]:
    """Whether the factors depend on each primary variable: the χ² test, and Hotelling's version of it."""
    count = confounding.shape[1] or np.nan
    statistic, df = np.sum(confounding**2, axis=1) / effect_variance, rows - count + 1
    return {
        "confounding_chi2": statistic,
        "confounding_pvalue": special.chdtrc(count, statistic),
        "confounding_pvalue_f": special.fdtrc(count, df, statistic * df / (rows * count)),
    }
