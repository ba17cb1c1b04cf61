from math import inf, nan

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mrjax.methods.result import Result
from mrjax.report.forest import forest, left_out


def result(method, beta, low, high, status="ok"):
    common = {"se": nan, "pvalue": nan, "n_instruments": 9, "instruments": pd.DataFrame()}
    return Result(method=method, beta=beta, ci=(low, high), status=status, **common)


def test_wild_and_missing_estimates_leave_room_for_the_rest():
    results = [
        result("apss", 500, -inf, inf, "no_foreground"),
        result("ivw", 0.2, 0.1, 0.3),
        result("divw", 0.25, 0.15, 0.35, "weak_instruments"),
        result("egger", nan, nan, nan, "too_few_instruments"),
    ]
    ax = forest(results, Figure().add_subplot())
    left, right = ax.get_xlim()
    assert -0.1 < left < 0 and 0.35 < right < 0.5
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [
        "MR-APSS",
        "IVW",
        "Debiased IVW",
        "MR-Egger",
    ]
    bars, *arrows, points = ax.collections
    ends = [segment[:, 0].tolist() for segment in bars.get_segments()]
    assert ends == [[left, right], [0.1, 0.3], [0.15, 0.35]]
    assert [arrow.get_offsets().tolist() for arrow in arrows] == [[[left, 0]], [[right, 0]]]
    assert (points.get_facecolors() == 1).all(axis=1).tolist() == [True, False, True]
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [("no estimate", 3)]


def test_left_out_shows_the_variants_that_matter_most():
    beta = 0.2 + np.arange(100) * np.tile([1, -1], 50) / 1000
    names = [f"$\\rs{row}$" for row in range(100)]
    refits = pd.DataFrame(
        {"left_out": names, "beta": beta, "ci_low": beta - 0.1, "ci_high": beta + 0.1, "status": "ok"}
    )
    ax = left_out(refits, result("ivw", 0.2, 0.1, 0.3), Figure().add_subplot())
    ax.figure.draw_without_rendering()
    assert {tick.get_text() for tick in ax.get_yticklabels()} == {"All instruments", *names[-12:]}
