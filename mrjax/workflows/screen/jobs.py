"""What a screen's workers do: read one trait, read the panel, or fit one exposure's pairs."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mrjax.errors import InputError, keeping_warnings
from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.harmonise.pair import pair_up
from mrjax.gwas.harmonise.scales import Scales, find_scales
from mrjax.gwas.harmonise.trait import load_trait
from mrjax.gwas.read.snp_list import SnpList
from mrjax.gwas.reference.ldsc import Ldsc
from mrjax.gwas.reference.panel import Panel
from mrjax.methods.batch import Prepared, solve_many
from mrjax.methods.result import Unfitted
from mrjax.workflows.pair.checking import checked_pair, checked_trait
from mrjax.workflows.pair.fitting import as_reported, prepare_fit, regress_for, results_table
from mrjax.workflows.pair.plan import Plan
from mrjax.workflows.pair.selection import Selector, candidate_rows
from mrjax.workflows.screen.arrays import Arrays
from mrjax.workflows.screen.manifest import Entry


class _PreparedPair(NamedTuple):
    fits: dict[str, Prepared]
    regression: Ldsc | None
    scales: Scales
    warnings: list[str]


@dataclass(frozen=True)
class Jobs:
    """What all jobs share. Keys name arrays and checkpoints, and each job's rows carry theirs."""

    arrays: Arrays
    sites_key: str
    m: float
    plan: Plan
    panel: Panel

    def read_trait(self, key: str, entry: Entry) -> pd.DataFrame:
        """Store a trait's arrays. Returns its ledger and layout, or why it cannot be used."""
        sites, listed = self.arrays.sites(self.sites_key), _snp_list(self.arrays, self.sites_key)
        try:
            trait = load_trait(entry.path, listed, entry.n, name=entry.trait, accept=entry.accept)
            trait = checked_trait(trait, sites, self.m, self.panel, entry.accept, entry.effects_for)
        # Whatever one file does to the reader must not stop the other traits.
        except Exception as error:
            if not entry.path.exists():
                raise InputError(f"A worker cannot see {entry.path}. All workers must share it.") from None
            return pd.DataFrame(
                {"key": [key], "failure": str(error) if isinstance(error, InputError) else repr(error)}
            )
        self.arrays.put_trait(key, trait)
        return trait.study.ledger.to_frame().assign(key=key, layout=trait.layout)

    def read_panel(self, key: str, exposures: Sequence[str]) -> None:
        """Store the genotypes that any of these exposures needs."""
        sites = self.arrays.sites(self.sites_key)
        wanted = np.zeros(len(sites), bool)
        for exposure in exposures:
            wanted[candidate_rows(self.arrays.trait(exposure), self.plan)] = True
        self.arrays.put_panel(key, self.panel.extract(sites[wanted]))

    def fit_pairs(
        self, panel_key: str, exposure: tuple[str, Entry], outcomes: Mapping[str, tuple[str, Entry]]
    ) -> pd.DataFrame:
        """The results of one exposure, given with its key, on the ``outcomes`` by their pairs' keys."""
        sites, trait = self.arrays.sites(self.sites_key), self.arrays.trait(exposure[0])
        try:
            with keeping_warnings() as of_exposure:
                selector = Selector(sites, trait, self.plan, self.arrays.panel(panel_key))
                learned = selector.learn(self.m)
        except InputError as error:
            return pd.DataFrame([row for key in outcomes for row in self.failed(key, error)])

        prepared, frames = {}, []
        for key, outcome in outcomes.items():
            try:
                prepared[key] = self._prepare(selector, learned, exposure[1], *outcome)
            except InputError as error:
                frames.append(pd.DataFrame(self.failed(key, error)))
        solved = iter(solve_many([item for pair in prepared.values() for item in pair.fits.values()]))
        for key, (fits, regression, scales, warnings) in prepared.items():
            results = {
                label: as_reported(label, self.plan.fits[label], next(solved), regression, scales)
                for label in fits
            }
            warning = " ".join(dict.fromkeys(of_exposure + warnings)) or None
            frames.append(
                results_table(results, scales).assign(key=key, **_of_background(regression), warning=warning)
            )
        return pd.concat(frames)

    def failed(self, key: str, error: InputError) -> list[dict[str, Any]]:
        """The rows of a pair that could not be fitted."""
        row = Unfitted.because(error, "", None).to_dict() | {"key": key}
        return [row | {"method": label} for label in self.plan.fits]

    def _prepare(
        self, selector: Selector, learned: Mapping[str, Any], exposure: Entry, key: str, outcome: Entry
    ) -> _PreparedPair:
        with keeping_warnings() as warnings:
            pair = pair_up(selector.sites, selector.exposure, self.arrays.trait(key))
            pair = checked_pair(Audit(exposure.accept + outcome.accept), pair, selector.panel_sample)
            prevalence, shares = (
                (exposure.prevalence, outcome.prevalence),
                (exposure.case_share, outcome.case_share),
            )
            scales, regression = find_scales(pair, prevalence, shares), regress_for(self.plan, pair, self.m)
            fits = {
                label: prepare_fit(self.plan.fits[label], instruments, pair, regression, lambda: learned)
                for label, instruments in selector.select(pair).items()
            }
        return _PreparedPair(fits, regression, scales, warnings)


@functools.lru_cache(maxsize=1)
def _snp_list(arrays: Arrays, key: str) -> SnpList:
    """Prepared once in each worker, for all the files that it reads."""
    return SnpList(arrays.sites(key))


def _of_background(regression: Ldsc | None) -> dict[str, float]:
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
