"""``mrjax run``."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrjax.cli import options, results
from mrjax.cli.terminal import note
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


_READING = "Reading each file"
Scale = Annotated[
    str | None, Option(help="The unit of beta: sd, log_odds, linear_binary or raw.", rich_help_panel=_READING)
]
Cases = Annotated[float | None, Option(help="The number of cases.", rich_help_panel=_READING)]
Controls = Annotated[float | None, Option(help="The number of controls.", rich_help_panel=_READING)]
NKind = Annotated[str | None, Option(help="Whether n is total or effective.", rich_help_panel=_READING)]
Build = Annotated[str | None, Option(help="GRCh36, GRCh37 or GRCh38.", rich_help_panel=_READING)]
EffectAllele = Annotated[str | None, Option(help="The effect allele's column.", rich_help_panel=_READING)]
Column = Annotated[
    list[str] | None,
    Option(
        metavar="FIELD=NAME",
        help="A field's column, as in beta=b_meta. Repeatable.",
        rich_help_panel=_READING,
    ),
]
Sheet = Annotated[str | None, Option(help="Which sheet of a workbook.", rich_help_panel=_READING)]
Bim = Annotated[Path | None, Option(help="A .bim file with the other allele.", rich_help_panel=_READING)]
Test = Annotated[
    str | None, Option(help="Which rows of a TEST column.", show_default="ADD", rich_help_panel=_READING)
]
AllPositive = Annotated[
    bool, Option(help="The alleles were ordered to give every effect one sign.", rich_help_panel=_READING)
]


def files_of_run(methods: str | None, report: bool, as_given: bool = False) -> list[str]:
    """What a run may write. A method has its own file of instruments if they differ from the first's."""
    from mrjax.workflows.pair.analysis import FILES, FILES_AS_GIVEN
    from mrjax.workflows.pair.plan import chosen_methods

    if as_given:
        return [*FILES, *FILES_AS_GIVEN, *["report.html"] * report]
    own = [f"instruments_{name}.tsv" for name in list(chosen_methods(methods, False))[1:]]
    return [*FILES, *own, *["report.html"] * report]


def run(
    exposure: Annotated[Path, Argument(help="The exposure's GWAS summary statistics.")],
    outcome: Annotated[Path, Argument(help="The outcome's GWAS summary statistics.")],
    out: Annotated[Path, Option(help="The folder for the results.")],
    ld_scores: options.LdScores = None,
    panel: options.Panel = None,
    as_given: options.AsGiven = False,
    methods: options.MethodsOrDefault = None,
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
    proxies: options.Proxies = None,
    proxy_r2: options.ProxyR2 = None,
    palindromes: options.Palindromes = "infer",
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
    exposure_scale: Scale = None,
    outcome_scale: Scale = None,
    exposure_cases: Cases = None,
    outcome_cases: Cases = None,
    exposure_controls: Controls = None,
    outcome_controls: Controls = None,
    exposure_n_kind: NKind = None,
    outcome_n_kind: NKind = None,
    exposure_build: Build = None,
    outcome_build: Build = None,
    exposure_effect_allele: EffectAllele = None,
    outcome_effect_allele: EffectAllele = None,
    exposure_column: Column = None,
    outcome_column: Column = None,
    exposure_sheet: Sheet = None,
    outcome_sheet: Sheet = None,
    exposure_bim: Bim = None,
    outcome_bim: Bim = None,
    exposure_test: Test = None,
    outcome_test: Test = None,
    exposure_all_positive: AllPositive = False,
    outcome_all_positive: AllPositive = False,
    accept: options.Accept = None,
    seed: options.Seed = 0,
    both_directions: Annotated[
        bool, Option("--both-directions", help="Also estimate the outcome's effect on the exposure.")
    ] = False,
    report: options.Report = True,
    figure_format: results.FigureFormat = None,
) -> None:
    """Estimate a causal effect from two GWAS files, or from a list of instruments and a GWAS.

    --set METHOD.threshold=P and --set METHOD.r2=R change how a method's instruments are clumped.
    """
    from mrjax.gwas.io.compressed import reading_ahead
    from mrjax.gwas.options import one_trait
    from mrjax.runtime.files import write_table
    from mrjax.runtime.outputs import writing
    from mrjax.runtime.threads import thread_pool

    reading = {
        "scale": (exposure_scale, outcome_scale),
        "cases": (exposure_cases, outcome_cases),
        "controls": (exposure_controls, outcome_controls),
        "n_kind": (exposure_n_kind, outcome_n_kind),
        "build": (exposure_build, outcome_build),
        "effect_allele": (exposure_effect_allele, outcome_effect_allele),
        "columns": tuple(map(options.parse_columns, (exposure_column, outcome_column))),
        "sheet": (exposure_sheet, outcome_sheet),
        "bim": (exposure_bim, outcome_bim),
        "test": (exposure_test, outcome_test),
        "all_positive": (exposure_all_positive, outcome_all_positive),
    }
    of_exposure, of_outcome = (
        {
            name: both[side]
            for name, both in reading.items()
            if both[side] not in (None, {}) and both[side] is not False
        }
        for side in (0, 1)
    )
    others = other_exposure or []
    if (selection_trait and not selection_gwas) or (other_trait and len(other_trait) != len(others)):
        raise InputError(
            "--selection-trait needs --selection-gwas, and each --other-trait an --other-exposure."
        )
    inputs = [exposure, outcome, selection_gwas, hapmap3, exposure_bim, outcome_bim, *others]
    with reading_ahead(exposure), ExitStack() as stack:
        from mrjax.workflows.pair.analyse import analyse
        from mrjax.workflows.pair.analysis import REVERSE

        options.check_sensitivity(sensitivity, methods or ("ivw" if as_given else options.DEFAULT))
        files = files_of_run(methods, report, as_given) + ["sensitivity.tsv"] * sensitivity
        files += ["multivariable.tsv", "instruments_raps_multivariable.tsv"] * bool(other_exposure)
        files += [f"{REVERSE}/{name}" for name in files if name != "report.html"] * both_directions
        stack.enter_context(writing(out, "run", files, inputs))
        start = stack.enter_context(thread_pool())
        if report or figure_format:
            start(results.load_pair_page)
        analysis = analyse(
            one_trait(exposure, exposure_trait),
            one_trait(outcome, outcome_trait),
            ld_scores,
            panel,
            as_given=as_given,
            both_directions=both_directions,
            methods=methods,
            options=options.parse_settings(settings),
            selection_gwas=selection_gwas and one_trait(selection_gwas, selection_trait),
            other_exposures=list(map(one_trait, others, other_trait or [""] * len(others))),
            window_kb=window_kb,
            proxies=proxies,
            proxy_r2=proxy_r2,
            palindromes=palindromes,
            hapmap3=hapmap3,
            names=(exposure_name, outcome_name),
            n=(exposure_n, outcome_n),
            reading=(of_exposure, of_outcome),
            prevalence=(exposure_prevalence, outcome_prevalence),
            case_share=(exposure_case_share, outcome_case_share),
            effects_for=(exposure_effects_for, outcome_effects_for),
            accept=accept,
            seed=seed,
        )
        for own, folder in ((analysis, out), (analysis.reverse, out / REVERSE)):
            if own and sensitivity and (varied := options.vary_r_f(own["apss"])) is not None:
                write_table(varied, folder / "sensitivity.tsv")
        saved = start(partial(analysis.save, out))  # It is mostly the inputs' checksums, which leave Python.
        results.write_pages(analysis, out, report, figure_format)
        saved()
    for layout in analysis.layouts:
        note(layout)
    results.print_analysis(analysis)
    note(f"The results are in {out}.")
