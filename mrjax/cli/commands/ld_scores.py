"""``mrjax ld-scores``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mrjax.cli import options


def ld_scores(
    out: Annotated[Path, Option(help="A folder for the scores, in LDSC's format.")],
    panel: options.Panel = None,
    window_cm: Annotated[
        float | None,
        Option(
            help="How far either side of a variant its score reaches.", show_default="1, if there is a map"
        ),
    ] = None,
    window_kb: Annotated[
        float | None, Option(help="The same in kilobases.", show_default="1000, if there is no map")
    ] = None,
    window_snps: Annotated[int | None, Option(help="The same in variants.")] = None,
    hapmap3: Annotated[
        Path | None, Option(help="Give a score only to the variants of this list, such as w_hm3.snplist.")
    ] = None,
) -> None:
    """Compute LD scores from a panel, as ldsc --l2 does."""
    import mrjax as mr

    scores = mr.ld_scores(
        panel, window_cm=window_cm, window_kb=window_kb, window_snps=window_snps, hapmap3=hapmap3, out=out
    )
    print(f"{scores!r}, with a mean of {scores.variants['ld_score'].mean():.2f}\nWrote {out}")
