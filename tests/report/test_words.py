from math import inf, nan

import numpy as np
import pytest

from mrjax.plotting.numbers import estimate, number, odds_ratio, p_equals
from mrjax.report.words import listed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (number(0.2), "0.200"),
        (number(-123.4), "−123"),
        (number(5e-8, None), "5 × 10⁻⁸"),
        (number(nan), "–"),
        (p_equals(0.0), "p < 10⁻³⁰⁰"),
        (p_equals(0.0312), "p = 0.031"),
        (p_equals(nan), "no p-value"),
        (estimate(0.5, -inf, inf), "0.500 (−∞ to ∞)"),
        (estimate(0.5, nan, nan), "0.500 (no interval)"),
        (estimate(1.002, 1.0012, 1.0028, "95% CI"), "1.0020 (95% CI 1.0012 to 1.0028)"),
        (odds_ratio(0.9512, 0.874, 1.036), "0.95 (0.87 to 1.04)"),
        (odds_ratio(1.002, 1.0012, 1.0028), "1.0020 (1.0012 to 1.0028)"),
        (odds_ratio(3.0, 0.001, 9000.0), "3.00 (0.00100 to 9.00 × 10³)"),
        (listed(["a"]), "a"),
        (listed(["a", "b", "c"]), "a, b and c"),
    ],
)
def test_wording(text, expected):
    assert text.replace("\N{NO-BREAK SPACE}", " ") == expected


def test_rounding_is_small_beside_the_interval():
    random = np.random.default_rng(0)
    for value, reach in zip(random.normal(size=200), 10 ** random.uniform(-5, 0, 200), strict=True):
        printed = float(estimate(value, value - reach, value + reach).split(" ")[0].replace("−", "-"))
        assert abs(printed - value) <= 0.11 * reach
