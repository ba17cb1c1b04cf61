"""What ``mr.cis`` returns, and the folder that it is saved as."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mrjax.columns import TRAITS
from mrjax.gwas.harmonise.scales import Scales
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.read.regions import Region
from mrjax.kernels.region.ld import between
from mrjax.methods.region.coloc import ColocResult
from mrjax.methods.region.susie import SET_COLUMNS, set_columns
from mrjax.methods.region.verdict import SIGNIFICANT
from mrjax.methods.result import COLUMNS, Result
from mrjax.runtime.files import StrPath, checksums, write_json, write_table
from mrjax.runtime.fingerprints import versions
from mrjax.runtime.outputs import writing
from mrjax.status import Status, advice
from mrjax.workflows.pair.analysis import results_table
from mrjax.workflows.region.fitting import RegionFit
from mrjax.workflows.region.preparing import PreparedRegion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMAT_VERSION = 1
KIND = "region's analysis"
FILES = (
    "results.tsv",
    "coloc.tsv",
    "credible_sets.tsv",
    "signals.tsv",
    "variants.tsv",
    "ledger.tsv",
    "cis.json",
)


@dataclass(frozen=True, eq=False, repr=False)
class CisAnalysis:
    """The estimates, signals and verdict for one gene region. ``analysis["pcgmm"]`` is one of the estimates.

    Attributes
    ----------
    region, traits, layouts
        The region, the names of the exposure and the outcome, and how each file was read.
    warnings
        What the analysis warned of.
    """

    fit: RegionFit
    prepared: PreparedRegion
    region: Region
    traits: tuple[str, str]
    layouts: tuple[str, str]
    warnings: list[str]
    options: dict[str, Any]
    inputs: dict[str, list[Path]]

    def __getitem__(self, method: str) -> Result:
        if method not in self.results:
            raise KeyError(f"{method!r} was not fitted. The results are of {', '.join(self.results)}.")
        return self.results[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    @property
    def results(self) -> dict[str, Result]:
        """IVW with LD, which is the headline, then the lead variant's Wald ratio and PC-GMM."""
        return self.fit.results

    @property
    def headline(self) -> Result:
        return next(iter(self.results.values()))

    @property
    def status(self) -> str:
        """The verdict as a word: the headline's status."""
        return self.headline.status

    @property
    def verdict(self) -> str:
        """The verdict as a sentence."""
        if self.status != "ok":
            return f"{advice(self.status)} {getattr(self.headline, 'reason', self.fit.reason)}".strip()
        if self.fit.verdict.finding != Status.OK:
            return "The region gives no evidence of an effect, and the outcome has no clear signal in it."
        if self.headline.pvalue < SIGNIFICANT:
            return "The region supports an effect: the estimate is significant, and the signals colocalise."
        return "A signal colocalises, but the estimate from the whole region is not significant."

    @property
    def scales(self) -> Scales:
        return self.prepared.scales

    @property
    def ledger(self) -> Ledger:
        """What became of every variant."""
        dropped = {"z contradicts the neighbours'": int(self.fit.contradicts.sum())}
        return self.prepared.ledger.step("check against LD", self.prepared.data.in_panel.sum(), dropped)

    @property
    def coloc(self) -> ColocResult:
        """Colocalisation with one causal variant, and of each pair of signals."""
        return self.fit.coloc

    @property
    def credible_sets(self) -> pd.DataFrame:
        """A row for each variant of each trait's sets: ``trait``, ``set``, ``snp``, ``pip``, ``purity``."""
        return pd.DataFrame(credible_set_columns(self.fit))

    @property
    def signals(self) -> pd.DataFrame:
        """A row for each signal of the exposure, with its own slope and its best ``h4``."""
        fit, pairs = self.fit, self.coloc.to_frame().query("method == 'susie'")
        hits = self.variants.take(fit.hits)[["snp", "z_exposure", "z_outcome"]].reset_index(drop=True)
        hits.insert(0, "set", 1 + np.arange(len(hits)))
        best = hits["snp"].map(pairs.groupby("hit_exposure")["h4"].max()).astype(float)
        return hits.assign(beta=fit.slopes.beta, se=fit.slopes.se, h4=best)

    @cached_property
    def variants(self) -> pd.DataFrame:
        """The harmonised variants in the files' units, with what fine-mapping and the checks made of each."""
        fit, data = self.fit, self.prepared.data

        def spread(values: np.ndarray) -> np.ndarray:
            whole = np.full(len(data.names), np.nan)
            whole[fit.mapped] = values
            return whole

        anchor = int(np.searchsorted(fit.mapped, self.ld_anchor))
        shown = [name for name in self.prepared.variants if name not in ("maf", "info")]
        return self.prepared.variants[shown].assign(
            snp=data.names,
            in_panel=data.in_panel,
            flipped=fit.contradicts,
            instrument=data.names.isin(self.headline.instruments.get("snp", [])),
            r2_lead=spread(between(fit.ld, [anchor], np.arange(len(fit.mapped)))[0] ** 2).clip(max=1),
            pip_exposure=spread(fit.fine_maps[0].pip),
            pip_outcome=spread(fit.fine_maps[1].pip),
        )

    @property
    def ld_anchor(self) -> int:
        """The row that ``r2_lead`` refers to: the exposure's lead, or else its strongest in the panel."""
        mapped, strength = self.fit.mapped, self.prepared.variants["z_exposure"].abs().to_numpy()
        return self.fit.lead if self.fit.lead in mapped else int(mapped[strength[mapped].argmax()])

    def to_frame(self) -> pd.DataFrame:
        """A row per method, with the headline first, and what colocalisation found in every row."""
        table = results_table(self.results, self.scales).assign(region=str(self.region), **self.fit.summary())
        return table.assign(reason=self.fit.reason) if self.fit.reason and "reason" not in table else table

    def plot(self, axes: "tuple[Axes, Axes] | None" = None) -> "tuple[Axes, Axes]":
        """The two traits' locus plots, stacked, with variants coloured by their LD with the lead."""
        from mrjax.methods.region.figures import draw_loci

        lead = self.variants["snp"].iloc[self.ld_anchor]
        chromosome = str(self.region).partition(":")[0]
        return draw_loci(self.variants, self.credible_sets, lead, self.traits, chromosome, axes)

    def save(self, folder: StrPath) -> None:
        """Write the files of ``mrjax cis``, except the report. Together they replace earlier ones.

        Raises
        ------
        InputError
            If that would replace an input, a file that mrjax did not write, or one that was edited since.
        """
        tables = (
            self.coloc.to_frame(),
            self.credible_sets,
            self.signals,
            self.variants,
            self.ledger.to_frame(),
        )
        record = {
            "format_version": FORMAT_VERSION,
            "versions": versions(),
            "traits": self.traits,
            "layouts": self.layouts,
            "region": str(self.region),
            "status": self.status,
            "verdict": self.verdict,
            "warnings": self.warnings,
            "options": self.options,
            "inputs": {role: checksums(paths) for role, paths in self.inputs.items()},
        }
        with writing(folder, KIND, FILES, self.input_files):
            for name, table in zip(FILES, (self.to_frame(), *tables), strict=False):
                write_table(table, Path(folder, name))
            write_json(record, Path(folder, FILES[-1]))

    @property
    def input_files(self) -> list[Path]:
        """Every file that the analysis read."""
        return [path for paths in self.inputs.values() for path in paths]

    def __repr__(self) -> str:
        table = (
            self.to_frame()
            .filter([*COLUMNS, "odds_ratio"])
            .to_string(index=False, float_format="{:.4g}".format)
        )
        units = "SDs per SD" if self.scales.standardised else "the files' units"
        title = f"Effect of {self.traits[0]} on {self.traits[1]} at {self.region}, in {units}"
        return f"{title}\n{table}\n{self.verdict}"


def credible_set_columns(fit: RegionFit) -> dict[str, np.ndarray]:
    names = fit.coloc.names.take(fit.mapped)
    parts = [set_columns(found, names) for found in fit.fine_maps]
    joined = {name: np.concatenate([np.asarray(part[name]) for part in parts]) for name in SET_COLUMNS}
    return {"trait": np.repeat(TRAITS, [len(part["set"]) for part in parts])} | joined
