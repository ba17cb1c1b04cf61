"""The table of a region's variants, as fine-mapping and colocalisation take it."""

from typing import Any

import numpy as np
import pandas as pd

from mrjax.columns import TRAITS
from mrjax.errors import InputError
from mrjax.methods.instruments import Floats, Instruments
from mrjax.options import require_choice

MAX_VARIANTS = 20_000


def require_region_size(count: int) -> None:
    if count > MAX_VARIANTS:
        raise InputError(f"The region has {count:,} variants, and at most {MAX_VARIANTS:,} fit. Narrow it.")


def region_table(source: Any, method: str) -> Instruments:
    """A table, the ``variants`` of a GWAS or of a harmonised pair, or z-scores alone."""
    table = getattr(source, "variants", source)
    if isinstance(table, pd.Series) and not pd.api.types.is_integer_dtype(table.index):
        table = pd.DataFrame({"snp": table.index, "z": table.to_numpy()})
    elif not isinstance(table, pd.DataFrame) and np.ndim(table) == 1:
        table = pd.DataFrame({"z": np.asarray(table)})
    if isinstance(table, pd.DataFrame):
        require_region_size(len(table))
        if table.empty:
            raise InputError(f"{method} needs at least one variant, but the table is empty.")
    return Instruments(table, method, 1)


def suffix_of(table: Instruments, trait: str | None) -> str:
    """What follows the names of a trait's columns: nothing, if the table has only one trait."""
    if trait is not None:
        require_choice("trait", trait, TRAITS)
    elif "z" not in table and "beta" not in table and ("z_exposure" in table or "beta_exposure" in table):
        if "z_outcome" in table or "beta_outcome" in table:
            raise InputError('The table has two traits. Choose one with trait="exposure" or trait="outcome".')
        trait = "exposure"
    return f"_{trait}" if trait else ""


def z_scores(table: Instruments, suffix: str) -> Floats:
    if f"z{suffix}" in table:
        return table.column(f"z{suffix}")
    return table.column(f"beta{suffix}") / table.positive(f"se{suffix}")


def optional_column(table: Instruments, name: str) -> Floats:
    """A column as numbers, with NaN for what is missing."""
    if name not in table:
        return np.full(table.count, np.nan)
    return pd.to_numeric(table.frame[name], errors="coerce").to_numpy(np.float64, na_value=np.nan)


def variant_names(table: Instruments) -> Any:
    """The IDs or, without any, the labels of the rows."""
    return table.frame["snp"].array if "snp" in table else table.frame.index.array


def tie_ranks(table: Instruments) -> Floats:
    """Among variants that the data cannot tell apart, the one with the lowest rank is named."""
    position = optional_column(table, "pos")
    return position if (position > 0).all() else variant_names(table).argsort().argsort().astype(float)


def best_variant(evidence: Floats, ranks: np.ndarray) -> int:
    """The row with the most ``evidence``, whatever the order of the rows."""
    top = evidence.max()
    tied = np.flatnonzero(evidence >= top - 1e-9 * abs(top))
    return int(tied[ranks[tied].argmin()])
