"""``mrjax run``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrjax.cli import options
from mrjax.cli.terminal import note, print_table
from mrjax.errors import InputError

Name = Annotated[str | None, Option(help="What the results call it.", show_default="the file's name")]
Trait = Annotated[str | None, Option(help="Which trait, if the file holds several.")]
Prevalence = Annotated[
    float | None,
    Option(help="A binary trait's share of cases in the population: adds the liability scale."),
]
CaseShare = Annotated[
    float | None,
    Option(help="The study's share of cases, if the file does not say."),
]
EffectsFor = Annotated[
    str | None,
    Option(
        metavar="other|minor|frequency",
        help="The allele that the effects are for, if not the stated one. frequency: the one that has it.",
    ),
]


def files_of_run(methods: str, report: bool) -> list[str]:
    """What a run may write. A method has its own file of instruments if they differ from the first's."""
    from mrjax.methods.registry import find_methods
    from mrjax.workflows.pair.analysis import FILES

    own = [f"instruments_{name}.tsv" for name in list(find_methods(methods))[1:]]
    return [*FILES, *own, *["report.html"] * report]


def run(
    exposure: Annotated[Path, Argument(help="The exposure's GWAS summary statistics.")],
    outcome: Annotated[Path, Argument(help="The outcome's GWAS summary statistics.")],
    out: Annotated[Path, Option(help="The folder for the results.")],
    ld_scores: options.LdScores = None,
    panel: options.Panel = None,
    methods: options.Methods = options.DEFAULT,
    settings: options.Settings = None,
    selection_gwas: Annotated[
        Path | None, Option(help="A GWAS of the exposure in other people, to choose instruments by.")
    ] = None,
    other_exposure: Annotated[
        list[Path] | None,
        Option(metavar="<path>", help="Another exposure's GWAS, for the direct effect given it. Repeatable."),
    ] = None,
    sensitivity: options.Sensitivity = False,
    window_kb: options.WindowKb = 1000,
    hapmap3: options.Hapmap3 = None,
    exposure_name: Name = None,
    outcome_name: Name = None,
    exposure_trait: Trait = None,
    outcome_trait: Trait = None,
    selection_trait: Trait = None,
    other_trait: Annotated[
        list[str] | None, Option(help="Which trait of each --other-exposure, in their order. Repeatable.")
    ] = None,
    exposure_n: options.SampleSize = None,
    outcome_n: options.SampleSize = None,
    exposure_prevalence: Prevalence = None,
    outcome_prevalence: Prevalence = None,
    exposure_case_share: CaseShare = None,
    outcome_case_share: CaseShare = None,
    exposure_effects_for: EffectsFor = None,
    outcome_effects_for: EffectsFor = None,
    accept: options.Accept = None,
    seed: options.Seed = 0,
    report: options.Report = True,
) -> None:
    """Estimate a causal effect from two GWAS files.

    --set METHOD.threshold=P and --set METHOD.r2=R change how a method's instruments are clumped.
    """
    import mrjax as mr
    from mrjax.gwas.options import one_trait
    from mrjax.methods.result import COLUMNS
    from mrjax.runtime.files import write_table
    from mrjax.runtime.outputs import writing

    options.check_sensitivity(sensitivity, methods)
    others = other_exposure or []
    if (selection_trait and not selection_gwas) or (other_trait and len(other_trait) != len(others)):
        raise InputError(
            "--selection-trait needs --selection-gwas, and each --other-trait an --other-exposure."
        )
    files = files_of_run(methods, report) + ["sensitivity.tsv"] * sensitivity
    files += ["multivariable.tsv", "instruments_raps_multivariable.tsv"] * bool(other_exposure)
    with writing(out, "run", files, [exposure, outcome, selection_gwas, hapmap3, *others]):
        analysis = mr.analyse(
            one_trait(exposure, exposure_trait),
            one_trait(outcome, outcome_trait),
            ld_scores,
            panel,
            methods=methods,
            options=options.parse_settings(settings),
            selection_gwas=selection_gwas and one_trait(selection_gwas, selection_trait),
            other_exposures=list(map(one_trait, others, other_trait or [""] * len(others))),
            window_kb=window_kb,
            hapmap3=hapmap3,
            names=(exposure_name, outcome_name),
            n=(exposure_n, outcome_n),
            prevalence=(exposure_prevalence, outcome_prevalence),
            case_share=(exposure_case_share, outcome_case_share),
            effects_for=(exposure_effects_for, outcome_effects_for),
            accept=accept,
            seed=seed,
        )
        analysis.save(out)
        if sensitivity and (varied := options.vary_r_f(analysis["apss"])) is not None:
            write_table(varied, out / "sensitivity.tsv")
        if report:
            mr.write_report(analysis, out / "report.html")
    for layout in analysis.layouts:
        note(layout)
    print_table(analysis.to_frame().filter([*COLUMNS, "selection", "odds_ratio", "beta_liability"]))
    note(f"beta is in outcome SDs per exposure SD. The results are in {out}.")
