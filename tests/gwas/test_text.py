import csv

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.frames import TEXT
from mrjax.gwas.io.text import read_table

SHEET = pd.DataFrame(
    {
        "sample": ["007", "010", "123"],
        "site": ["Zürich, CH", "New York", None],
        "age": [31, 45, 1200],
        "dose": [0.25, np.nan, -1234.5],
        "case": [True, False, True],
    }
).astype({"sample": TEXT, "site": TEXT})


@pytest.fixture
def file(tmp_path):
    def file(content):
        (tmp_path / "table.txt").write_text(content, "utf-8", newline="")
        return tmp_path / "table.txt"

    return file


@pytest.mark.parametrize(
    "content",
    [
        SHEET.to_csv(index=False),
        SHEET.to_csv(index=False, sep="\t", na_rep="NA"),
        SHEET.to_csv(index=False, sep=" ", na_rep="NA"),
        SHEET.to_csv(index=False, sep=";", decimal=",").replace("-1234", "-1.234"),
        "\ufeffsep=,\r\n" + SHEET.to_csv(index=False, quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
        "Samples,,,,\nExported,today,,,\n,,,,\n" + SHEET.to_csv(index=False) + ",,,,\nTotal,,1276,,\n",
        "# one, two, three, four, five\n" + SHEET.to_csv(index=False).replace("\n", ",\n"),
        SHEET[:1].to_csv(index=False) + "\n" + SHEET[1:].to_csv(index=False),
    ],
)
def test_a_sheet_however_it_was_saved(file, content):
    pd.testing.assert_frame_equal(read_table(file(content)), SHEET)


def test_a_wide_matrix_with_row_names_and_numbers_for_a_header(file):
    matrix = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 5000)), index=["a", "b", "c"])
    table = read_table(file(matrix.to_csv(sep="\t", index_label=False)))
    assert list(table)[:3] == ["Unnamed: 0", "0", "1"]
    assert table.iloc[:, 0].tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(table.iloc[:, 1:], matrix)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("gene\nTP53\nBRCA1\n", {"gene": ["TP53", "BRCA1"]}),
        ("SNP A1 A2\nrs1 A G\nrs2 T C\n", {"SNP": ["rs1", "rs2"], "A1": ["A", "T"], "A2": ["G", "C"]}),
        ("id\tx\na\t1,234\nb\t2,345\n", {"id": ["a", "b"], "x": ["1,234", "2,345"]}),
        ("a,b\n\nx,y\n\nz,w\n\n", {"a": ["x", "z"], "b": ["y", "w"]}),
        ("my id,1,2\nrow a,5,6\nrow b,7,8\n", {"my id": ["row a", "row b"], "1": [5, 7], "2": [6, 8]}),
        ("id,x\na,1\nb,oops\n", {"id": ["a", "b"], "x": ["1", "oops"]}),
    ],
)
def test_what_is_not_plainly_a_number_stays_text(file, content, expected):
    assert read_table(file(content)).to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "2 columns named a"),
        ("a,b,c\n1,2,3\n1,2\n4,5,6\n7,8,9\n", "2 fields"),
    ],
)
def test_refusals(file, content, message):
    with pytest.raises(mr.InputError, match=message):
        read_table(file(content))
