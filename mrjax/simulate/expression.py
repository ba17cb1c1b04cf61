"""An expression study of two groups whose hidden factors differ between the groups."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class ExpressionStudy(NamedTuple):
    """``y`` is samples by genes and ``group`` is 0 or 1. ``effects`` and ``confounders`` are the truth."""

    y: NDArray[np.float64]
    group: NDArray[np.float64]
    effects: NDArray[np.float64]
    confounders: NDArray[np.float64]


def expression(
    n_samples: int = 100,
    n_genes: int = 1000,
    n_factors: int = 5,
    *,
    confounding: float = 1.0,
    affected: float = 0.05,
    signal: float = 3.0,
    raised: float | None = None,
    mean_loading: float = 0.0,
    seed: int = 0,
) -> ExpressionStudy:
    """Simulate a study with unequal noise variances and factors of falling strength.

    Parameters
    ----------
    n_samples, n_genes, n_factors
        The sizes. Samples alternate between the groups.
    confounding
        The distance between the groups' mean factors, which have unit variance within a group.
    affected
        The share of genes with an effect. They come last.
    signal
        The size of each effect, up or down, in standard errors of an unconfounded study.
    raised
        The share of those effects that are upward. By default each is as likely up as down.
    mean_loading
        The genes' mean loading on the first factor. Above 0, that factor moves most genes one way.
    seed
        Seeds all draws.

    Returns
    -------
    ExpressionStudy
        The data, with the true effects and confounders.

    Examples
    --------
    >>> expression(n_samples=40, n_genes=500, affected=0.4, raised=1).y.shape
    (40, 500)
    """
    rng = np.random.default_rng(seed)
    group = (np.arange(n_samples) % 2).astype(np.float64)
    confounders = rng.standard_normal((n_samples, n_factors))
    confounders += confounding * group[:, None] / np.sqrt(max(n_factors, 1))
    loadings = rng.standard_normal((n_factors, n_genes)) * np.linspace(1, 0.5, n_factors)[:, None]
    loadings[:1] += mean_loading
    noise = np.sqrt(2 / rng.gamma(3, size=n_genes))
    effects = rng.choice([-signal, signal], n_genes) * noise * 2 / np.sqrt(n_samples)
    if raised is not None:
        effects = np.where(rng.random(n_genes) < raised, 1, -1) * np.abs(effects)
    effects[: n_genes - round(affected * n_genes)] = 0
    y = rng.standard_normal((n_samples, n_genes))
    # Row by row, so that a large study needs no second copy.
    for row, member, hidden in zip(y, group, confounders, strict=True):
        row[:] = 8 + row * noise + member * effects + hidden @ loadings
    return ExpressionStudy(y, group, effects, confounders)
