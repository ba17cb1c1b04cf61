"""``mrjax ldsc``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrjax.cli import options
from mrjax.cli.terminal import print_table
from mrjax.errors import InputError

Trait = Annotated[str | None, Option(help="Which trait, if the file holds several.")]


def ldsc(
    exposure: Annotated[Path, Argument(help="A trait's GWAS summary statistics.")],
    outcome: Annotated[Path | None, Argument(help="A second trait's, for the genetic correlation.")] = None,
    ld_scores: options.LdScores = None,
    hapmap3: options.Hapmap3 = None,
    exposure_n: options.SampleSize = None,
    outcome_n: options.SampleSize = None,
    exposure_trait: Trait = None,
    outcome_trait: Trait = None,
    accept: options.Accept = None,
    out: Annotated[Path | None, Option(help="A JSON file for the background, which mrjax fit reads.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Estimate heritability and genetic correlation."""
    import mrjax as mr
    from mrjax.gwas.io.compressed import reading_ahead
    from mrjax.gwas.options import one_trait
    from mrjax.runtime.files import to_json
    from mrjax.runtime.outputs import writing_file

    if out and not outcome:
        raise InputError("--out writes the background of a pair, so it needs two traits.")
    if outcome_trait and not outcome:
        raise InputError("--outcome-trait needs the outcome's file, which may be the exposure's again.")
    first, second = one_trait(exposure, exposure_trait), outcome and one_trait(outcome, outcome_trait)
    with reading_ahead(exposure), writing_file(out, "background", [exposure, outcome, hapmap3]):
        result = mr.ldsc(first, second, ld_scores, hapmap3=hapmap3, n=(exposure_n, outcome_n), accept=accept)
        if out:
            result.background.write(out, ldsc=result.to_dict())
    if as_json:
        print(to_json(result.to_frame().to_dict("records")))
    else:
        print_table(result.to_frame())
