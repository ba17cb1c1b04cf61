"""``mrjax screen``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrjax.cli import options, results
from mrjax.cli.terminal import note
from mrjax.errors import InputError

Names = Annotated[
    list[str] | None,
    Option(
        metavar="NAMES", help="Traits, comma-separated. Repeatable.", show_default="by the manifest's role"
    ),
]
_FIGURES = ("effects", "forest", "volcano", "r_g", "c12", "negative_controls")
_MAX_LAYOUTS = 50
# From so many regions, new processes repay their start: most of a region's work holds Python's lock.
_MANY_REGIONS, _MAX_WORKERS = 1000, 4


def _usual_workers(manifest: list[Path]) -> int | None:
    """A few processes for a proteome on a CPU, and otherwise None for threads."""
    from mrjax.errors import keeping_warnings
    from mrjax.kernels.base import by_device
    from mrjax.runtime.threads import cores
    from mrjax.workflows.screen.manifest import read_manifest

    if len(manifest) > 1 or not manifest[0].is_file() or cores() == 1:  # A pipe can be read only once.
        return None
    with keeping_warnings():
        regions = sum(bool(entry.region) for entry in read_manifest(manifest[0]))
    return by_device(cpu=min(cores(), _MAX_WORKERS), accelerator=None) if regions >= _MANY_REGIONS else None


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
    figures: Annotated[bool, Option(help="Save the report's figures as files too.")] = True,
    figure_format: Annotated[
        results.Format | None, Option(case_sensitive=False, help="For those files.", show_default="png")
    ] = None,
    report: options.Report = True,
) -> None:
    """Test every ordered pair of many traits, or lists of instruments against outcomes.

    The manifest has the columns trait and path, and perhaps role (exposure, outcome or both),
    negative_control, n, prevalence, case_share, effects_for, accept and reading options such as scale.
    Paths start at the manifest's folder. An exposure with a region (CHR:START-END, or all for every gene
    of a stacked file) is analysed as by mrjax cis. From 1,000 regions, a CPU has up to 4 workers.
    """
    import mrjax as mr
    from mrjax.runtime.outputs import writing

    if figure_format and not figures:
        raise InputError("Give --figure-format or --no-figures, not both.")
    suffix = (figure_format or results.Format.PNG) if figures else None
    files = [f"{name}.{suffix}" for name in _FIGURES] * figures + ["report.html"] * report
    if not (workers or scheduler or exposures):
        workers = _usual_workers(manifest)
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
        results.write_pages(result, out, report, suffix, figures=".")
    layouts = result.traits["layout"].dropna()
    for layout in layouts.head(_MAX_LAYOUTS):
        note(layout)
    if len(layouts) > _MAX_LAYOUTS:
        note(f"screen.json says how the other {len(layouts) - _MAX_LAYOUTS:,} files were read.")
    print(result)
    units = "outcome SDs per exposure SD"
    if result.results["beta_units"].eq("file").any():
        units += ", or in the files' own units for a pair without sample sizes"
    note(f"beta is in {units}. The results are in {out}.")
