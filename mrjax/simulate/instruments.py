"""Unlinked variants drawn from MR-APSS's own model: a whole genome, or those that pass a threshold."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mrjax.background import Background
from mrjax.columns import EFFECTS
from mrjax.simulate.stream import Columns, Random, libraries

_COLUMNS = (*EFFECTS, "ld_score", "is_foreground")


class TrueModel(NamedTuple):
    """Ω and C as rows of two, and the foreground's slope and variances. An entry may vary by variant."""

    omega: Any
    c: Any
    beta: Any
    sigma2: Any
    tau2: Any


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
    model = TrueModel(background.omega, background.c, beta, sigma2, tau2)
    columns = draw_selected(np.random.default_rng(seed), n_instruments, model, share, n, threshold)
    return pd.DataFrame({"snp": np.char.add("rs", np.arange(1, n_instruments + 1).astype(str))} | columns)


def draw_selected(
    random: Random, count: int, model: TrueModel, share: float, n: tuple[float, float], threshold: float
) -> Columns:
    """The numbers of ``selected_instruments``, from eight draws."""
    xp, special = libraries(random)
    ld_score = 1 + random.gamma(2, 10.0, count)
    se_x, se_y = (1 / xp.sqrt(size * random.uniform(0.9, 1, count)) for size in n)
    foreground = random.random(count) < share
    xx, xy, yy = _covariance(model, foreground, ld_score, se_x, se_y)
    tail = special.ndtr(special.ndtri(threshold / 2) * se_x / xp.sqrt(xx))
    size = -special.ndtri(tail * (1 - random.random(count)))
    x = random.choice([-1, 1], count) * size * xp.sqrt(xx)
    y = random.normal(xy / xx * x, xp.sqrt(yy - xy**2 / xx))
    return dict(zip(_COLUMNS, (x, se_x, y, se_y, ld_score, foreground), strict=True))


def draw_genome(
    random: Random,
    count: int,
    model: TrueModel,
    foreground: Any,
    n: tuple[float, float],
    mean_ld_score: float,
) -> Columns:
    """Every variant of a genome, before selection, from two draws."""
    xp, _ = libraries(random)
    # LD scores are 1 plus a gamma of shape 2. Irrational steps mix them well and alike in every genome.
    levels = np.arange(1, count + 1) * np.sqrt([[2], [3]]) % 1
    ld_score = 1 - (mean_ld_score - 1) / 2 * xp.asarray(np.log(levels).sum(axis=0))
    se_x, se_y = (1 / xp.sqrt(size) for size in n)
    xx, xy, yy = _covariance(model, foreground, ld_score, se_x, se_y)
    x = random.normal(0, xp.sqrt(xx))
    y = random.normal(xy / xx * x, xp.sqrt(yy - xy**2 / xx))
    return dict(zip(_COLUMNS, (x, se_x, y, se_y, ld_score, foreground), strict=True))


def _covariance(
    model: TrueModel, foreground: Any, ld_score: Any, se_x: Any, se_y: Any
) -> tuple[Any, Any, Any]:
    """The variances of each variant's two estimates, with their covariance between them."""
    omega, c, beta, sigma2, tau2 = model
    return (
        ld_score * (omega[0][0] + foreground * sigma2) + c[0][0] * se_x**2,
        ld_score * (omega[0][1] + foreground * beta * sigma2) + c[0][1] * se_x * se_y,
        ld_score * (omega[1][1] + foreground * (beta**2 * sigma2 + tau2)) + c[1][1] * se_y**2,
    )
