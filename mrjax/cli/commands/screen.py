"""``mrjax screen``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrjax.cli import options
from mrjax.cli.terminal import note

Names = Annotated[
    list[str] | None,
    Option(
        metavar="NAMES", help="Traits, comma-separated. Repeatable.", show_default="by the manifest's role"
    ),
]


def screen(
    manifest: Annotated[list[Path], Argument(help="A table with a row per trait, or else the GWAS files.")],
    out: Annotated[Path, Option(help="The folder for the results. Give it again to resume.")],
    ld_scores: options.LdScores = None,
    panel: options.Panel = None,
    exposures: Names = None,
    outcomes: Names = None,
    as_given: options.AsGiven = False,
    methods: options.MethodsOrDefault = None,
    settings: options.Settings = None,
    window_kb: options.WindowKb = 1000,
    proxies: options.Proxies = None,
    proxy_r2: options.ProxyR2 = None,
    palindromes: options.Palindromes = "infer",
    hapmap3: options.Hapmap3 = None,
    accept: options.Accept = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    figures: Annotated[bool, Option(help="Draw the heat maps and Q-Q plots.")] = True,
) -> None:
    """Test every ordered pair of many traits, or lists of instruments against outcomes.

    The manifest has the columns trait and path, and perhaps role (exposure, outcome or both),
    negative_control, n, prevalence, case_share, effects_for, accept and reading options such as scale.
    Paths start at the manifest's folder.
    """
    import mrjax as mr
    from mrjax.runtime.outputs import writing
    from mrjax.workflows.screen.result import HEAT_MAPS, QQ_PLOTS

    files = [*HEAT_MAPS.values(), QQ_PLOTS] * figures
    with writing(out, "screen", files, manifest), options.executor(workers, scheduler) as executor:
        result = mr.screen(
            manifest if len(manifest) > 1 else manifest[0],
            ld_scores,
            panel,
            exposures=exposures,
            outcomes=outcomes,
            as_given=as_given,
            methods=methods,
            options=options.parse_settings(settings),
            window_kb=window_kb,
            proxies=proxies,
            proxy_r2=proxy_r2,
            palindromes=palindromes,
            hapmap3=hapmap3,
            accept=accept,
            seed=seed,
            out=out,
            executor=executor,
        )
        if figures:
            from mrjax.report.screen import write_figures

            write_figures(result, out)
    for layout in result.traits["layout"].dropna():
        note(layout)
    print(result)
    note(f"beta is in outcome SDs per exposure SD. The results are in {out}.")
