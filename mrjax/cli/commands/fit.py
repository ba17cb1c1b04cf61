"""``mrjax fit``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrjax.cli import options
from mrjax.cli.terminal import print_table
from mrjax.methods import registry


def fit(
    table: Annotated[Path, Argument(help="Harmonised, independent instruments.")],
    methods: Annotated[
        str | None,
        Option(
            help=f"Comma-separated, or all. From: {', '.join(registry.METHODS)}.",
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
    settings: options.Settings = None,
    sensitivity: options.Sensitivity = False,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Fit methods to a table of instruments."""
    import pandas as pd

    from mrjax.background import Background
    from mrjax.gwas.io.text import read_table
    from mrjax.gwas.read.instruments import read_instruments
    from mrjax.methods.batch import fit_each
    from mrjax.methods.result import COLUMNS
    from mrjax.runtime.files import to_json

    if methods is None:
        methods = ",".join(name for name in registry.DEFAULT_METHODS if background or name != "apss")
    options.check_sensitivity(sensitivity, methods)
    names, instruments = registry.method_names(methods), read_instruments(table)
    model = Background.read(background) if background else None
    common = {
        "background": model,
        "overlap": model and model.overlap,
        "threshold": threshold,
        "selection": selection,
        "n": n,
        "nuisance": read_table(nuisance) if nuisance else None,
        "seed": seed,
    }
    chosen = registry.options_by_method(names, options.parse_settings(settings), common)
    results = dict(zip(names, fit_each(instruments, chosen), strict=True))
    varied = options.vary_r_f(results["apss"]) if sensitivity else None
    rows = [row for result in results.values() for row in result.to_rows()]
    if as_json:
        more = {} if varied is None else {"sensitivity": varied.to_dict("records")}
        print(to_json([row | more if row["method"] == "apss" else row for row in rows]))
        return
    print_table(pd.DataFrame(rows).filter(["method", "exposure", *COLUMNS[1:], "selection"]))
    if varied is not None:
        print()
        print_table(varied)
