"""Coverage of late_clusters' intervals, and its homogeneity test's size and power, as in docs/clusters.md."""

from typing import Annotated

import numpy as np
import pandas as pd
import typer

import mrjax as mr
from mrjax.simulate.margins import margins

EFFECTS = {"one effect": (0.3,), "margins": (0.0, 0.3, 0.6)}
INVALID = {"none": {}, "balanced": {"invalid": 0.3}, "directional": {"invalid": 0.3, "direct_mean": 0.01}}


def covers(rows, truth, kind):
    return np.mean((rows[f"{kind}_low"] <= truth) & (truth <= rows[f"{kind}_high"]))


def judge(table, seed, draws):
    """A set of SNPs aims at the mean of their true effects, weighted as its slope weights them."""
    fit = mr.late_clusters(table, seed=seed, **draws)
    kept = fit.plurality.instruments
    weight = kept["beta_exposure"] ** 2
    top, bottom = (np.bincount(kept["club"], values) for values in (weight * kept["effect"], weight))
    first, second = fit.pairs["club_1"], fit.pairs["club_2"]
    truth, pooled = (top[first] + top[second]) / (bottom[first] + bottom[second]), top.sum() / bottom.sum()
    return {
        "pairs_bca": covers(fit.pairs, truth, "ci"),
        "pairs_percentile": covers(fit.pairs, truth, "percentile"),
        "pairs_normal": np.mean(abs(fit.pairs["beta"] - truth) <= 1.96 * fit.pairs["se"]),
        "plurality_bca": covers(fit.plurality.to_dict(), pooled, "ci"),
        "plurality_percentile": covers(fit.plurality.to_dict(), pooled, "percentile"),
        "plurality_normal": abs(fit.plurality.beta - pooled) <= 1.96 * fit.plurality.se,
        "plurality_bias": fit.plurality.beta - pooled,
        "ivw_bias": fit.comparison.set_index("method")["beta"]["ivw"] - pooled,
        "rejected": fit.homogeneity.pvalue <= 0.05,
    }


def study(n_snps, runs, draws):
    """``runs`` tables with one effect, for the test's size, and a fifth as many with margins."""
    rows = {}
    for name, effects in EFFECTS.items():
        for kind, options in INVALID.items():
            seeds = range(runs if len(effects) == 1 else max(runs // 5, 1))
            outcomes = [judge(margins(n_snps, effects, seed=seed, **options), seed, draws) for seed in seeds]
            rows[name, kind] = pd.DataFrame(outcomes).mean()
    return pd.DataFrame(rows).T


def main(
    n_snps: Annotated[int, typer.Argument()] = 173,
    runs: Annotated[int, typer.Argument()] = 1000,
    quick: bool = False,
):
    draws = {"n_boot": 100, "n_null": 39} if quick else {"n_boot": 500, "n_null": 199}
    table = study(n_snps, 3 if quick else runs, draws)
    print(table.round(3).to_string())
    return table


if __name__ == "__main__":
    typer.run(main)
