"""Instrument tables: the reference ones that the R packages ran on if MRJAX_SHARED is set, else simulated."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import mrjax as mr
from mrjax.columns import EFFECTS

_SE, _RHO = 0.002, 0.3
_MIXTURE = pd.DataFrame(
    {
        "sigma_exposure": _SE * np.tile([0, 1, 3, 6], 3),
        "sigma_outcome": _SE * np.repeat([0, 1, 4], 4),
        "pi": np.outer([0.7, 0.25, 0.05], [0.5, 0.4, 0.08, 0.02]).ravel(),
        "rho": _RHO,
    }
)
# What mr.analyse learns of clumping, and the jackknife errors of Ω and C, at about their usual values.
_LEARNED = (4.0556, 40.0, [4.0556, 12.0], [2.0, 80.0], [1.0, 0.1, -0.5, -0.1], [0.3, 0.05, -0.1])
_ERRORS = np.array([8e-9, 6e-9, 7e-9, 0.02, 0.015, 0.02])


def _reference(name: str) -> Path | None:
    return Path(folder, "reference", name) if (folder := os.environ.get("MRJAX_SHARED")) else None


def _table(name: str, size: int | None = None) -> pd.DataFrame | None:
    """A reference table, if there is one of this size."""
    table = pd.read_csv(path, sep="\t") if (path := _reference(name)) else None
    return table if table is not None and size in (None, len(table)) else None


def genome(size: int, beta: float = 0.0) -> pd.DataFrame:
    """Unselected variants from CAUSE's model."""
    random = np.random.default_rng(0)
    widths = _MIXTURE.to_numpy()[random.choice(len(_MIXTURE), size, p=_MIXTURE["pi"]), :2]
    x, direct = random.normal(0, widths.T)
    se = _SE * random.lognormal(0, 0.15, (2, size))
    errors = se * random.multivariate_normal([0, 0], [[1, _RHO], [_RHO, 1]], size).T
    columns = x + errors[0], se[0], beta * x + direct + errors[1], se[1]
    return pd.DataFrame(dict(zip(EFFECTS, columns, strict=True))).assign(
        n_exposure=_SE**-2, n_outcome=_SE**-2
    )


def instruments(size: int) -> pd.DataFrame:
    """Genome-wide significant instruments. The reference has 160, for BMI and blood pressure."""
    if (table := _table("comparators/bmi_sbp.tsv", size)) is not None:
        return table
    table = genome(max(100 * size, 1000), beta=0.3)
    return table[abs(table["beta_exposure"]) > 5.45 * table["se_exposure"]][:size].copy()


def pleiotropic(size: int) -> pd.DataFrame:
    """Strong instruments at any size, of which a quarter have heavy-tailed direct effects, mostly upwards."""
    random = np.random.default_rng(size)
    se = _SE * random.lognormal(0, 0.2, (2, size))
    x = _SE * (6 + random.exponential(3, size))
    direct = _SE * (1 + 2 * random.standard_t(4, size)) * (random.random(size) < 0.25)
    x, y = random.normal([x, 0.2 * x + direct], se) * random.choice([-1, 1], size)
    return pd.DataFrame(dict(zip(EFFECTS, (x, se[0], y, se[1]), strict=True))).assign(n_outcome=_SE**-2)


def two_exposures(size: int) -> pd.DataFrame:
    table = instruments(size).rename(columns=lambda name: name.replace("_exposure", "_exposure_a"))
    return table.assign(
        **{f"{kind}_exposure_b": np.roll(table[f"{kind}_exposure_a"], 1) for kind in ("beta", "se")}
    )


def three_exposures(size: int) -> pd.DataFrame:
    """Related exposures, and a tenth of invalid instruments. The reference has 415, for lipids and CAD."""
    if (table := _table("multivariable/lipids_cad.tsv", size)) is not None:
        return table
    random = np.random.default_rng(0)
    x = random.normal(0, 8 * _SE, (3, size)) + random.normal(0, 4 * _SE, size)
    y = [0.3, 0, 0.1] @ x + random.normal(0, 5 * _SE, size) * (random.random(size) < 0.1)
    se = _SE * random.lognormal(0, 0.15, (4, size))
    names, beta = ["exposure_a", "exposure_b", "exposure_c", "outcome"], random.normal([*x, y], se)
    return pd.DataFrame([*beta, *se], [f"{kind}_{name}" for kind in ("beta", "se") for name in names]).T


def for_cause(size: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Variants and nuisance parameters. The reference has 526, for BMI and type 2 diabetes."""
    if (table := _table("comparators/cause_bmi_t2d.tsv", size)) is not None:
        return table, _table("comparators/cause_bmi_t2d_params.tsv")
    return instruments(size), _MIXTURE


def background(*, learned: bool = False) -> mr.Background:
    """For the published model, or for the default one."""
    omega, c = [[1.5e-7, 3e-8], [3e-8, 1e-7]], [[1.1, 0.15], [0.15, 1.05]]
    if learned:
        return mr.Background(omega, c, np.diag(_ERRORS**2), learned=_LEARNED)
    return mr.Background(omega, c, threshold=5e-5, selection="threshold")


def selected(size: int, share: float = 0.2, seed: int = 0) -> pd.DataFrame:
    from mrjax.simulate.instruments import selected_instruments

    return selected_instruments(size, background(), beta=0.2, share=share, seed=seed)


def for_apss(size: int) -> tuple[pd.DataFrame, mr.Background]:
    """Instruments and their background. The reference has 1,227, for BMI and type 2 diabetes."""
    if (table := _table("apss/bmi_t2d.tsv", size)) is not None:
        return table, replace(mr.Background.read(_reference("apss/expected.json")), selection="threshold")
    return selected(size), background()
