"""CATE's null rejection rate, false discoveries and error against an oracle, as in docs/cate.md."""

import numpy as np
import pandas as pd
import typer

import mrjax as mr
from mrjax.simulate.expression import expression

CONTROLS = 100
STUDIES = {
    "no adjustment": {"n_factors": 0, "calibrate": False},
    "robust regression": {},
    "robust regression, uncalibrated": {"calibrate": False},
    "negative controls": {"negative_controls": range(CONTROLS)},
    "negative controls, uncalibrated": {"negative_controls": range(CONTROLS), "calibrate": False},
}


def oracle(study):
    """Least squares that sees the confounders."""
    design = np.column_stack([study.group, np.ones(len(study.group)), study.confounders])
    return np.linalg.lstsq(design, study.y)[0][0]


def summaries(samples, replicates):
    studies = [expression(samples, seed=seed) for seed in range(replicates)]
    truth = np.array([study.effects for study in studies])
    null, best = truth[0] == 0, np.array([oracle(study) for study in studies])
    for label, options in STUDIES.items():
        fits = mr.cate_many([study[:2] for study in studies], **{"n_factors": 5} | options)
        beta, pvalue, fdr = (
            np.array([getattr(fit, name) for fit in fits]) for name in ("beta", "pvalue", "fdr")
        )
        found = fdr < 0.1
        yield {
            "samples": samples,
            "study": label,
            "null rejection": np.mean(pvalue[:, null][:, CONTROLS:] < 0.05),
            "false discoveries": np.mean(found[:, null].sum(1) / np.maximum(found.sum(1), 1)),
            "error/oracle": np.linalg.norm(beta - truth) / np.linalg.norm(best - truth),
        }


def main(quick: bool = False):
    table = pd.DataFrame(summaries(40, 3) if quick else [*summaries(40, 200), *summaries(100, 200)])
    print(table.round(3).to_string(index=False))
    return table


if __name__ == "__main__":
    typer.run(main)
