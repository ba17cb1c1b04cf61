"""How commands show causal estimates: in the terminal, in a report, and as figures."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mrjax.cli.terminal import note, print_table

if TYPE_CHECKING:
    import pandas as pd

    from mrjax.workflows.pair.analysis import Analysis
    from mrjax.workflows.region.result import CisAnalysis
    from mrjax.workflows.screen.result import Screen


class Format(StrEnum):
    PDF = "pdf"
    SVG = "svg"
    PNG = "png"


FigureFormat = Annotated[
    Format | None, Option(case_sensitive=False, help="Also save the report's figures, in the folder figures.")
]


def load_pair_page() -> None:
    """Load what the report of a pair needs, which a thread can do while the studies are read."""
    import mrjax.report.pair.page  # noqa: F401
    from mrjax.report.page import load_templates

    load_templates("pair")


def write_pages(
    subject: "Analysis | Screen | CisAnalysis",
    out: Path,
    report: bool,
    figure_format: str | None,
    figures: str = "figures",
) -> None:
    """Write ``report.html``, and the figures in the subfolder ``figures``, as far as they are wanted."""
    if report or figure_format:
        from mrjax.report.html import write_page

        write_page(subject, out / "report.html" if report else None, out / figures, figure_format)


def print_estimates(table: "pd.DataFrame") -> None:
    """Print a table of results, with odds ratios first if it has them."""
    from mrjax.plotting.units import leading_columns

    print_table(leading_columns(table))


def print_analysis(analysis: "Analysis") -> None:
    """Print a run's table, and say what its first method found."""
    from mrjax.report.pair.answer import answer, column_units

    for own in filter(None, (analysis, analysis.reverse)):
        if analysis.reverse:
            print("\n" * (own is not analysis) + "Effect of {} on {}".format(*own.traits))
        print_estimates(own.to_frame())
        found = answer(own)
        note("\n".join([found.sentence, *found.pathways, column_units(own)]))
