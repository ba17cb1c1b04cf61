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
from mrjax.gwas.reference.ldsc import background_of
from mrjax.kernels.base import Effects, bucket
from mrjax.methods.base import Steps
from mrjax.methods.batch import solve
from mrjax.methods.cause.nuisance import estimate_nuisance
from mrjax.methods.estimate import completed
from mrjax.methods.result import COLUMNS, Result
from mrjax.normal import z_of_p
from mrjax.runtime.batch import Call, map_batch, run_batch
from mrjax.runtime.devices import floor_power_of_two, on_device, room
from mrjax.simulate.base import DeviceScenario, DrawnTable, HostScenario, Replicate, Scenario
from mrjax.status import Status
from mrjax.workflows.study import kernels
from mrjax.workflows.study.designs import ANY_BACKGROUND, StudyDesign, unlinked

NUMBERS = COLUMNS[1:]
"""What a job returns of each replicate, before any details. The status is still a code."""

_MAX_BLOCK_LENGTH = 4096


def run(
    scenario: Scenario,
    seed: int,
    designs: Mapping[str, StudyDesign],
    details: tuple[str, ...],
    numbers: range,
) -> pd.DataFrame:
    """These replicates under each design, whose ``key`` marks its rows."""
    if isinstance(scenario, DeviceScenario):
        parts = on_device(functools.partial(_fit_blocks, scenario, seed, designs, details, numbers))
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
    length = min(floor_power_of_two(room(cpu=1 << 19, width=8) // scenario.n_variants), _MAX_BLOCK_LENGTH)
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
        self.scenario, self.length, self.rows = scenario, len(numbers), rows
        sampler = scenario.sampler()
        static: dict[str, Any] = {"sampler": sampler.draw, "options": tuple(sampler.static.items())}
        call = Call(kernels.draw, (numbers,), static, width=scenario.n_variants)
        self.columns = map_batch(call, rows, (_entropy(scenario, seed), sampler.numbers))
        self._counts: dict[float, np.ndarray] = {}
        self._tables: dict[tuple[Any, ...], Any] = {}

    def fit(self, design: StudyDesign, details: tuple[str, ...]) -> np.ndarray:
        """A row of ``NUMBERS`` and ``details`` for each replicate."""
        steps = design.steps()
        if steps is None or steps.needs_table or set(design.estimated) - {"background"}:
            return _fit_tables(design, self.on_host(), details)
        threshold = min(design.rule.threshold, steps.selection_threshold)
        counts = self._count(threshold)
        few = counts < max(design.method.spec.min_instruments, steps.min_instruments)
        sizes, own, shared = np.where(few, 0, _buckets(counts)), (), steps.arrays
        if design.estimated:
            own, shared = self._arrays_by_replicate(design, steps), ()
            sizes[[background is None for background in self._backgrounds]] = 0

        found = {name: np.full(len(counts), np.nan) for name in (*NUMBERS, *details)}
        found["status"][:] = np.where(few, Status.TOO_FEW_INSTRUMENTS, Status.INVALID_INPUT)
        found["n_instruments"][:] = counts
        static = steps.static | {"estimate": steps.estimate, "details": details}
        for size in np.unique(sizes[sizes > 0]).tolist():
            tables = self._select(threshold, size, steps.columns)
            call = Call(kernels.fit, (*tables, *own), static, steps.width, steps.first_try)
            estimate = completed(run_batch(call, self.rows[sizes == size], shared))
            low, high = estimate.ci
            values = steps.settings | estimate.details | estimate._asdict() | {"ci_low": low, "ci_high": high}
            for name, column in found.items():
                if isinstance(values.get(name), Real) or np.ndim(values.get(name)) == 1:
                    column[sizes == size] = values[name]
        return np.column_stack(list(found.values()))

    def on_host(self) -> Iterator[Replicate]:
        columns = {name: np.asarray(self.columns[name]) for name in dict.fromkeys([*EFFECTS, *self.columns])}
        for index, row in enumerate(self.rows.tolist()):
            table = pd.DataFrame({name: column[row] for name, column in columns.items()})
            yield DrawnTable(
                table, self.scenario.selected_at, functools.partial(self._estimate, index, table)
            )

    def _estimate(self, index: int, genome: pd.DataFrame, need: str) -> Any:
        if need == "nuisance":
            weight = np.ones(len(genome)) * (genome.get("weight", 1.0) > 0)
            return estimate_nuisance(Effects._make([*genome[list(EFFECTS)].to_numpy().T, np.asarray(weight)]))
        if self._backgrounds[index] is None:
            raise InputError("LD score regression has no solution.")
        return self._backgrounds[index]

    def _limits(self, threshold: float) -> tuple[float, float] | None:
        """The threshold as a p-value and a z-score, or None if every variant is an instrument."""
        if threshold >= self.scenario.selected_at and "weight" not in self.columns:
            return None
        return threshold, z_of_p(threshold)

    def _count(self, threshold: float) -> np.ndarray:
        if (limits := self._limits(threshold)) is None:
            return np.full(len(self.rows), self.scenario.n_variants)
        if threshold not in self._counts:
            self._counts[threshold] = run_batch(Call(kernels.count, (self.columns,)), self.rows, limits)
        return self._counts[threshold]

    def _select(self, threshold: float, size: int, names: tuple[str, ...]) -> Any:
        if (key := (threshold, size, names)) not in self._tables:
            limits, rows = self._limits(threshold), self.rows[_buckets(self._count(threshold)) == size]
            call = Call(
                kernels.select, (self.columns,), {"names": names, "size": size, "everything": not limits}
            )
            self._tables[key] = map_batch(call, rows, limits or (1.0, 0.0))
        return self._tables[key]

    @functools.cached_property
    def _backgrounds(self) -> list[Background | None]:
        """Each wanted replicate's by LD score regression, or None where that has no solution."""
        lines, m = run_batch(Call(kernels.regress, (self.columns,)), self.rows), self.scenario.n_variants
        return [
            unlinked(background_of(lines._make(line), m))
            if all(np.isfinite(leaf).all() for leaf in line)
            else None
            for line in zip(*lines, strict=True)
        ]

    def _arrays_by_replicate(self, design: StudyDesign, steps: Steps[Any]) -> Any:
        """The steps' arrays under each replicate's own background, stacked over the whole block."""
        stacked = jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], self.length, 0), steps.arrays)
        for row, background in zip(self.rows, self._backgrounds, strict=True):
            own: Any = design.steps(background or ANY_BACKGROUND)
            for column, leaf in zip(*map(jax.tree.leaves, (stacked, own.arrays)), strict=True):
                column[row] = leaf
        return stacked


def _buckets(counts: np.ndarray) -> np.ndarray:
    distinct, inverse = np.unique(counts, return_inverse=True)
    return np.array([bucket(count) for count in distinct.tolist()])[inverse]
