import json

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def comparators(shared):
    """Look up a reference table and the R packages' entries for it, by the table's name."""
    folder = shared / "reference/comparators"
    datasets = json.loads((folder / "expected.json").read_text())["datasets"]

    def load(name):
        table = pd.read_csv(folder / f"{name}.tsv", sep="\t")
        return table, datasets[name]["methods"]

    return load
