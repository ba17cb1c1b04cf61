"""The figure files of a screen."""

from pathlib import Path
from typing import Any

from mrjax.plotting.style import panels
from mrjax.report.figure import save
from mrjax.workflows.screen.result import HEAT_MAPS, QQ_PLOTS, Screen


def write_figures(screen: Screen, folder: Path) -> None:
    """The first method's heat maps, and a Q-Q plot for each method if there are negative controls."""
    for column, name in HEAT_MAPS.items():
        save(screen.plot(column), folder / name)
    if screen.results["negative_control"].any():
        columns = min(len(screen.methods), 4)
        rows = -(-len(screen.methods) // columns)
        grid: Any = panels(rows, columns, (3 * columns + 0.5, 3 * rows), squeeze=False).ravel()
        for method, ax in zip(screen.methods, grid, strict=False):
            screen.plot_negative_controls(method, ax)
        for ax in grid[len(screen.methods) :]:
            ax.remove()
        grid[0].figure.suptitle("Effects on negative controls")
        save(grid[0], folder / QQ_PLOTS)
