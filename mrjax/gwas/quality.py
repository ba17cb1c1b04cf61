"""The quality control that MR-APSS was published with."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrjax.columns import TRAITS
from mrjax.errors import InputError
from mrjax.gwas.ledger import Ledger, sift

_MHC = 6, 26_000_000, 34_000_000
_BASES = "ACGT"
OUTSIZED = "χ² of max(80, n/1000) or more"
_LEAST_VARIANTS = 1000
_LEAST_MAF, _LEAST_INFO, _N_DEVIATIONS = 0.05, 0.9, 5


def control_quality(variants: pd.DataFrame, name: str) -> tuple[pd.DataFrame, Ledger]:
    """Keep common, well-imputed, unambiguous single-base variants outside the MHC with a usual sample size."""
    effect, other = (_base_codes(variants[column]) for column in ("effect_allele", "other_allele"))
    eaf, n, pos = (variants[column].to_numpy() for column in ("eaf", "n", "pos"))
    maf = np.where(np.isnan(eaf), variants["maf"], np.minimum(eaf, 1 - eaf))
    reasons = {
        "not a single-base variant": (effect < 0) | (other < 0) | (effect == other),
        "A/T or C/G alleles": effect + other == 3,
        f"minor allele frequency of {_LEAST_MAF} or less": maf <= _LEAST_MAF + 1e-7,
        f"INFO of {_LEAST_INFO} or less": variants["info"].to_numpy() <= _LEAST_INFO + 1e-7,
        "in the MHC": (variants["chrom"].to_numpy() == _MHC[0]) & (pos >= _MHC[1]) & (pos <= _MHC[2]),
        "no sample size": ~(n > 0),
    }
    # A rare second allele at a site is gone by now, and does not cost the common one its place.
    sound, _ = sift(len(variants), reasons)
    repeated = np.zeros(len(variants), bool)
    repeated[sound] = (variants["row"] if "row" in variants else variants["snp"])[sound].duplicated(
        keep=False
    )
    reasons["duplicated ID"] = repeated
    if sound.any():
        usual = n[sound]
        limit = _N_DEVIATIONS * usual.std() + 1e-9 * usual.mean()
        reasons[f"sample size beyond {_N_DEVIATIONS} standard deviations"] = np.abs(n - usual.mean()) > limit
    kept, ledger = Ledger().filter("quality control", variants, reasons)
    if kept.empty:
        raise InputError(f"No variant of {name} passes quality control.\n{ledger!r}")
    return kept, ledger


def attach_ld_scores(variants: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """Give variants that all have an LD score that score, its ``row`` and its position, in genome order."""
    rows = pc.index_in(pa.array(variants["snp"]), pa.array(scores["snp"])).to_numpy()
    if (np.diff(rows) < 0).any():
        order = np.argsort(rows, kind="stable")
        variants, rows = variants.take(order).reset_index(drop=True), rows[order]
    return variants.assign(
        row=rows, **{name: scores[name].to_numpy()[rows] for name in ("chrom", "pos", "ld_score")}
    )


def outsized(pair: pd.DataFrame) -> NDArray[np.bool_]:
    """Variants whose χ² for either trait reaches max(80, median n/1000), beyond what a normal background allows."""
    return np.logical_or(
        *(
            pair[f"z_{trait}"].to_numpy() ** 2 >= max(80, np.median(pair[f"n_{trait}"]) / 1000)
            for trait in TRAITS
        )
    )


def require_genome_wide(pair: pd.DataFrame) -> None:
    """Refuse a harmonised pair that is too short, or that was cut to its significant variants."""
    needed = "genome-wide statistics are needed, not top hits"
    if len(pair) < _LEAST_VARIANTS:
        raise InputError(f"Only {len(pair):,} variants remain, fewer than {_LEAST_VARIANTS:,}: {needed}.")
    for trait in TRAITS:
        if np.mean(np.abs(pair[f"z_{trait}"].to_numpy()) < 0.5) < 0.01:
            raise InputError(f"The {trait} has almost no variant with p above 0.6: {needed}.")


def _base_codes(alleles: pd.Series) -> NDArray[np.int8]:
    """0 to 3 for A, C, G and T, so that complements sum to 3, and −1 for anything else."""
    return alleles.astype("category").cat.set_categories(list(_BASES)).cat.codes.to_numpy()
