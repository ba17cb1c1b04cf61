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
# The number of factors fitted, and how a study differs from 40% of genes with effects of 6 standard errors.
MANY_AFFECTED = {
    "40% up": (5, {"raised": 1}),
    "20% up": (5, {"raised": 1, "affected": 0.2}),
    "60% down": (5, {"raised": 0, "affected": 0.6}),
    "40% up or down": (5, {}),
    "40% up, by 3": (5, {"raised": 1, "signal": 3}),
    "40% up or down, by 3": (5, {"signal": 3}),
    "40% up, by 1.5": (5, {"raised": 1, "signal": 1.5}),
    "40% up, as a confounder moves them": (5, {"raised": 1, "mean_loading": 1}),
    "40% up, a factor missed": (4, {"raised": 1}),
    "5% up or down, a factor missed": (4, {"affected": 0.05}),
    "5% up or down, no factor fitted": (0, {"affected": 0.05, "mean_loading": 1}),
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


def many_affected(replicates, scenarios):
    """Power and error rates of each calibration, with 100 samples and five confounders."""
    for label, (n_factors, settings) in scenarios.items():
        studies = [
            expression(seed=seed, **{"affected": 0.4, "signal": 6} | settings) for seed in range(replicates)
        ]
        null = studies[0].effects == 0
        for calibrate in (True, "mad", False):
            fits = mr.cate_many([study[:2] for study in studies], n_factors=n_factors, calibrate=calibrate)
            pvalue, found = np.array([fit.pvalue for fit in fits]), np.array([fit.fdr < 0.1 for fit in fits])
            yield {
                "scenario": label,
                "calibrate": calibrate,
                "found": found[:, ~null].mean(),
                "null rejection": np.mean(pvalue[:, null] < 0.05),
                "false discoveries": np.mean(found[:, null].sum(1) / np.maximum(found.sum(1), 1)),
            }


def main(quick: bool = False):
    table = pd.DataFrame(summaries(40, 3) if quick else [*summaries(40, 200), *summaries(100, 200)])
    print(table.round(3).to_string(index=False))
    dense = (
        many_affected(2, dict([next(iter(MANY_AFFECTED.items()))]))
        if quick
        else many_affected(50, MANY_AFFECTED)
    )
    print(pd.DataFrame(dense).round(3).to_string(index=False))
    return table


if __name__ == "__main__":
    typer.run(main)
