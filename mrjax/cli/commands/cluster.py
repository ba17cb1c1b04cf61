"""``mrjax cluster``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mrjax.cli import options
from mrjax.cli.terminal import note
from mrjax.errors import InputError

_FIGURE, _LEDGER = "pairs.png", "cluster_ledger.tsv"
# No name is also that of a file of `mrjax run`, so the two can share a folder.
_TABLES = {
    "pairs": "pairs",
    "clubs": "clubs",
    "dropped": "dropped_clubs",
    "instruments": "snp_clubs",
    "comparison": "comparison",
}
Trait = Annotated[str | None, Option(help="Which trait, if the file holds several.")]


def cluster(
    source: Annotated[Path, Argument(help="A table of instruments, or the exposure's GWAS.")],
    outcome: Annotated[Path | None, Argument(help="The outcome's GWAS, if the first file is a GWAS.")] = None,
    out: Annotated[Path | None, Option(help="A folder for the tables and the figure.")] = None,
    n_boot: Annotated[int, Option(help="Bootstrap replicates.")] = 1000,
    n_null: Annotated[int, Option(help="Replicates for the homogeneity test; 0 skips it.")] = 1000,
    max_clubs: Annotated[int, Option(help="The most clubs per sign of the exposure effect.")] = 20,
    max_subgroups: Annotated[int, Option(help="The most subgroups per club.")] = 10,
    orient: Annotated[bool, Option(help="Turn every SNP to a positive exposure effect first.")] = False,
    seed: options.Seed = 0,
    figure: Annotated[bool, Option(help=f"With --out, draw {_FIGURE}.")] = True,
    exposure_trait: Trait = None,
    outcome_trait: Trait = None,
    panel: options.Panel = None,
    clump: Annotated[bool, Option(help="With GWAS files: clump the significant variants.")] = True,
    threshold: Annotated[
        float | None, Option(help="With GWAS files: the largest exposure p-value.", show_default="5e-8")
    ] = None,
    r2: Annotated[float | None, Option(help="For clumping.", show_default="0.2")] = None,
    window_kb: Annotated[float | None, Option(help="For clumping.", show_default="200")] = None,
    accept: options.Accept = None,
) -> None:
    """Estimate local effects from clubs of instruments."""
    import mrjax as mr
    from mrjax.gwas.options import one_trait
    from mrjax.runtime.files import write_json, write_table
    from mrjax.runtime.outputs import writing

    selection = {
        "panel": panel,
        "threshold": threshold,
        "r2": r2,
        "window_kb": window_kb,
        "accept": accept or None,
    }
    given: dict[str, Any] = {name: value for name, value in selection.items() if value is not None}
    if outcome is None and given:
        raise InputError(
            f"--{next(iter(given)).replace('_', '-')} applies to two GWAS files; a table is used whole."
        )
    if not clump and (r2, window_kb) != (None, None):
        raise InputError("--r2 and --window-kb apply to clumping, so they cannot go with --no-clump.")
    settings: dict[str, Any] = {
        "n_boot": n_boot,
        "n_null": n_null,
        "max_clubs": max_clubs,
        "max_subgroups": max_subgroups,
        "orient": orient,
        "seed": seed,
    }
    files = [f"{name}.tsv" for name in _TABLES.values()]
    files += ["clusters.json", *[_FIGURE] * figure, *[_LEDGER] * bool(outcome)]
    with writing(out, "cluster analysis", files, [source, outcome]):
        if outcome is None:
            table, ledger = mr.read_instruments(source, exposure=exposure_trait, outcome=outcome_trait), None
        else:
            from mrjax.workflows.clusters import cluster_instruments

            studies = one_trait(source, exposure_trait), one_trait(outcome, outcome_trait)
            table, ledger = cluster_instruments(*studies, clumping=clump, **given)
        fit = mr.late_clusters(table, **settings)
        if out:
            for attribute, name in _TABLES.items():
                write_table(getattr(fit, attribute), out / f"{name}.tsv")
            summary = {"homogeneity": fit.homogeneity._asdict(), "cap_reached": fit.cap_reached}
            write_json(
                summary | {"options": settings | given | {"clump": bool(outcome) and clump}},
                out / "clusters.json",
            )
            if ledger:
                write_table(ledger.to_frame(), out / _LEDGER)
            if figure:
                from mrjax.report.figure import save

                save(fit.plot(), out / _FIGURE)
    print(fit)
    note(f"The results are in {out}." if out else "Add --out FOLDER for the pairs, the clubs and the figure.")
