import json

import numpy as np
import pandas as pd

from mrjax.runtime.files import to_json, write_table


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_table(
        pd.DataFrame({"=name": ["=1+1", "-", "@x", "rs1"], "beta": [-1.5, 2, np.nan, 0]}), tmp_path / "t.tsv"
    )
    assert (tmp_path / "t.tsv").read_text().split() == "'=name beta '=1+1 -1.5 - 2.0 '@x NA rs1 0.0".split()  # noqa: SIM905


def test_json_is_strict():
    assert json.loads(to_json({"ci": np.array([-np.inf, 1.0]), "n": np.int64(3)})) == {
        "ci": [None, 1.0],
        "n": 3,
    }
