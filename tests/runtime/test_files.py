import json

import numpy as np
import pandas as pd
import pytest

from mrjax.runtime.files import atomic, staged, to_json, write_table


def test_a_failed_write_leaves_the_old_files_and_nothing_else(tmp_path):
    (tmp_path / "results.tsv").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "results.tsv") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), staged(tmp_path, stale=["results.tsv"]) as stage:
        (stage / "other.tsv").write_text("half")
        raise KeyboardInterrupt
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"results.tsv": "old"}


def test_staging_removes_only_what_it_outdates(tmp_path):
    for name in ("a", "b", "mine"):
        (tmp_path / name).write_text("old")
    with staged(tmp_path, stale=["a", "b"]) as stage:
        (stage / "a").write_text("new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "new", "mine": "old"}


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
