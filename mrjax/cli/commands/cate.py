"""``mrjax cate``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrjax.cli import options
from mrjax.cli.terminal import note, print_table
from mrjax.errors import InputError

_FIGURE = "statistics.png"
_SHOWN = 10


def _split_names(given: list[str] | None) -> list[str]:
    return [name.strip() for item in given or [] for name in item.split(",") if name.strip()]


def cate(
    expression: Annotated[Path, Argument(help="Genes by samples, or samples by genes, with their names.")],
    samples: Annotated[Path, Argument(help="The sample sheet: a row per sample, with its name.")],
    primary: Annotated[list[str], Option(help="Columns of the sheet to test. Comma-separated or repeated.")],
    nuisance: Annotated[list[str] | None, Option(help="Columns of the sheet to adjust for.")] = None,
    categorical: Annotated[
        list[str] | None, Option(help="Columns whose numbers are labels, such as a batch.")
    ] = None,
    n_factors: Annotated[str, Option(help="The number of hidden factors, or a rule: bcv or ed.")] = "bcv",
    negative_controls: Annotated[
        Path | None,
        Option(help="A file of unaffected genes, one name a line.", show_default="robust regression"),
    ] = None,
    factor_method: Annotated[str, Option(help="ml or pc.")] = "ml",
    loss: Annotated[str, Option(help="For the robust regression: huber or tukey.")] = "huber",
    calibrate: Annotated[
        bool, Option(help="Centre and scale the statistics by those of unaffected genes.")
    ] = True,
    mad: Annotated[
        bool,
        Option(
            "--mad", help="Calibrate by the median and MAD even if many genes are affected, as R's cate does."
        ),
    ] = False,
    max_factors: Annotated[int, Option(help="The most factors that a rule may choose.")] = 20,
    seed: options.Seed = 0,
    out: Annotated[Path | None, Option(help="A folder for the tables and the figure.")] = None,
    figure: Annotated[bool, Option(help=f"With --out, draw {_FIGURE}.")] = True,
) -> None:
    """Test many genes, adjusting for hidden confounders."""
    import mrjax as mr
    from mrjax.runtime.files import write_table
    from mrjax.runtime.outputs import writing
    from mrjax.workflows.expression import read_controls, read_study

    if mad and not calibrate:
        raise InputError("--mad is a way to calibrate, so it cannot go with --no-calibrate.")
    tested, known = _split_names(primary), _split_names(nuisance)
    files = ["genes.tsv", "variables.tsv", "factors.tsv", *[_FIGURE] * figure]
    with writing(out, "CATE analysis", files, [expression, samples, negative_controls]):
        y, covariates = read_study(expression, samples, tested + known, _split_names(categorical))
        fit = mr.cate(
            y,
            covariates.iloc[:, : len(tested)],
            covariates.iloc[:, len(tested) :],
            int(n_factors) if n_factors.isdecimal() else n_factors,
            negative_controls=negative_controls and read_controls(negative_controls, y.columns),
            factor_method=factor_method,
            loss=loss,
            calibrate="mad" if mad else calibrate,
            max_factors=max_factors,
            seed=seed,
        )
        table = fit.to_frame()
        if out:
            summary = fit.variables.assign(n_factors=fit.n_factors, status=fit.status)
            write_table(table, out / "genes.tsv")
            write_table(summary.reset_index(), out / "variables.tsv")
            write_table(fit.factors.reset_index(names="sample"), out / "factors.tsv")
            if figure:
                from mrjax.report.figure import save

                save(fit.plot()[0, 0], out / _FIGURE)
    print(f"{fit}\n")
    print_table(table.nsmallest(_SHOWN, "pvalue").loc[:, :"fdr"])
    note(f"The results are in {out}." if out else "Add --out FOLDER for every gene's result and the figure.")
