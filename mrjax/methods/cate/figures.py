"""Figures for CATE."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mrjax.plotting.style import BLUE, GREY, RED, panels


def _histogram(z: pd.Series, title: str, colour: str, ax: Axes) -> None:
    """Statistics against the standard normal. Those beyond the axis are counted in its end bars."""
    values = z.dropna().to_numpy()
    if len(values):
        reach = max(5, 1.2 * np.quantile(np.abs(values), 0.99))
        bins = np.linspace(-reach, reach, int(np.clip(2 * len(values) ** 0.5, 20, 100)) + 1)
        ax.hist(values.clip(-reach, reach), bins.tolist(), density=True, color=colour)
        grid = np.linspace(-reach, reach, 400)
        ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=RED, label="Standard normal")
        ax.legend(frameon=False, loc="upper right", fontsize="small")
    ax.set_title(title, parse_math=False)
    ax.set(xlabel="Test statistic", ylabel="Density")


def statistics(before: pd.DataFrame, after: pd.DataFrame, n_factors: int, axes: Any = None) -> Any:
    """Each primary variable's statistics before and after adjustment. Calibration would hide misfit."""
    names = before.columns
    axes = panels(len(names), 2, size=(10, 3.6 * len(names)), squeeze=False) if axes is None else axes
    for name, (left, right) in zip(names, np.reshape(axes, (-1, 2)), strict=True):
        _histogram(before[name], f"{name}: unadjusted", GREY, left)
        _histogram(after[name], f"{name}: {n_factors} factors, before calibration", BLUE, right)
    return axes
