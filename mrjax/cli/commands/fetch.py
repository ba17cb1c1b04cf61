"""``mrjax fetch``."""

from typing import Annotated

import typer


def fetch(
    names: Annotated[
        list[str] | None, typer.Argument(help="Any of ld-scores, hapmap3 and panel. By default, all three.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(help="A web address or a folder that holds the same files.")
    ] = None,
) -> None:
    """Download LD scores and a reference panel (330 MB), once."""
    from mrjax.gwas.reference import fetch as references

    for name, path in references.fetch(names or references.RESOURCES, mirror=mirror).items():
        print(f"{name}\t{path}")
