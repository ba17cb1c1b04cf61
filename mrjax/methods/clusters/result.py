"""What ``mr.late_clusters`` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mrjax.methods.clusters.homogeneity import Homogeneity
from mrjax.methods.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Plurality(Result):
    """The slope over all kept SNPs.

    Attributes
    ----------
    se
        The bootstrap's standard deviation.
    bias
        The bias that keeping the largest subgroups causes, found by simulation. ``ci`` and ``pvalue`` allow
        for it, and ``beta`` is not corrected.
    bca_low, bca_high, percentile_low, percentile_high
        The paper's BCa interval, which covers too rarely, and the bootstrap's percentile interval.
    """

    bias: float
    bca_low: float
    bca_high: float
    percentile_low: float
    percentile_high: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Clusters:
    """What `late_clusters` found. docs/clusters.md lists the columns of the tables.

    Attributes
    ----------
    pairs
        The estimate, interval and p-value for each pair of clubs.
    clubs, dropped
        The clubs in use, and those with too few SNPs.
    instruments
        The table, with each SNP's ``club`` and whether it is ``kept``.
    plurality
        The slope over all kept SNPs.
    comparison
        That slope beside the pooled Wald ratio, IVW and Egger over all SNPs.
    homogeneity
        The test of one common effect.
    cap_reached
        Whether ``max_clubs``, and not the data, set the number of clubs of either sign.
    """

    pairs: pd.DataFrame
    clubs: pd.DataFrame
    dropped: pd.DataFrame
    instruments: pd.DataFrame
    plurality: Plurality
    comparison: pd.DataFrame
    homogeneity: Homogeneity
    cap_reached: bool

    def to_frame(self) -> pd.DataFrame:
        """A copy of ``pairs``."""
        return self.pairs.copy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the ranked pairs and, unless ``ax`` is given, a map of the pairs and the clubs' slopes."""
        from mrjax.methods.clusters.figures import overview, ranked_pairs

        pooled = self.comparison.set_index("method")["beta"]
        if ax is None:
            return overview(self.pairs, self.clubs, pooled, self.homogeneity.pvalue)
        return ranked_pairs(self.pairs, pooled, ax)

    def __repr__(self) -> str:
        kept = self.plurality.n_instruments
        lines = [
            f"{len(self.clubs)} clubs and {len(self.pairs)} pairs keep {kept:,} of "
            f"{len(self.instruments):,} SNPs; {len(self.dropped)} clubs were too small.",
            self.comparison.to_string(index=False, float_format="{:.4g}".format),
        ]
        if np.isfinite(self.homogeneity.pvalue):
            lines.append(
                f"Homogeneity: the slopes spread {self.homogeneity.spread:.2f} times as far as under "
                f"one effect, p = {self.homogeneity.pvalue:.3g}."
            )
        if self.cap_reached:
            lines.append("The cap on clubs set their number.")
        if capped := self.clubs["cap_reached"].sum():
            lines.append(f"The cap on subgroups set their number in {capped} of the clubs.")
        return "\n".join(lines)
