"""Each command takes one trait of a stacked file, and gives the result of that trait's own file."""

import pandas as pd
import pytest

import mrjax as mr


@pytest.fixture(scope="module")
def files(genome, tmp_path_factory):
    folder, tables = tmp_path_factory.mktemp("stacked"), {}
    for name, source in (("LDL", genome.exposure), ("CHD", genome.outcome)):
        tables[name] = mr.read_gwas(source).variants
        tables[name].to_parquet(folder / f"{name}.parquet")
    pd.concat(tables, names=["Phenotype"]).reset_index(0).to_parquet(folder / "both.parquet", index=False)
    return [folder / f"{name}.parquet" for name in ("LDL", "CHD", "both")]


@pytest.mark.parametrize("command", ["run", "ldsc", "cluster"])
def test_commands_of_two_studies(cli, genome, files, tmp_path, command):
    exposure, outcome, both = files
    scores, panel = ["--ld-scores", genome.ld_scores], ["--panel", genome.panel]
    options = {
        "run": [*scores, *panel, "--methods", "ivw", "--no-report", "--out", tmp_path],
        "ldsc": scores,
        "cluster": [*panel, "--n-boot", 8, "--n-null", 0],
    }[command]
    refused = cli(command, both, both, *options)
    assert refused.code == 2
    assert "--exposure-trait" in refused.err
    found = cli(command, both, both, "--exposure-trait", "LDL", "--outcome-trait", "CHD", *options)
    assert found.code == 0, found.err
    assert found.out == cli(command, exposure, outcome, *options).out


def test_clump(cli, genome, files):
    exposure, _, both = files
    found = cli("clump", both, "--trait", "LDL", "--panel", genome.panel)
    assert (found.code, found.out) == (0, cli("clump", exposure, "--panel", genome.panel).out)


def test_a_manifest_chooses_by_name(genome, files):
    exposure, outcome, both = files
    found, expected = (
        mr.screen(manifest, genome.ld_scores, genome.panel, methods="ivw", exposures="LDL").to_frame()
        for manifest in ({"LDL": both, "CHD": both}, {"LDL": exposure, "CHD": outcome})
    )
    assert found.beta.notna().all()
    assert found.beta.tolist() == expected.beta.tolist()
