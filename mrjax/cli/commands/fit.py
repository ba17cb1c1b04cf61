"""``mrjax fit``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrjax.cli import options
from mrjax.cli.terminal import print_table
from mrjax.errors import InputError, keeping_warnings, warn
from mrjax.methods import registry


def fit(
    table: Annotated[Path, Argument(help="Harmonised instruments, independent unless --ld is given.")],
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
    settings: options.Settings = None,
    sensitivity: options.Sensitivity = False,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Fit methods to a table of instruments, or to each pair of traits that it stacks."""
    import pandas as pd

    from mrjax.background import Background
    from mrjax.gwas.io.text import read_table
    from mrjax.gwas.read.instruments import read_pairs
    from mrjax.gwas.read.ld_matrix import read_ld_matrix
    from mrjax.methods.batch import fit_each
    from mrjax.methods.result import COLUMNS, Unfitted
    from mrjax.runtime.files import to_json

    if methods is None:
        usual = registry.find_methods(registry.DEFAULT_METHODS)
        methods = ",".join(
            name
            for name, method in usual.items()
            if (background or "background" not in method.spec.needs) and (not ld or "ld" in method.spec.needs)
        )
    options.check_sensitivity(sensitivity, methods)
    found, pairs = registry.find_methods(methods), read_pairs(table, exposure, outcome)
    names = list(found)
    if ld and (unable := [name for name, method in found.items() if "ld" not in method.spec.needs]):
        raise InputError(
            f"--ld says that the instruments are correlated, which {', '.join(unable)} cannot allow for. "
            "Use --methods ivw,egger, or clump the instruments."
        )
    if len(pairs) > 1 and (background or nuisance):
        raise InputError(
            f"--background and --nuisance describe one pair of traits, and {table} has {len(pairs)}. "
            "Choose one with --exposure and --outcome."
        )
    model = Background.read(background) if background else None
    common = {
        "background": model,
        "overlap": model and model.overlap,
        "threshold": threshold,
        "selection": selection,
        "n": n,
        "nuisance": read_table(nuisance) if nuisance else None,
        "ld": read_ld_matrix(ld) if ld else None,
        "seed": seed,
    }
    for flag in ("background", "threshold", "selection", "n", "nuisance"):
        fills = {flag, "overlap"} if flag == "background" else {flag}
        if common[flag] is not None and not any(
            fills & method.spec.options.keys() for method in found.values()
        ):
            raise InputError(f"None of the methods ({', '.join(names)}) takes --{flag}.")
    chosen = registry.options_by_method(found, options.parse_settings(settings), common)
    rows, failures = [], []
    for traits, instruments in pairs:
        try:
            with keeping_warnings() as messages:
                results = dict(zip(names, fit_each(instruments, found, chosen), strict=True))
        except InputError as error:  # One pair with too few instruments must not stop the others.
            failures.append(error)
            if len(failures) == len(pairs):
                raise
            results = {name: Unfitted.because(error, name, instruments) for name in names}
            messages = [str(error)]
        for message in messages:
            warn(f"{' on '.join(traits.values())}: {message}" if traits else message)
        rows += [traits | row for result in results.values() for row in result.to_rows()]
    varied = options.vary_r_f(results["apss"]) if sensitivity else None
    if as_json:
        more = {} if varied is None else {"sensitivity": varied.to_dict("records")}
        print(to_json([row | more if row["method"] == "apss" else row for row in rows]))
        return
    print_table(
        pd.DataFrame(rows).filter(
            ["method", "exposure", "outcome", *COLUMNS[1:], "conditional_f", "selection"]
        )
    )
    if varied is not None:
        print()
        print_table(varied)
