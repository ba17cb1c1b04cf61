"""False positives, power and coverage on sparse, heavy-tailed genomes with a panel's LD.

The rows of one replicate share their noise and, where they can, their effects, which makes each further row
cheap. Replicates are independent. ``mr.study`` draws the same model as the scenario ``sparse``.
"""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
import typer

import mrjax as mr
from mrjax.simulate.population import Population
from mrjax.simulate.sparse import SparseGenome
from mrjax.workflows.genomes import REPLICATES_PER_LEARNING, draw_pairs

SMALL = (100_000, 100_000)


def factor(share, count, **more):
    return SparseGenome(factor_share=share, factor_n_causal=count, **more)


SCENARIOS = {
    "none": SparseGenome(),
    "none-100k": SparseGenome(n=SMALL),
    "factor-200000": factor(0.3, 200_000),
    "factor-10000": factor(0.3, 10_000),
    "factor-2500": factor(0.25, 2500),
    "factor-2500-100k": factor(0.25, 2500, n=SMALL),
    "factor-1000": factor(0.1, 1000),
    "reverse": SparseGenome(reverse=0.3),
    "reverse-100k": SparseGenome(reverse=0.3, n=SMALL),
    "faint-factor": factor(0.2, 2000, factor_loading=0.25),
    "0.03": SparseGenome(beta=0.03),
    "0.08-100k": SparseGenome(beta=0.08, n=SMALL),
    "0.1": SparseGenome(beta=0.1),
    "0.3": SparseGenome(beta=0.3),
    "effect-and-factor": factor(0.25, 2500, beta=0.1),
    "both-directions": SparseGenome(beta=0.2, reverse=0.3),
    "few": SparseGenome(beta=0.2, n=(12_000, 400_000)),
    # These were held out while the model was chosen.
    "sparser": factor(0.2, 500, n_causal=(2000, 2000)),
    "more-polygenic": factor(0.2, 10_000, n_causal=(50_000, 50_000)),
    "opposed-factor": factor(0.15, 1500, factor_loading=-0.5, overlap=0.5),
    "weak-reverse": SparseGenome(reverse=0.1, n=(1_000_000, 200_000)),
    "effect-against-factor": factor(0.25, 2500, beta=-0.1, factor_loading=0.7),
    "small-exposure": factor(0.25, 2500, n=(50_000, 400_000)),
}


def fit(method, pair, learned):
    """One method's row of results. ``apss`` is the default model, and ``apss_plain`` is ``robust=False``."""
    if method.startswith("apss"):
        table, background = pair.for_apss()
        return mr.apss.spec.fit(table, replace(background, **learned), robust=method == "apss").to_dict()
    if method == "cause":
        nuisance = mr.cause_nuisance(pair.effects())
        return mr.cause.spec.fit(pair.instruments(1e-3, 0.1), nuisance=nuisance).to_dict()
    options = {"n": min(pair.n)} if method == "cml" else {}
    return getattr(mr, method).spec.fit(pair.instruments(), **options).to_dict()


def replicate_rows(population, names, methods, replicates, seed) -> Iterator[dict]:
    learned = {}
    for number in range(replicates):
        pairs = draw_pairs(population, [SCENARIOS[name] for name in names], [seed, number])
        for name, pair in zip(names, pairs, strict=True):
            if number % REPLICATES_PER_LEARNING == 0:
                learned[name] = pair.learn(seed=number)
            for method in methods:
                row = fit(method, pair, learned[name])
                yield row | {"scenario": name, "method": method, "truth": SCENARIOS[name].beta}


def main(
    panel: str,
    replicates: int = 500,
    methods: str = "apss,apss_plain,ivw,weighted_mode,cml,mrmix",
    scenarios: str = ",".join(SCENARIOS),
    n_variants: int = 840_000,
    seed: int = 2,
):
    population = Population.of_panel(panel, n_variants)
    fits = pd.DataFrame(
        replicate_rows(population, scenarios.split(","), methods.split(","), replicates, seed)
    )
    fits["rejected%"] = 100 * (fits["pvalue"] < 0.05)
    fits["covered%"] = 100 * fits["truth"].between(fits["ci_low"], fits["ci_high"])
    columns = ["n_instruments", "beta", "rejected%", "covered%"]
    table = fits.groupby(["scenario", "method"], sort=False)[columns].mean()
    print(table.to_string(float_format="{:.3f}".format))
    return table


if __name__ == "__main__":
    typer.run(main)
