"""Bias and coverage of MR-RAPS with weak instruments and balanced pleiotropy, as in docs/raps.md."""

import pandas as pd
import typer

import mrjax as mr
from mrjax.simulate.scenarios import Weak

TUKEY, SHRUNK = {"method": "raps", "loss": "tukey"}, {"method": "raps", "shrinkage": True}
FORMS = {
    "profile form": {"method": "raps", "form": "profile"},
    "squared loss": {"method": "raps", "loss": "l2"},
}
TOLD = {"overlap given": {"method": "raps", "overlap": 0.5}, "and shrinkage": SHRUNK | {"overlap": 0.5}}
# A scenario's name, its numbers, and the methods that join the default MR-RAPS.
STUDIES = [
    ("default", {}, FORMS | {"Tukey's loss": TUKEY, "ivw": {}, "divw": {}, "egger": {}}),
    ("no pleiotropy", {"tau": 0}, {}),
    ("5% outliers", {"outliers": 0.05}, {"Tukey's loss": TUKEY}),
    ("30 variants", {"n_variants": 30}, {}),
    ("500 variants, mean F 2", {"n_variants": 500, "mean_f": 2}, {"shrinkage": SHRUNK, "ivw": {}}),
    ("overlap 0.5", {"overlap": 0.5}, TOLD),
]


def main(quick: bool = False):
    table = pd.concat(
        mr.study(
            Weak(name=name, beta=0.4, **numbers), {"raps": {}} | more, replicates=100 if quick else 2000
        ).summary
        for name, numbers, more in STUDIES[: 3 if quick else None]
    )
    table["median"] = table["true_beta"] + table["median_bias"]
    shown = table[["scenario", "method", "median", "sd", "coverage", "unfitted", "flagged"]]
    print(shown.round(3).to_string(index=False))
    return shown


if __name__ == "__main__":
    typer.run(main)
