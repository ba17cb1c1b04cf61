"""What only all of a file's rows can tell: whether its statistics agree, and its genome build."""

from pathlib import Path

import pandas as pd

from mrjax.errors import warn
from mrjax.gwas.formats.builds import SiteCounts, named_in
from mrjax.gwas.formats.notes import Notes
from mrjax.gwas.formats.recognise import Header, unused_lookalikes
from mrjax.gwas.io.keys import at_id_positions, site_keys
from mrjax.gwas.options import ReadOptions
from mrjax.gwas.read.columns import checks
from mrjax.gwas.read.columns.rounding import restore_errors, restore_z
from mrjax.gwas.read.stream import Scan


def check_statistics(path: Path, header: Header, rows: Scan, options: ReadOptions) -> None:
    """Restore what rounding lost, and refuse columns that contradict each other."""
    columns = rows.columns
    rows.changed["beta and se are rounded, so z is taken from the file's p or z"] = restore_z(
        columns, keep_printed=options.sampled
    )
    rows.changed.update(restore_errors(path, columns))
    checks.require_consistent(path, header, columns, options)
    if "mlog10p" in columns:
        columns["mlog10p"], rows.changed["p was 0 or at a floor, and is taken from z"] = (
            checks.trusted_mlog10p(columns["mlog10p"], columns["z"])
        )
    if not options.all_positive:  # A short table of betas may well give each trait-raising allele.
        checks.require_signs(path, path, columns["z"], least_weak=200 if "beta" in columns else 15)
    for message in unused_lookalikes(path, header, options):
        warn(message)


def with_build(
    variants: pd.DataFrame, header: Header, notes: Notes, options: ReadOptions
) -> tuple[pd.DataFrame, str | None]:
    """The variants, and the genome build of their positions."""
    first_id = variants["snp"].iloc[0]
    # UKB-PPP has GRCh38 positions beside UK Biobank's IDs, which spell out GRCh37 ones.
    if first_id.endswith(":imp:v1") and (respelled := at_id_positions(variants)) is not None:
        return (respelled, "GRCh37") if options.build == "GRCh37" else (variants, "GRCh38")
    seen = SiteCounts().add(site_keys(variants["chrom"].to_numpy(), variants["pos"].to_numpy())).build
    labels = [header.column(field) for field in ("pos", "site") if field in header.fields]
    named = named_in(labels[0] if labels else "") or (None if "pos" in header.fields else named_in(first_id))
    return variants, seen or named or notes.build or header.layout.build
