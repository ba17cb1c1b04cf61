"""MR-APSS as a function, in batches and as a command, and the whole run from files.

    python benchmarks/apss.py [--variants 1000000]

The table is the BMI-T2D example if MRJAX_SHARED is set, and otherwise a simulated one of its size.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from timing import first_and_warm, process


def commands(folder, variants):
    """Whole processes. These run first, because a child's peak memory starts from its parent's."""
    process(sys.executable, __file__, "--write", folder, "--variants", variants)
    files = [folder / "exposure.tsv.gz", folder / "outcome.regenie.gz", "--ld-scores", folder / "ld"]
    run = ["run", *files, "--panel", folder / "panel/chr", "--out", folder / "out"]
    fit = ["fit", folder / "table.tsv", "--methods", "apss", "--background", folder / "background.json"]
    for number, (label, arguments) in enumerate(
        {
            "--help": ["--help"],
            "fit": fit,
            "run --methods apss --no-report": [*run, "--methods", "apss", "--no-report"],
            "run": run,
            "ldsc": ["ldsc", *files],
            "demo": ["demo", "--out", folder / "demo"],
        }.items()
    ):
        cache = str(folder / f"cache{number}")
        first, later = (
            process(sys.executable, "-m", "mrjax", *arguments, XDG_CACHE_HOME=cache) for _ in range(2)
        )
        print(f"mrjax {label}: first {first.seconds:.2f} s, {first.megabytes:.0f} MB; "
              f"later {later.seconds:.2f} s, {later.megabytes:.0f} MB", flush=True)  # fmt: skip


def write_inputs(folder, variants):
    from dataclasses import replace

    import mrjax as mr
    from mrjax.simulate.genome import Genome, write_genome
    from mrjax.simulate.instruments import selected_instruments

    write_genome(folder, Genome(n_variants=variants))
    if shared := os.environ.get("MRJAX_SHARED"):
        table = mr.read_instruments(Path(shared, "reference/apss/bmi_t2d.tsv"))
        background = mr.Background.read(Path(shared, "reference/apss/expected.json"))
    else:
        background = mr.Background([[2e-7, 5e-8], [5e-8, 5e-8]], threshold=5e-5)
        table = selected_instruments(1227, background, beta=0.2)
    table.to_csv(folder / "table.tsv", sep="\t", index=False)
    replace(background, selection="threshold").write(folder / "background.json")


def functions(folder):
    import numpy as np
    import pandas as pd

    import mrjax as mr

    table, background = (
        mr.read_instruments(folder / "table.tsv"),
        mr.Background.read(folder / "background.json"),
    )
    larger, apss = pd.concat([table] * 10), mr.apss
    grid = np.linspace(-0.9, 0.9, 100)
    for label, call, repeats in [
        ("mr.apss", lambda: apss(table, background), 99),
        ("mr.apss, ten times the rows", lambda: apss(larger, background), 9),
        ("mr.fit_many, 1,000 tables", lambda: mr.fit_many([table] * 1000, background=background), 1),
        ("mr.sensitivity, 100 values", lambda: mr.sensitivity(apss(table, background), grid), 5),
        ("mr.influence", lambda: mr.influence(apss(table, background)), 9),
        ("mr.posterior", lambda: mr.posterior(apss(table, background)), 1),
    ]:
        first, warm = first_and_warm(call, repeats)
        print(f"{label}: first {first:.2f} s, warm {1000 * warm:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, default=1_000_000)
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        write_inputs(options.write, options.variants)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            commands(Path(scratch), options.variants)
            functions(Path(scratch))
