"""A screen of gene regions: each exposure's region against every outcome, with each file read once."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError
from mrjax.gwas.io.genotypes import OnDisk
from mrjax.gwas.read.reader import Gwas
from mrjax.gwas.read.regions import Footprint, VariantIndex, some_rows
from mrjax.gwas.reference.panel import Extract
from mrjax.runtime.checkpoints import Checkpoints
from mrjax.runtime.executors import completed
from mrjax.runtime.files import checksums
from mrjax.runtime.fingerprints import fingerprint
from mrjax.runtime.memory import release_memory
from mrjax.workflows.region.fitting import METHODS
from mrjax.workflows.screen.manifest import EVERY_GENE, MAX_PAIRS, Entry
from mrjax.workflows.screen.regions.jobs import PairKey, Read, RegionJobs
from mrjax.workflows.screen.result import Screen, counted

T = TypeVar("T")
FileSums = Mapping[Path, dict[str, str] | str]

_REGIONS_PER_JOB, _VARIANTS_PER_JOB, _FILES_PER_JOB = 50, 200_000, 20
# Outcomes are read and fitted a few at a time, so that at most about this many of their rows are held.
_OUTCOME_ROWS = 3_000_000


def screen_regions(
    exposures: list[Entry],
    outcomes: list[Entry],
    sums: FileSums,
    jobs: RegionJobs,
    done: Checkpoints,
    pool: Executor,
) -> Screen:
    """Do what the checkpoints lack. ``sums`` has each file's checksums, or why it cannot be opened."""
    of_panel = checksums(jobs.panel.files())
    common = fingerprint(jobs.settings, jobs.palindromes, list(of_panel.values()))
    work = _Work(jobs, done, pool, sums, common)
    # A stacked file's genes are not known until it is read.
    stacked = {entry: work.read_exposures([entry]) for entry in exposures if entry.region == EVERY_GENE}
    exposures = [
        own
        for entry in exposures
        for own in ([read.entry for read in stacked[entry]] if entry in stacked else [entry])
    ]
    for name, count in Counter(entry.trait for entry in dict.fromkeys([*exposures, *outcomes])).items():
        if count > 1:
            raise InputError(f"The manifest and its stacked files have {count} traits named {name!r}.")
    if len(exposures) * len(outcomes) > MAX_PAIRS:
        raise InputError(f"A screen takes at most {MAX_PAIRS:,} pairs: split it.")

    keys = {entry: work.key(entry) for entry in (*exposures, *outcomes)}
    pairs = {_digest(keys[x], keys[y]): (x, y) for x in exposures for y in outcomes if x != y}
    waiting = {key: pair for key, pair in pairs.items() if key not in done}
    if finished := len(pairs) - len(waiting):
        progress.tell(f"Reusing {counted(finished, 'finished pair')} of {len(pairs):,}")
    work.finish(waiting, list(itertools.chain(*stacked.values())))

    failed = [
        row | {"key": key, "region": pair[0].region}
        for key, pair in waiting.items()
        if key not in done
        for row in jobs.failed(InputError(work.why_failed(pair)))
    ]
    fits = pd.concat([done.rows(key for key in pairs if key in done), pd.DataFrame(failed)])
    ledgers = done.rows(key for key in keys.values() if key in done)
    read = {entry.trait: own for entry in keys if isinstance(own := sums[entry.path], dict)}
    inputs = {"traits": read, "ld_scores": {}, "panel": of_panel}
    failures = {keys[entry]: failure for entry, failure in work.failures.items() if entry in keys}
    return Screen.assembled(fits, pairs, ledgers, failures, keys, _record(jobs), 0, inputs)


@dataclass
class _Work:
    """``failures`` says why traits could not be read. They are not stored, since a disk's fault may pass."""

    jobs: RegionJobs
    done: Checkpoints
    pool: Executor
    sums: FileSums
    common: str
    failures: dict[Entry, str] = field(default_factory=dict)

    def key(self, entry: Entry) -> str:
        """A digest of all that a trait's part in the results depends on."""
        own = self.sums[entry.path]
        facts = replace(entry, path=Path(), role="", negative_control=False)
        return _digest(self.common, facts, own if isinstance(own, str) else list(own.values()))

    def why_failed(self, pair: tuple[Entry, Entry]) -> str:
        return next(f"{entry.trait}: {self.failures[entry]}" for entry in pair if entry in self.failures)

    def read_exposures(self, entries: Iterable[Entry]) -> list[Read]:
        unread, files = [], defaultdict(list)
        for entry in entries:
            if isinstance(failure := self.sums[entry.path], str):
                unread.append(Read(entry, failure))
            else:
                files[entry.path, entry.n, entry.reading].append(entry)
        reads = [
            partial(self.jobs.read_exposures, block) for block in _blocks(files.values(), _FILES_PER_JOB)
        ]
        found: list[Read] = []
        if reads:
            with progress.task(
                f"Reading the regions of {counted(len(files), 'file')}", len(reads)
            ) as advance:
                for block in completed(self.pool, reads):
                    found += block
                    advance(1)
        return found + unread

    def finish(self, pairs: Mapping[str, tuple[Entry, Entry]], at_hand: list[Read]) -> None:
        """Fit and store the pairs whose files can be read. Some exposures are ``at_hand`` already."""
        needed = dict.fromkeys(exposure for exposure, _ in pairs.values())
        reads, known = [read for read in at_hand if read.entry in needed], {read.entry for read in at_hand}
        exposures = self._recorded(
            reads + self.read_exposures(entry for entry in needed if entry not in known)
        )
        if not exposures:
            return
        # Neighbours in the genome share a job, and so the rows of the panel and of the outcomes.
        exposures.sort(key=lambda read: (_footprint(read).regions, read.entry.trait))
        footprint, keys = (
            Footprint.union(map(_footprint, exposures)),
            {pair: key for key, pair in pairs.items()},
        )
        outcomes = dict.fromkeys(outcome for _, outcome in pairs.values())
        for entries in _blocks(outcomes, max(_OUTCOME_ROWS // len(footprint.ids), 1)):
            fits = list(self._fit_jobs(exposures, self._read_outcomes(entries, footprint), keys))
            release_memory(len(footprint.ids))
            total = sum(len(own) for job in fits for _, own in job.args[0])
            with progress.task(f"Fitting {counted(total, 'pair')}", total) as advance:
                for rows in completed(self.pool, fits):
                    self.done.add(rows)
                    advance(rows["key"].nunique())

    def _read_outcomes(self, entries: list[Entry], footprint: Footprint) -> list[Read]:
        unread = [Read(entry, own) for entry in entries if isinstance(own := self.sums[entry.path], str)]
        readable = (entry for entry in entries if not isinstance(self.sums[entry.path], str))
        with progress.task(f"Reading {counted(len(entries), 'outcome')}"):
            reads = completed(
                self.pool, [partial(self.jobs.read_outcome, own, footprint) for own in readable]
            )
            return self._recorded([*reads, *unread])

    def _fit_jobs(
        self, exposures: list[Read], outcomes: list[Read], keys: Mapping[tuple[Entry, Entry], str]
    ) -> Iterator[partial[pd.DataFrame]]:
        if not outcomes:
            return
        # The panel's list of variants is read once for all jobs, and each reads its own genotypes.
        tables = (_study(read).variants[["snp", "chrom", "pos"]] for read in (*outcomes, *exposures))
        panel = self.jobs.panel.locate(pd.concat(tables, ignore_index=True))
        release_memory(len(panel.sites))
        in_panel = VariantIndex(panel.sites)
        indexes = [VariantIndex(_study(read).variants) for read in outcomes]
        typical = sum(len(_footprint(read).ids) for read in exposures) // len(exposures)
        for block in _blocks(exposures, min(_REGIONS_PER_JOB, _VARIANTS_PER_JOB // typical + 1)):
            own = [
                (
                    x,
                    [
                        PairKey(key, place)
                        for place, y in enumerate(outcomes)
                        if (key := keys.get((x.entry, y.entry)))
                    ],
                )
                for x in block
            ]
            if own := [(exposure, pairs) for exposure, pairs in own if pairs]:
                footprint = Footprint.union(_footprint(exposure) for exposure, _ in own)
                shared = [index.matching(footprint) for index in indexes]
                cut = [
                    read._replace(study=some_rows(_study(read), rows))
                    for read, rows in zip(outcomes, shared, strict=True)
                ]
                # An outcome may lend the exposure its rsIDs, by which the panel then knows them.
                lent = (index.ids[rows] for index, rows in zip(indexes, shared, strict=True))
                near = in_panel.matching(footprint._replace(ids=np.concatenate([footprint.ids, *lent])))
                stored = panel.genotypes
                genotypes = stored.only(near) if isinstance(stored, OnDisk) else stored[near]
                yield partial(self.jobs.fit, own, cut, Extract(panel.sites.take(near), genotypes))

    def _recorded(self, reads: list[Read]) -> list[Read]:
        """The studies that could be read. Their ledgers are stored, and the others' failures noted."""
        self.failures |= {read.entry: read.study for read in reads if isinstance(read.study, str)}
        reads = [read for read in reads if isinstance(read.study, Gwas)]
        rows = [
            (key, *row, _study(read).describe())
            for read in reads
            if (key := self.key(read.entry)) not in self.done
            for row in _study(read).ledger.to_rows()
        ]
        if rows:
            self.done.add(
                pd.DataFrame(rows, columns=["key", "step", "action", "reason", "variants", "layout"])
            )
        return reads


def _record(jobs: RegionJobs) -> dict[str, Any]:
    """What was asked for, in the form of ``Plan.to_dict``."""
    rule = {"threshold": jobs.settings.threshold, "r2": jobs.settings.r2}
    specs = {name: METHODS[name].spec for name in jobs.settings.methods}
    return {
        "methods": dict.fromkeys(specs, rule),
        "rows": {
            name: {"label": spec.label, "citation": spec.citation, "rule": rule}
            for name, spec in specs.items()
        },
        "palindromes": jobs.palindromes,
        "as_given": False,
        "cis": rule | jobs.settings.priors._asdict(),
    }


def _study(read: Read) -> Gwas:
    assert isinstance(read.study, Gwas)
    return read.study


def _footprint(read: Read) -> Footprint:
    assert read.footprint
    return read.footprint


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _blocks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while block := list(itertools.islice(remaining, size)):
        yield block
