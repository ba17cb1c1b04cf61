"""False positives of IVW on null proteins whose instruments are clumped loosely, as in docs/pipeline.md.

The population is the given panel's people. The analysis sees only another panel: a resample of them.
"""

import numpy as np
import pandas as pd
import typer

import mrjax as mr
from mrjax.gwas.io.genotypes import pack, unpack
from mrjax.gwas.io.plink import read_bim
from mrjax.gwas.reference.clump import Linkage, required_panel
from mrjax.gwas.reference.ld_matrix import instrument_ld
from mrjax.gwas.reference.panel import Extract
from mrjax.normal import z_of_p

VARIANTS, CAUSAL = 400, 3


def null_protein(truth: Linkage, rows: np.ndarray, random: np.random.Generator) -> pd.DataFrame:
    """A region with three causal variants for the exposure, of z from 10 to 40, and none for the outcome."""
    dosages = truth.standardised(rows)
    signal = random.uniform(10, 40, CAUSAL) * random.choice([-1, 1], CAUSAL) @ random.choice(dosages, CAUSAL)
    noise = random.standard_normal((2, len(signal)))
    effects = {"beta_exposure": dosages @ (signal + noise[0]), "beta_outcome": dosages @ noise[1]}
    return truth.variants.iloc[rows].assign(**effects, se_exposure=1.0, se_outcome=1.0)


def main(panel: str, proteins: int = 200, r2: float = 0.3, seed: int = 0):
    reference, random = required_panel(panel), np.random.default_rng(seed)
    sites = pd.concat(
        batch.to_pandas() for fileset in reference.filesets for batch in read_bim(fileset.variants)
    )
    truth = Linkage(sites.rename(columns={"a1": "effect_allele", "a2": "other_allele"}), reference)
    varying = np.flatnonzero(truth.site >= 0)
    common = varying[np.abs(truth.frequencies(varying) - 0.5) < 0.45]
    people, fits = random.integers(truth.people, size=truth.people), []
    for start in random.integers(len(common) - VARIANTS, size=proteins):
        rows = common[start : start + VARIANTS]
        table, site = null_protein(truth, rows, random), truth.site[rows]
        resampled = np.nan_to_num(unpack(truth.genotypes[site])[:, people], nan=-1).astype(np.int8)
        seen = Linkage(table, Extract(truth.panel_sites.iloc[site], pack(resampled)))
        strength = table["beta_exposure"].abs().to_numpy()
        index = seen.clump(strength, strength >= z_of_p(5e-8), r2, 1000, merge=True).index
        if len(index):
            for name, ld in {"ignored": None, "from the panel": instrument_ld(seen, index)[0]}.items():
                fits.append((name, len(index), 100 * (mr.ivw(table.iloc[index], ld=ld).pvalue < 0.05)))
    summary = pd.DataFrame(fits, columns=["ld", "instruments", "rejected%"]).groupby("ld").mean()
    print(summary.round(1))
    return summary


if __name__ == "__main__":
    typer.run(main)
