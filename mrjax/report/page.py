"""What every HTML page shares: the templates' environment, and figures that are drawn into the page.

A page needs no other file, no script and no display. Its template extends ``base.html``.
"""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from mrjax import progress
from mrjax.errors import FitWarning
from mrjax.plotting import numbers
from mrjax.runtime.outputs import output_file
from mrjax.status import HARMLESS, advice

_STYLE = {
    # Text stays text, which is quicker to write and lets the browser find a font for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "mrjax",
    # Journals refuse matplotlib's default, Type 3 fonts.
    "pdf.fonttype": 42,
    "font.size": 10.5,
    "axes.labelsize": 10,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.titlesize": "medium",
    "legend.fontsize": "small",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 4),
}
_MAX_VECTOR_POINTS = 1500


class Chart(NamedTuple):
    """A figure that is not yet drawn. Its size and margins are in inches.

    ``draw`` is given the axes, or an array of them if there are several ``rows`` or ``columns``, which share
    their x axis. ``fit_labels`` leaves the margins to a layout engine, which draws the figure twice.
    """

    draw: Callable[[Any], Any]
    width: float = 5.0
    height: float = 3.6
    left: float = 0.85
    right: float = 0.25
    bottom: float = 0.55
    top: float = 0.3
    rows: int = 1
    columns: int = 1
    fit_labels: bool = False

    def figure(self) -> Figure:
        """Draw it. The figure never meets pyplot, so no backend is chosen and no window opens."""
        width, height = self.width, self.height
        figure = Figure((width, height))
        figure.subplots_adjust(
            self.left / width, self.bottom / height, 1 - self.right / width, 1 - self.top / height
        )
        axes = figure.subplots(self.rows, self.columns, sharex=True)
        for ax in figure.axes:
            ax.locator_params(nbins=5)
        if self.fit_labels:
            figure.set_layout_engine("constrained")
        self.draw(axes)
        for points in (points for ax in figure.axes for points in ax.collections):
            if np.shape(points.get_offsets())[0] > _MAX_VECTOR_POINTS:
                points.set_rasterized(True)
        return figure

    def data_url(self) -> str:
        """The figure as an SVG image that can stand in a page."""
        svg = io.BytesIO()
        self.figure().savefig(svg, format="svg", dpi=200, metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


@contextmanager
def drawing(task: str = "Writing the report") -> Iterator[None]:
    """The style in which charts are drawn, whatever the user's own matplotlib settings are."""
    with progress.task(task), warnings.catch_warnings(), style.context(["default", _STYLE]):
        # The page states every status, and its reader's fonts draw the text.
        warnings.simplefilter("ignore", FitWarning)
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def embed(charts: Mapping[str, Chart]) -> dict[str, str]:
    """The charts as images for a template, by name. Call this inside ``drawing()``."""
    return {name: chart.data_url() for name, chart in charts.items()}


def save_charts(charts: Mapping[str, Chart], folder: Path, suffix: str) -> list[Path]:
    """Write each chart as ``NAME.suffix`` in a folder. Call this inside ``drawing()``."""
    paths = [folder / f"{name}.{suffix}" for name in charts]
    for chart, path in zip(charts.values(), paths, strict=True):
        with output_file(path, "figure") as scratch:
            chart.figure().savefig(
                scratch,
                dpi=150 if suffix == "png" else 300,
                bbox_inches=None if chart.fit_labels else "tight",
            )
    return paths


def records(table: pd.DataFrame | None) -> list[dict[Any, Any]]:
    """A table's rows for a template. A table that does not exist has none."""
    return [] if table is None else table.to_dict("records")


def render(template: str, **values: Any) -> str:
    """A page from a file in ``templates/``. Every value is escaped, so that users' text stays text."""
    return _environment().get_template(template).render(values)


def load_templates(folder: str) -> None:
    """Compile the templates of one kind of page before they are needed."""
    for name in _environment().list_templates(["html"]):
        if name.startswith(f"{folder}/") or name in ("base.html", "macros.html"):
            _environment().get_template(name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mrjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": numbers.number,
        "pvalue": numbers.pvalue,
        "p_equals": numbers.p_equals,
        "percent": numbers.percent,
        "records": records,
        "whole": "{:,}".format,
        "advice": advice,
    }
    environment.tests |= {"finite": math.isfinite, "harmless": HARMLESS.__contains__}
    environment.globals["estimate"] = numbers.estimate
    return environment
