"""The order of a screen's work, which does only what its checkpoints lack."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import pandas as pd

from mrjax import progress
from mrjax.errors import InputError
from mrjax.runtime.checkpoints import Checkpoints
from mrjax.runtime.executors import completed
from mrjax.runtime.fingerprints import fingerprint
from mrjax.workflows.pair.reading import sites_of
from mrjax.workflows.screen.jobs import Jobs, Stored
from mrjax.workflows.screen.manifest import Entry
from mrjax.workflows.screen.result import counted

Pairs = Mapping[str, tuple[Entry, Entry]]

# Each job learns its exposure's selection anew, which costs about as much as ten pairs.
_PAIRS_PER_JOB = 100


@dataclass(frozen=True)
class Stages:
    """First the exposures, then the outcomes at their candidates, then the panel, and then the pairs.

    ``failures`` says why traits could not be read. They are not kept, since a disk's fault may pass.
    """

    done: Checkpoints
    pool: Executor
    jobs: Jobs
    keys: Mapping[Entry, str]
    common: str
    failures: dict[str, str]

    def finish(self, pairs: Pairs, sites: pd.DataFrame | None) -> pd.DataFrame:
        """The rows of all pairs."""
        arrays = self.jobs.arrays
        if finished := sum(key in self.done for key in pairs):
            progress.tell(f"Reusing {counted(finished, 'finished pair')} of {len(pairs):,}")
        if finished < len(pairs):
            arrays.folder.mkdir(exist_ok=True)
            if sites is not None and self.jobs.sites_key:
                arrays.put_table(self.jobs.sites_key, sites)
            exposures = self._read_exposures(pairs)
            if self._to_fit(pairs):
                outcomes = self._read_outcomes(pairs, exposures)
                if waiting := self._to_fit(pairs):
                    self._fit(waiting, exposures, outcomes)
        arrays.clear()
        failed = [
            row
            for key, pair in pairs.items()
            if key not in self.done
            for row in self.jobs.failed(key, InputError(self._failure(pair)))
        ]
        return pd.concat([self.done.rows(key for key in pairs if key in self.done), pd.DataFrame(failed)])

    def _read_exposures(self, pairs: Pairs) -> dict[Entry, Stored]:
        """Those to fit, and those left by an interrupted screen, so that its look-ups still serve."""
        waiting, exposures = (
            self._stored(self._to_fit(pairs), 0, self.common),
            self._stored(pairs, 0, self.common),
        )
        self._read("exposure", waiting.values(), self.jobs.read_exposure)
        return {entry: trait for entry, trait in exposures.items() if trait.excerpt_key in self.jobs.arrays}

    def _read_outcomes(self, pairs: Pairs, exposures: Mapping[Entry, Stored]) -> dict[Entry, Stored]:
        arrays = self.jobs.arrays
        keys = [trait.excerpt_key for trait in exposures.values() if trait.key not in self.failures]
        wanted, wanted_key = sites_of(*(arrays.excerpt(key).variants for key in keys)), fingerprint(keys)
        arrays.put_table(wanted_key, wanted)
        outcomes = self._stored(self._to_fit(pairs), 1, wanted_key)
        if wanted.empty:  # With nothing to look up, a trait that was read as an exposure is ready.
            outcomes = {entry: exposures.get(entry, trait) for entry, trait in outcomes.items()}
        self._read("outcome", outcomes.values(), partial(self.jobs.read_outcome, wanted_key=wanted_key))
        return outcomes

    def _stored(self, pairs: Pairs, side: int, reading: str) -> dict[Entry, Stored]:
        """The traits on one side of the pairs. Their excerpts also depend on the key ``reading``."""
        entries = dict.fromkeys(pair[side] for pair in pairs.values())
        return {
            entry: Stored(entry, self.keys[entry], fingerprint(self.keys[entry], reading))
            for entry in entries
        }

    def _read(self, role: str, traits: Iterable[Stored], job: Callable[[Stored], pd.DataFrame]) -> None:
        arrays = self.jobs.arrays

        def is_ready(trait: Stored) -> bool:
            laid_out = not self.jobs.sites_key or trait.key in arrays
            return trait.key in self.done and trait.excerpt_key in arrays and laid_out

        if reads := [partial(job, trait) for trait in traits if not is_ready(trait)]:
            self._run(f"Reading {counted(len(reads), role)}", reads, len(reads))

    def _failure(self, pair: tuple[Entry, Entry]) -> str | None:
        bad = (entry for entry in pair if self.keys[entry] in self.failures)
        return next((f"{entry.trait}: {self.failures[self.keys[entry]]}" for entry in bad), None)

    def _to_fit(self, pairs: Pairs) -> Pairs:
        return {key: pair for key, pair in pairs.items() if key not in self.done and not self._failure(pair)}

    def _fit(self, pairs: Pairs, exposures: Mapping[Entry, Stored], outcomes: Mapping[Entry, Stored]) -> None:
        lists, others = (
            list(dict.fromkeys(traits[pair[side]] for pair in pairs.values()))
            for side, traits in enumerate((exposures, outcomes))
        )
        key = fingerprint([trait.excerpt_key for trait in (*lists, *others)])
        if self.jobs.panel:
            self._wait("Reading the LD panel", [partial(self.jobs.read_panel, key, lists)])
        if self.jobs.plan.proxy_r2:
            self._wait("Finding proxies", [partial(self.jobs.find_proxies, f"{key}-proxies", lists, others)])
            reads = [partial(self.jobs.read_proxies, outcome, f"{key}-proxies") for outcome in others]
            self._wait("Looking up the proxies", reads)
        fits = []
        for exposure, own in itertools.groupby(pairs.items(), lambda item: item[1][0]):
            waiting = ((pair_key, outcomes[outcome]) for pair_key, (_, outcome) in own)
            while block := dict(itertools.islice(waiting, _PAIRS_PER_JOB)):
                fits.append(partial(self.jobs.fit_pairs, key, exposures[exposure], block))
        self._run(f"Fitting {counted(len(pairs), 'pair')}", fits, len(pairs))

    def _wait(self, description: str, jobs: Sequence[Callable[[], None]]) -> None:
        with progress.task(description, len(jobs)) as advance:
            for _ in completed(self.pool, jobs):
                advance(1)

    def _run(self, description: str, jobs: Sequence[Callable[[], pd.DataFrame]], total: int) -> None:
        with progress.task(description, total) as advance:
            for rows in completed(self.pool, jobs):
                if "failure" in rows:
                    self.failures.update(zip(rows["key"], rows["failure"], strict=True))
                elif rows["key"].iloc[0] not in self.done:
                    self.done.add(rows)
                advance(rows["key"].nunique())
