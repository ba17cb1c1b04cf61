"""The sensitivity analysis, the derivatives and the posterior of one MR-APSS fit.

    python benchmarks/sensitivity.py

The table is the BMI-T2D example if MRJAX_SHARED is set, and otherwise a simulated one of its size.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from timing import first_and_warm

import mrjax as mr
from mrjax.simulate.instruments import selected_instruments

if shared := os.environ.get("MRJAX_SHARED"):
    table = mr.read_instruments(Path(shared, "reference/apss/bmi_t2d.tsv"))
    background = mr.Background.read(Path(shared, "reference/apss/expected.json"))
else:
    background = mr.Background([[2e-7, 5e-8], [5e-8, 5e-8]], threshold=5e-5)
    table = selected_instruments(1227, background, beta=0.2)

fit, larger = (mr.apss(rows, background, selection="threshold") for rows in (table, pd.concat([table] * 10)))
grid = np.linspace(-0.9, 0.9, 100)
for label, call, repeats in [
    ("mr.sensitivity, 100 values", lambda: mr.sensitivity(fit, grid), 5),
    ("mr.sensitivity, 100 values, ten times the rows", lambda: mr.sensitivity(larger, grid), 1),
    ("mr.influence", lambda: mr.influence(fit), 9),
    ("mr.posterior, 4 chains of 1,000 draws", lambda: mr.posterior(fit), 1),
]:
    first, warm = first_and_warm(call, repeats)
    print(f"{label}: first {first:.2f} s, warm {1000 * warm:.1f} ms", flush=True)
