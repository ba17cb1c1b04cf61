"""Reading and checking one study of a run or a screen: along the genome, at some variants, or both."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.gwas.checks.audit import Audit
from mrjax.gwas.harmonise.excerpt import Excerpt, excerpt_with_effects_for, make_excerpt
from mrjax.gwas.harmonise.trait import (
    ABSENT,
    NoCommonVariants,
    Source,
    Trait,
    trait_at_sites,
    with_effects_for,
)
from mrjax.gwas.io.keys import as_text, id_keys, tidy_ids
from mrjax.gwas.read.reader import read_listed
from mrjax.gwas.read.snp_list import Listed, SnpList
from mrjax.gwas.reference.ldsc import check_heritability
from mrjax.gwas.reference.panel import Panel
from mrjax.normal import z_of_p
from mrjax.runtime.memory import release_memory

MAX_LISTED = 20_000
SITE_COLUMNS = ["snp", "chrom", "pos"]
# A study with fewer variants along the genome is checked at its instruments instead.
_MIN_GENOME_WIDE = 1000
# Files are cut by their p-values and instruments are chosen by z, and genomic control can part the two.
_P_MARGIN = 100
_NO_VARIANT_P = 1e-300


class LoadedStudy(NamedTuple):
    """A study along the genome, if that was read and it covers it, and at the variants of interest."""

    trait: Trait | None
    excerpt: Excerpt

    @property
    def name(self) -> str:
        return self.excerpt.study.name


class ReferenceSites(NamedTuple):
    """The ``sites`` along which studies are laid, and the number ``m`` behind their LD scores, if any.

    It is ``required`` if a method models the whole genome, and otherwise only serves the checks.
    """

    sites: pd.DataFrame
    listed: SnpList
    m: float | None
    required: bool


@dataclass(frozen=True)
class Reader:
    """How to read one study. ``options`` are those of ``read_gwas``, and the rest are as for ``analyse``."""

    source: Source
    options: Mapping[str, Any] = field(default_factory=dict)
    accept: tuple[str, ...] = ()
    effects_for: str | None = None
    panel: Panel | None = None
    needs_n: bool = True

    def whole_list(self) -> Excerpt:
        """Every row of a list of instruments."""
        listed = self._read(None, max_rows=MAX_LISTED)
        return self._excerpt(listed, slice(None))

    def hits(self, threshold: float) -> Excerpt:
        """The variants with a p-value of at most ``threshold``."""
        listed = self._read(None, threshold)
        return self._excerpt(listed, _are_hits(listed, threshold))

    def at(self, wanted: pd.DataFrame, trait: Trait | None = None) -> Excerpt:
        """The rows of some variants. A study that was already read as a ``trait`` is not checked again."""
        if wanted.empty:
            return self._excerpt(self._read(None, _NO_VARIANT_P), slice(0), trait)
        return self._excerpt(self._read(wanted), slice(None), trait)

    def again(self, wanted: pd.DataFrame, excerpt: Excerpt) -> pd.DataFrame:
        """More rows of a study that was already checked, as that ``excerpt``."""
        return self._corrected(excerpt.with_variants(self._read(wanted).gwas.variants)).variants

    def along(
        self, genome: ReferenceSites, threshold: float | None = None, wanted: pd.DataFrame | None = None
    ) -> LoadedStudy:
        """In one pass: the study along the genome, and an excerpt of its hits and the ``wanted`` rows."""
        count, keep = len(genome.sites), genome.listed
        is_wanted = np.zeros(count + 1, bool)
        if wanted is not None and len(wanted):
            rows = keep.by_id.find(id_keys(tidy_ids(as_text(wanted["snp"]))))
            if (rows < 0).any():
                keep = SnpList(pd.concat([genome.sites[SITE_COLUMNS], wanted[SITE_COLUMNS][rows < 0]]))
            is_wanted[rows[rows >= 0]] = True
            is_wanted = np.concatenate([is_wanted[:count], np.ones(len(keep) - count, bool), [False]])
        listed = self._read(keep, threshold)
        trait = self._trait(listed, genome)
        release_memory(len(listed.rows))
        rows = is_wanted[listed.rows] | _are_hits(listed, threshold)
        if "ld_score" in genome.sites:
            scores = genome.sites["ld_score"].to_numpy()
            own, variants = listed.rows[rows], listed.gwas.variants
            more = np.where((own >= 0) & (own < count), scores[np.minimum(own, count - 1)], np.nan)
            listed = listed._replace(
                gwas=replace(
                    listed.gwas, variants=(variants if rows.all() else variants[rows]).assign(ld_score=more)
                )
            )
            return LoadedStudy(trait, self._excerpt(listed, slice(None), trait))
        return LoadedStudy(trait, self._excerpt(listed, rows, trait))

    def beside(self, exposure: LoadedStudy, genome: ReferenceSites | None) -> LoadedStudy:
        """The study at an exposure's candidates, and along the genome if the exposure is."""
        if genome and exposure.trait:
            return self.along(genome, wanted=exposure.excerpt.variants)
        return LoadedStudy(None, self.at(exposure.excerpt.variants))

    def _read(
        self, keep: pd.DataFrame | SnpList | None, threshold: float | None = None, **more: Any
    ) -> Listed:
        below = threshold and min(_P_MARGIN * threshold, 1)
        return read_listed(self.source, keep, below, **{**self.options, "sampled": True, **more})

    def _trait(self, listed: Listed, genome: ReferenceSites) -> Trait | None:
        """The trait with its alleles as the user says that they are, and a heritability that is possible."""
        sites = genome.sites
        covered = np.count_nonzero((listed.rows >= 0) & (listed.rows < len(sites)))
        if not genome.required and covered < _MIN_GENOME_WIDE:
            return None
        if not covered:
            raise InputError(
                f"{listed.gwas.name} has no shared variants with the SNP list, whose IDs look like "
                f"{sites['snp'].iloc[0]}. Both need the same kind of ID, or positions on one genome build."
            )
        try:
            trait = trait_at_sites(listed, len(sites), needs_n=self.needs_n, accept=self.accept)
        except NoCommonVariants:
            if genome.required:
                raise
            return None
        if self.effects_for:
            rows, frequency = np.flatnonzero(trait.alleles != ABSENT), np.full(len(sites), np.nan)
            frequency[rows] = self._frequencies(trait.named(sites, rows))
            trait = with_effects_for(trait, self.effects_for, frequency)
        audit = Audit(self.accept, list(trait.findings))
        if genome.m and self.needs_n:
            check_heritability(audit, trait, sites, genome.m)
        return replace(trait, findings=tuple(audit.findings))

    def _excerpt(self, listed: Listed, rows: np.ndarray | slice, trait: Trait | None = None) -> Excerpt:
        excerpt = make_excerpt(listed, rows, self.accept, trait, needs_n=self.needs_n)
        corrected = self._corrected(excerpt)
        return replace(corrected, findings=trait.findings) if trait else corrected

    def _corrected(self, excerpt: Excerpt) -> Excerpt:
        if not self.effects_for or excerpt.variants.empty:
            return excerpt
        return excerpt_with_effects_for(excerpt, self.effects_for, self._frequencies(excerpt.variants))

    def _frequencies(self, variants: pd.DataFrame) -> np.ndarray:
        """The panel's frequency of each stated effect allele, if ``effects_for`` needs it."""
        if self.effects_for == "other":
            return np.full(len(variants), np.nan)
        if not self.panel:
            raise InputError(
                f"effects_for={self.effects_for!r} needs a panel's frequencies: give panel= (--panel)."
            )
        return self.panel.frequencies(variants)


def _are_hits(listed: Listed, threshold: float | None) -> np.ndarray:
    z = listed.gwas.variants["z"].to_numpy()
    return np.zeros(len(z), bool) if threshold is None else np.abs(z) >= z_of_p(threshold)


def sites_of(*tables: pd.DataFrame) -> pd.DataFrame:
    """The distinct variants of some tables, as a list to look up."""
    return pd.concat([table[SITE_COLUMNS] for table in tables]).drop_duplicates("snp", ignore_index=True)
