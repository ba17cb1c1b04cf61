from math import inf, nan

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from mrjax.methods.result import Result
from mrjax.plotting.marks import draw_dots
from mrjax.plotting.units import Units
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
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["apss", "ivw", "divw", "egger"]
    bars, *arrows, points = ax.collections
    ends = [segment[:, 0].tolist() for segment in bars.get_segments()]
    assert ends == [[left, right], [0.1, 0.3], [0.15, 0.35]]
    assert [arrow.get_offsets().tolist() for arrow in arrows] == [[[left, 0]], [[right, 0]]]
    assert (points.get_facecolors() == 1).all(axis=1).tolist() == [True, False, True]
    texts = {(text.get_text(), text.get_position()[1]) for text in ax.texts}
    assert {("no estimate", 3), ("0.200 (0.100 to 0.300)", 1)} <= texts


def test_left_out_shows_the_variants_that_matter_most():
    beta = 0.2 + np.arange(100) * np.tile([1, -1], 50) / 1000
    names = [f"$\\rs{row}$" for row in range(100)]
    refits = pd.DataFrame(
        {"left_out": names, "beta": beta, "ci_low": beta - 0.1, "ci_high": beta + 0.1, "status": "ok"}
    )
    ax = left_out(refits, result("ivw", 0.2, 0.1, 0.3), Figure().add_subplot())
    ax.figure.draw_without_rendering()
    assert {tick.get_text() for tick in ax.get_yticklabels()} == {"All instruments", *names[-12:]}


@pytest.mark.parametrize("size", [1e-4, 0.02, 0.4, 1.2, 5, 1e4])
def test_the_ticks_of_odds_ratios_say_where_they_stand(size):
    refits = pd.DataFrame(
        {"left_out": ["rs1"], "beta": size, "ci_low": 0.0, "ci_high": 2 * size, "status": "ok"}
    )
    ax = left_out(refits, result("ivw", size, -size, 2 * size), Figure().add_subplot(), Units(0.5, odds=True))
    ax.figure.draw_without_rendering()
    ticks, (left, right) = ax.get_xticks(), ax.get_xlim()
    assert ax.get_xscale() == "log" and 2 <= len(ticks) <= 7 and left <= ticks[0] and ticks[-1] <= right
    if size < 100:
        assert ax.collections[-1].get_offsets()[0, 0] == pytest.approx(np.exp(size / 2))
    if size < 2:
        assert [float(label.get_text()) for label in ax.get_xticklabels()] == pytest.approx(ticks, rel=1e-9)


@pytest.mark.parametrize("side", [5, 30, 75])
def test_every_dot_is_drawn(side):
    x, y = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j].reshape(2, -1)
    canvas = FigureCanvasAgg(Figure((8, 8)))
    ax = canvas.figure.add_subplot()
    draw_dots(ax, x, y, "black")
    canvas.draw()
    across, up = ax.transData.transform(np.column_stack([x, y])).astype(int).T
    red = np.asarray(canvas.buffer_rgba())[::-1, :, 0]
    assert red[up, across].max() < 50 and red[up + 4, across + 4].min() > 200
