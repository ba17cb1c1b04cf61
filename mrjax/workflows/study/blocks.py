"""A study's jobs: draw a block of replicates once, and take it through each method."""

import functools
import hashlib
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import jax
import numpy as np
import pandas as pd

from mrjax.background import Background
from mrjax.columns import EFFECTS
from mrjax.errors import InputError
from mrjax.kernels.base import Effects
from mrjax.methods.batch import solve
from mrjax.methods.cause.nuisance import estimate_nuisance
from mrjax.methods.result import COLUMNS, Result
from mrjax.methods.stacked.stack import Stack, max_length
from mrjax.runtime.batch import Call, map_batch
from mrjax.runtime.devices import on_device
from mrjax.simulate.base import DeviceScenario, DrawnTable, HostScenario, Replicate, Scenario
from mrjax.status import Status
from mrjax.workflows.study import kernels
from mrjax.workflows.study.designs import StudyDesign, unlinked

NUMBERS = COLUMNS[1:]
"""What a job returns of each replicate, before any details. The status is still a code."""


def run(
    scenario: Scenario,
    seed: int,
    designs: Mapping[str, StudyDesign],
    details: tuple[str, ...],
    numbers: range,
) -> pd.DataFrame:
    """These replicates under each design, whose ``key`` marks its rows."""
    if isinstance(scenario, DeviceScenario):
        job = functools.partial(_fit_blocks, scenario, seed, designs, details, numbers)
        parts = on_device(job, numbers.start // len(numbers))
    else:
        drawn = replicates(scenario, seed, numbers)
        parts = [[_fit_tables(design, [one], details) for design in designs.values()] for one in drawn]
    names = [*NUMBERS, *details]
    rows = pd.DataFrame(np.concatenate(parts, axis=1).reshape(-1, len(names)), columns=names)
    return rows.assign(
        key=pd.Categorical.from_codes(np.repeat(range(len(designs)), len(numbers)), list(designs))
    )


def replicates(scenario: Scenario, seed: int, numbers: range) -> Iterator[Replicate]:
    """These replicates, on the host."""
    if isinstance(scenario, HostScenario):
        return scenario.replicates(_entropy(scenario, seed), numbers)
    assert isinstance(scenario, DeviceScenario)
    return (one for block in _blocks(scenario, seed, numbers) for one in block.on_host())


def fit_replicate(scenario: Scenario, seed: int, design: StudyDesign, number: int) -> Result:
    """One replicate through the public estimator."""
    return solve(design.prepare(next(replicates(scenario, seed, range(number, number + 1)))))


def _entropy(scenario: Scenario, seed: int) -> np.ndarray:
    return np.frombuffer(hashlib.sha256(b"%d" % seed + scenario.digest()).digest(), "<u4", 2)


def _fit_blocks(
    scenario: DeviceScenario,
    seed: int,
    designs: Mapping[str, StudyDesign],
    details: tuple[str, ...],
    numbers: range,
) -> list[list[np.ndarray]]:
    blocks = _blocks(scenario, seed, numbers)
    return [[block.fit(design, details) for design in designs.values()] for block in blocks]


def _blocks(scenario: DeviceScenario, seed: int, numbers: range) -> Iterator["Block"]:
    length = max_length(scenario.n_variants)
    for first in range(numbers.start - numbers.start % length, numbers.stop, length):
        rows = np.arange(max(first, numbers.start), min(first + length, numbers.stop)) - first
        yield Block(scenario, seed, first + np.arange(length), rows)


def _fit_tables(design: StudyDesign, drawn: Any, details: tuple[str, ...]) -> np.ndarray:
    """A row of numbers for each replicate. One at a time, since a batch's last bits depend on its size."""

    def numbers(row: dict[str, Any]) -> list[Any]:
        row["status"] = Status[row["status"].upper()]
        return [
            value if isinstance(value := row.get(name), Real) else np.nan for name in (*NUMBERS, *details)
        ]

    return np.array([numbers(solve(design.prepare(one)).to_dict()) for one in drawn], float)


class Block:
    """Consecutive replicates on the device, of which ``rows`` are wanted. Methods share the work on them."""

    def __init__(self, scenario: DeviceScenario, seed: int, numbers: np.ndarray, rows: np.ndarray) -> None:
        self.scenario, self.rows = scenario, rows
        sampler = scenario.sampler()
        static: dict[str, Any] = {"sampler": sampler.draw, "options": tuple(sampler.static.items())}
        call = Call(kernels.draw, (numbers,), static, width=scenario.n_variants)
        self.columns = map_batch(call, rows, (_entropy(scenario, seed), sampler.numbers))
        self._stack = Stack(self.columns, rows, scenario.selected_at)

    def fit(self, design: StudyDesign, details: tuple[str, ...]) -> np.ndarray:
        """A row of ``NUMBERS`` and ``details`` for each replicate."""
        steps = design.steps()
        if steps is None or steps.needs_table or set(design.estimated) - {"background"}:
            return _fit_tables(design, self.on_host(), details)
        threshold = min(design.rule.threshold, steps.selection_threshold)
        counts = self._stack.count(threshold)
        few = counts < max(design.method.spec.min_instruments, steps.min_instruments)
        which, arrays = ~few, None
        if design.estimated:
            solved, backgrounds = self._backgrounds
            which &= np.asarray(solved)[self.rows]
            static: dict[str, Any] = {"insert": steps.with_background, "without": design.without}
            arrays = map_batch(Call(kernels.own_arrays, (backgrounds,), static), self.rows, (steps.arrays,))

        found = {name: np.full(len(counts), np.nan) for name in (*NUMBERS, *details)}
        found["status"][:] = np.where(few, Status.TOO_FEW_INSTRUMENTS, Status.INVALID_INPUT)
        found["n_instruments"][:] = counts
        settings = {name: value for name, value in steps.settings.items() if isinstance(value, Real)}
        for fitted, numbers in self._stack.fit(steps, threshold, which, details, arrays):
            for name, values in (settings | numbers).items():
                if name in found:
                    found[name][fitted] = values
        return np.column_stack(list(found.values()))

    def on_host(self) -> Iterator[Replicate]:
        columns = {name: np.asarray(self.columns[name]) for name in dict.fromkeys([*EFFECTS, *self.columns])}
        for row in self.rows.tolist():
            table = pd.DataFrame({name: column[row] for name, column in columns.items()})
            yield DrawnTable(table, self.scenario.selected_at, functools.partial(self._estimate, row, table))

    def _estimate(self, row: int, genome: pd.DataFrame, need: str) -> Any:
        if need == "nuisance":
            weight = np.ones(len(genome)) * (genome.get("weight", 1.0) > 0)
            return estimate_nuisance(Effects._make([*genome[list(EFFECTS)].to_numpy().T, np.asarray(weight)]))
        solved, arrays = jax.tree.map(lambda leaf: np.asarray(leaf)[row], self._backgrounds)
        if not solved:
            raise InputError("LD score regression has no solution.")
        return unlinked(Background(*arrays))

    @functools.cached_property
    def _backgrounds(self) -> Any:
        """Which replicates' LD score regression has a solution, and their Ω, C and covariance."""
        return map_batch(Call(kernels.regress, (self.columns,)), self.rows)
