import io
import re
import threading
from pathlib import Path

import numpy as np
import pytest

import mrjax as mr
from mrjax import progress
from mrjax.methods import base
from mrjax.methods.registry import built_in_methods
from tests.methods.tables import simulate

LARGE = simulate(0, 200_000)
PAGE = Path(__file__).parents[2] / "docs/limits.md"


@pytest.fixture
def no_kernels(monkeypatch):
    monkeypatch.setattr(base.Problem, "run", lambda _: pytest.fail("A kernel ran."))


@pytest.mark.usefixtures("no_kernels")
@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("cml", {}, "cml takes at most 100,000 instruments; the table has 200,000"),
        ("cml", {"n_perturb": 0}, "at most 100,000 instruments;"),
        ("cml", {"n_perturb": 2000}, "at most 10,000 instruments with n_perturb = 2,000"),
        ("weighted_median", {"n_boot": 10**6}, "at most 1,000 instruments with n_boot = 1,000,000"),
        ("weighted_mode", {"n_boot": 10**4}, "at most 100,000 instruments with n_boot"),
        ("presso", {"n_sim": 10**4}, "at most 100,000 instruments with n_sim"),
        ("mrmix", {"grid": range(5000)}, "at most 10,000 instruments with a grid of 5,000"),
        ("egger", {"ld": np.eye(2)}, "egger takes at most 10,000 instruments with an LD matrix"),
        ("pcgmm", {"ld": np.eye(2)}, "at most 10,000 instruments with a full LD matrix"),
    ],
)
def test_a_table_past_the_limit_is_refused(method, options, message):
    with pytest.raises(mr.InputError, match=message):
        getattr(mr, method)(LARGE, **options)


@pytest.mark.usefixtures("no_kernels")
def test_exposures_lower_the_limit():
    def wide(count, rows):
        named = {
            f"{kind}_exposure_{n}": LARGE[f"{kind}_exposure"] for kind in ("beta", "se") for n in range(count)
        }
        return LARGE[:rows].drop(columns=["beta_exposure", "se_exposure"]).assign(**named)

    with pytest.raises(
        mr.InputError, match="at most 25,000 instruments with 6 exposures and n_perturb = 400"
    ):
        mr.cml(wide(6, 30_000), n_perturb=400)
    with pytest.raises(mr.InputError, match="At most 200 exposures"):
        mr.ivw(LARGE[:300], exposures=map(str, range(201)))


def test_among_other_fits_it_is_a_row_with_a_reason():
    with pytest.warns(mr.FitWarning, match="too_many_instruments"):
        rows = mr.analyse_table(
            LARGE[:2000], ["ivw", "presso"], options={"presso": {"n_sim": 10**6}}
        ).to_frame()
    assert rows["status"].tolist() == ["ok", "too_many_instruments"]
    assert "at most 1,000 instruments" in rows["reason"].iloc[1]

    short = mr.method(lambda table: (1.0, 1.0), max_instruments=5, batched=False)
    assert mr.fit_many([LARGE[:5], LARGE[:6]], short)["status"].tolist() == ["ok", "too_many_instruments"]


@pytest.mark.usefixtures("no_kernels")
def test_other_long_jobs_are_refused():
    # Views of one number, which take no memory.
    wide, square = np.broadcast_to(1.0, (10**4, 10**6)), np.broadcast_to(1.0, (20_000, 20_000))
    for job, message in [
        (lambda: mr.leave_one_out(LARGE[:4000], "cml"), "each of at most 3,162 instruments"),
        (lambda: mr.leave_one_out(LARGE, "median"), "100,000,000 instruments × draws"),
        (lambda: mr.late_clusters(LARGE, n_boot=10**5), "instruments × replicates"),
        (lambda: mr.cate(wide, [0, 1]), "samples × genes"),
        (lambda: mr.cate(square, [0, 1], n_factors="ed"), "at most 10,000 samples or genes"),
        (lambda: mr.cate(square, [0, 1], max_factors=500), "at most 200 factors"),
        (
            lambda: mr.study({"model": "weak", "n_variants": 2000}, {"presso": {"n_sim": 10**6}}),
            "at most 1,000 instruments",
        ),
    ]:
        with pytest.raises(mr.InputError, match=message):
            job()


def test_the_manual_states_each_methods_limit():
    rows = re.findall(r"^\| (`.*?`) \| ([\d,]+) \|", PAGE.read_text("utf-8"), re.MULTILINE)
    stated = {name: most for names, most in rows for name in re.findall(r"`(\w+)`", names)}
    for name, method in built_in_methods().items():
        assert stated.get(name) == f"{method.spec.max_instruments:,}", name


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.written.set()


def test_a_slow_fit_shows_a_line_in_a_terminal_and_takes_it_away(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    with progress.task("Quick"):
        pass
    assert terminal.getvalue() == ""

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    slow = mr.method(
        lambda _: (terminal.written.wait(60), 1.0), name="slow", max_instruments=99, batched=False
    )
    slow(LARGE[:50])
    assert re.fullmatch(r"(\rFitting slow to 50 instruments: \d+ s)+\r +\r", terminal.getvalue())
