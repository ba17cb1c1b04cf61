"""What a screen's workers do: read one trait, read the panel, find proxies, or fit one exposure's pairs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from mrjax.errors import InputError, keeping_warnings
from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.harmonise.scales import Scales
from mrjax.gwas.read.snp_list import SnpList
from mrjax.gwas.reference.ldsc import Ldsc
from mrjax.gwas.reference.panel import Panel
from mrjax.methods.batch import Prepared, solve_many
from mrjax.methods.result import Unfitted
from mrjax.workflows.pair.analysis import results_table
from mrjax.workflows.pair.fitting import as_reported, prepare_fit
from mrjax.workflows.pair.inputs import PairBuilder, variants_for_panel
from mrjax.workflows.pair.instruments.proxies import (
    ProxyTable,
    lost_instruments,
    proxies_used,
    require_instruments,
)
from mrjax.workflows.pair.plan import Plan
from mrjax.workflows.pair.reading import LoadedStudy, Reader, ReferenceSites
from mrjax.workflows.screen.arrays import Arrays
from mrjax.workflows.screen.manifest import Entry
from mrjax.workflows.screen.result import packed_tables


class Stored(NamedTuple):
    """A trait in one role: the keys of its arrays along the genome, and of its excerpt."""

    entry: Entry
    key: str
    excerpt_key: str

    @property
    def proxies_key(self) -> str:
        """Of an outcome's rows at the proxies."""
        return f"{self.excerpt_key}-proxies"


class _PreparedPair(NamedTuple):
    """What outlasts a pair's genome-long arrays, which a job must not hold for all its outcomes at once."""

    fits: dict[str, Prepared]
    regression: Ldsc | None
    scales: Scales
    warnings: list[str]
    tables: dict[str, bytes]


@dataclass(frozen=True)
class Jobs:
    """What all jobs share. Keys name arrays and checkpoints, and each job's rows carry theirs.

    Without a ``sites_key``, studies are not laid along the genome, and only their excerpts are read.
    """

    arrays: Arrays
    sites_key: str | None
    m: float | None
    plan: Plan
    panel: Panel | None

    def read_exposure(self, trait: Stored) -> pd.DataFrame:
        """Store an exposure's candidates and arrays. Returns its ledger and layout, or its failure."""

        def read(reader: Reader) -> LoadedStudy:
            if genome := self._genome():
                return reader.along(genome, self.plan.hit_threshold)
            threshold = None if self.plan.as_given else self.plan.hit_threshold
            return LoadedStudy(None, reader.hits(threshold) if threshold else reader.whole_list())

        return self._store(trait, read)

    def read_outcome(self, trait: Stored, wanted_key: str) -> pd.DataFrame:
        """The same for an outcome, at all the exposures' candidates."""

        def read(reader: Reader) -> LoadedStudy:
            wanted, genome = self.arrays.table(wanted_key), self._genome()
            if genome and trait.key not in self.arrays:
                return reader.along(genome, wanted=wanted)
            laid = self.arrays.trait(trait.key) if genome else None
            return LoadedStudy(laid, reader.at(wanted, laid))

        return self._store(trait, read)

    def read_panel(self, key: str, exposures: Sequence[Stored]) -> None:
        """Store the genotypes that any of these exposures needs."""
        assert self.panel
        tables = (
            variants_for_panel(self._study(exposure), self.plan, self._sites()) for exposure in exposures
        )
        wanted = functools.reduce(lambda some, more: pd.concat([some, more]).drop_duplicates("snp"), tables)
        self.arrays.put_panel(key, self.panel.extract(wanted))

    def find_proxies(self, key: str, exposures: Sequence[Stored], outcomes: Sequence[Stored]) -> None:
        """Store the proxies of the instruments that any of the outcomes lacks."""
        assert self.panel
        lists = pd.concat([self.arrays.excerpt(exposure.excerpt_key).variants for exposure in exposures])
        present = [
            lists["snp"].isin(self.arrays.excerpt(outcome.excerpt_key).variants["snp"])
            for outcome in outcomes
        ]
        missing = lists[~functools.reduce(lambda some, more: some & more.to_numpy(), present)]
        self.arrays.put_table(key, ProxyTable.of(missing, self.panel, self.plan).links)

    def read_proxies(self, outcome: Stored, key: str) -> None:
        """Store an outcome's rows at the proxies of the instruments that it lacks."""
        table, own = ProxyTable(self.arrays.table(key), self.plan), self.arrays.excerpt(outcome.excerpt_key)
        missing = table.links["snp"][~table.links["snp"].isin(own.variants["snp"])]
        self.arrays.put_excerpt(outcome.proxies_key, table.look_up(missing, self._reader(outcome.entry), own))

    def fit_pairs(self, shared_key: str, exposure: Stored, outcomes: Mapping[str, Stored]) -> pd.DataFrame:
        """The results of one exposure on the ``outcomes``, by their pairs' keys."""
        try:
            with keeping_warnings() as of_exposure:
                panel = self.arrays.panel(shared_key) if self.panel else None
                builder = PairBuilder(self._study(exposure), self.plan, panel, self._sites(), self.m)
                learned = builder.learn()
        except InputError as error:
            return pd.DataFrame([row for key in outcomes for row in self.failed(key, error)])

        proxies = (
            ProxyTable(self.arrays.table(f"{shared_key}-proxies"), self.plan) if self.plan.proxy_r2 else None
        )
        prepared, frames = {}, []
        for key, outcome in outcomes.items():
            try:
                prepared[key] = self._prepare(builder, learned, proxies, exposure.entry, outcome)
            except InputError as error:
                frames.append(pd.DataFrame(self.failed(key, error)))
        solved = iter(solve_many([item for pair in prepared.values() for item in pair.fits.values()]))
        for key, (fits, regression, scales, warnings, tables) in prepared.items():
            results = {
                label: as_reported(label, self.plan.fits[label], next(solved), regression, scales)
                for label in fits
            }
            more = {"key": key, **_of_background(regression)}
            more["warning"] = " ".join(dict.fromkeys(of_exposure + warnings)) or None
            more |= {name: [content] + [None] * (len(fits) - 1) for name, content in tables.items()}
            frames.append(results_table(results, scales, more))
        return pd.concat(frames)

    def failed(self, key: str, error: InputError) -> list[dict[str, Any]]:
        """The rows of a pair that could not be fitted."""
        row = Unfitted.because(error, "", None).to_dict() | {"key": key}
        return [row | {"method": label} for label in self.plan.fits]

    def _prepare(
        self,
        builder: PairBuilder,
        learned: Mapping[str, Any],
        proxies: ProxyTable | None,
        exposure: Entry,
        outcome: Stored,
    ) -> _PreparedPair:
        entry, tables = outcome.entry, {}
        add_proxies = None
        if proxies:
            add_proxies = functools.partial(proxies.add_to, outcome=self.arrays.excerpt(outcome.proxies_key))
        with keeping_warnings() as warnings:
            inputs = builder.build(
                self._study(outcome),
                Audit(exposure.accept + entry.accept),
                (exposure.prevalence, entry.prevalence),
                (exposure.case_share, entry.case_share),
                add_proxies,
                always_regress=True,
            )
            fits = {
                label: prepare_fit(
                    self.plan.fits[label], instruments, inputs.pair, inputs.regression, lambda: learned
                )
                for label, instruments in inputs.selected.items()
            }
        if self.plan.as_given:
            studies = builder.exposure.excerpt, inputs.outcome.excerpt
            instruments, lost = (
                next(iter(inputs.selected.values())).table,
                lost_instruments(*studies, inputs.candidates),
            )
            tables = packed_tables(
                instruments=instruments, proxies=proxies_used(inputs.candidates), lost=lost
            )
            try:
                require_instruments(*studies, inputs.candidates)
            except InputError as error:
                fits = {label: Unfitted.because(error, label, instruments) for label in fits}
        return _PreparedPair(fits, inputs.regression, inputs.scales, warnings, tables)

    def _store(self, trait: Stored, read: Callable[[Reader], LoadedStudy]) -> pd.DataFrame:
        entry = trait.entry
        self.arrays.require_shared()
        try:
            study = read(self._reader(entry))
        # Whatever one file does to the reader must not stop the other traits.
        except Exception as error:
            if not entry.path.exists():
                raise InputError(f"A worker cannot see {entry.path}. All workers must share it.") from None
            return pd.DataFrame(
                {"key": [trait.key], "failure": str(error) if isinstance(error, InputError) else repr(error)}
            )
        ledger = study.excerpt.study.ledger
        if study.trait and study.trait.study.ledger.steps:  # One that came from the arrays has no ledger.
            self.arrays.put_trait(trait.key, study.trait)
            ledger = study.trait.study.ledger
        self.arrays.put_excerpt(trait.excerpt_key, study.excerpt)
        return ledger.to_frame().assign(key=trait.key, layout=study.excerpt.layout)

    def _reader(self, entry: Entry) -> Reader:
        return Reader(entry.path, entry.options, entry.accept, entry.effects_for, self.panel)

    def _study(self, trait: Stored) -> LoadedStudy:
        excerpt = self.arrays.excerpt(trait.excerpt_key)
        return LoadedStudy(self.arrays.trait(trait.key) if self.arrays.has(trait.key) else None, excerpt)

    def _sites(self) -> pd.DataFrame | None:
        return self.arrays.table(self.sites_key) if self.sites_key else None

    def _genome(self) -> ReferenceSites | None:
        if not self.sites_key:
            return None
        sites = self.arrays.table(self.sites_key)
        return ReferenceSites(
            sites, _snp_list(self.arrays, self.sites_key), self.m, bool(self.plan.fits_on_genome)
        )


@functools.lru_cache(maxsize=1)
def _snp_list(arrays: Arrays, key: str) -> SnpList:
    """Prepared once in each worker, for all the files that it reads. It may outlive the arrays."""
    return SnpList(arrays.table(key, mapped=False))


def _of_background(regression: Ldsc | None) -> dict[str, Any]:
    if not regression:
        return {}
    return {
        "r_g": regression.r_g,
        "r_g_se": regression.r_g_se,
        "c12": regression.intercepts[0, 1],
        "c12_se": regression.intercepts_se[0, 1],
        "h2_exposure": regression.h2[0],
        "h2_outcome": regression.h2[1],
    }
