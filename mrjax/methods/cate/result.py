"""What ``mr.cate`` returns."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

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
        A row for each primary variable. The ``median`` and ``scale`` (MAD) of ``z_raw`` are near 0 and 1 if
        the model fits and few genes are affected. ``null_centre`` and ``null_scale`` are those of the t
        distribution behind the p-values. ``null_share`` is the share of unaffected genes if calibration
        found many affected ones, and otherwise NaN. ``confounding_chi2`` tests that the variable is not
        confounded, with ``confounding_pvalue`` from χ² and ``confounding_pvalue_f``, which allows for few
        samples.
    factors, loadings, noise_variance
        The factor model, by sample and by gene. Factors and loadings are defined only up to a rotation.
    factor_evidence
        The prediction errors or eigenvalues from which ``n_factors`` was chosen, or None if it was given.
    loss
        The loss of the robust regression, or None if negative controls were used.
    status
        ``"ok"``, or what went wrong with the fit as a whole.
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
    _cautions: tuple[str, ...]

    @property
    def caution(self) -> str | None:
        """What to check about the data, whatever the ``status``, or None."""
        cautions = list(self._cautions)
        if len(untested := self.gene_status.index[self.noise_variance.to_numpy() == 0]):
            cautions.append(
                f"{len(untested)} genes, such as {untested[0]}, have no residual variation "
                "and were not tested."
            )
        shifted = self.variables["null_centre"].abs() > self.variables["null_scale"]
        for name, row in self.variables[shifted].iterrows():
            cautions.append(
                f"Calibration moved the statistics of {name} by {-row.null_centre:.2g}. Either a confounder "
                "was missed, or most genes are affected: then use negative controls without calibration."
            )
        return " ".join(cautions) or None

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
        shown = ["median", "scale", *["null_share"] * int(self.variables["null_share"].notna().any())]
        summary = self.variables[shown].assign(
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
