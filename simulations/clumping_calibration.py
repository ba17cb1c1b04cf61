"""False positives, power and coverage of MR-APSS over the whole chain, on a million SNPs.

The LD is a PLINK panel's if --panel gives its prefix, and AR(1) otherwise.
"""

import numpy as np
import pandas as pd
import typer

from mrjax.gwas.io.genotypes import unpack
from mrjax.gwas.io.plink import read_bim
from mrjax.gwas.reference.panel import Panel
from mrjax.simulate.genome import Genome
from mrjax.simulate.regions import LENGTH, LdRegion
from mrjax.workflows.calibration import simulate_chain


def genome(n, h2, r_g, c1, c12, share=0.0, ratio=0.0, beta=0.0):
    n, h2 = (value if isinstance(value, tuple) else (value, value) for value in (n, h2))
    return Genome(beta, 1_000_000, n, h2, r_g, (c1, c12, c1), share, ratio)


SCENARIOS = {
    "1": genome(300_000, 0.15, 0, 1, 0, 0.002, 100),
    "2": genome(300_000, 0.15, 0.5, 1, 0, 0.002, 100),
    "3": genome(300_000, 0.15, 0.5, 1.2, 0.15, 0.002, 100),
    "4": genome(300_000, 0.15, 0.2, 1, 0, 0.01, 20),
    "5": genome(300_000, 0.15, 0.2, 1.2, 0.15, 0.01, 20),
    "6": genome(80_000, 0.1, 0.5, 1.05, 0.1, 0.001, 200),
    "7": genome(300_000, 0.15, 0.5, 1.1, 0.1),
    "8": genome(300_000, 0.15, 0.5, 1, 0.3, 0.01, 20),
    "9": genome(300_000, 0.15, 0.5, 1, 0.1),
    "10": genome(700_000, 0.2, 0.5, 1.15, 0.15, 0.002, 60),
    "11": genome(700_000, 0.25, 0.5, 1.05, 0.15),
    "12": genome(700_000, 0.2, 0.5, 1.05, 0.15, 0.01, 20),
    "power": genome(300_000, 0.15, 0.2, 1.2, 0.1, 0.002, 100, beta=0.1),
    "negative-effect": genome(300_000, 0.15, 0.2, 1.2, 0.1, 0.002, 100, beta=-0.1),
    "negative-rg": genome(500_000, 0.2, -0.5, 1.1, 0.1, 0.002, 80),
    "unequal-n": genome((700_000, 100_000), 0.2, 0.4, 1.05, 0.05, 0.003, 50),
    "weaker-exposure": genome((150_000, 700_000), (0.1, 0.25), 0.5, 1.05, 0.1, 0.002, 150),
    "5e-6": genome(500_000, 0.2, 0.5, 1.1, 0.15, 0.002, 80),
    "5e-8": genome(500_000, 0.2, 0.5, 1.1, 0.15, 0.002, 80),
    "unlinked": genome(700_000, 0.25, 0.5, 1.05, 0.15, 0.002, 60),
}


def panel_regions(prefix):
    """Consecutive regions of the panel's variants with a minor allele frequency above 0.05."""
    panel = Panel.find(prefix)
    names = pd.concat(batch["snp"].to_pandas() for own in panel.filesets for batch in read_bim(own.variants))
    variants = pd.DataFrame({"snp": names.head(100 * LENGTH)})
    _, place, genotypes, *_ = panel.extract(variants).look_up(variants)
    common = np.flatnonzero(np.abs(np.nanmean(unpack(genotypes), axis=1) / 2 - 0.5) < 0.45)
    runs = common[: len(common) // LENGTH * LENGTH].reshape(-1, LENGTH)
    return [LdRegion.of_panel(genotypes[run], place[run]) for run in runs]


def unlinked(region):
    """The same variants with no LD, too far apart to be clumped or merged."""
    eye = np.eye(LENGTH, dtype=np.float32)
    return LdRegion(eye, region.genotypes, 20_000_000 * np.arange(LENGTH), region.ld_score)


def summaries(name, fits):
    beta = SCENARIOS[name].beta
    for model, rows in fits.groupby("model", sort=False):
        rejected, z = rows["pvalue"] < 0.05, np.sign(rows["beta"].fillna(0)) * np.sqrt(rows["lrt"])
        covered = (rows["ci_low"] <= beta) & (beta <= rows["ci_high"]) if beta else ~rejected
        yield {
            "scenario": name,
            "model": model,
            "instruments": round(rows["n_instruments"].mean()),
            "rejected%": 100 * rejected.mean(),
            "covered%": 100 * covered.mean(),
            "unidentified%": 100 * (rows["status"] == "no_foreground").mean(),
            "not_converged": (rows["status"] == "not_converged").sum(),
            "mean_z": z.mean(),
            "sd_z": z.std(),
        }


def main(
    panel: str | None = None,
    replicates: int = 500,
    models: str = "robust",
    scenarios: str = ",".join(SCENARIOS),
    seed: int = 0,
    quick: bool = False,
):
    if quick:
        replicates, models, scenarios = 12, "threshold,learned", "10"
    random = np.random.default_rng(seed)
    regions = panel_regions(panel) if panel else [LdRegion.ar1(random) for _ in range(8 if quick else 48)]
    rows = []
    for name in scenarios.split(","):
        truth = SCENARIOS[name]
        fits = simulate_chain(
            truth,
            [unlinked(region) for region in regions] if name == "unlinked" else regions,
            replicates=replicates,
            models=models.split(","),
            threshold=float(name) if name.startswith("5e") else 5e-5,
            interval=truth.beta != 0,
            # Power, unlike size, follows the pool's own variance of direct effects.
            pool_genomes=2 if quick else 40 if truth.beta else 10,
            seed=100 * seed + list(SCENARIOS).index(name),
        )
        for row in summaries(name, fits):
            if not rows:
                print(*row)
            print(
                *(f"{value:.3g}" if isinstance(value, float) else value for value in row.values()), flush=True
            )
            rows.append(row)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    typer.run(main)
