"""The manual's examples. ``python docs/examples.py`` runs the tutorials, and remakes their figures.

A page's Python blocks and ``mrjax`` command lines run in order, in one folder. A block fenced with
``title=NAME`` is written to that file, and one after the comment ``<!-- not run: why -->`` is passed over.
"""

import contextlib
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(
    r"(<!-- not run: .+? -->\s*)?^```(\w*)(?: title=(\S+))?\n(.*?)^```", re.DOTALL | re.MULTILINE
)
# For each tutorial, its files in docs/figures, and the files of its examples that stand side by side in each.
FIGURES = {
    "two-gwas.md": {
        "two-gwas-estimates.png": ["results/figures/forest.png"],
        "two-gwas-instruments.png": ["results/figures/fit.png"],
        "two-gwas-assumptions.png": ["results/figures/background.png", "results/figures/sensitivity.png"],
        "two-gwas-no-effect.png": ["no-effect.png"],
    },
    "instrument-list.md": {
        "list-estimates.png": ["paper/figures/forest.png"],
        "list-scatter.png": ["paper/figures/scatter.png"],
        "list-diagnostics.png": ["paper/figures/funnel.png", "paper/figures/left_out.png"],
    },
    "gene-region.md": {
        "region-shared.png": ["prot1/figures/loci.png"],
        "region-distinct.png": ["prot2/figures/loci.png"],
    },
    "simulation-study.md": {"study-bias.png": ["bias.png"], "study-coverage.png": ["coverage.png"]},
}


def steps(page: Path) -> Iterator[tuple[str, Any]]:
    """Pairs such as ("python", source), ("mrjax", arguments) and ("file", (name, text))."""
    for skipped, language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            yield "file", (title, text)
        elif language == "python" and not skipped:
            yield "python", text
        elif language in ("sh", "console") and not skipped:
            for line in re.findall(r"^(?:\$ )?mrjax (.*)", text.replace("\\\n", " "), re.MULTILINE):
                # That command needs the network.
                if (arguments := shlex.split(line, comments=True))[0] != "fetch":
                    yield "mrjax", arguments


def run_examples(page: Path, command: Callable[[list[str]], object]) -> None:
    """Run a page's examples in the current folder. ``command`` gets the arguments of each command line."""
    namespace: dict[str, Any] = {}
    for kind, step in steps(page):
        if kind == "file":
            Path(step[0]).write_text(step[1], encoding="utf-8")
        elif kind == "python":
            exec(compile(step, page.name, "exec"), namespace)
        else:
            command(step)


def side_by_side(paths: Sequence[str]) -> Image.Image:
    """One small image, with a palette, of several figures."""
    parts = [Image.open(path).convert("RGB") for path in paths]
    whole = Image.new("RGB", (sum(part.width for part in parts), max(part.height for part in parts)), "white")
    left = 0
    for part in parts:
        whole.paste(part, (left, 0))
        left += part.width
    return whole.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


def main(pages: Sequence[str]) -> None:
    for page in pages or FIGURES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            run_examples(
                DOCS / page, lambda own: subprocess.check_call([sys.executable, "-m", "mrjax", *own])
            )
            for name, parts in FIGURES[page].items():
                side_by_side(parts).save(DOCS / "figures" / name, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1:])
