"""``fit_many``'s rows for stacked arrays, with no Python for each table.

Only plain tables are fitted here. The few others are left to the checks that DataFrames get, so the rules and
the messages are written once.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError
from mrjax.kernels.base import by_device
from mrjax.methods.base import MethodSpec, Steps
from mrjax.methods.result import COLUMNS
from mrjax.methods.rows import row_names, scalars
from mrjax.methods.stacked import kernels
from mrjax.methods.stacked.given import StackedTables
from mrjax.methods.stacked.stack import Mask, Stack, max_length
from mrjax.runtime.batch import Call, run_batch, share_of_a_device, spans
from mrjax.runtime.devices import map_devices
from mrjax.status import Status

# With these options a method's steps are made from the table, as with further columns such as n_exposure.
_NEED_A_TABLE = ("ld", "exposures")
_ONLY_READ_BY_KERNELS = {"ld_score", "pval_selection"}
# On a CPU a chunk takes one core, so it is kept to a fraction of a second.
_ELEMENTS_PER_CHUNK = 1 << 22
_WORDS = np.array(
    [Status(code).word if code in set(Status) else "" for code in range(max(Status) + 1)], object
)


def plain_rows(
    spec: MethodSpec[Any],
    tables: StackedTables,
    options: Mapping[str, Any],
    varying: Mapping[str, list[Any]],
    advance: progress.Advance,
) -> list[pd.DataFrame]:
    """The rows of the plain tables, in parts that are indexed by the tables' numbers."""
    if spec.exposures == "several":
        raise InputError(f"Stacked arrays have one exposure, so {spec.name} needs a list of DataFrames.")
    choices, chosen = _distinct(options, varying, tables.count)
    steps = [_steps(spec, tables, choice, is_alone=not varying) for choice in choices]
    if not any(steps) or not tables.n_variants:
        return []
    length = _chunk_length(tables, max(own.width * own.passes for own in steps if own))

    def fit(span: range) -> list[pd.DataFrame]:
        parts: list[pd.DataFrame] = []
        # In one piece, unless the device turns out to have less room than was planned for.
        for part in spans(len(span), size := min(length, max_length(tables.n_variants))):
            own = span[part.start : part.stop]
            stack = Stack(tables.chunk(own, size), np.arange(len(own)))
            parts += _fit_stack(spec, stack, steps, chosen[own.start : own.stop], own.start)
        return parts

    found = []
    for parts in map_devices(fit, spans(tables.count, length)):
        found += parts
        advance(sum(map(len, parts)))
    return found


def _distinct(
    options: Mapping[str, Any], varying: Mapping[str, list[Any]], count: int
) -> tuple[list[dict[str, Any]], np.ndarray]:
    """The distinct sets of options, and the number of each table's."""
    if not varying:
        return [dict(options)], np.zeros(count, int)
    choices: dict[Hashable, tuple[int, dict[str, Any]]] = {}
    chosen = []
    for values in zip(*varying.values(), strict=True):
        key = tuple(repr(value) if isinstance(value, int | float | str) else id(value) for value in values)
        if key not in choices:
            choices[key] = len(choices), {**options, **dict(zip(varying, values, strict=True))}
        chosen.append(choices[key][0])
    return [choice for _, choice in choices.values()], np.array(chosen)


def _steps(
    spec: MethodSpec[Any], tables: StackedTables, options: dict[str, Any], *, is_alone: bool
) -> Steps[Any] | None:
    """The steps under these options, or None if each table needs its own."""
    if spec.steps is None or any(options.get(name) is not None for name in _NEED_A_TABLE):
        return None
    others = tables.further - _ONLY_READ_BY_KERNELS
    try:
        steps = spec.steps(None, **options)
    except InputError:
        if is_alone and not others:
            raise
        return None
    for name in {*steps.columns, *["pval_selection"] * (steps.selection_threshold < 1)} - tables.further:
        raise InputError(f"{spec.name} needs the column {name}. Give it as columns={{{name!r}: array}}.")
    return None if steps.needs_table or others - set(steps.columns) else steps


def _chunk_length(tables: StackedTables, width: int) -> int:
    """Tables per chunk: a power of 8 where there is room, so that stacks share a few programs."""
    most, length = share_of_a_device(tables.count), 8
    most = by_device(cpu=min(most, _ELEMENTS_PER_CHUNK // (width * tables.n_variants)), accelerator=most)
    while 2 * length <= most:
        length *= 8
    return min(length, max_length(tables.n_variants))


def _fit_stack(
    spec: MethodSpec[Any], stack: Stack, steps: list[Steps[Any] | None], chosen: np.ndarray, first: int
) -> Iterator[pd.DataFrame]:
    """The rows of a chunk's plain tables. The chunk begins at table number ``first``."""
    survey = run_batch(Call(kernels.survey, (stack.columns,)), stack.rows)
    # Options that differ only in their arrays share one program, and so one batch.
    alike: dict[Hashable, list[tuple[Steps[Any], Mask]]] = defaultdict(list)
    for number in np.unique(chosen).tolist():
        if own := steps[number]:
            leaves, structure = jax.tree.flatten(own.arrays)
            types = tuple((np.shape(leaf), np.result_type(leaf)) for leaf in leaves)
            key = (
                own.estimate,
                tuple(own.static.items()),
                own.selection_threshold,
                own.columns,
                structure,
                types,
            )
            alike[key].append((own, chosen == number))

    for group in alike.values():
        common = group[0][0]
        which = survey.plain & np.any([mine for _, mine in group], axis=0)
        which &= common.exact_exposure | ~survey.has_exact
        which &= stack.count(common.selection_threshold) >= max(spec.min_instruments, common.min_instruments)
        which &= survey.n_instruments <= min(spec.limit(own).instruments for own, _ in group)
        arrays, settings = None, scalars(common.settings)
        if len(steps) > 1 or common.by_strength:
            arrays, settings, accepted = _by_table(group, survey, stack.length)
            which &= accepted
        for fitted, numbers in stack.fit(common, common.selection_threshold, which, None, arrays):
            own_settings = {
                name: value[fitted] if isinstance(value, np.ndarray) else value
                for name, value in settings.items()
            }
            rows = _frame(spec, common, numbers | own_settings, first + np.flatnonzero(fitted))
            # A method's steps may find too few instruments before its kernel does, and then say why.
            enough = numbers["status"] != Status.TOO_FEW_INSTRUMENTS
            if enough.any():
                yield rows if enough.all() else rows[enough]


def _by_table(
    group: list[tuple[Steps[Any], Mask]], survey: Any, length: int
) -> tuple[Any, dict[str, np.ndarray], Mask]:
    """The steps' arrays for a whole stack, their settings by wanted table, and which of those are valid."""
    common, wanted = group[0][0], len(survey.n_instruments)
    arrays = jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], length, 0), common.arrays)
    settings = {name: np.full(wanted, value, object) for name, value in scalars(common.settings).items()}
    accepted = np.ones(wanted, bool)
    for steps, mine in group:
        rows, own_arrays, own_settings = np.flatnonzero(mine), steps.arrays, steps.settings
        if steps.by_strength:
            own_arrays, more, accepted[rows] = steps.by_strength(survey.weakest[rows], survey.strongest[rows])
            own_settings = own_settings | more
        for column, leaf in zip(*map(jax.tree.leaves, (arrays, own_arrays)), strict=True):
            column[rows] = leaf
        for name, column in settings.items():
            column[rows] = own_settings[name]
    return arrays, {name: np.array(column.tolist()) for name, column in settings.items()}, accepted


def _frame(
    spec: MethodSpec[Any], steps: Steps[Any], values: dict[str, Any], index: np.ndarray
) -> pd.DataFrame:
    """The columns of ``Result.to_dict``, in its order and with its types."""
    values |= {name: values[name].astype(float) for name in COLUMNS[1:6]}
    values |= {
        "method": spec.name,
        "n_instruments": values["n_instruments"].astype(int),
        "status": _WORDS[values["status"].astype(int)],
    }
    columns = {
        name: value.astype({"f": float, "i": int, "u": int}.get(value.dtype.kind, value.dtype), copy=False)
        if isinstance(value, np.ndarray)
        else value
        for name in row_names(steps.result, values)
        if (value := values.get(name)) is not None
    }
    return pd.DataFrame(columns, index)
