"""What a GWAS file says about itself outside its rows: in comments, column names and a metadata file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mrjax.errors import InputError
from mrjax.gwas.formats.builds import named_in


class Notes(NamedTuple):
    """Facts about the whole study."""

    build: str | None
    cases: float | None
    controls: float | None
    n: float | None
    scale: str | None
    zero_based: bool


def with_notes(path: Path) -> list[Path]:
    """A GWAS file, and its metadata file if it has one."""
    return [path, *filter(Path.is_file, [Path(f"{path}-meta.yaml")])]


def read_notes(path: Path, preamble: str, names: Sequence[str]) -> Notes:
    """Gather the notes of VCF and PGC headers, daner's column names and GWAS-SSF's ``-meta.yaml``."""
    text = "\n".join([preamble, *names])
    meta = next(map(_read_yaml, with_notes(path)[1:]), {})
    samples = meta["samples"] if isinstance(meta.get("samples"), list) else [meta]

    def count(label: str, yaml_key: str) -> float | None:
        found = re.findall(rf"""(?im)\b(?:{label})\s*["']?(\d+(?:\.\d+)?)\s*(?:["',>]|$)""", text)
        if len(found) == 1:
            return float(found[0]) or None
        # The metadata file lists each ancestry's sample.
        parts = [str(sample.get(yaml_key)) for sample in samples if isinstance(sample, dict)]
        return sum(map(float, parts)) or None if all(re.fullmatch(r"\d+(\.\d+)?", p) for p in parts) else None

    cases = count("TotalCases=|nCase=|FRQ_A_", "case_count")
    controls = count("TotalControls=|nControl=|FRQ_U_", "control_count")
    n = count("TotalSamples=", "sample_size")
    if not cases and "TotalControls=" in preamble:  # OpenGWAS counts everyone in a continuous trait so.
        n = n or (controls if "StudyType=CaseControl" not in preamble else None)
    elif cases and n and n > cases:
        controls = controls or n - cases
    scale = None
    if re.search(r'(?i)\bTest="?logistic', preamble):
        scale = "log_odds"
    elif re.search(r'(?i)\bTest="?linear', preamble) and re.search(r'(?i)\bType="?binary', preamble):
        scale = "linear_binary"
    declared = re.findall(r"(?im)^##(?:contig|reference|genomeReference)\b.*", preamble)
    return Notes(
        build=named_in("\n".join([*declared, str(meta.get("genome_assembly"))])) or named_in(path.name),
        cases=cases,
        controls=controls,
        n=n,
        scale=scale,
        zero_based=meta.get("coordinate_system") == "0-based",
    )


def _read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        content = yaml.load(path.read_text("utf-8-sig", errors="replace"), yaml.BaseLoader)  # All as text.
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML. Correct it, or move it away. {error}") from None
    return content if isinstance(content, dict) else {}
