"""What a simulation study found, with Monte Carlo errors."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.methods.result import Result
from mrjax.options import require_choice, whole_number
from mrjax.runtime.files import StrPath, write_json, write_table
from mrjax.runtime.fingerprints import versions
from mrjax.runtime.outputs import output_file, writing
from mrjax.simulate.base import Scenario
from mrjax.status import HARMLESS, Status
from mrjax.workflows.study.blocks import fit_replicate
from mrjax.workflows.study.designs import StudyDesign
from mrjax.workflows.study.scenarios import settings, varying

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMAT_VERSION = 1
FILES = ("summary.tsv", "replicates.parquet", "study.json")
MEASURES = ("rejected", "coverage", "bias", "rmse")


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The result of ``mr.study``.

    Attributes
    ----------
    replicates
        A row per scenario, method and replicate, with the estimator's common columns and the ``details``.
    scenarios
        The generating models by name.
    """

    replicates: pd.DataFrame
    scenarios: Mapping[str, Scenario]
    designs: Mapping[tuple[str, str], StudyDesign]
    seed: int
    alpha: float
    details: tuple[str, ...] = ()

    @property
    def fitted(self) -> pd.Series:
        """Which rows of ``replicates`` have an estimate and a test that may be used."""
        rows = self.replicates
        return (
            np.isfinite(rows["beta"]) & rows["pvalue"].notna() & (rows["status"] != Status.NOT_CONVERGED.word)
        )

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """A row per scenario and method. Rates are of all replicates, and errors of the fitted ones."""
        rows, fitted = self.replicates, self.fitted
        truth = rows["true_beta"]
        error = (rows["beta"] - truth).where(fitted)
        outcomes = {
            "unfitted": ~fitted,
            "flagged": fitted & ~rows["status"].isin(HARMLESS),
            "rejected": fitted & (rows["pvalue"] < self.alpha),
            "coverage": fitted & (rows["ci_low"] <= truth) & (truth <= rows["ci_high"]),
            "bias": error,
            "square": error**2,
            "n_instruments": rows["n_instruments"],
        } | {f"mean_{name}": rows[name].where(fitted) for name in self.details}
        groups = pd.DataFrame(outcomes).groupby([rows["scenario"], rows["method"]], observed=True)
        mean, count = groups.mean(), groups.size()
        spread = groups[["bias", "square"]].sem()
        mean["coverage"] = mean["coverage"].where(
            [self.designs[cell].options.get("interval", True) for cell in mean.index]
        )
        true_beta = pd.Series([self.scenarios[name].beta for name, _ in mean.index], mean.index)

        def rate(name: str, values: pd.Series) -> dict[str, pd.Series]:
            return {name: values, f"{name}_se": np.sqrt(values * (1 - values) / count)}

        rmse = np.sqrt(mean["square"])
        table = pd.DataFrame(
            {
                "true_beta": true_beta,
                "replicates": count,
                "unfitted": mean["unfitted"],
                "flagged": mean["flagged"],
            }
            | rate("type1_error", mean["rejected"].where(true_beta == 0))
            | rate("power", mean["rejected"].where(true_beta != 0))
            | rate("coverage", mean["coverage"])
            | {"bias": mean["bias"], "bias_se": spread["bias"], "median_bias": groups["bias"].median()}
            | {"sd": groups["bias"].std(), "rmse": rmse, "rmse_se": spread["square"] / (2 * rmse)}
            | {name: mean[name] for name in ("n_instruments", *(f"mean_{name}" for name in self.details))}
        )
        return table.reset_index().astype({"scenario": TEXT, "method": TEXT})

    def to_frame(self) -> pd.DataFrame:
        """The summary, followed by the numbers in which the scenarios differ."""
        numbers = pd.DataFrame(map(settings, self.scenarios.values()), list(self.scenarios))
        apart = [name for name in varying(self.scenarios.values()) if name not in ("beta", *self.summary)]
        return self.summary.join(numbers[apart], on="scenario")

    def measure(self, name: str) -> tuple[pd.Series, pd.Series]:
        """A measure and its error, by row of the summary. ``rejected`` is type I error or power."""
        require_choice("measure", name, MEASURES)
        table = self.summary
        value, error = (
            table["type1_error" + end].fillna(table["power" + end])
            if name == "rejected"
            else table[name + end]
            for end in ("", "_se")
        )
        return value, error

    def replicate(self, scenario: str, method: str, number: int) -> Result:
        """One replicate drawn again and fitted by the public estimator, with its ``instruments``."""
        if (scenario, method) not in self.designs:
            require_choice("scenario", scenario, self.scenarios)
            labels = dict.fromkeys(label for _, label in self.designs)
            raise InputError(f"method must be one of {', '.join(labels)}; got {method!r}.")
        number = whole_number("number", number, 0)
        return fit_replicate(self.scenarios[scenario], self.seed, self.designs[scenario, method], number)

    def plot(self, measure: str = "rejected", ax: "Axes | None" = None) -> "Axes":
        """``"rejected"``, ``"coverage"``, ``"bias"`` or ``"rmse"``, with 95% Monte Carlo intervals."""
        from mrjax.workflows.study.figures import measures

        return measures(self.summary, measure, *self.measure(measure), self.alpha, ax)

    def plot_qq(self, scenario: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Each method's p-values against uniform ones, in a scenario or else the first."""
        from mrjax.workflows.study.figures import qq

        name = next(iter(self.scenarios)) if scenario is None else scenario
        require_choice("scenario", name, self.scenarios)
        rows = self.replicates[self.fitted & (self.replicates["scenario"] == name)]
        return qq(rows, self.summary["method"].unique(), name, ax)

    def save(self, folder: StrPath) -> None:
        """Write ``summary.tsv``, ``replicates.parquet`` and ``study.json``."""
        record = {
            "format_version": FORMAT_VERSION,
            "versions": versions(),
            "seed": self.seed,
            "alpha": self.alpha,
            "scenarios": {name: settings(scenario) for name, scenario in self.scenarios.items()},
            "methods": [
                {"scenario": name, "label": label} | design.record()
                for (name, label), design in self.designs.items()
            ],
        }
        with writing(folder, "study", FILES):
            write_table(self.to_frame(), Path(folder, "summary.tsv"))
            with output_file(Path(folder, "replicates.parquet"), "study") as scratch:
                self.replicates.to_parquet(scratch, index=False)
            write_json(record, Path(folder, "study.json"))

    def __repr__(self) -> str:
        table = self.summary
        shown = table[["method", "replicates"]].assign(unfitted=table["unfitted"].map("{:.1%}".format))
        for name in ("rejected", "coverage"):
            shown[name] = list(map(_percent, *self.measure(name), table["replicates"]))
        for name in ("bias", "rmse"):
            shown[name] = list(map(_rounded, *self.measure(name)))
        parts = []
        for name, rows in shown.groupby(table["scenario"], sort=False):
            beta = self.scenarios[name].beta
            named = rows.rename(columns={"rejected": "power" if beta else "type I error"})
            parts.append(f"{name} (true effect {beta:g})\n{named.to_string(index=False)}")
        notes = [f"Tests at {self.alpha:g}, 95% intervals, ± one Monte Carlo error."]
        published = dict.fromkeys(
            label
            for (_, label), design in self.designs.items()
            if design.options.get("selection") == "threshold" and not design.options.get("robust")
        )
        if published:
            notes.append(
                f"On unlinked variants, {', '.join(published)} fitted MR-APSS as published. "
                "For the robust model of mrjax run, set its option selection to clumped."
            )
        return "\n\n".join([*parts, "\n".join(notes)])


def _percent(value: float, error: float, count: int) -> str:
    # An error of 0 would claim certainty.
    if error == 0:
        return f"{value * count:.0f} of {count}"
    places = 2 if error < 0.001 else 1
    return "NA" if np.isnan(value) else f"{value:.{places}%} ± {error:.{places}%}"


def _rounded(value: float, error: float) -> str:
    """To the second digit of the error."""
    if not 0 < error < np.inf:
        return "NA" if np.isnan(value) else f"{value:.3g}"
    places = max(0, 1 - int(np.floor(np.log10(error))))
    return f"{value:z.{places}f} ± {error:.{places}f}"
