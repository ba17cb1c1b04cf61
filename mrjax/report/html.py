"""Writing a report, and its figures as files."""

from pathlib import Path
from typing import Protocol, TypeAlias

import pandas as pd

from mrjax.errors import InputError
from mrjax.options import require_choice
from mrjax.report.page import Chart, drawing, save_charts
from mrjax.runtime.outputs import StrPath, output_file, writing
from mrjax.runtime.released import report_kind
from mrjax.workflows.pair.analysis import Analysis
from mrjax.workflows.region.result import KIND, CisAnalysis
from mrjax.workflows.screen.result import Screen

FORMATS = ("pdf", "svg", "png")
# A report.html belongs to the results beside it.
_KINDS: dict[type, str] = {Screen: "screen", CisAnalysis: KIND}

Reported: TypeAlias = Analysis | Screen | CisAnalysis | pd.DataFrame


class Page(Protocol):
    """A report. Both methods draw, and so are called inside ``drawing()``."""

    def html(self) -> str: ...
    def charts(self) -> dict[str, Chart]: ...


def write_report(analysis: Reported, path: StrPath) -> None:
    """Write the ``report.html`` of ``mrjax run``, ``mrjax fit``, ``mrjax cis`` or ``mrjax screen``.

    Parameters
    ----------
    analysis
        The result of ``mr.analyse``, ``mr.analyse_table``, ``mr.cis`` or ``mr.screen``. A table of harmonised
        instruments is first given to ``mr.analyse_table``, with its defaults.
    path
        The file to write. It holds the names of the input files, but not their folders.

    Raises
    ------
    InputError
        If there is no report of such a thing, or the file is not mrjax's to replace.

    Examples
    --------
    >>> mr.write_report(mr.read_instruments("harmonised.csv"), "report.html")
    """
    write_page(_analysed(analysis), Path(path))


def save_figures(analysis: Reported, folder: StrPath, format: str = "pdf") -> list[Path]:
    """Write each figure of the report as a file of its own.

    Parameters
    ----------
    analysis
        As for ``write_report``.
    folder
        Where the files go, such as ``forest.pdf`` and ``scatter.pdf``.
    format
        ``"pdf"``, ``"svg"`` or ``"png"``. In the first two, text can be edited.

    Returns
    -------
    list of pathlib.Path
        The files.

    Raises
    ------
    InputError
        If the format is unknown, or a file is not mrjax's to replace.

    Examples
    --------
    >>> mr.save_figures(analysis, "figures", "svg")
    """
    require_choice("format", format, FORMATS)
    subject = _analysed(analysis)
    with writing(folder, "figure", [], subject.input_files, remove_outdated=False):
        return write_page(subject, None, Path(folder), format)


def write_page(
    subject: Analysis | Screen | CisAnalysis,
    path: Path | None,
    folder: Path = Path(),
    figure_format: str | None = None,
) -> list[Path]:
    """Write the report at any ``path``, and with a format its figures in ``folder``. Returns the figures."""
    page = _page(subject)
    with drawing("Writing the report" if path else "Saving the figures"):
        if path:
            kind = _KINDS.get(type(subject)) if path.name == "report.html" else None
            with output_file(path, kind or report_kind(path.name), subject.input_files) as scratch:
                scratch.write_text(page.html(), encoding="utf-8", errors="replace")
        return save_charts(page.charts(), folder, figure_format) if figure_format else []


def _analysed(subject: Reported) -> Analysis | Screen | CisAnalysis:
    if isinstance(subject, pd.DataFrame):
        from mrjax.workflows.pair.table import analyse_table

        return analyse_table(subject)
    if not isinstance(subject, Analysis | Screen | CisAnalysis):
        raise InputError(
            "A report is of a table of instruments, or of the result of mr.analyse, mr.analyse_table, "
            f"mr.cis or mr.screen; got {type(subject).__name__}."
        )
    return subject


def _page(subject: Analysis | Screen | CisAnalysis) -> Page:
    if isinstance(subject, Screen):
        from mrjax.report.screen import ScreenPage

        return ScreenPage(subject)
    if isinstance(subject, CisAnalysis):
        from mrjax.report.region import RegionPage

        return RegionPage(subject)
    from mrjax.report.pair.page import PairPage

    return PairPage(subject)
