"""What ``mr.analyse`` returns, and the folder that it is saved as."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from mrjax.background import Background
from mrjax.gwas.harmonise.consistency import StudyChecks
from mrjax.gwas.harmonise.scales import Scales
from mrjax.gwas.ledger import Ledger
from mrjax.methods.multivariable.result import ExposuresResult
from mrjax.methods.result import COLUMNS, Result
from mrjax.plotting.units import Units, as_shown, leading_columns
from mrjax.runtime.files import StrPath, checksums, write_json, write_table
from mrjax.runtime.fingerprints import versions
from mrjax.runtime.outputs import writing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mrjax.gwas.reference.ldsc import Ldsc
    from mrjax.methods.multivariable.raps import MultivariableResult

R = TypeVar("R", bound=Result)

FORMAT_VERSION = 1
_FITTED = ["snp", "beta_exposure", "beta_outcome"]
FILES = ("results.tsv", "instruments.tsv", "ledger.tsv", "background.json", "run.json")
REVERSE = "reverse"
FILES_AS_GIVEN = ("proxies.tsv", "lost_instruments.tsv")


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """Every method's result for one pair of traits. ``analysis["apss"]`` is one of them.

    Attributes
    ----------
    traits, layouts
        The names of the exposure and the outcome, and how each file was read.
    multivariable
        Every exposure's direct effect, if there were other exposures.
    ldsc, background
        The LD score regression, and the background as MR-APSS used it. None if no method needed them.
    ledger
        What became of every variant.
    checks
        What the checks of the studies found. ``checks.to_frame()`` tabulates it.
    proxies, lost
        For instruments as given: each proxy that stands for one, and each that was lost, with the reason.
    reverse
        With ``both_directions``, the analysis of the outcome's effect on the exposure.
    """

    results: dict[str, Result]
    traits: tuple[str, ...]
    layouts: tuple[str, ...]
    multivariable: "MultivariableResult | None"
    ldsc: "Ldsc | None"
    background: Background | None
    scales: Scales
    ledger: Ledger
    checks: StudyChecks
    options: dict[str, Any]
    seed: int
    inputs: dict[str, list[Path]]
    proxies: pd.DataFrame | None = None
    lost: pd.DataFrame | None = None
    reverse: "Analysis | None" = None

    def __getitem__(self, method: str) -> Result:
        if method not in self.results:
            raise KeyError(f"{method!r} was not fitted. The results are of {', '.join(self.results)}.")
        return self.results[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def first_of(self, kind: type[R]) -> R | None:
        """The first result of this class, such as ``mr.ApssResult``, if any method gave one."""
        return next((result for result in self.results.values() if isinstance(result, kind)), None)

    @property
    def instruments(self) -> pd.DataFrame:
        """The first method's instruments, with MR-APSS's posterior of each being on each pathway."""
        first = next(iter(self.results.values()))
        names = ["foreground", *["second_pathway"] * getattr(first, "robust", False)]
        return first.instruments.assign(
            **{name: getattr(first, name) for name in names if hasattr(first, name)}
        )

    def to_frame(self) -> pd.DataFrame:
        """A row per method: the common columns, the estimate on other scales, then each method's details."""
        return results_table(self.results, self.scales)

    def to_rows(self) -> list[dict[str, Any]]:
        """A row per method and exposure, with the estimate on the other scales that are known."""
        joint = {self.multivariable.method: self.multivariable} if self.multivariable else {}
        rows = [row for name, fit in self.results.items() for row in joint.get(name, fit).to_rows()]
        scaled = self.scales.columns(pd.DataFrame(rows))
        if self.scales.standardised:  # The other exposures have units of their own.
            scaled.loc[pd.DataFrame(rows).duplicated("method"), scaled.select_dtypes(float).columns] = (
                math.nan
            )
        return [row | more for row, more in zip(rows, scaled.to_dict("records"), strict=True)]

    def units(self, method: str | None = None) -> Units:
        """How figures show a method's estimates: as odds ratios if the outcome is in log odds.

        By default they are the first method's. Pass them as a figure's ``units``.
        """
        factor = self.scales.to_file_units(method or next(iter(self)))
        return Units(factor, odds=True) if self._odds_ratios_lead else Units()

    @cached_property
    def _odds_ratios_lead(self) -> bool:
        return as_shown(self.to_frame())[1].odds

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A forest plot of the methods' estimates: as odds ratios if the outcome is in log odds."""
        from mrjax.plotting.intervals import draw_forest

        rows, units = as_shown(self.to_frame())
        return draw_forest(rows, [result.label for result in self.results.values()], ax, units)

    @property
    def input_files(self) -> list[Path]:
        """Every file that the analysis read."""
        return [path for paths in self.inputs.values() for path in paths]

    def save(self, folder: StrPath) -> None:
        """Write the files of ``mrjax run``, except the report. Together they replace those of an earlier run.

        Raises
        ------
        InputError
            If that would replace an input, a file that mrjax did not write, or one that was edited since.
        """
        with writing(folder, "run", [], self.input_files):
            self._write(Path(folder))
            if self.reverse:
                self.reverse._write(Path(folder, REVERSE))

    def _write(self, folder: Path) -> None:
        tables, sources = {"instruments.tsv": self.instruments}, []
        for label, result in self.results.items():
            own = result.instruments
            same = (
                name for name, table in tables.items() if table.filter(_FITTED).equals(own.filter(_FITTED))
            )
            sources.append(next(same, f"instruments_{label}.tsv"))
            tables.setdefault(sources[-1], own)
        tables["results.tsv"] = self.to_frame().assign(instruments_file=sources)
        direct = [fit for fit in self.results.values() if isinstance(fit, ExposuresResult) and fit.is_direct]
        if frames := [fit.to_frame() for fit in (self.multivariable, *direct) if fit]:
            tables["multivariable.tsv"] = pd.concat(frames, ignore_index=True)
        tables["ledger.tsv"] = self.ledger.to_frame()
        if self.proxies is not None and self.lost is not None:
            tables |= dict(zip(FILES_AS_GIVEN, (self.proxies, self.lost), strict=True))
        for name, table in tables.items():
            write_table(table, folder / name)
        if self.background and self.ldsc:
            self.background.write(folder / "background.json", ldsc=self.ldsc.to_dict())
        record = {
            "format_version": FORMAT_VERSION,
            "versions": versions(),
            "traits": self.traits,
            "layouts": self.layouts,
            "checks": [finding._asdict() for finding in self.checks.findings],
            "options": self.options,
            "seed": self.seed,
            "inputs": {role: checksums(paths) for role, paths in self.inputs.items()},
        }
        write_json(record, folder / "run.json")

    def __repr__(self) -> str:
        table = leading_columns(self.to_frame()).to_string(
            index=False, float_format="{:.4g}".format, na_rep="NA"
        )
        units = "SDs per SD" if self.scales.standardised else "the files' units"
        text = f"Effect of {self.traits[0]} on {self.traits[1]}, with beta in {units}\n{table}"
        return f"{text}\n\n{self.reverse!r}" if self.reverse else text


def results_table(
    results: Mapping[str, Result], scales: Scales, more: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """A row per method: the common columns, the other scales, each method's details, and ``more``."""
    table = pd.DataFrame([result.to_dict() for result in results.values()])
    if any(result.is_direct for result in results.values()):
        table.insert(0, "effect", ["direct" if result.is_direct else "total" for result in results.values()])
    parts = [table[list(COLUMNS)], scales.columns(table), table.drop(columns=list(COLUMNS))]
    parts += [pd.DataFrame(more, table.index)] if more else []
    return pd.concat(parts, axis="columns")
