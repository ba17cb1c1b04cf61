"""What ``mr.screen`` returns, and the folder that it is saved as."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mrjax.errors import InputError, warn
from mrjax.frames import TEXT, from_arrow
from mrjax.methods.result import COLUMNS, Unfitted
from mrjax.normal import benjamini_hochberg
from mrjax.options import require_choice
from mrjax.plotting.units import leading_columns
from mrjax.runtime.files import StrPath, write_json, write_table
from mrjax.runtime.fingerprints import versions
from mrjax.runtime.outputs import writing
from mrjax.status import HARMLESS, Status
from mrjax.workflows.screen.manifest import Entry

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mrjax.workflows.pair.analysis import Analysis

FORMAT_VERSION = 1
FILES = ("results.tsv", "ledger.tsv", "screen.json")
_PAIR_TABLES = {"instruments": "instruments.tsv", "proxies": "proxies.tsv", "lost": "lost_instruments.tsv"}
FILES_AS_GIVEN, FILES_OF_REGIONS = tuple(_PAIR_TABLES.values()), ("coloc.tsv", "credible_sets.tsv")
_PAIR_TABLES |= {name.removesuffix(".tsv"): name for name in FILES_OF_REGIONS}
_LEADING = (
    *("exposure", "outcome", *COLUMNS, "pvalue_bonferroni", "pvalue_fdr", "negative_control"),
    *("r_g", "r_g_se", "c12", "c12_se", "h2_exposure", "h2_outcome", "reason", "warning"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Screen:
    """Every method's result for many pairs of traits.

    Attributes
    ----------
    results
        A row per pair and method, which ``to_frame()`` copies.
    traits
        The manifest's rows, with how each file was read (``layout``) or why it could not be (``failure``).
    ledger
        What reading and quality control did with each trait's variants.
    instruments, proxies, lost
        For lists that were taken as given: those tables of every pair's ``Analysis``, one below another,
        with the columns ``exposure`` and ``outcome``.
    coloc, credible_sets
        For exposures with a region: likewise, those tables of every pair's ``CisAnalysis``.
    """

    results: pd.DataFrame
    traits: pd.DataFrame
    ledger: pd.DataFrame
    options: dict[str, Any]
    seed: int
    inputs: dict[str, Any]
    instruments: pd.DataFrame | None = None
    proxies: pd.DataFrame | None = None
    lost: pd.DataFrame | None = None
    coloc: pd.DataFrame | None = None
    credible_sets: pd.DataFrame | None = None

    @classmethod
    def assembled(
        cls,
        fits: pd.DataFrame,
        pairs: Mapping[str, tuple[Entry, Entry]],
        ledgers: pd.DataFrame,
        failures: Mapping[str, str],
        keys: Mapping[Entry, str],
        options: dict[str, Any],
        seed: int,
        inputs: dict[str, Any],
    ) -> "Screen":
        """From the rows that the jobs returned, by key."""
        named = pd.DataFrame(
            [(x.trait, y.trait, y.negative_control and not x.negative_control) for x, y in pairs.values()],
            list(pairs),
            ["exposure", "outcome", "negative_control"],
        )
        tables = {
            name: _unpacked(fits.set_index("key")[name], named) for name in _PAIR_TABLES if name in fits
        }
        fits = fits.drop(columns=list(tables))
        results = named.join(fits.dropna(axis="columns", how="all").set_index("key"))

        ledger = ledgers.reindex(columns=["key", "step", "action", "reason", "variants", "layout"])
        layouts, own = dict(zip(ledger["key"], ledger.pop("layout"), strict=True)), pd.Series(keys.values())
        traits = pd.DataFrame(list(keys)).assign(layout=own.map(layouts), failure=own.map(failures))
        traits["reading"] = traits["reading"].map(dict)
        traits["accept"] = traits["accept"].map(",".join)
        traits = traits.astype(dict.fromkeys(["path", "effects_for", "accept", "layout", "failure"], TEXT))
        ledger.insert(0, "trait", ledger.pop("key").map({key: entry.trait for entry, key in keys.items()}))
        return cls(_with_adjusted_pvalues(results), traits, ledger, options, seed, inputs, **tables)

    @classmethod
    def of_analyses(cls, analyses: "Sequence[Analysis]") -> "Screen":
        """The analyses of several pairs by the same methods, such as those of a stacked table."""

        def stacked(table_of: "Callable[[Analysis], pd.DataFrame | None]") -> Any:
            tables = [
                table.assign(exposure=own.traits[0], outcome=own.traits[1])
                for own in analyses
                if (table := table_of(own)) is not None
            ]
            return pd.concat(tables, ignore_index=True) if tables else None

        results = _with_adjusted_pvalues(stacked(lambda own: own.to_frame()).assign(negative_control=False))
        names = list(dict.fromkeys(name for own in analyses for name in own.traits))
        traits = pd.DataFrame({"trait": names}).reindex(columns=["trait", "path", "layout", "failure"])
        first = analyses[0]
        instruments = stacked(
            lambda own: None if isinstance(own[next(iter(own))], Unfitted) else own.instruments
        )
        tables = instruments, stacked(lambda own: own.proxies), stacked(lambda own: own.lost)
        return cls(results, traits, pd.DataFrame(), first.options, first.seed, {}, *tables)

    @property
    def input_files(self) -> list[Path]:
        """The traits' files."""
        return list(map(Path, self.traits["path"].dropna()))

    def label(self, method: str | None = None) -> str:
        """A method's name for readers. By default, the first one's."""
        return self.options["rows"][method or self.methods[0]]["label"]

    def joined(self, regions: "Screen") -> "Screen":
        """This screen of genome-wide exposures, followed by one of ``regions``."""
        results, traits, ledger = (
            pd.concat([getattr(screen, name) for screen in (self, regions)], ignore_index=True)
            for name in ("results", "traits", "ledger")
        )
        rows = regions.options["rows"] | self.options["rows"]
        return replace(
            self,
            results=_with_adjusted_pvalues(results),
            traits=traits.drop_duplicates("trait", ignore_index=True),
            ledger=ledger,
            options=self.options | {"cis": regions.options["cis"], "rows": rows},
            inputs=self.inputs | {"traits": self.inputs["traits"] | regions.inputs["traits"]},
            coloc=regions.coloc,
            credible_sets=regions.credible_sets,
        )

    @property
    def methods(self) -> list[str]:
        return list(self.results["method"].unique())

    def to_frame(self) -> pd.DataFrame:
        return self.results.copy()

    def of_method(self, method: str | None = None) -> pd.DataFrame:
        """A row per pair: the results of one method, by default the first."""
        require_choice("method", method := method or self.methods[0], self.methods)
        return self.results[self.results["method"] == method]

    def matrix(self, column: str = "beta", method: str | None = None) -> pd.DataFrame:
        """One column of the results, with a row per exposure and a column per outcome."""
        require_choice("column", column, self.results.columns[2:])
        table = self.of_method(method).pivot(index="exposure", columns="outcome", values=column)
        rows, columns = ([name for name in self.traits["trait"] if name in axis] for axis in table.axes)
        return table.loc[rows, columns]

    def plot(self, column: str = "beta", method: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """A heat map of ``"beta"``, ``"r_g"`` or ``"c12"``; with one exposure or one outcome, a forest plot.

        A large screen shows the 50 exposures and outcomes, or the 40 pairs, with the smallest p-values.
        """
        from mrjax.workflows.screen.figures import overview

        require_choice("column", column, ("beta", "r_g", "c12"))
        return overview(self.of_method(method), column, self.label(method), self.traits["trait"].tolist(), ax)

    def plot_forest(self, method: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """A forest plot of the 40 pairs with the smallest p-values: of odds ratios, if all have one."""
        from mrjax.workflows.screen.figures import forest

        return forest(self.of_method(method), self.label(method), ax)

    def plot_volcano(self, method: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Every pair's p-value against its estimate, or its odds ratio if all have one."""
        from mrjax.workflows.screen.figures import volcano

        return volcano(self.of_method(method), self.label(method), ax)

    def plot_negative_controls(self, method: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """A Q-Q plot of the p-values of effects on the negative controls."""
        from mrjax.workflows.screen.figures import negative_controls

        return negative_controls(self.of_method(method), self.label(method), ax)

    def review(self) -> None:
        """Warn once of each thing that needs care. If no pair could be analysed, raise the first reason."""
        if (self.results["status"] == Status.INVALID_INPUT.word).all():
            raise InputError(f"No pair could be analysed. {self.results['reason'].iloc[0]}")
        for trait, failure in self.traits[["trait", "failure"]].dropna().to_numpy():
            warn(f"The pairs of {trait} failed. {failure}")
        first = self.of_method()
        if counts := first["status"][~first["status"].isin(HARMLESS)].value_counts().to_dict():
            listed = ", ".join(f"{status} ({count:,})" for status, count in counts.items())
            warn(f"{self.methods[0]} needs care in {counted(sum(counts.values()), 'pair')}: {listed}.")
        if len(warned := first["warning"].dropna()):
            warn(
                f"The column warning has a note for {counted(len(warned), 'pair')}, such as: {warned.iloc[0]}"
            )

    def save(self, folder: StrPath) -> None:
        """Write the files of ``mrjax screen``, except the figures. They replace earlier ones together."""
        record = {
            "format_version": FORMAT_VERSION,
            "versions": versions(),
            "traits": self.traits.to_dict("records"),
            "options": self.options,
            "seed": self.seed,
            "inputs": self.inputs,
        }
        with writing(folder, "screen", FILES, self.input_files):
            write_table(self.results, Path(folder, "results.tsv"))
            write_table(self.ledger, Path(folder, "ledger.tsv"))
            for name, file in _PAIR_TABLES.items():
                if (table := getattr(self, name)) is not None:
                    write_table(table, Path(folder, file))
            write_json(record, Path(folder, "screen.json"))

    def __repr__(self) -> str:
        first = self.of_method()
        found = first[first["pvalue_fdr"] < 0.05].sort_values("pvalue")
        if "region" in found:  # An estimate from a region is no finding unless its signals colocalise.
            found = found[found["region"].isna() | found["status"].isin(HARMLESS)]
        head = (
            f"{counted(len(first), 'pair')} of {len(self.traits):,} traits. {self.methods[0]} gives a "
            f"p-value for {first['pvalue'].count():,}, and finds {len(found):,} "
            "at a false discovery rate of 5%"
        )
        shown = leading_columns(found).drop(
            columns=["method", "se", "n_instruments", "selection"], errors="ignore"
        )
        table = shown.head(20).to_string(index=False, float_format="{:.3g}".format)
        return f"{head}{'. The first 20' * (len(found) > 20)}:\n{table}" if len(found) else f"{head}."


def packed_tables(**tables: pd.DataFrame | Mapping[str, Any]) -> dict[str, bytes]:
    """Some of a pair's tables, or their columns, as cells, to be stored along with its results."""
    cells = {}
    for name, table in tables.items():
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=False, nthreads=1).replace_schema_metadata()
        rows, sink = pa.table(table), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as stream:
            stream.write_table(rows)
        cells[name] = sink.getvalue().to_pybytes()
    return cells


def _unpacked(cells: pd.Series, named: pd.DataFrame) -> pd.DataFrame:
    """One kind of the pairs' ``packed_tables``, under the pairs' names."""
    cells = cells.dropna()
    parts = [pa.ipc.open_stream(cell).read_all() for cell in cells]
    names = named.loc[cells.index.repeat([part.num_rows for part in parts]), ["exposure", "outcome"]]
    rows = from_arrow(pa.concat_tables(parts, promote_options="permissive"))
    return pd.concat([names.reset_index(drop=True), rows], axis="columns")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _with_adjusted_pvalues(results: pd.DataFrame) -> pd.DataFrame:
    """The pairs' rows under a screen's columns."""
    results = results.reindex(columns=list(dict.fromkeys([*_LEADING, *results]))).reset_index(drop=True)
    by_method = results.groupby("method")["pvalue"]
    results["pvalue_bonferroni"] = np.minimum(results["pvalue"] * by_method.transform("count"), 1)
    results["pvalue_fdr"] = by_method.transform(_benjamini_hochberg)
    return results.astype(
        dict.fromkeys(["exposure", "outcome", "method", "status", "reason", "warning"], TEXT)
    )


def _benjamini_hochberg(pvalues: pd.Series) -> pd.Series:
    tested = pvalues.dropna()
    return pd.Series(benjamini_hochberg(tested.to_numpy(float)), tested.index).reindex(pvalues.index)
