"""A list of instruments as a paper would publish it, and a case-control GWAS of an outcome."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from mrjax.frames import from_arrow
from mrjax.normal import p_of_z
from mrjax.options import checked_seed
from mrjax.runtime.files import StrPath, write_table
from mrjax.simulate.reference import BLOCK, chromosomes, reference_paths, write_gzipped, writing_genome

_VARIANTS, _PANEL_SIZE = 11_000, 500
_N_EXPOSURE, _CASES, _CONTROLS = 190_000, 60_000, 120_000
# The outcome lacks every eighth instrument, and each has a direct effect of about this log odds ratio.
_ABSENT_EVERY, _DIRECT_EFFECT = 8, 0.006


class PublishedFiles(NamedTuple):
    """What ``mr.analyse(..., as_given=True)`` needs, and the panel for proxies."""

    instruments: Path
    outcome: Path
    panel: Path


def write_published_list(folder: StrPath, odds_ratio: float = 1.5, seed: int = 0) -> PublishedFiles:
    """Write 44 independent instruments in SDs, a GWAS of a disease in odds ratios, and a PLINK panel.

    Parameters
    ----------
    folder
        Where ``instruments.tsv``, ``disease.tsv.gz`` and ``panel/`` go.
    odds_ratio
        The true effect, per SD of the exposure.
    seed
        The same seed gives the same files.

    Returns
    -------
    Files

    Examples
    --------
    >>> files = write_published_list("paper")
    >>> mr.analyse(files.instruments, files.outcome, panel=files.panel, as_given=True)
    """
    root, random = Path(folder), np.random.default_rng(checked_seed(seed))
    files = PublishedFiles(root / "instruments.tsv", root / "disease.tsv.gz", reference_paths(root)[1])
    parts = []
    with writing_genome(root, [files.instruments.name, files.outcome.name]):
        for chromosome in chromosomes(_VARIANTS, random):
            sites, listed = chromosome.sites(random), np.zeros(chromosome.shape, bool)
            listed[BLOCK // 2, [0, -1]] = True
            sizes = random.choice([-1, 1], listed.shape) * (0.03 + random.exponential(0.035, listed.shape))
            on_exposure = listed * sizes
            on_outcome = math.log(odds_ratio) * on_exposure + listed * random.normal(
                0, _DIRECT_EFFECT, listed.shape
            )
            spread = 2 * chromosome.frequency * (1 - chromosome.frequency) * np.ones(listed.shape)
            se_x, se_y = (spread * _N_EXPOSURE) ** -0.5, (spread / (1 / _CASES + 1 / _CONTROLS)) ** -0.5
            columns = {
                "listed": listed,
                "beta": on_exposure + random.normal(0, se_x),
                "se": se_x,
                "log_odds": chromosome.times_ld(on_outcome)
                + se_y * chromosome.times_root(random.normal(size=listed.shape)),
                "se_outcome": se_y,
            }
            parts.append(from_arrow(sites).assign(**{name: own.T.ravel() for name, own in columns.items()}))
            chromosome.write(sites, root, _PANEL_SIZE, random)
        genome = pd.concat(parts, ignore_index=True)
        instruments = genome[genome["listed"]]
        write_table(_as_published(instruments), files.instruments)
        write_gzipped(files.outcome, _as_case_control(genome.drop(instruments.index[::_ABSENT_EVERY])))
    return files


def _as_published(variants: pd.DataFrame) -> pd.DataFrame:
    names = {
        "snp": "SNP",
        "a1": "effect_allele",
        "a2": "other_allele",
        "eaf": "EAF",
        "beta": "Beta",
        "se": "SE",
    }
    return variants[list(names)].rename(columns=names).round({"EAF": 3, "Beta": 4, "SE": 5})


def _as_case_control(variants: pd.DataFrame) -> pa.Table:
    """The rows in the GWAS Catalog's layout."""
    log_odds, se = variants["log_odds"], variants["se_outcome"]
    return pa.table(
        {
            "chromosome": variants["chrom"],
            "base_pair_location": variants["pos"],
            "effect_allele": variants["a1"],
            "other_allele": variants["a2"],
            "odds_ratio": np.exp(log_odds).astype(np.float32),
            "standard_error": se.astype(np.float32),
            "effect_allele_frequency": variants["eaf"].astype(np.float32),
            "p_value": p_of_z(log_odds / se),
            "rsid": variants["snp"],
        }
    )
