"""Measurements as the Markdown table, and as a ranking by distance from their targets."""

import re
from pathlib import Path

from benchmarks.case import Case, Target
from benchmarks.machine import floor

_COLUMNS = "Job", "Input", "First", "Warm", "MB", "Other size", "Batched", "Floor", "Peer", "Ratio", "Target"
_MARK = "<!-- python -m benchmarks writes what stands between these marks -->"
_WORDS = {"first": "first", "warm": "warm", "cpu": "CPU time", "megabytes": "memory"}


def _number(value: float) -> str:
    """To two digits, but to the unit in the hundreds."""
    return f"{value:.0f}" if 100 <= value < 1000 else f"{float(f'{value:.2g}'):,.12g}"


def _time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, scale in (("h", 3600), ("s", 1), ("ms", 1e-3)):
        if seconds >= scale * (0.1 if unit == "s" else 1):
            return f"{_number(seconds / scale)} {unit}"
    return f"{_number(seconds * 1e6)} µs"


def _steady(found: dict) -> float | None:
    """The warm time, or the only one."""
    return found.get("warm", found.get("first"))


def _peer_seconds(case: Case, row: dict, measure: str = "warm") -> float | None:
    if case.peer is None:
        return None
    seconds = row.get("peer", {}).get(measure) if callable(case.peer.run) else case.peer.run
    return seconds and seconds * case.peer.repeats


def margin(case: Case, target: Target, row: dict, rates: dict | None = None) -> float | None:
    """The limit over the measurement, so that a target is met from 1 up. None if either is unknown."""
    found, limit = row.get("usual", {}).get(target.measure), target.most
    if target.measure == "floors" and (batch := _steady(row.get("batch", {}))):
        found = batch / case.batch[0] / floor(case.work, rates)
    if target.times:
        peer = _peer_seconds(case, row, "cpu" if target.measure == "cpu" else "warm")
        limit = peer and peer / target.times
    return limit / found if limit and found else None


def _wording(target: Target) -> str:
    if target.times:
        return f"{_WORDS[target.measure]} {target.times:,g}×"
    if target.measure == "floors":
        return f"batched {target.most:g} floors"
    return (
        f"{target.most:,g} MB" if target.measure == "megabytes" else f"{target.measure} {_time(target.most)}"
    )


def _verdict(found: float | None) -> str:
    return "not measured" if found is None else "met" if found >= 1 else "**missed**"


def _cells(case: Case, row: dict, machine: dict) -> list[str]:
    usual, other, batch = (row.get(name, {}) for name in ("usual", "other", "batch"))
    peer, scaled, rates = _peer_seconds(case, row), "", machine.get("rates")
    if "first" in other:
        size = "×10" if case.other > case.size else "÷10"
        scaled = f"{size}: {_time(_steady(other))}, {other['megabytes']:,.0f} MB"
    return [
        f"`{case.name}`",
        case.input if machine["backend"] == "cpu" else f"{case.input}, on {machine['name']}",
        _time(usual.get("first")) or "not measured",
        _time(usual.get("warm")),
        f"{usual['megabytes']:,.0f}" if "first" in usual else "",
        scaled,
        _time(_steady(batch) / case.batch[0]) if "first" in batch else "",
        _time(floor(case.work, rates)) if case.work else "",
        f"{case.peer.name}: {_time(peer) or 'not measured'}" if case.peer else "",
        _number(peer / _steady(usual)) if peer and "first" in usual else "",
        "; ".join(
            f"{_wording(target)} {_verdict(margin(case, target, row, rates))}" for target in case.targets
        ),
    ]


def markdown(cases: list[Case], results: dict) -> str:
    """Each machine with its rates, and the table. A row that no device has run is listed as not measured."""
    lines, rows = [], []
    for machine in results.values():
        exps, logs, flops, read = (_number(rate / 1e9) for rate in machine["rates"].values())
        lines.append(
            f"Machine: {machine['name']}; {machine['software']}.\nIn a second it does {exps} billion "
            f"exponentials, {logs} billion logarithms or {flops} billion flops, or reads {read} GB.\n"
        )
    for case in cases:
        machines = [machine for machine in results.values() if case.key in machine["rows"]]
        rows += [_cells(case, machine["rows"][case.key], machine) for machine in machines]
        rows += [] if machines else [_cells(case._replace(work=None), {}, {"backend": "cpu"})]
    table = [_COLUMNS, ["---"] * len(_COLUMNS), *rows]
    return "\n".join([*lines, *(f"| {' | '.join(cells)} |" for cells in table)])


def ranking(cases: list[Case], rows: dict, rates: dict | None = None) -> str:
    """Every measured target, the farthest from being met first."""
    found = [
        (distance, case.key, _wording(target))
        for case in cases
        for target in case.targets
        if (distance := margin(case, target, rows.get(case.key, {}), rates))
    ]
    lines = (
        f"{each:8.2f}  {_verdict(each).strip('*'):7}{key} ({target})" for each, key, target in sorted(found)
    )
    return "\n".join(["Each target's limit over its measurement:", *lines])


def rewrite(page: Path, table: str) -> None:
    """Replace what stands between the page's two marks."""
    between = re.compile(f"{_MARK}.*{_MARK}", re.DOTALL)
    text = between.sub(lambda _: f"{_MARK}\n\n{table}\n\n{_MARK}", page.read_text("utf-8"))
    page.write_text(text, "utf-8")
