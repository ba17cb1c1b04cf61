"""Simulation studies: scenarios by replicates by methods."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.frames import TEXT
from mrjax.kernels.base import by_device
from mrjax.methods.result import Unfitted
from mrjax.options import checked_seed, number, whole_number
from mrjax.runtime.batch import spans
from mrjax.runtime.checkpoints import checkpoints
from mrjax.runtime.devices import devices, threads
from mrjax.runtime.executors import Workers, completed, connected
from mrjax.runtime.files import StrPath
from mrjax.runtime.fingerprints import fingerprint
from mrjax.runtime.outputs import writing
from mrjax.simulate.base import DeviceScenario, Scenario
from mrjax.status import Status
from mrjax.workflows.study import blocks
from mrjax.workflows.study.designs import Methods, StudyDesign, checked_design, variants
from mrjax.workflows.study.result import FILES, Study
from mrjax.workflows.study.scenarios import Scenarios, named_scenarios

MAX_FITS = 20_000_000
# A job takes the largest of these numbers of replicates that keeps it to a few seconds.
_CHUNKS, _ELEMENTS_PER_JOB = (4096, 256, 16), 1 << 26
# An accelerator does so many times as much in that time, and short jobs would leave most of its lanes empty.
_ACCELERATION = 128
_USUAL_INSTRUMENTS = 192
# Fitting table by table costs about as much as a kernel of this width.
_WIDTH_OF_A_TABLE = 4096
_TRIES_FOR_DETAILS = 20
_MANY_UNFITTED = 0.1


class _Piece(NamedTuple):
    """Some replicates of one method in one scenario."""

    scenario: str
    method: str
    start: int
    stop: int
    key: str


def study(
    scenarios: Scenarios,
    methods: Methods | None = None,
    *,
    replicates: int = 1000,
    seed: int = 0,
    alpha: float = 0.05,
    details: bool | str | Iterable[str] = (),
    executor: Workers = None,
    out: StrPath | None = None,
    chunk: int | None = None,
) -> Study:
    """Simulate each scenario many times, fit each method, and measure its error rates, bias and coverage.

    Parameters
    ----------
    scenarios
        Models from ``mrjax.simulate.scenarios`` or ``mr.scenario``, dictionaries of a ``model`` and its
        numbers, or a table or its file, with a row for each. A dictionary with lists stands for every
        combination of them.
    methods
        Names, estimators or your own (see ``mr.method``), or a dictionary from labels to a ``method`` and its
        options. Each also takes ``threshold``, the p-value that selects its instruments, and a smaller number
        of ``replicates``. MR-APSS takes a ``background`` (``"estimated"``, ``"true"`` or an
        ``mr.Background``) and ``without`` (``"omega"``, ``"c"`` or ``"both"``). By default RAPS, IVW, Egger,
        dIVW and, given LD scores, MR-APSS.
    replicates, seed
        A replicate's data depend only on its number, the seed and the scenario's numbers.
    alpha
        The level of the tests. Intervals are always at 95%.
    details
        Names of the methods' numeric details, such as ``"q_pvalue"``, or True for all of them. Each becomes a
        column of the replicates, and its mean a column of the summary.
    executor
        A ``concurrent.futures`` executor, a Dask client or a scheduler's address. By default, threads.
    out
        A folder for the results. A study that was stopped resumes from it.
    chunk
        The replicates in one job, which changes no result. By default a few seconds' worth.

    Returns
    -------
    Study
        Every replicate's estimates, and their summary with Monte Carlo errors.

    Raises
    ------
    InputError
        Before any work, if a scenario, a method or an option is invalid, or the study is too large.

    References
    ----------
    Morris TP, White IR, Crowther MJ. Using simulation studies to evaluate statistical methods. Stat Med
    2019;38:2074–2102.

    Examples
    --------
    >>> found = mr.study({"model": "weak", "beta": [0, 0.4]}, ["ivw", "raps"], details=["tau2"])
    >>> found.plot("coverage")
    """
    named = named_scenarios(scenarios)
    settings = variants(methods, named.values())
    replicates, seed = whole_number("replicates", replicates, 1), checked_seed(seed)
    alpha, chunk = (
        number("alpha", alpha, below=1),
        chunk if chunk is None else whole_number("chunk", chunk, 1),
    )
    if len(named) * len(settings) * replicates > MAX_FITS:
        raise InputError(f"Scenarios times methods times replicates may be at most {MAX_FITS:,}.")
    designs, counts = {}, {}
    for (name, scenario), (label, variant) in itertools.product(named.items(), settings.items()):
        try:
            designs[name, label], counts[name, label] = checked_design(variant, scenario, replicates)
        except InputError as error:
            raise InputError(f"{label} in the scenario {name}: {error}") from None
    first = next(iter(named))
    wanted = _checked_details(details, named[first], seed, [designs[first, label] for label in settings])
    columns, pieces = [*blocks.NUMBERS, *wanted], []
    for (name, label), design in designs.items():
        key = fingerprint("study", seed, dataclasses.replace(named[name], name=None), design, wanted)
        parts = _split(counts[name, label], design, named[name], chunk, _is_in_process(executor))
        pieces += [_Piece(name, label, start, stop, f"{key}:{start}:{stop}") for start, stop in parts]

    with writing(out, "study", FILES):
        found = _simulate(pieces, partial(_jobs, named, designs, seed, wanted), columns, executor, out)
        result = Study(_rows(pieces, found, named, columns), named, designs, seed, alpha, wanted)
        if out is not None:
            result.save(out)
    _warn_of_unfitted(result.summary)
    return result


def _simulate(
    pieces: list[_Piece],
    jobs: Callable[[list[_Piece]], Iterable[Callable[[], pd.DataFrame]]],
    columns: list[str],
    executor: Workers,
    out: StrPath | None,
) -> dict[str, np.ndarray]:
    """Each piece's numbers by its key, from the checkpoints or else from its job."""
    found: dict[str, np.ndarray] = {}
    min_threads = threads() if executor is None and len(devices()) > 1 else 1
    with nullcontext() if out is None else checkpoints(out) as done, connected(executor, min_threads) as pool:
        if done is not None and (stored := [piece.key for piece in pieces if piece.key in done]):
            found |= _by_key(done.rows(stored), columns)
        missing = list({piece.key: piece for piece in pieces if piece.key not in found}.values())
        total = sum(piece.stop - piece.start for piece in missing)
        with progress.task(f"Simulating {total:,} fits", total) as advance:
            for rows in completed(pool, jobs(missing)):
                if done is not None:
                    done.add(rows.astype({"key": TEXT}))
                found |= _by_key(rows, columns)
                advance(len(rows))
    return found


def _checked_details(
    asked: bool | str | Iterable[str], scenario: Scenario, seed: int, designs: list[StudyDesign]
) -> tuple[str, ...]:
    """The names of the details to report."""
    if not asked:
        return ()
    names = (name for design in designs for name in _numeric_details(design, scenario, seed))
    known = [name for name in dict.fromkeys(names) if name not in blocks.NUMBERS]
    wanted = known if asked is True else [asked] if isinstance(asked, str) else list(dict.fromkeys(asked))
    for name in wanted:
        if name not in known:
            raise InputError(f"No method has the detail {name!r}. They have: {', '.join(known) or 'none'}.")
    return tuple(wanted)


def _numeric_details(design: StudyDesign, scenario: Scenario, seed: int) -> list[str]:
    """A built-in method's result class lists them. A user's method shows them in its first fit."""
    if (steps := design.steps()) and dataclasses.is_dataclass(steps.result):
        return [item.name for item in dataclasses.fields(steps.result) if item.type in (bool, int, float)]
    fits = (blocks.fit_replicate(scenario, seed, design, number) for number in range(_TRIES_FOR_DETAILS))
    row = next((fit.to_dict() for fit in fits if not isinstance(fit, Unfitted)), {})
    return [name for name, value in row.items() if isinstance(value, Real)]


def _is_in_process(executor: Workers) -> bool:
    """Whether the jobs run on this process's devices. Otherwise it leaves them alone, for the workers."""
    return executor is None or isinstance(executor, ThreadPoolExecutor)


def _split(
    count: int, design: StudyDesign, scenario: Scenario, chunk: int | None, in_process: bool
) -> list[tuple[int, int]]:
    """Where the replicates of each job start and stop."""
    if chunk is None and in_process:
        length = _chunk(design, scenario, by_device(cpu=1, accelerator=_ACCELERATION))
        return [(span.start, span.stop) for span in spans(count, length)]
    step = chunk or _chunk(design, scenario, 1)
    return [(start, min(start + step, count)) for start in range(0, count, step)]


def _chunk(design: StudyDesign, scenario: Scenario, speed: int) -> int:
    if not isinstance(scenario, DeviceScenario):
        return _CHUNKS[-1]
    steps, rows = design.steps(), scenario.n_variants if design.rule.threshold == 1 else _USUAL_INSTRUMENTS
    if steps and not steps.needs_table:
        width = steps.width * steps.passes
    else:
        width, speed = _WIDTH_OF_A_TABLE, 1
    elements = max(4 * scenario.n_variants, width * rows) // speed
    return next((chunk for chunk in _CHUNKS if chunk * elements <= _ELEMENTS_PER_JOB), _CHUNKS[-1])


def _jobs(
    scenarios: Mapping[str, Scenario],
    designs: Mapping[tuple[str, str], StudyDesign],
    seed: int,
    details: tuple[str, ...],
    pieces: list[_Piece],
) -> Iterator[partial[pd.DataFrame]]:
    """Methods that want the same replicates share a job, and so the work of drawing them."""
    alike = defaultdict(list)
    for piece in pieces:
        alike[piece.scenario, piece.start, piece.stop].append(piece)
    for index, ((name, start, stop), own) in enumerate(alike.items()):
        # Jobs begin with different methods, so that threads compile side by side.
        turned = own[index % len(own) :] + own[: index % len(own)]
        wanted = {piece.key: designs[name, piece.method] for piece in turned}
        yield partial(blocks.run, scenarios[name], seed, wanted, details, range(start, stop))


def _by_key(rows: pd.DataFrame, columns: list[str]) -> dict[str, np.ndarray]:
    numbers = rows[columns].to_numpy()
    return {key: numbers[places] for key, places in rows.groupby("key", observed=True).indices.items()}


def _rows(
    pieces: list[_Piece],
    found: Mapping[str, np.ndarray],
    scenarios: Mapping[str, Scenario],
    columns: list[str],
) -> pd.DataFrame:
    rows = pd.DataFrame(np.concatenate([found[piece.key] for piece in pieces]), columns=columns)
    table = pd.DataFrame(pieces)
    source = np.repeat(table.index, table["stop"] - table["start"])
    labels = {
        name: pd.Categorical(table[name], table[name].unique()).take(source)
        for name in ("scenario", "method")
    }
    labels["replicate"] = np.concatenate([np.arange(piece.start, piece.stop) for piece in pieces])
    labels["true_beta"] = np.array([scenarios[piece.scenario].beta for piece in pieces])[source]
    status = rows["status"].astype(int).map({int(status): status.word for status in Status})
    rows = rows.assign(n_instruments=rows["n_instruments"].astype(int), status=status)
    return pd.concat([pd.DataFrame(labels), rows], axis="columns")


def _warn_of_unfitted(summary: pd.DataFrame) -> None:
    many = summary[summary["unfitted"] > _MANY_UNFITTED]
    if len(many):
        worst = many.loc[many["unfitted"].idxmax()]
        warn(
            f"study: {worst['method']} gave no estimate in {worst['unfitted']:.0%} of the replicates of "
            f"{worst['scenario']}. The share is over {_MANY_UNFITTED:.0%} in {len(many)} of the summary's "
            f"{len(summary)} rows. Such a replicate neither rejects nor covers, and its status says why."
        )
