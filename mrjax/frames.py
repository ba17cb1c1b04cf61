"""Text in DataFrames, held the same way under pandas 2 and 3.

To pandas 2, ``"str"`` means Python objects, which are several times larger and slower than Arrow's strings,
and converting to it turns a missing value into the word "nan". So the package never names that type.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3

# Arrow's strings, with NaN where missing. This is the ``"str"`` of pandas 3.
try:
    TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
except TypeError:  # Before pandas 2.3.
    TEXT = pd.StringDtype("pyarrow_numpy")


def from_arrow(table: pa.Table, **options: Any) -> pd.DataFrame:
    """``table.to_pandas(**options)``, with its strings as ``TEXT`` whichever pandas wrote them."""
    return table.to_pandas(types_mapper={pa.string(): TEXT, pa.large_string(): TEXT}.get, **options)
