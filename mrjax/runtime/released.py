"""Recognising the files of mrjax 0.1.0 and 0.2.0, which kept no record of what they wrote.

A name proves nothing, so each file must have the form that mrjax gave it. The files of a results folder also
need its main file beside them, and its tables must not be much newer than that file.
"""

import csv
import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

Form = Callable[[Path], bool]

# A folder's tables were written before its main file. This allows for a slow copy of the folder.
_COPYING_SECONDS = 600
_ESTIMATE = "beta se ci_low ci_high pvalue"
_LEDGER = "step action reason variants"


def _table(header: str) -> Form:
    """Tab-separated, with as many cells in each row as in the header. A space in ``header`` is a tab."""
    # A spreadsheet saves other line ends.
    pattern = header.replace(" ", "\t").replace(".*", "[^\r]*") + os.linesep

    def has_form(path: Path) -> bool:
        with path.open(encoding="utf-8", newline="") as file:
            first = file.readline(1 << 16)
            return bool(re.fullmatch(pattern, first)) and all(
                len(row) == first.count("\t") + 1 for row in csv.reader(file, delimiter="\t")
            )

    return has_form


def _begins(pattern: bytes, end: bytes = b"") -> Form:
    def has_form(path: Path) -> bool:
        with path.open("rb") as file:
            if not re.match(pattern, file.read(1024), re.DOTALL):
                return False
            file.seek(-len(end), os.SEEK_END)
            return file.read() == end

    return has_form


def _json(start: bytes, keys: str) -> Form:
    """An object with these keys, laid out exactly as mrjax lays it out."""

    def has_form(path: Path) -> bool:
        if not _begins(rb"\{\r?\n  " + start)(path):
            return False
        content = json.loads(text := path.read_text(encoding="utf-8"))
        return bool(re.fullmatch(keys, " ".join(content))) and text == json.dumps(content, indent=2) + "\n"

    return has_form


def _cleaned_parquet(path: Path) -> bool:
    import pyarrow.parquet as pq

    return b"mrjax" in (pq.read_schema(path).metadata or {})


def _replicates(path: Path) -> bool:
    import pyarrow.parquet as pq

    return pq.read_schema(path).names[:3] == ["scenario", "method", "replicate"]


def _simulated_panel(path: Path) -> bool:
    return _begins(rb"0 iid1 0 0 0 0\r?\n")(path.with_suffix(".fam"))


_VERSIONS = rb'"format_version": 1,\s+"versions": \{\s+"mrjax"'
_BACKGROUND = _json(
    b'"format_version": 1,', "format_version omega c cov kappa learned threshold selection( ldsc)?"
)
_FIGURE = _begins(rb"\x89PNG.*Software\0Matplotlib.*pHYs\0\0\x17\x12", b"IEND\xaeB`\x82")  # At 150 dpi.
_REPORT = _begins(
    rb"<!DOCTYPE html>.*default-src 'none'; img-src data:.*<title>Effect of .*--ink: #1c2126", b"</html>"
)
_INSTRUMENTS = _table(r"snp chrom pos .*n_clumped( foreground| (beta|se)_exposure_[^\t]*)*")
_SIMULATED = _begins(rb"\x1f\x8b\x08\0\0\0\0\0\0\xff")  # ISA-L's gzip header, with no name and no time.
_METHODS = (
    "apss raps ivw egger divw weighted_median weighted_mode mrmix cml cause presso contamination_mixture "
    "lasso wald_ratio raps_multivariable"
)
_INDEX_COLUMNS = "chrom pos effect_allele other_allele eaf beta se z mlog10p n maf info"

# By kind of output. A folder's main file comes first.
_FOLDERS: dict[str, dict[str, Form]] = {
    "run": {
        "run.json": _json(_VERSIONS, ".* inputs"),
        "results.tsv": _table(f"method {_ESTIMATE} .* instruments_file"),
        "ledger.tsv": _table(_LEDGER),
        "instruments.tsv": _INSTRUMENTS,
        "multivariable.tsv": _table(f"method exposure {_ESTIMATE} .*conditional_f"),
        "sensitivity.tsv": _table(f"r_f {_ESTIMATE} status"),
        "background.json": _BACKGROUND,
        "report.html": _REPORT,
    }
    | dict.fromkeys(map("instruments_{}.tsv".format, _METHODS.split()), _INSTRUMENTS),
    "screen": {
        "screen.json": _json(_VERSIONS, ".* inputs"),
        "results.tsv": _table(f"exposure outcome method {_ESTIMATE} .* pvalue_fdr .*"),
        "ledger.tsv": _table(f"trait {_LEDGER}"),
    }
    | dict.fromkeys(["effects.png", "r_g.png", "c12.png", "negative_controls.png"], _FIGURE),
    "study": {
        "study.json": _json(_VERSIONS, ".* methods"),
        "summary.tsv": _table("scenario method true_beta replicates .*"),
        "replicates.parquet": _replicates,
        "study.png": _FIGURE,
    },
    "cluster analysis": {
        "clusters.json": _json(b'"homogeneity"', "homogeneity cap_reached options"),
        "pairs.tsv": _table("club_1 club_2 n_kept .* pvalue"),
        "clubs.tsv": _table("club n_snps z_min .* cap_reached"),
        "dropped_clubs.tsv": _table("club n_snps z_min z_median z_max"),
        "snp_clubs.tsv": _table(".* club kept"),
        "comparison.tsv": _table(f"method {_ESTIMATE} n_instruments status"),
        "cluster_ledger.tsv": _table(_LEDGER),
        "pairs.png": _FIGURE,
    },
    "CATE analysis": {
        "variables.tsv": _table("variable median scale confounding_chi2 .* n_factors status"),
        "genes.tsv": _table("gene variable beta se z pvalue fdr z_raw beta_unadjusted z_unadjusted status"),
        "factors.tsv": _table(r"sample( factor\d+)*"),
        "statistics.png": _FIGURE,
    },
    "simulated genome": {
        "panel/chr22.fam": _simulated_panel,
        "panel/chr*": _simulated_panel,
        "ld/*.l2.M_5_50": lambda path: _SIMULATED(path.with_suffix(".ldscore.gz")),
        "*.gz": _SIMULATED,
        "manifest.tsv": _table("trait path negative_control"),
    },
}
# Files that may have any name.
_SINGLE_FILES: list[tuple[str, Form]] = [
    ("clumping", _table("snp " + re.sub(r"(\w+) ?", r"(\1 )?", _INDEX_COLUMNS) + "n_clumped")),
    ("background", _BACKGROUND),
    ("report", _REPORT),
    ("cleaned GWAS", lambda path: _begins(b"PAR1", b"PAR1")(path) and _cleaned_parquet(path)),
    # LDSC's own files have the same columns. Ours carry, in their gzip header, the name of our scratch file.
    ("cleaned GWAS", _begins(rb"(?i)\x1f\x8b\x08\x08.{6}\.[0-9a-f]{8}\.[^\0]*\.sumstats(\.gz)?\0")),
]


def released_files(folder: Path, names: list[str], recorded: Collection[str]) -> Iterator[tuple[str, str]]:
    """The name and kind of each unrecorded file of mrjax's that is among ``names`` or in a set of results."""
    known = set(recorded)
    for kind, forms in _FOLDERS.items():
        main = next(iter(forms))
        if main in recorded or not _passes(forms[main], folder / main):
            continue
        latest = (folder / main).stat().st_mtime + _COPYING_SECONDS
        for name in {*names, *forms} - known:
            file = folder / name
            if any(fnmatchcase(name, pattern) and _passes(form, file) for pattern, form in forms.items()):
                known.add(name)
                if file.suffix in (".html", ".png") or file.stat().st_mtime <= latest:
                    yield name, kind
    for name in set(names) - known:
        if own := next((kind for kind, form in _SINGLE_FILES if _passes(form, folder / name)), None):
            yield name, report_kind(name) if own == "report" else own


def report_kind(name: str) -> str:
    """A report that is named as ``mrjax run`` names it belongs to the run in its folder."""
    return "run" if name == "report.html" else "report"


def _passes(form: Form, path: Path) -> bool:
    try:
        return path.is_file() and not path.is_symlink() and form(path)
    except (OSError, ValueError, csv.Error):
        return False
