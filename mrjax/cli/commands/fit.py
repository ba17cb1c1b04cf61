"""``mrjax fit``."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mrjax.cli import options, results
from mrjax.cli.terminal import note, print_table
from mrjax.errors import InputError, keeping_warnings, warn

if TYPE_CHECKING:
    import pandas as pd

    from mrjax.workflows.pair.analysis import Analysis
    from mrjax.workflows.pair.table import PerTrait, TablePlan

Name = Annotated[str | None, Option(help="What the report calls it.", show_default="what the table says")]
Scale = Annotated[
    str | None,
    Option(
        help="Its effects' units: sd, log_odds, linear_binary or raw.", show_default="what the table says"
    ),
]


def fit(
    table: Annotated[Path, Argument(help="Harmonised instruments, independent unless --ld is given.")],
    out: Annotated[Path | None, Option(help="A folder for results.tsv and report.html.")] = None,
    methods: Annotated[
        str | None,
        Option(
            help="Comma-separated, or all. `mrjax methods` lists them.",
            show_default="those of mrjax run; apss only with --background",
        ),
    ] = None,
    background: Annotated[
        Path | None, Option(help="A JSON file with omega and c, as mrjax run and mrjax ldsc write.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="For apss: the p-value at which the instruments were selected.")
    ] = None,
    selection: Annotated[str | None, Option(help="For apss: clumped, threshold, scaled or none.")] = None,
    n: Annotated[float | None, Option(help="For cml: the smaller GWAS's sample size.")] = None,
    nuisance: Annotated[Path | None, Option(help="For cause: a table of its nuisance parameters.")] = None,
    ld: Annotated[
        Path | None,
        Option(help="The instruments' signed correlations: labelled by ID or ID_A1_A2, or in their order."),
    ] = None,
    exposure: Annotated[str | None, Option(help="In a table of several pairs: only this exposure.")] = None,
    outcome: Annotated[str | None, Option(help="In a table of several pairs: only this outcome.")] = None,
    sheet: options.Sheet = None,
    exposure_name: Name = None,
    outcome_name: Name = None,
    exposure_scale: Scale = None,
    outcome_scale: Scale = None,
    settings: options.Settings = None,
    sensitivity: options.Sensitivity = False,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    report: options.Report = True,
    figure_format: results.FigureFormat = None,
) -> None:
    """Fit methods to a table of instruments, or to each pair of traits that it stacks.

    With --outcome-scale log_odds, odds ratios lead.
    """
    import pandas as pd

    from mrjax.background import Background
    from mrjax.gwas.io.text import read_table
    from mrjax.gwas.read.instruments import read_pairs
    from mrjax.gwas.read.ld_matrix import read_ld_matrix
    from mrjax.runtime.files import to_json, write_table
    from mrjax.runtime.outputs import writing
    from mrjax.workflows.pair.table import TablePlan

    if not out and (figure_format or exposure_name or outcome_name):
        raise InputError("--figure-format, --exposure-name and --outcome-name are for the files of --out.")
    shared = {
        "background": Background.read(background) if background else None,
        "threshold": threshold,
        "selection": selection,
        "n": n,
        "nuisance": read_table(nuisance) if nuisance else None,
        "ld": read_ld_matrix(ld) if ld else None,
    }
    scales = exposure_scale, outcome_scale
    plan = TablePlan.checked(methods, options.parse_settings(settings), scales, seed, shared)
    options.check_sensitivity(sensitivity, ",".join(plan.methods))
    files = ["results.tsv", *["report.html"] * report, *["sensitivity.tsv"] * sensitivity]
    with writing(out, "fit", files, [table, background, nuisance, ld]):
        pairs = read_pairs(table, exposure, outcome, sheet)
        if not any(name.startswith(("beta_exposure", "beta_outcome")) for name in pairs[0][1]):
            raise InputError(
                f"{table} needs beta_exposure, se_exposure, beta_outcome and se_outcome, and has: "
                f"{', '.join(pairs[0][1])}. If it lists one trait's instruments, look them up in the outcome "
                f"with `mrjax run {table} OUTCOME --as-given`."
            )
        if len(pairs) > 1 and (background or nuisance):
            raise InputError(
                f"--background and --nuisance describe one pair of traits, and {table} has {len(pairs)}. "
                "Choose one with --exposure and --outcome."
            )
        analyses = _fit_pairs(plan, pairs, (exposure_name, outcome_name), table)
        rows = [
            traits | row for (traits, _), own in zip(pairs, analyses, strict=True) for row in own.to_rows()
        ]
        varied = options.vary_r_f(analyses[0]["apss"]) if sensitivity else None
        if out:
            write_table(pd.DataFrame(rows), out / "results.tsv")
            if varied is not None:
                write_table(varied, out / "sensitivity.tsv")
            from mrjax.workflows.screen.result import Screen

            subject = Screen.of_analyses(analyses) if len(pairs) > 1 else analyses[0]
            results.write_pages(subject, out, report, figure_format)
    if as_json:
        more = {} if varied is None else {"sensitivity": varied.to_dict("records")}
        print(to_json([row | more if row["method"] == "apss" else row for row in rows]))
        return
    results.print_estimates(pd.DataFrame(rows))
    if varied is not None:
        print()
        print_table(varied)
    if out:
        if not outcome_scale and (rows[0]["outcome_scale"], rows[0]["beta_units"]) == ("unknown", "file"):
            note(
                "If the outcome's effects are log odds ratios, add --outcome-scale log_odds for odds ratios."
            )
        note(f"The results are in {out}.")


def _fit_pairs(
    plan: "TablePlan", pairs: "list[tuple[dict[str, str], pd.DataFrame]]", names: "PerTrait", path: Path
) -> "list[Analysis]":
    """Each pair's analysis. One pair with too few instruments does not stop the others."""
    analyses, failures = [], 0
    for role, name in zip(("exposure", "outcome"), names, strict=True):
        if name and len({traits.get(role) for traits, _ in pairs}) > 1:
            raise InputError(f"--{role}-name is for one {role}, and {path} has several.")
    for traits, instruments in pairs:
        own = names[0] or traits.get("exposure"), names[1] or traits.get("outcome")
        try:
            with keeping_warnings() as messages:
                analysis = plan.analyse(instruments, own)
        except InputError as error:
            failures += 1
            if failures == len(pairs):
                raise
            analysis, messages = plan.failed(error, instruments, own), [str(error)]
        for message in messages:
            warn(f"{' on '.join(traits.values())}: {message}" if traits else message)
        analyses.append(dataclasses.replace(analysis, inputs={"table": [path]}))
    return analyses
