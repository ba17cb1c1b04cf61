"""Instruments whose causal effect depends on the margin of the exposure that they shift."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.simulate.stream import Columns, Random, libraries

SE = 0.002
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
    columns = draw_margins(np.random.default_rng(seed), n_snps, effects, invalid, direct_mean, direct_sd)
    return pd.DataFrame({"snp": [f"snp{index + 1}" for index in range(n_snps)]} | columns)


def draw_margins(
    random: Random, count: int, effects: Sequence[float], invalid: float, direct_mean: float, direct_sd: float
) -> Columns:
    """The numbers of ``margins``, from seven draws."""
    xp, _ = libraries(random)
    strength = random.random(count)
    effect = xp.asarray(effects, dtype=float)[(strength * len(effects)).astype(int)]
    # A rarer allele has a larger standard error in both studies.
    se = SE * random.lognormal(0, 0.2, count)
    x = se * (_WEAKEST_Z - _MEAN_EXCESS_Z * xp.log1p(-strength))
    valid = random.random(count) >= invalid
    y = effect * x + ~valid * random.normal(direct_mean, direct_sd, count)
    sign = random.choice([-1, 1], count)
    return {
        "beta_exposure": sign * random.normal(x, se),
        "se_exposure": se,
        "beta_outcome": sign * random.normal(y, se),
        "se_outcome": se,
        "effect": effect,
        "valid": valid,
    }
