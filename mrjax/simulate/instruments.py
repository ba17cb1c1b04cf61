"""Unlinked instruments drawn from MR-APSS's own model, after selection at a threshold."""

import numpy as np
import pandas as pd
from scipy import special

from mrjax.background import Background


def selected_instruments(
    n_instruments: int,
    background: Background,
    *,
    beta: float = 0.0,
    share: float = 0.2,
    sigma2: float = 2e-6,
    tau2: float = 2e-7,
    n: tuple[float, float] = (300_000, 300_000),
    threshold: float = 5e-5,
    seed: int = 0,
) -> pd.DataFrame:
    """A table for ``selection="threshold"``, with the truth in the column ``is_foreground``.

    Parameters
    ----------
    share
        The share of the selected instruments that is foreground.
    sigma2, tau2
        The foreground's variances of exposure effects and direct effects, per unit of LD score.
    n
        The sample sizes of the exposure and the outcome.
    """
    random = np.random.default_rng(seed)
    ld_score = 1 + random.gamma(2.0, 10.0, n_instruments)
    se_x, se_y = (1 / np.sqrt(size * random.uniform(0.9, 1, n_instruments)) for size in n)
    foreground = random.random(n_instruments) < share
    omega, c = background.omega, background.c
    xx = ld_score * (omega[0, 0] + foreground * sigma2) + c[0, 0] * se_x**2
    xy = ld_score * (omega[0, 1] + foreground * beta * sigma2) + c[0, 1] * se_x * se_y
    yy = ld_score * (omega[1, 1] + foreground * (beta**2 * sigma2 + tau2)) + c[1, 1] * se_y**2

    tail = special.ndtr(special.ndtri(threshold / 2) * se_x / np.sqrt(xx))
    size = -special.ndtri(tail * (1 - random.random(n_instruments)))
    x = random.choice([-1, 1], n_instruments) * size * np.sqrt(xx)
    y = random.normal(xy / xx * x, np.sqrt(yy - xy**2 / xx))
    return pd.DataFrame(
        {
            "snp": np.char.add("rs", np.arange(1, n_instruments + 1).astype(str)),
            "beta_exposure": x,
            "se_exposure": se_x,
            "beta_outcome": y,
            "se_outcome": se_y,
            "ld_score": ld_score,
            "is_foreground": foreground,
        }
    )
