"""How often a gene region gives a significant estimate with the status ok, on real LD.

    python simulations/cis_calibration.py PANEL [--regions 1000] [--seed 1]

The panel's people are split in two. One half gives the studies' LD, and the other is the reference panel, so
the two differ by twice the sampling error of a panel of that size.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mrjax.errors import keeping_warnings
from mrjax.gwas.io.genotypes import unpack
from mrjax.gwas.reference.panel import Panel
from mrjax.kernels.base import Effects
from mrjax.simulate.cis import N_EXPOSURE, N_OUTCOME, simulate_region
from mrjax.workflows.region.fitting import CisSettings, RegionData, fit_region

VARIANTS = 500
# Each design's case, the range of the outcome's z, and whether one allele is flipped.
DESIGNS = {
    "effect, z = 6": ("shared", (6, 6), False),
    "own variant, z = 6": ("distinct", (6, 6), False),
    "own variant, z = 4 to 15": ("distinct", (4, 15), False),
    "no variant": ("none", (0, 0), False),
    "effect, one flipped allele": ("shared", (6, 6), True),
}


def stretches(genotypes: np.ndarray, chrom: np.ndarray, random: np.random.Generator) -> Iterator[tuple]:
    """Random stretches: standardised dosages in both halves, and the studies' allele frequencies."""
    while True:
        start = random.integers(len(chrom) - VARIANTS)
        if chrom[start] != chrom[start + VARIANTS]:
            continue
        dosages = unpack(genotypes[start : start + VARIANTS]).astype(float)
        dosages = dosages[:, ~np.isnan(dosages).all(axis=0)]
        dosages = np.where(np.isnan(dosages), np.nanmean(dosages, axis=1, keepdims=True), dosages)
        halves = np.array_split(random.permutation(dosages, axis=1), 2, axis=1)
        varies = np.all([half.std(axis=1) > 0 for half in halves], axis=0)
        centred = [half[varies] - half[varies].mean(axis=1, keepdims=True) for half in halves]
        study, panel = (half / np.linalg.norm(half, axis=1, keepdims=True) for half in centred)
        yield study, panel, halves[0][varies].mean(axis=1) / 2


def replicate(region: tuple, design: tuple, random: np.random.Generator) -> dict[str, float]:
    (study, panel, eaf), (case, outcome_z, flip) = region, design
    truth = simulate_region(study, case, random, outcome_z=random.uniform(*outcome_z))
    z, sizes = truth.z.copy(), np.array([[N_EXPOSURE], [N_OUTCOME]])
    se, names = 1 / np.sqrt(2 * eaf * (1 - eaf) * sizes), pd.array(np.arange(len(eaf)).astype(str), "str")
    # A flip only matters where the variant is associated, so one of the significant variants gets it.
    flipped = random.choice(np.flatnonzero(np.abs(z[0]) >= min(5.45, np.abs(z[0]).max())))
    z[0, flipped] *= -1 if flip else 1
    effects = Effects(z[0] * se[0], se[0], z[1] * se[1], se[1], np.ones(len(eaf)))
    present = np.ones(len(eaf), bool)
    data = RegionData(names, effects, se, (1, 1), (N_EXPOSURE, N_OUTCOME), present, panel, panel.shape[1])
    with keeping_warnings():
        fit = fit_region(data, CisSettings())
    sets = [fit.mapped[signal.rows] for signal in fit.fine_maps[0].signals]
    false = [rows for rows in sets if not np.isin(truth.exposure_causal, rows).any()]
    headline = fit.results["ivw"]
    return {
        **{f"{name} ok": own.pvalue < 0.05 and own.status == "ok" for name, own in fit.results.items()},
        **{f"{name} significant": own.pvalue < 0.05 for name, own in fit.results.items()},
        "ivw covers": headline.ci[0] < truth.beta < headline.ci[1],
        "sets": len(sets),
        "sets that hold a cause": len(sets) - len(false),
        "variants set aside": fit.contradicts.sum(),
        "flip found": fit.contradicts[flipped] if flip else np.nan,
        "flip makes a signal": any(flipped in rows for rows in false) if flip else np.nan,
    }


def main(panel: str, regions: int = 1000, seed: int = 1) -> pd.DataFrame:
    reference, random = Panel.find(panel), np.random.default_rng(seed)
    whole = reference.extract(reference.variants_at(lambda sites: sites > 0))
    stream = stretches(whole.genotypes, whole.sites["chrom"].to_numpy(), random)
    rows = [
        {"design": name} | replicate(region, design, random)
        for region, _ in zip(stream, range(regions), strict=False)
        for name, design in DESIGNS.items()
    ]
    means = pd.DataFrame(rows).set_index("design").astype(float).groupby("design", sort=False).mean()
    means["sets that hold a cause"] /= means["sets"]
    print(means.T.round(3).to_string())
    return means.T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panel")
    parser.add_argument("--regions", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    main(**vars(parser.parse_args()))
