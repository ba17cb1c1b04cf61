"""``mrjax format``."""

from pathlib import Path
from typing import Annotated

import typer

from mrjax.cli import options


def format(
    file: Annotated[Path, typer.Argument(help="A GWAS file in any supported layout.")],
    out: Annotated[
        Path | None,
        typer.Option(help="A name ending in .parquet or .sumstats.gz. Without it, the file is only checked."),
    ] = None,
    n: Annotated[float | None, typer.Option(help="The sample size of every variant.")] = None,
    n_kind: Annotated[str | None, typer.Option(help="Whether n is total or effective.")] = None,
    cases: Annotated[float | None, typer.Option(help="The number of cases.")] = None,
    controls: Annotated[float | None, typer.Option(help="The number of controls.")] = None,
    scale: Annotated[
        str | None, typer.Option(help="The unit of beta: sd, log_odds, linear_binary or raw.")
    ] = None,
    build: Annotated[str | None, typer.Option(help="The genome build: GRCh36, GRCh37 or GRCh38.")] = None,
    effect_allele: Annotated[
        str | None, typer.Option(help="The column that holds the effect allele.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=NAME", help="The column of a field, as in beta=b_meta; p= ignores p. Repeatable."
        ),
    ] = None,
    bim: Annotated[Path | None, typer.Option(help="A PLINK .bim file that gives the other allele.")] = None,
    trait: Annotated[
        str | None, typer.Option(help="Which trait, or Pan-UK Biobank ancestry, to read.")
    ] = None,
    test: Annotated[str, typer.Option(help="The rows of the TEST column to read.")] = "ADD",
    sheet: options.Sheet = None,
    name: Annotated[str | None, typer.Option(help="What to call the trait in results.")] = None,
    all_positive: Annotated[
        bool, typer.Option("--all-positive", help="The alleles were ordered to give every effect one sign.")
    ] = False,
    liftover: Annotated[
        Path | None, typer.Option(metavar="CHAIN", help="A chain file that leads to another genome build.")
    ] = None,
    keep: Annotated[
        Path | None, typer.Option(help="Keep only the SNPs of this table, such as w_hm3.snplist.")
    ] = None,
    keep_below: Annotated[
        float | None,
        typer.Option(help="Keep only the variants whose p-value is below this, and those of --keep."),
    ] = None,
) -> None:
    """Clean a GWAS file once, for reuse."""
    from mrjax.gwas.formats.write import KIND, checked_name, write_gwas
    from mrjax.gwas.read.reader import read_gwas
    from mrjax.gwas.read.snp_list import cut, read_snp_list
    from mrjax.gwas.reference.liftover import liftover as lift
    from mrjax.runtime.outputs import writing_file

    columns = options.parse_columns(column)
    with writing_file(out and checked_name(out), KIND, [file, keep, bim, liftover]):
        listed = read_snp_list(keep) if keep else None
        # The list's positions are those of the new build, so a file is lifted over before it is cut.
        cut_later = liftover and listed is not None
        gwas = read_gwas(
            file,
            keep=None if cut_later else listed,
            keep_below=None if cut_later else keep_below,
            n=n,
            n_kind=n_kind,
            cases=cases,
            controls=controls,
            scale=scale,
            build=build,
            effect_allele=effect_allele,
            columns=columns,
            bim=bim,
            trait=trait,
            test=test,
            name=name,
            all_positive=all_positive,
            sheet=sheet,
        )
        if liftover:
            gwas = lift(gwas, liftover)
        if cut_later:
            gwas = cut(gwas, listed, keep_below).gwas
        ledger = write_gwas(gwas, out) if out else gwas.ledger
    print(gwas.describe(), ledger, sep="\n")
    if out:
        print(f"Wrote {out}")
