"""Instruments whose causal effect depends on the margin of the exposure that they shift."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mrjax.errors import InputError

_SE_EXPOSURE, _SE_OUTCOME = 0.002, 0.002
_WEAKEST_Z, _MEAN_EXCESS_Z = 6.0, 3.0


def margins(
    n_snps: int,
    effects: Sequence[float] = (0.3,),
    *,
    invalid: float = 0.0,
    direct_mean: float = 0.0,
    direct_sd: float = 0.01,
    seed: int = 0,
) -> pd.DataFrame:
    """An instrument table with the truth in its columns ``effect`` and ``valid``.

    Parameters
    ----------
    n_snps
        Independent instruments of either sign, whose true z-scores are 6 plus an exponential of mean 3.
    effects
        The causal effect at each margin. Margins take equal shares of the instruments, weakest first.
    invalid
        The chance that an instrument also acts on the outcome directly.
    direct_mean, direct_sd
        The normal distribution of those direct effects, for the allele that raises the exposure. The standard
        errors of both traits are about 0.002.
    seed
        Seeds the draws.
    """
    if n_snps < 1 or not len(effects) or not 0 <= invalid <= 1:
        raise InputError("margins needs at least one SNP, at least one effect, and invalid from 0 to 1.")
    rng = np.random.default_rng(seed)
    strength = rng.random(n_snps)
    effect = np.asarray(effects, dtype=float)[(strength * len(effects)).astype(int)]
    # A rarer allele has a larger standard error in both studies.
    rarity = rng.lognormal(0, 0.2, n_snps)
    se_x, se_y = _SE_EXPOSURE * rarity, _SE_OUTCOME * rarity
    x = se_x * (_WEAKEST_Z - _MEAN_EXCESS_Z * np.log1p(-strength))
    valid = rng.random(n_snps) >= invalid
    y = effect * x + ~valid * rng.normal(direct_mean, direct_sd, n_snps)
    sign = rng.choice([-1, 1], n_snps)
    return pd.DataFrame(
        {
            "snp": [f"snp{index + 1}" for index in range(n_snps)],
            "beta_exposure": sign * rng.normal(x, se_x),
            "se_exposure": se_x,
            "beta_outcome": sign * rng.normal(y, se_y),
            "se_outcome": se_y,
            "effect": effect,
            "valid": valid,
        }
    )
