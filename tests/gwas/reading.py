"""Small GWAS files for the tests of reading, harmonising and writing."""

import numpy as np
import pandas as pd
from scipy import stats

CORE = ["snp", "chrom", "pos", "effect_allele", "other_allele", "eaf", "beta", "se", "z", "mlog10p", "n"]


def simulated(rows=60, seed=0):
    """A table under unambiguous names, with no palindromes."""
    random = np.random.default_rng(seed)
    se = random.uniform(0.002, 0.02, rows).round(5)
    beta = (se * random.normal(0, 2, rows)).round(7)
    pairs = np.array([["A", "G"], ["T", "C"], ["C", "A"], ["G", "T"]])[random.integers(0, 4, rows)]
    return pd.DataFrame(
        {
            "snp": [f"rs{number}" for number in random.permutation(rows) + 100],
            "chrom": np.arange(rows) * 22 // rows + 1,
            "pos": np.arange(rows) * 1000 + 2_000_000,
            "effect_allele": pairs[:, 0],
            "other_allele": pairs[:, 1],
            "eaf": random.uniform(0.05, 0.95, rows).round(4),
            "beta": beta,
            "se": se,
            "p": 2 * stats.norm.sf(abs(beta / se)),
            "n": random.integers(240_000, 250_000, rows),
        }
    )


def save(table, path, **options):
    table.to_csv(path, **{"sep": "\t", "index": False, "na_rep": "NA"} | options)
    return path


def assert_same(found, expected, columns=CORE, rtol=1e-9):
    """Equal variants, whatever the categories of their alleles."""
    text = dict.fromkeys({"effect_allele", "other_allele"} & set(columns), "str")
    found, expected = (table[columns].astype(text).reset_index(drop=True) for table in (found, expected))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=rtol, atol=1e-12)


def dropped(ledger):
    return {reason: count for step in ledger.steps for reason, count in step.dropped.items()}
