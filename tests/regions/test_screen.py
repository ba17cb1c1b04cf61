import pandas as pd
import pytest

import mrjax as mr
from mrjax.gwas.reference import panel
from mrjax.workflows.screen.regions import jobs, run


@pytest.fixture(scope="module")
def screened(proteome):
    return mr.screen(proteome.manifest, panel=proteome.panel)


@pytest.fixture
def manifest(proteome):
    table = pd.read_csv(proteome.manifest, sep="\t")
    return table.assign(path=[proteome.manifest.parent / path for path in table["path"]])


def assert_same(first, second):
    columns = ["exposure", "outcome", "method", "beta", "se", "status", "h4"]
    pd.testing.assert_frame_equal(first.results[columns], second.results[columns])
    pd.testing.assert_frame_equal(first.credible_sets, second.credible_sets)


def test_a_proteome_has_the_results_of_cis(proteome, screened, manifest):
    headline = screened.of_method()
    supported = (headline["pvalue"] < 0.05) & (headline["status"] == "ok")
    assert supported.tolist() == (proteome.truth["case"] == "shared").tolist()
    alone = mr.cis(manifest["path"][1], proteome.outcome, proteome.panel, region=manifest["region"][1])
    assert alone.status == "not_colocalised"
    for name, table in (
        ("results", alone.to_frame()),
        ("coloc", alone.coloc.to_frame()),
        ("credible_sets", alone.credible_sets),
    ):
        own = getattr(screened, name).query("exposure == 'PROT2'").reset_index(drop=True)
        table = table.dropna(axis="columns", how="all")
        pd.testing.assert_frame_equal(own[table.columns], table, check_dtype=False)


def test_jobs_read_their_own_genotypes_after_one_pass_over_the_panel(proteome, screened, monkeypatch):
    passes, chosen_rows = [], panel._chosen_rows
    monkeypatch.setattr(panel, "_chosen_rows", lambda *args: passes.append(args[1]) or chosen_rows(*args))
    monkeypatch.setattr(panel, "_MAX_BYTES_HELD", 0)
    monkeypatch.setattr(run, "_REGIONS_PER_JOB", 2)
    assert_same(mr.screen(proteome.manifest, panel=proteome.panel), screened)
    assert len(passes) == len(set(passes)) > 0


@pytest.mark.parametrize("column", ["protein", "gene"])
def test_one_stacked_file(proteome, screened, manifest, tmp_path, column):
    proteins, stacked = manifest[:6], tmp_path / "stacked.tsv"
    parts = [pd.read_csv(row.path, sep="\t").assign(**{column: row.trait}) for row in proteins.itertuples()]
    pd.concat(parts).to_csv(stacked, sep="\t", index=False)
    every = pd.DataFrame({"path": [stacked], "region": "all"})
    assert_same(mr.screen(pd.concat([every, manifest[6:]]), panel=proteome.panel), screened)
    # Another gene's rows in the same region must stay out.
    pd.concat([*parts, parts[0].assign(beta=-parts[0]["beta"], **{column: "other"})]).to_csv(
        stacked, index=False
    )
    assert_same(
        mr.screen(pd.concat([proteins.assign(path=stacked), manifest[6:]]), panel=proteome.panel), screened
    )


def test_it_resumes_and_reads_each_outcome_once(proteome, screened, manifest, tmp_path, monkeypatch):
    reads, fits = [], []
    for name, log in (("read_matching", reads), ("fit_region", fits)):
        function = getattr(jobs, name)
        monkeypatch.setattr(
            jobs, name, lambda *args, f=function, log=log, **more: log.append(1) or f(*args, **more)
        )
    mr.screen(manifest[2:], panel=proteome.panel, out=tmp_path)
    assert (len(reads), len(fits)) == (1, 4)
    for _ in range(2):
        assert_same(mr.screen(manifest, panel=proteome.panel, out=tmp_path), screened)
        assert (len(reads), len(fits)) == (2, 6)
    mr.screen(manifest[5:], panel=proteome.panel, out=tmp_path, options={"cis": {"p12": 1e-6}})
    assert len(fits) == 7


def test_the_command_on_dask_with_bad_rows(proteome, screened, manifest, cli, tmp_path, dask_cluster):
    manifest.loc[2, "path"], manifest.loc[5, "region"] = tmp_path / "missing.tsv", "9:1-100"
    manifest.to_csv(tmp_path / "m.csv", index=False)
    options = "--panel", proteome.panel, "--scheduler", dask_cluster.scheduler_address, "--methods", "ivw"
    outcome = cli("screen", tmp_path / "m.csv", *options, "--out", tmp_path / "out")
    assert outcome.code == 0, outcome.err
    results = pd.read_csv(tmp_path / "out/results.tsv", sep="\t")
    assert (
        results["status"][[2, 5]].tolist() == ["invalid_input"] * 2
        and "no variant in 9:" in results["reason"][5]
    )
    assert results["beta"][[0, 1]].tolist() == pytest.approx(screened.of_method()["beta"][:2].tolist())
    assert {"coloc.tsv", "credible_sets.tsv", "report.html"} <= {
        path.name for path in (tmp_path / "out").iterdir()
    }


def test_regions_beside_genome_wide_exposures(genome):
    rows = {"trait": ["whole", "gene", "y"], "path": [genome.exposure, genome.exposure, genome.outcome]}
    rows |= {"role": ["exposure", "", ""], "region": ["", "1:1-20000000", ""]}
    found = mr.screen(pd.DataFrame(rows), panel=genome.panel, methods="ivw").results
    assert found["exposure"].tolist() == ["whole", "gene", "gene", "gene"] and set(found["outcome"]) == {"y"}
    assert found["n_variants"].notna().tolist() == [False, True, True, True]


def test_options_that_do_not_apply_are_refused(proteome, manifest):
    for options, message in (
        ({"methods": "apss"}, "not by apss"),
        ({"as_given": True}, "as_given does not apply"),
        ({"options": {"cis": {"loss": 1}}}, "no option 'loss'"),
        ({"options": {"ivw": {"r2": 0.1}}}, "option of ivw does not apply"),
    ):
        with pytest.raises(mr.InputError, match=message):
            mr.screen(manifest, panel=proteome.panel, **options)
    with pytest.raises(mr.InputError, match="in the row of PROT1: A region is"):
        mr.screen(manifest.assign(region="somewhere"), panel=proteome.panel)
    with pytest.raises(mr.InputError, match="needs an outcome"):
        mr.screen(manifest[:6], panel=proteome.panel)


def test_the_command_gives_a_large_proteome_processes(proteome, monkeypatch):
    from mrjax.cli.commands import screen as command

    monkeypatch.setattr("mrjax.runtime.threads.cores", lambda: 64)
    assert command._usual_workers([proteome.manifest]) is None
    monkeypatch.setattr(command, "_MANY_REGIONS", 6)
    assert command._usual_workers([proteome.manifest]) == 4
    assert command._usual_workers([proteome.outcome] * 2) is None
