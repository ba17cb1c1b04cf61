"""What the workers of a screen of regions do: read some exposures or one outcome, or fit some pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mrjax.errors import InputError, keeping_warnings
from mrjax.gwas.checks.audit import accepted_checks
from mrjax.gwas.options import TraitNotChosen
from mrjax.gwas.read.reader import Gwas, read_listed
from mrjax.gwas.read.regions import Footprint, Region, VariantIndex, read_matching, some_rows
from mrjax.gwas.read.stacked import Stack
from mrjax.gwas.reference.panel import Extract, Panel
from mrjax.methods.result import Unfitted
from mrjax.runtime.threads import single_threaded_blas
from mrjax.workflows.region.cis import read_exposure
from mrjax.workflows.region.fitting import CisSettings, fit_region
from mrjax.workflows.region.preparing import prepare_region
from mrjax.workflows.region.result import credible_set_columns
from mrjax.workflows.screen.manifest import EVERY_GENE, Entry
from mrjax.workflows.screen.result import packed_tables


class Read(NamedTuple):
    """A trait's variants, or why they could not be read, with what the reader warned of."""

    entry: Entry
    study: Gwas | str
    footprint: Footprint | None = None
    warnings: tuple[str, ...] = ()


class PairKey(NamedTuple):
    """The key of a pair's results, and its place among a job's outcomes."""

    key: str
    outcome: int


@dataclass(frozen=True)
class RegionJobs:
    """What all jobs share."""

    panel: Panel
    settings: CisSettings
    palindromes: str

    def read_exposures(self, files: Sequence[Sequence[Entry]]) -> list[Read]:
        """The regions of some files, each of which is read once for all the entries that name it."""
        return [read for entries in files for read in self._read_file(entries)]

    def read_outcome(self, entry: Entry, footprint: Footprint) -> Read:
        try:
            with keeping_warnings() as warnings:
                return Read(
                    entry, read_matching(entry.path, footprint, **entry.options), None, tuple(warnings)
                )
        except Exception as error:
            return _unread(entry, error)

    def fit(
        self, exposures: Sequence[tuple[Read, list[PairKey]]], outcomes: Sequence[Read], located: Extract
    ) -> pd.DataFrame:
        """The rows of some exposures' pairs. The outcomes and the panel are cut to about their regions."""
        panel = Extract(located.sites, located.genotypes[np.arange(len(located.sites))])
        in_panel = VariantIndex(panel.sites)
        indexes = [VariantIndex(read.study.variants) for read in outcomes if isinstance(read.study, Gwas)]
        rows: list[dict[str, Any]] = []
        with single_threaded_blas():
            for exposure, pairs in exposures:
                assert exposure.footprint
                for key, place in pairs:
                    outcome = outcomes[place]
                    assert isinstance(outcome.study, Gwas)
                    try:
                        if not len(shared := indexes[place].matching(exposure.footprint)):
                            raise InputError(f"{outcome.entry.trait} has no variant of this region.")
                        study = some_rows(outcome.study, shared)
                        # The outcome may lend the exposure its rsIDs, by which the panel then knows them.
                        both = exposure.footprint._replace(
                            ids=np.union1d(exposure.footprint.ids, indexes[place].ids[shared])
                        )
                        near = in_panel.matching(both)
                        extract = Extract(panel.sites.take(near), panel.genotypes[near])
                        found = self._fit_pair(exposure, outcome._replace(study=study), extract)
                    except InputError as error:
                        found = self.failed(error)
                    rows += [row | {"key": key, "region": exposure.entry.region} for row in found]
        return pd.DataFrame(rows)

    def failed(self, error: InputError) -> list[dict[str, Any]]:
        """The rows of a pair that could not be fitted."""
        row = Unfitted.because(error, "", None).to_dict()
        return [row | {"method": name} for name in self.settings.methods]

    def _fit_pair(self, exposure: Read, outcome: Read, panel: Extract) -> list[dict[str, Any]]:
        x, y = exposure.entry, outcome.entry
        assert isinstance(exposure.study, Gwas) and isinstance(outcome.study, Gwas)
        with keeping_warnings() as warnings:
            prepared = prepare_region(
                exposure.study,
                outcome.study,
                panel,
                accepted_checks(x.accept + y.accept),
                self.palindromes,
                (x.prevalence, y.prevalence),
                (x.case_share, y.case_share),
            )
            fit = fit_region(prepared.data, self.settings)
        more = fit.summary() | {"reason": fit.reason or None}
        more["warning"] = " ".join(dict.fromkeys([*exposure.warnings, *outcome.warnings, *warnings])) or None
        rows = [result.to_dict() for result in fit.results.values()]
        rows = [more | row | prepared.scales.of_row(row) for row in rows]
        rows[0] |= packed_tables(coloc=fit.coloc.columns(), credible_sets=credible_set_columns(fit))
        return rows

    def _read_file(self, entries: Sequence[Entry]) -> list[Read]:
        first = entries[0]
        try:
            with keeping_warnings() as warnings:
                if len(entries) == 1 and first.region != EVERY_GENE:
                    study = read_exposure(
                        first.path, [Region.parse(first.region)], self.panel, **first.options
                    )
                    found: list[tuple[Entry, Gwas | str]] = [(first, study)]
                else:
                    found = list(self._read_stacked(entries))
        except TraitNotChosen as error:  # A VCF has a column for each trait, which takes a pass each.
            if len(entries) == 1:
                return [_unread(first, error)]
            return self.read_exposures([[entry] for entry in entries])
        except Exception as error:
            return [_unread(entry, error) for entry in entries]
        return [
            Read(
                entry,
                study,
                Footprint.of(study.variants) if isinstance(study, Gwas) else None,
                tuple(warnings),
            )
            for entry, study in found
        ]

    def _read_stacked(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Gwas | str]]:
        first = entries[0]
        options = first.options | {"name": None, "every_trait": True}
        if first.region == EVERY_GENE:
            for study in Stack(read_listed(first.path, None, **options).gwas).split():
                spans = Footprint.of(study.variants).regions
                yield replace(first, trait=study.name, region=str(spans[0]) if spans else ""), study
            return
        regions = [Region.parse(entry.region) for entry in entries]
        stack = Stack(read_exposure(first.path, regions, self.panel, **options))
        for entry, region in zip(entries, regions, strict=True):
            try:
                yield entry, stack.trait(entry.trait, region)
            except InputError as error:
                yield entry, str(error)


def _unread(entry: Entry, error: Exception) -> Read:
    """Whatever one file does to the reader must not stop the other traits."""
    if not entry.path.exists():
        raise InputError(f"A worker cannot see {entry.path}. All workers must share it.") from None
    return Read(entry, str(error) if isinstance(error, InputError) else repr(error))
