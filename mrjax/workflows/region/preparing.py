"""Two studies' rows of one region, harmonised with each other and with the panel."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mrjax.columns import TRAITS
from mrjax.errors import InputError, warn
from mrjax.frames import TEXT
from mrjax.gwas.formats.builds import positions_differ
from mrjax.gwas.harmonise.pair import labelled
from mrjax.gwas.harmonise.scales import PerTrait, Scales, scales_of
from mrjax.gwas.harmonise.studies import harmonise
from mrjax.gwas.io.cells import Floats, Rows
from mrjax.gwas.io.keys import Lookup, as_text, id_keys, is_rsid, site_keys, table_sites
from mrjax.gwas.ledger import Ledger, sift
from mrjax.gwas.read.reader import Gwas
from mrjax.gwas.reference.clump import Linkage
from mrjax.gwas.reference.panel import Extract, Panel
from mrjax.kernels.base import Effects
from mrjax.kernels.region.ld import padded_size
from mrjax.methods.region.coloc import errors_in_sds, implied_sd
from mrjax.methods.region.variants import require_region_size
from mrjax.workflows.region.fitting import RegionData

# LD from more people than this is no longer what limits fine-mapping, and would take much memory.
MAX_PEOPLE = 4096
_DISTANT_FREQUENCIES = 0.1


@dataclass(frozen=True, eq=False)
class PreparedRegion:
    """The harmonised ``variants`` in genome order, and what is fitted of them."""

    variants: pd.DataFrame
    data: RegionData
    scales: Scales
    ledger: Ledger


@dataclass(frozen=True)
class _Measured:
    study: Gwas
    variance: float


def prepare_region(
    exposure: Gwas,
    outcome: Gwas,
    panel: Panel | Extract,
    accept: tuple[str, ...],
    palindromes: str = "infer",
    prevalence: PerTrait = (None, None),
    case_share: PerTrait = (None, None),
) -> PreparedRegion:
    """No variant is dropped for its frequency, its kind or its place, as it would be across the genome."""
    ids = as_text(exposure.variants["snp"])
    found = Lookup(id_keys(as_text(outcome.variants["snp"]))).find(id_keys(ids) * is_rsid(ids))
    moved = _on_another_build(exposure.name, exposure.variants, outcome.name, outcome.variants, found, accept)
    pair = harmonise(exposure, outcome, palindromes=palindromes, across_builds=moved, accept=accept)
    require_region_size(len(pair.variants))
    variants = _in_genome_order(pair.variants)
    if len(variants) > 1 and np.array_equal(variants["z_exposure"], variants["z_outcome"]):
        raise InputError(f"The exposure, {exposure.name}, and the outcome have the same statistics.")

    linkage = Linkage(variants, panel)
    _on_another_build(exposure.name, variants, "the panel", linkage.panel_sites, linkage.site, accept)
    reasons = {"absent from the panel, or does not vary in it": linkage.site < 0}
    in_panel, dropped = sift(len(variants), reasons | {"other alleles in the panel": linkage.sign == 0})
    rows = np.flatnonzero(in_panel)
    dosages = linkage.standardised(rows, max_people=MAX_PEOPLE)
    if not (varies := dosages.any(axis=1)).all():  # A rare variant may vary only among the other people.
        in_panel[rows[~varies]], rows, dosages = False, rows[varies], dosages[varies]
        dropped["does not vary among the people used"] = int(np.count_nonzero(~varies))
    if not len(rows):
        raise InputError(
            f"None of the region's {len(variants):,} variants varies in the panel, with its alleles."
        )
    if 2 * len(rows) < len(variants):
        warn(f"The panel has only {len(rows):,} of the region's {len(variants):,} variants.")
    if dosages.shape[1] > (size := padded_size(len(rows))):  # A narrower factor gives the same LD.
        narrower = np.transpose(np.linalg.qr(dosages.T, mode="r"))
        dosages = np.pad(narrower, [(0, 0), (0, size - len(rows))])

    frequency = np.full(len(variants), np.nan)
    frequency[rows] = linkage.frequencies(rows)
    traits = [
        _Trait(study, variants, role, frequency)
        for role, study in zip(TRAITS, (exposure, outcome), strict=True)
    ]
    effects, file_units, standardised = _effects(*traits)
    measured = [_Measured(trait.study, trait.sd**2) for trait in traits]
    scales = scales_of(
        measured[0], measured[1], prevalence, case_share, file_units, standardised=standardised
    )
    (first_se, first_sd), (second_se, second_sd) = (trait.prior_units() for trait in traits)
    data = RegionData(
        _unique_names(variants),
        effects,
        np.array([first_se, second_se]),
        (first_sd, second_sd),
        (traits[0].typical_n, traits[1].typical_n),
        in_panel,
        dosages,
        min(linkage.people, MAX_PEOPLE),
    )
    ledger = labelled(exposure.ledger, TRAITS[0]) + labelled(outcome.ledger, TRAITS[1]) + pair.ledger
    return PreparedRegion(variants, data, scales, ledger.step("find in the panel", len(variants), dropped))


class _Trait:
    """One study's columns of the harmonised variants."""

    def __init__(self, study: Gwas, variants: pd.DataFrame, role: str, panel_frequency: Floats) -> None:
        self.study = study
        self.z, self.se, n, eaf = (variants[f"{name}_{role}"].to_numpy() for name in ("z", "se", "n", "eaf"))
        self.typical_n = float(np.median(n[n > 0])) if (n > 0).any() else np.nan
        self.n, self.frequency = (
            np.where(n > 0, n, self.typical_n),
            np.where(np.isnan(eaf), panel_frequency, eaf),
        )
        gaps = np.abs(eaf - panel_frequency)
        if len(gaps := gaps[gaps >= 0]) >= 20 and (gap := np.median(gaps)) > _DISTANT_FREQUENCIES:
            warn(
                f"The allele frequencies of {study.name} differ from the panel's by a median of {gap:.2f}. "
                "If they are of different ancestries, the panel's LD is not the study's."
            )
        self.sd = implied_sd(self.se, self.n, self.frequency)
        if (unknown := ~(self.se > 0)).all():
            study.require("n", "A file without standard errors")
        elif unknown.any():  # The others' standard errors give these, through the frequencies.
            relative = errors_in_sds(np.nan_to_num(self.n, nan=1), self.frequency)
            self.se = np.where(unknown, relative * np.median((self.se / relative)[~unknown]), self.se)
        self.has_units = not unknown.all()

    def prior_units(self) -> tuple[Floats, float | None]:
        """The standard errors, and the trait's SD in their units or None for log odds."""
        if not self.has_units:
            return errors_in_sds(self.n, self.frequency), 1.0
        if self.study.scale == "log_odds":
            return self.se, None
        if self.study.scale != "sd" and np.isnan(self.sd):
            warn(f"{self.study.name} has no sample size, so colocalisation takes its effects to be in SDs.")
        return self.se, 1.0 if self.study.scale == "sd" or np.isnan(self.sd) else self.sd


def _effects(x: _Trait, y: _Trait) -> tuple[Effects, float, bool]:
    """The effects to fit, the factor from their slope to the files' units, and whether it is in SDs."""
    if x.has_units and y.has_units:
        factor = float(np.median(y.se / x.se * np.sqrt(y.n / x.n)))
        standardised = not np.isnan(factor)
        factor = factor if standardised else 1.0
        se_x, se_y = x.se, y.se / factor
    else:
        for trait in (x, y):
            trait.study.require("n", "Comparing z-scores with another study's effects")
        se_x, se_y, factor, standardised = x.n**-0.5, y.n**-0.5, np.nan, True
    return Effects._make((x.z * se_x, se_x, y.z * se_y, se_y, np.ones(len(se_x)))), factor, standardised


def _on_another_build(
    name: str, variants: pd.DataFrame, other: str, theirs: pd.DataFrame, found: Rows, accept: tuple[str, ...]
) -> bool:
    """Whether variants that were ``found`` by ID lie elsewhere, which is refused unless it was accepted."""
    rows = np.flatnonzero((found >= 0) & is_rsid(as_text(variants["snp"])))
    own, other_sites = site_keys(*table_sites(variants))[rows], site_keys(*table_sites(theirs))[found[rows]]
    if (moved := positions_differ(own, other_sites)) and "build" not in accept:
        row = int(np.argmax((own != other_sites) & (own > 0) & (other_sites > 0)))
        raise InputError(
            f"{name} and {other} are on different genome builds: {variants['snp'].iloc[rows[row]]} is at "
            f"{own[row] & 0xFFFFFFFF} in one and {other_sites[row] & 0xFFFFFFFF} in the other. If the region "
            f"is on the build of {name}, match variants by rsID with accept='build' (--accept build). "
            "Otherwise lift it over with mr.liftover."
        )
    return moved


def _in_genome_order(variants: pd.DataFrame) -> pd.DataFrame:
    sites = site_keys(*table_sites(variants))
    if (np.diff(sites) > 0).all():
        return variants
    order = np.lexsort([np.abs(variants["z_exposure"]), id_keys(as_text(variants["snp"])), sites])
    return variants.take(order).reset_index(drop=True)


def _unique_names(variants: pd.DataFrame) -> pd.api.extensions.ExtensionArray:
    """The IDs, with the alleles added where one ID stands for several variants."""
    names = variants["snp"]
    if not names.is_unique:
        first, second = (variants[name].astype(TEXT).fillna("") for name in ("effect_allele", "other_allele"))
        names = names.where(~names.duplicated(keep=False), names + "_" + first + "_" + second)
    return names.array
