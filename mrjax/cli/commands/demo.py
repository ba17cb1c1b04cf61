"""``mrjax demo``."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from mrjax.cli import options
from mrjax.cli.commands.run import run
from mrjax.cli.terminal import note


def demo(
    out: Annotated[Path, Option(help="The folder for the simulated files and the results.")] = Path("demo"),
    methods: options.Methods = options.DEFAULT,
    seed: Annotated[int, Option(min=0, metavar="<int>", help="For the simulation and the methods.")] = 0,
    report: options.Report = True,
) -> None:
    """Simulate two GWAS with a known effect, and run on them."""
    from mrjax.methods.registry import method_names
    from mrjax.simulate.genome import Genome, write_genome

    method_names(methods)
    genome = Genome()
    files = write_genome(out / "simulated", genome, seed)
    command = [
        "mrjax",
        "run",
        files.exposure,
        files.outcome,
        "--ld-scores",
        files.ld_scores,
        "--panel",
        files.panel,
    ]
    command += [
        "--out",
        out,
        *(["--methods", methods] * (methods != options.DEFAULT)),
        *(["--seed", seed] * (seed != 0)),
    ]
    note(f"Running: {shlex.join(map(str, command))}")
    run(files.exposure, files.outcome, out, files.ld_scores, files.panel, methods, seed=seed, report=report)
    print(f"The true effect is {genome.beta}.")
