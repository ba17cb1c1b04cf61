"""What a GWAS file says about itself outside its rows: in comments, column names and a metadata file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mrjax.gwas.formats.builds import named_in


class Notes(NamedTuple):
    """Facts about the whole study."""

    build: str | None
    cases: float | None
    controls: float | None
    n: float | None
    zero_based: bool
    daner: bool


def with_notes(path: Path) -> list[Path]:
    """A GWAS file, and its metadata file if it has one."""
    return [path, *filter(Path.is_file, [Path(f"{path}-meta.yaml")])]


def read_notes(path: Path, preamble: str, names: Sequence[str]) -> Notes:
    """Gather the notes of VCF and PGC headers, daner's column names and GWAS-SSF's ``-meta.yaml``."""
    meta = "".join(beside.read_text("utf-8", errors="replace") for beside in with_notes(path)[1:])
    text = "\n".join([preamble, meta, *names])

    def count(label: str) -> float | None:
        found = re.findall(rf"""(?im)\b(?:{label})\s*["']?(\d+(?:\.\d+)?)\s*(?:["',>]|$)""", text)
        return float(found[0]) or None if len(found) == 1 else None

    declared = re.findall(r"(?im)^(?:##(?:contig|reference|genomeReference)\b|genome_assembly:).*", text)
    return Notes(
        build=named_in("\n".join(declared)) or named_in(path.name.replace("_", " ")),
        cases=count("TotalCases=|nCase=|FRQ_A_|case_count:"),
        controls=count("TotalControls=|nControl=|FRQ_U_|control_count:"),
        n=count("sample_size:"),
        zero_based=bool(re.search(r"(?m)^coordinate_system:\W*0-based", meta)),
        daner=any(name.upper().startswith("FRQ_A_") for name in names),
    )
