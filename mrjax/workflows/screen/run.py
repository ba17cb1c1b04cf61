"""Many traits: every exposure against every outcome, with each file read once."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError
from mrjax.gwas.checks.audit import Accept
from mrjax.gwas.formats.notes import with_notes
from mrjax.gwas.io.blocks import existing
from mrjax.gwas.io.keys import as_text, id_keys
from mrjax.gwas.reference.clump import required_panel
from mrjax.gwas.reference.ld_scores import LdScores
from mrjax.gwas.reference.ldsc import required_ld_scores
from mrjax.methods import registry
from mrjax.runtime.checkpoints import Checkpoints, checkpoints
from mrjax.runtime.executors import Workers, completed, connected
from mrjax.runtime.files import StrPath, checksums
from mrjax.runtime.fingerprints import fingerprint
from mrjax.runtime.outputs import writing
from mrjax.runtime.threads import gather
from mrjax.workflows.pair.plan import Plan, require_references
from mrjax.workflows.screen.arrays import Arrays
from mrjax.workflows.screen.jobs import Jobs
from mrjax.workflows.screen.manifest import Entry, Manifest, Names, pairs_of, read_manifest
from mrjax.workflows.screen.result import FILES, Screen, counted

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
    methods: registry.Methods = registry.DEFAULT_METHODS,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    window_kb: float = 1000,
    hapmap3: StrPath | None = None,
    accept: Accept = None,
    seed: int = 0,
    out: StrPath | None = None,
    executor: Workers = None,
) -> Screen:
    """Test every ordered pair of traits. Each pair's results are those of ``mr.analyse``.

    Parameters
    ----------
    manifest
        A file or table with the columns ``trait`` and ``path``, and perhaps ``role``, ``negative_control``,
        ``n``, ``prevalence``, ``case_share``, ``effects_for`` and ``accept``. Or a list of paths, or a dict
        from names to paths.
    ld_scores, panel, methods, options, window_kb, hapmap3, accept, seed
        As for ``mr.analyse``.
    exposures, outcomes
        The names of the traits to test as each. By default, all whose ``role`` allows it.
    out
        A folder for the results and for finished work. Given again, it resumes the screen, and only
        what a changed file or option touches is done anew.
    executor
        A ``concurrent.futures`` executor, a Dask client or a Dask scheduler's address. By default, threads
        of this process. Workers must see ``out`` and the input files.

    Returns
    -------
    Screen
        A row per pair and method. A pair that could not be analysed keeps its rows, with a ``reason``.

    Raises
    ------
    InputError
        If the manifest, an option or a reference cannot be used, or no pair can be analysed.

    Examples
    --------
    >>> found = mr.screen("manifest.tsv", methods=["apss", "ivw"], out="screen")
    >>> found.matrix("beta")
    """
    chosen = registry.find_methods(methods)
    for name in (name for name, method in chosen.items() if method.spec.exposures == "several"):
        raise InputError(f"A screen tests one exposure at a time, so it cannot fit {name}.")
    plan, listed = Plan.checked(chosen, options, window_kb, seed), read_manifest(manifest)
    wanted = pairs_of(listed, exposures, outcomes)
    used = set(itertools.chain(*wanted))
    entries = [entry for entry in listed if entry in used]
    with writing(out, "screen", FILES, [manifest, hapmap3, *(entry.path for entry in listed)]):
        require_references(ld_scores, panel)
        reference, scores = required_panel(panel), required_ld_scores(ld_scores, hapmap3)

        with checkpoints(out) as done, connected(executor) as pool:
            with progress.task("Checking the files"):
                found = gather(*(partial(_checksums_or_failure, entry.path) for entry in entries))
                sums = dict(zip(entries, found, strict=True))
                of_panel, of_scores = checksums(reference.files()), checksums(scores.files)
            sites_key = fingerprint(_digest(scores.variants), scores.m)
            keys = {entry: _trait_key(entry, sites_key, sums[entry], of_panel) for entry in entries}
            common = fingerprint(plan, list(of_panel.values()))
            pairs = {
                fingerprint(
                    common, [(keys[entry], entry.prevalence, entry.case_share) for entry in pair]
                ): pair
                for pair in wanted
            }
            jobs = Jobs(Arrays(done.folder / "arrays"), sites_key, scores.m, plan, reference)
            failures = {keys[entry]: own for entry, own in sums.items() if isinstance(own, str)}
            results = _Stages(done, pool, jobs, keys, common, failures).finish(pairs, scores.variants)
            ledgers = done.rows(key for key in keys.values() if key in done)

        read = {entry.trait: own for entry, own in sums.items() if isinstance(own, dict)}
        inputs = {"traits": read, "ld_scores": of_scores, "panel": of_panel}
        result = Screen.assembled(results, pairs, ledgers, failures, keys, plan, inputs)
        result.review()
        if out is not None:
            result.save(out)
    return result


@dataclass(frozen=True)
class _Stages:
    """Does what the checkpoints lack: first the traits, then the panel, then the pairs.

    ``failures`` says why traits could not be read. They are not kept, since a disk's fault may pass.
    """

    done: Checkpoints
    pool: Executor
    jobs: Jobs
    keys: Mapping[Entry, str]
    common: str
    failures: dict[str, str]

    def finish(self, pairs: Pairs, sites: pd.DataFrame) -> pd.DataFrame:
        """The rows of all pairs."""
        arrays = self.jobs.arrays
        if finished := sum(key in self.done for key in pairs):
            progress.tell(f"Reusing {counted(finished, 'finished pair')} of {len(pairs):,}")
        if finished < len(pairs):
            arrays.put_sites(self.jobs.sites_key, sites)
            self._read(entry for entry, key in self.keys.items() if key not in self.done)
            needed = dict.fromkeys(itertools.chain(*self._to_fit(pairs).values()))
            self._read(entry for entry in needed if self.keys[entry] not in arrays)
            if waiting := self._to_fit(pairs):
                self._fit(waiting)
        arrays.clear()
        failed = [
            row
            for key, pair in pairs.items()
            if key not in self.done
            for row in self.jobs.failed(key, InputError(self._failure(pair)))
        ]
        return pd.concat([self.done.rows(key for key in pairs if key in self.done), pd.DataFrame(failed)])

    def _read(self, entries: Iterable[Entry]) -> None:
        reads = [
            partial(self.jobs.read_trait, self.keys[entry], entry)
            for entry in entries
            if self.keys[entry] not in self.failures
        ]
        if reads:
            self._run(f"Reading {counted(len(reads), 'trait')}", reads, len(reads))

    def _failure(self, pair: tuple[Entry, Entry]) -> str | None:
        bad = (entry for entry in pair if self.keys[entry] in self.failures)
        return next((f"{entry.trait}: {self.failures[self.keys[entry]]}" for entry in bad), None)

    def _to_fit(self, pairs: Pairs) -> Pairs:
        return {key: pair for key, pair in pairs.items() if key not in self.done and not self._failure(pair)}

    def _fit(self, pairs: Pairs) -> None:
        exposures = list(dict.fromkeys(self.keys[exposure] for exposure, _ in pairs.values()))
        panel_key = fingerprint(self.common, exposures)
        with progress.task("Reading the LD panel"):
            list(completed(self.pool, [partial(self.jobs.read_panel, panel_key, exposures)]))
        fits = []
        for exposure, own in itertools.groupby(pairs.items(), lambda item: item[1][0]):
            outcomes = ((key, (self.keys[outcome], outcome)) for key, (_, outcome) in own)
            while block := dict(itertools.islice(outcomes, _PAIRS_PER_JOB)):
                fits.append(partial(self.jobs.fit_pairs, panel_key, (self.keys[exposure], exposure), block))
        self._run(f"Fitting {counted(len(pairs), 'pair')}", fits, len(pairs))

    def _run(self, description: str, jobs: Sequence[Callable[[], pd.DataFrame]], total: int) -> None:
        with progress.task(description, total) as advance:
            for rows in completed(self.pool, jobs):
                if "failure" in rows:
                    self.failures.update(zip(rows["key"], rows["failure"], strict=True))
                else:
                    self.done.add(rows)
                advance(rows["key"].nunique())


def _trait_key(entry: Entry, sites_key: str, file_sums: object, panel_sums: Mapping[str, str]) -> str:
    """A fingerprint of all that a trait's arrays depend on. Only ``effects_for`` consults the panel."""
    alleles = entry.effects_for and [entry.effects_for, *panel_sums.values()]
    return fingerprint(sites_key, entry.trait, entry.n, entry.accept, alleles, file_sums)


def _checksums_or_failure(path: Path) -> dict[str, str] | str:
    """Of a GWAS and its metadata file, or why they cannot be opened."""
    try:
        return checksums(with_notes(existing(path)))
    except (InputError, OSError) as error:
        return str(error)


def _digest(sites: pd.DataFrame) -> str:
    columns = id_keys(as_text(sites["snp"])), *(sites[name] for name in ("chrom", "pos", "ld_score"))
    return hashlib.sha256(b"".join(np.asarray(column).tobytes() for column in columns)).hexdigest()
