"""``mrjax clump``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrjax.cli import options
from mrjax.cli.terminal import note, print_table


def clump(
    gwas: Annotated[Path, Argument(help="GWAS summary statistics, or only IDs and p-values.")],
    panel: options.Panel = None,
    threshold: Annotated[float, Option(help="The largest p-value of a candidate.")] = 5e-8,
    r2: Annotated[
        float, Option(help="An index variant removes candidates whose r² with it is above this.")
    ] = 0.001,
    window_kb: options.WindowKb = 1000,
    trait: Annotated[str | None, Option(help="Which trait, if the file holds several.")] = None,
    out: Annotated[Path | None, Option(help="A tab-separated file for the index variants.")] = None,
) -> None:
    """Find independent index variants, as PLINK's --clump does."""
    import mrjax as mr
    from mrjax.gwas.io.compressed import reading_ahead
    from mrjax.gwas.options import one_trait
    from mrjax.runtime.files import write_table
    from mrjax.runtime.outputs import writing_file

    with reading_ahead(gwas), writing_file(out, "clumping", [gwas]):
        clumps = mr.clump(one_trait(gwas, trait), panel, threshold=threshold, r2=r2, window_kb=window_kb)
        note(clumps)
        table = clumps.index if clumps.index.empty else clumps.index.dropna(axis="columns", how="all")
        if out:
            write_table(table, out)
        else:
            print_table(table)
