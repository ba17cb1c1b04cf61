"""A table of harmonised instruments as an analysis, so that it has the same results and report as a run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mrjax.columns import EFFECTS, TRAITS
from mrjax.errors import InputError
from mrjax.gwas.harmonise.consistency import StudyChecks
from mrjax.gwas.harmonise.scales import Scales
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.options import SCALES
from mrjax.gwas.read.instruments import stated_scale
from mrjax.methods import registry
from mrjax.methods.base import AnyMethod
from mrjax.methods.batch import fit_each
from mrjax.methods.multivariable.raps import MultivariableResult
from mrjax.methods.result import Unfitted
from mrjax.options import checked_seed, require_choice, require_pairs
from mrjax.tables import Numbers, label_columns, marked_to_keep, with_standard_names
from mrjax.workflows.pair.analysis import Analysis

PerTrait = tuple[str | None, str | None]


def analyse_table(
    table: pd.DataFrame,
    methods: registry.Methods | None = None,
    *,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    names: PerTrait = (None, None),
    scales: PerTrait = (None, None),
    seed: int = 0,
    **shared: Any,
) -> Analysis:
    """Fit several methods to a table of harmonised instruments, as ``mrjax fit`` does.

    Parameters
    ----------
    table
        Instruments, as ``mr.read_instruments`` returns them. Estimates are in the units of its effects.
    methods
        Names, ``"all"``, estimators, or your own. By default IVW, MR-Egger, the weighted median and mode,
        MR-RAPS and debiased IVW, after MR-APSS if there is a ``background``.
    options
        Each method's options by its name, such as ``{"raps": {"loss": "tukey"}}``.
    names
        What to call the exposure and the outcome. By default, what the table's own columns say.
    scales
        The units of the two traits' effects: ``"sd"``, ``"log_odds"``, ``"linear_binary"`` or ``"raw"``.
        With an outcome in log odds, odds ratios lead. By default, what TwoSampleMR's columns
        ``units.exposure`` and ``units.outcome`` say, and log odds where the table gave odds ratios.
    seed
        For the methods that resample.
    **shared
        Options for every method that takes them, such as ``ld``, ``background`` or ``n``.

    Returns
    -------
    Analysis
        Every method's result, ready for ``mr.write_report``.

    Raises
    ------
    InputError
        If the table or an option is invalid, or no method can run.

    Examples
    --------
    >>> analysis = mr.analyse_table(table, names=("LDL", "CHD"), scales=("sd", "log_odds"))
    >>> analysis.to_frame()[["method", "odds_ratio"]]
    """
    require_pairs(names=names)
    return TablePlan.checked(methods, options, scales, seed, shared).analyse(table, names)


@dataclass(frozen=True)
class TablePlan:
    """What will be fitted to any number of tables. ``options`` has each method's own."""

    methods: dict[str, AnyMethod]
    options: dict[str, dict[str, Any]]
    scales: PerTrait
    seed: int

    @classmethod
    def checked(
        cls,
        methods: registry.Methods | None,
        options: Mapping[str, Mapping[str, Any]] | None,
        scales: PerTrait,
        seed: int,
        shared: Mapping[str, Any],
    ) -> "TablePlan":
        given = {name: value for name, value in shared.items() if value is not None}
        chosen = registry.find_methods(methods or _default_methods(given))
        if "ld" in given and (unable := [name for name, own in chosen.items() if "ld" not in own.spec.needs]):
            raise InputError(
                f"ld= (--ld) says that the instruments are correlated, which {', '.join(unable)} cannot "
                "allow for. Use the methods ivw and egger, or clump the instruments."
            )
        for name in given:
            fills = {name, "overlap"} if name == "background" else {name}
            if not any(fills & method.spec.options.keys() for method in chosen.values()):
                raise InputError(f"None of the methods ({', '.join(chosen)}) takes --{name} ({name}=).")
        if not isinstance(scales, tuple | list) or len(scales) != 2:
            raise InputError(f"scales takes a pair, such as ('sd', 'log_odds'); got {scales!r}.")
        for scale in filter(None, scales):
            require_choice("scale", scale, SCALES)
        common = {"overlap": getattr(given.get("background"), "overlap", None), "seed": checked_seed(seed)}
        return cls(chosen, registry.options_by_method(chosen, options or {}, common | given), scales, seed)

    def analyse(self, table: pd.DataFrame, names: PerTrait) -> Analysis:
        """Fit a table. If no method can run, this raises the first one's reason."""
        return self._analysis(fit_each(table, self.methods, self.options), table, names)

    def failed(self, error: InputError, table: pd.DataFrame, names: PerTrait) -> Analysis:
        """The analysis of a table that no method could fit."""
        results = [Unfitted.because(error, name, table, own.spec.label) for name, own in self.methods.items()]
        return self._analysis(results, table, names)

    def _analysis(self, results: list[Any], table: pd.DataFrame, names: PerTrait) -> Analysis:
        table = with_standard_names(table)
        joint = next((fit for fit in results if isinstance(fit, MultivariableResult)), None)
        results = [joint.first_exposure() if joint and fit is joint else fit for fit in results]
        kept, used = int(marked_to_keep(table).sum()), max(len(fit.instruments) for fit in results)
        dropped = {"mr_keep is false": len(table) - kept, "repeated or not harmonised": max(kept - used, 0)}
        rows = {
            name: {"label": own.spec.label, "citation": own.spec.citation, "rule": own.spec.rule._asdict()}
            for name, own in self.methods.items()
        }
        # A direct effect is the first exposure's.
        direct = (row.get("exposure") for fit in (joint, *results) if fit for row in fit.to_rows()[:1])
        names = names[0] or next(filter(None, direct), None), names[1]
        frequencies = Numbers(table)
        return Analysis(
            results=dict(zip(self.methods, results, strict=True)),
            traits=tuple(name or _stated_name(table, role) for name, role in zip(names, TRAITS, strict=True)),
            layouts=(),
            multivariable=joint,
            ldsc=None,
            background=None,
            scales=self._scales(table),
            ledger=Ledger().step("the table", len(table), dropped),
            checks=StudyChecks((), pd.DataFrame({role: frequencies[f"eaf_{role}"] for role in TRAITS})),
            options={"methods": self.options, "rows": rows, "as_given": True, "prevalence": (None, None)},
            seed=self.seed,
            inputs={"table": []},
            lost=_rejected(table),
        )

    def _scales(self, table: pd.DataFrame) -> Scales:
        """A run's own table of instruments is standardised, and may have the files' effects beside those."""
        exposure, outcome = (
            own or stated_scale(table, role) for own, role in zip(self.scales, TRAITS, strict=True)
        )
        numbers, factor = Numbers(table), 1.0
        standardised = all(f"original_{name}" in table for name in EFFECTS)
        if standardised:
            x, y = (numbers[f"original_se_{role}"] / numbers[f"se_{role}"] for role in TRAITS)
            standardised = not np.allclose([x, y], 1)
            several = standardised and any(name.startswith("beta_exposure_") for name in table)
            factor = math.nan if several else float(pd.Series(y / x).dropna().median())
        elif len(table) and all(
            np.allclose(numbers[f"se_{role}"] ** 2 * numbers[f"n_{role}"], 1, 1e-3) for role in TRAITS
        ):
            standardised, factor = True, math.nan
        if not standardised and any(options.get("background") for options in self.options.values()):
            standardised, factor = True, math.nan  # MR-APSS takes no other effects.
        if self.scales[1] == "log_odds" and math.isnan(factor):
            raise InputError(
                "The table's effects are standardised, so they give no odds ratio. Leave out the outcome's "
                "scale, or give the effects as the GWAS files have them."
            )
        return Scales(factor, math.nan, exposure, outcome, None, None, standardised=standardised)


def _default_methods(given: Mapping[str, Any]) -> list[str]:
    usual = registry.find_methods(["apss"] * ("background" in given) + [*registry.DEFAULTS_AS_GIVEN])
    return [name for name, method in usual.items() if "ld" not in given or "ld" in method.spec.needs]


def _stated_name(table: pd.DataFrame, role: str) -> str:
    """A trait's name, or else its ID, from the table's own columns."""
    columns = sorted(label_columns(table, role), key=lambda name: "id" in name.lower())
    labels = (str(label) for name in columns for label in table[name].dropna().head(1))
    # TwoSampleMR appends the ID to the name, and calls a trait without a name by its role.
    name = next(labels, role).partition(" || ")[0].strip()
    return f"the {role}" if name in (role, "") else name


def _rejected(table: pd.DataFrame) -> pd.DataFrame | None:
    rows = table[~marked_to_keep(table)]
    if rows.empty:
        return None
    return pd.DataFrame({"snp": rows.get("snp", rows.index), "reason": "mr_keep is false"})
