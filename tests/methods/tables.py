"""Simulated instruments, and the reference tables' columns, for the tests of the robust estimators."""

import numpy as np
import pandas as pd
import pytest

from mrjax.columns import EFFECTS
from mrjax.kernels.base import bucket
from mrjax.methods import instruments

REFERENCES = ["ldl_chd", "bmi_sbp", "bmi_t2d"]


@pytest.fixture(name="reference")
def reference_fixture(comparators, monkeypatch):
    """``comparators``, with the smaller tables padded to one size so that they share compiled kernels."""
    monkeypatch.setattr(instruments, "bucket", lambda count: max(576, bucket(count)))
    return comparators


def frame(*columns):
    return pd.DataFrame(dict(zip(EFFECTS, columns, strict=True)))


def arrays(table):
    return [table[name].to_numpy() for name in EFFECTS]


def simulate(seed, count=50, beta=0.4, invalid=10, shift=0.0, spread=8.0):
    """Strong instruments of either sign. The first ``invalid`` have direct effects, in standard errors."""
    rng = np.random.default_rng(seed)
    se_x, se_y = rng.uniform(0.008, 0.012, (2, count))
    sign, true_x = rng.choice([-1, 1], count), rng.uniform(0.08, 0.2, count)
    direct = (np.arange(count) < invalid) * rng.normal(shift, spread, count) * se_y
    x, y = rng.normal(true_x, se_x), rng.normal(beta * true_x + direct, se_y)
    return frame(sign * x, se_x, sign * y, se_y).assign(n_exposure=2e5, n_outcome=1e5)
