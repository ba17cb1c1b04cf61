import inspect
from pathlib import Path

import pytest
import typer

import mrjax as mr
from benchmarks import table
from benchmarks.case import Case, Peer, Target
from benchmarks.cases import CASES
from benchmarks.measure import measure
from mrjax.cli import app


def test_every_public_function_and_command_has_a_row():
    functions = {name: getattr(mr, name) for name in mr.__all__}
    wanted = {
        f"mr.{name}" for name, item in functions.items() if callable(item) and not inspect.isclass(item)
    }
    wanted -= {"mr.float64"}  # A switch, with no work to time.
    wanted |= {f"mrjax {name}" for name in typer.main.get_command(app).commands}
    assert {"mr.ivw", "mrjax run"} <= wanted <= {case.name for case in CASES}
    assert len({case.key for case in CASES}) == len(CASES)


def test_a_command_is_measured_and_a_failure_is_only_reported(tmp_path):
    key = next(case.key for case in CASES if case.name == "mrjax --help")
    found = measure(key, "usual", tmp_path, [])
    assert min(found["first"], found["warm"]) > 0
    assert 5 < found["megabytes"] < 100
    assert "AttributeError" in measure(key, "peer", tmp_path, [])["error"]


def test_the_table_and_the_ranking_judge_each_target(tmp_path):
    targets = Target("warm", times=10), Target("megabytes", 100)
    cases = [
        Case("fast", "{} rows", print, 5, peer=Peer("R", 4.0), targets=targets),
        Case("absent", "", print),
    ]
    rows = {"fast: 5 rows": {"usual": {"first": 1.5, "warm": 0.02, "megabytes": 200}}}
    rates = dict.fromkeys(["exps", "logs", "flops", "bytes"], 1e9)
    results = {"cpu": {"backend": "cpu", "name": "A", "software": "B", "rates": rates, "rows": rows}}
    assert [table.margin(cases[0], target, rows["fast: 5 rows"]) for target in targets] == pytest.approx(
        [20, 0.5]
    )
    assert "missed fast: 5 rows (100 MB)" in table.ranking(cases, rows).splitlines()[1]

    page = tmp_path / "page.md"
    page.write_bytes((Path(__file__).parents[1] / "docs/performance.md").read_bytes())
    table.rewrite(page, table.markdown(cases, results))
    text = page.read_text("utf-8")
    assert (
        "| `fast` | 5 rows | 1.5 s | 20 ms | 200 |  |  |  | R: 4 s | 200 | warm 10× met; 100 MB **missed** |"
        in text
    )
    assert "| `absent` |  | not measured |" in text
    assert text.count("| Job |") == 1
    assert "## Running the benchmarks" in text
