"""Instruments from a three-sample design, most of them weak, with balanced pleiotropy."""

import numpy as np
import pandas as pd

from mrjax.simulate.stream import Columns, Random, libraries

SE_OUTCOME = 0.01


def weak_instruments(
    n_variants: int = 160,
    *,
    beta: float = 0.4,
    mean_f: float = 5.0,
    tau: float = 0.006,
    outliers: float = 0.0,
    overlap: float = 0.0,
    seed: int = 0,
) -> pd.DataFrame:
    """An instrument table with causal effect ``beta``.

    Parameters
    ----------
    n_variants
        Rows of the table. A fifth of them have effects four times as large as the rest.
    beta
        The causal effect.
    mean_f
        The expected F statistic, which is 1 for instruments without any effect.
    tau
        The standard deviation of direct effects. Outcome errors are about 0.01, exposure errors 0.005.
    outliers
        The share of variants whose direct effect has a standard deviation of ten outcome errors.
    overlap
        The correlation of the exposure's and the outcome's errors.
    seed
        Seeds all draws.
    """
    columns = draw_weak(np.random.default_rng(seed), n_variants, beta, mean_f, tau, outliers, overlap)
    return pd.DataFrame({"snp": [f"v{index + 1}" for index in range(n_variants)]} | columns)


def draw_weak(
    random: Random, count: int, beta: float, mean_f: float, tau: float, outliers: float, overlap: float
) -> Columns:
    """The numbers of ``weak_instruments``, from nine draws."""
    xp, special = libraries(random)
    rarity = random.uniform(0.7, 1.4, count)
    se_x, se_y = 0.005 * rarity, SE_OUTCOME * rarity * random.uniform(0.9, 1.1, count)
    size, direct, noise_x, noise_y, noise_selection = (random.standard_normal(count) for _ in range(5))
    strength = xp.sqrt(mean_f - 1) * size * xp.where(random.random(count) < 0.2, 2, 0.5)
    direct = direct * xp.where(random.random(count) < outliers, 10 * se_y, tau)
    noise_y = overlap * noise_x + xp.sqrt(1 - overlap**2) * noise_y
    return {
        "beta_exposure": se_x * (strength + noise_x),
        "se_exposure": se_x,
        "beta_outcome": beta * se_x * strength + direct + se_y * noise_y,
        "se_outcome": se_y,
        "pval_selection": 2 * special.ndtr(-abs(strength + noise_selection)),
    }
