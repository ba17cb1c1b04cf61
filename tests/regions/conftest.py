import json

import pandas as pd
import pytest

import mrjax as mr
from mrjax.simulate.cis import write_proteome


@pytest.fixture(scope="session")
def proteome(tmp_path_factory):
    """Six proteins of 300 variants. PROT1 and PROT4 act on the disease, which has a signal near PROT2."""
    return write_proteome(tmp_path_factory.mktemp("proteome"), panel_size=200)


@pytest.fixture
def region(proteome):
    """The first protein's table, and the outcome's."""
    folder = proteome.manifest.parent
    return pd.read_csv(folder / "proteins/PROT1.tsv.gz", sep="\t"), pd.read_csv(proteome.outcome, sep="\t")


@pytest.fixture
def run_cis(proteome, tmp_path):
    def run(exposure, outcome, **options):
        paths = tmp_path / "x.tsv", tmp_path / "y.tsv"
        for table, path in zip((exposure, outcome), paths, strict=True):
            table.to_csv(path, sep="\t", index=False)
        return mr.cis(*paths, proteome.panel, **{"region": proteome.truth["region"][0]} | options)

    return run


@pytest.fixture(scope="session", params=["shared", "distinct", "two_signals", "large"])
def reference(request, shared):
    """A reference region's name, files, harmonised variants, panel and expected numbers."""
    folder = shared / "reference/regions" / request.param
    files = folder / "exposure.tsv", folder / "outcome.tsv"
    table = mr.harmonise(*files).variants
    panel = shared / f"reference/panel/1000G.EUR.{table['chrom'][0]}"
    return request.param, files, table, panel, json.loads((folder / "expected.json").read_text())
