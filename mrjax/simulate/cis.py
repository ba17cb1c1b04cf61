"""Gene regions with known causal variants: z-scores on any LD, and a small proteome as files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from mrjax.errors import InputError
from mrjax.options import whole_number
from mrjax.runtime.files import StrPath, write_table
from mrjax.runtime.outputs import writing
from mrjax.simulate.reference import BLOCK, Chromosome, Floats, ar1_parameters, reference_paths, write_gzipped

CASES = ("shared", "distinct", "none")
N_EXPOSURE, N_OUTCOME = 35_000, 200_000
_CHROMOSOMES, _SPACING = 22, 1000


class SimulatedRegion(NamedTuple):
    """Both traits' z-scores, the rows of each one's own causal variants, and the effect in SDs per SD."""

    z: Floats
    exposure_causal: np.ndarray
    outcome_causal: np.ndarray
    beta: float


class Proteome(NamedTuple):
    """The files of ``write_proteome``. ``truth`` has each protein's ``region``, ``case`` and ``beta``."""

    manifest: Path
    outcome: Path
    panel: Path
    genes: Path
    truth: pd.DataFrame


def simulate_region(
    dosages: Floats, case: str, random: np.random.Generator, *, outcome_z: float = 6
) -> SimulatedRegion:
    """Draw two studies' z-scores, with the LD of these standardised ``dosages``.

    Parameters
    ----------
    dosages
        A row of length 1 for each variant, so that ``dosages @ dosages.T`` is their LD.
    case
        ``"shared"``: the exposure acts on the outcome. ``"distinct"``: it does not, and the outcome has a
        causal variant at an r² of 0.1 to 0.5 with the exposure's strongest. ``"none"``: the outcome has none.
    random
        The source of random numbers.
    outcome_z
        The outcome's largest expected z-score.

    Returns
    -------
    SimulatedRegion
        The exposure has one to three causal variants: one with a z of 8 to 40, and weaker ones.

    Raises
    ------
    InputError
        If the case is unknown, or is ``"distinct"`` and no two variants are in such LD.
    """
    if case not in CASES:
        raise InputError(f"case must be one of {', '.join(CASES)}; got {case!r}.")
    for first in random.permutation(len(dosages)):
        r2 = (dosages @ dosages[first]) ** 2
        if len(partners := np.flatnonzero((r2 >= 0.1) & (r2 <= 0.5))) or case != "distinct":
            break
    else:
        raise InputError("No two variants have an r² of 0.1 to 0.5.")
    causal = np.append(first, random.choice(len(dosages), random.integers(3), replace=False))
    sizes = 8 * 5 ** random.random() * np.append(1, random.uniform(0.3, 0.8, len(causal) - 1))
    exposure = dosages @ (sizes * random.choice([-1, 1], len(causal)) @ dosages[causal])
    own, slope = np.zeros(0, int), 0.0
    if case == "distinct":
        own = random.choice(partners, 1)
    elif case == "shared":
        slope = outcome_z / np.abs(exposure).max()
    outcome = slope * exposure + outcome_z * random.choice([-1, 1]) * dosages @ dosages[own].sum(axis=0)
    noise = random.standard_normal((2, dosages.shape[1])) @ dosages.T
    return SimulatedRegion(
        np.array([exposure, outcome]) + noise, causal, own, slope * (N_EXPOSURE / N_OUTCOME) ** 0.5
    )


def write_proteome(
    folder: StrPath, proteins: int = 6, variants: int = 300, *, panel_size: int = 503, seed: int = 0
) -> Proteome:
    """Write a file for each protein's region, a genome-wide binary outcome, a panel and a manifest.

    The proteins take turns to be ``shared``, ``distinct`` and ``none``, as in ``simulate_region``. Each has
    one causal variant. LD decays along blocks of 100 variants, and the panel is a sample of other people.

    Parameters
    ----------
    folder
        Where the files go.
    proteins, variants
        The number of proteins, and of variants in each one's region, which is rounded down to hundreds.
    panel_size, seed
        The number of people in the panel, and the seed of the simulation.

    Returns
    -------
    Proteome
        The paths, and the truth. A protein's file is ``proteins/NAME.tsv.gz``.

    Examples
    --------
    >>> files = write_proteome("proteome")  # doctest: +SKIP
    >>> mr.screen(files.manifest, panel=files.panel)  # doctest: +SKIP
    """
    folder, random = Path(folder), np.random.default_rng(seed)
    blocks = whole_number("variants", variants, BLOCK, 30_000) // BLOCK
    numbers = np.arange(whole_number("proteins", proteins, 1, 20_000))
    rows, outcomes, before = [], [], 0
    with writing(folder, "simulated genome", [], remove_outdated=False):
        for chrom, own in enumerate(np.array_split(numbers, min(_CHROMOSOMES, -(-proteins // 6))), 1):
            chromosome = Chromosome(chrom, before, _SPACING, *ar1_parameters(blocks * len(own), random))
            sites, cases = chromosome.sites(random), [CASES[number % len(CASES)] for number in own]
            chromosome.write_panel(sites, folder, panel_size, random)
            z, slopes = _along(chromosome, blocks, cases, random)
            outcomes.append(_study(sites, z[1], N_OUTCOME, 2.5))
            for index, number in enumerate(own):
                span, name = slice(index * blocks * BLOCK, (index + 1) * blocks * BLOCK), f"PROT{number + 1}"
                write_gzipped(
                    folder / f"proteins/{name}.tsv.gz", _study(sites[span], z[0, span], N_EXPOSURE, 1)
                )
                start, end = (span.start + 1) * _SPACING, span.stop * _SPACING
                rows.append((name, f"{chrom}:{start}-{end}", cases[index], slopes[index], chrom, start, end))
            before += len(sites)
        truth = pd.DataFrame(rows, columns=["trait", "region", "case", "beta", "chrom", "start", "end"])
        outcome = pa.concat_tables(outcomes)
        odds = outcome.set_column(6, "odds_ratio", pa.array(np.exp(outcome["beta"].to_numpy()).round(7)))
        write_gzipped(folder / "disease.tsv.gz", odds)
        listed = truth[["trait", "region"]].assign(path="proteins/" + truth["trait"] + ".tsv.gz")
        manifest = pd.concat([listed, pd.DataFrame({"trait": ["disease"], "path": "disease.tsv.gz"})])
        write_table(manifest.fillna(""), folder / "manifest.tsv")
        middle = (truth["start"] + truth["end"]) // 2
        genes = {
            "#chrom": truth["chrom"],
            "start": middle - 5000,
            "end": middle + 5000,
            "name": truth["trait"],
        }
        write_table(pd.DataFrame(genes), folder / "genes.bed")
    paths = (
        folder / "manifest.tsv",
        folder / "disease.tsv.gz",
        reference_paths(folder)[1],
        folder / "genes.bed",
    )
    return Proteome(*paths, truth[["trait", "region", "case", "beta"]])


def _along(
    chromosome: Chromosome, blocks: int, cases: list[str], random: np.random.Generator
) -> tuple[Floats, list[float]]:
    """Both traits' z-scores along a chromosome of regions, and each region's effect."""
    causal, slopes = np.zeros((2, *chromosome.shape)), []
    for index, case in enumerate(cases):
        block, size = index * blocks + blocks // 2, random.uniform(12, 30)
        causal[0, BLOCK // 4, block] = size
        # The outcome's own variant lies where r² has decayed to 0.3.
        gap = round(np.log(0.3) / np.log(chromosome.rho[block] ** 2)) if case == "distinct" else 0
        causal[1, min(BLOCK // 4 + gap, BLOCK - 1), block] = 9 * (case != "none")
        slopes.append(9 / size * (N_EXPOSURE / N_OUTCOME) ** 0.5 * (case == "shared"))
    z = [
        chromosome.times_ld(own) + chromosome.times_root(random.standard_normal(own.shape)) for own in causal
    ]
    return np.array([own.T.ravel() for own in z]), slopes


def _study(sites: pa.Table, z: Floats, n: int, sd: float) -> pa.Table:
    eaf = sites["eaf"].to_numpy()
    se = sd / np.sqrt(2 * eaf * (1 - eaf) * n)
    names = {"rsid": "snp", "chromosome": "chrom", "base_pair_location": "pos"}
    names |= {"effect_allele": "a1", "other_allele": "a2"}
    statistics = {
        "effect_allele_frequency": eaf.round(4),
        "beta": (z * se).round(7),
        "standard_error": se.round(7),
    }
    return pa.table(
        {name: sites[own] for name, own in names.items()} | statistics | {"n": np.full(len(z), n)}
    )
