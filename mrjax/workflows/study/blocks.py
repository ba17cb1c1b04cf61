"""A study's jobs: draw a block of replicates once, and take it through each method."""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import special

from mrjax.background import Background
from mrjax.columns import EFFECTS
from mrjax.errors import InputError
from mrjax.gwas.reference.ldsc import background_of
from mrjax.kernels.base import Effects, bucket, by_device
from mrjax.methods.apss.estimator import selection_model
from mrjax.methods.base import Problem, wald_columns
from mrjax.methods.batch import attempt
from mrjax.methods.cause.nuisance import estimate_nuisance
from mrjax.methods.result import COLUMNS, Result, Unfitted
from mrjax.normal import z_of_p
from mrjax.runtime.launcher import launch, launch_resident
from mrjax.simulate.scenarios import Scenario
from mrjax.status import Status
from mrjax.workflows.study import kernels
from mrjax.workflows.study.designs import Design, pilot, unlinked

NUMBERS = COLUMNS[1:]
"""What a job returns of each replicate. The status is still a code."""

_FEWEST_LANES = 8
_LONGEST_BLOCK = 4096


def run(scenario: Scenario, seed: int, designs: Mapping[str, Design], start: int, stop: int) -> pd.DataFrame:
    """The replicates from ``start`` to before ``stop`` under each design, whose ``key`` marks its rows."""
    length, parts = _block_length(scenario), []
    for first in range(start - start % length, stop, length):
        block = Block(scenario, seed, range(max(first, start), min(first + length, stop)))
        parts.append([block.fit(design) for design in designs.values()])
    rows = pd.DataFrame(np.concatenate(parts, axis=1).reshape(-1, len(NUMBERS)), columns=NUMBERS)
    keys = pd.Categorical.from_codes(np.repeat(range(len(designs)), stop - start), list(designs))
    return rows.assign(key=keys)


def _power_of_two(room: int, most: int) -> int:
    return min(most, 1 << max(room, 1).bit_length() - 1)


def _block_length(scenario: Scenario) -> int:
    return _power_of_two(by_device(cpu=1 << 19, accelerator=1 << 24) // scenario.n_variants, _LONGEST_BLOCK)


class Block:
    """Consecutive replicates of a scenario, all within one block. What methods share is computed once."""

    def __init__(self, scenario: Scenario, seed: int, replicates: range) -> None:
        self.scenario, self.length = scenario, _block_length(scenario)
        first = replicates.start - replicates.start % self.length
        self.places = np.arange(replicates.start, replicates.stop) - first
        words = np.frombuffer(hashlib.sha256(b"%d" % seed + scenario.digest()).digest(), "<u4", 2)
        self.columns = launch_resident(
            kernels.draw,
            self._wanted(self.places, scenario.n_variants),
            words,
            first + np.arange(self.length),
            {name: np.float64(value) for name, value in scenario.numbers().items()},
            model=scenario.model,
            n_variants=scenario.n_variants,
        )
        self._counts: dict[float, np.ndarray] = {}
        self._tables: dict[tuple[float, int], Any] = {}

    def fit(self, design: Design) -> np.ndarray:
        """A row of ``NUMBERS`` for each replicate."""
        if design.method not in kernels.FORMS:
            results = (self.result(design, place).to_dict() for place in self.places.tolist())
            return np.array(
                [[*(row[name] for name in NUMBERS[:-1]), Status[row["status"].upper()]] for row in results]
            )
        problem, counts = pilot(design.method, design.options), self._count(design.threshold)
        few = counts < design.minimum
        sizes = np.where(few, 0, _buckets(counts))
        own, shared = (), problem.args[1:]
        if design.method == "apss":
            own, shared = self._apss_arguments(design, problem), ()
            if design.regresses:
                sizes[[self._backgrounds[place] is None for place in self.places.tolist()]] = 0
        elif design.method == "divw":
            shared = design.options.get("selection_threshold", 1.0), problem.args[2]

        found = np.full((len(counts), len(kernels.Estimate._fields)), np.nan)
        estimate = kernels.Estimate._make(found.T)
        estimate.status[:] = np.where(few, Status.TOO_FEW_INSTRUMENTS, Status.INVALID_INPUT)
        estimate.n_instruments[:] = counts
        for size in np.unique(sizes[sizes > 0]).tolist():
            rows, elements = sizes == size, size * problem.width
            # One slow fit would hold up the lanes beside it, so those give up at first and go again.
            hasty = [problem.hasty] if problem.hasty and self._lanes(elements) > 1 else []
            for haste in [*hasty, {}]:
                if rows.any():
                    found[rows] = launch(
                        kernels.fit,
                        self._wanted(self.places[rows], elements),
                        self._select(design.threshold, size),
                        own,
                        shared,
                        method=design.method,
                        estimator=problem.kernel,
                        static=tuple((problem.static | haste).items()),
                    )[self.places[rows]]
                rows &= estimate.status == Status.NOT_CONVERGED
        return _tested(estimate, design)

    def result(self, design: Design, place: int) -> Result:
        """One replicate through the public estimator."""
        columns = {name: np.asarray(column)[place] for name, column in self.columns.items()}
        whole = {name: np.broadcast_to(column, self.scenario.n_variants) for name, column in columns.items()}
        rows = np.flatnonzero(
            kernels.passing(whole, design.threshold, z_of_p(design.threshold))
            | self._keeps_all(design.threshold)
        )
        table = pd.DataFrame({"snp": [f"v{row + 1}" for row in rows]})
        table = table.assign(**{name: whole[name][rows] for name in dict.fromkeys([*EFFECTS, *whole])})
        options = dict(design.options)
        try:
            if design.method == "apss":
                options["background"] = self._background(design, place)
            elif design.method == "cause" and "nuisance" not in options:
                genome = Effects._make(
                    [*(whole[name] for name in EFFECTS), np.ones(self.scenario.n_variants)]
                )
                options["nuisance"] = estimate_nuisance(genome)
        except InputError as error:
            return Unfitted.because(error, design.method, table)
        return attempt(design.method, table, options)

    def _lanes(self, elements: int) -> int:
        """How many replicates to work on at once. A few would not repay the longer compiling."""
        lanes = _power_of_two(by_device(cpu=1 << 13, accelerator=1 << 27) // elements, self.length)
        return lanes if lanes >= _FEWEST_LANES else 1

    def _wanted(self, places: np.ndarray, elements: int) -> kernels.Wanted:
        lanes = self._lanes(elements)
        groups = np.unique(places // lanes)
        return kernels.Wanted._make([np.resize(groups, self.length // lanes), np.int64(len(groups))])

    def _keeps_all(self, threshold: float) -> bool:
        return threshold >= getattr(self.scenario, "threshold", 1)

    def _count(self, threshold: float) -> np.ndarray:
        if self._keeps_all(threshold):
            return np.full(len(self.places), self.scenario.n_variants)
        if threshold not in self._counts:
            self._counts[threshold] = launch(kernels.counts, self.columns, threshold, z_of_p(threshold))
        return self._counts[threshold][self.places]

    def _select(self, threshold: float, size: int) -> Any:
        if (threshold, size) not in self._tables:
            places = self.places[_buckets(self._count(threshold)) == size]
            self._tables[threshold, size] = launch_resident(
                kernels.select,
                self._wanted(places, self.scenario.n_variants),
                self.columns,
                threshold,
                z_of_p(threshold),
                size=size,
                everything=self._keeps_all(threshold),
            )
        return self._tables[threshold, size]

    @functools.cached_property
    def _backgrounds(self) -> dict[int, Background | None]:
        """Each replicate's by LD score regression, or None where that has no solution."""
        m = self.scenario.n_variants
        lines = launch(kernels.regress, self._wanted(self.places, m), self.columns)
        own = {place: lines._make(leaf[place] for leaf in lines) for place in self.places.tolist()}
        return {
            place: unlinked(background_of(line, m)) if all(np.isfinite(leaf).all() for leaf in line) else None
            for place, line in own.items()
        }

    def _background(self, design: Design, place: int) -> Background:
        background = design.background or self._backgrounds[place]
        if background is None:
            raise InputError("LD score regression has no solution.")
        return design.ablated(background)

    def _apss_arguments(self, design: Design, problem: Problem[Any]) -> Any:
        """What the kernel takes after the table, for every place in the block."""

        def arguments(background: Background) -> tuple[Any, ...]:
            chosen, _, rule = selection_model(
                problem.args[0], background, design.options["selection"], design.threshold
            )
            cov = background.cov if chosen == "clumped" else None
            return background.omega, background.c, rule, problem.args[5], cov

        usual = design.background or unlinked(Background(cov=np.zeros((6, 6))))
        block = jax.tree.map(
            lambda leaf: np.repeat(np.asarray(leaf)[None], self.length, 0), arguments(design.ablated(usual))
        )
        for place, background in self._backgrounds.items() if design.regresses else ():
            own = jax.tree.leaves(arguments(design.ablated(background or usual)))
            for column, leaf in zip(jax.tree.leaves(block), own, strict=True):
                column[place] = leaf
        return block


def _buckets(counts: np.ndarray) -> np.ndarray:
    distinct, inverse = np.unique(counts, return_inverse=True)
    return np.array([bucket(count) for count in distinct.tolist()])[inverse]


def _tested(found: kernels.Estimate, design: Design) -> np.ndarray:
    """The columns of ``NUMBERS``."""
    low, high, pvalue = found.ci_low.copy(), found.ci_high.copy(), special.chdtrc(1, found.chi2)
    df = np.where(design.options.get("distribution") == "normal", np.inf, found.df)
    wald = np.isnan(found.chi2) & ~np.isnan(df)
    for degrees in np.unique(df[wald]):
        rows = wald & (df == degrees)
        low[rows], high[rows], pvalue[rows] = wald_columns(
            found.beta[rows], found.se[rows], None if degrees == np.inf else degrees
        )
    # dIVW's own selection can leave nothing of a table that was long enough.
    status = np.where(found.n_instruments == 0, Status.TOO_FEW_INSTRUMENTS, found.status)
    return np.column_stack([found.beta, found.se, low, high, pvalue, found.n_instruments, status])
