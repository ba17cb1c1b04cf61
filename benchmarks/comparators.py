"""The standard and robust estimators, warm and through the public functions, against their peers.

    python benchmarks/comparators.py [--table FILE] [--cause FILE NUISANCE] [--scale]

The instruments are simulated unless files are given; the table needs sample sizes. pytwosamplemr runs
beside us, with as many draws, if it can be imported. The R times are fixed figures: CPU seconds of
R 4.2.2 on 160 instruments for BMI and systolic blood pressure, and on 526 for BMI and type 2 diabetes.
--scale times mrjax alone on larger inputs.
"""

import argparse
import time
import warnings
from importlib.util import find_spec

import jax
import numpy as np
import pandas as pd
from timing import first_and_warm

import mrjax as mr
from mrjax.columns import EFFECTS
from mrjax.methods.cause_nuisance import CauseNuisance

R_SECONDS = {"mrmix": 5.2, "presso": 152, "cause": 122}
TARGETS = {"ivw": 0.5, "ivw+egger+median+mode": 10, "cml": 30, "mrmix": 50, "presso": 1000, "cause": 50}
SE, RHO = 0.002, 0.3
NUISANCE = CauseNuisance(
    SE * np.tile([0, 1, 3, 6], 3),
    SE * np.repeat([0, 1, 4], 4),
    np.outer([0.7, 0.25, 0.05], [0.5, 0.4, 0.08, 0.02]).ravel(),
    RHO,
)


def genome(count, beta):
    rng = np.random.default_rng(0)
    component = rng.choice(len(NUISANCE.pi), count, p=NUISANCE.pi)
    x, direct = rng.normal(0, [NUISANCE.sigma_exposure[component], NUISANCE.sigma_outcome[component]])
    se = SE * rng.lognormal(0, 0.15, (2, count))
    errors = se * rng.multivariate_normal([0, 0], [[1, RHO], [RHO, 1]], count).T
    columns = (x + errors[0], se[0], beta * x + direct + errors[1], se[1])
    return pd.DataFrame(dict(zip(EFFECTS, columns, strict=True))).assign(n_exposure=SE**-2, n_outcome=SE**-2)


def instruments(count):
    table = genome(200 * count, beta=0.3)
    return table[abs(table["beta_exposure"]) > 5.45 * table["se_exposure"]][:count]


def ours(table, variants, nuisance):
    four = (mr.ivw, mr.egger, mr.weighted_median, mr.weighted_mode)
    names = ["weighted_median", "weighted_mode", "cml", "mrmix", "presso", "contamination_mixture", "lasso"]
    return {
        "ivw": lambda: mr.ivw(table),
        "ivw+egger+median+mode": lambda: [method(table) for method in four],
        **{name: lambda name=name: getattr(mr, name)(table) for name in names},
        "cause": lambda: mr.cause(variants, nuisance),
    }


def peer_seconds(table):
    import pytwosamplemr as peer

    def data():
        return peer.mr_input(*(table[name].to_numpy() for name in EFFECTS))

    def four():
        given = data()
        peer.mr_ivw(given)
        peer.mr_egger(given)
        peer.mr_median(given, iterations=1000)
        peer.mr_mbe(given, iterations=1000)

    start = time.perf_counter()
    peer.mr_cml(data(), n=table[["n_exposure", "n_outcome"]].median().min(), num_pert=200)
    return {
        "cml": time.perf_counter() - start,
        "ivw": first_and_warm(lambda: peer.mr_ivw(data()), 99)[1],
        "ivw+egger+median+mode": first_and_warm(four, 3)[1],
    }


def report(calls, peers, repeats):
    print(f"{'':24}{'first s':>9}{'warm ms':>10}{'peer ms':>11}{'ratio':>9}{'target':>8}")
    for name, call in calls.items():
        first, warm = first_and_warm(call, 99 if name == "ivw" else repeats)
        line = f"{name:24}{first:9.2f}{1e3 * warm:10.2f}"
        if name in peers:
            ratio = peers[name] / warm
            verdict = "met" if ratio >= TARGETS[name] else "MISSED"
            line += f"{1e3 * peers[name]:11.2f}{ratio:9.1f}{TARGETS[name]:8} {verdict}"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--table")
    parser.add_argument("--cause", nargs=2, metavar=("FILE", "NUISANCE"))
    parser.add_argument("--scale", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", mr.FitWarning)
    print(f"Device: {jax.devices()[0].device_kind}")

    if options.scale:
        print("1,600 instruments; 5,000 for CAUSE; 1,000,000 variants for its nuisance parameters")
        variants = genome(1_000_000, beta=0)
        calls = ours(instruments(1600), instruments(5000), NUISANCE)
        report(calls | {"cause_nuisance": lambda: mr.cause_nuisance(variants)}, {}, repeats=1)
        return
    table = pd.read_csv(options.table, sep="\t") if options.table else instruments(160)
    cause = [pd.read_csv(path, sep="\t") for path in options.cause or ()] or [instruments(526), NUISANCE]
    print(f"{len(table)} instruments; {len(cause[0])} for CAUSE")
    peers = R_SECONDS | (peer_seconds(table) if find_spec("pytwosamplemr") else {})
    report(ours(table, *cause), peers, repeats=3)


if __name__ == "__main__":
    main()
