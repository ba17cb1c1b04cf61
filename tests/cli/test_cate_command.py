import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.simulate.expression import expression

STUDY = expression(40, signal=8)
Y = pd.DataFrame(STUDY.y, [f"s{row}" for row in range(40)], [f"g{gene}" for gene in range(1000)])
SHEET = pd.DataFrame(
    {"group": np.where(STUDY.group, "treated", "control"), "batch": np.arange(40) // 14}, Y.index
).rename_axis("id")


@pytest.fixture
def run(cli, tmp_path):
    def command(*arguments, table=Y.T, sheet=SHEET, **style):
        table.to_csv(tmp_path / "y.csv", **style)
        sheet.to_csv(tmp_path / "sheet.csv", **style)
        files = tmp_path / "y.csv", tmp_path / "sheet.csv"
        return cli(
            "cate", *files, "--primary", "group", "--n-factors", 5, "--out", tmp_path / "out", *arguments
        )

    return command


def written(tmp_path):
    return pd.read_csv(tmp_path / "out/genes.tsv", sep="\t", index_col="gene")


def test_writes_the_tables_and_the_figure(run, tmp_path):
    (tmp_path / "controls.txt").write_text("\r\n".join(["Housekeeping genes", *Y.columns[:200]]) + "\r\n\r\n")
    outcome = run(
        "--nuisance", "Batch", "--categorical", "batch", "--negative-controls", tmp_path / "controls.txt"
    )
    assert outcome.code == 0
    assert "40 samples, 1000 genes, 5 factors" in outcome.out
    fit = mr.cate(Y, SHEET["group"], SHEET["batch"].astype("category"), 5, negative_controls=Y.columns[:200])
    np.testing.assert_allclose(written(tmp_path)["pvalue"], fit.pvalue, rtol=1e-6)
    assert (written(tmp_path)["fdr"][-50:] < 0.05).mean() > 0.9
    names = {file.name for file in (tmp_path / "out").glob("[!.]*")}
    assert names == {"genes.tsv", "variables.tsv", "factors.tsv", "statistics.png"}


@pytest.mark.parametrize(
    "files",
    [
        {"table": Y},
        {"sheet": SHEET.sample(frac=1, random_state=0)},
        {"sheet": SHEET.reset_index().set_index("batch")},
        {"sheet": SHEET.assign(group=["control ", "Treated", *SHEET["group"][2:]])},
        {"sheet": SHEET.rename(index={"s1": "S1"})},
        {"sheet": SHEET.rename(index=str.upper)},
        {"table": Y.T.reset_index(names="gene").set_index("s0")},
        {"sep": ";", "decimal": ","},
        {"sep": "\t", "index_label": False},
        {"table": Y.T.assign(description="a gene", unknown=1.0)},
        {"sheet": pd.concat([SHEET, SHEET[:1].set_axis(["absent"])])},
        {
            "table": Y.T.set_axis(range(101, 141), axis=1).rename_axis("gene"),
            "sheet": SHEET.set_axis(range(101, 141)),
        },
    ],
)
def test_files_as_users_save_them_give_the_same_result(run, tmp_path, files):
    assert run("--no-figure", **files).code == 0
    assert written(tmp_path).index.tolist() == Y.columns.tolist()
    np.testing.assert_allclose(written(tmp_path)["z"], mr.cate(Y, SHEET["group"], n_factors=5).z, atol=1e-5)


def test_mad_calibration_stays_available(run, tmp_path):
    dense = pd.DataFrame(expression(40, affected=0.4, raised=1, signal=6).y, Y.index, Y.columns)
    assert run("--no-figure", table=dense).code == 0
    assert (written(tmp_path)["fdr"][-400:] < 0.05).mean() > 0.9
    assert run("--no-figure", "--mad", table=dense).code == 0
    assert not (written(tmp_path)["fdr"] < 0.05).any()


@pytest.mark.filterwarnings("always::mrjax.errors.FitWarning")
def test_samples_left_out_are_named(run):
    assert "no such sample: extra" in run("--no-figure", table=Y.T.assign(extra=1.0)).err


@pytest.mark.parametrize(
    ("arguments", "files", "message"),
    [
        (["--nuisance", "age"], {}, "no column named age"),
        (["--nuisance", "group"], {}, "cannot be estimated"),
        (["--mad", "--no-calibrate"], {}, "cannot go with"),
        (
            ["--nuisance", "batch"],
            {"sheet": SHEET.assign(batch=["two", *SHEET["batch"][1:]])},
            "is 'two' for",
        ),
        (["--n-factors", "many"], {}, "whole number"),
        ([], {"sheet": SHEET.add_prefix("x", axis=0)}, "No column of the sample sheet"),
        ([], {"sheet": SHEET.rename(index={"s1": "s0"})}, "sample s0 more than once"),
        ([], {"sheet": SHEET.assign(twin=Y.index[::-1])}, "more than one way"),
        ([], {"table": Y.T.assign(s3=["low", *Y.iloc[3, 1:]])}, "'low' in column s3, row g0"),
        ([], {"table": Y.T.assign(s3=[np.nan, *Y.iloc[3, 1:]])}, "Gene g0 is nan in sample s3"),
        ([], {"table": Y.T.set_index("s0")}, "must name the genes"),
    ],
)
def test_bad_input_exits_with_a_message_and_writes_nothing(run, tmp_path, arguments, files, message):
    outcome = run(*arguments, **files)
    assert outcome.code == 2
    assert message in outcome.err
    assert not list(tmp_path.glob("out/*"))
