"""``mrjax cis``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrjax.cli import options
from mrjax.cli.commands.run import CaseShare, Name, Prevalence, Trait
from mrjax.cli.results import FigureFormat, print_estimates, write_pages
from mrjax.cli.terminal import note

Scale = Annotated[
    str | None,
    Option(help="The unit of its effects if the file does not say: sd, log_odds, linear_binary or raw."),
]


def cis(
    exposure: Annotated[Path, Argument(help="The protein's or gene's summary statistics.")],
    outcome: Annotated[Path, Argument(help="The outcome's summary statistics.")],
    out: Annotated[Path, Option(help="The folder for the results.")],
    panel: options.Panel = None,
    region: Annotated[
        str | None, Option(metavar="CHR:START-END", help="On the exposure's genome build.")
    ] = None,
    gene: Annotated[str | None, Option(help="A gene's symbol or ID, in place of --region.")] = None,
    genes: Annotated[Path | None, Option(help="A BED, GTF or GFF3 file that has the gene.")] = None,
    window_kb: Annotated[
        float | None, Option(help="Widen the region on either side.", show_default="100 for a gene, else 0")
    ] = None,
    threshold: Annotated[float, Option(help="The p-value that IVW's instruments must reach.")] = 5e-8,
    r2: Annotated[float, Option(help="The r2 to which IVW's instruments are pruned.")] = 0.3,
    p1: Annotated[float, Option(help="The prior that a variant is causal for the exposure alone.")] = 1e-4,
    p2: Annotated[float, Option(help="The same for the outcome alone.")] = 1e-4,
    p12: Annotated[
        float | None, Option(help="The same for both.", show_default="1e-5, and 5e-6 for SuSiE's signals")
    ] = None,
    palindromes: options.Palindromes = "infer",
    exposure_name: Name = None,
    outcome_name: Name = None,
    exposure_trait: Trait = None,
    outcome_trait: Trait = None,
    exposure_n: options.SampleSize = None,
    outcome_n: options.SampleSize = None,
    exposure_scale: Scale = None,
    outcome_scale: Scale = None,
    exposure_prevalence: Prevalence = None,
    outcome_prevalence: Prevalence = None,
    exposure_case_share: CaseShare = None,
    outcome_case_share: CaseShare = None,
    accept: options.Accept = None,
    report: options.Report = True,
    figure_format: FigureFormat = None,
) -> None:
    """Estimate an effect from one gene region, and check that the signals colocalise."""
    import mrjax as mr
    from mrjax.gwas.options import one_trait
    from mrjax.report.pair.answer import column_units
    from mrjax.runtime.outputs import writing
    from mrjax.workflows.region.result import FILES, KIND

    with writing(out, KIND, [*FILES, *["report.html"] * report], [exposure, outcome, genes]):
        analysis = mr.cis(
            one_trait(exposure, exposure_trait),
            one_trait(outcome, outcome_trait),
            panel,
            region=region,
            gene=gene,
            genes=genes,
            window_kb=window_kb,
            threshold=threshold,
            r2=r2,
            p1=p1,
            p2=p2,
            p12=p12,
            palindromes=palindromes,
            names=(exposure_name or exposure_trait, outcome_name),
            n=(exposure_n, outcome_n),
            scale=(exposure_scale, outcome_scale),
            prevalence=(exposure_prevalence, outcome_prevalence),
            case_share=(exposure_case_share, outcome_case_share),
            accept=accept,
        )
        analysis.save(out)
        write_pages(analysis, out, report, figure_format)
    for layout in analysis.layouts:
        note(layout)
    print_estimates(analysis.to_frame())
    print(f"\n{analysis.coloc!r}\n\n{analysis.verdict}")
    note(f"{column_units(analysis)} The results are in {out}.")
