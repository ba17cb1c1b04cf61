"""Reading a file of correlations between variants."""

import pandas as pd
import pyarrow as pa

from mrjax.errors import InputError
from mrjax.gwas.io.blocks import TextTable, existing
from mrjax.gwas.io.cells import parse, trimmed
from mrjax.gwas.io.text import read_table
from mrjax.runtime.files import StrPath

_MAX_VARIANTS = 20_000


def read_ld_matrix(path: StrPath) -> pd.DataFrame:
    """A square table of correlations: with labels as R or pandas writes them, or bare as PLINK does."""
    source = TextTable(existing(path), lambda _: False, _MAX_VARIANTS + 2)
    first, decimal = [name for name in source.dialect.names if name], source.dialect.decimal
    numbers = parse(pa.array(first), decimal)
    if numbers.unreadable.any() or (abs(numbers.values) > 1.001).any():
        return read_table(path)
    # What passed for a header is the first row.
    rows = [pd.DataFrame([numbers.values])]
    for batch in source.batches(range(len(first))):
        parsed = [parse(trimmed(cells), decimal) for cells in batch]
        if any(column.unreadable.any() for column in parsed):
            raise InputError(
                f"{path} has no labels, so all its cells must be correlations, but some are text."
            )
        rows.append(pd.DataFrame([column.values for column in parsed]).T)
    return pd.concat(rows).dropna(how="all").reset_index(drop=True)
