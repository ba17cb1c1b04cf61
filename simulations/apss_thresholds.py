"""MR-APSS from strict to loose thresholds, with and without its correction for selection."""

from pathlib import Path

import typer

import mrjax as mr

SCENARIOS = [
    {"name": "no effect", "r_g": 0.2, "c12": 0.15},
    {"name": "an effect", "r_g": 0.2, "c12": 0.15, "beta": 0.05},
]
THRESHOLDS = [5e-8, 5e-7, 5e-6, 5e-5, 5e-4]
METHODS = {
    "MR-APSS": {"method": "apss"},
    "MR-APSS (uncorrected)": {"method": "apss", "selection": "none"},
    "IVW": {"method": "ivw"},
    "Egger": {"method": "egger"},
}


def main(quick: bool = False, out: Path | None = None):
    methods = {
        f"{label} at {threshold:.0e}": options | {"threshold": threshold}
        for label, options in METHODS.items()
        for threshold in THRESHOLDS[-2 if quick else 0 :]
    }
    found = mr.study(SCENARIOS, methods, replicates=16 if quick else 1000, out=out)
    print(found)
    return found


if __name__ == "__main__":
    typer.run(main)
