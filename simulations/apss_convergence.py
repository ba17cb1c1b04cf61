"""Does MR-APSS reach the highest maximum on tables that include every boundary case?

Run from the repository's root: python -m simulations.apss_convergence [COUNT [CHECKED]] [--quick]
"""

from typing import Annotated

import numpy as np
import typer

import mrjax as mr
from tests.apss_oracle import THRESHOLD, hard_table, maximum


def main(
    count: Annotated[int, typer.Argument()] = 5000,
    checked: Annotated[int, typer.Argument()] = 300,
    quick: bool = False,
):
    count, checked = (1, 1) if quick else (count, checked)
    tables, backgrounds = map(list, zip(*map(hard_table, range(count)), strict=True))
    fits = mr.fit_many(tables, background=backgrounds, threshold=THRESHOLD, selection="threshold")
    print(fits["status"].value_counts().to_string())
    shortfalls = [
        (
            maximum(tables[row], backgrounds[row]) - fit.loglik,
            maximum(tables[row], backgrounds[row], beta=0) - (fit.loglik - fit.lrt / 2),
        )
        for row, fit in fits.head(checked).iterrows()
    ]
    print(f"Largest shortfall against SciPy on {checked} tables (free, null):", np.max(shortfalls, axis=0))
    return fits, shortfalls


if __name__ == "__main__":
    typer.run(main)
