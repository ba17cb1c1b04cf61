"""The ten methods of the MR-APSS paper under CAUSE's generating model, which breaks MR-APSS's assumptions."""

from pathlib import Path

import typer

import mrjax as mr
from mrjax.simulate.scenarios import SharedFactor

SCENARIOS = [
    SharedFactor(name="no shared factor", q=0),
    SharedFactor(name="q = 0.1", q=0.1),
    SharedFactor(name="q = 0.3", q=0.3),
    SharedFactor(name="an effect", q=0, beta=0.1),
]
OTHERS = ("ivw", "divw", "raps", "mrmix", "egger", "weighted_median", "weighted_mode")
METHODS = {"apss": {"threshold": 5e-4}} | {name: {} for name in OTHERS}
SLOWEST = {"cml": {"replicates": 250}, "cause": {"replicates": 100}}


def main(quick: bool = False, out: Path | None = None):
    found = mr.study(
        SCENARIOS, METHODS if quick else METHODS | SLOWEST, replicates=8 if quick else 1000, out=out
    )
    print(found)
    return found


if __name__ == "__main__":
    typer.run(main)
