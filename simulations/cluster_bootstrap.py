"""Coverage of late_clusters' intervals, and its homogeneity test's size and power, as in docs/clusters.md."""

from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import mrjax as mr
from mrjax.simulate.margins import margins

EFFECTS = {"one effect": (0.3,), "margins": (0.0, 0.3, 0.6)}
INVALID = {"none": {}, "balanced": {"invalid": 0.3}, "directional": {"invalid": 0.3, "direct_mean": 0.01}}


def selected_snps(n_snps, seed, effect=0.8):
    """Valid SNPs that passed p < 5e-8, with the winner's curse and allele frequencies from 0.5% to 50%."""
    rng = np.random.default_rng(seed)
    true_z = rng.standard_t(4, 400 * n_snps)
    z = rng.normal(true_z)
    chosen = np.flatnonzero(abs(z) > 5.45)[:n_snps]
    frequency = rng.uniform(0.005, 0.5, n_snps)
    se = 0.0015 / np.sqrt(2 * frequency * (1 - frequency))
    outcome = rng.normal(effect * true_z[chosen] * se, 2 * se)
    columns = {"beta_exposure": z[chosen] * se, "se_exposure": se, "beta_outcome": outcome}
    return pd.DataFrame(columns | {"se_outcome": 2 * se, "effect": effect})


FURTHER = {
    "negative effect, directional": partial(margins, effects=(-0.3,), invalid=0.3, direct_mean=0.01),
    "effect of 1": partial(margins, effects=(1.0,)),
    "margins of opposite signs": partial(margins, effects=(0.4, -0.4), invalid=0.2),
    "no effect, 40% share a direct effect": partial(
        margins, effects=(0.0,), invalid=0.4, direct_mean=0.008, direct_sd=0.002
    ),
    "25% share an opposing direct effect": partial(
        margins, invalid=0.25, direct_mean=-0.006, direct_sd=0.001
    ),
    "half invalid, directional": partial(margins, invalid=0.5, direct_mean=0.01),
    "no effect, all valid": partial(margins, effects=(0.0,)),
    "all invalid, balanced": partial(margins, invalid=1.0, direct_sd=0.005),
    "winner's curse, rare alleles": selected_snps,
}


def coverage(name, rows, truth):
    """How often each interval covers, and the mean widths of ours and of ±1.96 se."""
    rows = rows.assign(
        normal_low=rows["beta"] - 1.96 * rows["se"], normal_high=rows["beta"] + 1.96 * rows["se"]
    )
    covered = {
        f"{name}_{kind}": np.mean((rows[f"{kind}_low"] <= truth) & (truth <= rows[f"{kind}_high"]))
        for kind in ("ci", "normal", "bca", "percentile")
    }
    widths = {f"{name}_width": rows["ci_high"] - rows["ci_low"], f"{name}_normal_width": 3.92 * rows["se"]}
    return covered | {column: width.mean() for column, width in widths.items()}


def average(draw, runs, draws):
    """The means over ``runs`` tables, with widths as multiples of ±1.96 se."""
    means = pd.DataFrame([judge(draw(seed=seed), seed, draws) for seed in range(runs)]).mean()
    for name in ("pairs", "plurality"):
        means[f"{name}_width"] /= means.pop(f"{name}_normal_width")
    return means


def judge(table, seed, draws):
    """A set of SNPs aims at the mean of their true effects, weighted as its slope weights them."""
    fit = mr.late_clusters(table, seed=seed, **draws)
    kept = fit.plurality.instruments
    weight = kept["beta_exposure"] ** 2
    top, bottom = (np.bincount(kept["club"], values) for values in (weight * kept["effect"], weight))
    first, second = fit.pairs["club_1"], fit.pairs["club_2"]
    truth, pooled = (top[first] + top[second]) / (bottom[first] + bottom[second]), top.sum() / bottom.sum()
    return {
        **coverage("pairs", fit.pairs, truth),
        **coverage("plurality", fit.plurality.to_frame(), pooled),
        "plurality_bias": fit.plurality.beta - pooled,
        "ivw_bias": fit.comparison.set_index("method")["beta"]["ivw"] - pooled,
        "rejected": fit.homogeneity.pvalue <= 0.05,
    }


def study(n_snps, runs, draws):
    """``runs`` tables with one effect, for the test's size, and a fifth as many with margins."""
    rows = {}
    for name, effects in EFFECTS.items():
        for kind, options in INVALID.items():
            count = runs if len(effects) == 1 else max(runs // 5, 1)
            rows[name, kind] = average(partial(margins, n_snps, effects, **options), count, draws)
    return pd.DataFrame(rows).T


def main(
    n_snps: Annotated[int, typer.Argument()] = 173,
    runs: Annotated[int, typer.Argument()] = 1000,
    further: bool = False,
    quick: bool = False,
):
    draws = {"n_boot": 100, "n_null": 39} if quick else {"n_boot": 500, "n_null": 199}
    runs = 3 if quick else runs
    if further:
        draws = {"n_boot": 100, "n_null": 0}
        rows = {name: average(partial(draw, n_snps), runs, draws) for name, draw in FURTHER.items()}
        table = pd.DataFrame(rows).T.drop(columns="rejected")
    else:
        table = study(n_snps, runs, draws)
    print(table.round(3).to_string())
    return table


if __name__ == "__main__":
    typer.run(main)
