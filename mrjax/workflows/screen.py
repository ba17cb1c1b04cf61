"""Many traits: every exposure against every outcome, with each file read once."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError
from mrjax.files import StrPath, checksums, require_folder
from mrjax.gwas.blocks import existing
from mrjax.gwas.clump import required_panel
from mrjax.gwas.keys import as_text, id_keys
from mrjax.gwas.ld_scores import LdScores
from mrjax.gwas.ldsc import required_ld_scores
from mrjax.gwas.notes import with_notes
from mrjax.gwas.panel import Panel
from mrjax.methods import catalogue
from mrjax.parallel import side_by_side
from mrjax.workflows.checkpoints import Checkpoints, checkpoints, fingerprint
from mrjax.workflows.manifest import Entry, Manifest, Names, pairs_of, read_manifest
from mrjax.workflows.multivariable import MULTIVARIABLE
from mrjax.workflows.plan import Plan, require_references
from mrjax.workflows.screen_arrays import Arrays
from mrjax.workflows.screen_jobs import Jobs
from mrjax.workflows.screen_result import FILES, Screen
from mrjax.workflows.workers import Workers, completed, connected

Pairs = Mapping[str, tuple[Entry, Entry]]

# Each job learns its exposure's selection anew, which costs about as much as ten pairs.
_PAIRS_PER_JOB = 100


def screen(
    manifest: Manifest,
    ld_scores: StrPath | LdScores | None = None,
    panel: StrPath | None = None,
    *,
    exposures: Names = None,
    outcomes: Names = None,
    methods: str | Iterable[str] = catalogue.DEFAULT_METHODS,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    window_kb: float = 1000,
    hapmap3: StrPath | None = None,
    seed: int = 0,
    out: StrPath | None = None,
    executor: Workers = None,
) -> Screen:
    """Test every ordered pair of traits. Each pair's results are those of ``mr.analyse``.

    Parameters
    ----------
    manifest
        A file or table with the columns ``trait`` and ``path``, and perhaps ``role``, ``negative_control``,
        ``n``, ``prevalence`` and ``case_share``. Or a list of paths, or a dict from names to paths.
    ld_scores, panel, methods, options, window_kb, hapmap3, seed
        As for ``mr.analyse``.
    exposures, outcomes
        The names of the traits to test as each. By default, all whose ``role`` allows it.
    out
        A folder for the results and for finished work. Given again, it resumes the screen, and only
        what a changed file or option touches is done anew.
    executor
        A ``concurrent.futures`` executor, a Dask client or a Dask scheduler's address. By default, threads
        of this process. Workers must see ``out`` and the input files.
    """
    names = catalogue.method_names(methods)
    if MULTIVARIABLE in names:
        raise InputError(f"A screen tests one exposure at a time, so it cannot fit {MULTIVARIABLE}.")
    plan, listed = Plan.checked(names, options, window_kb, seed), read_manifest(manifest)
    wanted = pairs_of(listed, exposures, outcomes)
    used = set(itertools.chain(*wanted))
    entries = [entry for entry in listed if entry in used]
    if out is not None:
        require_folder(out, without="run.json")
        _refuse_to_overwrite(Path(out), [manifest, *(entry.path for entry in listed)])
    require_references(ld_scores, panel)
    reference, scores = required_panel(panel), required_ld_scores(ld_scores, hapmap3)

    with checkpoints(out) as done, connected(executor) as pool:
        with progress.task("Checking the files"):
            found = side_by_side(*(partial(_checksums_or_failure, entry.path) for entry in entries))
            sums = dict(zip(entries, found, strict=True))
            of_panel, of_scores = checksums(reference.files()), checksums(scores.files)
        sites_key = fingerprint(_digest(scores.variants), scores.m)
        keys = {entry: fingerprint(sites_key, entry.trait, entry.n, sums[entry]) for entry in entries}
        common = fingerprint(plan, plan.labels, list(of_panel.values()))
        pairs = {
            fingerprint(common, [(keys[entry], entry.prevalence, entry.case_share) for entry in pair]): pair
            for pair in wanted
        }
        for entry, own in sums.items():
            if isinstance(own, str) and keys[entry] not in done:
                done.add(pd.DataFrame({"key": [keys[entry]], "failure": own}))
        jobs = Jobs(Arrays(done.folder / "arrays"), sites_key, scores.m, plan)
        _Stages(done, pool, jobs, keys, common).finish(pairs, scores.variants, reference)
        results, traits = done.rows(pairs), done.rows(keys.values())

    read = {entry.trait: own for entry, own in sums.items() if isinstance(own, dict)}
    inputs = {"traits": read, "ld_scores": of_scores, "panel": of_panel}
    result = Screen.assembled(results, pairs, traits, keys, plan, inputs)
    result.review()
    if out is not None:
        result.save(out)
    return result


@dataclass(frozen=True)
class _Stages:
    """Does what the checkpoints lack: first the traits, then the panel, then the pairs."""

    done: Checkpoints
    pool: Executor
    jobs: Jobs
    keys: Mapping[Entry, str]
    common: str

    def finish(self, pairs: Pairs, sites: pd.DataFrame, panel: Panel) -> None:
        arrays = self.jobs.arrays
        if finished := sum(key in self.done for key in pairs):
            progress.tell(f"Reusing {finished:,} finished pairs of {len(pairs):,}")
        if any(key not in self.done for key in (*pairs, *self.keys.values())):
            arrays.put_sites(self.jobs.sites_key, sites)
            self._read([entry for entry, key in self.keys.items() if key not in self.done])
            if sound := self._without_bad_traits({key: pairs[key] for key in pairs if key not in self.done}):
                needed = dict.fromkeys(itertools.chain(*sound.values()))
                self._read([entry for entry in needed if self.keys[entry] not in arrays])
                self._fit(sound, panel)
        arrays.clear()

    def _read(self, entries: list[Entry]) -> None:
        reads = [partial(self.jobs.read_trait, self.keys[entry], entry) for entry in entries]
        self._run(f"Reading {len(reads):,} traits", reads, len(reads))

    def _without_bad_traits(self, pairs: Pairs) -> Pairs:
        """The pairs of two usable traits. The others are recorded as failed."""
        traits = self.done.rows(self.keys.values()).reindex(columns=["key", "failure"])
        failures, sound, rows = dict(traits.dropna().to_numpy()), {}, []
        for key, pair in pairs.items():
            if bad := [entry for entry in pair if self.keys[entry] in failures]:
                rows += self.jobs.failed(key, InputError(f"{bad[0].trait}: {failures[self.keys[bad[0]]]}"))
            else:
                sound[key] = pair
        if rows:
            self.done.add(pd.DataFrame(rows))
        return sound

    def _fit(self, pairs: Pairs, panel: Panel) -> None:
        exposures = list(dict.fromkeys(self.keys[exposure] for exposure, _ in pairs.values()))
        panel_key = fingerprint(self.common, exposures)
        with progress.task("Reading the LD panel"):
            list(completed(self.pool, [partial(self.jobs.read_panel, panel_key, panel, exposures)]))
        fits = []
        for exposure, own in itertools.groupby(pairs.items(), lambda item: item[1][0]):
            outcomes = ((key, (self.keys[outcome], outcome)) for key, (_, outcome) in own)
            while block := dict(itertools.islice(outcomes, _PAIRS_PER_JOB)):
                fits.append(partial(self.jobs.fit_pairs, panel_key, (self.keys[exposure], exposure), block))
        self._run(f"Fitting {len(pairs):,} pairs", fits, len(pairs))

    def _run(self, description: str, jobs: Sequence[Callable[[], pd.DataFrame]], total: int) -> None:
        if jobs:
            with progress.task(description, total) as advance:
                for rows in completed(self.pool, jobs):
                    self.done.add(rows)
                    advance(rows["key"].nunique())


def _checksums_or_failure(path: Path) -> dict[str, str] | str:
    """Of a GWAS and its metadata file, or why they cannot be opened."""
    try:
        return checksums(with_notes(existing(path)))
    except (InputError, OSError) as error:
        return str(error)


def _digest(sites: pd.DataFrame) -> str:
    columns = id_keys(as_text(sites["snp"])), *(sites[name] for name in ("chrom", "pos", "ld_score"))
    return hashlib.sha256(b"".join(np.asarray(column).tobytes() for column in columns)).hexdigest()


def _refuse_to_overwrite(out: Path, inputs: Iterable[object]) -> None:
    written = {(out / name).resolve() for name in FILES}
    for path in inputs:
        if isinstance(path, str | PathLike) and Path(path).resolve() in written:
            raise InputError(
                f"The results would replace {path}, which is an input. Choose another out folder."
            )
