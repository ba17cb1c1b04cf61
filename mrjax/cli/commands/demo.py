"""``mrjax demo``."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from mrjax.cli import options
from mrjax.cli.commands.run import files_of_run, run
from mrjax.cli.terminal import note


def demo(
    out: Annotated[Path, Option(help="The folder for the simulated files and the results.")] = Path("demo"),
    methods: options.Methods = options.DEFAULT,
    seed: Annotated[int, Option(min=0, metavar="<int>", help="For the simulation and the methods.")] = 0,
    report: options.Report = True,
) -> None:
    """Simulate two GWAS with a known effect, and run on them."""
    from mrjax.runtime.outputs import writing
    from mrjax.simulate.genome import Genome, write_genome

    genome = Genome()
    with writing(out, "run", files_of_run(methods, report)):
        exposure, outcome, ld_scores, panel = write_genome(out / "simulated", genome, seed)
        command = [
            "mrjax",
            "run",
            exposure,
            outcome,
            "--ld-scores",
            ld_scores,
            "--panel",
            panel,
            "--out",
            out,
        ]
        command += ["--methods", methods] * (methods != options.DEFAULT) + ["--seed", seed] * (seed != 0)
        note(f"Running: {shlex.join(map(str, command))}")
        run(exposure, outcome, out, ld_scores, panel, methods=methods, seed=seed, report=report)
    print(f"The true effect is {genome.beta}.")
