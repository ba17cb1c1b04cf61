"""Bias and coverage of MR-RAPS with weak instruments and balanced pleiotropy, as in docs/raps.md."""

import pandas as pd

import mrjax as mr
from mrjax.simulate.weak_instruments import weak_instruments

BETA, REPLICATES = 0.4, 2000
# A label, the generator's options, and the fit's.
STUDIES = [
    ("default", {}, {}),
    ("profile form", {}, {"form": "profile"}),
    ("squared loss", {}, {"loss": "l2"}),
    ("Tukey's loss", {}, {"loss": "tukey"}),
    ("30 variants", {"n_variants": 30}, {}),
    ("no pleiotropy", {"tau": 0}, {}),
    ("5% outliers", {"outliers": 0.05}, {}),
    ("5% outliers, Tukey's loss", {"outliers": 0.05}, {"loss": "tukey"}),
    ("500 variants, mean F 2", {"n_variants": 500, "mean_f": 2}, {}),
    ("the same, with shrinkage", {"n_variants": 500, "mean_f": 2}, {"shrinkage": True}),
    ("overlap 0.5, ignored", {"overlap": 0.5}, {}),
    ("overlap 0.5, given", {"overlap": 0.5}, {"overlap": 0.5}),
    ("the same, with shrinkage", {"overlap": 0.5}, {"overlap": 0.5, "shrinkage": True}),
]


def study(label, scenario, options):
    tables = [weak_instruments(beta=BETA, seed=seed, **scenario) for seed in range(REPLICATES)]
    fits = mr.fit_many(tables, method="raps", **options)
    covered = (fits["ci_low"] < BETA) & (fits["ci_high"] > BETA)
    return {
        "study": label,
        "median": fits["beta"].median(),
        "sd": fits["beta"].std(),
        "coverage": covered.mean(),
        "not ok": (fits["status"] != "ok").mean(),
    }


if __name__ == "__main__":
    print(pd.DataFrame([study(*row) for row in STUDIES]).round(3).to_string(index=False))
